"""The second round on real tables, fixed before any of its runs. It is to give the verdicts.

The first round's measure scores a linear classifier as ReLU's equal, and its rates stop too low.
The tables, the training and the rule for a nonlinear table stay as in `width_protocol`. The splits
are fresh, and a leak of 0.3 joins as a control that has negative values and no strip.

Seen by then: all of the first round, and four versions of `width_ratios` on its runs. They differ
in how the levels are spaced, and in whether widths are interpolated. Levels at the second
activation's own accuracies favour it, so these are evenly spaced. An exploratory trial on ten other
splits saw a saving of about 14% on LARGE_TABLES, which the leak matched. Those are the same rows as
this round's, so meeting that hypothesis again is no independent test.

The rates. While `crowded_ends` names an end on the nonlinear tables, every activation is also
offered a rate about three times beyond it, and validation chooses again among all that were tried.

The measure is `width_ratios`. It counts only if the interval of its CONTROL lies wholly above
CONTROL_FLOOR; otherwise no verdict is given. CLAIMS are judged as in the first round, on the
nonlinear tables. HYPOTHESES are judged likewise on LARGE_TABLES: a saving there is the strip's only
if Cone also needs fewer neurons than the leak. An undecided comparison is reported with its
`detectable_saving`.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from statsmodels.stats.power import TTestPower

from hyperstrip_book import width_protocol
from hyperstrip_book.width_protocol import ACTIVATIONS, Pair, Protocol

PROTOCOL = Protocol(
    name="widths_second_round",
    activations=(*ACTIVATIONS, "leaky-relu"),
    rates=(3e-3, 1e-2, 3e-2, 1e-1, 3e-1, 1.0, 3.0),
    splits=range(1000, 1010),
)
CONTROL, CONTROL_FLOOR = ("identity", "relu"), 4
_LEAK: list[Pair] = [("leaky-relu", "relu"), ("cone", "leaky-relu")]
CLAIMS = width_protocol.CLAIMS | {"leak": _LEAK}
HYPOTHESES: dict[str, list[Pair]] = {"large tables": [("cone", "relu")], "their leak": _LEAK}
#: The first round's nonlinear tables of over 5,000 rows.
LARGE_TABLES = ("ann_thyroid", "letter", "magic", "pendigits", "phoneme", "satimage", "shuttle")
#: The share of an activation's runs that may choose the lowest rate, or the highest.
FEW = 0.1
_LEVELS = 20


def crowded_ends(runs: pd.DataFrame, rates: Sequence[float]) -> list[float]:
    """Which of the lowest and the highest rate more than FEW of an activation's runs chose.

    The identity is left out: it has one best fit, which any of the rates finds.
    """
    runs = runs[runs["activation"] != "identity"]
    shares = {
        end: (runs["rate"] == end).groupby(runs["activation"]).mean()
        for end in (min(rates), max(rates))
    }
    return [end for end, share in shares.items() if share.max() > FEW]


def width_ratios(runs: pd.DataFrame, pair: Pair) -> pd.Series:
    """For each table, the mean binary logarithm of the first's needed width over the second's.

    The mean is over evenly spaced levels of accuracy, between the linear classifier's best and the
    second's. A table on which the second never beats the linear classifier has no ratio.
    """
    means = runs.pivot_table("test_accuracy", ["table", "width"], "activation")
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
    effect = TTestPower().solve_power(nobs=len(ratios), alpha=0.05 / comparisons, power=0.8)
    return float(1 - 2 ** -(effect * ratios.std()))
