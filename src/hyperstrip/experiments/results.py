"""Runs as tables: the same summaries and tests for a user's runs and for the book's."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from hyperstrip.activations import BENCHMARKED
from hyperstrip.errors import HyperstripError
from hyperstrip.experiments import statistics
from hyperstrip.experiments.fingerprints import first_clash
from hyperstrip.experiments.records import Record, find_records, read_record
from hyperstrip.experiments.spec import SEEDS, RunSpec
from hyperstrip.support import parsing
from hyperstrip.support.files import BOOK_DATA

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_IN_ROW = ("width", "activation", "trunk_activation")  # the last is part of the label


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

    def __repr__(self) -> str:
        return self.table().round(4).to_string()

    def _repr_html_(self) -> str:
        return self.table().round(4).to_html()

    def runs(self) -> pd.DataFrame:
        """One row for each run: its settings, its status, and its last epoch's measurements."""
        everything = [*self.records, *self.from_book]
        labels = self._labels(record.spec for record in everything)
        return (
            pd.DataFrame(
                {
                    key: value
                    for key, value in asdict(record.spec).items()
                    if key in (*SETTINGS, "seed")
                }
                | {"activation": labels[record.spec], "status": record.status}
                | {"from": "yours" if index < len(self.records) else "book"}
                | record.history[-1]
                for index, record in enumerate(everything)
            )
            .drop(columns="options")
            .fillna({"backbone": "none", "model": "book's"})
        )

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

    def table(self) -> pd.DataFrame:
        """The last epoch's test accuracy over the seeds: the paper's five statistics.

        It is indexed by width and activation, and by any other setting that varies. A run that
        diverged counts, with the accuracy at which it stopped.
        """
        runs = self.runs()
        groups = runs.groupby(index_of(runs), sort=False)
        how = dict(zip(STATISTICS, ("mean", "median", "std", "max", "min"), strict=True))
        table = groups["test_accuracy"].agg(runs="size", **how)
        table["diverged"] = groups["status"].agg(lambda status: (status == "diverged").sum())
        if self.from_book:
            table["from"] = groups["from"].agg(lambda own: " and ".join(own.unique()))
        return table.loc[sorted(table.index, key=lambda key: key[:-1])]

    def gaps(self, against: str = "relu") -> pd.DataFrame:
        """Each activation's mean accuracy, less that of ``against`` with the same settings.

        ``low`` and ``high`` bound Welch's 95% interval for that row alone. ``p`` is corrected for
        the number of rows by Holm's method, and decides the ``outcome``: higher, lower or
        undecided; or pending, with fewer than five runs on either side.
        """
        table = self.table()
        known = list(table.index.unique("activation"))
        base = against if against in known else self.names.get(against, against)
        base = base if base in known else parsing.choice(base, "activation", known)
        keys = [key for key in table.index if key[-1] != base]
        gaps = statistics.compare(table, {str(key): (key, (*key[:-1], base)) for key in keys})
        gaps = gaps.set_axis(pd.MultiIndex.from_tuples(keys, names=table.index.names))
        return gaps.fillna({"runs": 0}).astype({"runs": int})

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Each run's accuracy as a dot, with the mean and its 95% interval."""
        from hyperstrip.plotting.runs import draw_runs

        return draw_runs(self.runs(), self.table(), ax)


def index_of(runs: pd.DataFrame) -> list[str]:
    others = [name for name in SETTINGS if name in runs and name not in _IN_ROW]
    return [*(name for name in others if runs[name].nunique() > 1), "width", "activation"]


CELL = ["width", "activation"]
STATISTICS = ["mean", "median", "std", "best", "worst"]
SETTINGS = [name for name in RunSpec.__dataclass_fields__ if name != "seed"]


def epochs_frame(records: Iterable[Record]) -> pd.DataFrame:
    """One row for each epoch of each run, with the run's spec."""
    return _frame([_spec_columns(r) | epoch for r in records for epoch in r.history])


def results_frame(records: Iterable[Record], target: float = 0.5) -> pd.DataFrame:
    """One row for each run: its spec, its last epoch, and the epochs it took to the target."""
    rows = [
        _spec_columns(r) | r.history[-1] | r.learned | {"to_target": epochs_to(r, target)}
        for r in records
    ]
    return _frame(rows)


def _frame(rows: list[dict[str, object]]) -> pd.DataFrame:
    """With no rows it still has its columns, so that no runs summarise too."""
    numbers = "epoch test_accuracy validation_accuracy train_loss above_1 above_2 never_positive"
    empty = pd.DataFrame(columns=[*numbers.split(), "to_target"], dtype=float)
    return (
        pd.DataFrame(rows)
        if rows
        else empty.assign(**dict.fromkeys([*SETTINGS, "seed", "status"], ""))
    )


def _spec_columns(record: Record) -> dict[str, object]:
    options = " ".join(f"{key}={value}" for key, value in record.spec.options.items())
    return asdict(record.spec) | {"options": options, "status": record.status}


def epochs_to(record: Record, target: float) -> float:
    """When test accuracy first reaches the target, interpolated from chance at epoch 0.

    A run that never does counts as one epoch more than its schedule.
    """
    accuracies = [1 / record.classes, *(epoch["test_accuracy"] for epoch in record.history)]
    for epoch, (before, after) in enumerate(itertools.pairwise(accuracies)):
        if after >= target:
            return epoch + ((target - before) / (after - before) if before < target else 0.0)
    return record.spec.epochs + 1.0


def summarise(
    results: pd.DataFrame, by: Sequence[str] = CELL, column: str = "test_accuracy"
) -> pd.DataFrame:
    """The paper's five statistics and the number of runs, over the seeds of each group."""
    groups = results.groupby(list(by), sort=False)
    settings = [name for name in SETTINGS if name not in by]
    if mixed := [name for name in settings if (groups[name].nunique(dropna=False) > 1).any()]:
        raise ValueError(f"runs that differ in {', '.join(mixed)} cannot be averaged")
    return groups[column].agg(
        runs="size", mean="mean", median="median", std="std", best="max", worst="min"
    )
