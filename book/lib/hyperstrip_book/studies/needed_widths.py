"""Do real tables need fewer strips than half-spaces? The protocol, fixed before any of its runs.

The training. Each table is split ten times into 60% for training, 20% for validation and 20% for
the test. Its columns are standardised on the training rows. A network has one hidden layer and no
dropout. On one split, all networks of a width start from the same Glorot weights and zero biases,
and all see the same batches. Adam's rate falls to zero along a cosine. For each split, the rate and
the step at which to stop are those with the best validation accuracy, and then loss. No run is left
out.

The rates. While `crowded_ends` names an end on the nonlinear tables, every activation is also
offered a rate about three times beyond it, and validation chooses again among all that were tried.

The measure is `width_ratios`. It counts only if the interval of its CONTROL lies wholly above
CONTROL_FLOOR; otherwise no verdict is given. `accuracy_gaps` gets no verdict.

The tests. A table counts as nonlinear by `nonlinear_gain`, which reads validation data alone.
CLAIMS are judged on those tables. The table is the unit: each comparison gets a t-test of its log
ratios, at 5% after Holm's correction within its claim. HYPOTHESES are judged likewise on
LARGE_TABLES: a saving there is the strip's only if Cone also needs fewer neurons than the leak. An
undecided comparison is reported with its `detectable_saving`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from statsmodels.stats.power import TTestPower

from hyperstrip.activations import LABELS
from hyperstrip.experiments import statistics
from hyperstrip_book.chapter.gaps import CONES, Gaps, gaps_of
from hyperstrip_book.studies.study import Study

ACTIVATIONS = ("relu", *CONES, "abs", "identity", "tanh", "sigmoid", "leaky-relu")
#: The leak is a control that has negative values and no strip.
OPTIONS = {"leaky-relu": {"slope": 0.3}}


@dataclass(frozen=True)
class Protocol:
    activations: tuple[str, ...] = ACTIVATIONS
    widths: tuple[int, ...] = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
    #: The rule for crowded ends added the last two.
    rates: tuple[float, ...] = (3e-3, 1e-2, 3e-2, 1e-1, 3e-1, 1.0, 3.0, 10.0, 30.0)
    splits: Sequence[int] = range(1000, 1010)  # their seeds
    batch_size: int = 128
    #: The steps after which a run may stop. The last is its length.
    stops: tuple[int, ...] = (25, 50, 100, 200, 400, 800, 1400, 2000)
    #: Where the runs are kept, without the suffix of either file.
    results: str = "results/widths_second_round"


PROTOCOL = Protocol()
TABLES = (
    *("ann_thyroid", "ionosphere", "letter", "magic", "movement_libras", "optdigits"),
    *("page_blocks", "pendigits", "phoneme", "satimage", "segmentation", "shuttle", "sonar"),
    *("spambase", "vehicle", "vowel", "wine_quality_red", "wine_quality_white"),
)
#: The gain in accuracy that makes a table nonlinear.
NONLINEAR = 0.02
#: The share of an activation's runs that may choose the lowest rate, or the highest.
FEW = 0.1
_LEVELS = 20

Pair = tuple[str, str]
CONTROL, CONTROL_FLOOR = ("identity", "relu"), 4
_LEAK: list[Pair] = [("leaky-relu", "relu"), ("cone", "leaky-relu")]
#: Each claims that the first of a pair needs fewer neurons. Abs can represent what Cone can.
CLAIMS: dict[str, list[Pair]] = {
    "half-spaces": [(cone, "relu") for cone in CONES],
    "sigmoids": [(cone, other) for cone in CONES for other in ("tanh", "sigmoid")],
    "controls": [("abs", "relu"), ("cone", "abs")],
    "leak": _LEAK,
}
HYPOTHESES: dict[str, list[Pair]] = {"large tables": [("cone", "relu")], "their leak": _LEAK}
#: The first round's nonlinear tables of over 5,000 rows.
LARGE_TABLES = ("ann_thyroid", "letter", "magic", "pendigits", "phoneme", "satimage", "shuttle")


def nonlinear_gain(runs: pd.DataFrame) -> pd.Series:
    """At the greatest width: the nonlinear activations' mean accuracy, less the identity's."""
    widest = runs[runs["width"] == runs["width"].max()]
    means = widest.pivot_table("validation_accuracy", "table", "activation")
    return means.drop(columns="identity").mean(axis=1) - means["identity"]


def end_shares(runs: pd.DataFrame, rates: Sequence[float]) -> pd.DataFrame:
    """For each activation, the shares of its runs that chose the lowest rate and the highest.

    The identity is left out: it has one best fit, which any of the rates finds.
    """
    runs = runs[runs["activation"] != "identity"]
    chose = pd.DataFrame({end: runs["rate"] == end for end in (min(rates), max(rates))})
    return chose.groupby(runs["activation"]).mean()


def crowded_ends(runs: pd.DataFrame, rates: Sequence[float]) -> list[float]:
    """Which of the lowest and the highest rate more than FEW of an activation's runs chose."""
    greatest = end_shares(runs, rates).max()
    return list(greatest.index[greatest > FEW])


def _mean_accuracies(runs: pd.DataFrame) -> pd.DataFrame:
    return runs.pivot_table("test_accuracy", ["table", "width"], "activation")


def width_ratios(runs: pd.DataFrame, pair: Pair) -> pd.Series:
    """For each table, the mean binary logarithm of the first's needed width over the second's.

    The mean is over evenly spaced levels of accuracy, between the linear classifier's best and the
    second's. A table on which the second never beats the linear classifier has no ratio.
    """
    means = _mean_accuracies(runs)
    ratios = {}
    for table in means.index.unique("table"):
        curves = means.loc[table]
        linear, best = curves["identity"].max(), curves[pair[1]].max()
        if best > linear:
            levels = np.linspace(linear, best, _LEVELS + 2)[1:-1]
            first, second = (_widths_needed(curves[name], levels) for name in pair)
            ratios[table] = np.log2(first / second).mean()
    return pd.Series(ratios, dtype=float)


def _widths_needed(accuracies: pd.Series, levels: np.ndarray) -> np.ndarray:
    """The least width that reaches each level. If none does, twice the greatest stands in."""
    widths = np.append(accuracies.index, 2 * accuracies.index.max())
    return widths[np.searchsorted(accuracies.cummax(), levels)]


def detectable_saving(ratios: pd.Series, comparisons: int) -> float:
    """The share of neurons saved that the test finds four times in five, at the tables' spread."""
    if len(ratios) < statistics.RUNS_NEEDED:
        return np.nan
    level = statistics.LEVEL / comparisons
    effect = TTestPower().solve_power(nobs=len(ratios), alpha=level, power=0.8)
    return float(1 - 2 ** -(effect * ratios.std()))


def accuracy_gaps(runs: pd.DataFrame, pair: Pair) -> pd.Series:
    """For each table, the first's accuracy less the second's, averaged over the widths."""
    means = _mean_accuracies(runs).reindex(columns=list(pair))
    return means.groupby("table").mean() @ np.array([1, -1])


def name_of(pair: Pair) -> str:
    return " against ".join(LABELS[name] for name in pair)


def claim_gaps(by_pair: Mapping[Pair, Sequence[float]], complete: bool = True) -> Gaps:
    """One claim's comparisons, from each table's own value. They are pending until `complete`."""
    named = {name_of(pair): values for pair, values in by_pair.items()}
    rows = statistics.paired(named, margin=0, needed=statistics.RUNS_NEEDED)
    rows = rows if complete else rows.assign(outcome="pending")
    return dict(zip(by_pair, gaps_of(rows).values(), strict=True))


def ratio_gaps(
    runs: pd.DataFrame, claims: dict[str, list[Pair]], complete: bool
) -> tuple[dict[Pair, pd.Series], Gaps, dict[Pair, float]]:
    """By its pair, each comparison's `width_ratios`, its test, and its `detectable_saving`."""
    ratios: dict[Pair, pd.Series] = {}
    gaps: Gaps = {}
    savings: dict[Pair, float] = {}
    for pairs in claims.values():
        ratios |= (by_pair := {pair: width_ratios(runs, pair) for pair in pairs})
        gaps |= claim_gaps(by_pair, complete)
        savings |= {pair: detectable_saving(ratios[pair], len(pairs)) for pair in pairs}
    return ratios, gaps, savings


STUDY = Study(
    "Real tables: 18 of all sizes",
    """
    We set a first round aside after reading it, for two faults. Its measure asked only who first
    reaches an accuracy that both can, and so scored a linear classifier as ReLU's equal. And its
    rates stopped at 0.1, which many runs chose. It had found no saving over ReLU, and one for Cone
    over the sigmoid; commit `d260bbe` has it. We then tried four versions of the new measure on its
    runs, and kept evenly spaced levels, since levels at an activation's own accuracies favour that
    one. A trial with ten other splits showed a saving of about 14% on the large tables. The second
    round has fresh splits of the same rows. We found afterwards that its measure is not symmetric.
    """,
)
