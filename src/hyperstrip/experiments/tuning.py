"""A fair test of activations: each gets the same search over learning rates.

The paper's protocol handicaps some activations, so a user's own data does not get it by default.
"""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from hyperstrip.experiments.records import Record
from hyperstrip.experiments.spec import RunSpec, grid, is_own
from hyperstrip.support import parsing

#: The default search starts with FIRST_RATES, and may widen to all of RATES.
RATES = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1, 3e-1, 1.0)
FIRST_RATES = (1e-3, 3e-3, 1e-2, 3e-2)
VALIDATION_FRACTION = 0.2
#: A run is near chance if it closes no more than this share of the gap from chance to 100%.
_NEAR_CHANCE = 0.1


@dataclass(frozen=True)
class Search:
    """Runs that differ only in their learning rates and seeds."""

    by_rate: dict[float, list[Record]]

    @property
    def rate(self) -> float:
        """That with the best mean validation accuracy, and then loss, of those with all seeds."""

        def merit(rate: float) -> tuple[float, ...]:
            ends = [record.history[-1] for record in self.by_rate[rate]]
            losses = [end["validation_loss"] for end in ends]
            # Rounded as a record is, so that equal numbers of right answers tie.
            accuracy = round(fmean(end["validation_accuracy"] for end in ends), 5)
            return len(ends), accuracy, -math.inf if None in losses else -fmean(losses), -rate

        return max(self.by_rate, key=merit)

    @property
    def chosen(self) -> list[Record]:
        return self.by_rate[self.rate]

    def next_rates(self) -> list[float]:
        """One step past the end at which the best rate lies; past both if no rate learns."""
        least, greatest = min(self.by_rate), max(self.by_rate)
        lost = all(_near_chance(record, "validation_accuracy") for record in self.chosen)
        lower = [rate for rate in RATES if rate < least and (lost or self.rate == least)]
        higher = [rate for rate in RATES if rate > greatest and (lost or self.rate == greatest)]
        return lower[-1:] + higher[:1]


def searches(records: Iterable[Record]) -> list[Search]:
    found: dict[RunSpec, Search] = defaultdict(lambda: Search({}))
    for record in records:
        if (spec := record.spec).tuned:
            search = found[replace(spec, seed=0, learning_rate=1)]
            search.by_rate.setdefault(spec.learning_rate, []).append(record)
    return list(found.values())


def counted(records: Sequence[Record]) -> list[Record]:
    """Without the runs at the rates that lost a search."""
    chosen = {record.spec for search in searches(records) for record in search.chosen}
    return [record for record in records if not record.spec.tuned or record.spec in chosen]


def run_grid(
    train: Callable[[list[RunSpec]], list[Record]], dataset: str, **choices: Any
) -> tuple[list[RunSpec], list[Record]]:
    """The runs that these arguments of `grid` stand for, and the records that `train` gives."""
    choices = {name: value for name, value in choices.items() if value is not None}
    if is_own(dataset) and "model" not in choices:
        choices = {"dropout": 0, "standardise": True} | choices
    widening = is_own(dataset) and "learning_rate" not in choices
    rates = set(FIRST_RATES if widening else ())
    if "learning_rate" in choices:
        rates = set(parsing.items(choices.pop("learning_rate"), "learning_rate", parsing.positive))
    if len(rates) == 1:
        choices["learning_rate"] = rates.pop()
    elif rates:
        choices.setdefault("validation_fraction", VALIDATION_FRACTION)
    while True:
        specs = grid(dataset, rates=sorted(rates), **choices)
        records = train(specs)
        more = {rate for search in searches(records) for rate in search.next_rates()} - rates
        if not (widening and more and len(records) == len(specs)):
            return specs, records
        rates |= more


def warn_of_weak_runs(records: Sequence[Record]) -> None:
    for message in _doubts(records):
        warnings.warn(message, stacklevel=3)


def _doubts(records: Sequence[Record]) -> Iterator[str]:
    shown = counted(records)
    if weak := [record for record in shown if _near_chance(record, "test_accuracy")]:
        yield (
            f"{len(weak)} of {len(shown)} runs end near chance, of {_named(weak)}, so "
            "their gaps say little. Try more epochs, or other learning rates."
        )
    found = searches(records)
    for end, word in ((min, "lowest"), (max, "highest")):
        if edge := [search.chosen[0] for search in found if search.rate == end(search.by_rate)]:
            yield (
                f"the best learning rate is the {word} that was tried, for {_named(edge)}. A rate "
                "beyond it may do better."
            )


def _near_chance(record: Record, accuracy: str) -> bool:
    """Chance is the accuracy of always naming the commonest class."""
    chance = record.majority or 1 / record.classes
    return record.history[-1][accuracy] <= chance + _NEAR_CHANCE * (1 - chance)


def _named(records: Iterable[Record]) -> str:
    names = (f"{r.spec.activation.removeprefix('own:')} at width {r.spec.width}" for r in records)
    return ", ".join(dict.fromkeys(names))
