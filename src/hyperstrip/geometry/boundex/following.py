"""Follow a decision boundary through a network whose skeleton would be too large to make.

Forward passes on a lattice show where the class changes. From each such place the boundary is
walked, through its junctions, until every change on the lattice is explained.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry import checks
from hyperstrip.geometry.boundex.arcs import Arc, BoundaryGraph, Way, enclose
from hyperstrip.geometry.boundex.membership import Partition
from hyperstrip.geometry.checks import as_scores
from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.skelex import walking
from hyperstrip.geometry.skelex.activation_regions import SQUARE
from hyperstrip.geometry.skelex.walking import (
    CLASS,
    DISTANCE,
    HEADING,
    POINT,
    SCORES,
    SIDES,
    STEEPNESS,
    STEPS,
    Walkers,
    too_many,
)
from hyperstrip.network import rounding
from hyperstrip.network.graph import Network
from hyperstrip.network.incremental import Cell, Program, compile_network
from hyperstrip.read.importing import Imported, Samples
from hyperstrip.support.arrays import Floats, Ints

# An estimate walks this many steps from this many places.
_SAMPLE_STEPS, _SAMPLES = 32, 12
#: On the unit square: how far a walk hops where it is lost, and how near two nodes are to be one.
_HOP, _MOST_HOPS, _REACH = 1e-9, 100, (1e-10, 1e-5)
#: How far a line of the lattice is shifted, as a share of its spacing.
_UNEVEN = 1e-4, 1e-3
#: Within this many times the largest error, a probe is classified again, with its own errors.
_NEAR_A_TIE = 1e3


@dataclass(frozen=True)
class Stretch:
    """A part of one of the lattice's lines, on which the class changes somewhere."""

    line: int  # as `walking.arc` numbers it
    start: float
    end: float
    label: int  # at its start


def follow_boundary(
    imported: Imported, box: Box, probes: int, limit: int, threads: int, progress: bool
) -> tuple[Partition, Floats]:
    """The polygons, and for each step of the walk a row as `margins_of_walk` takes it."""
    network, samples, ticks = imported.network, imported.samples, ticks_of(probes)
    checks.check_gaps(samples)
    program = compile_network(network)
    while True:
        with Walkers(program, threads, progress) as walkers:
            search = _Search(network, samples, program, walkers, ticks, limit)
            arcs = search.run()
            polygons, lines = enclose(arcs, box, search.classify, ticks[:, 1])
        steps = [np.hstack([(a.corners[1:] + a.corners[:-1]) / 2, a.leads]) for a in arcs]
        partition = Partition(polygons, lines, box, complete=False)
        wrong = checks.wrong_classes(partition.classify(box.from_unit(samples.points)), samples)
        if not wrong.any():
            return partition, np.vstack([np.empty((0, 4)), *steps])
        # A sample that is no probe yet may lie on an island, so make it one.
        new = samples.points[wrong & ~np.isin(samples.points[:, 0], ticks[0])]
        if not len(new):
            raise checks.disagreement(wrong)
        ticks = np.sort(np.hstack([ticks, new.T]))


@dataclass(frozen=True, eq=False)
class _Search:
    network: Network
    samples: Samples
    program: Program
    walkers: Walkers
    ticks: Floats
    limit: int

    def classify(self, points: Floats) -> Ints:
        return classify(self.network, self.samples, self.walkers, points)

    def run(self) -> list[Arc]:
        grid = np.stack(np.meshgrid(*self.ticks[:, 1:-1], indexing="ij"), -1)
        labels = self.classify(grid.reshape(-1, 2)).reshape(grid.shape[:2])
        # Two walks reach one point to about the scores' error over their slope.
        outputs, errors = self.samples.outputs, self.samples.errors
        error = np.median(errors[np.arange(len(errors)), outputs.argmax(1)])
        blur = error / (np.ptp(outputs, axis=0).max() or 1)
        graph = BoundaryGraph(self.ticks.shape[1], float(np.clip(16 * blur, *_REACH)))
        while stretches := list(unexplained(self.ticks, labels, graph.crossings())):
            if not graph.arcs:
                self._refuse_early(stretches)
            self._seed(graph, stretches)
            if not graph.next_ways():
                raise checks.lost_boundary()
            while ways := graph.next_ways():
                self._follow(graph, ways)
        return graph.arcs

    def _narrow(self, stretches: list[Stretch]) -> list[Stretch]:
        """Halve them by forward passes, while that is quicker than walking them."""
        creases = self.program.neurons.shape[1] / self.ticks.shape[1]
        for _ in range(int(np.log2(1 + creases / 16))):
            middles = [(own.start + own.end) / 2 for own in stretches]
            pairs = list(zip(stretches, middles, strict=True))
            points = [point_on(self.ticks, own.line, middle) for own, middle in pairs]
            stretches = [
                replace(own, start=middle) if label == own.label else replace(own, end=middle)
                for (own, middle), label in zip(pairs, self.classify(np.array(points)), strict=True)
            ]
        return stretches

    def _edges_on(self, cell: Cell, stretch: Stretch, tally: Ints) -> list[Floats]:
        """For each change of class on the stretch, the edges that leave it."""
        heading = (1.0, 0.0) if stretch.line >= self.ticks.shape[1] else (0.0, 1.0)
        start = *point_on(self.ticks, stretch.line, stretch.start), *heading
        return self._edges_along(cell, start, stretch.end - stretch.start, tally)

    def _edges_along(
        self, cell: Cell, start: tuple[float, ...], length: float, tally: Ints
    ) -> list[Floats]:
        steps, found = tally[STEPS], []
        rows = walking.line(self.program, cell, start, length, self.limit, tally)
        tally[STEPS] = steps  # these are no pieces of the boundary
        for row in rows[1:][np.diff(rows[:, CLASS]) != 0]:
            x, y = start[0] + row[DISTANCE] * start[2], start[1] + row[DISTANCE] * start[3]
            error = row[SCORES + len(self.program.classes) + int(row[CLASS])]
            if len(edges := walking.edges_at(self.program, cell, x, y, error)):
                found.append(edges)
        return found

    def _seed(self, graph: BoundaryGraph, stretches: list[Stretch]) -> None:
        found = self.walkers.map(self._edges_on, self._narrow(stretches))
        for stretch, places in zip(stretches, found, strict=True):
            for edges in places:
                graph.add(stretch.line, edges)

    def _too_many(self) -> HyperstripError:
        return too_many(self.limit, "boundary", "Choose a smaller box")

    def _refuse_early(self, stretches: list[Stretch]) -> None:
        """Refuse at once if short walks show more pieces than are allowed."""
        if len(stretches) < 4 * _SAMPLES or self.program.neurons.shape[1] < 10_000:
            return

        def density(cell: Cell, stretch: Stretch, tally: Ints) -> float:
            steps, ways = tally[STEPS], self._edges_on(cell, stretch, tally)
            if not ways:
                return 0
            corners, _, _ = walking.arc(
                self.program, cell, ways[0][0], self.ticks, _SAMPLE_STEPS, tally
            )
            tally[STEPS] = steps
            return (len(corners) - 1) / (np.hypot(*np.diff(corners[:, POINT], axis=0).T).sum() or 1)

        some = self._narrow(stretches[:: len(stretches) // _SAMPLES])
        length = len(stretches) / self.ticks.shape[1]  # at least half a spacing for each crossing
        shares = np.array(self.walkers.map(density, some)) * length / self.limit
        if checks.surely_too_many(_SAMPLE_STEPS * np.minimum(shares, 4), _SAMPLE_STEPS):
            raise self._too_many()

    def _hop(self, cell: Cell, point: Floats, classes: Floats, tally: Ints) -> Floats:
        """Where a boundary goes on that rounding has hidden at this point.

        It is the one place where the boundary leaves a tiny square around the point.
        """
        corners = point + _HOP * SQUARE @ [[0.8, 0.6], [-0.6, 0.8]]
        sides = np.roll(corners, -1, axis=0) - corners
        found = [
            edges
            for corner, side in zip(corners, sides / (2 * _HOP), strict=True)
            for edges in self._edges_along(cell, (*corner, *side), 2 * _HOP, tally)
        ]
        onward = [
            edge
            for edges in found
            for edge in edges
            if (edge[SIDES] == classes).all() and edge[HEADING] @ (edge[POINT] - point) > 0
        ]
        if len(found) != 2 or len(onward) != 1 or abs(corners).max() >= 1:
            raise checks.lost_boundary()
        return onward[0]

    def _follow(self, graph: BoundaryGraph, ways: list[Way]) -> None:
        def walk(cell: Cell, way: Way, tally: Ints) -> tuple[Floats, int, Floats]:
            edge, parts = way.edge, []
            for _ in range(_MOST_HOPS):
                corners, kind, edges = walking.arc(
                    self.program, cell, edge, self.ticks, self.limit + 1, tally
                )
                parts.append(corners)
                if kind != walking.LOST:
                    return np.concatenate(parts), kind, edges
                edge = self._hop(cell, corners[-1, POINT], edge[SIDES], tally)
                parts.append(np.append(edge[POINT], corners[-1, STEEPNESS:])[None])
            raise checks.lost_boundary()

        def watch() -> None:
            if self.walkers.steps > self.limit:
                raise self._too_many()

        for way, (corners, kind, edges) in zip(
            ways, self.walkers.map(walk, ways, watch), strict=True
        ):
            graph.connect(way, corners, None if kind == walking.BORDER else graph.add(kind, edges))
        if sum(len(arc.corners) - 1 for arc in graph.arcs) > self.limit:
            raise self._too_many()


_BATCH_COST = 2e8  # multiplications between two chances to stop


def ticks_of(probes: int) -> Floats:
    """(2, probes + 2): the border, and between it the lattice's values of x and of y.

    They are a little uneven, so that no boundary runs along a line or through a probe.
    """
    shifts = np.random.default_rng(0).uniform(*_UNEVEN, (2, probes)) / probes
    even = np.linspace(-1, 1, probes)
    return np.pad(even - np.copysign(shifts, even), ((0, 0), (1, 1)), constant_values=(-1, 1))


def point_on(ticks: Floats, line: int, along: float) -> tuple[float, float]:
    axis, number = divmod(line, ticks.shape[1])
    return (along, ticks[1, number]) if axis else (ticks[0, number], along)


def classify(network: Network, samples: Samples, walkers: Walkers, points: Floats) -> Ints:
    """The class at each point, by forward passes. Ties within rounding go to the lowest."""
    size = int(np.clip(_BATCH_COST // network.cost // 4 * 4, 4, 4096))

    def labels(_: object, batch: Floats, __: object) -> Ints:
        scores = as_scores(rounding.evaluate(network, batch, errors=False)[:, 0])
        result, top = scores.argmax(1), np.sort(scores, 1)
        if (close := top[:, -1] - top[:, -2] <= _NEAR_A_TIE * samples.errors.max()).any():
            channels = rounding.evaluate(network, batch[close], errors=True)
            scores, errors = as_scores(channels[:, 0]), as_scores(rounding.error_of(channels))
            result[close] = (scores + errors >= (scores - errors).max(1, keepdims=True)).argmax(1)
        return result

    return np.concatenate(walkers.map(labels, np.split(points, range(size, len(points), size))))


def unexplained(
    ticks: Floats, labels: Ints, crossings: Mapping[int, Sequence[tuple[float, int, int]]]
) -> Iterator[Stretch]:
    """Where the known crossings do not lead from one probe's class to the next one's.

    labels is (x, y). A line's crossings are (place, class before, class after).
    """
    for axis, rows in enumerate((labels, labels.T)):
        places = ticks[1 - axis, 1:-1]
        for number, row in enumerate(rows, 1):
            line = axis * ticks.shape[1] + number
            marks = sorted([*zip(places, row, row, strict=True), *crossings.get(line, ())])
            marks = [mark for mark in marks if places[0] <= mark[0] <= places[-1]]
            for k in range(len(marks) - 1):
                start, _, label = marks[k]
                # Crossings that share a place can come in any order.
                for other in range(k + 1, len(marks)):
                    if marks[other][0] != marks[k + 1][0]:
                        break
                    if marks[other][1] == label:
                        marks[k + 1], marks[other] = marks[other], marks[k + 1]
                        break
                if marks[k + 1][1] != label:
                    yield Stretch(line, start, marks[k + 1][0], label)
