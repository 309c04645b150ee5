"""The loop that cuts polyhedra. Each face is cut as a polygon is, and the opening gets a lid.

As in `cutting`, neighbours reach the same faces and vertices, bit for bit.
"""

from typing import Any

import numpy as np

from hyperstrip.geometry.skelex.cutting import (
    chord,
    first_crossing,
    interpolate,
    mark_sides,
    side_of,
    vertex_on_edge,
)
from hyperstrip.support.compiling import compiled, inner

#: The corners that are made room for with each new vertex. Within a batch it brings about 24.
_CORNERS_A_VERTEX = 32


@compiled
def cut(
    points: Any, values: Any, used: int, cells: Any, breakpoints: Any, bounds: Any, local: bool
) -> Any:
    """As `cutting.cut`, where cells is (corners, offsets, faces).

    Returns (corners, offsets, faces, parents, finished, doubt). There is also doubt if rounding
    has bent a face so that a neuron crosses it twice.
    """
    corners, offsets, faces = cells
    capacity, words, doubt = len(values), (breakpoints.shape[1] + 63) // 64, False
    sides = np.empty((capacity + 1, words * len(breakpoints), 2), np.uint64)
    end_of_face = capacity  # on the stack; as a vertex it lies on neither side of anything
    sides[end_of_face] = 0
    for vertex in range(used):
        doubt |= mark_sides(values, vertex, breakpoints, bounds, sides, local)

    total = len(corners) + len(offsets)
    room = 4 * total + _CORNERS_A_VERTEX * (capacity - used)
    stack, above, below, ring = np.empty((4, room), np.int32)
    signs, rim = np.empty(room, np.int8), np.empty((room, 2), np.int32)
    starts, parents = np.empty(room // 4, np.int64), np.empty(room // 4, np.int64)
    out_corners, out_offsets = np.empty(room, np.int32), np.empty(room // 4 + 1, np.int64)
    out_faces = np.empty(room // 4 + 1, np.int64)
    out_offsets[0] = out_faces[0] = written = rings = made = 0
    splits = np.full((3, capacity), -1, np.int32)
    finished = -1

    for parent in range(len(faces) - 1):
        top, depth, starts[0] = 0, 1, 0
        for face in range(faces[parent], faces[parent + 1]):
            top = _copy(corners, offsets[face], offsets[face + 1], stack, top)
            stack[top], top = end_of_face, top + 1
        while depth:
            depth -= 1
            start = starts[depth]
            count = top - start
            bit = first_crossing(stack, start, top, sides) if finished < 0 else -1
            if bit >= 0 and (used + count // 2 > capacity or total + 3 * count > room):
                bit, finished = -1, made
            if bit < 0:
                for k in range(start, top):
                    vertex = stack[np.uint64(k)]
                    out_corners[np.uint64(written)] = vertex
                    written += vertex != end_of_face
                    out_offsets[np.uint64(rings + 1)] = written
                    rings += vertex == end_of_face
                out_faces[made + 1], parents[made] = rings, parent
                made, top = made + 1, start
                continue

            neuron = bit % (64 * words)
            point = breakpoints[bit // (64 * words), neuron]
            uppers = lowers = edges = 0
            begin = start
            while begin < top:
                end, highs, lows = begin, 0, 0
                while stack[end] != end_of_face:
                    side = side_of(sides, stack[end], bit)
                    end, highs, lows = end + 1, highs + (side > 0), lows + (side < 0)
                if not highs:
                    lowers = _copy(stack, begin, end + 1, below, lowers)
                elif not lows and highs >= end - begin - 1:
                    uppers = _copy(stack, begin, end + 1, above, uppers)
                else:
                    size, a = 0, stack[end - 1]
                    before = side_of(sides, a, bit)
                    for k in range(begin, end):
                        b = stack[k]
                        side = side_of(sides, b, bit)
                        if side * before < 0:
                            low, high = (a, b) if side > 0 else (b, a)
                            vertex = vertex_on_edge(splits, low, high, used)
                            if vertex == used:
                                used += 1
                                interpolate(points, values, low, high, neuron, point, vertex)
                                doubt |= mark_sides(
                                    values, vertex, breakpoints, bounds, sides, local
                                )
                            ring[size], signs[size], size = vertex, 0, size + 1
                        ring[size], signs[size], size = b, side, size + 1
                        a, before = b, side
                    first, last = chord(signs, size) if lows else (0, size - 1)
                    for k in range(2 * size):  # so that no index has to wrap around
                        ring[size + k], signs[size + k] = ring[k], signs[k]
                    for k in range(first, last + 1):
                        following = k + 1 if k < last else first
                        if signs[k] == signs[following] == 0:
                            edges = _add_to_rim(rim, edges, ring[k], ring[following])
                    uppers = _copy(ring, first, last + 1, above, uppers)
                    above[uppers], uppers = end_of_face, uppers + 1
                    if lows:
                        for k in range(last, first + size):
                            if signs[k] > 0:
                                return corners, offsets, faces, parents, 0, True
                        lowers = _copy(ring, last, first + size + 1, below, lowers)
                        below[lowers], lowers = end_of_face, lowers + 1
                begin = end + 1

            lid = _close(rim, edges, ring, end_of_face)
            starts[depth], top = start, _copy(above, 0, uppers, stack, start)
            for k in range(lid):  # backwards, with each end of a face after its corners
                stack[top + k] = ring[lid - 2 - k] if k < lid - 1 else end_of_face
            starts[depth + 1] = top + lid
            top = _copy(ring, 0, lid, stack, _copy(below, 0, lowers, stack, top + lid))
            depth, total = depth + 2, total + top - start - count

    finished = made if finished < 0 else finished
    cells = out_corners[:written], out_offsets[: rings + 1], out_faces[: made + 1]
    return cells[0], cells[1], cells[2], parents[:made], finished, doubt


@inner
def _copy(source: Any, begin: int, end: int, target: Any, at: int) -> int:
    for k in range(end - begin):
        target[np.uint64(at + k)] = source[np.uint64(begin + k)]
    return at + end - begin


@inner
def _add_to_rim(rim: Any, edges: int, a: int, b: int) -> int:
    """An edge that two upper faces share is not on the opening."""
    for k in range(edges):
        if rim[k, 0] == b and rim[k, 1] == a:
            rim[k, 0], rim[k, 1] = rim[edges - 1, 0], rim[edges - 1, 1]
            return edges - 1
    rim[edges, 0], rim[edges, 1] = a, b
    return edges + 1


@inner
def _close(rim: Any, edges: int, lid: Any, end_of_face: int) -> int:
    """Join the rim's edges into a face; into several only where rounding has pinched it."""
    size = 0
    while edges:
        first = vertex = rim[0, 0]
        for _ in range(edges):
            k = 0
            while k < edges - 1 and rim[k, 0] != vertex:
                k += 1
            lid[size], size, vertex, edges = vertex, size + 1, rim[k, 1], edges - 1
            rim[k, 0], rim[k, 1] = rim[edges, 0], rim[edges, 1]
            if vertex == first:
                break
        lid[size], size = end_of_face, size + 1
    return size
