"""The engine's inner loops, compiled by numba.

Every number here depends only on a vertex or on an edge's two ends, never on the cell or
the batch around it. Neighbouring cells therefore reach the same decisions and the same
vertices, bit for bit, wherever and whenever they are processed. BLAS promises no such
thing, which is why the matrix product is written out.
"""

from typing import Any

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

_compiled = njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
# Without reference counting, which would otherwise cost more than these small loops.
_inner = njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy", _nrt=False)
_u = np.uint64  # unsigned indices need no wrap-around check, so their loops vectorise


@_inner
def _activate(z: Any, row: int, function: Any, tolerance: Any, h: Any) -> None:
    breakpoints, slopes, intercepts = function
    for i in range(len(h)):
        h[i] = slopes[0] * z[row, i] + intercepts[0]
    for b in range(len(breakpoints)):
        point, slope, intercept = breakpoints[b], slopes[b + 1], intercepts[b + 1]
        on_it = slope * point + intercept
        for i in range(len(h)):
            offset = z[row, i] - point
            beyond = slope * z[row, i] + intercept if offset > tolerance[i] else on_it
            h[i] = beyond if offset >= -tolerance[i] else h[i]


@_compiled
def dense_layer(
    z: Any, rows: Any, function: Any, tolerance: Any, weight: Any, bias: Any, out: Any
) -> None:
    """out[n] = function(z[rows[n]]) @ weight + bias, two rows and four inputs at a time.

    Each sum runs in the order of the inputs. Inputs that are zero in both rows are skipped,
    which changes no bit.
    """
    inputs, width = weight.shape
    h, g, live = np.empty(inputs), np.empty(inputs), np.empty(inputs + 4, np.uint64)
    hs, gs = np.empty(inputs + 4), np.empty(inputs + 4)
    first, second = np.empty(width), np.empty(width)
    for n in range(0, len(rows), 2):
        other = min(n + 1, len(rows) - 1)
        _activate(z, rows[n], function, tolerance, h)
        _activate(z, rows[other], function, tolerance, g)
        found = _u(0)
        for i in range(inputs):
            live[found], hs[found], gs[found] = i, h[i], g[i]
            found += _u((h[i] != 0) | (g[i] != 0))
        for pad in range(found, found + _u(4)):
            live[pad], hs[pad], gs[pad] = 0, 0, 0
        for j in range(width):
            first[j] = second[j] = bias[j]
        for k in range(0, np.int64(found), 4):
            i0, i1, i2, i3 = live[k], live[k + 1], live[k + 2], live[k + 3]
            h0, h1, h2, h3 = hs[k], hs[k + 1], hs[k + 2], hs[k + 3]
            g0, g1, g2, g3 = gs[k], gs[k + 1], gs[k + 2], gs[k + 3]
            for j in range(width):
                w0, w1, w2, w3 = weight[i0, j], weight[i1, j], weight[i2, j], weight[i3, j]
                first[j] = first[j] + h0 * w0 + h1 * w1 + h2 * w2 + h3 * w3
                second[j] = second[j] + g0 * w0 + g1 * w1 + g2 * w2 + g3 * w3
        for j in range(width):
            out[_u(n), j] = first[j]
        for j in range(width):
            out[_u(other), j] = second[j]


@_compiled
def sparse_layer(
    z: Any, rows: Any, function: Any, tolerance: Any, weight: Any, bias: Any, out: Any
) -> None:
    """The same for a weight matrix given as CSR's (data, indices, indptr)."""
    data, columns, starts = weight
    h = np.empty(len(starts) - 1)
    for n in range(len(rows)):
        _activate(z, rows[n], function, tolerance, h)
        out[n] = bias
        for i in range(len(h)):
            if h[i] != 0:
                for k in range(starts[i], starts[i + 1]):
                    out[n, columns[k]] += h[i] * data[k]


@_inner
def _mark_sides(values: Any, vertex: int, breakpoints: Any, tolerance: Any, sides: Any) -> None:
    """Set one bit for each neuron: clearly above (side 0) or below (1) each breakpoint."""
    width, word = values.shape[1], 0
    for point in breakpoints:
        for start in range(0, width, 64):
            above = below = _u(0)
            for bit in range(_u(min(64, width - start))):
                offset = values[_u(vertex), _u(start) + bit] - point
                above |= _u(offset > tolerance[_u(start) + bit]) << bit
                below |= _u(offset < -tolerance[_u(start) + bit]) << bit
            sides[vertex, word, 0], sides[vertex, word, 1] = above, below
            word += 1


@_inner
def _first_crossing(stack: Any, start: int, end: int, sides: Any) -> int:
    """The lowest bit with vertices of this ring on both sides, or -1."""
    for word in range(sides.shape[1]):
        above = below = _u(0)
        for k in range(start, end):
            above |= sides[stack[k], word, 0]
            below |= sides[stack[k], word, 1]
        if above & below:
            return 64 * word + np.int64(trailing_zeros(above & below))
    return -1


@_inner
def _side(sides: Any, vertex: int, bit: int) -> int:
    above = (sides[vertex, bit >> 6, 0] >> _u(bit & 63)) & _u(1)
    below = (sides[vertex, bit >> 6, 1] >> _u(bit & 63)) & _u(1)
    return np.int64(above) - np.int64(below)


@_inner
def _chord(signs: Any, size: int) -> tuple[int, int]:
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


@_compiled
def cut(points: Any, values: Any, used: int, cells: Any, breakpoints: Any, tolerance: Any) -> Any:
    """Cut convex cells until no neuron crosses a breakpoint inside any of them.

    points (capacity, 2) and values (capacity, neurons) hold `used` vertices and receive the
    new ones. cells is (corners, offsets). When the arrays are full, the remaining cells come
    back uncut, after the finished ones. Returns (used, corners, offsets, parents, finished).
    """
    corners, offsets = cells
    capacity, width = values.shape
    words = (width + 63) // 64
    sides = np.empty((capacity, words * len(breakpoints), 2), np.uint64)
    for vertex in range(used):
        _mark_sides(values, vertex, breakpoints, tolerance, sides)

    # A cut adds at most six corners: two new vertices in both pieces, and in the neighbours.
    room = len(corners) + 8 * (capacity - used)
    stack, ring, signs = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int8)
    starts = np.empty(room // 3 + 2, np.int64)
    out_corners, out_offsets = np.empty(room, np.int64), np.zeros(room // 3 + 2, np.int64)
    parents = np.empty(room // 3 + 1, np.int64)
    # For each vertex, a linked list of the vertices made on edges that start at it.
    newest, older, far_end = np.full((3, capacity), -1, np.int64)
    total, made, finished = len(corners), 0, -1

    for parent in range(len(offsets) - 1):
        top, depth, starts[0] = offsets[parent + 1] - offsets[parent], 1, 0
        for k in range(top):
            stack[k] = corners[offsets[parent] + k]
        while depth:
            depth -= 1
            start = starts[depth]
            count = top - start
            bit = _first_crossing(stack, start, top, sides) if finished < 0 else -1
            if bit >= 0 and (used + count > capacity or total + count + 2 > room):
                bit, finished = -1, made
            if bit < 0:
                for k in range(count):
                    out_corners[out_offsets[made] + k] = stack[start + k]
                out_offsets[made + 1], parents[made] = out_offsets[made] + count, parent
                made, top = made + 1, start
                continue

            neuron, point = bit % (64 * words), breakpoints[bit // (64 * words)]
            size, a = 0, stack[top - 1]
            for k in range(start, top):
                b = stack[k]
                side = _side(sides, b, bit)
                if side * _side(sides, a, bit) < 0:
                    low, high = (a, b) if side > 0 else (b, a)
                    vertex = newest[low]
                    while vertex >= 0 and far_end[vertex] != high:
                        vertex = older[vertex]
                    if vertex < 0:
                        vertex, used = used, used + 1
                        older[vertex], newest[low], far_end[vertex] = newest[low], vertex, high
                        _interpolate(points, values, low, high, neuron, point, vertex)
                        _mark_sides(values, vertex, breakpoints, tolerance, sides)
                    ring[size], signs[size] = vertex, 0
                    size += 1
                ring[size], signs[size], a = b, side, b
                size += 1

            first, last = _chord(signs, size)
            top, total = start, total + size + 2 - count
            for begin, end in ((first, last), (last, first + size)):
                starts[depth] = top
                depth += 1
                for k in range(begin, end + 1):
                    stack[top] = ring[np.uint32(k) % np.uint32(size)]
                    top += 1

    finished = made if finished < 0 else finished
    return used, out_corners[: out_offsets[made]], out_offsets[: made + 1], parents[:made], finished


@_inner
def _interpolate(
    points: Any, values: Any, low: int, high: int, neuron: int, point: float, new: int
) -> None:
    """Put a vertex where the neuron reaches the breakpoint on the edge from low to high."""
    if point - values[low, neuron] > values[high, neuron] - point:
        low, high = high, low  # measuring from the nearer end keeps small values accurate
    a, b, c = _u(low), _u(high), _u(new)
    share = (point - values[a, neuron]) / (values[b, neuron] - values[a, neuron])
    for axis in range(2):
        points[c, axis] = points[a, axis] + share * (points[b, axis] - points[a, axis])
    for j in range(values.shape[1]):
        values[c, j] = values[a, j] + share * (values[b, j] - values[a, j])
    values[c, neuron] = point


@_compiled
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


@_compiled
def measure(points: Any, corners: Any, offsets: Any) -> tuple[Any, Any, Any]:
    """Each cell's signed area, the mean of its corners, and its least corner height.

    A corner's height is its distance from the line through its neighbours, negative if
    the cell is not convex there.
    """
    cells = len(offsets) - 1
    areas, centres, heights = np.zeros(cells), np.zeros((cells, 2)), np.full(cells, np.inf)
    for cell in range(cells):
        start, end = offsets[cell], offsets[cell + 1]
        origin, a, b = corners[start], corners[end - 2], corners[end - 1]
        for k in range(start, end):
            c = corners[k]
            bx, by = points[b, 0] - points[origin, 0], points[b, 1] - points[origin, 1]
            cx, cy = points[c, 0] - points[origin, 0], points[c, 1] - points[origin, 1]
            areas[cell] += (bx * cy - by * cx) / 2
            centres[cell, 0] += points[c, 0] / (end - start)
            centres[cell, 1] += points[c, 1] / (end - start)
            ux, uy = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1]
            vx, vy = points[c, 0] - points[b, 0], points[c, 1] - points[b, 1]
            span = abs(ux) + abs(uy) + abs(vx) + abs(vy)
            heights[cell] = min(heights[cell], (ux * vy - uy * vx) / span if span else 0.0)
            a, b = b, c
    return areas, centres, heights
