"""How long a job will take, and how much a user allows.

A job's size is estimated from samples, and priced by the network's cost. The prices are seconds of
one core, fitted to the networks in benchmarks/, and right to within a factor of about two. No clock
is read, so a job takes the same route, or gets the same refusal, on every machine.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from hyperstrip.errors import HyperstripError
from hyperstrip.network.graph import Network
from hyperstrip.support import parsing
from hyperstrip.support.arrays import Floats

MAX_PIECES, MAX_MINUTES = 2_000_000, 30
#: The seconds of one core in a minute on two.
A_MINUTE = 120
#: A job of fewer seconds is done sooner than it is estimated.
QUICK = 1.0
#: A count is surely no less than its estimate less so many standard errors, and this share of it.
_SURE, _SURE_SHARE = 3, 0.7


def seconds_a_cell(network: Network, with_errors: bool) -> float:
    return (1e-6 + 2.5e-11 * network.cost + 4e-9 * network.neurons) * (3 if with_errors else 1)


def seconds_to_decide(network: Network, outputs: Floats, cells: float) -> float:
    """What BoundEx adds to so many cells. `outputs` are the network's at some points.

    Every class is compared in every cell, and each that wins somewhere cuts a sheet of them.
    """
    winners, classes = outputs.argmax(1), outputs.shape[1]
    # Two points have one winner about once in as many times as there are classes that win.
    alike = (winners[:, None] == winners).sum() - len(winners)
    winning = min(classes, len(winners) ** 2 / (alike + 1))
    a_cut = 1.6e-5 if network.meaning.levels else 7e-6  # a level runs across the whole box
    return 2e-8 * classes * cells + a_cut * winning * cells ** (1 - 1 / network.dimensions)


def seconds_a_pass(network: Network) -> float:
    return 2 * seconds_a_cell(network, with_errors=False)


def seconds_a_tile(network: Network) -> float:
    return 1e-4 + 6e-10 * network.cost + 4e-8 * network.neurons


def seconds_a_step(network: Network) -> float:
    """Of a walk, from one crease to the next."""
    return 1.5e-5 + 1.6e-10 * network.cost * network.share_reached


class Count(NamedTuple):
    """An estimate of a number of cells or pieces."""

    mean: float
    error: float = np.inf

    @staticmethod
    def of(samples: Sequence[float]) -> "Count":
        if len(samples) < 2:
            return Count(sum(samples))
        return Count(float(np.mean(samples)), np.std(samples, ddof=1) / len(samples) ** 0.5)

    @property
    def fewest(self) -> float:
        return min(self.mean - _SURE * self.error, _SURE_SHARE * self.mean)


class TooMuchWork(HyperstripError):
    """A job would take too long, or hold too many cells. Another route may do."""


def too_many(limit: int, what: str, cure: str) -> HyperstripError:
    return HyperstripError(
        f"the {what} has more than max_pieces = {limit:,} pieces. {cure}, or raise max_pieces."
    )


class Effort(NamedTuple):
    """What a user allows a job."""

    threads: int
    progress: bool
    max_minutes: float = MAX_MINUTES
    max_pieces: int = MAX_PIECES
    max_cells: int | None = None  # None: by the box's sides and the network's outputs

    @staticmethod
    def parse(threads: Any, progress: Any, max_minutes: Any, **counts: Any) -> "Effort":
        return Effort(
            parsing.threads(threads),
            parsing.flag(progress, "progress"),
            parsing.positive(max_minutes, "max_minutes"),
            **{name: parsing.count(count, name) for name, count in counts.items()},
        )

    def allow(self, seconds: float, job: str, cure: str) -> None:
        """Refuse a job that would take more than `max_minutes`."""
        if (minutes := seconds / A_MINUTE) > self.max_minutes:
            enough = np.format_float_positional(1.06 * minutes, 2, fractional=False, trim="-")
            taken = f"{minutes / 60:,.0f} hours" if minutes > 120 else f"{enough} minutes"
            raise TooMuchWork(
                f"{job} would take about {taken} on two cores, and the limit is "
                f"{self.max_minutes:g} minutes. {cure}, or allow it with max_minutes={enough} "
                f"(--max-minutes {enough})."
            )


@contextmanager
def pool_of(threads: int) -> Iterator[ThreadPoolExecutor]:
    """After an error or Ctrl-C, it drops the tasks that have not begun."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
