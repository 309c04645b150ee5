"""Tables 5 to 7 on a VGG-16. The protocol, fixed before any of its runs.

It follows the related notebook that Deviations cites: whole images squeezed to 160 x 160, global
average pooling, batches of 16 and no dropout. It leaves out that notebook's augmentation, so that
the features can be computed once. The notebook divides the images by 255, which these weights do
not survive, so one number is fitted in its place: the divisor of the normalised images.

The fit. A trial trains ReLU at width 64 from five seeds, and reads their mean accuracy on a tenth
of the training set that is held out. The test accuracies in its records play no part. The first
trial that comes within NEAR_ENOUGH of the paper's mean gives the divisor; `next_divisor` chooses
each trial.

The predictions. With that divisor, the twelve rows run from FRESH_SEEDS, and all but the fitted one
are predictions. A mean is met if it lies within MARGIN of the paper's, and missed if the 95%
interval of their gap, by Welch's method, lies wholly outside that margin; otherwise it is open. A
deviation is met if an F-test at 5% cannot tell it from the paper's. Neither is corrected for the
number of rows, since a correction would make it easier to meet them. A miss cannot refute the guess
of a VGG-19, whose weights are others.

The verdicts. The claims are judged as on the ResNet-18, by `gaps.against_relu` at widths 10 and
32 and by `gaps.against_wider_relu`, once with the fitted divisor and once with none.

The controls, at width 10 and with both divisors, are tested as in `study`:

strip: it helps if a cone beats the identity, and gains nothing if the identity beats the cone or
comes within MARGIN of it.

causes: the negative values are a cause if the identity, or the leak, beats ReLU, and the slope is
one if the doubled ReLU does. One is enough alone if it comes within MARGIN of Cone, or beats it.

dropout: the lead depends on it if it differs between the runs with and without.

few epochs: `leads` are read again after FEW_EPOCHS, which make about as many steps as 30 epochs of
100. A run's first epochs do not depend on its length, so they need no runs of their own.
"""

import math
from collections.abc import Mapping
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from hyperstrip.activations import LABELS
from hyperstrip.experiments import statistics
from hyperstrip.experiments.records import Record, find_records
from hyperstrip.experiments.spec import RunSpec, grid
from hyperstrip.models import IMAGENETTE_RECIPE
from hyperstrip.support.files import BOOK_DATA
from hyperstrip_book.chapter.gaps import CONES, NOT_TESTED, cell_label
from hyperstrip_book.studies.resnet_controls import FRESH_SEEDS
from hyperstrip_book.studies.study import MARGIN, Family, Study, lead_less_lead, pairs, run

FEW_EPOCHS = 5
#: The paper's mean for ReLU at width 64, and how near a trial must come.
GOAL, NEAR_ENOUGH = 0.852, 0.005
#: From the linear probe: a first guess, and how accuracy falls with the logarithm of the divisor.
_FIRST_DIVISOR, _PROBES_SLOPE = 6.0, -0.11
#: The divisors that were tried, in order. The last came near enough, and so is the fitted one.
TRIALS: tuple[float, ...] = (_FIRST_DIVISOR, 11.6, 14.7, 13.5)
FITTED = TRIALS[-1]
#: The row that the fit used, by its width and activation.
FITTED_ROW = 64, "relu"
#: The two kinds of images, and their divisors.
DIVISORS = {"faint": FITTED, "ordinary": 1}


def _settings(divisor: float) -> dict[str, Any]:
    return IMAGENETTE_RECIPE | {"backbone": "vgg16", "image_scale": 1 / divisor}


def trial(divisor: float) -> list[RunSpec]:
    return grid("imagenette", ["relu"], [64], validation_fraction=0.1, **_settings(divisor))


def held_out_accuracy(divisor: float) -> float:
    """That of the book's trial."""
    records = find_records(BOOK_DATA / "runs", trial(divisor))
    return fmean(record.history[-1]["validation_accuracy"] for record in records)


def next_divisor(accuracies: Mapping[float, float]) -> float:
    """From the held-out accuracies so far, by their divisors. One that is near enough stays.

    It follows the line through the two trials nearest the goal, against the divisor's logarithm.
    """
    if not accuracies:
        return _FIRST_DIVISOR
    nearest, *others = sorted(accuracies, key=lambda divisor: abs(accuracies[divisor] - GOAL))
    miss, slope = accuracies[nearest] - GOAL, _PROBES_SLOPE
    if abs(miss) <= NEAR_ENOUGH:
        return nearest
    if others:
        slope = (accuracies[others[0]] - accuracies[nearest]) / math.log(others[0] / nearest)
    return round(nearest * math.exp(-miss / slope), 1)


def tables(divisor: float) -> list[RunSpec]:
    return grid("imagenette", seeds=FRESH_SEEDS, **_settings(divisor))


def predictions(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    """Our mean less the paper's, and whether the `mean` and the `deviation` are met.

    Both are in the shape of `Results.table`. Each row that the paper has gets one, but the fitted.
    """
    theirs = theirs.dropna().drop(FITTED_ROW, errors="ignore")
    ours = ours.reindex(theirs.index)
    both = pd.concat({"ours": ours, "paper": theirs})
    compared = {cell_label(key): (("ours", *key), ("paper", *key)) for key in theirs.index}
    rows = statistics.welch_tests(both, compared).reset_index(names="label").set_axis(theirs.index)
    untested = rows["outcome"] == "pending"
    near = rows["difference"].abs() <= MARGIN
    far = (rows["low"] > MARGIN) | (rows["high"] < -MARGIN)
    share_below = stats.f.cdf(
        (ours["std"] / theirs["std"]) ** 2, ours["runs"] - 1, theirs["runs"] - 1
    )
    alike = 2 * np.minimum(share_below, 1 - share_below) >= statistics.LEVEL
    return rows.assign(
        mean=np.select([untested, near, far], [NOT_TESTED, "met", "missed"], "open"),
        deviation=np.select([untested, alike], [NOT_TESTED, "met"], "missed"),
    )


def early_accuracy(record: Record) -> float:
    """The test accuracy after FEW_EPOCHS, or where a diverged run stopped."""
    return record.history[:FEW_EPOCHS][-1]["test_accuracy"]


def _controls(divisor: float) -> dict[str, Family]:
    layer = partial(run, "imagenette", **_settings(divisor))
    causes = ("identity", "steep-leak", "doubled-relu")
    return {
        "leads": pairs(layer, *((name, "relu") for name in CONES)),
        "strip": pairs(layer, *((name, "identity") for name in CONES)),
        "causes": pairs(layer, *((c, "relu") for c in causes), *(("cone", c) for c in causes)),
        "dropout": {
            (name, "dropout"): lead_less_lead(
                f"{LABELS[name]}'s lead with dropout − without",
                name,
                partial(layer, dropout=0.5),
                layer,
            )
            for name in CONES
        },
    }


def _trials_and_tables() -> list[RunSpec]:
    return [
        spec for runs in (*map(trial, TRIALS), *map(tables, DIVISORS.values())) for spec in runs
    ]


STUDY = Study(
    "Imagenette: Tables 5 to 7 on the VGG-16, and their controls",
    """
    We fixed it after all of the ResNet's runs, and before any activation ran on the VGG. We had
    seen a linear probe on 500 validation images, which scored 94%, 89%, 80%, 64% and 36% with the
    images divided by 1, 4.4, 10, 25 and 255. That gave the fit its first guess. Three things came
    after the runs: the control that guesses one mean for every row, the share of ReLU's inputs
    that are negative, and the reading of the runs with dropout after five epochs.
    """,
    {
        (kind, question): family
        for kind, divisor in DIVISORS.items()
        for question, family in _controls(divisor).items()
    },
    FRESH_SEEDS,
    _trials_and_tables,
)
