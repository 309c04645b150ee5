"""Cut a square, or a cube, into a network's activation regions.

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
from typing import Any, NamedTuple

import numpy as np

from hyperstrip.geometry.checks import beyond_float64
from hyperstrip.geometry.mesh.cells import Mesh, concatenate, renumber
from hyperstrip.geometry.mesh.polyhedra import CUBE, Polyhedra
from hyperstrip.geometry.skelex import cutting, slicing
from hyperstrip.network import rounding
from hyperstrip.network.graph import Network
from hyperstrip.network.stages import Stage, stages
from hyperstrip.support.arrays import Floats, Ints, Mask
from hyperstrip.support.progress import time_left

SQUARE = np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])
_BATCH_BYTES = 2**21  # of vertex values; about what a processor's cache holds
_TURN_SECONDS = 0.03  # between two checks of the cell limit, the progress bar and Ctrl-C
#: Counting the cells takes ever longer, so it is done ever more rarely, down to once a second.
_WORK_A_PAUSE, _LONGEST_WORK = 50, 1


class _Room(NamedTuple):
    """How large batches are, by measurement. A solid's cells share fewer of their vertices."""

    capacity: int  # in units of _BATCH_BYTES
    onward: int  # vertices for each cell that goes on to the next stage
    again: int  # and for each that did not fit


_ROOM = {2: _Room(1, 3, 8), 3: _Room(4, 12, 32)}


@dataclass(frozen=True, eq=False)
class _Batch:
    """Cells that are still to be cut after `stage`."""

    place: tuple[int, ...]  # sorts batches into the order of their cells
    stage: int
    mesh: Any  # a Mesh; or, once a sieve has taken them out, what it keeps of them
    forks: Ints  # for each cell, the first stage in which it parts from the cell before it
    arrived: bool  # whether the mesh's values are this stage's already, or the previous one's


#: Is shown cells on their way, or with True at the output, and takes out those that are finished.
#: It returns what it keeps of them, which has a length and a size, and a mask of the others.
Sieve = Callable[[Any, bool], tuple[Any, Mask]]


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
    done = _run(_Engine(network, stages(network), bounds), square, enough, threads, progress)
    if done is None:
        return None
    join: Any = concatenate if network.dimensions == 2 else Polyhedra.joined
    return join([batch.mesh for batch in done]), np.concatenate([batch.forks for batch in done])


def sifted(
    network: Network,
    bounds: list[Floats] | None,
    enough: Callable[[list[Any]], bool],
    sieve: Sieve,
    threads: int,
    progress: bool,
) -> list[Any] | None:
    """What the sieve keeps of the cube's cells. They are never all in memory."""
    done = _run(_Engine(network, stages(network), bounds, sieve), CUBE, enough, threads, progress)
    return done and [batch.mesh for batch in done]


def _run(engine: "_Engine", *arguments: Any) -> list[_Batch] | None:
    for bounds in [None] if engine.bounds is None else [engine.bounds, None]:
        with suppress(_Doubt):
            return replace(engine, bounds=bounds).run(*arguments)
    raise beyond_float64("rounding hides how its creases meet")


def cut_cells(
    mesh: Any, used: int, breakpoints: Floats, bounds: Floats | None
) -> tuple[Any, Ints, int, bool]:
    """`cutting.cut` for either shape of cell. Without bounds, the values carry their errors."""
    solid = isinstance(mesh, Polyhedra)
    given = (mesh.corners, mesh.offsets, mesh.faces) if solid else (mesh.corners, mesh.offsets)
    reach = np.zeros(breakpoints.shape[1]) if bounds is None else bounds
    *cells, parents, finished, doubt = (slicing if solid else cutting).cut(
        mesh.points, mesh.values, used, given, breakpoints, reach, bounds is None
    )
    return type(mesh)(mesh.points, mesh.values, *cells), parents, finished, doubt


@dataclass(frozen=True)
class _Engine:
    network: Network
    route: list[Stage]
    bounds: list[Floats] | None
    sieve: Sieve | None = None

    @property
    def channels(self) -> int:
        return 3 if self.bounds is None else 1

    def run(
        self, square: Floats, enough: Callable[[list[Mesh]], bool], threads: int, progress: bool
    ) -> list[_Batch] | None:
        values = rounding.with_errors(square)[:, : self.channels].reshape(len(square), -1).copy()
        start = Mesh(square, values, np.arange(4), np.array([0, 4]))
        start = start if len(square) == 4 else Polyhedra.cube(square, values)
        done, pending = self._take_turn([_Batch((), 0, start, np.zeros(1, np.int64), False)])
        if pending:
            with closing(self._turns(done, pending, threads, progress)) as turns:
                if any(enough([batch.mesh for batch in done + pending]) for _ in turns):
                    return None
        done.sort(key=lambda batch: batch.place)
        return None if enough([batch.mesh for batch in done]) else done

    def _turns(
        self, done: list[_Batch], pending: list[_Batch], threads: int, progress: bool
    ) -> Generator[None, None, None]:
        """Move the work from `pending` to `done`, with a pause between turns."""
        running: set[Future[tuple[list[_Batch], list[_Batch]]]] = set()
        cells = sum(len(batch.mesh) for batch in done)
        with (
            ThreadPoolExecutor(threads) as pool,
            time_left("cutting", progress, 2**self.network.dimensions) as shown,
        ):
            pause = 0.0
            while pending or running:
                if (now := time.monotonic()) >= pause:
                    yield
                    pause = now + min(_WORK_A_PAUSE * (time.monotonic() - now), _LONGEST_WORK)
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
                    shown.set_postfix_str(
                        f"{cells:,} {'faces' if self.sieve else 'cells'}", refresh=False
                    )
                    shown.update(sum(batch.mesh.size for batch in finished) if progress else 0)

    def _take_turn(self, stack: list[_Batch]) -> tuple[list[_Batch], list[_Batch]]:
        """Work for a moment; returns the batches that reached the output, and the rest."""
        deadline, finished = time.monotonic() + _TURN_SECONDS, []
        while stack and time.monotonic() < deadline:
            batch = stack.pop()
            if batch.stage == len(self.route) - 1:
                mesh = self._finish(batch)
                kept = self.sieve(mesh, True)[0] if self.sieve else mesh
                finished.append(replace(batch, mesh=kept))
                continue
            if self.sieve and not batch.arrived:
                kept, left = self.sieve(batch.mesh, False)
                if not left.all():
                    finished.append(replace(batch, mesh=kept))
                    batch = replace(batch, mesh=batch.mesh.select(left), forks=batch.forks[left])
            if len(batch.mesh):
                stack += reversed(list(self._cut(batch)))
        return finished, stack

    def _capacity(self, stage: int) -> int:
        vertices = max(64, _BATCH_BYTES // (8 * self.channels * max(16, self.route[stage].width)))
        return vertices * _ROOM[self.network.dimensions].capacity

    def _arrive(self, batch: _Batch, spare: bool) -> tuple[Mesh, int]:
        """The batch with its stage's state, and how many rows its vertices fill."""
        mesh, stage = batch.mesh, self.route[batch.stage]
        rows, corners = renumber(mesh.corners, len(mesh.points))
        capacity = max(self._capacity(batch.stage), 3 * len(rows)) if spare else len(rows)
        points = np.empty((capacity, self.network.dimensions))
        values = np.empty((capacity, self.channels, stage.width))
        points[: len(rows)] = mesh.points.take(rows, axis=0)
        before = mesh.values.reshape(len(mesh.values), self.channels, -1)
        if batch.arrived:
            values[: len(rows)] = before.take(rows, axis=0)
        else:
            errors = rounding.value_errors(self.network) if self.bounds is None else None
            stage.advance(before, rows, out=values[: len(rows)], errors=errors)
        flat = values.reshape(capacity, -1)
        return replace(mesh, points=points, values=flat, corners=corners), len(rows)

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
        bounds = None if self.bounds is None else self.bounds[depth]
        room = _ROOM[self.network.dimensions]
        mesh, parents, finished, doubt = cut_cells(mesh, used, bend.breakpoints, bounds)
        if doubt:
            raise _Doubt
        forks = batch.forks[parents]
        forks[1:][parents[1:] == parents[:-1]] = depth
        parts = (0, finished, depth + 1), (finished, len(parents), depth)
        for begin, end, stage in parts:
            size = self._capacity(stage) // (room.onward if stage > depth else room.again)
            # Equal parts, since a small remainder would go through every later stage by itself.
            count = -((begin - end) // size)
            ends = (begin + (end - begin) * part // count for part in range(1, count + 1))
            for first, last in pairwise([begin, *ends]):
                part = mesh.part(first, last)
                if stage == depth:  # a copy, so that a long wait does not hold the whole buffer
                    part = part.select(np.ones(len(part), bool))
                yield _Batch(
                    (*batch.place, first), stage, part, forks[first:last], arrived=stage == depth
                )
