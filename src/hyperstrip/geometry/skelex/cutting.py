"""The loops that cut polygons, compiled by numba.

Every number here depends only on a vertex or on an edge's two ends, never on the cell or
the batch around it. Neighbouring cells therefore reach the same decisions and the same
vertices, bit for bit, wherever and whenever they are processed.
"""

from typing import Any

import numpy as np

from hyperstrip.support.compiling import compiled, inlined, inner, trailing_zeros

_u = np.uint64  # unsigned indices need no wrap-around check, so their loops vectorise
_NEWEST, _OLDER, _FAR_END = range(3)


@inner
def _snap(values: Any, vertex: int, breakpoints: Any) -> None:
    """Put each value that is within its own error of a breakpoint exactly on the nearest."""
    row, width = _u(vertex), _u(values.shape[1] // 3)
    for j in range(_u(breakpoints.shape[1])):
        first, second, z = j + width, j + width + width, values[row, j]
        reach = abs(values[row, first]) + abs(values[row, second])
        for b in range(len(breakpoints)):
            if abs(z - breakpoints[b, j]) <= reach:
                reach = abs(z - breakpoints[b, j])
                values[row, j], values[row, first], values[row, second] = breakpoints[b, j], 0, 0


@inner
def mark_sides(
    values: Any, vertex: int, breakpoints: Any, bounds: Any, sides: Any, local: bool
) -> bool:
    """Set one bit for each neuron: above (side 0) or below (1) each breakpoint.

    If `local`, the values are snapped first. Returns whether some value is within its bound of a
    breakpoint, but not on it.
    """
    if local:
        _snap(values, vertex, breakpoints)
    width, word, doubt = breakpoints.shape[1], 0, _u(0)
    for b in range(len(breakpoints)):
        for start in range(0, width, 64):
            above = below = _u(0)
            for bit in range(_u(min(64, width - start))):
                j = _u(start) + bit
                offset = values[_u(vertex), j] - breakpoints[b, j]
                above |= _u(offset > 0) << bit
                below |= _u(offset < 0) << bit
                doubt |= _u((offset != 0) & (abs(offset) <= bounds[j]))
            sides[vertex, word, 0], sides[vertex, word, 1] = above, below
            word += 1
    return doubt != 0


@inner
def first_crossing(stack: Any, start: int, end: int, sides: Any) -> int:
    """The lowest bit with vertices of this ring on both sides, or -1."""
    for word in range(sides.shape[1]):
        above = below = _u(0)
        for k in range(start, end):
            above |= sides[stack[k], word, 0]
            below |= sides[stack[k], word, 1]
        if above & below:
            return 64 * word + np.int64(trailing_zeros(above & below))
    return -1


@inner
def side_of(sides: Any, vertex: int, bit: int) -> int:
    above = (sides[vertex, bit >> 6, 0] >> _u(bit & 63)) & _u(1)
    below = (sides[vertex, bit >> 6, 1] >> _u(bit & 63)) & _u(1)
    return np.int64(above) - np.int64(below)


@inner
def _vertex_on_edge(splits: Any, low: int, high: int, unused: int) -> int:
    """The vertex that a neighbour has made on this edge. If there is none, `unused` is entered.

    splits starts as (3, vertices) of -1. It links, for each vertex, those made on its edges.
    """
    vertex = splits[_NEWEST, low]
    while vertex >= 0:
        if splits[_FAR_END, vertex] == high:
            return vertex
        vertex = splits[_OLDER, vertex]
    splits[_OLDER, unused], splits[_FAR_END, unused] = splits[_NEWEST, low], high
    splits[_NEWEST, low] = unused
    return unused


@inlined
def cut_ring(
    stack: Any,
    start: int,
    end: int,
    bit: int,
    vertices: Any,
    used: int,
    bend: Any,
    ring: Any,
    signs: Any,
) -> tuple[int, int, bool]:
    """Copy stack[start:end] to `ring`, with a vertex wherever an edge crosses this bit's crease.

    `signs` gets each one's side. Returns their number, the vertices now used, and any doubt.
    """
    (points, values, sides, splits), (breakpoints, bounds, local) = vertices, bend
    bits = 64 * ((breakpoints.shape[1] + 63) // 64)  # for each breakpoint
    neuron = bit % bits
    point = breakpoints[bit // bits, neuron]
    size, doubt, a = 0, False, stack[end - 1]
    before = side_of(sides, a, bit)
    for k in range(start, end):
        b = stack[k]
        side = side_of(sides, b, bit)
        if side * before < 0:
            low, high = (a, b) if side > 0 else (b, a)
            vertex = _vertex_on_edge(splits, low, high, used)
            if vertex == used:
                used += 1
                _interpolate(points, values, low, high, neuron, point, vertex)
                doubt |= mark_sides(values, vertex, breakpoints, bounds, sides, local)
            ring[size], signs[size] = vertex, 0
            size += 1
        ring[size], signs[size] = b, side
        size += 1
        a, before = b, side
    return size, used, doubt


@inner
def chord(signs: Any, size: int) -> tuple[int, int]:
    """Two zeros of the ring, with only non-negative vertices from the first to the second."""
    first = 0
    while signs[first] >= 0:
        first += 1
    while signs[(first + 1) % size] <= 0:
        first += 1
    last = first + 1
    while signs[last % size] >= 0:
        last += 1
    while signs[(last - 1) % size] == 0:
        last -= 1
    return first, last


@compiled
def cut(
    points: Any, values: Any, used: int, cells: Any, breakpoints: Any, bounds: Any, local: bool
) -> Any:
    """Cut convex cells until no neuron crosses a breakpoint inside any of them.

    points (capacity, 2) and values (capacity, columns) hold `used` vertices and receive the
    new ones. The neurons are the first columns. If `local`, the columns come three times: the
    values and their two errors. cells is (corners, offsets). When the arrays are full, the
    remaining cells come back uncut, after the finished ones.

    Returns (corners, offsets, parents, finished, doubt), with doubt as in `mark_sides`.
    """
    corners, offsets = cells
    capacity, words, doubt = len(values), (breakpoints.shape[1] + 63) // 64, False
    sides = np.empty((capacity, words * len(breakpoints), 2), np.uint64)
    for vertex in range(used):
        doubt |= mark_sides(values, vertex, breakpoints, bounds, sides, local)

    # A cut adds at most six corners: two new vertices in both pieces, and in the neighbours.
    room = len(corners) + 8 * (capacity - used)
    stack, ring, signs = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int8)
    starts = np.empty(room // 3 + 2, np.int64)
    out_corners, out_offsets = np.empty(room, np.int64), np.zeros(room // 3 + 2, np.int64)
    parents = np.empty(room // 3 + 1, np.int64)
    splits = np.full((3, capacity), -1, np.int64)
    vertices, bend = (points, values, sides, splits), (breakpoints, bounds, local)
    total, made, finished = len(corners), 0, -1

    for parent in range(len(offsets) - 1):
        top, depth, starts[0] = offsets[parent + 1] - offsets[parent], 1, 0
        for k in range(top):
            stack[k] = corners[offsets[parent] + k]
        while depth:
            depth -= 1
            start = starts[depth]
            count = top - start
            bit = first_crossing(stack, start, top, sides) if finished < 0 else -1
            if bit >= 0 and (used + count > capacity or total + count + 2 > room):
                bit, finished = -1, made
            if bit < 0:
                for k in range(count):
                    out_corners[out_offsets[made] + k] = stack[start + k]
                out_offsets[made + 1], parents[made] = out_offsets[made] + count, parent
                made, top = made + 1, start
                continue

            size, used, near = cut_ring(stack, start, top, bit, vertices, used, bend, ring, signs)
            doubt |= near
            first, last = chord(signs, size)
            top, total = start, total + size + 2 - count
            for begin, end in ((first, last), (last, first + size)):
                starts[depth] = top
                depth += 1
                for k in range(begin, end + 1):
                    stack[top] = ring[np.uint32(k) % np.uint32(size)]
                    top += 1

    finished = made if finished < 0 else finished
    return (
        out_corners[: out_offsets[made]],
        out_offsets[: made + 1],
        parents[:made],
        finished,
        doubt,
    )


@inner
def _interpolate(
    points: Any, values: Any, low: int, high: int, neuron: int, point: float, new: int
) -> None:
    """Put a vertex where the neuron reaches the breakpoint on the edge from low to high."""
    if point - values[low, neuron] > values[high, neuron] - point:
        low, high = high, low  # measuring from the nearer end keeps small values accurate
    a, b, c = _u(low), _u(high), _u(new)
    share = (point - values[a, neuron]) / (values[b, neuron] - values[a, neuron])
    for axis in range(points.shape[1]):
        points[c, axis] = points[a, axis] + share * (points[b, axis] - points[a, axis])
    for j in range(values.shape[1]):
        values[c, j] = values[a, j] + share * (values[b, j] - values[a, j])
    values[c, neuron] = point
