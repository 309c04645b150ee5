"""Whether a user's runs are what the book's runs would lead one to expect."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from hyperstrip.experiments import statistics
from hyperstrip.experiments.records import Record, read_record, record_path
from hyperstrip.experiments.spec import PROTOCOL, RunSpec
from hyperstrip.support.files import BOOK_DATA

NO_SUCH_RUNS = "the book has no such runs"
#: Seeds that happen to end alike must not make the least gap in accuracy a difference.
_LEAST_SPREAD = 0.001


class Row(NamedTuple):
    """The accuracies of one setting, by their seeds."""

    yours: Mapping[int, float]
    books: Mapping[int, float]
    #: Whether each of yours repeats the book's run of its seed, in every digit.
    identical: bool


def rows_of(records: Iterable[Record]) -> dict[str, Row]:
    """Each setting beside the book's at the same epoch. A run's first epochs ignore its length."""
    by_setting: dict[RunSpec, list[Record]] = defaultdict(list)
    for record in records:
        if record.spec.dataset in PROTOCOL:
            by_setting[replace(record.spec, seed=0)].append(record)
    rows = {}
    for spec, yours in by_setting.items():
        books = {r.spec.seed: r.history[: spec.epochs] for r in _books_runs(spec)}
        rows[f"{spec.folder}/{spec.name.replace('_seed=0', '')}"] = Row(
            {record.spec.seed: record.accuracy for record in yours},
            {seed: history[-1]["test_accuracy"] for seed, history in books.items()},
            all(record.history == books.get(record.spec.seed) for record in yours),
        )
    return rows


def _books_runs(spec: RunSpec) -> list[Record]:
    whole = replace(spec, epochs=max(spec.epochs, PROTOCOL[spec.dataset]["epochs"]))
    path = record_path(BOOK_DATA / "runs", whole)
    any_seed = re.escape(path.name).replace("_seed=0", r"_seed=\d+")
    return [read_record(p) for p in sorted(path.parent.iterdir()) if re.fullmatch(any_seed, p.name)]


def outcomes(rows: Mapping[str, Row], each_run: bool = True) -> pd.DataFrame:
    """Identical, agrees or differs, at 5% after Holm's correction for the number of rows.

    :param each_run: also test each run alone. That needs seeds which scatter about one value.
    """
    columns = ["runs", "yours", "the book's, same seeds", "the book's, all seeds"]
    frame = pd.DataFrame(map(_means, rows.values()), list(rows), columns)
    tested = {name: row for name, row in rows.items() if row.books and not row.identical}
    p = statistics.holm(pd.Series([_p_value(row, each_run) for row in tested.values()]))
    found = {name: "identical" for name, row in rows.items() if row.identical}
    found |= zip(tested, np.where(p < statistics.LEVEL, "differs", "agrees").tolist(), strict=True)
    return frame.assign(outcome=[found.get(name, NO_SUCH_RUNS) for name in rows])


def _means(row: Row) -> tuple[float, ...]:
    same_seeds = [row.books.get(seed, np.nan) for seed in row.yours]
    sides = row.yours.values(), same_seeds, row.books.values() or [np.nan]
    return len(row.yours), *map(fmean, sides)


def _p_value(row: Row, each_run: bool) -> float:
    """Student's test of the two means, and of the run that lies farthest from the book's.

    One spoilt run widens the spread that its mean is judged by, so the first alone would miss it.
    """
    yours, books = (np.array(list(side.values())) for side in (row.yours, row.books))
    p_values = [_student(yours, books)]
    if each_run and len(yours) > 1:
        p_values.append(len(yours) * min(_student(run[None], books) for run in yours))
    return min(1.0, len(p_values) * min(p_values))


def _student(yours: np.ndarray, books: np.ndarray) -> float:
    freedom = max(len(yours) + len(books) - 2, 1)
    spread = np.sqrt(sum(len(side) * side.var() for side in (yours, books)) / freedom)
    error = max(spread, _LEAST_SPREAD) * np.sqrt(1 / len(yours) + 1 / len(books))
    return 2 * stats.t.sf(abs(yours.mean() - books.mean()) / error, freedom)
