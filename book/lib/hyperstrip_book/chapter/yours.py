"""What a chapter has read so far, and how the reader's own runs compare with the book's."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import pandas as pd

from hyperstrip.experiments import agreement
from hyperstrip.experiments.records import Record
from hyperstrip.experiments.results import yours_and_the_books
from hyperstrip.experiments.spec import RunSpec
from hyperstrip_book.chapter import tables

_METHOD = """
Each row's mean test accuracy stands beside the book's, at the same epoch; for a map, its count of
segments or creases does. *Identical* means that every stored digit of the same seeds repeats.
*Agrees* means that [our test](../verdicts.md#your-runs-beside-the-books)
cannot tell the row from the book's seeds, and *differs* that it can.
"""


@dataclass
class Log:
    records: dict[RunSpec, Record] = field(default_factory=dict)
    #: The runs that the chapter could have trained, and lacks.
    missing: set[RunSpec] = field(default_factory=set)
    #: The reader's small networks and maps, by their names.
    others: dict[str, agreement.Row] = field(default_factory=dict)

    def add(self, records: Iterable[Record], asked: Iterable[RunSpec] = ()) -> None:
        self.records |= {record.spec: record for record in records}
        self.missing |= set(asked) - self.records.keys()

    def clear(self) -> None:
        vars(self).update(vars(Log()))


log = Log()


def beside_the_books() -> tables.Table | None:
    """A section of the chapter, which the book's own runs leave out."""
    yours, _ = yours_and_the_books(log.records.values())
    runs = agreement.outcomes(agreement.rows_of(yours))
    others = agreement.outcomes(log.others, each_run=False)
    if runs.empty and others.empty:
        return None
    rows = pd.concat(part for part in (runs, others) if len(part)).reset_index(names="setting")
    counts = (f"**{outcome}**: {n}" for outcome, n in rows["outcome"].value_counts().items())
    shown = rows.sort_values("outcome", key=lambda outcomes: outcomes != "differs", kind="stable")
    table = tables.table(shown, dict.fromkeys(rows.select_dtypes(float), ",.6g"))
    summary = f"Of {len(rows)} rows, {'; '.join(counts)}."
    return tables.Table(f"## Your runs beside the book's\n\n{summary}\n{_METHOD}\n{table}")
