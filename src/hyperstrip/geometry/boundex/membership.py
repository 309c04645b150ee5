"""Cut cells until one class wins on each piece.

Each class in turn challenges the leader so far, and takes what it wins by more than rounding.
Neighbouring cells see the same challenges along their common edge, so they cut it alike.
"""

from typing import Any

import numpy as np

from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.mesh.cells import Mesh
from hyperstrip.geometry.skelex.cutting import chord
from hyperstrip.support.compiling import compiled, inner

# A vertex's fields. It lies at _SHARE of the way between two earlier vertices of its cell.
_X, _Y, _LEAD, _LEAD_ERROR, _VALUE, _ERROR, _MARGIN, _SHARE = range(8)


def split_by_winner(mesh: Mesh, box: Box) -> Mesh:
    """The cells that touch a boundary or the box's border, in pieces tagged with their winners.

    The mesh's values are the classes' scores, and then their errors.
    """
    mesh = mesh.select(_contested(mesh.points, mesh.values, mesh.corners, mesh.offsets, box.bounds))
    cells, room = (mesh.corners, mesh.offsets), 4 * len(mesh.corners) + 64
    while not len((pieces := _play(mesh.points, mesh.values, cells, room))[0]):
        room *= 4
    points, offsets, winners = pieces
    return Mesh(points, np.empty((len(points), 0)), np.arange(len(points)), offsets, winners)


@compiled
def _contested(points: Any, values: Any, corners: Any, offsets: Any, box: Any) -> Any:
    """A mask of the cells on the border, and of those without one clear winner at every vertex."""
    classes, winners = values.shape[1] // 2, np.empty(len(points), np.int64)
    for v in range(len(points)):
        best = 0
        for c in range(classes):
            best = c if values[v, c] > values[v, best] else best
        floor, rivals = values[v, best] - 2 * values[v, classes + best], 0
        for c in range(classes):
            rivals += values[v, c] + 2 * values[v, classes + c] >= floor
        winners[v] = -1 if rivals > 1 or points[v, 0] in box[0] or points[v, 1] in box[1] else best
    mask = np.zeros(len(offsets) - 1, np.bool_)
    for cell in range(len(mask)):
        first = winners[corners[offsets[cell]]]
        for k in range(offsets[cell], offsets[cell + 1]):
            mask[cell] |= first < 0 or winners[corners[k]] != first
    return mask


@compiled
def _play(points: Any, values: Any, cells: Any, room: int) -> tuple[Any, Any, Any]:
    """Each piece's corners, their offsets, and the winners; no corners if `room` is too small."""
    corners, offsets = cells
    classes = values.shape[1] // 2
    vertices, ends = np.empty((room, 8)), np.empty((room, 2), np.int64)
    rings, ring, signs = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int8)
    pieces = np.empty((room, 3), np.int64)  # where its ring starts and ends, and its leader
    out, out_offsets = np.empty((room, 2)), np.zeros(room, np.int64)
    winners, made = np.empty(room, np.int64), 0

    for cell in range(len(offsets) - 1):
        own = corners[offsets[cell] : offsets[cell + 1]]
        used = filled = len(own)
        for k, v in enumerate(own):
            vertices[k, _X], vertices[k, _Y], rings[k] = points[v, 0], points[v, 1], k
            vertices[k, _LEAD], vertices[k, _LEAD_ERROR] = values[v, 0], values[v, classes]
        pieces[0, 0], pieces[0, 1], pieces[0, 2], count = 0, filled, 0, 1

        for challenger in range(1, classes):
            if not _challenge(vertices, ends, used, values, own, challenger):
                continue
            piece = 0
            while piece < count:
                start, end = pieces[piece, 0], pieces[piece, 1]
                wins = loses = False
                for k in range(start, end):
                    wins |= vertices[rings[k], _MARGIN] > 0
                    loses |= vertices[rings[k], _MARGIN] < 0
                if not (wins and loses):
                    pieces[piece, 2] = challenger if wins else pieces[piece, 2]
                    piece += 1
                    continue
                if filled + 2 * (end - start) + 2 > room:
                    return out[:0], out_offsets, winners
                size, a = 0, rings[end - 1]
                for k in range(start, end):
                    b = rings[k]
                    side = np.sign(vertices[b, _MARGIN])
                    if side * np.sign(vertices[a, _MARGIN]) < 0:
                        _add_tie(vertices, ends, a if side > 0 else b, b if side > 0 else a, used)
                        ring[size], signs[size], used, size = used, 0, used + 1, size + 1
                    ring[size], signs[size], a, size = b, side, b, size + 1
                first, last = chord(signs, size)
                pieces[count, 2] = pieces[piece, 2]
                for place, begin, stop in ((piece, first, last), (count, last, first + size)):
                    pieces[place, 0] = filled
                    for k in range(begin, stop + 1):
                        rings[filled], filled = ring[k % size], filled + 1
                    pieces[place, 1] = filled
                count += 1
            for v in range(used):
                if vertices[v, _MARGIN] > 0:
                    _take_lead(vertices, v)

        for piece in range(count):
            at = out_offsets[made]
            if at + pieces[piece, 1] - pieces[piece, 0] >= room:
                return out[:0], out_offsets, winners
            for k in range(pieces[piece, 0], pieces[piece, 1]):
                out[at, 0], out[at, 1], at = vertices[rings[k], _X], vertices[rings[k], _Y], at + 1
            winners[made], out_offsets[made + 1], made = pieces[piece, 2], at, made + 1
    return out[: out_offsets[made]], out_offsets[: made + 1], winners[:made]


@inner
def _challenge(vertices: Any, ends: Any, used: int, values: Any, own: Any, label: int) -> bool:
    """Set each vertex's value for this class and its margin; returns whether it wins at any."""
    wins = False
    for v in range(used):
        if v < len(own):
            vertices[v, _VALUE] = values[own[v], label]
            vertices[v, _ERROR] = values[own[v], values.shape[1] // 2 + label]
        else:
            _blend(vertices, ends, v, _VALUE, _MARGIN)
        margin = vertices[v, _VALUE] - vertices[v, _LEAD]
        clear = abs(margin) > vertices[v, _ERROR] + vertices[v, _LEAD_ERROR]
        vertices[v, _MARGIN] = margin if clear else 0.0
        wins |= clear and margin > 0
    return wins


@inner
def _add_tie(vertices: Any, ends: Any, low: int, high: int, new: int) -> None:
    if -vertices[low, _MARGIN] > vertices[high, _MARGIN]:
        low, high = high, low  # measuring from the nearer end keeps small values accurate
    ends[new, 0], ends[new, 1], margin = low, high, vertices[low, _MARGIN]
    vertices[new, _SHARE], vertices[new, _MARGIN] = margin / (margin - vertices[high, _MARGIN]), 0
    _blend(vertices, ends, new, _X, _MARGIN)
    if vertices[new, _ERROR] < vertices[new, _LEAD_ERROR]:
        _take_lead(vertices, new)  # the two are equal here, so keep the surer one


@inner
def _blend(vertices: Any, ends: Any, v: int, first: int, stop: int) -> None:
    a, b, share = ends[v, 0], ends[v, 1], vertices[v, _SHARE]
    for field in range(first, stop):
        vertices[v, field] = vertices[a, field] + share * (vertices[b, field] - vertices[a, field])


@inner
def _take_lead(vertices: Any, v: int) -> None:
    vertices[v, _LEAD], vertices[v, _LEAD_ERROR] = vertices[v, _VALUE], vertices[v, _ERROR]
