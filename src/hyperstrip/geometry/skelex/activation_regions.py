"""Cut a square into a network's activation regions.

One tessellation serves a whole stage, and it holds the stage's state at its vertices. A step
takes a batch of cells to the next stage and cuts them there. Steps run depth first, so memory
holds the output and a few batches for each stage.

Rounding matters only where a value lies very close to a breakpoint, which in most networks none
does. So the first attempt carries no errors, and gives up if a value comes within a generous
bound. The second carries each vertex's own errors, at about three times the cost.
"""

import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from hyperstrip.geometry.checks import surely_too_many
from hyperstrip.geometry.mesh.cells import Mesh, concatenate, moments, renumber
from hyperstrip.geometry.skelex import cutting
from hyperstrip.network import rounding
from hyperstrip.network.graph import Network
from hyperstrip.network.stages import Stage, stages
from hyperstrip.read.frame import spread
from hyperstrip.support.arrays import Floats, Ints
from hyperstrip.support.progress import bar

SQUARE = np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])
_BATCH_BYTES = 2**21  # of vertex values; about what a processor's cache holds
_TURN_SECONDS = 0.03  # between two checks of the cell limit, the progress bar and Ctrl-C


@dataclass(frozen=True, eq=False)
class _Batch:
    """Cells that are still to be cut after `stage`."""

    place: tuple[int, ...]  # sorts batches into the order of their cells
    stage: int
    mesh: Mesh
    forks: Ints  # for each cell, the first stage in which it parts from the cell before it
    arrived: bool  # whether the mesh's values are this stage's already, or the previous one's


class _Doubt(Exception):
    """Rounding may have put some value on the wrong side of a breakpoint."""


def activation_regions(
    network: Network,
    bounds: list[Floats] | None,
    enough: Callable[[list[Mesh]], bool],
    *,
    square: Floats = SQUARE,
    threads: int = 1,
    progress: bool = False,
) -> tuple[Mesh, Ints] | None:
    """The cells of the square, and their forks as in `_Batch`; the same for any `threads`.

    The mesh's values are the outputs, and then their errors.

    Without `bounds` there is no first attempt. `enough` is shown the cells so far, from time to
    time, and ends the work with None by returning True.
    """
    route = stages(network)
    if bounds is not None:
        with suppress(_Doubt):
            return _Engine(network, route, bounds).run(square, enough, threads, progress)
    return _Engine(network, route, None).run(square, enough, threads, progress)


def _area(mesh: Mesh) -> float:
    return moments(mesh.points, mesh.corners, mesh.offsets)[0].sum()


@dataclass(frozen=True)
class _Engine:
    network: Network
    route: list[Stage]
    bounds: list[Floats] | None

    @property
    def channels(self) -> int:
        return 3 if self.bounds is None else 1

    def run(
        self, square: Floats, enough: Callable[[list[Mesh]], bool], threads: int, progress: bool
    ) -> tuple[Mesh, Ints] | None:
        values = rounding.with_errors(square)[:, : self.channels].reshape(4, -1).copy()
        start = Mesh(square, values, np.arange(4), np.array([0, 4]))
        done, pending = self._take_turn([_Batch((), 0, start, np.zeros(1, np.int64), False)])
        if pending:
            with closing(self._turns(done, pending, threads, progress)) as turns:
                if any(enough([batch.mesh for batch in done + pending]) for _ in turns):
                    return None
        done.sort(key=lambda batch: batch.place)
        meshes, forks = [batch.mesh for batch in done], [batch.forks for batch in done]
        return None if enough(meshes) else (concatenate(meshes), np.concatenate(forks))

    def _turns(
        self, done: list[_Batch], pending: list[_Batch], threads: int, progress: bool
    ) -> Generator[None, None, None]:
        """Move the work from `pending` to `done`, with a pause between turns."""
        running: set[Future[tuple[list[_Batch], list[_Batch]]]] = set()
        layout = "{percentage:3.0f}% of the box|{bar}| {elapsed}<{remaining}{postfix}"
        cells = sum(len(batch.mesh) for batch in done)
        with (
            ThreadPoolExecutor(threads) as pool,
            bar(progress, total=4.001, bar_format=layout) as shown,
        ):
            while pending or running:
                yield
                if threads == 1:
                    results = [self._take_turn([pending.pop()])]
                else:
                    while pending and len(running) < threads:
                        running.add(pool.submit(self._take_turn, [pending.pop()]))
                    ended, running = wait(running, return_when=FIRST_COMPLETED)
                    results = [future.result() for future in ended]
                for finished, left in results:
                    done += finished
                    pending += left
                    cells += sum(len(batch.mesh) for batch in finished)
                    shown.set_postfix_str(f"{cells:,} cells", refresh=False)
                    shown.update(sum(_area(batch.mesh) for batch in finished) if progress else 0)

    def _take_turn(self, stack: list[_Batch]) -> tuple[list[_Batch], list[_Batch]]:
        """Work for a moment; returns the batches that reached the output, and the rest."""
        deadline, finished = time.monotonic() + _TURN_SECONDS, []
        while stack and time.monotonic() < deadline:
            batch = stack.pop()
            if batch.stage == len(self.route) - 1:
                finished.append(replace(batch, mesh=self._finish(batch)))
            else:
                stack += reversed(list(self._cut(batch)))
        return finished, stack

    def _capacity(self, stage: int) -> int:
        return max(64, _BATCH_BYTES // (8 * self.channels * max(16, self.route[stage].width)))

    def _arrive(self, batch: _Batch, spare: bool) -> tuple[Mesh, int]:
        """The batch with its stage's state, and how many rows its vertices fill."""
        mesh, stage = batch.mesh, self.route[batch.stage]
        rows, corners = renumber(mesh.corners, len(mesh.points))
        capacity = max(self._capacity(batch.stage), 3 * len(rows)) if spare else len(rows)
        points, values = np.empty((capacity, 2)), np.empty((capacity, self.channels, stage.width))
        points[: len(rows)] = mesh.points.take(rows, axis=0)
        before = mesh.values.reshape(len(mesh.values), self.channels, -1)
        if batch.arrived:
            values[: len(rows)] = before.take(rows, axis=0)
        else:
            errors = rounding.value_errors(self.network) if self.bounds is None else None
            stage.advance(before, rows, out=values[: len(rows)], errors=errors)
        return Mesh(points, values.reshape(capacity, -1), corners, mesh.offsets), len(rows)

    def _finish(self, batch: _Batch) -> Mesh:
        mesh, used = self._arrive(batch, spare=False)
        outputs = mesh.values.reshape(used, self.channels, -1)
        values = np.empty((used, 2, outputs.shape[2]))
        values[:, 0] = outputs[:, 0]
        values[:, 1] = rounding.error_of(outputs) if self.bounds is None else self.bounds[-1]
        return replace(mesh, values=values.reshape(used, -1))

    def _cut(self, batch: _Batch) -> Iterator[_Batch]:
        """The finished cells, as batches for the next stage, then those that did not fit."""
        mesh, used = self._arrive(batch, spare=True)
        depth, bend = batch.stage, self.route[batch.stage].next_bend
        assert bend is not None
        bounds = np.zeros(bend.size) if self.bounds is None else self.bounds[depth]
        cells = mesh.corners, mesh.offsets
        corners, offsets, parents, finished, doubt = cutting.cut(
            mesh.points, mesh.values, used, cells, bend.breakpoints, bounds, self.bounds is None
        )
        if doubt:
            raise _Doubt
        forks = batch.forks[parents]
        forks[1:][parents[1:] == parents[:-1]] = depth
        parts = (0, finished, depth + 1), (finished, len(parents), depth)
        for begin, end, stage in parts:
            size = self._capacity(stage) // (3 if stage > depth else 8)
            # Equal parts, since a small remainder would go through every later stage by itself.
            count = -((begin - end) // size)
            ends = (begin + (end - begin) * part // count for part in range(1, count + 1))
            for first, last in pairwise([begin, *ends]):
                own = corners[offsets[first] : offsets[last]]
                starts = offsets[first : last + 1] - offsets[first]
                part = Mesh(mesh.points, mesh.values, own, starts)
                if stage == depth:  # a copy, so that a long wait does not hold the whole buffer
                    part = part.select(np.ones(len(part), bool))
                yield _Batch(
                    (*batch.place, first), stage, part, forks[first:last], arrived=stage == depth
                )


#: At the limit, a window holds this many vertices on average.
_EXPECTED, _MOST_WINDOWS = 12, 400
_WIDEST_WINDOW = 0.05  # on the unit square; with a lower limit, making all the cells is as quick


def has_too_many_cells(network: Network, bounds: list[Floats] | None, limit: int) -> bool:
    """An estimate from small windows. A box has about as many cells as vertices."""
    half = np.sqrt(_EXPECTED / limit)
    centres = spread(_MOST_WINDOWS + 4, 2)[4:] * (1 - half)
    # A count stops early, so that one crowded window takes little time and little weight.
    counts = (
        _count_vertices(network, bounds, centre + half * SQUARE, _EXPECTED * max(4, turn // 2))
        for turn, centre in enumerate(centres)
    )
    return half <= _WIDEST_WINDOW and surely_too_many(counts, _EXPECTED)


def _count_vertices(
    network: Network, bounds: list[Floats] | None, window: Floats, most: int
) -> int:
    count = 0

    def enough(meshes: list[Mesh]) -> bool:
        nonlocal count
        points = np.concatenate([mesh.points[mesh.corners] for mesh in meshes])
        # Four cells meet at a vertex, so each corner off the window's border counts as a quarter.
        count = int(((points != window[0]) & (points != window[2])).all(1).sum()) // 4
        return count >= most or sum(map(len, meshes)) > 25 * most

    activation_regions(network, bounds, enough, square=window)
    return min(count, most)
