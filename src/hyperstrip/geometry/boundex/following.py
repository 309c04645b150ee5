"""Follow a decision boundary through a network whose skeleton would be too large to make.

Forward passes on a lattice show where the class changes. From each such place the boundary is
walked, through its junctions, until every change on the lattice is explained. Then each witness, a
point of known class, must agree with what was found. One that does not lies on an island.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import shapely

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry import checks, work
from hyperstrip.geometry.boundex import seeds
from hyperstrip.geometry.boundex.arcs import Arc, BoundaryGraph, Way, enclose
from hyperstrip.geometry.boundex.membership import Partition
from hyperstrip.geometry.boundex.proof import TRY_PROBES, Proof, Prover
from hyperstrip.geometry.boundex.seeds import Stretch
from hyperstrip.geometry.checks import as_scores
from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.skelex import walking
from hyperstrip.geometry.skelex.activation_regions import SQUARE
from hyperstrip.geometry.skelex.walkers import Walkers
from hyperstrip.geometry.skelex.walking import (
    CLASS,
    DISTANCE,
    HEADING,
    POINT,
    SCORES,
    SIDES,
    STEEPNESS,
    STEPS,
)
from hyperstrip.geometry.work import Count, Effort, too_many
from hyperstrip.network import rounding
from hyperstrip.network.graph import Network
from hyperstrip.network.incremental import Cell, Program, new_cell
from hyperstrip.read.importing import Imported, Samples
from hyperstrip.support.arrays import Floats, Ints

# An estimate walks this many steps from this many places, on a lattice of so few probes a side.
_SAMPLE_STEPS, _SAMPLES, _FEW_PROBES = 32, 12, 12
#: On the unit square: how far a walk hops where it is lost, and how near two nodes are to be one.
_HOP, _MOST_HOPS, _REACH = 1e-9, 100, (1e-10, 1e-5)
#: So many stretches are searched for islands at a time. The witnesses are asked so often at most.
_AT_A_TIME, _MOST_ROUNDS = 32, 1000
_BATCH_COST = 2e8  # multiplications between two chances to stop
#: Within this many times the largest error, a probe is classified again, with its own errors.
_NEAR_A_TIE = 1e3


def follow_boundary(
    imported: Imported,
    program: Program,
    box: Box,
    probes: int,
    prover: Prover | None,
    effort: Effort,
) -> tuple[Partition, Floats, Proof | None]:
    """The polygons; for each step of the walk a row as `margins_of_walk` takes it; any proof."""
    network, samples, limit = imported.network, imported.samples, effort.max_pieces
    new_walkers = partial(Walkers, partial(new_cell, program), effort.threads, effort.progress)
    with new_walkers() as walkers:
        coarse = _Search(network, samples, program, walkers, seeds.ticks_of(_FEW_PROBES), limit)
        steps = coarse.count_steps()
    seconds = steps.mean * work.seconds_a_step(network) + probes**2 * work.seconds_a_pass(network)
    if prover:
        effort.allow(seconds + prover.estimate(), "a map that misses no island", TRY_PROBES)
    effort.allow(seconds, "walking this boundary", "Choose a smaller box, or fewer probes")
    if steps.fewest > limit:
        raise coarse.too_many()

    witnesses, labels = samples.points, np.full(len(samples.points), -1)
    proof = prover.prove() if prover else None
    if proof:
        witnesses, labels = np.vstack([witnesses, proof.witnesses]), np.append(labels, proof.labels)
    with new_walkers() as walkers:
        walkers.expect(steps.mean)
        search = replace(coarse, walkers=walkers, ticks=seeds.ticks_of(probes))
        labels[labels < 0] = search.classify(witnesses[labels < 0])
        arcs = search.run(witnesses, labels)
        polygons, lines = enclose(arcs, box, search.classify, search.ticks[:, 1])
    partition = Partition(polygons, lines, box, complete=proof is not None)
    found, sampled = partition.classify(box.from_unit(witnesses)), len(samples.points)
    if (wrong := checks.wrong_classes(found[:sampled], samples)).any():
        raise checks.disagreement(wrong)
    if (found != labels)[sampled:].any():
        raise checks.lost_boundary()
    rows = [np.hstack([(a.corners[1:] + a.corners[:-1]) / 2, a.leads]) for a in arcs]
    return partition, np.vstack([np.empty((0, 4)), *rows]), proof


@dataclass(frozen=True, eq=False)
class _Search:
    network: Network
    samples: Samples
    program: Program
    walkers: Walkers
    ticks: Floats
    limit: int

    @property
    def reach(self) -> float:
        """How near two walks come to one point: about the scores' error over their slope."""
        outputs, errors = self.samples.outputs, self.samples.errors
        error = np.median(errors[np.arange(len(errors)), outputs.argmax(1)])
        return float(np.clip(16 * error / (np.ptp(outputs, axis=0).max() or 1), *_REACH))

    def lattice(self) -> seeds.Labelled:
        """The probes, (x, y, 2), and their classes."""
        probes = np.stack(np.meshgrid(*self.ticks[:, 1:-1], indexing="ij"), -1)
        return probes, self.classify(probes.reshape(-1, 2)).reshape(probes.shape[:2])

    def run(self, witnesses: Floats, labels: Ints) -> list[Arc]:
        probes, probed = self.lattice()
        graph = BoundaryGraph(self.ticks.shape[1], self.reach)
        while stretches := list(seeds.on_the_lattice(self.ticks, probed, graph.crossings())):
            for stretch, places in zip(stretches, self._places(stretches), strict=True):
                for edges in places:
                    graph.add(stretch.line, edges)
            self._walk_on(graph)

        nearest = tuple(abs(witnesses.T[:, :, None] - self.ticks[:, None, 1:-1]).argmin(2))
        ways, arcs = [((witnesses, labels), (probes[nearest], probed[nearest]))], graph.arcs
        for turn in range(_MOST_ROUNDS):
            stretches = [found for way in ways for found in seeds.between(*way, arcs, self.reach)]
            if not stretches:
                return arcs
            arcs += self._explain(stretches)
            # A new arc may be one side of a strip that runs between the probes. If no witness's
            # way crosses the other side, only the ways from probe to probe show that it is missing.
            if turn == 0:
                ways += seeds.from_probe_to_probe(probes, probed)
        raise checks.lost_boundary()

    def _explain(self, stretches: list[Stretch]) -> list[Arc]:
        """Walk from a few stretches at a time, and pass over those that the new arcs reach."""
        tree = shapely.STRtree(shapely.linestrings([(s.start, s.end) for s in stretches]))
        waiting, arcs = np.ones(len(stretches), bool), []
        while len(left := np.flatnonzero(waiting)):
            chosen = left[:: len(left) // _AT_A_TIME + 1]
            new = self._islands([stretches[k] for k in chosen])
            lines = np.array([shapely.LineString(arc.corners) for arc in new], object)
            waiting[chosen] = waiting[tree.query(lines, "dwithin", self.reach)[1]] = False
            arcs += new
        return arcs

    def _islands(self, stretches: list[Stretch]) -> list[Arc]:
        """An island may cross no line of the lattice, so each start gets a line of its own."""
        starts = [places[0] for places in self._places(stretches) if places]
        axes = [int(abs(edges[0, HEADING]).argmax()) for edges in starts]
        more = np.random.default_rng(0).uniform(-1, 1, (2, len(starts)))  # both axes need as many
        for row, (edges, axis) in enumerate(zip(starts, axes, strict=True)):
            if edges[0, axis] not in self.ticks[axis]:  # unless it lies on one already
                more[axis, row] = edges[0, axis]
        ticks = np.sort(np.hstack([self.ticks, more]))
        graph = BoundaryGraph(ticks.shape[1], self.reach)
        for edges, axis in zip(starts, axes, strict=True):
            line = axis * ticks.shape[1] + int(np.searchsorted(ticks[axis], edges[0, axis]))
            graph.add(line if len(edges) == 2 else walking.JUNCTION, edges)
        replace(self, ticks=ticks)._walk_on(graph)
        return graph.arcs

    def _walk_on(self, graph: BoundaryGraph) -> None:
        if not graph.next_ways():
            raise checks.lost_boundary()
        while ways := graph.next_ways():
            self._follow(graph, ways)

    def classify(self, points: Floats) -> Ints:
        """The class at each point, by forward passes. Ties within rounding go to the lowest."""
        network, samples = self.network, self.samples
        size = int(np.clip(_BATCH_COST // network.cost // 4 * 4, 4, 4096))

        def labels(_: object, batch: Floats, __: object) -> Ints:
            scores = as_scores(rounding.evaluate(network, batch, errors=False)[:, 0])
            result, top = scores.argmax(1), np.sort(scores, 1)
            if (close := top[:, -1] - top[:, -2] <= _NEAR_A_TIE * samples.errors.max()).any():
                channels = rounding.evaluate(network, batch[close], errors=True)
                scores, errors = as_scores(channels[:, 0]), as_scores(rounding.error_of(channels))
                result[close] = (scores + errors >= (scores - errors).max(1, keepdims=True)).argmax(
                    1
                )
            return result

        return np.concatenate(
            self.walkers.map(labels, np.split(points, range(size, len(points), size)))
        )

    def _narrow(self, stretches: list[Stretch]) -> list[Stretch]:
        """Halve them by forward passes, while that is quicker than walking them."""
        creases = self.program.neurons.shape[1] / self.ticks.shape[1]
        for _ in range(int(np.log2(1 + creases / 16))):
            middles = np.array([(stretch.start + stretch.end) / 2 for stretch in stretches])
            stretches = [
                replace(stretch, start=middle)
                if label == stretch.label
                else replace(stretch, end=middle)
                for stretch, middle, label in zip(
                    stretches, middles, self.classify(middles), strict=True
                )
            ]
        return stretches

    def _places(self, stretches: list[Stretch]) -> list[list[Floats]]:
        return self.walkers.map(self._edges_on, self._narrow(stretches))

    def _edges_on(self, cell: Cell, stretch: Stretch, tally: Ints) -> list[Floats]:
        """For each change of class on the stretch, the edges that leave it."""
        length = float(np.hypot(*(stretch.end - stretch.start)))
        heading = (stretch.end - stretch.start) / length if length else (1.0, 0.0)
        return self._edges_along(cell, (*stretch.start, *heading), length, tally)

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

    def too_many(self) -> HyperstripError:
        return too_many(self.limit, "boundary", "Choose a smaller box")

    def count_steps(self) -> Count:
        """An estimate: the boundary's length from the lattice, and its creases from short walks."""
        _, probed = self.lattice()
        stretches = list(seeds.on_the_lattice(self.ticks, probed, {}))
        crossings = len(stretches)
        if self.network.meaning.levels:  # the way from one band to another crosses all between
            crossings = abs(np.diff(probed)).sum() + abs(np.diff(probed.T)).sum()
        # Buffon's needle: a boundary crosses the lattice once in every π / 4 of its spacing.
        length = crossings * np.pi / 4 * 2 / (len(probed) - 1)
        guess = Count(length * self.network.neurons / 2)
        if guess.mean * work.seconds_a_step(self.network) < work.QUICK:
            return guess

        def density(cell: Cell, stretch: Stretch, tally: Ints) -> float:
            steps, ways = tally[STEPS], self._edges_on(cell, stretch, tally)
            if not ways:
                return 0
            corners, _, _ = walking.arc(
                self.program, cell, ways[0][0], self.ticks, _SAMPLE_STEPS, tally
            )
            tally[STEPS] = steps
            return (len(corners) - 1) / (np.hypot(*np.diff(corners[:, POINT], axis=0).T).sum() or 1)

        some = self._narrow(stretches[:: max(1, len(stretches) // _SAMPLES)])
        return Count.of([length * found for found in self.walkers.map(density, some)])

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
                raise self.too_many()

        for way, (corners, kind, edges) in zip(
            ways, self.walkers.map(walk, ways, watch), strict=True
        ):
            graph.connect(way, corners, None if kind == walking.BORDER else graph.add(kind, edges))
        if sum(len(arc.corners) - 1 for arc in graph.arcs) > self.limit:
            raise self.too_many()
