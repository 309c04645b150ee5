"""The comparisons that the Cone paper's claims are about, and the book's rule for a verdict."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np
import pandas as pd

from hyperstrip.activations import LABELS
from hyperstrip.experiments import statistics
from hyperstrip.experiments.records import Record
from hyperstrip.experiments.results import CELL, Results, epochs_to
from hyperstrip.experiments.statistics import welch_tests
from hyperstrip_book import declared
from hyperstrip_book.chapter.tables import NOT_TESTED

CONES = ("cone", "parabolic-cone")
#: The seeds that it takes to say what is usual, and to say that training does not find something.
SEEDS_FOR_USUAL, SEEDS_FOR_NEVER = statistics.RUNS_NEEDED, 100


def against_relu(summary: pd.DataFrame, below: float = math.inf) -> pd.DataFrame:
    """As `Results.gaps`, but the claim's comparisons are corrected apart from the others.

    The claim is about the cones, at the widths below this one.
    """
    widths, names = (summary.index.get_level_values(level) for level in CELL)
    claimed, relu = names.isin(CONES) & (widths < below), names == "relu"
    parts = [statistics.gaps(summary[chosen | relu], "relu") for chosen in (claimed, ~claimed)]
    return pd.concat([part for part in parts if len(part)] or parts).loc[summary.index[~relu]]


def speed_against_relu(results: Results, target: float) -> pd.DataFrame:
    """The same in epochs to the target. Two rows in which no run gets there are not compared."""
    summary = results.table(target)
    gaps, arrived = against_relu(summary), summary["best"] <= results.runs()["epochs"].max()
    for width, name in gaps.index:
        if not arrived[width, name] and not arrived.get((width, "relu")):
            gaps.loc[(width, name), ["difference", "low", "high"]] = np.nan
            gaps.loc[(width, name), "outcome"] = "pending"
    return gaps


def against_wider_relu(summary: pd.DataFrame, widths: Iterable[int]) -> pd.DataFrame:
    """Each cone against ReLU at the next width up."""
    pairs = {
        f"{narrow} {LABELS[name]}s − {wide} ReLUs": ((narrow, name), (wide, "relu"))
        for narrow, wide in itertools.pairwise(sorted(widths))
        for name in CONES
    }
    return welch_tests(summary, pairs)


def cone_outcomes(gaps: pd.DataFrame) -> pd.Series:
    """Of the outcomes of `Results.gaps`, those that the paper's claims are about."""
    return gaps.loc[gaps.index.isin(CONES, level="activation"), "outcome"]


def distinct_outcomes(rows: pd.DataFrame) -> pd.Series:
    """Two rows with one interval are one result, as when a Cone never reaches its peak."""
    figures = rows[["difference", "low", "high"]].round(9)
    return rows.loc[~figures.duplicated() | figures["low"].isna(), "outcome"]


def verdict(outcomes: Iterable[str], claimed: str = "higher", same_setup: bool = True) -> str:
    """The book's one rule. `outcomes` are those of the comparisons that a claim is about.

    Without the paper's own data and network, a result against the claim speaks only of ours.
    """
    found = set(outcomes)
    if not found or "pending" in found:
        return NOT_TESTED
    if found <= {"undecided"}:
        return "inconclusive"
    if claimed in found:
        return "replicated" if found == {claimed} else "partly replicated"
    return "not replicated" if same_setup else "not in our setup"


def exact_verdict(*checks: object, tested: bool = True) -> str:
    """The same rule for checks that are true or false, with no sampling error to test."""
    return verdict("higher" if check else "lower" for check in checks) if tested else NOT_TESTED


def judge(
    family: declared.Family,
    records: Iterable[Record],
    seeds: Sequence[int],
    measure: Callable[[Record], float] = attrgetter("accuracy"),
) -> pd.DataFrame:
    """A seed counts once it has all the runs of a comparison, which is pending until all do."""
    scores = {record.spec: measure(record) for record in records}
    differences: dict[str, list[float]] = {label: [] for label in family}
    for label, contrast in family.items():
        for seed in seeds:
            weights = {replace(run, seed=seed): weight for run, weight in contrast.items()}
            if weights.keys() <= scores.keys():
                differences[label].append(sum(scores[run] * w for run, w in weights.items()))
    needed = max(len(seeds), statistics.RUNS_NEEDED)
    return statistics.paired(differences, declared.MARGIN, needed).assign(needed=needed)


def beats_trained_relu(rows: pd.DataFrame, name: str) -> str:
    """Yes, no or undecided, by the rule of `declared.cifar10_fourth_corner`.

    `rows` are the judged comparisons of its family "well-trained ReLU".
    """
    at_each_rate = [
        rows[rows.index.str.startswith(f"{LABELS[name]} at {rate} ")]
        for rate in declared.CIFAR10_RATES
    ]
    if any((gaps["outcome"] == "pending").any() for gaps in at_each_rate):
        return NOT_TESTED
    if any((gaps["outcome"] == "higher").all() for gaps in at_each_rate):
        return "yes"
    if all(((gaps["outcome"] == "lower") | gaps["equivalent"]).any() for gaps in at_each_rate):
        return "no"
    return "undecided"


def epochs_needed(record: Record) -> float:
    return epochs_to(record, declared.TARGET)
