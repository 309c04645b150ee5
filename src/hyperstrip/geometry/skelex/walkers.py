"""The threads that share a job's walks."""

import queue
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import ExitStack
from typing import Any, TypeVar

import numpy as np

from hyperstrip.geometry.skelex.walking import STEPS, STOP
from hyperstrip.geometry.work import pool_of
from hyperstrip.support.arrays import Ints
from hyperstrip.support.progress import TIME_LEFT, bar

T = TypeVar("T")


class Walkers(ExitStack):
    """Threads that share walks, with a progress bar and a prompt stop. Each has its own state."""

    def __init__(self, new_state: Callable[[], Any], threads: int, progress: bool) -> None:
        super().__init__()
        self.tallies = np.zeros((threads, 16), np.int64)  # a cache line or two apart
        self.idle: queue.SimpleQueue[tuple[Any, Ints]] = queue.SimpleQueue()
        for tally in self.tallies:
            self.idle.put((new_state(), tally))
        layout = "walking: {n:,} pieces so far, {elapsed}"
        self.bar = self.enter_context(bar(progress, bar_format=layout))
        self.pool = self.enter_context(pool_of(threads))
        self.callback(self.tallies[:, STOP].fill, 1)

    @property
    def steps(self) -> int:
        return int(self.tallies[:, STEPS].sum())

    def expect(self, steps: float) -> None:
        """About so many more steps are to come, so the bar can show the time that is left."""
        self.bar.total, self.bar.bar_format = self.steps + steps + 1, "walking: " + TIME_LEFT

    def map(
        self,
        work: Callable[[Any, Any, Ints], T],
        tasks: Sequence[Any],
        watch: Callable[[], None] = lambda: None,
    ) -> list[T]:
        """The results in the tasks' order. `watch` is called now and then, and may raise."""

        def run(task: Any) -> T:
            cell, tally = self.idle.get()
            try:
                return work(cell, task, tally)
            finally:
                self.idle.put((cell, tally))

        futures = [self.pool.submit(run, task) for task in tasks]
        waiting = set(futures)
        while waiting:
            ended, waiting = wait(waiting, 0.1, FIRST_EXCEPTION)
            for future in ended:
                future.result()
            watch()
            if self.bar.total:  # an estimate that was too low must not show the work as done
                self.bar.total = max(self.bar.total, 1.05 * self.steps)
            self.bar.update(max(0, self.steps - self.bar.n))
        return [future.result() for future in futures]
