"""A fair test of activations: each gets the same search over learning rates.

The paper's protocol handicaps some activations, so a user's own data does not get it by default.
"""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any

from hyperstrip.experiments.records import Record, Request
from hyperstrip.experiments.spec import RunSpec, grid, is_own
from hyperstrip.support import parsing

#: The default search starts with FIRST_RATES, and may widen to all of RATES.
RATES = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1, 3e-1, 1.0)
FIRST_RATES = (1e-3, 3e-3, 1e-2, 3e-2)
VALIDATION_FRACTION = 0.2
#: A run is near chance if it closes no more than this share of the gap from chance to 100%.
_NEAR_CHANCE = 0.1
_SET_BY_A_SEARCH = ("activation", "width", "seed", "tuned")


@dataclass(frozen=True)
class Search:
    """Runs that differ only in their learning rates and seeds."""

    by_rate: dict[float, list[Record]]

    @property
    def seeds(self) -> set[int]:
        return {record.spec.seed for records in self.by_rate.values() for record in records}

    @property
    def shared_seeds(self) -> set[int]:
        """Those that have a run at every rate."""
        return self.seeds.intersection(*({r.spec.seed for r in rs} for rs in self.by_rate.values()))

    @property
    def rate(self) -> float:
        """That with the best mean validation accuracy, and then loss, on the shared seeds."""
        seeds = self.shared_seeds or self.seeds

        def merit(rate: float) -> tuple[float, ...]:
            ends = [r.history[-1] for r in self.by_rate[rate] if r.spec.seed in seeds]
            losses = [end["validation_loss"] for end in ends]
            # Rounded as a record is, so that equal numbers of right answers tie.
            accuracy = round(fmean(end["validation_accuracy"] for end in ends), 5)
            return accuracy, -math.inf if None in losses else -fmean(losses), -rate

        return max(self.by_rate, key=merit)

    @property
    def may_lack_runs(self) -> bool:
        """Whether some rate lacks a seed, and the records cannot show that none is owed."""
        older = any(r.request is None for records in self.by_rate.values() for r in records)
        return not self.shared_seeds or older and self.shared_seeds != self.seeds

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


def _family(spec: RunSpec) -> RunSpec:
    """What all the searches of one request have in common."""
    return replace(spec, activation="relu", options={}, width=1, seed=0, learning_rate=1)


def unfinished(records: Sequence[Record], missing: Iterable[RunSpec]) -> set[RunSpec]:
    """Those of these runs whose search is not complete.

    A run that any activation lacks could widen the rates for all, so it holds them all up.
    """
    doubtful = [search.chosen[0].spec for search in searches(records) if search.may_lack_runs]
    families = {_family(spec) for spec in (*missing, *doubtful) if spec.tuned}
    return {r.spec for r in records if families and r.spec.tuned and _family(r.spec) in families}


def owed(records: Sequence[Record]) -> list[RunSpec]:
    """The runs that the searches behind these records asked for, and that are not among them."""
    by_spec = {record.spec: record for record in records}

    def look_up(specs: list[RunSpec], request: Request | None) -> list[Record]:
        return [by_spec[spec] for spec in specs if spec in by_spec]

    requests = {
        (str(r.request), str(r.spec.options), _family(r.spec)): (r.spec, r.request)
        for r in records
        if r.request
    }
    asked = []
    for spec, request in requests.values():
        settings = {k: v for k, v in vars(spec).items() if k not in _SET_BY_A_SEARCH}
        asked += run_grid(look_up, **settings | asdict(request))[0]
    return [spec for spec in dict.fromkeys(asked) if spec not in by_spec]


def run_grid(
    train: Callable[..., list[Record]], dataset: str, **choices: Any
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
        records = train(specs, request=_request(specs, widening) if rates else None)
        more = {rate for search in searches(records) for rate in search.next_rates()} - rates
        if not (widening and more and len(records) == len(specs)):
            return specs, records
        rates |= more


def _request(specs: list[RunSpec], widening: bool) -> Request:
    def distinct(name: str) -> list[Any]:
        return list(dict.fromkeys(getattr(spec, name) for spec in specs))

    rates = None if widening else distinct("learning_rate")
    return Request(distinct("activation"), distinct("width"), distinct("seed"), rates)


def warn_of_weak_runs(records: Sequence[Record], missing: Sequence[RunSpec] = ()) -> None:
    for message in _doubts(records, missing):
        warnings.warn(message, stacklevel=3)


def _doubts(records: Sequence[Record], missing: Sequence[RunSpec]) -> Iterator[str]:
    if held_up := unfinished(records, missing):
        yield (
            "the search over learning rates is not complete, so its rates may change, and the "
            f"gaps of {_named(r for r in records if r.spec in held_up)} are pending. Run its sweep "
            "again to finish it, or call compare with the seeds and rates that have ended."
        )
    records = [record for record in records if record.spec not in held_up]
    shown = counted(records)
    if diverged := [record for record in shown if record.status == "diverged"]:
        yield (
            f"{len(diverged)} of {len(shown)} runs diverged, of {_named(diverged)}: their loss "
            "became NaN or infinite. Each counts with the accuracy at which it stopped. Check "
            "that the activation and its gradient are finite, or try a lower learning rate."
        )
    finished = (record for record in shown if record.status != "diverged")
    if weak := [record for record in finished if _near_chance(record, "test_accuracy")]:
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
