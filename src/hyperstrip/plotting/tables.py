"""Tables as Markdown, which the book's theme styles and nbval compares as text."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from hyperstrip.activations import BENCHMARKED, LABELS
from hyperstrip.experiments.tables import STATISTICS


@dataclass(frozen=True, repr=False)
class Table:
    text: str

    def __repr__(self) -> str:
        return self.text

    def _repr_markdown_(self) -> str:
        return self.text


def table(
    rows: Any, formats: Mapping[str, str] | None = None, markdown: Collection[str] = ()
) -> Table:
    """Rows that pandas can read, without their index. Cells stay text, but for `markdown`'s."""
    frame = pd.DataFrame(rows)

    def cell(value: Any, column: str) -> str:
        if pd.isna(value):
            return "–"
        text = format(value, (formats or {}).get(column, ""))
        return text if column in markdown else _escape(text)

    lines = [map(_escape, frame.columns), [":--"] * len(frame.columns)]
    lines += [map(cell, row, frame.columns) for row in frame.astype(object).to_numpy()]
    return Table("\n".join(f"| {' | '.join(line)} |" for line in lines))


def _escape(text: Any) -> str:
    return re.sub(r"([\\`*_{}\[\]<>|$&~:@])", r"\\\1", " ".join(str(text).split()))


def ours_beside_theirs(summary: pd.DataFrame, printed: pd.DataFrame, width: int) -> Table:
    """One of the paper's tables, with our row over its row for each activation."""
    theirs = printed[printed["width"] == width].set_index("activation")
    ours = summary.reindex([(width, name) for name in BENCHMARKED]).fillna({"runs": 0})
    rows = []
    for name, (_, row) in zip(BENCHMARKED, ours.iterrows(), strict=True):
        figures = row[STATISTICS].dropna().map("{:.4f}".format).to_dict()
        rows.append(
            {"activation": LABELS[name], "from": "ours", "runs": int(row["runs"])} | figures
        )
        if name in theirs.index:
            figures = theirs.loc[name, STATISTICS].to_dict()
            rows.append({"activation": "", "from": "paper", "runs": 5} | figures)
    return table(pd.DataFrame(rows, columns=["activation", "from", "runs", *STATISTICS]))


def interval(row: pd.Series, unit: float = 100) -> str:
    """A row of `compare`, such as '+6.9 (+5.0 to +8.8)'; by default in points of accuracy."""
    if pd.isna(row["difference"]):
        return "no runs yet"
    difference, low, high = (f"{unit * row[key]:+.1f}" for key in ("difference", "low", "high"))
    text = (
        f"{difference} (no interval)" if pd.isna(row["low"]) else f"{difference} ({low} to {high})"
    )
    return text.replace("-", "−")


def comparisons(sources: Mapping[str, pd.DataFrame], unit: float = 100) -> Table:
    """The results of `compare`, side by side: each difference, its interval and its outcome."""

    def described(row: pd.Series) -> str:
        if pd.isna(row["difference"]):
            return interval(row)
        if row["outcome"] == "pending":
            return f"{interval(row, unit)}, pending: {row['runs']:.0f} of 5 runs"
        p = "p < 0.001" if row["p"] < 0.001 else f"p = {row['p']:.3f}"
        return f"{interval(row, unit)}, {row['outcome']}, {p}"

    columns = {name: rows.apply(described, axis=1) for name, rows in sources.items()}
    return table(pd.DataFrame(columns).reset_index(names="comparison"))
