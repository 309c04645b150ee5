"""A mesh's values at any points of its box."""

import math
from typing import Any

import numpy as np

from hyperstrip.geometry.mesh.cells import Mesh
from hyperstrip.support.arrays import Floats
from hyperstrip.support.compiling import compiled, inner


def values_at(mesh: Mesh, points: Floats) -> Floats:
    """(n, columns), interpolated within each point's cell.

    The points are sorted into bands of equal count, and each cell looks up those that it spans.
    So neither long cells nor clustered points cost more than others.
    """
    values = np.full((len(points), mesh.values.shape[1]), np.nan)
    if not len(points):
        return values
    size, by_height = math.isqrt(len(points)), np.argsort(points[:, 1])
    heights = points[by_height, 1]
    order = by_height[np.lexsort((points[by_height, 0], np.arange(len(points)) // size))]
    bands = heights[::size].copy(), np.maximum.reduceat(heights, np.arange(0, len(points), size))
    cells = mesh.points, mesh.corners, mesh.offsets
    _fill(cells, mesh.values, tuple(points[order].T.copy()), order, bands, size, values)
    for missed in np.flatnonzero(np.isnan(values[:, 0])):
        values[missed] = _on_nearest_edge(mesh, points[missed])
    return values


def _on_nearest_edge(mesh: Mesh, point: Floats) -> Floats:
    """For a point in a gap of rounding's width at the box's border."""
    edges = np.flatnonzero(mesh.twins < 0)
    a, b = mesh.corners[edges], mesh.edge_ends[edges]
    along, offset = mesh.points[b] - mesh.points[a], point - mesh.points[a]
    share = ((along * offset).sum(1) / (along * along).sum(1)).clip(0, 1)
    k = np.hypot(*(offset - share[:, None] * along).T).argmin()
    return mesh.values[a[k]] + share[k] * (mesh.values[b[k]] - mesh.values[a[k]])


@compiled
def _fill(cells: Any, values: Any, at: Any, order: Any, bands: Any, size: int, out: Any) -> None:
    (points, corners, offsets), (xs, ys), (bottoms, tops) = cells, at, bands
    for cell in range(len(offsets) - 1):
        start, end = offsets[cell], offsets[cell + 1]
        low = high = points[corners[start], 1]
        left = right = points[corners[start], 0]
        for k in range(start + 1, end):
            x, y = points[np.uint64(corners[k]), 0], points[np.uint64(corners[k]), 1]
            low, high, left, right = min(low, y), max(high, y), min(left, x), max(right, x)
        band = _first_at_least(tops, 0, len(tops), low)
        while band < len(tops) and bottoms[band] <= high:
            stop = min(len(xs), (band + 1) * size)
            n, reach = _first_at_least(xs, band * size, stop, left), right
            if n < stop and xs[n] <= right:
                near, reach = _reach(points, corners, start, end, bottoms[band], tops[band])
                n = _first_at_least(xs, n, stop, near)
            while n < stop and xs[n] <= reach:
                if low <= ys[n] <= high:
                    _interpolate(points, values, corners, start, end, xs[n], ys[n], out, order[n])
                n += 1
            band += 1


@inner
def _first_at_least(ordered: Any, low: int, high: int, value: float) -> int:
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ordered[middle] < value else (low, middle)
    return low


@inner
def _crossing(points: Any, a: int, b: int, y: float) -> tuple[float, float]:
    """How far from a to b, which lies higher, the edge reaches y, and its x there."""
    share = (y - points[a, 1]) / (points[b, 1] - points[a, 1])
    return share, points[b, 0] if share == 1 else points[a, 0] + share * (
        points[b, 0] - points[a, 0]
    )


@inner
def _reach(
    points: Any, corners: Any, start: int, end: int, bottom: float, top: float
) -> tuple[float, float]:
    """The least and the greatest x of the cell between two heights."""
    left, right, previous = np.inf, -np.inf, corners[end - 1]
    for k in range(start, end):
        a, b, previous = previous, corners[k], corners[k]
        a, b = (a, b) if points[a, 1] < points[b, 1] else (b, a)
        if points[a, 1] < points[b, 1] and points[a, 1] <= top and bottom <= points[b, 1]:
            for y in (max(bottom, points[a, 1]), min(top, points[b, 1])):
                x = _crossing(points, a, b, y)[1]
                left, right = min(left, x), max(right, x)
    return left, right


@inner
def _interpolate(
    points: Any,
    values: Any,
    corners: Any,
    start: int,
    end: int,
    x: float,
    y: float,
    out: Any,
    n: int,
) -> None:
    """Set out[n], if the point lies between the cell's two edges at its height."""
    left, right, previous = (np.inf, 0.0, 0, 0), (-np.inf, 0.0, 0, 0), corners[end - 1]
    for k in range(start, end):
        a, b, previous = previous, corners[k], corners[k]
        a, b = (a, b) if points[a, 1] < points[b, 1] else (b, a)
        if points[a, 1] < points[b, 1] and points[a, 1] <= y <= points[b, 1]:
            share, crossing = _crossing(points, a, b, y)
            left = (crossing, share, a, b) if crossing < left[0] else left
            right = (crossing, share, a, b) if crossing > right[0] else right
    if left[0] <= x <= right[0]:
        across = (x - left[0]) / (right[0] - left[0]) if right[0] > left[0] else 0.0
        for j in range(values.shape[1]):
            first = _between(values[left[2], j], values[left[3], j], left[1])
            second = _between(values[right[2], j], values[right[3], j], right[1])
            out[n, j] = _between(first, second, across)


@inner
def _between(a: float, b: float, share: float) -> float:
    return a + share * (b - a) if share < 0.5 else b + (1 - share) * (a - b)
