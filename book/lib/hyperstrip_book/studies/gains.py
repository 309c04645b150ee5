"""Do larger derivatives train faster, and do still larger ones explode?

The first is judged by the epochs to TARGET, at a gain of 4 and with the paper's Adam. The second is
judged by the accuracy at a gain of 64. Each family holds one gain against none.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from hyperstrip.activations import LABELS
from hyperstrip.experiments.records import Record
from hyperstrip.experiments.results import epochs_to
from hyperstrip.experiments.spec import SEEDS, RunSpec
from hyperstrip_book.studies import cifar10_causes, cifar10_controls
from hyperstrip_book.studies.resnet_controls import FEATURES
from hyperstrip_book.studies.study import CONTENDERS, Family, Study, less, run

GAINS = (1 / 4, 1, 4, 16, 64)
#: Adam's rate is the protocol's, and SGD's is Keras's default. Neither is tuned for a gain.
RATES = {"adam": 1e-4, "sgd": 1e-2}
#: Speed is the number of epochs until the test accuracy first reaches this.
TARGET = 0.8
_ON_CIFAR10 = cifar10_controls.STUDY.families["slope"] | cifar10_causes.STUDY.families["curve"]
#: CIFAR-10's comparisons in which one activation is another, doubled.
DOUBLINGS: Family = {
    key: _ON_CIFAR10[key]
    for key in (
        ("parabolic-cone", "halved-parabolic"),
        *(("doubled-identity", "identity", at) for at in ("dropout", "no dropout")),
    )
}


def _with_gain(name: str, kind: str, optimizer: str, gain: float) -> RunSpec:
    spec = run("imagenette", name, options={"gain": gain}, feature_scale=FEATURES[kind])
    return replace(spec, optimizer=optimizer, learning_rate=RATES[optimizer])


def series(seeds: Sequence[int] = SEEDS) -> list[RunSpec]:
    runs = itertools.starmap(_with_gain, itertools.product(CONTENDERS, FEATURES, RATES, GAINS))
    return [replace(spec, seed=seed) for spec in runs for seed in seeds]


def epochs_needed(record: Record) -> float:
    return epochs_to(record, TARGET)


def _family(optimizer: str, gain: float) -> Family:
    return {
        (name, kind): less(
            f"{LABELS[name]}, {kind}", *(_with_gain(name, kind, optimizer, g) for g in (gain, 1))
        )
        for kind in FEATURES
        for name in CONTENDERS
    }


STUDY = Study(
    "Imagenette: larger derivatives",
    """
    On the ResNet-18 we had seen the gains of ½, 1 and 2 with Adam, and no other. On CIFAR-10 we
    measured the epochs that doubling saves after we had read those runs' accuracies.
    """,
    {(optimizer, gain): _family(optimizer, gain) for optimizer in RATES for gain in (4, 64)},
    other_runs=series,
)
