"""Where each class wins in float32 too.

On a cell, each score and each bound on its error is affine, so the places at which a class leads
by more than the errors form a convex polygon. Without cells, a band along the boundary is left out.

An affine function is a row (value at the box's anchor, d/dx, d/dy), and it acts on the offset from
the anchor, in halves of the box's sides.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely
from scipy.spatial import KDTree

from hyperstrip.geometry.boundex.membership import Partition
from hyperstrip.geometry.boundex.nearest import Margins, segments_of
from hyperstrip.geometry.checks import as_scores
from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.mesh.cells import Mesh
from hyperstrip.geometry.rules import Rule, scored_batches
from hyperstrip.geometry.skelex.activation_regions import SQUARE
from hyperstrip.geometry.skelex.affine import CellMaps, NetworkMaps
from hyperstrip.network.graph import Meaning, Network
from hyperstrip.support.arrays import Floats, Ints, Mask

_CONSTANT = np.array([1.0, 0, 0])
#: A softmax, or a sigmoid below 1/2, rounds a smaller gap between two logits away.
_LEAST_GAP = 2.0**-20
#: Where these saturate, float32 makes a staircase of them, with steps of this size: above 1 in
#: 1 + exp(-z), and among the smallest numbers of all. The last few steps are followed one by one.
_STEPS, _LAST_STEPS = {"sigmoid": 2.0**-23, "log_sigmoid": 2.0**-149}, 256
#: Below this logit, exp(-z) overflows in float32, and a sigmoid is 0.
_LOWEST_LOGIT = -88.7
#: No float32 error is this many times the float64 error that a mesh allows for.
_COARSER = 2.0**30
#: How far beside the boundary its two classes are looked up, on the unit square.
_BESIDE = 1e-9
#: A tie is taken for one of whole numbers if its coefficients are multiples of this. Float32 adds
#: such terms exactly, at points whose grain is this many times the error.
_ROUND_COEFFICIENT, _GRAIN_OVER_ERROR = 2.0**-6, 8
#: Float64 may move a signature by this share of it, and a whole number by this much.
_SAME_SIGNATURE, _WHOLE = 1e-9, 1e-6
#: A slope below this share of the steepest is that of a tie.
_FLAT = 1e-9
#: Without cells, the errors are measured at this many places on the boundary.
_MEASURED_PLACES = 32


@dataclass(frozen=True, eq=False)
class _Rings:
    """Convex polygons, each within one cell."""

    points: Floats  # offsets from the anchor
    ring: Ints  # for each point, increasing
    cell: Ints  # for each ring

    def values(self, functions: Floats) -> Floats:
        """At each point, from one function for each ring."""
        of_ring = functions[self.ring]
        return of_ring[:, 0] + (of_ring[:, 1:] * self.points).sum(1)

    def extreme(self, reduce: np.ufunc, functions: Floats) -> Floats:
        starts = np.flatnonzero(np.diff(self.ring, prepend=-1))
        return reduce.reduceat(self.values(functions), starts)

    def where_positive(self, functions: Floats) -> "_Rings":
        values = self.values(functions)
        if (kept := values > 0).all():
            return self
        following = np.arange(1, len(values) + 1)
        following[np.diff(self.ring, append=-1) != 0] = np.flatnonzero(
            np.diff(self.ring, prepend=-1)
        )
        crosses = kept != kept[following]
        shares = values / np.where(crosses, values - values[following], 1)
        crossings = self.points + shares[:, None] * (self.points[following] - self.points)
        taken = np.column_stack([kept, crosses])
        left, ring = np.unique(np.repeat(self.ring, taken.sum(1)), return_inverse=True)
        return _Rings(np.stack([self.points, crossings], 1)[taken], ring, self.cell[left])

    def where_above(self, functions: Floats, errors: Floats) -> "_Rings":
        """The same, less an error that grows both ways from the anchor. Both have a row a cell."""
        rings = self
        for x, y in SQUARE:
            rings = rings.where_positive(functions[rings.cell] - errors[rings.cell] * (1, x, y))
        return rings

    def repeated(self, counts: Ints) -> "_Rings":
        sizes = np.bincount(self.ring, minlength=len(self.cell))
        source = np.repeat(np.arange(len(sizes)), counts)
        rows = _ranges((np.cumsum(sizes) - sizes)[source], sizes[source])
        ring = np.repeat(np.arange(len(source)), sizes[source])
        return _Rings(self.points[rows], ring, self.cell[source])

    def polygons(self, box: Box) -> Any:
        points = box.anchor + box.half * self.points
        return shapely.polygons(shapely.linearrings(points, indices=self.ring))


def _ranges(starts: Ints, counts: Ints) -> Ints:
    """The ranges of these starts and lengths, end to end."""
    return np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())


def _saturates(meaning: Meaning) -> bool:
    return meaning.logits_of in _STEPS and meaning.outputs > 1 and meaning.rule != "lowest"


def _stairs(meaning: Meaning) -> Floats:
    """The increasing logits at which a saturated output takes its last steps."""
    return -np.log((np.arange(_LAST_STEPS)[::-1] + 0.5) * _STEPS[str(meaning.logits_of)])


def _gap_needed(meaning: Meaning, runner_up: Floats | float) -> Floats:
    """The lead that survives the final softmax or sigmoid. It is convex."""
    gap = np.full(np.shape(runner_up), _LEAST_GAP if meaning.logits_of else 0.0)
    if not _saturates(meaning):
        return gap
    return gap + 1.1 * _STEPS[str(meaning.logits_of)] * np.exp(
        np.minimum(runner_up, _stairs(meaning)[-1])
    )


@dataclass(frozen=True, eq=False)
class _Cells:
    """Scores and their errors, each (cells, classes, 3), and signatures, (cells, classes)."""

    meaning: Meaning
    box: Box
    scores: Floats
    errors: Floats
    signatures: Floats

    @staticmethod
    def of(maps: CellMaps, cells: Ints) -> "_Cells":
        box = maps.box
        scores = as_scores(maps.on_unit_square(cells, errors=False).mT.copy())
        scores[..., 0] += scores[..., 1:] @ ((box.anchor - box.centre) / box.half)
        errors = as_scores(maps.float32_errors(cells).mT)
        return _Cells(maps.meaning, box, scores, errors[..., :3], errors[..., 3])

    def sure_of(self, label: int, rings: _Rings, tied: Mask) -> Iterator[_Rings]:
        """Where the class wins. tied is (cells, classes): the rivals that it beats by a tie."""
        gap = _LEAST_GAP * _CONSTANT if self.meaning.logits_of else 0
        for rival in np.delete(np.arange(self.meaning.classes), label):
            lead, errors = self._lead(label, rival)
            lead = np.where(tied[:, [rival]], _CONSTANT, lead - gap)
            rings = rings.where_above(lead, np.where(tied[:, [rival]], 0, errors))
        if not _saturates(self.meaning) or not label:  # a tie goes to the lowest class
            yield rings
            return
        score, errors = self.scores[:, label], self.errors[:, label]
        if self.meaning.logits_of == "sigmoid":
            rings = rings.where_above(score - _LOWEST_LOGIT * _CONSTANT, errors)
        yield self._below_the_stairs(label, rings)
        yield from self._on_the_stairs(label, rings)

    def alike_in_float32(self, label: int) -> Mask:
        """(cells, classes): whether a class has this one's affine map, but for rounding."""
        errors = (
            self.errors + self.errors[:, [label]] + _gap_needed(self.meaning, -np.inf) * _CONSTANT
        )
        return (abs(self.scores - self.scores[:, [label]]) <= errors).all(2)

    def _lead(self, label: Any, rival: Any, cells: Any = slice(None)) -> tuple[Floats, Floats]:
        errors = self.errors[cells, label] + self.errors[cells, rival]
        return self.scores[cells, label] - self.scores[cells, rival], errors

    def _rivals_below(self, label: int, rings: _Rings, level: Floats) -> _Rings:
        for rival in range(label):
            room = level[:, None] * _CONSTANT - self.scores[:, rival]
            rings = rings.where_above(room, self.errors[:, rival])
        return rings

    def _below_the_stairs(self, label: int, rings: _Rings) -> _Rings:
        """The lead must exceed each chord of the gap that is needed."""
        foot = _stairs(self.meaning)[0]
        rings = self._rivals_below(label, rings, np.full(len(self.scores), foot))
        knots = foot + np.linspace(-10, 0, 8)
        gaps = _gap_needed(self.meaning, knots)
        slopes = np.diff(gaps) / np.diff(knots)
        for rival, (slope, knot, gap) in itertools.product(
            range(label), zip(slopes, knots, gaps, strict=False)
        ):
            lead, errors = self._lead(label, rival)
            chord = slope * self.scores[:, rival] + (gap - slope * knot) * _CONSTANT
            rings = rings.where_above(lead - chord, errors)
        return rings

    def _on_the_stairs(self, label: int, rings: _Rings) -> Iterator[_Rings]:
        """A step must lie between the class's logit and those of all lower classes."""
        if not len(rings.cell):
            return
        score, stairs = self.scores[rings.cell, label], _stairs(self.meaning)
        rivals = np.max(
            [rings.extreme(np.maximum, self.scores[rings.cell, j]) for j in range(label)], 0
        )
        # One step more at each end, since the errors may rule the nearest one out.
        first = np.maximum(np.searchsorted(stairs, rings.extreme(np.minimum, score)) - 2, 0)
        last = np.minimum(np.searchsorted(stairs, rivals) + 2, len(stairs))
        counts = np.where(rivals > stairs[0] - 1, np.maximum(last - first, 1), 0)
        copies, levels = rings.repeated(counts), stairs[_ranges(first, counts)]
        cells = copies.cell
        errors = self.errors[cells] + _LEAST_GAP * _CONSTANT
        each = replace(self, scores=self.scores[cells], errors=errors)
        copies = each._rivals_below(label, replace(copies, cell=np.arange(len(cells))), levels)
        above = each.scores[:, label] - levels[:, None] * _CONSTANT
        copies = copies.where_above(above, errors[:, label])
        yield replace(copies, cell=cells[copies.cell])

    def grains(self, label: int, rings: _Rings, tied: Mask) -> Floats:
        """For each ring, its grain as in `Margins`."""
        ours = self.signatures[rings.cell, label, None]
        alike = np.isclose(self.signatures[rings.cell], ours, rtol=_SAME_SIGNATURE, atol=0)
        fragile = tied[rings.cell] & ~alike
        score = self.scores[rings.cell, label]
        slopes = score[:, 1:] / self.box.half
        coefficients = np.column_stack([score[:, 0] - slopes @ self.box.anchor, slopes])
        multiples = coefficients / _ROUND_COEFFICIENT
        whole = np.isclose(multiples, multiples.round(), rtol=0, atol=_WHOLE).all(1)
        errors = (self.errors[rings.cell] * fragile[..., None]).max(1) + self.errors[
            rings.cell, label
        ]
        largest = replace(rings, points=abs(rings.points)).extreme(np.maximum, errors)
        grains = np.ldexp(1.0, np.frexp(_GRAIN_OVER_ERROR * largest)[1])
        return np.where(fragile.any(1), np.where(whole, grains, np.inf), 0)

    def across(
        self, partition: Partition, segments: Floats, polygons: Any
    ) -> tuple[Floats, Floats]:
        """For each segment, the slope of the lead on its steeper side, and that lead's errors."""
        box, tree = self.box, shapely.STRtree(polygons)
        normals = (np.diff(segments, axis=1)[:, 0] / box.half) @ [[0, 1], [-1, 0]]
        normals /= np.maximum(np.hypot(*normals.T), np.finfo(float).tiny)[:, None]
        step = normals * np.maximum(_BESIDE * box.half, 16 * box.spacing)
        sides = [(segments.mean(1) + way).clip(box.low, box.high) for way in (step, -step)]
        left, right = map(partition.classify, sides)
        leads = [self._lead(left, right, tree.nearest(shapely.points(side))) for side in sides]
        slopes = np.max([np.hypot(*lead[:, 1:].T) for lead, _ in leads], 0)
        return slopes, np.max([errors for _, errors in leads], 0)


def margins_of_cells(
    mesh: Mesh, maps: CellMaps, partition: Partition, rule: Rule | None = None
) -> Margins:
    """With a rule, the maps are those of its scores, and the mesh holds the outputs."""
    box, segments = maps.box, segments_of(partition.boundary)
    batches = scored_batches(mesh, rule)
    winners = np.concatenate([_clear_winners(batch, maps.meaning) for batch in batches])
    corner_winners = winners[mesh.cell_of_corner]
    faces, labels = mesh.outline(
        np.flatnonzero((corner_winners >= 0) & (mesh.across(winners) != corner_winners)), winners
    )
    parts, slopes = [(faces, labels, np.zeros(len(faces)))], np.ones(len(segments))
    if (winners < 0).any():
        cells, close = _Cells.of(maps, np.flatnonzero(winners < 0)), mesh.select(winners < 0)
        close = rule.on_mesh(close) if rule else close
        slopes, lead_errors = cells.across(partition, segments, close.polygons())
        bands = _bands(box, segments, slopes, lead_errors)
        for label in partition.polygons:
            parts += _pieces_of(label, cells, close, bands)
    pieces, labels, grains = map(np.concatenate, zip(*parts, strict=True))
    kept = shapely.area(pieces) > 0
    if not partition.complete:  # it may lack an island that the cells have
        inside = shapely.get_coordinates(shapely.point_on_surface(pieces[kept]))
        kept[kept] = partition.classify(inside) == labels[kept]
    return Margins(pieces[kept], labels[kept], grains[kept], slopes)


def _clear_winners(mesh: Mesh, meaning: Meaning) -> Ints:
    """For each cell, the class that is far ahead at all of its corners, or -1."""
    values, errors = map(as_scores, np.hsplit(mesh.values, 2))
    rows, best = np.arange(len(values)), values.argmax(1)
    rivals = values + _COARSER * errors
    rivals[rows, best] = -np.inf
    leader, runner_up = values[rows, best] - _COARSER * errors[rows, best], rivals.max(1)
    clear = leader - runner_up > _gap_needed(meaning, runner_up)
    if _saturates(meaning):
        clear &= (runner_up < _stairs(meaning)[0]) & (leader > _LOWEST_LOGIT)
    at_corners = np.where(clear, best, -1)[mesh.corners]
    least, most = (f.reduceat(at_corners, mesh.offsets[:-1]) for f in (np.minimum, np.maximum))
    return np.where(least == most, least, -1)


def _pieces_of(
    label: int, cells: _Cells, mesh: Mesh, bands: Any
) -> Iterator[tuple[Any, Ints, Floats]]:
    box, (values, errors) = cells.box, map(as_scores, np.hsplit(mesh.values, 2))
    level = abs(values - values[:, [label]]) <= errors + errors[:, [label]]
    exact = np.logical_and.reduceat(level[mesh.corners], mesh.offsets[:-1])
    leads = np.logical_or.reduceat((values[:, [label]] > values)[mesh.corners], mesh.offsets[:-1])
    barely = cells.alike_in_float32(label) & leads & ~exact
    tied = barely | exact & (np.arange(values.shape[1]) > label)
    offsets = (mesh.points[mesh.corners] - box.anchor) / box.half
    whole = _Rings(offsets, mesh.cell_of_corner, np.arange(len(mesh)))
    for rings in cells.sure_of(label, whole, tied):
        if not len(rings.cell):
            continue
        pieces, grains = rings.polygons(box), cells.grains(label, rings, tied)
        grains[barely[rings.cell].any(1)] = np.inf
        ties = tied[rings.cell].any(1)
        if ties.any():  # rounding may move the crease at which a tie ends
            room = np.where(np.isfinite(grains), grains, 0)[ties]
            pieces[ties] = _without(shapely.buffer(pieces[ties], -room), bands)
        yield pieces, np.full(len(pieces), label), grains


def margins_of_walk(network: Network, walked: Floats, partition: Partition) -> Margins:
    """walked has a row for each step of the walk: its middle, its slope and its classes' score."""
    box, meaning, segments = partition.box, network.meaning, segments_of(partition.boundary)
    pieces, labels = np.array([*partition.polygons.values()]), np.array([*partition.polygons])
    if not len(segments):
        return Margins(pieces, labels, np.zeros(len(pieces)), np.empty(0))
    middles = (segments.mean(1) - box.centre) / box.half
    slopes, scores = walked[KDTree(walked[:, :2]).query(middles)[1], 2:].T
    saturated = _saturates(meaning) and (
        scores.min() < _LOWEST_LOGIT or scores.max() > _stairs(meaning)[0]
    )
    if saturated or slopes.min() <= _FLAT * slopes.max():  # only cells could tell where those end
        return Margins(pieces, labels, np.full(len(pieces), np.inf), slopes)

    places = middles[:: len(middles) // _MEASURED_PLACES + 1]
    rows = np.arange(len(places))
    maps = NetworkMaps(meaning, box, np.ones(len(rows)), network, places, 0 * rows - 1, False)
    cells = _Cells.of(maps, rows)
    offsets = places - (box.anchor - box.centre) / box.half
    at_places = cells.scores[..., 0] + np.einsum("pca,pa->pc", cells.scores[..., 1:], offsets)
    second, first = np.argsort(at_places, 1)[:, -2:].T
    errors = (cells.errors[rows, first] + cells.errors[rows, second]).max(0)
    errors = errors + _gap_needed(meaning, scores)[:, None] * _CONSTANT
    parts, owner = shapely.get_parts(pieces, return_index=True)
    pieces = _without(parts, _bands(box, segments, slopes, errors))
    kept = ~shapely.is_empty(pieces)
    return Margins(pieces[kept], labels[owner][kept], np.zeros(kept.sum()), slopes)


def _bands(box: Box, segments: Floats, slopes: Floats, errors: Floats) -> Any:
    """Polygons that hold all places to which rounding may move these segments."""
    start, end = ((segments - box.anchor) / box.half).swapaxes(0, 1)
    # The error is least where a segment passes the anchor, so it is cut there.
    passing = np.divide(start, start - end, np.zeros(start.shape), where=start * end < 0)
    shares = np.sort(np.pad(passing, ((0, 0), (1, 1)), constant_values=(0, 1)))
    points = start[:, None] + shares[..., None] * (end - start)[:, None]
    widths = errors[:, :1] + (errors[:, None, 1:] * abs(points)).sum(2)
    widths /= np.where(slopes > 0, slopes, np.inf)[:, None]
    squares = points[:, :, None] + widths[..., None, None] * SQUARE
    corners = np.concatenate([squares[:, :-1], squares[:, 1:]], 2)[np.diff(shares) > 0]
    return shapely.convex_hull(shapely.linestrings(box.anchor + box.half * corners))


def _without(pieces: Any, bands: Any) -> Any:
    piece, band = shapely.STRtree(bands).query(pieces)
    pieces = pieces.copy()
    for index, near in zip(
        np.unique(piece), np.split(band, np.flatnonzero(np.diff(piece)) + 1), strict=False
    ):
        pieces[index] = shapely.difference(pieces[index], shapely.union_all(bands[near]))
    return pieces
