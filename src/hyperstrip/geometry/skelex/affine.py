"""Each cell's affine map, as the product of the steps that are active on it.

Fitting a map to a cell's vertex values would be quicker, but ill-conditioned on thin cells.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.rules import Rule
from hyperstrip.network import rounding
from hyperstrip.network.float32 import Float32Errors
from hyperstrip.network.graph import Meaning, Network
from hyperstrip.network.stages import Errors, stages
from hyperstrip.support.arrays import Floats, Ints
from hyperstrip.support.progress import bar

_BATCH_BYTES = 2**22
_LEAST_AREA = 1e-100  # so that a cell which rounding has flattened still has a centre


def forks_among(forks: Ints, cells: Ints) -> Ints:
    """The forks of these increasing cells, once those between them are left out."""
    return np.minimum.reduceat(forks[: cells.max(initial=0) + 1], np.append(0, cells[:-1] + 1))


@dataclass(frozen=True, eq=False)
class CellMaps(ABC):
    meaning: Meaning
    box: Box
    areas: Floats  # on the unit square; or volumes, in the unit cube

    @abstractmethod
    def on_unit_square(self, cells: Ints, errors: bool) -> Floats:
        """For increasing cells, the channels (1, x, y), and with `errors` the gradient's two."""

    @abstractmethod
    def float32_errors(self, cells: Ints) -> Floats:
        """For increasing cells, what `Float32Errors.finish` gives."""

    def on_box(self, cells: Ints) -> Floats:
        """(cells, outputs, sides + 1), acting on (x, y, 1) or (x, y, z, 1)."""
        order = np.argsort(cells)
        maps = np.empty((len(cells), self.meaning.outputs, self.box.sides + 1))
        maps[order] = np.roll(self.on_unit_square(cells[order], errors=False), -1, axis=1).mT
        maps[..., :-1] /= self.box.half
        maps[..., -1] = self.meaning.unmask(maps[..., -1] - maps[..., :-1] @ self.box.centre)
        return maps


@dataclass(frozen=True, eq=False)
class StoredMaps(CellMaps):
    """Those of a loaded skeleton, which has no network."""

    channels: Floats  # (cells, 5, outputs); a solid has no errors, and so 4
    float32: Floats  # (cells, 4, outputs)

    def on_unit_square(self, cells: Ints, errors: bool) -> Floats:
        return self.channels[cells, : None if errors else self.box.sides + 1]

    def float32_errors(self, cells: Ints) -> Floats:
        return self.float32[cells]


@dataclass(frozen=True, eq=False)
class NetworkMaps(CellMaps):
    """Computed when they are asked for."""

    network: Network
    centres: Floats  # on the unit square
    forks: Ints  # the first stage in which each cell parts from the one before it
    progress: bool

    def on_unit_square(self, cells: Ints, errors: bool) -> Floats:
        start = np.eye(self.box.sides + 1, self.box.sides, -1)
        start = np.vstack([start, rounding.RELATIVE * np.eye(2)]) if errors else start
        carried = rounding.gradient_errors(self.network) if errors else None
        none = np.empty((0, len(start), self.meaning.outputs))
        return np.concatenate([none, *self._batches(cells, start, carried)])

    def float32_errors(self, cells: Ints) -> Floats:
        errors = Float32Errors(self.network, -self.box.centre / self.box.half)
        batches = map(errors.finish, self._batches(cells, errors.start, Errors(errors.add)))
        return np.concatenate([np.empty((0, 4, self.meaning.outputs)), *batches])

    def _batches(self, cells: Ints, start: Floats, errors: Errors | None) -> Iterator[Floats]:
        """Cells share their maps up to the stage in which they part, so those are computed once."""
        route, forks = stages(self.network), forks_among(self.forks, cells)
        size = max(8, _BATCH_BYTES // (8 * len(start) * max(stage.width for stage in route)))
        areas = np.maximum(self.areas[cells], _LEAST_AREA)
        moments = np.column_stack([self.centres[cells] * areas[:, None], areas])
        for first in bar(self.progress, iterable=range(0, len(cells), size), desc="affine maps"):
            batch = slice(first, first + size)
            fork = np.append(-1, forks[batch][1:])
            state, owner = start[None].copy(), np.zeros(len(fork), np.int64)
            for depth, stage in enumerate(route):
                firsts = np.flatnonzero(fork < depth)
                inside = np.add.reduceat(moments[batch], firsts)
                places = inside[:, :-1] / inside[:, -1:]
                state = stage.advance(state, owner[firsts], places=places, errors=errors)
                owner = np.cumsum(fork < depth) - 1
            yield state[owner]


@dataclass(frozen=True, eq=False)
class ScoreMaps(CellMaps):
    """Those of the scores that a rule makes of the outputs."""

    outputs: CellMaps
    rule: Rule

    def on_unit_square(self, cells: Ints, errors: bool) -> Floats:
        maps = self.rule.linear(self.outputs.on_unit_square(cells, errors))
        maps[:, 0] += self.rule.bias
        return maps

    def float32_errors(self, cells: Ints) -> Floats:
        errors, signature = np.split(self.outputs.float32_errors(cells), [-1], axis=1)
        errors = self.rule.spread(errors)
        errors[:, 0] += Float32Errors.of_constants(self.rule.bulk)
        return np.concatenate([errors, self.rule.linear(signature)], 1)
