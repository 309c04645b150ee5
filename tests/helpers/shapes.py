"""Decisions with boundaries that no small random network has."""

import numpy as np
import shapely
from networks import UNIT

import hyperstrip as hs
from hyperstrip.network.graph import Meaning

SQUARE = shapely.box(-1, -1, 1, 1)


def decision_of(shape):
    """Class 1 on the shape, and class 0 on the rest of the box."""
    inside = shape.intersection(SQUARE)
    areas = SQUARE.difference(inside), inside
    polygons = {c: shapely.multipolygons(shapely.get_parts(a)) for c, a in enumerate(areas)}
    lines = shapely.line_merge(inside.boundary.difference(SQUARE.boundary))
    boundary = shapely.multilinestrings(shapely.get_parts(lines))
    return hs.Decision(polygons, boundary, UNIT, Meaning(2), find_margins=None)


def polar(angles, radii):
    return radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])


def spiral(rng, edges):
    steps = np.linspace(0.1, 1, edges // 2) ** 0.5
    turns = edges**0.5 / 3
    angles, radii = 2 * np.pi * turns * steps, 0.8 * steps
    return shapely.Polygon([*polar(angles, radii), *polar(angles, radii + 0.3 / turns / 2)[::-1]])


def star(rng, edges):
    angles = np.linspace(0, 2 * np.pi, edges, endpoint=False)
    return shapely.Polygon(polar(angles, rng.uniform(0.2, 1.1, edges)))


def zigzag(rng, edges):
    """Each tooth is taller than the last, so the formula is as deep as it is long."""
    x = np.linspace(0.01, 1, edges)
    y = 0.9 * x**2 * (-1) ** np.arange(edges)
    return shapely.Polygon([(-2, 0), *zip(1.9 * x - 1, y, strict=True), (2, -2), (-2, -2)])


def islands(rng, edges):
    centres = rng.uniform(-1, 1, (edges // 3, 1, 2))
    corners = centres + rng.normal(size=(edges // 3, 3, 2)) * 0.6 / edges**0.5
    return shapely.union_all(shapely.polygons(corners))


def pixels(rng, edges):
    """Edges on common lines, holes, and corners at which two pieces touch."""
    side = 2 ** round(np.log2(edges) / 2)
    x, y = np.nonzero(rng.random((side, side)) < 0.55)
    return shapely.union_all(shapely.box(*(2 * np.array([x, y, x + 1, y + 1]) / side - 1)))


def rings(rng, edges):
    nested = [shapely.Point(0, 0).buffer(r, quad_segs=2) for r in np.linspace(0.1, 1.2, edges // 8)]
    return shapely.union_all(
        [b.difference(a) for a, b in zip(nested[::2], nested[1::2], strict=False)]
    )


SHAPES = [spiral, star, zigzag, islands, pixels, rings]
