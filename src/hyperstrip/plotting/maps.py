"""Tiles, decision polygons and lines, drawn from arrays, under the user's matplotlib settings."""

from collections.abc import Mapping, Sequence
from itertools import cycle, pairwise
from typing import Any

import numpy as np
import shapely
from matplotlib import colormaps
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import ListedColormap
from matplotlib.path import Path
from scipy.sparse import coo_array

from hyperstrip.errors import HyperstripError
from hyperstrip.plotting.style import (
    BLUE,
    GREEN,
    GREY,
    HALO,
    INK,
    LONGEST_LEGEND,
    ORANGE,
    PURPLE,
    SWATCH,
    VERMILION,
    add_key,
    class_colour,
    legend,
    pale_colour,
    roomiest,
    write,
)
from hyperstrip.support.arrays import Floats, Ints

MARKERS = "o^sDv"
#: With more cells than this, tiles get no tint. With twice as many creases, files hold a raster.
MANY_CELLS = 60_000
# From this many classes on, colours cannot be told apart.
_MANY_CLASSES = 8
_ROOM_FOR_A_NAME = 0.018  # half of its height, as a share of the side
_SAMPLES_ROOM = np.array([[-0.03, -0.03], [0.22, 0.08]])  # for its mark and its label, likewise
# Agg is slow on very long paths, and overflows at last.
_SEGMENTS_A_PATH = 5_000
#: From the bottom up. All lie below matplotlib's defaults, so what a user adds lies on top.
SHADING, CLASSES, CREASES, BOUNDARY, DATA, NAMES = np.linspace(0.55, 0.95, 6).tolist()
_TINTS = ("#FFFFFF", "#BFD7EA", "#E3EEF7", "#97BEDC", "#D2D8DE", "#74A6CD", "#AEB9C4")
_LAYERS = (INK, VERMILION, BLUE, GREEN, PURPLE, ORANGE)


def frame(ax: Axes, box: Any, labels: Sequence[str] = ("$x_1$", "$x_2$")) -> None:
    """Fit the axes to the box, to scale unless that would leave a sliver."""
    (x0, x1), (y0, y1) = box
    ax.set(xlim=(x0, x1), ylim=(y0, y1), xlabel=labels[0], ylabel=labels[1])
    ax.set_aspect("equal" if 1 / 3 < (y1 - y0) / (x1 - x0) < 3 else "auto")
    ax.spines[:].set_visible(True)
    ax.locator_params(nbins=3)


def fill(ax: Axes, polygons: Any, colours: Any, **style: Any) -> None:
    """Paint polygons, which may have holes, in one colour or in one each."""
    rings, owner = shapely.get_rings(shapely.orient_polygons(polygons), return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    codes = np.where(np.diff(ring, prepend=-1), Path.MOVETO, Path.LINETO).astype(Path.code_type)
    cuts = np.flatnonzero(np.diff(owner[ring])) + 1
    paths = list(map(Path, np.split(points, cuts), np.split(codes, cuts)))
    # Without an edge of their own colour, neighbours would show a pale seam.
    tiles = PathCollection(paths, facecolors=colours, edgecolors="face", linewidths=0.2, **style)
    ax.add_collection(tiles, autolim=False)


def _pen_width(segments: int) -> float:
    finest = 0.03 if segments > 2 * MANY_CELLS else 0.08
    return float(np.clip(12 / np.sqrt(segments + 1), finest, 0.8))


def draw_segments(ax: Axes, segments: Floats, **style: Any) -> None:
    """Segments of shape (n, 2, 2), in a few paths: the more there are, the finer the pen."""
    fine = len(segments) > 2 * MANY_CELLS
    path = np.pad(segments, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 2)
    parts = np.split(path, range(3 * _SEGMENTS_A_PATH, len(path), 3 * _SEGMENTS_A_PATH))
    pen: dict[str, Any] = {"color": INK, "rasterized": fine, "snap": False}
    pen["linewidth"] = _pen_width(len(segments))
    ax.add_collection(LineCollection(parts, **pen | style), autolim=False)


def draw_lines(ax: Axes, lines: Any, **style: Any) -> None:
    """A shapely line or several, as one path."""
    points, part = shapely.get_coordinates(shapely.get_parts(lines), return_index=True)
    path = np.insert(points, np.flatnonzero(np.diff(part)) + 1, np.nan, axis=0)
    pen: dict[str, Any] = {"color": INK, "linewidth": 1.5}
    ax.plot(*path.T, **pen | style)


def tints(count: int, neighbours: Ints) -> list[str]:
    """A pale colour for each tile, which its neighbours do not have. Busy tiles choose first."""
    graph = coo_array((np.ones(neighbours.shape[1]), tuple(neighbours)), shape=(count, count))
    beside, chosen = (graph + graph.T).tolil().rows, [-1] * count
    for tile in sorted(range(count), key=lambda tile: -len(beside[tile])):
        chosen[tile] = min(
            {*range(len(_TINTS))} - {chosen[neighbour] for neighbour in beside[tile]}, default=0
        )
    return [_TINTS[tint] for tint in chosen]


def gradient_colours(gradients: Floats) -> Floats:
    """Grey for a flat tile, and for the others a colour that equal gradients share."""
    gradients = gradients.round(9) + 0.0
    _, kind = np.unique(gradients, axis=0, return_inverse=True)
    palette = np.delete(colormaps["Set3"](range(12)), 8, 0)  # without its grey
    colours = palette[kind % len(palette)]
    colours[~gradients.any(1), :3] = 0.88
    return colours


def draw_layers(ax: Axes, segments: Floats, layers: Ints) -> None:
    """Creases in a colour for each layer. Those of early layers are thicker, and lie on top."""
    last = layers.max(initial=0)
    for layer in np.unique(layers).tolist():
        depth = layer / max(last, 1)
        colour = _LAYERS[layer] if last < len(_LAYERS) else colormaps["viridis"](0.9 * depth)
        width = max(_pen_width((layers <= layer).sum()) * (2 - depth), 0.03)
        draw_segments(
            ax,
            segments[layers == layer],
            color=colour,
            linewidth=width,
            zorder=CREASES - depth / 50,
        )
        ending = {1: "st", 2: "nd", 3: "rd"}.get(
            (layer + 1) % 10 * (not 10 <= layer % 100 < 13), "th"
        )
        add_key(ax, f"{layer + 1}{ending} layer", color=colour, linewidth=2)


def axes(ax: Axes | None) -> Axes:
    """The user's axes, or those of a new figure."""
    if ax is not None and not isinstance(ax, Axes):
        raise HyperstripError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}")
    return ax or plt.subplots(layout="compressed")[1]


def frame_plane(ax: Axes, box: Any, plane: Any) -> Axes:
    """Finish a map: its axes, its key, and any samples that its plane runs through."""
    frame(ax, box, ("s", "t") if plane else ("x", "y"))
    ax.locator_params(nbins=5)
    if plane and plane.names:
        write(ax.xaxis.label, plane.names[0])
        write(ax.yaxis.label, plane.names[1])
    if plane and plane.samples is not None:
        _mark_samples(ax, plane.samples)
    elif plane and plane.names:  # two features have no common unit
        ax.set_aspect("auto")
    if any(artist.get_gid() == "class" for artist in ax.lines):
        for image in [image for image in ax.images if image.get_gid() == "shading"]:
            assert image.colorbar
            image.colorbar.remove()
            image.remove()
        for contour in [artist for artist in ax.collections if artist.get_gid() == "zeros"]:
            contour.remove()
    legend(ax)
    return ax


def _mark_samples(ax: Axes, samples: Floats) -> None:
    if any(text.get_gid() == "sample" for text in ax.texts):
        return
    ring: dict[str, Any] = {"color": INK, "markerfacecolor": "none", "markersize": 9}
    ax.plot(*samples.T, "o", **ring, zorder=NAMES, scalex=False, scaley=False)
    for number, (x, y) in enumerate(samples.round(9), 1):
        place: dict[str, Any] = {"xytext": (6, 6), "textcoords": "offset points", "gid": "sample"}
        ax.annotate(f"sample {number}", (x, y), **place, size=9, color=INK, path_effects=HALO)


def note(ax: Axes, text: str) -> None:
    """A caveat in a corner of the map, where no title or key of the user's can replace it."""
    place = {"xycoords": "axes fraction", "xytext": (3, 3), "textcoords": "offset points"}
    ax.annotate(text, (0, 0), **place, size=8, color=INK, path_effects=HALO, zorder=5)  # type: ignore[arg-type]


def draw_values(ax: Axes, values: Floats, extremes: Any, box: Any, title: str) -> None:
    """An image, with a colour bar between these extremes. If they differ in sign, zero is white."""
    low, high = extremes
    if low < 0 < high:
        shades = colormaps["RdBu_r"](0.5 + 0.42 * np.linspace(low, high, 256) / max(-low, high))
    else:
        shades = colormaps["YlGnBu"](np.linspace(0, 0.75, 256))
    place: dict[str, Any] = {"origin": "lower", "extent": (*box[0], *box[1]), "zorder": SHADING}
    image = ax.imshow(values, ListedColormap(shades), vmin=low, vmax=high, gid="shading", **place)
    write(ax.figure.colorbar(image, ax=ax).ax.yaxis.label, title)


def draw_zeros(ax: Axes, segments: Floats) -> None:
    """The contour at zero, and its mark on the colour bar of the last image."""
    if bar := ax.images[-1].colorbar:
        draw_segments(ax, segments, linewidth=1.8, capstyle="round", zorder=BOUNDARY, gid="zeros")
        bar.ax.axhline(0, color=INK, linewidth=1.8)


def draw_data(
    ax: Axes, points: Floats, labels: Ints, colours: Mapping[int, Any], **style: Any
) -> dict[int, dict[str, Any]]:
    """Points of two or three coordinates. Returns how a key should draw each class's marker."""
    marks = {}
    for label in np.unique(labels).tolist():
        marker = MARKERS[max(label, 0) % len(MARKERS)]
        colour = colours.get(label, class_colour(label) if label >= 0 else "white")
        look = {"marker": marker, "color": colour, "edgecolors": INK}
        look |= {"s": np.clip(6000 / len(points), 4, 24)}
        look |= {"linewidths": 0.5 if len(points) < 1000 else 0.2}
        ax.scatter(*points[labels == label].T, **look | style)  # type: ignore[misc]
        marks[label] = {"marker": marker, "markerfacecolor": colour, "markeredgecolor": INK}
    return marks


def draw_classes(
    ax: Axes, polygons: Mapping[int, Any], boundary: Any, colours: Mapping[int, Any], pen: float
) -> None:
    for label, polygon in polygons.items():
        colour = colours.get(label, pale_colour(label))
        fill(ax, shapely.get_parts(polygon), [colour], zorder=CLASSES)
    draw_lines(ax, boundary, linewidth=pen, zorder=BOUNDARY)


def draw_decision(
    ax: Axes,
    polygons: Mapping[int, Any],
    boundary: Any,
    names: Sequence[str],
    colours: Mapping[int, Any],
    data: tuple[Floats, Ints],
    samples: Floats | None,
) -> None:
    """The classes' polygons, with a key. data is points and their classes, or -1 for none.

    Names keep clear of the samples that a plane runs through.
    """
    draw_classes(ax, polygons, boundary, colours, 1.4)
    marks = draw_data(ax, *data, colours, zorder=DATA)
    largest = sorted(polygons, key=lambda label: -polygons[label].area)
    shown = list(dict.fromkeys([*largest, *(label for label in marks if label >= 0)]))
    for label in sorted(shown[:LONGEST_LEGEND]):
        swatch = SWATCH | {"color": colours.get(label, pale_colour(label))}
        swatch |= {} if label in polygons else {"linestyle": "none"}
        add_key(ax, names[label], gid="class", **swatch | marks.get(label, {}))
    if len(shown) > LONGEST_LEGEND:
        add_key(ax, f"and {len(shown) - LONGEST_LEGEND:,} more", gid="class", linestyle="none")
    if len(shown) >= _MANY_CLASSES:
        sides = np.ptp(shapely.total_bounds([*polygons.values()]).reshape(2, 2), axis=0)
        rooms = np.reshape([] if samples is None else samples, (-1, 1, 2)) + sides * _SAMPLES_ROOM
        taken = shapely.union_all(shapely.box(*rooms.reshape(-1, 4).T))
        name_regions(ax, polygons, names, taken, pointers=len(polygons) <= LONGEST_LEGEND)


def name_regions(
    ax: Axes,
    polygons: Mapping[int, Any],
    names: Sequence[str],
    taken: Any,
    pointers: bool,
    least_room: float = _ROOM_FOR_A_NAME,
) -> None:
    """Name each piece that has room beside what is taken. A class with none may get a pointer."""
    low, high = shapely.total_bounds([*polygons.values()]).reshape(2, 2)
    sides = high - low
    style: dict[str, Any] = {"ha": "center", "va": "center", "size": 8, "color": INK}
    style["zorder"] = NAMES
    for label, polygon in polygons.items():
        parts = sorted(polygon.geoms, key=lambda part: -part.area)
        large = [part for part in parts[1:] if part.area > 0.002 * sides.prod()]
        texts = []
        for part in [*large, parts[0]]:
            free = part.difference(taken)
            for angle in (0, 90):
                at, room = roomiest(
                    part if free.is_empty else free, names[label], sides, upright=bool(angle)
                )
                if room > least_room:
                    texts.append(ax.annotate("", tuple(at), rotation=angle, **style))
                    break
        if not texts and pointers:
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
    ax: Axes,
    knots: Floats,
    values: Floats,
    winners: Mapping[float, int],
    names: Sequence[str],
    banded: bool,
) -> None:
    """Outputs against t. winners holds the class from each value of t on; a regressor has none.

    If `banded`, the classes are not those of the outputs, so no curve gets a class's colour.
    """
    outputs = values.shape[1]
    for (start, end), label in zip(pairwise([*winners, 1]), winners.values(), strict=True):
        ax.axvspan(start, end, color=class_colour(label), alpha=0.2, linewidth=0, zorder=CLASSES)
    if banded or outputs == 1:
        for label in sorted(set(winners.values())):
            add_key(ax, names[label], color=class_colour(label), alpha=0.2, **SWATCH)
        for output, dashes in zip(range(outputs), cycle(["-", "--", ":", "-."]), strict=False):
            ax.plot(knots, values[:, output], color=INK, linewidth=1.5, linestyle=dashes)
            if outputs > 1:
                add_key(ax, f"output {output}", color=INK, linewidth=1.5, linestyle=dashes)
    else:
        for label in range(outputs):
            if label in winners.values() or outputs < _MANY_CLASSES:
                ax.plot(knots, values[:, label], color=class_colour(label), linewidth=1.5)
                add_key(ax, names[label], color=class_colour(label), linewidth=1.5)
            else:
                ax.plot(knots, values[:, label], color=GREY, linewidth=0.4, zorder=1.5)
    ax.set(xlim=(0, 1), xlabel="t")
    legend(ax)
