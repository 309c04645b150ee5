"""Do real tables need fewer strips than half-spaces? The protocol, fixed before any of its runs.

Each table is split five times into 60% for training, 20% for validation and 20% for the test. Its
columns are standardised on the training rows. A network has one hidden layer and no dropout. On one
split, all networks of a width start from the same Glorot weights and zero biases, and all see the
same batches. Adam's rate falls to zero along a cosine. For each split, the rate and the step at
which to stop are those with the best validation accuracy, and then loss. No run is left out.

A table counts as nonlinear by `nonlinear_gain`, which reads validation data alone. The verdicts
rest on those tables, and on `width_ratios`. The table is the unit: each comparison gets a t-test of
its log ratios, at 5% after Holm's correction within its claim. `accuracy_gaps` gets no verdict.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hyperstrip.activations import LABELS
from hyperstrip.experiments import statistics

ACTIVATIONS = ("relu", "cone", "parabolic-cone", "abs", "identity", "tanh", "sigmoid")
OPTIONS = {"leaky-relu": {"slope": 0.3}}


@dataclass(frozen=True)
class Protocol:
    name: str = "widths"  # of the files that hold its runs
    activations: tuple[str, ...] = ACTIVATIONS
    widths: tuple[int, ...] = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
    rates: tuple[float, ...] = (3e-3, 1e-2, 3e-2, 1e-1)
    splits: Sequence[int] = range(5)  # their seeds
    batch_size: int = 128
    #: The steps after which a run may stop. The last is its length.
    stops: tuple[int, ...] = (25, 50, 100, 200, 400, 800, 1400, 2000)


PROTOCOL = Protocol()
#: In accuracy: the gain that makes a table nonlinear, and how near to the best a width must come.
NONLINEAR, NEAR = 0.02, 0.01
Pair = tuple[str, str]
_CONES = ("cone", "parabolic-cone")
#: Each claims that the first of a pair needs fewer neurons. Abs can represent what Cone can.
CLAIMS: dict[str, list[Pair]] = {
    "half-spaces": [(cone, "relu") for cone in _CONES],
    "sigmoids": [(cone, other) for cone in _CONES for other in ("tanh", "sigmoid")],
    "controls": [("abs", "relu"), ("cone", "abs")],
}


def nonlinear_gain(runs: pd.DataFrame) -> pd.Series:
    """At the greatest width: the nonlinear activations' mean accuracy, less the identity's."""
    widest = runs[runs["width"] == runs["width"].max()]
    means = widest.pivot_table("validation_accuracy", "table", "activation")
    return means.drop(columns="identity").mean(axis=1) - means["identity"]


def _mean_accuracies(runs: pd.DataFrame) -> pd.DataFrame:
    return runs.pivot_table("test_accuracy", ["table", "width"], "activation")


def widths_needed(runs: pd.DataFrame, pair: Pair) -> pd.DataFrame:
    """For each table, the least width at which each of the two comes NEAR a best that both reach.

    That is the lower of their two best mean test accuracies.
    """
    means = _mean_accuracies(runs)[list(pair)]
    goal = means.groupby("table").transform("max").min(axis=1) - NEAR
    reached = means.sub(goal, axis=0).round(9) >= 0
    return reached.groupby("table").idxmax().map(lambda key: key[1])


def width_ratios(runs: pd.DataFrame, pair: Pair) -> pd.Series:
    """For each table, the binary logarithm of the first's needed width over the second's."""
    return np.log2(widths_needed(runs, pair)) @ np.array([1, -1])


def accuracy_gaps(runs: pd.DataFrame, pair: Pair) -> pd.Series:
    """For each table, the first's accuracy less the second's, averaged over the widths."""
    return _mean_accuracies(runs)[list(pair)].groupby("table").mean() @ np.array([1, -1])


def name_of(pair: Pair) -> str:
    return " against ".join(LABELS[name] for name in pair)


def judge(by_pair: dict[Pair, Sequence[float]], complete: bool = True) -> pd.DataFrame:
    """One claim's comparisons, from each table's own value. They are pending until `complete`."""
    named = {name_of(pair): values for pair, values in by_pair.items()}
    rows = statistics.paired(named, margin=0, needed=statistics.RUNS_NEEDED)
    return rows if complete else rows.assign(outcome="pending")
