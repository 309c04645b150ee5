"""The threads that share a job's walks."""

import queue
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any, TypeVar

import numpy as np

from hyperstrip.geometry.skelex.walking import STEPS, STOP
from hyperstrip.support.arrays import Ints
from hyperstrip.support.progress import bar

T = TypeVar("T")


class Walkers(ExitStack):
    """Threads that share walks, with a progress bar and a prompt stop. Each has its own state."""

    def __init__(self, new_state: Callable[[], Any], threads: int, progress: bool) -> None:
        super().__init__()
        self.tallies = np.zeros((threads, 16), np.int64)  # a cache line or two apart
        self.idle: queue.SimpleQueue[tuple[Any, Ints]] = queue.SimpleQueue()
        for tally in self.tallies:
            self.idle.put((new_state(), tally))
        layout = "walking: {n:,} pieces so far, {elapsed}"  # how many are left is not known
        self.bar = self.enter_context(bar(progress, bar_format=layout))
        self.pool = ThreadPoolExecutor(threads)
        self.callback(self.pool.shutdown, cancel_futures=True)
        self.callback(self.tallies[:, STOP].fill, 1)

    @property
    def steps(self) -> int:
        return int(self.tallies[:, STEPS].sum())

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
            self.bar.update(max(0, self.steps - self.bar.n))
        return [future.result() for future in futures]
