"""Loops over a mesh's flat arrays, compiled by numba."""

from typing import Any

import numpy as np

from hyperstrip.compiling import compiled, inner

_u = np.uint64  # unsigned indices need no wrap-around check


@compiled
def renumber(corners: Any, vertices: int) -> tuple[Any, Any]:
    """The vertices that the corners use, in order of first use, and the corners as their ranks."""
    rank, rows = np.full(vertices, -1, np.int64), np.empty(vertices, np.int64)
    result, found = np.empty_like(corners), 0
    for k, vertex in enumerate(corners):
        if rank[vertex] < 0:
            rank[vertex], rows[found] = found, vertex
            found += 1
        result[k] = rank[vertex]
    return rows[:found], result


@compiled
def moments(points: Any, corners: Any, offsets: Any) -> tuple[Any, Any]:
    """Each cell's signed area, and the mean of its corners."""
    areas, centres = np.empty(len(offsets) - 1), np.empty((len(offsets) - 1, 2))
    for cell in range(len(areas)):
        start, end = _u(offsets[cell]), _u(offsets[cell + 1])
        x0, y0 = points[_u(corners[start]), 0], points[_u(corners[start]), 1]
        area = sum_x = sum_y = ax = ay = 0.0
        for k in range(start + _u(1), end):
            bx, by = points[_u(corners[k]), 0] - x0, points[_u(corners[k]), 1] - y0
            area, sum_x, sum_y, ax, ay = area + ax * by - ay * bx, sum_x + bx, sum_y + by, bx, by
        areas[cell] = area / 2
        centres[cell, 0], centres[cell, 1] = x0 + sum_x / (end - start), y0 + sum_y / (end - start)
    return areas, centres


@compiled
def blunt_cells(points: Any, corners: Any, offsets: Any, heights: Any) -> Any:
    """A mask of the cells with a corner that does not stand clear of its neighbours' line.

    heights is how far it must, as a length for x and one for y.
    """
    blunt, per_x, per_y = np.zeros(len(offsets) - 1, np.bool_), 1 / heights[0], 1 / heights[1]
    for cell in range(len(blunt)):
        start, end = _u(offsets[cell]), _u(offsets[cell + 1])
        a, b = _u(corners[end - _u(2)]), _u(corners[end - _u(1)])
        ux, uy = (points[b, 0] - points[a, 0]) * per_x, (points[b, 1] - points[a, 1]) * per_y
        for k in range(start, end):
            a, b = b, _u(corners[k])
            vx, vy = (points[b, 0] - points[a, 0]) * per_x, (points[b, 1] - points[a, 1]) * per_y
            blunt[cell] |= ux * vy - uy * vx <= abs(ux) + abs(uy) + abs(vx) + abs(vy)
            ux, uy = vx, vy
    return blunt


@compiled
def twins(bits: Any, starts: Any, ends: Any) -> Any:
    """For each edge, one that runs the other way between equal coordinates, or -1.

    bits is the coordinates, viewed as unsigned integers.
    """
    keys = np.empty(len(bits), np.uint64)
    for vertex in range(len(bits)):
        keys[vertex] = _stir(_stir(bits[vertex, 0]) + bits[vertex, 1])
    size = 1 << int(np.log2(len(starts) + 1) + 1)
    table, result = np.full(size, -1, np.int32), np.full(len(starts), -1, np.int64)
    for edge in range(len(starts)):
        a, b = starts[edge], ends[edge]
        place = np.int64((keys[a] + keys[b]) >> _u(8)) & (size - 1)
        while table[place] >= 0:
            other = table[place]
            if result[other] < 0 and _same(bits, a, ends[other]) & _same(bits, b, starts[other]):
                result[edge], result[other] = other, edge
                break
            place = (place + 1) & (size - 1)
        if result[edge] < 0:
            table[place] = edge
    return result


@inner
def _same(bits: Any, a: int, b: int) -> bool:
    return bits[a, 0] == bits[b, 0] and bits[a, 1] == bits[b, 1]


@inner
def _stir(word: Any) -> Any:
    product = (word ^ (word >> _u(32))) * _u(0x9E3779B97F4A7C15)
    return product ^ (product >> _u(29))
