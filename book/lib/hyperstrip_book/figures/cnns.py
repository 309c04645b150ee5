"""The stored decision maps of the CIFAR-10 networks, with the classes named where they lie."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import shapely
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from hyperstrip.geometry.boundex.proof import CUT, SLOPED
from hyperstrip.geometry.skelex.activation_regions import SQUARE
from hyperstrip.plotting.maps import CREASES, draw_classes, draw_lines, fill, name_regions
from hyperstrip.plotting.style import INK, WIDTH
from hyperstrip.support.arrays import Floats
from hyperstrip_book.figures.layout import panels

# Paul Tol's light palette, and a lilac: the book's own has too few colours for ten classes.
_COLOURS = (
    *("#77AADD", "#EE8866", "#EEDD88", "#FFAABB", "#BBCC33"),
    *("#DDDDDD", "#44BB99", "#AAAA00", "#99DDFF", "#C3A6E8"),
)
_IMAGES = [(0, 0), (1, 0), (0, 1)]


def plot_stored_map(ax: Axes, result: Mapping[str, Any], names: Sequence[str]) -> None:
    (x0, x1), (y0, y1) = result["box"]
    if "creases" in result:
        width = float(np.clip(12 / np.sqrt(result["cells"]), 0.1, 0.6))
        draw_lines(
            ax, shapely.from_wkt(result["creases"]), linewidth=width, alpha=0.6, zorder=CREASES
        )
    stored = {int(label): shapely.from_wkt(text) for label, text in result["polygons"].items()}
    # Rounded coordinates may cross, and a speck may have lost its area.
    parts = {
        label: shapely.get_parts(
            shapely.make_valid(shape, method="structure", keep_collapsed=False)
        )
        for label, shape in stored.items()
    }
    polygons = {
        label: shapely.multipolygons(p) for label, p in parts.items() if shapely.area(p).sum()
    }
    draw_classes(ax, polygons, shapely.boundary([*stored.values()]), dict(enumerate(_COLOURS)), 0.6)
    marked = shapely.multipoints(_IMAGES).buffer(0.07) if x1 - x0 > 1 else shapely.Polygon()
    name_regions(
        ax, polygons, names, marked, pointers=False, least_room=0.032
    )  # the panels are small
    ax.set(xlim=(x0, x1), ylim=(y0, y1), aspect="equal", xticks=[], yticks=[])
    ax.spines[:].set_visible(True)


def mark_images(ax: Axes) -> None:
    for letter, point in zip("ABC", _IMAGES, strict=True):
        disc = {"boxstyle": "circle,pad=0.15", "facecolor": INK, "edgecolor": "white"}
        ax.text(*point, letter, color="white", size=8, ha="center", va="center", bbox=disc)


def name_images(result: Mapping[str, Any], names: Sequence[str]) -> str:
    """Such as 'A: cat (image 0), B: ship (image 1)', with their places in the test set."""
    images = zip("ABC", result["labels"], result["images"], strict=True)
    return ", ".join(f"{letter}: {names[label]} (image {index})" for letter, label, index in images)


def class_key(names: Sequence[str]) -> list[Patch]:
    pairs = zip(_COLOURS, names, strict=True)
    return [Patch(facecolor=c, edgecolor=INK, linewidth=0.5, label=name) for c, name in pairs]


def plot_planes(
    rows: Sequence[Mapping[str, Mapping[str, Any]]], names: Sequence[str]
) -> list[list[Axes]]:
    """A row of titled maps for each plane, under one key."""
    figure = plt.figure(figsize=(WIDTH, 0.55 + (0.5 + WIDTH / len(rows[0])) * len(rows)))
    figure.legend(handles=class_key(names), loc="outside upper center", ncols=5, fontsize=9)
    grid = []
    for part, row in zip(figure.subfigures(len(rows), squeeze=False).flat, rows, strict=True):
        part.suptitle(name_images(next(iter(row.values())), names), size=10, weight="bold")
        grid.append(list(part.subplots(1, len(row), squeeze=False).flat))
        for ax, (title, result) in zip(grid[-1], row.items(), strict=True):
            plot_stored_map(ax, result, names)
            mark_images(ax)
            ax.set_title(title)
    return grid


def plot_zoom(views: Sequence[Mapping[str, Any]], names: Sequence[str]) -> None:
    """Each view marks the next one's box."""
    for ax, view, closer in zip_longest(panels(2, 2, 6.6), views, views[1:]):
        plot_stored_map(ax, view, names)
        cells = f", {view['cells']:,} cells" if "cells" in view else ""
        ax.set_title(f"side {np.ptp(view['box'][0]):.4g}{cells}")
        if closer:
            mark_box(ax, closer["box"])
    mark_images(plt.gcf().axes[0])


def hatch(ax: Axes, text: str) -> None:
    """Shade a stored area over a map."""
    if not (area := shapely.from_wkt(text)).is_empty:
        fill(ax, shapely.get_parts(area), ["none"], zorder=CREASES)
        ax.collections[-1].set(hatch="////", edgecolor=(0, 0, 0, 0.45), linewidth=0)


def plot_proof(result: Mapping[str, Any], tiles: Floats, kinds: Floats) -> None:
    """A proof's tiles by their kind, on the whole plane and twice closer to the smallest."""
    (low, high), _ = result["box"]
    centres, halves = low + (high - low) * (tiles[:, :2] + 1) / 2, (high - low) * tiles[:, 2:] / 2
    corners = centres[:, None] + halves[:, None] * SQUARE
    groups = {
        "one class": (~np.isin(kinds, (SLOPED, CUT)), "#FFFFFF"),
        "sloped": (kinds == SLOPED, "#99DDFF"),
        "cut into cells": (kinds == CUT, "#EE8866"),
    }
    boundary = shapely.boundary(shapely.from_wkt(list(result["polygons"].values())))
    axes = panels(1, 3, 2.7)
    for ax, width in zip(axes, (0.1, 0.2, 0.4), strict=True):
        for name, (chosen, tint) in groups.items():
            if not chosen.any():
                continue
            style: Any = {"facecolor": tint, "edgecolor": "#777777", "linewidth": width}
            ax.add_collection(PolyCollection(corners[chosen], label=name, rasterized=True, **style))
        draw_lines(ax, shapely.multilinestrings(shapely.get_parts(boundary)), linewidth=0.9)
        ax.set(xlim=(low, high), ylim=(low, high), aspect="equal", xticks=[], yticks=[])
        ax.spines[:].set_visible(True)
    smallest = halves.prod(1).argmin()
    reaches = (high - low) / 32, min(16 * halves[smallest].max(), (high - low) / 128)
    for wider, close, reach in zip(axes, axes[1:], reaches, strict=False):
        x, y = centres[smallest].clip(low + reach, high - reach)
        close.set(xlim=(x - reach, x + reach), ylim=(y - reach, y + reach))
        mark_box(wider, (close.get_xlim(), close.get_ylim()))
    plt.gcf().legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)


def mark_box(ax: Axes, box: Sequence[Sequence[float]]) -> None:
    (x0, x1), (y0, y1) = box
    ax.plot([x0, x1, x1, x0, x0], [y0, y0, y1, y1, y0], color="#B00020", linewidth=1.5)
