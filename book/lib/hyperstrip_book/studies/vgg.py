"""Tables 5 to 7 on a VGG-16. The protocol, fixed before any of its runs.

It follows the related notebook that Deviations cites: whole images squeezed to 160 x 160, global
average pooling, batches of 16 and no dropout. It leaves out that notebook's augmentation, so that
the features can be computed once. The notebook divides the images by 255, which these weights do
not survive, so one number is fitted in its place: the divisor of the normalised images.

Seen by then: all of the ResNet-18's runs, and a linear probe on 500 validation images, which gave
94%, 89%, 80%, 64% and 36% with the divisors 1, 4.4, 10, 25 and 255. No activation had been tried.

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

The verdicts. The claims are judged as on the ResNet-18, by `verdicts.against_relu` at widths 10 and
32 and by `verdicts.against_wider_relu`, once with the fitted divisor and once with none.

The controls, at width 10 and with both divisors, are tested as in `declared`:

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
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from hyperstrip.activations import LABELS
from hyperstrip.experiments import statistics
from hyperstrip.experiments.records import Record
from hyperstrip.experiments.spec import RunSpec, grid
from hyperstrip_book.chapter.tables import NOT_TESTED
from hyperstrip_book.chapter.verdicts import CONES
from hyperstrip_book.declared import FRESH_SEEDS, MARGIN, Family

SETTINGS: dict[str, Any] = {"backbone": "vgg16", "batch_size": 16, "dropout": 0}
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


def trial(divisor: float) -> list[RunSpec]:
    scale = 1 / divisor
    return grid(
        "imagenette", ["relu"], [64], image_scale=scale, validation_fraction=0.1, **SETTINGS
    )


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
    return grid("imagenette", seeds=FRESH_SEEDS, image_scale=1 / divisor, **SETTINGS)


def predictions(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    """Our mean less the paper's, and whether the `mean` and the `deviation` are met.

    Both are in the shape of `Results.table`. Each row that the paper has gets one, but the fitted.
    """
    theirs = theirs.dropna().drop(FITTED_ROW, errors="ignore")
    ours = ours.reindex(theirs.index)
    both = pd.concat({"ours": ours, "paper": theirs})
    pairs = {str(key): (("ours", *key), ("paper", *key)) for key in theirs.index}
    rows = statistics.welch_tests(both, pairs).set_axis(theirs.index)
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


def controls(divisor: float) -> dict[str, Family]:
    def run(name: str, **options: float) -> RunSpec:
        return RunSpec("imagenette", name, 10, 0, options, image_scale=1 / divisor, **SETTINGS)

    relu, cone, identity = run("relu"), run("cone"), run("identity")
    causes = {
        "Identity": identity,
        "Leaky ReLU, slope 0.3": run("leaky-relu", slope=0.3),
        "2 × ReLU": run("relu", gain=2),
    }
    leads = {LABELS[name]: {run(name): 1, relu: -1} for name in CONES}
    dropped = {
        label: {replace(spec, dropout=0.5): sign for spec, sign in lead.items()}
        for label, lead in leads.items()
    }
    return {
        "leads": {f"{label} − ReLU": lead for label, lead in leads.items()},
        "strip": {f"{LABELS[name]} − Identity": {run(name): 1, identity: -1} for name in CONES},
        "causes": {f"{label} − ReLU": {spec: 1, relu: -1} for label, spec in causes.items()}
        | {f"Cone − {label}": {cone: 1, spec: -1} for label, spec in causes.items()},
        "dropout": {
            f"{label}'s lead with dropout − without": dropped[label]
            | {spec: -sign for spec, sign in lead.items()}
            for label, lead in leads.items()
        },
    }
