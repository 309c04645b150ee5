"""What the results' own `plot` methods draw. They follow the user's matplotlib settings."""

import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import matplotlib
import numpy as np
import shapely
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, to_rgba

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry.boundex.decision import Decision
from hyperstrip.geometry.classes import class_names, position, positions
from hyperstrip.geometry.domain import Plane, as_floats, as_points, in_order, names_in
from hyperstrip.geometry.skelex.line import LineSkeleton
from hyperstrip.geometry.skelex.skeleton import Skeleton
from hyperstrip.plotting import maps
from hyperstrip.plotting.style import (
    GREY,
    HALO,
    INK,
    LONGEST_LEGEND,
    class_colour,
    legend,
    roomiest,
    swatch,
    write,
)
from hyperstrip.support.arrays import Floats

# From this many classes on, colours cannot be told apart.
_MANY_CLASSES = 8
_ROOM_FOR_A_NAME = 0.018  # half of its height, as a share of the side


def draw_decision(
    decision: Decision, X: Any, y: Any, ax: Axes | None, names: Sequence[str] | None, colors: Any
) -> Axes:
    own, places = decision.head.labels, range(decision.classes)
    known = class_names(decision.names if names is None else names, decision.classes, own)
    chosen = _chosen_colours(colors, decision, known)
    if X is None and y is not None:
        raise HyperstripError("y needs X, the points that it labels")
    points = np.empty((0, 2)) if X is None else _coordinates(X, decision.plane)
    labels = np.full(len(points), -1)
    if y is not None:
        labels = positions(y, "y", own, places, decision.names, known)
        if (labels != positions(y, "y", places, own, decision.names, known)).any():
            warnings.warn("y could be labels or positions, and is taken as labels", stacklevel=3)
    if len(labels) != len(points):
        raise HyperstripError(f"X has {len(points)} points, but y has {len(labels)} labels")

    ax, handles = _axes(ax), dict[int, Any]()
    for label in maps.by_area(decision):
        colour = chosen.get(label, maps.pale_colour(label))
        maps.fill(ax, shapely.get_parts(decision.polygons[label]), [colour])
        handles[label] = swatch(colour)
    maps.draw_lines(ax, decision.boundary, linewidth=1.2)
    for label in np.unique(labels).tolist():
        marks = ax.scatter(
            points[labels == label, 0],
            points[labels == label, 1],
            s=np.clip(6000 / len(points), 4, 24),
            marker=maps.MARKERS[max(label, 0) % len(maps.MARKERS)],
            color=chosen.get(label, class_colour(label) if label >= 0 else "white"),
            edgecolors=INK,
            linewidths=0.5 if len(points) < 1000 else 0.2,
            zorder=2.5,
        )
        if label >= 0:
            handles[label] = (handles[label], marks) if label in handles else marks
    _frame(ax, decision.box, decision.plane)
    legend(ax, handles, known)
    if len(handles) >= _MANY_CLASSES:
        _name_regions(ax, decision, known)
    return ax


def _coordinates(X: Any, plane: Plane | None) -> Floats:
    """Two columns are coordinates, and more are whole inputs."""
    if plane and plane.names and plane.features and names_in(X):
        return as_points(in_order(X, plane.names, "X"))
    if plane and (plane.features and set(plane.features) <= set(names_in(X) or ())):
        return plane.project(X)
    array = as_floats(X, "X")
    if plane is None or array.shape[1:] == (2,) or array.shape == (2,):
        if plane and plane.origin.size == 2 and (plane.embed(np.eye(3, 2)) != np.eye(3, 2)).any():
            warnings.warn(
                "X is taken as coordinates; for inputs, pass plane.project(X)", stacklevel=4
            )
        return as_points(array)
    return plane.project(array[None] if array.shape == plane.origin.shape else X)


def _chosen_colours(colors: Any, decision: Decision, names: Sequence[str]) -> dict[int, Any]:
    if colors is None:
        return {}
    try:
        if isinstance(colors, str | Colormap):
            scale = matplotlib.colormaps.get_cmap(colors)
            listed = decision.classes <= scale.N <= 20
            colors = scale(range(scale.N) if listed else np.linspace(0, 1, decision.classes))
        if hasattr(colors, "items"):
            colors, spellings = dict(colors.items()), (range(len(names)), decision.names, names)
            places = positions(list(colors), "colors", decision.head.labels, *spellings)
            return dict(zip(places.tolist(), map(to_rgba, colors.values()), strict=True))
        if len(colors) < decision.classes:
            raise ValueError(f"the model has {decision.classes} classes, not {len(colors)}")
        return dict(enumerate(map(to_rgba, colors)))
    except HyperstripError:
        raise
    except (ValueError, TypeError) as error:
        raise HyperstripError(f"colors: {str(error).partition(';')[0]}") from error


def _name_regions(ax: Axes, decision: Decision, names: Sequence[str]) -> None:
    """Name each piece that has room. A class with no such piece gets a pointer."""
    low, sides = np.array(decision.box)[:, 0], np.diff(decision.box)[:, 0]
    style: dict[str, Any] = {"ha": "center", "va": "center", "size": 8, "color": INK, "zorder": 4}
    for label, polygon in decision.polygons.items():
        parts = sorted(polygon.geoms, key=lambda part: -part.area)
        large = [part for part in parts[1:] if part.area > 0.002 * sides.prod()]
        texts = []
        for part in [*large, parts[0]]:
            for angle in (0, 90):
                at, room = roomiest(part, names[label], sides, upright=bool(angle))
                if room > _ROOM_FOR_A_NAME:
                    texts.append(ax.annotate("", tuple(at), rotation=angle, **style))
                    break
        if not texts and len(decision.polygons) <= LONGEST_LEGEND:
            inward = np.where(at - low < sides / 2, 1, -1) * (24, 14)
            pointer = {"arrowstyle": "-", "color": INK, "linewidth": 0.6, "shrinkB": 0}
            aside: dict[str, Any] = {
                "xytext": inward,
                "textcoords": "offset points",
                "arrowprops": pointer,
            }
            texts = [ax.annotate("", tuple(at), **style | aside)]
        for text in texts:
            write(text, names[label])
            text.set_path_effects(HALO)


def draw_skeleton(skeleton: Skeleton, output: int | str | None, ax: Axes | None) -> Axes:
    names = skeleton.names if skeleton.outputs > 1 else None
    if isinstance(output, str):
        output = position(output, "output", skeleton.maps.head, names)
    tiles = skeleton.linear_regions(output)
    ax = _axes(ax)
    if len(tiles.outputs) > 1:
        maps.plot_tiles(tiles, ax)
    else:
        (x0, x1), (y0, y1) = skeleton.box
        values = maps.pixels(tiles)[..., 0]
        image = ax.imshow(values, "viridis", origin="lower", extent=(x0, x1, y0, y1), alpha=0.75)
        maps.draw_segments(ax, tiles.edges)
        bar = ax.figure.colorbar(image, ax=ax)
        kind, index = "logit" if skeleton.logits_of else "output", tiles.outputs[0]
        single, known = skeleton.outputs == 1, skeleton.names
        title = (
            f"{kind} of {known[index + single]}" if known else kind if single else f"{kind} {index}"
        )
        write(bar.ax.yaxis.label, title)
    _frame(ax, skeleton.box, skeleton.plane)
    return ax


def draw_line(line: LineSkeleton, ax: Axes | None) -> Axes:
    ax, outputs = _axes(ax), line.values.shape[1]
    names, handles = class_names(line.names, max(2, outputs)), dict[int, Any]()
    ends = [0, *(t for t, _, _ in line.changes), 1]
    winners = [line.first, *(after for _, _, after in line.changes)]
    for (start, end), label in zip(pairwise(ends), winners, strict=True):
        handles[label] = ax.axvspan(start, end, color=class_colour(label), alpha=0.2, linewidth=0)
    if outputs == 1:
        ax.axhline(0, color=GREY, linewidth=0.8)
        ax.plot(line.knots, line.values, color=INK, linewidth=1.5)
    for label in range(outputs if outputs > 1 else 0):
        if label in winners or outputs < _MANY_CLASSES:
            pen = {"color": class_colour(label), "linewidth": 1.5}
            (curve,) = ax.plot(line.knots, line.values[:, label], **pen)
            handles[label] = (handles[label], curve) if label in handles else curve
        else:
            ax.plot(line.knots, line.values[:, label], color=GREY, linewidth=0.4, zorder=1.5)
    ax.set(xlim=(0, 1), xlabel="t", ylabel="logit" if line.logits_of else "output")
    legend(ax, handles, names)
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None and not isinstance(ax, Axes):
        raise HyperstripError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}")
    return ax or plt.subplots(layout="compressed")[1]


def _frame(ax: Axes, box: Any, plane: Plane | None) -> None:
    maps.frame(ax, box, ("s", "t") if plane else ("x", "y"))
    ax.locator_params(nbins=5)
    if plane and plane.names:  # two features have no common unit
        ax.set_aspect("auto")
        write(ax.xaxis.label, plane.names[0])
        write(ax.yaxis.label, plane.names[1])
