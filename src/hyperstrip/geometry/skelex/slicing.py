"""The loop that cuts polyhedra. Each face is cut as a polygon is, and the opening gets a lid.

As in `cutting`, neighbours reach the same faces and vertices, bit for bit.
"""

from typing import Any

import numpy as np

from hyperstrip.geometry.skelex.cutting import chord, cut_ring, first_crossing, mark_sides, side_of
from hyperstrip.support.compiling import compiled, inlined, inner

#: The corners that are made room for with each new vertex. Within a batch it brings about 24.
_CORNERS_A_VERTEX = 32
#: In place of a number of edges: a neuron crosses one face twice.
_BENT = -1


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
    out_offsets[0] = out_faces[0] = rings = made = 0
    splits = np.full((3, capacity), -1, np.int32)
    finished = -1

    vertices, bend = (points, values, sides, splits), (breakpoints, bounds, local)
    scratch = above, below, ring, signs, rim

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
                rings = _write_faces(
                    stack, start, top, end_of_face, out_corners, out_offsets, rings
                )
                out_faces[made + 1], parents[made] = rings, parent
                made, top = made + 1, start
                continue

            uppers, lowers, edges, used, near = _part_faces(
                stack, start, top, bit, vertices, used, bend, scratch
            )
            if edges == _BENT:
                return corners, offsets, faces, parents, 0, True
            doubt |= near
            lid = _close(rim, edges, ring, end_of_face)
            starts[depth], top = start, _copy(above, 0, uppers, stack, start)
            for k in range(lid):  # backwards, with each end of a face after its corners
                stack[top + k] = ring[lid - 2 - k] if k < lid - 1 else end_of_face
            starts[depth + 1] = top + lid
            top = _copy(below, 0, lowers, stack, top + lid)
            top = _copy(ring, 0, lid, stack, top)
            depth, total = depth + 2, total + top - start - count

    finished = made if finished < 0 else finished
    cells = out_corners[: out_offsets[rings]], out_offsets[: rings + 1], out_faces[: made + 1]
    return cells[0], cells[1], cells[2], parents[:made], finished, doubt


@inlined
def _write_faces(
    stack: Any, start: int, top: int, end_of_face: int, corners: Any, offsets: Any, rings: int
) -> int:
    """Add a finished cell's faces to the `rings` that there are, and return their new number."""
    written = offsets[rings]
    for k in range(start, top):
        vertex = stack[np.uint64(k)]
        corners[np.uint64(written)] = vertex
        written += vertex != end_of_face
        offsets[np.uint64(rings + 1)] = written
        rings += vertex == end_of_face
    return rings


@inlined
def _part_faces(
    stack: Any, start: int, top: int, bit: int, vertices: Any, used: int, bend: Any, scratch: Any
) -> tuple[int, int, int, int, bool]:
    """Share a cell's faces between `above` and `below`, and list the opening's edges in `rim`.

    Returns how far those three are filled, the vertices now used, and any doubt.
    """
    (above, below, ring, signs, rim), sides = scratch, vertices[2]
    end_of_face, doubt = len(sides) - 1, False
    uppers = lowers = edges = 0
    while start < top:
        end, highs, lows = start, 0, 0
        while stack[end] != end_of_face:
            side = side_of(sides, stack[end], bit)
            end, highs, lows = end + 1, highs + (side > 0), lows + (side < 0)
        if not highs:
            lowers = _copy(stack, start, end + 1, below, lowers)
        elif not lows and highs >= end - start - 1:
            uppers = _copy(stack, start, end + 1, above, uppers)
        else:
            size, used, near = cut_ring(stack, start, end, bit, vertices, used, bend, ring, signs)
            doubt |= near
            first, last = chord(signs, size) if lows else (0, size - 1)
            for k in range(2 * size):  # so that no index has to wrap around
                ring[size + k], signs[size + k] = ring[k], signs[k]
            edges = _extend_rim(rim, edges, ring, signs, first, last)
            uppers = _copy(ring, first, last + 1, above, uppers)
            above[uppers], uppers = end_of_face, uppers + 1
            if lows:
                if _any_above(signs, last, first + size):
                    return uppers, lowers, _BENT, used, True
                lowers = _copy(ring, last, first + size + 1, below, lowers)
                below[lowers], lowers = end_of_face, lowers + 1
        start = end + 1
    return uppers, lowers, edges, used, doubt


@inner
def _any_above(signs: Any, start: int, end: int) -> bool:
    found = False
    for k in range(start, end):
        found |= signs[k] > 0
    return found


@inlined
def _extend_rim(rim: Any, edges: int, ring: Any, signs: Any, first: int, last: int) -> int:
    """Add the edges of an upper face that lie in the crease."""
    for k in range(first, last + 1):
        following = k + 1 if k < last else first
        if signs[k] == signs[following] == 0:
            edges = _add_to_rim(rim, edges, ring[k], ring[following])
    return edges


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
