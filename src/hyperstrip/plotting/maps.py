"""Tessellations and decision polygons, drawn from their exact vertices."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
import shapely
import torch
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from matplotlib.path import Path

from hyperstrip.arrays import Floats
from hyperstrip.geometry.decision import Decision, class_names
from hyperstrip.geometry.tessellation import Tessellation
from hyperstrip.plotting.style import INK, class_colour

if TYPE_CHECKING:
    from hyperstrip.data.toy import ToyData

_MARKERS = "o^sDv"
_MOST_POINTS = 700
_LONGEST_LEGEND, _LONGEST_NAME = 24, 40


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
    """Segments of shape (n, 2, 2), as one path: the more there are, the finer the pen."""
    width = float(np.clip(12 / np.sqrt(len(segments) + 1), 0.08, 0.8))
    path = np.pad(segments, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 2)
    pen: dict[str, Any] = {"color": INK, "linewidth": width, "solid_capstyle": "butt"}
    ax.plot(*path.T, **pen | style)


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


def plot_tiles(tiles: Tessellation, ax: Axes | None = None, colours: Any = None) -> Axes:
    """Draw cells or linear regions, coloured by their gradient unless colours are given."""
    ax = ax or plt.gca()
    fill(ax, tiles.polygons, map_colours(tiles.affine) if colours is None else colours)
    draw_segments(ax, tiles.edges)
    frame(ax, shapely.total_bounds(tiles.polygons).reshape(2, 2).T)
    return ax


def plot_decision(
    decision: Decision,
    ax: Axes | None = None,
    *,
    tiles: Tessellation | None = None,
    data: "ToyData | None" = None,
) -> Axes:
    """Draw the class polygons and their boundary, and over them any tiles' edges and data."""
    ax = ax or plt.gca()
    for label, polygon in decision.polygons.items():
        fill(ax, shapely.get_parts(polygon), [pale_colour(label)])
    if tiles is not None:
        draw_segments(ax, tiles.edges, alpha=0.45)
    if data is not None:
        plot_data(data, ax)
    draw_lines(ax, decision.boundary)
    frame(ax, decision.box)
    return ax


@torch.no_grad()
def plot_sampled_decision(model: torch.nn.Module, data: "ToyData", ax: Axes) -> None:
    """The sign of one logit on a grid, for a smooth model, which has no exact skeleton."""
    x, y = np.meshgrid(*(np.linspace(*side, 201) for side in data.box))
    logits = model(torch.tensor(np.stack([x, y], -1)))[..., 0].numpy()
    ax.contourf(x, y, logits, [-np.inf, 0, np.inf], colors=[pale_colour(0), pale_colour(1)])
    ax.contour(x, y, logits, [0], colors=INK, linewidths=1.2)
    plot_data(data, ax)


def plot_data(data: "ToyData", ax: Axes) -> None:
    """Training points, thinned evenly where there are too many to see."""
    step = -(-len(data.points) // _MOST_POINTS)
    points, labels = data.points[::step], data.labels[::step]
    few = len(points) < 20
    for label in range(data.classes):
        x, y = points[labels == label].T
        ax.scatter(
            x,
            y,
            s=70 if few else 5,
            marker=_MARKERS[label % len(_MARKERS)],
            color=np.array(to_rgb(class_colour(label))) * (1 if few else 0.8),
            edgecolors=INK if few else "none",
            zorder=3 if few else 1.5,
        )
    frame(ax, data.box)


def add_class_legend(ax: Axes, decision: Decision, names: Sequence[str] | None = None) -> None:
    """Name the classes that win somewhere; of very many, those that win the most."""
    names = class_names(names, decision.classes)
    by_area = sorted(decision.polygons, key=lambda label: -decision.polygons[label].area)
    shown = sorted(by_area[:_LONGEST_LEGEND])
    patches = [Patch(facecolor=pale_colour(label), edgecolor=INK, linewidth=0.5) for label in shown]
    legend = ax.legend(patches, ["class"] * len(shown), loc="upper left", bbox_to_anchor=(1, 1))
    for text, label in zip(legend.get_texts(), shown, strict=True):
        name = "".join(c if c.isprintable() else " " for c in names[label])
        name = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
        text.set(text=name, parse_math=False)  # a user's $ is no formula


def pale_colour(label: int) -> Any:
    return 0.55 + 0.45 * np.array(to_rgb(class_colour(label)))
