"""Runs as tables: the same summaries and tests for a user's runs and for the book's."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from torch import nn

from hyperstrip.activations import BENCHMARKED
from hyperstrip.errors import HyperstripError
from hyperstrip.experiments import statistics, tuning
from hyperstrip.experiments.own.fingerprints import first_clash
from hyperstrip.experiments.records import METRICS, Epoch, Record, find_records, read_record
from hyperstrip.experiments.spec import SEEDS, RunSpec
from hyperstrip.experiments.weights import trained_model
from hyperstrip.support import parsing
from hyperstrip.support.arrays import Floats
from hyperstrip.support.files import BOOK_DATA

if TYPE_CHECKING:
    from matplotlib.axes import Axes


CELL = ["width", "activation"]
STATISTICS = ["mean", "median", "std", "best", "worst"]
_SETTINGS = [n for n in RunSpec.__dataclass_fields__ if n not in ("seed", "options", "tuned")]
_IN_ROW = (*CELL, "trunk_activation")  # the last is part of the label
_ABOUT_A_RUN = ("seed", "status", "from", "device", "precision")
_RESAMPLES = 2000  # of the test rows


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
    recorded = {record.spec for record in records}
    specs = [spec for spec in specs if spec not in recorded]
    missing = tuple(tuning.owed(records))
    root = (
        folder.absolute() if (folder / records[0].spec.folder).is_dir() else folder.resolve().parent
    )
    yours, from_book = yours_and_the_books([*records, *find_records(BOOK_DATA / "runs", specs)])
    tuning.warn_of_weak_runs(yours, missing)
    return Results(yours, from_book, missing=missing, folder=root)


def book_runs() -> "Results":
    """Every run that the book stores, on CIFAR-10 and on Imagenette.

    >>> import hyperstrip as hs
    >>> sorted(set(hs.book_runs().runs()["dataset"]))
    ['cifar10', 'imagenette']
    """
    paths = sorted(BOOK_DATA.glob("runs/*/*.json"))
    return Results((), tuple(map(read_record, paths)))


def yours_and_the_books(records: Iterable[Record]) -> tuple[tuple[Record, ...], tuple[Record, ...]]:
    """A copy of one of the book's records is the book's, in whatever folder it lies."""
    yours: list[Record] = []
    books: list[Record] = []
    for record in records:
        is_copy = find_records(BOOK_DATA / "runs", [record.spec]) == [record]
        (books if is_copy else yours).append(record)
    return tuple(yours), tuple(books)


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """What :func:`compare` and :func:`read_runs` return. Other settings are kept apart."""

    records: tuple[Record, ...]
    from_book: tuple[Record, ...] = ()
    names: Mapping[str, str] = field(default_factory=dict)  # the user's, for built-in activations
    missing: tuple[RunSpec, ...] = ()  # those that were asked for, and not trained
    folder: Path = Path("runs")
    given: Mapping[str, Any] = field(default_factory=dict)  # the user's code and data
    device: str = "cpu"  # that they asked for

    def __repr__(self) -> str:
        return self.table().round(4).to_string()

    def _repr_html_(self) -> str:
        return self.table().round(4).to_html()

    def runs(self, target: float | None = None) -> pd.DataFrame:
        """One row for each run: its settings, its status, and its last epoch's measurements.

        Each option that some run changes, such as ``gain``, has a column, which is NaN where it has
        its default. ``device`` and ``precision`` say what trained the run.
        After a search over learning rates, ``chosen`` marks the runs that the tables count.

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
        rows += [(spec, {"status": "missing"}) for spec in self.missing]
        if any(spec.tuned for spec, _ in rows):
            chosen = {record.spec for record in self._counted_records()} | set(self.missing)
            rows = [(spec, fields | {"chosen": spec in chosen}) for spec, fields in rows]
        return self._labelled(rows)

    def _counted_records(self) -> list[Record]:
        return tuning.counted([*self.records, *self.from_book])

    def _counted(self, target: float | None) -> tuple[pd.DataFrame, list[str]]:
        """The runs that the tables count, and the settings that tell their rows apart."""
        runs = self._planned(target)
        if "chosen" in runs:
            rate = runs["learning_rate"]
            runs = runs.assign(
                rate=rate.mask(runs["status"] == "missing"),
                learning_rate=rate.astype(str).mask(runs["tuned"], "tuned"),
            )[runs["chosen"]]
        others = [name for name in _SETTINGS if name not in _IN_ROW and runs[name].nunique() > 1]
        return runs, [*others, *CELL]

    def _labelled(self, rows: list[tuple[RunSpec, Epoch]]) -> pd.DataFrame:
        labels = self._labels(spec for spec, _ in rows)
        frame = _frame([(spec, {"activation": labels[spec]} | fields) for spec, fields in rows])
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
        diverged counts, with the accuracy at which it stopped. After a search, each row holds the
        runs at its own best learning rate, which is in the column ``rate``.

        :param target: summarise the epochs to this accuracy instead, as in :meth:`runs`.
        """
        runs, levels = self._counted(target)
        groups = runs.groupby(levels, sort=False)
        column, ends = (
            ("test_accuracy", ("max", "min")) if target is None else ("to_target", ("min", "max"))
        )
        how = dict(zip(STATISTICS, ("mean", "median", "std", *ends), strict=True))
        table = groups[column].agg(runs="count", **how)
        table["diverged"] = groups["status"].agg(lambda status: (status == "diverged").sum())
        if "rate" in runs:
            table["rate"] = groups["rate"].first()
        if self.from_book:
            table["from"] = groups["from"].agg(
                lambda sources: " and ".join(sources.dropna().unique())
            )
        return table.loc[sorted(table.index, key=lambda key: key[:-1])]

    def gaps(self, against: str = "relu", target: float | None = None) -> pd.DataFrame:
        """Each activation's mean accuracy, less that of ``against`` with the same settings.

        ``low`` and ``high`` bound the 95% interval for that row alone. ``p`` is corrected for the
        number of rows by Holm's method, and decides the ``outcome``: higher, lower or undecided; or
        pending, with fewer than five runs on either side, or until a search over learning rates is
        complete. If any run diverged, ``diverged`` counts those on both sides.

        ``covers`` says what the interval allows for. On your own data it pairs the seeds, and also
        allows for the luck of the test rows, of which ``test_rows`` counts the distinct ones. It
        covers the seeds alone on the book's data sets, and for older records that lack tallies.
        There it is Welch's, as for the paper's tables, or paired after a search.

        :param target: compare the epochs to this accuracy instead. Lower is then faster.
        """
        table, records = self.table(target), _with_alike_tallies([*self.records, *self.from_book])
        runs, levels = self._counted(target)
        against, unfinished = self._label(against), tuning.unfinished(records, self.missing)
        paired, test_rows, pending = {}, {}, set()
        for key, group in runs[runs["status"] != "missing"].groupby(levels):
            found = [records[row] for row in group.index]
            if tallies := next(filter(None, (record.tallies for record in found)), None):
                test_rows[key] = tallies.distinct or sum(tallies.rows)
            if tallies or found[0].spec.tuned:
                paired[key] = by_seed(found, target)
            if found[0].spec in unfinished:
                pending.add(key)
        gaps = statistics.gaps(table, against, paired, pending)
        if (gaps["runs"] == 1).any() and not self.missing:
            warnings.warn(
                f"one run gives no test, which takes {statistics.RUNS_NEEDED}. A number, as in "
                "seeds=5, is that one seed; five seeds are 0-4.",
                stacklevel=2,
            )
        if test_rows:
            gaps["test_rows"] = pd.array([test_rows.get(key) for key in gaps.index], "Int64")
        if (diverged := table["diverged"]).any():
            gaps["diverged"] = [
                diverged[k] + diverged.get((*k[:-1], against), 0) for k in gaps.index
            ]
        return gaps.assign(rate=table["rate"]) if "rate" in table else gaps

    def _label(self, name: str) -> str:
        known = list(self._planned(None)["activation"].unique())
        label = name if name in known else self.names.get(name, name)
        return label if label in known else parsing.choice(label, "activation", known)

    def model(self, activation: str, seed: int = 0, width: int | None = None) -> nn.Module:
        """A run's trained module, in eval mode and on the CPU; after a search, at the chosen rate.

        Its weights are frozen. To train it on, call its ``requires_grad_()`` and ``train()``.

        It takes inputs as you gave them, as a tensor, an array or a data frame, and gives the
        logits of the sorted labels. It knows its columns and its labels, and so do its maps.
        It refuses inputs of another shape or scale, and missing values. An export, such as to ONNX,
        checks nothing, and takes the columns by position.
        PIL images go in as ``ToTensor`` makes them, CIFAR-10's as (n, 32, 32, 3) from 0 to 255,
        and Imagenette's as the backbone's features. Code that runs only on a GPU stays there.

        :param width: needed if there are several.
        """
        label, seed = self._label(activation), parsing.whole(seed, "seed")
        records = self._counted_records()
        labels = self._labels([*(record.spec for record in records), *self.missing])
        found = [r for r in records if labels[r.spec] == label and r.spec.seed == seed]
        if width is not None:
            found = [r for r in found if r.spec.width == parsing.count(width, "width")]
        if not found:
            at = "" if width is None else f" at width {width}"
            raise HyperstripError(f"there is no run of {label} with seed {seed}{at}")
        if len(found) > 1:
            raise HyperstripError(
                f"that could be {' or '.join(record.spec.name for record in found)}. Give the "
                "width, or call compare with the settings of one of them."
            )
        return trained_model(found[0], self.folder, self.given, self.device)

    def plot(self, *, curves: bool = False, ax: "Axes | None" = None) -> "Axes":
        """Each run's accuracy as a dot, with the mean and its 95% interval over the seeds.

        Each width, and each other setting that varies, gets a panel, and the first is returned.
        With ``ax``, all share that one.

        :param curves: draw the test accuracy of each epoch instead: the mean, in a band from the
            worst seed to the best.
        """
        from hyperstrip.plotting import runs as drawing

        runs, levels = self._counted(None)
        runs = runs[runs["status"] != "missing"]
        if runs.empty:
            raise HyperstripError("there is no run to draw yet")
        if curves := parsing.flag(curves, "curves"):
            records = [*self.records, *self.from_book]
            histories = [[e["test_accuracy"] for e in records[row].history] for row in runs.index]
            runs = runs.assign(curve=histories)
        return drawing.draw_panels(runs, levels[:-1], curves, ax)


def runs_frame(records: Iterable[Record], target: float | None = None) -> pd.DataFrame:
    """As `Results.runs`, but each activation goes by its own name, whatever its options."""
    return _frame([(record.spec, _outcome(record, target)) for record in records])


def epochs_frame(records: Iterable[Record]) -> pd.DataFrame:
    """Likewise for `Results.epochs`."""
    return _frame([(record.spec, epoch) for record in records for epoch in record.history])


def _outcome(record: Record, target: float | None) -> Epoch:
    speed = {} if target is None else {"to_target": epochs_to(record, target)}
    made_on = {key: record.provenance.get(key) for key in ("device", "precision")}
    return {"status": record.status} | made_on | record.history[-1] | speed


def _frame(rows: list[tuple[RunSpec, Epoch]]) -> pd.DataFrame:
    """Where nothing was measured yet, it still has every column."""
    frame = pd.DataFrame([vars(spec) | fields for spec, fields in rows])
    options = pd.DataFrame([dict(spec.options) for spec, _ in rows])
    frame = frame.drop(columns="options", errors="ignore").join(options, rsuffix="_option")
    if "test_accuracy" in frame:
        return frame
    numbers = ["epoch", *METRICS, "validation_accuracy", "to_target"]
    texts = [name for name in (*_SETTINGS, *_ABOUT_A_RUN) if name not in frame]
    return frame.assign(**dict.fromkeys(texts, ""), **dict.fromkeys(numbers, float("nan")))


def _with_alike_tallies(records: list[Record]) -> list[Record]:
    """Older tallies part equal test rows. Where newer ones show that there are such, they go."""
    repeating = {
        r.spec.dataset for r in records if (t := r.tallies) and 0 < (t.distinct or 0) < sum(t.rows)
    }
    return [
        replace(r, tallies=None)
        if r.spec.dataset in repeating and r.tallies and not r.tallies.distinct
        else r
        for r in records
    ]


def by_seed(records: Sequence[Record], target: float | None) -> statistics.BySeed:
    """The accuracies of these runs, or their epochs to the target. Older records lack resamples."""
    groups = max(len(record.tallies.rows) if record.tallies else 0 for record in records)
    results = {}
    for record in records:
        curves = np.array([[epoch["test_accuracy"] for epoch in record.history]])
        if tallies := record.tallies:
            times_drawn = _resamples(groups)
            resampled = times_drawn @ np.transpose(tallies.right)
            resampled = resampled / (times_drawn @ tallies.rows)[:, None]
            if target is None:
                curves = np.vstack([curves[:, -1:], resampled[:, -1:]])
            elif len(tallies.right) == len(record.history):
                curves = np.vstack([curves, resampled])
        ends = curves[:, -1] if target is None else _first_reaching(curves, record, target)
        results[record.spec.seed] = pd.Series(ends)
    return statistics.BySeed(pd.DataFrame(results).T, groups)


@cache
def _resamples(groups: int) -> np.ndarray:
    """How often each group of test rows is drawn, for each resample. It is always the same."""
    return np.random.RandomState(0).multinomial(groups, [1 / groups] * groups, _RESAMPLES)


def epochs_to(record: Record, target: float) -> float:
    """When test accuracy first reaches the target, interpolated from chance at epoch 0."""
    curve = [epoch["test_accuracy"] for epoch in record.history]
    return _first_reaching(np.array([curve]), record, target).item()


def _first_reaching(curves: Floats, record: Record, target: float) -> Floats:
    """The same for each of these (curves, epochs) of a run."""
    target = parsing.share(target, "target")
    epoch, each = (curves >= target).argmax(1), np.arange(len(curves))
    before, after = np.insert(curves, 0, 1 / record.classes, 1)[each, epoch], curves[each, epoch]
    rises = (before < target) & (target <= after)
    share = np.divide(target - before, after - before, np.zeros(len(curves)), where=rises)
    return np.where(after >= target, epoch + share, record.spec.epochs + 1.0)
