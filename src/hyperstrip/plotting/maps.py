"""Tiles, decision polygons and lines, drawn from arrays, under the user's matplotlib settings."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import matplotlib
import numpy as np
import shapely
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.path import Path

from hyperstrip.errors import HyperstripError
from hyperstrip.plotting.style import (
    GREY,
    HALO,
    INK,
    LONGEST_LEGEND,
    class_colour,
    legend,
    pale_colour,
    roomiest,
    swatch,
    write,
)
from hyperstrip.support.arrays import Floats, Ints

MARKERS = "o^sDv"
#: With more cells than this, tiles are coloured pixel by pixel, and files hold a raster of them.
MANY_CELLS = 60_000
# From this many classes on, colours cannot be told apart.
_MANY_CLASSES = 8
_ROOM_FOR_A_NAME = 0.018  # half of its height, as a share of the side
# Agg is slow on very long paths, and overflows at last.
_SEGMENTS_A_PATH = 5_000


def frame(ax: Axes, box: Any, labels: Sequence[str] = ("$x_1$", "$x_2$")) -> None:
    """Fit the axes to the box, to scale unless that would leave a sliver."""
    (x0, x1), (y0, y1) = box
    ax.set(xlim=(x0, x1), ylim=(y0, y1), xlabel=labels[0], ylabel=labels[1])
    ax.set_aspect("equal" if 1 / 3 < (y1 - y0) / (x1 - x0) < 3 else "auto")
    ax.spines[:].set_visible(True)
    ax.locator_params(nbins=3)


def fill(ax: Axes, polygons: Any, colours: Any) -> None:
    """Paint polygons, which may have holes, in one colour or in one each."""
    rings, owner = shapely.get_rings(shapely.orient_polygons(polygons), return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    codes = np.where(np.diff(ring, prepend=-1), Path.MOVETO, Path.LINETO).astype(Path.code_type)
    cuts = np.flatnonzero(np.diff(owner[ring])) + 1
    paths = list(map(Path, np.split(points, cuts), np.split(codes, cuts)))
    # Without an edge of their own colour, neighbours would show a pale seam.
    tiles = PathCollection(paths, facecolors=colours, edgecolors="face", linewidths=0.2)
    ax.add_collection(tiles, autolim=False)


def draw_segments(ax: Axes, segments: Floats, **style: Any) -> None:
    """Segments of shape (n, 2, 2), in a few paths: the more there are, the finer the pen."""
    fine = len(segments) > 2 * MANY_CELLS
    width = float(np.clip(12 / np.sqrt(len(segments) + 1), 0.03 if fine else 0.08, 0.8))
    path = np.pad(segments, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 2)
    parts = np.split(path, range(3 * _SEGMENTS_A_PATH, len(path), 3 * _SEGMENTS_A_PATH))
    pen: dict[str, Any] = {"color": INK, "linewidth": width, "rasterized": fine, "snap": False}
    ax.add_collection(LineCollection(parts, **pen | style), autolim=False)


def draw_lines(ax: Axes, lines: Any, **style: Any) -> None:
    """A shapely line or several, as one path."""
    points, part = shapely.get_coordinates(shapely.get_parts(lines), return_index=True)
    path = np.insert(points, np.flatnonzero(np.diff(part)) + 1, np.nan, axis=0)
    pen: dict[str, Any] = {"color": INK, "linewidth": 1.5}
    ax.plot(*path.T, **pen | style)


def map_colours(affine: Floats) -> Floats:
    """A pale colour for each tile. It depends on the gradient alone, so equal maps look equal."""
    gradients = affine[..., :2].reshape(len(affine), -1)
    phase = gradients @ np.cos(np.arange(1, gradients.shape[1] + 1))
    phase = 2.3 * phase / (np.ptp(phase) or 1)
    return 0.55 + 0.45 * matplotlib.colormaps["twilight"](0.2 + 0.6 * (phase % 1))[:, :3]


def axes(ax: Axes | None) -> Axes:
    """The user's axes, or those of a new figure."""
    if ax is not None and not isinstance(ax, Axes):
        raise HyperstripError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}")
    return ax or plt.subplots(layout="compressed")[1]


def frame_plane(ax: Axes, box: Any, features: Sequence[str] | None, on_plane: bool) -> Axes:
    """Name the axes after their features, if they have any."""
    frame(ax, box, ("s", "t") if on_plane else ("x", "y"))
    ax.locator_params(nbins=5)
    if features:  # two features have no common unit
        ax.set_aspect("auto")
        write(ax.xaxis.label, features[0])
        write(ax.yaxis.label, features[1])
    return ax


def note(ax: Axes, text: str) -> None:
    """A caveat in a corner of the map, where no title or key of the user's can replace it."""
    place = {"xycoords": "axes fraction", "xytext": (3, 3), "textcoords": "offset points"}
    ax.annotate(text, (0, 0), **place, size=8, color=INK, path_effects=HALO, zorder=5)  # type: ignore[arg-type]


def draw_slopes(ax: Axes, values: Floats, box: Any) -> None:
    """Colour an image of outputs, (rows, columns, outputs), as `map_colours` does tiles."""
    slopes = np.stack([*np.gradient(values, axis=(1, 0))], -1) / np.ptp(box, axis=1)
    image = map_colours(slopes.reshape(-1, values.shape[2], 2)).reshape(*values.shape[:2], 3)
    ax.imshow(image, origin="lower", extent=(*box[0], *box[1]))


def draw_values(ax: Axes, values: Floats, box: Any, title: str) -> None:
    """An image of one output, with a colour bar."""
    image = ax.imshow(values, "viridis", origin="lower", extent=(*box[0], *box[1]), alpha=0.75)
    write(ax.figure.colorbar(image, ax=ax).ax.yaxis.label, title)


def draw_decision(
    ax: Axes,
    polygons: Mapping[int, Any],
    boundary: Any,
    names: Sequence[str],
    colours: Mapping[int, Any],
    data: tuple[Floats, Ints],
) -> None:
    """The classes' polygons, with a key. data is points and their classes, or -1 for none."""
    (points, labels), handles = data, dict[int, Any]()
    for label in sorted(polygons, key=lambda label: -polygons[label].area):
        colour = colours.get(label, pale_colour(label))
        fill(ax, shapely.get_parts(polygons[label]), [colour])
        handles[label] = swatch(colour)
    draw_lines(ax, boundary, linewidth=1.2)
    for label in np.unique(labels).tolist():
        marks = ax.scatter(
            points[labels == label, 0],
            points[labels == label, 1],
            s=np.clip(6000 / len(points), 4, 24),
            marker=MARKERS[max(label, 0) % len(MARKERS)],
            color=colours.get(label, class_colour(label) if label >= 0 else "white"),
            edgecolors=INK,
            linewidths=0.5 if len(points) < 1000 else 0.2,
            zorder=2.5,
        )
        if label >= 0:
            handles[label] = (handles[label], marks) if label in handles else marks
    legend(ax, handles, names)
    if len(handles) >= _MANY_CLASSES:
        _name_regions(ax, polygons, names)


def _name_regions(ax: Axes, polygons: Mapping[int, Any], names: Sequence[str]) -> None:
    """Name each piece that has room. A class with no such piece gets a pointer."""
    low, high = shapely.total_bounds([*polygons.values()]).reshape(2, 2)
    sides = high - low
    style: dict[str, Any] = {"ha": "center", "va": "center", "size": 8, "color": INK, "zorder": 4}
    for label, polygon in polygons.items():
        parts = sorted(polygon.geoms, key=lambda part: -part.area)
        large = [part for part in parts[1:] if part.area > 0.002 * sides.prod()]
        texts = []
        for part in [*large, parts[0]]:
            for angle in (0, 90):
                at, room = roomiest(part, names[label], sides, upright=bool(angle))
                if room > _ROOM_FOR_A_NAME:
                    texts.append(ax.annotate("", tuple(at), rotation=angle, **style))
                    break
        if not texts and len(polygons) <= LONGEST_LEGEND:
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


def draw_line(
    ax: Axes, knots: Floats, values: Floats, winners: Mapping[float, int], names: Sequence[str]
) -> None:
    """Outputs against t. winners holds the class from each value of t on."""
    outputs, handles = values.shape[1], dict[int, Any]()
    for (start, end), label in zip(pairwise([*winners, 1]), winners.values(), strict=True):
        handles[label] = ax.axvspan(start, end, color=class_colour(label), alpha=0.2, linewidth=0)
    if outputs == 1:
        ax.axhline(0, color=GREY, linewidth=0.8)
        ax.plot(knots, values, color=INK, linewidth=1.5)
    for label in range(outputs if outputs > 1 else 0):
        if label in winners.values() or outputs < _MANY_CLASSES:
            (curve,) = ax.plot(knots, values[:, label], color=class_colour(label), linewidth=1.5)
            handles[label] = (handles[label], curve) if label in handles else curve
        else:
            ax.plot(knots, values[:, label], color=GREY, linewidth=0.4, zorder=1.5)
    ax.set(xlim=(0, 1), xlabel="t")
    legend(ax, handles, names)
