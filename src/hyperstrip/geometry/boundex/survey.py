"""Which parts of a cube belong to one class for certain, by the bounds that prove a plane's map."""

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from hyperstrip.geometry.boundex.proof import OPEN, OVERLAP, kind_of_tile
from hyperstrip.geometry.mesh.polyhedra import CUBE, Polyhedra, extent
from hyperstrip.geometry.work import pool_of
from hyperstrip.network import bounds
from hyperstrip.network.graph import Network
from hyperstrip.network.incremental import compile_network
from hyperstrip.support.arrays import Floats, Ints
from hyperstrip.support.compiling import compiled
from hyperstrip.support.progress import time_left

_FINEST = 128  # tiles along a side
#: A tile in which no more neurons may switch is quicker to cut into cells than to split again.
_FEW_SWITCHING = 24
_EVERYWHERE = np.array([0.0, 0, 1, 1])  # a place with no way out, so no tile counts as sloped
_TURN_WORK = 2e6  # the tiles of one call, times the multiplications of a forward pass


@dataclass(frozen=True, eq=False)
class Survey:
    labels: Any  # for each of the finest tiles, its class or a negative number
    open_before: Any  # running sums, along all three axes, of the tiles without a class

    def classes_of(self, cells: Polyhedra) -> Ints:
        """Each cell's class; -1 unless it lies among settled tiles alone."""
        return _classes(cells.points, cells.corners, cells.starts, self.labels, self.open_before)


def survey(network: Network, threads: int, progress: bool) -> Survey:
    program, local = compile_network(network), threading.local()
    layout, size = bounds.layout_of(program), max(1, int(_TURN_WORK / network.cost))
    labels = np.full((_FINEST,) * 3, OPEN, np.int32)

    def judge(tiles: tuple[Floats, Floats]) -> list[tuple[Floats, Floats]]:
        """Tiles are their places and their ranges. Returns the parts of those left open."""
        if not hasattr(local, "work"):
            local.work = bounds.new_workspace(program)
        places, ranges = tiles
        switching = _judge(program, layout, local.work, places, ranges, labels)
        split = (switching > _FEW_SWITCHING) & (places[:, 3] * _FINEST > 1)
        halves = places[split, None, 3:] / 2
        centres = places[split, None, :3] + halves * CUBE
        places = np.dstack(np.broadcast_arrays(centres, halves)).reshape(-1, 6)
        ranges = np.repeat(ranges[split], 8, axis=0)
        return [(places[k : k + size], ranges[k : k + size]) for k in range(0, len(places), size)]

    pending = [(np.array([[0.0, 0, 0, 1, 1, 1]]), np.tile([-np.inf, np.inf], (1, layout.kept, 1)))]
    with time_left("bounding the classes", progress) as shown, pool_of(threads) as pool:
        while pending:  # depth first, since each tile holds its ranges
            pending, turn = pending[: -8 * threads], pending[-8 * threads :]
            left_open = [part for parts in pool.map(judge, turn) for part in parts]
            pending += left_open
            shown.update(_share(turn) - _share(left_open))
    counts = np.pad(labels < 0, (1, 0)).astype(np.int32)
    for axis in range(3):
        counts.cumsum(axis, out=counts)
    return Survey(labels, counts)


def _share(batches: list[tuple[Floats, Floats]]) -> float:
    return sum(places[:, 3:].prod(1).sum() for places, _ in batches)


@compiled
def _judge(program: Any, layout: Any, work: Any, places: Any, ranges: Any, labels: Any) -> Any:
    """Label the tiles of one class. Returns how many neurons may switch in each of the others."""
    switching, wider = np.empty(len(places), np.int64), np.empty(6)
    classes, ties = np.empty(len(program.classes), np.bool_), np.zeros(len(program.classes))
    for n, place in enumerate(places):
        for axis in range(3):
            wider[axis], wider[3 + axis] = place[axis], place[3 + axis] * OVERLAP[-1]
        classes[:] = True
        count = switching[n] = bounds.forward(program, layout, work, wider, ranges[n])
        kind = kind_of_tile(program, layout, work, count, _EVERYWHERE.copy(), classes, ties)[0]
        if kind >= 0:
            side, switching[n] = round(place[3] * _FINEST), 0
            i, j, k = [round((place[axis] + 1 - place[3]) * _FINEST / 2) for axis in range(3)]
            labels[i : i + side, j : j + side, k : k + side] = kind
    return switching


@compiled
def _classes(points: Any, corners: Any, starts: Any, labels: Any, counts: Any) -> Any:
    """Settled tiles overlap, so those around one cell all have one class."""
    classes = np.empty(len(starts) - 1, np.int64)
    first, stop = np.empty((2, 3), np.int64)
    for cell in range(len(classes)):
        low, high = extent(points, corners, starts[cell], starts[cell + 1])
        for axis in range(3):
            first[axis] = min(int((low[axis] + 1) * _FINEST / 2), _FINEST - 1)
            stop[axis] = min(int((high[axis] + 1) * _FINEST / 2) + 1, _FINEST)
        left = 0
        for i, a in ((first[0], -1), (stop[0], 1)):
            for j, b in ((first[1], -1), (stop[1], 1)):
                left += a * b * (counts[i, j, stop[2]] - counts[i, j, first[2]])
        classes[cell] = -1 if left else labels[first[0], first[1], first[2]]
    return classes
