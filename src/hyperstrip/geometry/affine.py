"""Each cell's affine map, as the product of the steps that are active on it.

Fitting a map to a cell's vertex values would be quicker, but ill-conditioned on thin cells.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from tqdm import tqdm

from hyperstrip.arrays import Floats, Ints
from hyperstrip.geometry.domain import Box
from hyperstrip.network import rounding
from hyperstrip.network.graph import Network
from hyperstrip.network.stages import stages

_BATCH_BYTES = 2**22


def forks_among(forks: Ints, cells: Ints) -> Ints:
    """The forks of these increasing cells, once those between them are left out."""
    return np.minimum.reduceat(forks[: cells.max(initial=0) + 1], np.append(0, cells[:-1] + 1))


@dataclass(frozen=True, eq=False)
class CellMaps:
    network: Network
    box: Box
    centres: Floats  # on the unit square, like the areas
    areas: Floats
    forks: Ints  # the first stage in which each cell parts from the one before it
    progress: bool

    def on_box(self, cells: Ints) -> Floats:
        """(cells, outputs, 3), acting on (x, y, 1)."""
        order = np.argsort(cells)
        maps = np.empty((len(cells), self.network.sizes[-1], 3))
        maps[order] = self.on_unit_square(cells[order], errors=False)[:, [1, 2, 0]].mT
        maps[..., :2] /= self.box.half
        maps[..., 2] -= maps[..., :2] @ self.box.centre
        return maps

    def on_unit_square(self, cells: Ints, errors: bool) -> Floats:
        """For increasing cells, the channels (1, x, y), and with `errors` the gradient's two.

        Cells share their maps up to the stage in which they part, so those are computed once.
        """
        route, channels = stages(self.network), 5 if errors else 3
        visit = partial(rounding.add_gradient_errors, self.network) if errors else None
        size = max(8, _BATCH_BYTES // (8 * channels * max(stage.width for stage in route)))
        result = np.empty((len(cells), channels, self.network.sizes[-1]))
        forks = forks_among(self.forks, cells)
        areas = np.maximum(self.areas[cells], 1e-100)
        moments = np.column_stack([self.centres[cells] * areas[:, None], areas])
        start = np.array([[[0, 0], [1, 0], [0, 1], [rounding.RELATIVE, 0], [0, rounding.RELATIVE]]])
        batches = range(0, len(cells), size)
        for first in tqdm(batches, "affine maps", delay=2, leave=False, disable=not self.progress):
            batch = slice(first, first + size)
            fork = np.append(-1, forks[batch][1:])
            state, owner = start[:, :channels].copy(), np.zeros(len(fork), np.int64)
            for depth, stage in enumerate(route):
                firsts = np.flatnonzero(fork < depth)
                inside = np.add.reduceat(moments[batch], firsts)
                places = inside[:, :2] / inside[:, 2:]
                state = stage.advance(state, owner[firsts], places=places, visit=visit)
                owner = np.cumsum(fork < depth) - 1
            result[batch] = state[owner]
        return result
