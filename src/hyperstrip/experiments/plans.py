"""Which runs the book needs."""

from collections.abc import Iterable, Sequence
from typing import Any

from hyperstrip.activations import BENCHMARKED
from hyperstrip.errors import HyperstripError
from hyperstrip.experiments.spec import RunSpec

WIDTHS = (10, 32, 64)
SEEDS = (0, 1, 2, 3, 4)
MAX_RUNS = 10_000


def grid(
    dataset: str,
    activations: Sequence[str] = BENCHMARKED,
    widths: Sequence[int] = WIDTHS,
    seeds: Sequence[int] = SEEDS,
    **settings: Any,
) -> list[RunSpec]:
    """Every combination, seed by seed, so that the first part is already a fair table."""
    if (runs := len(activations) * len(widths) * len(seeds)) > MAX_RUNS:
        raise HyperstripError(f"that is {runs:,} runs, and a sweep takes at most {MAX_RUNS:,}")
    return _distinct(
        RunSpec(dataset, activation, width, seed, **settings)
        for seed in seeds
        for width in widths
        for activation in activations
    )


def cifar10_controls() -> list[RunSpec]:
    return [
        *grid("cifar10", ["identity"], [10]),
        *grid("cifar10", ["relu", "cone"], [10], SEEDS[:3], dropout=0),
    ]


def book_plan(dataset: str) -> list[RunSpec]:
    """All the runs of the data set that a chapter reads."""
    specs = grid(dataset) + cifar10_controls()
    return sorted(_distinct(specs), key=lambda spec: spec.seed)


def _distinct(specs: Iterable[RunSpec]) -> list[RunSpec]:
    return list(dict.fromkeys(specs))
