"""Follow a decision boundary through a network whose skeleton would be too large to make.

Forward passes on a lattice show where the class changes. From each such place the boundary is
walked, through its junctions, until every change on the lattice is explained.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hyperstrip.arrays import Floats, Ints
from hyperstrip.errors import HyperstripError
from hyperstrip.geometry import guard, lattice, walking
from hyperstrip.geometry.atlas import Arc, Atlas, Way
from hyperstrip.geometry.crew import Crew, too_many
from hyperstrip.geometry.decision import Decision
from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.enclosing import enclose
from hyperstrip.geometry.engine import SQUARE
from hyperstrip.geometry.lattice import Stretch
from hyperstrip.geometry.margins import margins_of_walk
from hyperstrip.network.cell import Cell
from hyperstrip.network.graph import Network
from hyperstrip.network.importing import Imported, Samples
from hyperstrip.network.program import Program, compile_network

# A survey walks this many steps from this many places.
_SURVEY_STEPS, _SURVEYED = 32, 12
_HOP, _MOST_HOPS = 1e-9, 100


def follow_boundary(
    imported: Imported, box: Box, probes: int, limit: int, threads: int, progress: bool
) -> Decision:
    network, samples, ticks = imported.network, imported.samples, lattice.ticks_of(probes)
    guard.check_gaps(samples)
    program = compile_network(network)
    while True:
        with Crew(program, threads, progress) as crew:
            search = _Search(network, samples, program, crew, ticks, limit)
            arcs = search.run()
            polygons, lines = enclose(arcs, box, search.classify, ticks[:, 1])
        steps = [np.hstack([(a.corners[1:] + a.corners[:-1]) / 2, a.leads]) for a in arcs]
        margins = partial(margins_of_walk, network, np.vstack([np.empty((0, 4)), *steps]))
        decision = Decision(polygons, lines, box.bounds, network.head, margins, complete=False)
        wrong = guard.wrong_classes(decision.classify(box.from_unit(samples.points)), samples)
        if not wrong.any():
            return decision
        # A sample that is no probe yet may lie on an island, so make it one.
        new = samples.points[wrong & ~np.isin(samples.points[:, 0], ticks[0])]
        if not len(new):
            raise guard.disagreement(wrong)
        ticks = np.sort(np.hstack([ticks, new.T]))


@dataclass(frozen=True, eq=False)
class _Search:
    network: Network
    samples: Samples
    program: Program
    crew: Crew
    ticks: Floats
    limit: int

    def classify(self, points: Floats) -> Ints:
        return lattice.classify(self.network, self.samples, self.crew, points)

    def run(self) -> list[Arc]:
        grid = np.stack(np.meshgrid(*self.ticks[:, 1:-1], indexing="ij"), -1)
        labels = self.classify(grid.reshape(-1, 2)).reshape(grid.shape[:2])
        # Two walks reach one point to about the scores' error over their slope.
        outputs, errors = self.samples.outputs, self.samples.errors
        error = np.median(errors[np.arange(len(errors)), outputs.argmax(1)])
        blur = error / (np.ptp(outputs, axis=0).max() or 1)
        atlas = Atlas(self.ticks.shape[1], float(np.clip(16 * blur, 1e-10, 1e-5)))
        while stretches := list(lattice.unexplained(self.ticks, labels, atlas.crossings())):
            if not atlas.arcs:
                self._survey(stretches)
            self._seed(atlas, stretches)
            if not atlas.next_ways():
                raise guard.lost_boundary()
            while ways := atlas.next_ways():
                self._follow(atlas, ways)
        return atlas.arcs

    def _narrow(self, stretches: list[Stretch]) -> list[Stretch]:
        """Halve them by forward passes, while that is quicker than walking them."""
        creases = self.program.neurons.shape[1] / self.ticks.shape[1]
        for _ in range(int(np.log2(1 + creases / 16))):
            middles = [(own.start + own.end) / 2 for own in stretches]
            pairs = list(zip(stretches, middles, strict=True))
            points = [lattice.point_on(self.ticks, own.line, middle) for own, middle in pairs]
            stretches = [
                replace(own, start=middle) if label == own.label else replace(own, end=middle)
                for (own, middle), label in zip(pairs, self.classify(np.array(points)), strict=True)
            ]
        return stretches

    def _edges_on(self, cell: Cell, stretch: Stretch, tally: Ints) -> list[Floats]:
        """For each change of class on the stretch, the edges that leave it."""
        heading = (1.0, 0.0) if stretch.line >= self.ticks.shape[1] else (0.0, 1.0)
        start = *lattice.point_on(self.ticks, stretch.line, stretch.start), *heading
        return self._edges_along(cell, start, stretch.end - stretch.start, tally)

    def _edges_along(
        self, cell: Cell, start: tuple[float, ...], length: float, tally: Ints
    ) -> list[Floats]:
        steps, found = tally[0], []
        rows = walking.line(self.program, cell, start, length, self.limit, tally)
        tally[0] = steps  # these are no pieces of the boundary
        for row in rows[1:][np.diff(rows[:, 2]) != 0]:
            x, y = start[0] + row[0] * start[2], start[1] + row[0] * start[3]
            error = row[3 + len(self.program.classes) + int(row[2])]
            if len(edges := walking.edges_at(self.program, cell, x, y, error)):
                found.append(edges)
        return found

    def _seed(self, atlas: Atlas, stretches: list[Stretch]) -> None:
        found = self.crew.map(self._edges_on, self._narrow(stretches))
        for stretch, places in zip(stretches, found, strict=True):
            for edges in places:
                atlas.add(stretch.line, edges)

    def _too_many(self) -> HyperstripError:
        return too_many(self.limit, "boundary", "Choose a smaller box")

    def _survey(self, stretches: list[Stretch]) -> None:
        """Refuse at once if short walks show several times the pieces that are allowed."""
        if len(stretches) < 4 * _SURVEYED or self.program.neurons.shape[1] < 10_000:
            return

        def density(cell: Cell, stretch: Stretch, tally: Ints) -> float:
            steps, ways = tally[0], self._edges_on(cell, stretch, tally)
            if not ways:
                return 0
            corners, _, _ = walking.arc(
                self.program, cell, ways[0][0], self.ticks, _SURVEY_STEPS, tally
            )
            tally[0] = steps
            return (len(corners) - 1) / (np.hypot(*np.diff(corners[:, :2], axis=0).T).sum() or 1)

        some = self._narrow(stretches[:: len(stretches) // _SURVEYED])
        length = len(stretches) / self.ticks.shape[1]  # at least half a spacing for each crossing
        if np.median(self.crew.map(density, some)) * length > 2 * self.limit:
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
            if (edge[4:] == classes).all() and edge[2:4] @ (edge[:2] - point) > 0
        ]
        if len(found) != 2 or len(onward) != 1 or abs(corners).max() >= 1:
            raise guard.lost_boundary()
        return onward[0]

    def _follow(self, atlas: Atlas, ways: list[Way]) -> None:
        def walk(cell: Cell, way: Way, tally: Ints) -> tuple[Floats, int, Floats]:
            edge, parts = way.edge, []
            for _ in range(_MOST_HOPS):
                corners, kind, edges = walking.arc(
                    self.program, cell, edge, self.ticks, self.limit + 1, tally
                )
                parts.append(corners)
                if kind != walking.LOST:
                    return np.concatenate(parts), kind, edges
                edge = self._hop(cell, corners[-1, :2], edge[4:], tally)
                parts.append(np.append(edge[:2], corners[-1, 2:])[None])
            raise guard.lost_boundary()

        def watch() -> None:
            if self.crew.steps > self.limit:
                raise self._too_many()

        for way, (corners, kind, edges) in zip(ways, self.crew.map(walk, ways, watch), strict=True):
            atlas.connect(way, corners, None if kind == walking.BORDER else atlas.add(kind, edges))
        if sum(len(arc.corners) - 1 for arc in atlas.arcs) > self.limit:
            raise self._too_many()
