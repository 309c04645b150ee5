"""Judged comparisons. A chapter finds each by its key, as in `gaps["cone", "relu"]`."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from hyperstrip.activations import LABELS
from hyperstrip.experiments import statistics
from hyperstrip.experiments.results import CELL, Results

NOT_TESTED = "not tested"
CONES = ("cone", "parabolic-cone")


@dataclass(frozen=True)
class Gap:
    """One mean less another, with its 95% interval and its corrected test."""

    label: str  # for display alone
    runs: float
    difference: float
    low: float
    high: float
    p: float
    outcome: str  # higher, lower, undecided or pending
    equivalent: bool = False  # whether it is shown to be small
    needed: int = statistics.RUNS_NEEDED

    @property
    def higher(self) -> bool:
        return self.outcome == "higher"

    @property
    def lower(self) -> bool:
        return self.outcome == "lower"

    @property
    def undecided(self) -> bool:
        return self.outcome == "undecided"

    @property
    def points(self) -> str:
        """In points of accuracy, without its sign, for a sentence that says which way it goes."""
        return f"{round(abs(100 * self.difference), 10):.1f}"

    @property
    def epochs(self) -> str:
        """Likewise, for a gap in epochs."""
        return f"{round(abs(self.difference), 10):.1f}"

    def in_words(self, higher: str, lower: str, small: str, slightly: str) -> str:
        """Its outcome in a study's words. A gap that is shown to be small says so."""
        if self.outcome == "pending":
            return NOT_TESTED
        if self.undecided:
            return small if self.equivalent else "undecided"
        side = higher if self.higher else lower
        return slightly.format(side) if self.equivalent else side


Gaps = dict[Any, Gap]


def gaps_of(rows: pd.DataFrame, label: Callable[[Any], str] = str) -> Gaps:
    """From a table of `statistics`, by the keys of its index."""
    fields = rows[rows.columns.intersection(list(Gap.__dataclass_fields__))].to_dict("records")
    return {key: Gap(label(key), **row) for key, row in zip(rows.index, fields, strict=True)}


def welch(summary: pd.DataFrame, pairs: Mapping[Any, tuple[str, Hashable, Hashable]]) -> Gaps:
    """Welch's tests, corrected together. Each key has a label, and two of the summary's rows."""
    rows = statistics.welch_tests(summary, {label: (a, b) for label, a, b in pairs.values()})
    return dict(zip(pairs, gaps_of(rows).values(), strict=True))


def against_relu(summary: pd.DataFrame, below: float = math.inf) -> Gaps:
    """By width and activation. The claim's comparisons are corrected apart from the others.

    The claim is about the cones, at the widths below this one.
    """
    widths, names = (summary.index.get_level_values(level) for level in CELL)
    claimed, relu = names.isin(CONES) & (widths < below), names == "relu"
    found: Gaps = {}
    for chosen in (claimed, ~claimed):
        found |= gaps_of(statistics.gaps(summary[chosen | relu], "relu"), cell_label)
    return {key: found[key] for key in summary.index[~relu]}


def cell_label(cell: tuple[int, str]) -> str:
    width, name = cell
    return f"{LABELS[name]}, width {width}"


def speed_against_relu(results: Results, target: float) -> Gaps:
    """The same in epochs to the target. Two rows in which no run gets there are not compared."""
    summary = results.table(target)
    gaps, arrived = against_relu(summary), summary["best"] <= results.runs()["epochs"].max()
    for (width, name), gap in gaps.items():
        if not arrived[width, name] and not arrived.get((width, "relu")):
            gaps[width, name] = replace(gap, difference=math.nan, outcome="pending")
    return gaps


def against_wider_relu(summary: pd.DataFrame) -> Gaps:
    """Each of its cones against ReLU at the next width up, by the cone's width and name."""
    widths, names = (summary.index.unique(level) for level in CELL)
    pairs = {
        (narrow, name): (f"{narrow} {LABELS[name]}s − {wide} ReLUs", (narrow, name), (wide, "relu"))
        for narrow, wide in itertools.pairwise(sorted(widths))
        for name in CONES
        if name in names
    }
    return welch(summary, pairs)


def of_cones(gaps: Gaps, below: float = math.inf) -> list[Gap]:
    """Of the gaps by width and activation, those that the paper's claims are about."""
    return [gap for (width, name), gap in gaps.items() if name in CONES and width < below]


def distinct(gaps: Iterable[Gap]) -> list[Gap]:
    """Two gaps with one interval are one result, as when a Cone never reaches its peak."""
    found: dict[Any, Gap] = {}
    for gap in gaps:
        interval = round(gap.low, 9), round(gap.high, 9)
        found.setdefault(gap.label if math.isnan(gap.low) else interval, gap)
    return list(found.values())


def shown_beside(papers: Gaps, ours: Gaps) -> Gaps:
    """Those of the paper's gaps that we have too. They keep the tests of its whole tables."""
    return {key: gap for key, gap in papers.items() if key in ours and ours[key].label == gap.label}
