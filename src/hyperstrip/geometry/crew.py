"""Share walks among threads, with a progress bar, a limit and a prompt stop."""

import queue
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any, TypeVar

import numpy as np

from hyperstrip.arrays import Ints
from hyperstrip.errors import HyperstripError
from hyperstrip.network.cell import Cell, new_cell
from hyperstrip.network.program import Program
from hyperstrip.progress import bar

T = TypeVar("T")
MAX_PIECES = 2_000_000


def too_many(limit: int, what: str, cure: str) -> HyperstripError:
    return HyperstripError(
        f"the {what} has more than max_pieces = {limit:,} pieces. {cure}, or raise max_pieces."
    )


class Crew(ExitStack):
    """Each thread has a cell of its own, and a tally as in `walking`."""

    def __init__(self, program: Program, threads: int, progress: bool) -> None:
        super().__init__()
        self.tallies = np.zeros((threads, 16), np.int64)  # a cache line or two apart
        self.idle: queue.SimpleQueue[tuple[Cell, Ints]] = queue.SimpleQueue()
        for tally in self.tallies:
            self.idle.put((new_cell(program), tally))
        layout = "{n}/{total} stretches|{bar}| {elapsed}<{remaining}{postfix}"
        self.bar = self.enter_context(bar(progress, total=0, bar_format=layout))
        self.pool = ThreadPoolExecutor(threads)
        self.callback(self.pool.shutdown, cancel_futures=True)
        self.callback(self.tallies[:, 1].fill, 1)

    @property
    def steps(self) -> int:
        return int(self.tallies[:, 0].sum())

    def map(
        self,
        work: Callable[[Cell, Any, Ints], T],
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
        self.bar.total += len(futures)
        waiting = set(futures)
        while waiting:
            ended, waiting = wait(waiting, 0.1, FIRST_EXCEPTION)
            for future in ended:
                future.result()
            watch()
            self.bar.set_postfix_str(f"{self.steps:,} pieces", refresh=False)
            self.bar.update(len(ended))
        return [future.result() for future in futures]
