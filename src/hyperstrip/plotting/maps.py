"""Tessellations and decision polygons, drawn from their exact vertices."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
import shapely
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_rgb
from matplotlib.path import Path

from hyperstrip.geometry.boundex.decision import Decision
from hyperstrip.geometry.classes import class_names
from hyperstrip.geometry.mesh.sampling import values_at
from hyperstrip.geometry.skelex.linear_regions import Tessellation
from hyperstrip.plotting.style import INK, class_colour, legend, swatch
from hyperstrip.support.arrays import Floats

if TYPE_CHECKING:
    pass


MARKERS = "o^sDv"
# With more cells than this, tiles are coloured pixel by pixel, and files hold a raster of them.
_MANY_CELLS, _PIXELS = 60_000, 900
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
    fine = len(segments) > 2 * _MANY_CELLS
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


def plot_tiles(tiles: Tessellation, ax: Axes | None = None, colours: Any = None) -> Axes:
    """Draw cells or linear regions, coloured by their gradient unless colours are given."""
    ax = ax or plt.gca()
    box = tiles.maps.box
    if colours is None and len(tiles.mesh) > _MANY_CELLS:
        slopes = np.stack([*np.gradient(pixels(tiles), axis=(1, 0))], -1) / box.half
        image = map_colours(slopes.reshape(_PIXELS**2, -1, 2)).reshape(_PIXELS, _PIXELS, 3)
        ax.imshow(image, origin="lower", extent=(*box.bounds[0], *box.bounds[1]))
    else:
        fill(ax, tiles.polygons, map_colours(tiles.affine) if colours is None else colours)
    draw_segments(ax, tiles.edges)
    frame(ax, box.bounds)
    return ax


def pixels(tiles: Tessellation) -> Floats:
    """(rows, columns, outputs): a few of the tiles' outputs, on a fine grid."""
    ticks = (2 * np.arange(_PIXELS) + 1) / _PIXELS - 1
    points = tiles.maps.box.from_unit(np.stack(np.meshgrid(ticks, ticks), -1).reshape(-1, 2))
    mesh = replace(tiles.mesh, values=tiles.mesh.values[:, tiles.outputs[:3]].copy())
    return values_at(mesh, points).reshape(_PIXELS, _PIXELS, -1)


def add_class_legend(ax: Axes, decision: Decision, names: Sequence[str] | None = None) -> None:
    known = class_names(decision.names if names is None else names, decision.classes)
    legend(ax, {label: swatch(pale_colour(label)) for label in by_area(decision)}, known)


def by_area(decision: Decision) -> list[int]:
    return sorted(decision.polygons, key=lambda label: -decision.polygons[label].area)


def pale_colour(label: int) -> Any:
    return 0.55 + 0.45 * np.array(to_rgb(class_colour(label)))
