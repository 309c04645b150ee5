"""BoundEx on a skeleton: cut its cells until one class wins on each piece, and join the pieces.

Each class in turn challenges the leader so far, and takes what it wins by more than rounding.
Neighbouring cells see the same challenges along their common edge, so they cut it alike.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely

from hyperstrip.geometry import checks
from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.mesh.cells import AnyMesh, Mesh
from hyperstrip.geometry.mesh.repair import repair
from hyperstrip.geometry.skelex.cutting import chord
from hyperstrip.geometry.skelex.skeleton import Skeleton
from hyperstrip.support.arrays import Floats, Ints
from hyperstrip.support.compiling import compiled, inner

# A vertex's fields. It lies at _SHARE of the way between two earlier vertices of its cell.
_X, _Y, _LEAD, _LEAD_ERROR, _VALUE, _ERROR, _MARGIN, _SHARE = range(8)


@dataclass(frozen=True, eq=False)
class Partition:
    """A box, divided among the classes."""

    polygons: dict[int, shapely.MultiPolygon]
    boundary: shapely.MultiLineString
    box: Box
    complete: bool = True  # False if an island may be missing

    def classify(self, points: Floats) -> Ints:
        """A point on the boundary gets the lowest class that touches it, and one outside -1."""
        labels, left = np.full(len(points), -1), np.flatnonzero(self.box.contains(points))
        for label, polygon in self.polygons.items():
            shapely.prepare(polygon)  # it then keeps an interval tree of its edges
            hit = shapely.intersects_xy(polygon, *points[left].T)
            labels[left[hit]], left = label, left[~hit]
        return labels


def with_all_classes(mesh: AnyMesh) -> AnyMesh:
    """A single output is class 1's score, so this adds class 0's, which is zero with no error."""
    single = mesh.values.shape[1] == 2
    return replace(mesh, values=np.insert(mesh.values, [0, 1], 0, axis=1)) if single else mesh


def partition_of(skeleton: Skeleton) -> Partition:
    mesh, box, classes = with_all_classes(skeleton.mesh), skeleton.domain, max(2, skeleton.outputs)
    checks.check_gaps(skeleton.samples)
    wrong = None
    for values in _with_other_errors(mesh.values, classes):
        partition = _merge(*split_by_winner(replace(mesh, values=values), box), box)
        if _torn(partition.boundary, box):
            continue
        labels = partition.classify(box.from_unit(skeleton.samples.points))
        if not (wrong := checks.wrong_classes(labels, skeleton.samples)).any():
            return partition
    raise checks.lost_boundary() if wrong is None else checks.disagreement(wrong)


def _with_other_errors(values: Floats, classes: int) -> Iterator[Floats]:
    """The values with their errors, then with smaller ones, and last with the largest of all.

    That heals a tear where creases coincide, and cells disagree by rounding at a common corner.
    """
    yield values
    for share in checks.TIE_SHARES[1:]:
        yield values * np.repeat([1, share], classes)
    largest = np.broadcast_to(values[:, classes:].max(0), (len(values), classes))
    yield np.hstack([values[:, :classes], largest])


def _torn(boundary: shapely.MultiLineString, box: Box) -> bool:
    """Whether a line ends inside the box and meets no other. A polygon would be lost there."""
    lines = shapely.get_parts(boundary)
    ends = shapely.get_coordinates([shapely.get_point(lines, 0), shapely.get_point(lines, -1)])
    ends, counts = np.unique(ends + 0.0, axis=0, return_counts=True)
    return bool((((box.low < ends) & (ends < box.high)).all(1) & (counts == 1)).any())


def _merge(pieces: Mesh, labels: Ints, box: Box) -> Partition:
    mesh, kept = repair(pieces, box)
    labels = labels[kept]
    inner_class, other = labels[mesh.cell_of_corner], mesh.across(labels)
    ends = mesh.segments(slice(None))
    on_box = ((ends == box.low).all(1) | (ends == box.high).all(1)).any(1)
    faces, winners = mesh.outline(
        np.flatnonzero(on_box | (other >= 0) & (other != inner_class)), labels
    )
    polygons = {int(c): shapely.MultiPolygon(list(faces[winners == c])) for c in np.unique(winners)}
    lines = shapely.line_merge(
        shapely.multilinestrings(shapely.linestrings(ends[other > inner_class]))
    )
    return Partition(polygons, shapely.MultiLineString(list(shapely.get_parts(lines))), box)


def split_by_winner(mesh: Mesh, box: Box) -> tuple[Mesh, Ints]:
    """The cells that touch a boundary or the box's border, in pieces, and their winners.

    The mesh's values are the classes' scores, and then their errors.
    """
    mesh = mesh.select(_contested(mesh.points, mesh.values, mesh.corners, mesh.offsets, box.bounds))
    cells, room = (mesh.corners, mesh.offsets), 4 * len(mesh.corners) + 64
    while not len((pieces := _play(mesh.points, mesh.values, cells, room))[0]):
        room *= 4
    points, offsets, winners = pieces
    return Mesh(points, np.empty((len(points), 0)), np.arange(len(points)), offsets), winners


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
