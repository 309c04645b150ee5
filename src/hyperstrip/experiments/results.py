"""Runs as tables: the same summaries and tests for a user's runs and for the book's."""

import itertools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from hyperstrip.activations import BENCHMARKED
from hyperstrip.errors import HyperstripError
from hyperstrip.experiments import statistics
from hyperstrip.experiments.fingerprints import first_clash
from hyperstrip.experiments.records import METRICS, Epoch, Record, find_records, read_record
from hyperstrip.experiments.spec import SEEDS, RunSpec
from hyperstrip.support import parsing
from hyperstrip.support.files import BOOK_DATA

if TYPE_CHECKING:
    from matplotlib.axes import Axes


CELL = ["width", "activation"]
STATISTICS = ["mean", "median", "std", "best", "worst"]
_SETTINGS = [name for name in RunSpec.__dataclass_fields__ if name not in ("seed", "options")]
_IN_ROW = (*CELL, "trunk_activation")  # the last is part of the label


def read_runs(runs_dir: str | os.PathLike[str] = "runs", *, book: bool = True) -> "Results":
    """The records in a folder of runs, or in one data set's. No code that they name is imported.

    :param book: where the book has runs of the paper's four activations with the same settings,
        add those that you lack.
    """
    folder = Path(runs_dir).expanduser()
    paths = sorted([*folder.glob("*_width=*.json"), *folder.glob("*/*_width=*.json")])
    records = [read_record(path) for path in paths if not path.name.startswith(".")]
    if not records:
        raise HyperstripError(f"{folder} holds no run records")
    if clash := first_clash(records, {}):
        raise HyperstripError(
            f"the runs in {folder} were made with different versions of {clash[0]}; "
            f"{clash[1].spec.name} is one of a second version. Keep each version in its own folder."
        )
    wanted = dict.fromkeys(
        replace(record.spec, activation=name, options={}, seed=0, trunk_activation="relu")
        for record in records
        for name in (BENCHMARKED if parsing.flag(book, "book") else ())
    )
    specs = [replace(cell, seed=seed) for cell in wanted for seed in SEEDS]
    own = {record.spec for record in records}
    specs = [spec for spec in specs if spec not in own]
    return Results(tuple(records), tuple(find_records(BOOK_DATA / "runs", specs)))


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """What :func:`compare` and :func:`read_runs` return. Other settings are kept apart."""

    records: tuple[Record, ...]
    from_book: tuple[Record, ...] = ()
    names: Mapping[str, str] = field(default_factory=dict)  # the user's, for built-in activations
    missing: tuple[RunSpec, ...] = ()  # those that were asked for, and not trained

    def __repr__(self) -> str:
        return self.table().round(4).to_string()

    def _repr_html_(self) -> str:
        return self.table().round(4).to_html()

    def runs(self, target: float | None = None) -> pd.DataFrame:
        """One row for each run: its settings, its status, and its last epoch's measurements.

        :param target: also give ``to_target``, the epochs until the test accuracy first reaches
            this, interpolated. A run that never does counts as one epoch more than its schedule.
        """
        runs = self._planned(target)
        return runs[runs["status"] != "missing"]

    def epochs(self) -> pd.DataFrame:
        """One row for each epoch of each run."""
        records = [*self.records, *self.from_book]
        return self._labelled([(r.spec, epoch) for r in records for epoch in r.history])

    def _planned(self, target: float | None) -> pd.DataFrame:
        rows: list[tuple[RunSpec, Epoch]] = []
        for source, records in {"yours": self.records, "book": self.from_book}.items():
            rows += [(r.spec, {"from": source} | _outcome(r, target)) for r in records]
        return self._labelled(rows + [(spec, {"status": "missing"}) for spec in self.missing])

    def _labelled(self, rows: list[tuple[RunSpec, Epoch]]) -> pd.DataFrame:
        labels = self._labels(spec for spec, _ in rows)
        frame = _frame([(spec, {"activation": labels[spec]} | own) for spec, own in rows])
        return frame.fillna({"backbone": "none", "model": "book's"})

    def _labels(self, specs: Iterable[RunSpec]) -> dict[RunSpec, str]:
        specs = list(specs)
        mixed = len({spec.trunk_activation for spec in specs}) > 1
        taken = {self.names.get(spec.activation, spec.activation) for spec in specs}

        def short(name: str) -> str:
            plain = name.removeprefix("own:")
            return self.names.get(name, name if plain in taken else plain)

        def label(spec: RunSpec) -> str:
            options = [
                f"{key}={str(value).removesuffix('.0')}" for key, value in spec.options.items()
            ]
            trunk = [f"trunk={short(spec.trunk_activation)}"] * (
                spec.trunk_activation != "relu" and mixed
            )
            return " ".join([short(spec.activation), *options, *trunk])

        return {spec: label(spec) for spec in specs}

    def table(self, target: float | None = None) -> pd.DataFrame:
        """The last epoch's test accuracy over the seeds: the paper's five statistics.

        It is indexed by width and activation, and by any other setting that varies. A run that
        diverged counts, with the accuracy at which it stopped.

        :param target: summarise the epochs to this accuracy instead, as in :meth:`runs`.
        """
        runs = self._planned(target)
        others = [name for name in _SETTINGS if name not in _IN_ROW and runs[name].nunique() > 1]
        groups = runs.groupby([*others, *CELL], sort=False)
        column, ends = (
            ("test_accuracy", ("max", "min")) if target is None else ("to_target", ("min", "max"))
        )
        how = dict(zip(STATISTICS, ("mean", "median", "std", *ends), strict=True))
        table = groups[column].agg(runs="count", **how)
        table["diverged"] = groups["status"].agg(lambda status: (status == "diverged").sum())
        if self.from_book:
            table["from"] = groups["from"].agg(lambda own: " and ".join(own.dropna().unique()))
        return table.loc[sorted(table.index, key=lambda key: key[:-1])]

    def gaps(self, against: str = "relu", target: float | None = None) -> pd.DataFrame:
        """Each activation's mean accuracy, less that of ``against`` with the same settings.

        ``low`` and ``high`` bound Welch's 95% interval for that row alone. ``p`` is corrected for
        the number of rows by Holm's method, and decides the ``outcome``: higher, lower or
        undecided; or pending, with fewer than five runs on either side.

        :param target: compare the epochs to this accuracy instead. Lower is then faster.
        """
        table = self.table(target)
        known = list(table.index.unique("activation"))
        base = against if against in known else self.names.get(against, against)
        base = base if base in known else parsing.choice(base, "activation", known)
        return statistics.gaps(table, base)

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Each run's accuracy as a dot, with the mean and its 95% interval."""
        from hyperstrip.plotting.runs import draw_runs

        return draw_runs(self.runs(), self.table().query("runs > 0"), ax)


def runs_frame(records: Iterable[Record], target: float | None = None) -> pd.DataFrame:
    """As `Results.runs`, but each activation goes by its own name, whatever its options."""
    return _frame([(record.spec, _outcome(record, target)) for record in records])


def epochs_frame(records: Iterable[Record]) -> pd.DataFrame:
    """Likewise for `Results.epochs`."""
    return _frame([(record.spec, epoch) for record in records for epoch in record.history])


def _outcome(record: Record, target: float | None) -> Epoch:
    speed = (
        {} if target is None else {"to_target": epochs_to(record, parsing.share(target, "target"))}
    )
    return {"status": record.status} | record.history[-1] | speed


def _frame(rows: list[tuple[RunSpec, Epoch]]) -> pd.DataFrame:
    """Where nothing was measured yet, it still has every column."""
    frame = pd.DataFrame([vars(spec) | own for spec, own in rows]).drop(
        columns="options", errors="ignore"
    )
    if "test_accuracy" in frame:
        return frame
    numbers = ["epoch", *METRICS, "validation_accuracy", "to_target"]
    texts = [name for name in (*_SETTINGS, "seed", "status", "from") if name not in frame]
    return frame.assign(**dict.fromkeys(texts, ""), **dict.fromkeys(numbers, float("nan")))


def epochs_to(record: Record, target: float) -> float:
    """When test accuracy first reaches the target, interpolated from chance at epoch 0."""
    accuracies = [1 / record.classes, *(epoch["test_accuracy"] for epoch in record.history)]
    for epoch, (before, after) in enumerate(itertools.pairwise(accuracies)):
        if after >= target:
            return epoch + ((target - before) / (after - before) if before < target else 0.0)
    return record.spec.epochs + 1.0
