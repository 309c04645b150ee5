"""From summaries of seeds to differences and their intervals.

Welch's test needs only means, deviations and counts, so the paper's rows get it too.
"""

from collections.abc import Container, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.multitest import multipletests

RUNS_NEEDED = 5
LEVEL = 0.05
_COLUMNS = ["runs", "difference", "low", "high", "p"]
_NO_SPREAD = 1e-12  # of accuracies or epochs: what rounding leaves of equal differences


def welch_tests(
    summary: pd.DataFrame, pairs: Mapping[str, tuple[Hashable, Hashable]]
) -> pd.DataFrame:
    """For each named pair of the summary's rows, the first's mean less the second's.

    The 95% interval is Welch's, for that pair alone. The p-value is Holm-corrected over all
    the pairs, and decides the outcome: higher, lower or undecided. A pair with too few runs
    is pending, has no p, and still counts in the correction.
    """
    rows = [_welch(*(summary.reindex([key]).iloc[0] for key in pair)) for pair in pairs.values()]
    frame = pd.DataFrame(rows, list(pairs), _COLUMNS, dtype=float)
    return _judge(frame, RUNS_NEEDED)


class BySeed(NamedTuple):
    """One activation's results, in a row for each seed.

    Column 0 holds the result on the test set. Any others hold it on resamples of that set's
    `groups` of rows, which are the same resamples for every run.
    """

    results: pd.DataFrame
    groups: int = 0


def gaps(
    summary: pd.DataFrame,
    against: str,
    by_seed: Mapping[Any, BySeed] | None = None,
    unfinished: Container[Any] = (),
) -> pd.DataFrame:
    """Each activation, the last level of the index, against one with the same settings.

    Two rows are paired if `by_seed` holds the results of both. `unfinished` rows are pending.
    """
    keys, seeds, rows = [key for key in summary.index if key[-1] != against], by_seed or {}, []
    for key in keys:
        base = (*key[:-1], against)
        if key in seeds and base in seeds:
            rows.append(paired_gap(seeds[key], seeds[base]))
        else:
            rows.append((*_welch(*(summary.reindex([row]).iloc[0] for row in (key, base))), False))
    frame = pd.DataFrame(rows, columns=[*_COLUMNS, "covers"], dtype=float)
    covers = frame.pop("covers").map({0: "seeds alone", 1: "seeds and test rows"})
    needed = [np.inf if key in unfinished else RUNS_NEEDED for key in keys]
    frame = _judge(frame, needed).assign(covers=covers)
    frame = frame.set_axis(pd.MultiIndex.from_tuples(keys, names=summary.index.names))
    return frame.fillna({"runs": 0}).astype({"runs": int})


def paired_gap(first: BySeed, second: BySeed) -> tuple[float, ...]:
    """The runs, their mean, its interval, its p-value, and whether those allow for the test rows.

    All seeds share those rows, so more seeds cannot average their luck away. The resamples measure
    it, and its variance is added to that of the seeds.
    """
    differences = (first.results - second.results).dropna(subset=0).to_numpy(float)
    whole, resampled, groups = differences[:, 0], differences[:, 1:], first.groups
    seeds, has_rows = len(whole), groups > 1 and not np.isnan(resampled).any()
    if seeds < 2 or not has_rows:
        return *_student(whole, 0)[:-1], has_rows
    of_seeds = whole.var(ddof=1) / seeds
    # From one resample to the next, two different seeds move together only because of the rows.
    together = np.cov(resampled)[~np.eye(seeds, dtype=bool)].mean()
    of_rows = max(0.0, together * groups / (groups - 1))
    if (error := np.sqrt(of_seeds + of_rows)) < _NO_SPREAD:
        return seeds, whole.mean(), np.nan, np.nan, np.nan, True
    freedom = error**4 / (of_seeds**2 / (seeds - 1) + of_rows**2 / (groups - 1))  # Satterthwaite's
    p = 2 * stats.t.sf(abs(whole.mean()) / error, freedom)
    return seeds, whole.mean(), *stats.t.interval(1 - LEVEL, freedom, whole.mean(), error), p, True


def paired(differences: Mapping[str, Sequence[float]], margin: float, needed: int) -> pd.DataFrame:
    """The same from each seed's own difference, by Student's test.

    `equivalent` says whether two one-sided tests, corrected likewise, put it within the margin.
    """
    rows = [_student(np.array(sample, float), margin) for sample in differences.values()]
    columns = [*_COLUMNS, "p_margin"]
    frame = _judge(pd.DataFrame(rows, list(differences), columns, dtype=float), needed)
    return frame.assign(equivalent=holm(frame["p_margin"].mask(frame["runs"] < needed)) < LEVEL)


def _student(sample: np.ndarray, margin: float) -> tuple[float, ...]:
    count, mean = len(sample), sample.mean() if len(sample) else np.nan
    if count < 2 or np.ptp(sample) < _NO_SPREAD:  # with no spread, only identical runs say anything
        return count, mean, np.nan, np.nan, np.nan, np.nan if sample.any() else 0
    test = stats.ttest_1samp(sample, 0)
    sides = ((-margin, "greater"), (margin, "less"))
    within = max(stats.ttest_1samp(sample, end, alternative=side).pvalue for end, side in sides)
    return count, mean, *test.confidence_interval(1 - LEVEL), test.pvalue, within


def holm(p: pd.Series) -> np.ndarray:
    return multipletests(p.fillna(1), method="holm")[1] if len(p) else np.array([])


def _judge(frame: pd.DataFrame, needed: int | list[float]) -> pd.DataFrame:
    pending = ~(frame["runs"] >= needed)
    frame["p"] = np.where(pending, np.nan, holm(frame["p"].mask(pending)))
    cases = [pending, frame["p"] >= LEVEL, frame["difference"] > 0]
    return frame.assign(outcome=np.select(cases, ["pending", "undecided", "higher"], "lower"))


def _welch(a: pd.Series, b: pd.Series) -> tuple[float, ...]:
    runs, difference = np.minimum(a["runs"], b["runs"]), a["mean"] - b["mean"]
    shares = np.array([row["std"] ** 2 / row["runs"] for row in (a, b)])
    if not shares.sum() > 0:  # a single run, or no spread from which to judge a difference
        return runs, difference, np.nan, np.nan, np.nan
    freedom = shares.sum() ** 2 / (shares**2 / [a["runs"] - 1, b["runs"] - 1]).sum()
    distribution = stats.t(freedom, difference, np.sqrt(shares.sum()))
    moments = (row[name] for row in (a, b) for name in ("mean", "std", "runs"))
    p = stats.ttest_ind_from_stats(*moments, equal_var=False).pvalue
    return runs, difference, *distribution.interval(1 - LEVEL), p
