"""Prove that a map lacks no island, by finding a witness in each.

A class's margin is its lead over the best of the others. Every connected piece of a class holds a
summit of that margin. So the box is split into tiles until each is of one of three kinds:

- one class wins on all of it, and its centre is a witness of that class;
- it is sloped: each class that may win there gains on its rivals in some one direction, so the tile
  holds no summit;
- it has so few creases that it is cut into cells, each piece of which gives a witness.

Then every piece holds a witness, and a map that agrees with all the witnesses has every piece.
"""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hyperstrip.geometry.boundex.membership import split_by_winner, with_all_classes
from hyperstrip.geometry.checks import as_scores
from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.mesh.cells import moments
from hyperstrip.geometry.skelex.activation_regions import SQUARE, activation_regions
from hyperstrip.geometry.work import A_MINUTE, Effort, TooMuchWork, pool_of, seconds_a_tile
from hyperstrip.network import bounds
from hyperstrip.network.bounds import (
    CENTRE,
    GREATEST,
    LEAST,
    MISS,
    PULL_ROUNDING,
    RADIUS,
    RADIUS_X,
    RADIUS_Y,
    RISE_X,
    RISE_Y,
    ROUNDING,
    SLOPE_OF,
)
from hyperstrip.network.incremental import Program
from hyperstrip.network.vectors import LANES
from hyperstrip.read.importing import Imported
from hyperstrip.support.arrays import Floats, Ints, Mask
from hyperstrip.support.compiling import compiled, inner
from hyperstrip.support.progress import busy, time_left

#: What a tile can be, if not one class's. On a TIED one a forward pass must say which class wins.
SLOPED, CUT, TIED, OPEN = -1, -2, -3, -4
#: Bounds hold on a tile that is this much larger, for a summit on its edge.
OVERLAP = np.array([1, 1, 1 + 2.0**-10, 1 + 2.0**-10])
#: A tile whose bounds are this many times too loose is split twice over.
_HOPELESS = 2.0
#: An open tile is cut if so few neurons may switch in it. Many may share one crease, so it is also
#: tried if the tile is small and splitting it has hardly helped; for so many cells at most.
_FEW_SWITCHING, _SMALL, _HARDLY, _FEW_CELLS = 12, 2.0**-9, 0.7, 64
#: On the unit square: a tile this small is always cut, and a thinner piece is rounding's work.
_SMALLEST, _THINNEST = 2.0**-30, 1e-11
_SAMPLED, _TILES_A_TURN = 24, 16
#: A proof is given up if it takes this many times what is allowed, against its estimate.
_OVERRUN = 2
TRY_PROBES = "Choose a smaller box, pass probes=64 (--probes 64) for a map that is not proved"
_MOST_CLASSES = 32  # that are compared on one tile
#: Half of the directions that are tried. The axes are exact, for tiles on the box's border.
_WAYS = np.array([f(np.arange(LANES) * np.pi / LANES) for f in (np.cos, np.sin)]).round(15)


@dataclass(frozen=True, eq=False)
class Tile:
    """A part of the unit square, with what its parents have shown."""

    place: Floats  # x and y of its centre, half its width, half its height
    ranges: Floats  # see `bounds.forward`
    classes: Mask  # those that may be first or second somewhere on it
    switching: int  # how many neurons may switch in its parent
    winner: int = -1  # the class that wins all over it, if its parent's bounds show one

    @property
    def share(self) -> float:
        return float(self.place[2:].prod())


@dataclass(frozen=True, eq=False)
class Proof:
    tiles: Floats  # (n, 4), as a tile's place
    kinds: Ints  # a class, SLOPED, CUT or TIED
    witnesses: Floats  # (m, 2), on the unit square
    labels: Ints  # their classes, or TIED


@dataclass(frozen=True, eq=False)
class _Verdict:
    kind: int
    parts: tuple[Tile, ...] = ()  # of an open tile
    witnesses: Any = ()  # rows of x, y and a class


class Prover:
    """Judges the tiles of one network. Each thread that calls it gets a workspace of its own."""

    def __init__(self, imported: Imported, program: Program, effort: Effort) -> None:
        self.network, self.program, self.effort = imported.network, program, effort
        self.layout = bounds.layout_of(program)
        self.ties = np.median(as_scores(imported.samples.errors), 0)
        ranges = np.tile([-np.inf, np.inf], (self.layout.kept, 1))
        classes = np.ones(len(program.classes), bool)
        self.whole = Tile(np.array([0.0, 0, 1, 1]), ranges, classes, program.neurons.shape[1])
        self._local = threading.local()
        # How far the estimate has come: a level's tiles, how many each stands for, and the sum.
        self._level, self._weight, self._seconds = [self.whole], 1.0, 0.0

    def estimate(self, enough: float = np.inf) -> float:
        """The proof's seconds, from a sample of each level's tiles.

        It stops once they are past `enough`, and a later call goes on from there.
        """
        with (
            busy("sizing up the proof", self.effort.progress),
            pool_of(self.effort.threads) as pool,
        ):
            while self._level and self._seconds <= enough:
                count = len(self._level)
                picks = np.random.default_rng(count).permutation(count)[:_SAMPLED]
                self._seconds += self._weight * count * seconds_a_tile(self.network)
                self._weight *= count / len(picks)
                verdicts = pool.map(self.judge, [self._level[pick] for pick in picks])
                self._level = [part for one in verdicts for part in one.parts if part.winner < 0]
        return self._seconds

    def prove(self) -> Proof:
        """Depth first, so that the share of the box that is settled tells the time that is left."""
        pending, settled, spent = [self.whole], list[tuple[Tile, _Verdict]](), 0.0
        threads, allowed = self.effort.threads, _OVERRUN * self.effort.max_minutes * A_MINUTE
        with time_left("proving", self.effort.progress) as shown, pool_of(threads) as pool:
            while pending:
                turn = pending[-_TILES_A_TURN * threads :]
                del pending[-len(turn) :]
                for tile, verdict in zip(turn, pool.map(self.judge, turn), strict=True):
                    pending += verdict.parts
                    settled += [] if verdict.parts else [(tile, verdict)]
                    shown.update(0 if verdict.parts else tile.share)
                spent += len(turn) * seconds_a_tile(self.network)
                if spent > allowed:
                    raise TooMuchWork(
                        f"the proof has taken {_OVERRUN} times the work that max_minutes allows, "
                        f"and is not done. {TRY_PROBES}, or raise max_minutes."
                    )
        settled.sort(key=lambda pair: tuple(pair[0].place))  # whatever the threads
        rows = np.array([row for _, verdict in settled for row in verdict.witnesses]).reshape(-1, 3)
        places = np.array([tile.place for tile, _ in settled])
        kinds = np.array([verdict.kind for _, verdict in settled])
        return Proof(places, kinds, rows[:, :2], rows[:, 2].astype(np.int64))

    @property
    def work(self) -> bounds.Workspace:
        if not hasattr(self._local, "work"):
            self._local.work = bounds.new_workspace(self.program)
        return self._local.work

    def judge(self, tile: Tile) -> _Verdict:
        place = tile.place
        if tile.winner >= 0:
            return _Verdict(tile.winner, witnesses=[(*place[:2], tile.winner)])
        ranges, classes, wider = tile.ranges.copy(), tile.classes.copy(), place * OVERLAP
        switching = bounds.forward(self.program, self.layout, self.work, wider, ranges)
        kind, labels, doubts = kind_of_tile(
            self.program, self.layout, self.work, switching, place, classes, self.ties
        )
        if kind != OPEN:
            return _Verdict(kind, witnesses=[] if kind == SLOPED else [(*place[:2], kind)])
        stalled = place[2:].max() < _SMALL and switching > _HARDLY * tile.switching
        last = place[2:].max() < _SMALLEST
        if switching <= _FEW_SWITCHING or stalled or last:
            witnesses = self._cut(place, np.inf if last or not stalled else _FEW_CELLS)
            if witnesses is not None:
                return _Verdict(CUT, witnesses=witnesses)
        known = replace(tile, ranges=ranges, classes=classes, switching=switching)
        return _Verdict(OPEN, tuple(self._split(known, labels, doubts)))

    def _split(self, tile: Tile, labels: Ints, doubts: Floats) -> Iterator[Tile]:
        """The parts of the tile just judged. Its bounds may settle some of them already."""
        values, half = self.work.values, tile.place[2:]
        maps = values[self.program.classes[labels], :RADIUS]
        leads = maps[:, None] - maps
        hopeless = (doubts > _HOPELESS * abs(leads).sum(2)).all()
        # An axis along which the neurons hardly change is left whole.
        rises = abs(values[self.work.inputs[: tile.switching], RISE_X:RADIUS]).sum(0)
        counts = np.where(
            (rises < rises.max() / 4) & (half.min() > _SMALLEST), 1, 4 if hopeless else 2
        )
        for index in np.ndindex(*counts):
            offset = (2 * np.array(index) + 1) / counts - 1
            least = (
                leads[..., CENTRE]
                + (leads[..., RISE_X:] @ offset - abs(leads[..., RISE_X:]) @ (1 / counts))
                / OVERLAP[-1]
            )
            winners = labels[(least > doubts).sum(1) == len(labels) - 1]
            place = np.append(tile.place[:2] + offset * half, half / counts)
            yield replace(tile, place=place, winner=int(winners.max(initial=-1)))

    def _cut(self, place: Floats, most: float) -> Floats | None:
        square = place[:2] + place[2:] * SQUARE
        cut = activation_regions(
            self.network, None, lambda meshes: sum(map(len, meshes)) > most, square=square
        )
        if cut is None:
            return None
        pieces, winners = split_by_winner([with_all_classes(cut[0])], Box(square[0], square[2]))
        areas, centres = moments(pieces.points, pieces.corners, pieces.offsets)
        lengths = np.hypot(*np.diff(pieces.segments(slice(None)), axis=1)[:, 0].T)
        solid = areas > _THINNEST * np.add.reduceat(lengths, pieces.offsets[:-1])
        return np.column_stack([centres, winners])[solid]


@compiled
def kind_of_tile(
    program: Any, layout: Any, work: Any, count: int, place: Any, classes: Any, ties: Any
) -> tuple[int, Any, Any]:
    """A tile's kind after `bounds.forward`; the classes compared; and how far each one's lead over
    each may lie from its affine map.

    It drops from `classes` those that two others beat all over the tile.
    """
    labels = _contenders(program, work, classes)
    doubts = np.full((len(labels), len(labels)), np.inf)
    if len(labels) == 1 or len(labels) > _MOST_CLASSES:
        return labels[0] if len(labels) == 1 else OPEN, labels, doubts
    slots, pulls = np.empty(len(labels), np.int64), np.empty((len(labels), count))
    for k in range(len(labels)):
        slots[k] = program.classes[labels[k]]
    for first in range(0, len(slots), LANES):
        bounds.backward(program, layout, work, slots[first : first + LANES], work.weighed, count)
        for k in range(first, min(len(slots), first + LANES)):
            for row in range(count):
                pulls[k, row] = work.weighed[row, k - first] if slots[k] else 0.0

    beats, tied = np.zeros((len(slots), len(slots)), np.bool_), np.zeros(len(slots), np.bool_)
    beaten = np.zeros(len(slots), np.int64)
    for a in range(len(slots)):
        for b in range(a + 1, len(slots)):
            lead, rise, slack, error = lead_bounds(work, slots[a], slots[b], pulls[a], pulls[b])
            tie = slack == 0 and abs(lead) + rise <= ties[labels[a]] + ties[labels[b]]
            beats[a, b], beats[b, a] = (
                tie or lead > rise + slack + error,
                -lead > rise + slack + error,
            )
            beaten[b], beaten[a] = beaten[b] + beats[a, b], beaten[a] + beats[b, a]
            tied[a] |= tie
            doubts[a, b] = doubts[b, a] = slack + error
    winners, winner, sloped = 0, 0, True
    for a in range(len(slots)):
        classes[labels[a]] = beaten[a] < 2
        if not beaten[a]:
            winners, winner = winners + 1, a
    if winners == 1:
        return TIED if tied[winner] else labels[winner], labels, doubts

    for a in range(len(slots)):
        if sloped and not beaten[a]:
            # Bit k stands for direction k, and bit LANES + k for its opposite.
            ways = _ways_within(place)
            for b in range(len(slots)):
                if ways and b != a and beaten[b] == beats[a, b]:  # only `a` may be ahead of it
                    ways &= rising_ways(work, slots[a], slots[b], pulls[a], pulls[b])
            sloped = ways != 0
    return SLOPED if sloped and winners else OPEN, labels, doubts


@compiled
def _contenders(program: Any, work: Any, classes: Any) -> Any:
    """The classes that the loose radii leave a chance of being first or second; or the winner."""
    highs, best, second = np.full(len(classes), -np.inf), -np.inf, -np.inf
    for label in range(len(classes)):
        centre = work.values[program.classes[label], CENTRE]
        reach = bounds.reach(work.values, program.classes[label])
        if classes[label]:
            highs[label] = centre + reach
            if centre - reach > second:
                best, second = max(best, centre - reach), min(best, centre - reach)
    rivals = 0
    for label in range(len(classes)):
        classes[label] &= not highs[label] < second
        rivals += not highs[label] < best
    labels, found = np.empty(len(classes), np.int64), 0
    for label in range(len(classes)):
        labels[found] = label
        found += classes[label] and not (rivals == 1 and highs[label] < best)
    return labels[:found]


@inner
def lead_bounds(work: Any, a: int, b: int, pulls_a: Any, pulls_b: Any) -> tuple[float, ...]:
    """One slot's lead over another: at the centre, and the most that the tile's slope, the neurons
    that may switch, and rounding each add to that or take from it.
    """
    values, slack = work.values, 0.0
    for row in range(len(pulls_a)):
        slack += abs(pulls_a[row] - pulls_b[row]) * work.errors[row, MISS]
    rise = abs(values[a, RISE_X] - values[b, RISE_X]) + abs(values[a, RISE_Y] - values[b, RISE_Y])
    error = values[a, ROUNDING] + values[b, ROUNDING]
    error += PULL_ROUNDING * (values[a, RADIUS] + values[b, RADIUS])
    return values[a, CENTRE] - values[b, CENTRE], rise, slack, error


@inner
def rising_ways(work: Any, a: int, b: int, pulls_a: Any, pulls_b: Any) -> int:
    """The directions in which that lead rises all over the tile, as bits."""
    values, errors, doubts = work.values, work.errors, work.fresh[0]
    x, y = values[a, RISE_X] - values[b, RISE_X], values[a, RISE_Y] - values[b, RISE_Y]
    error = values[a, ROUNDING] + values[b, ROUNDING]
    loose_x = error + PULL_ROUNDING * (values[a, RADIUS_X] + values[b, RADIUS_X])
    loose_y = error + PULL_ROUNDING * (values[a, RADIUS_Y] + values[b, RADIUS_Y])
    for k in range(LANES):
        doubts[k] = 0
    for row in range(len(pulls_a)):
        pull = pulls_a[row] - pulls_b[row]
        if pull == 0:
            continue
        # The neuron's slope is the middle of its range, give or take half of that.
        z, least, greatest = work.inputs[row], errors[row, LEAST], errors[row, GREATEST]
        offset, half = (least + greatest) / 2 - errors[row, SLOPE_OF], (greatest - least) / 2
        own_x, own_y = values[z, RISE_X], values[z, RISE_Y]
        x, y, swing = x + pull * offset * own_x, y + pull * offset * own_y, abs(offset) + half
        loose_x += abs(pull) * swing * (values[z, RADIUS_X] + values[z, ROUNDING])
        loose_y += abs(pull) * swing * (values[z, RADIUS_Y] + values[z, ROUNDING])
        for k in range(LANES):
            doubts[k] += abs(pull * half * (own_x * _WAYS[0, k] + own_y * _WAYS[1, k]))
    ways = 0
    for k in range(LANES):
        gain = x * _WAYS[0, k] + y * _WAYS[1, k]
        if abs(gain) > doubts[k] + loose_x * abs(_WAYS[0, k]) + loose_y * abs(_WAYS[1, k]):
            ways |= 1 << (k if gain > 0 else LANES + k)
    return ways


@inner
def _ways_within(place: Any) -> int:
    """The directions that do not lead out of the box from this tile."""
    ways = 0
    for k in range(2 * LANES):
        inside = True
        for axis in range(2):
            way = _WAYS[axis, k % LANES] * (1 if k < LANES else -1)
            inside &= way == 0 or place[axis] * np.sign(way) + place[2 + axis] < 1
        ways |= inside << k
    return ways
