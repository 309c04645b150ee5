"""BoundEx on a plane's skeleton: find each piece's winner, and join the pieces into polygons."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import shapely

from hyperstrip.geometry import checks
from hyperstrip.geometry.boundex.contest import (
    batch_size,
    clear_winners,
    contest,
    unanimous,
    with_all_classes,
)
from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.mesh.cells import Mesh, concatenate, distinct
from hyperstrip.geometry.mesh.repair import repair
from hyperstrip.geometry.rules import Rule, scored_batches
from hyperstrip.geometry.skelex.skeleton import Skeleton
from hyperstrip.support.arrays import Floats, Ints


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


def partition_of(skeleton: Skeleton, rule: Rule | None) -> Partition:
    samples = rule.on_samples(skeleton.samples) if rule else skeleton.samples
    checks.check_gaps(samples)
    box, wrong = skeleton.maps.box, None
    for meshes in _with_other_errors(skeleton.mesh, rule):
        partition = _merge(*split_by_winner(meshes, box), box)
        if _torn(partition.boundary, box):
            continue
        labels = partition.classify(box.from_unit(samples.points))
        if not (wrong := checks.wrong_classes(labels, samples)).any():
            return partition
    raise checks.lost_boundary() if wrong is None else checks.disagreement(wrong)


def _with_other_errors(whole: Mesh, rule: Rule | None) -> Iterator[Iterator[Mesh]]:
    """The scores with their errors, then with smaller ones, and last with the largest of all.

    That heals a tear where creases coincide, and cells disagree by rounding at a common corner.
    """

    def batches() -> Iterator[Mesh]:
        return map(with_all_classes, scored_batches(whole, rule))

    def changed(share: float, least: Floats | float) -> Iterator[Mesh]:
        for mesh in batches():
            scores, errors = np.hsplit(mesh.values, 2)
            yield replace(mesh, values=np.hstack([scores, np.maximum(share * errors, least)]))

    yield batches()
    for share in checks.TIE_SHARES[1:]:
        yield changed(share, 0)
    yield changed(1, np.max([np.hsplit(mesh.values, 2)[1].max(0) for mesh in batches()], 0))


def _torn(boundary: shapely.MultiLineString, box: Box) -> bool:
    """Whether a line ends inside the box and meets no other. A polygon would be lost there."""
    points, line = shapely.get_coordinates(shapely.get_parts(boundary), return_index=True)
    at_an_end = (np.diff(line, prepend=-1) != 0) | (np.diff(line, append=-1) != 0)
    ends, vertex = distinct(points[at_an_end])
    counts = np.bincount(vertex)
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
    polygons = {int(c): shapely.multipolygons(faces[winners == c]) for c in np.unique(winners)}
    lines = shapely.line_merge(
        shapely.multilinestrings(shapely.linestrings(ends[other > inner_class]))
    )
    boundary = (
        shapely.MultiLineString()
        if lines.is_empty
        else shapely.multilinestrings(shapely.get_parts(lines))
    )
    return Partition(polygons, boundary, box)


def split_by_winner(meshes: Iterable[Mesh], box: Box) -> tuple[Mesh, Ints]:
    """The cells that touch a boundary or the box's border, in pieces, and their winners.

    The meshes' values are the classes' scores, and then their errors.
    """
    parts, labels = [], []
    for mesh in meshes:
        winners = clear_winners(mesh.values)
        for axis, ends in enumerate(box.bounds):
            winners[(mesh.points[:, axis] == ends[0]) | (mesh.points[:, axis] == ends[1])] = -1
        contested = mesh.select(unanimous(winners, mesh.corners, mesh.offsets) < 0)
        size = batch_size(mesh.values.shape[1] // 2)
        for first in range(0, len(contested), size):
            pieces, piece_labels = contest(contested.batch(first, size))
            bare = replace(pieces, values=pieces.values[:, :0])
            parts.append(bare.batch(0, len(bare)))  # a copy, which frees the room left for cuts
            labels.append(piece_labels)
    return concatenate(parts), np.concatenate(labels)
