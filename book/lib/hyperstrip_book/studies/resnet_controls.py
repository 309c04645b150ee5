"""What makes the cones' lead on the ResNet-18's features? Seeds 0 to 4 explore, and others test."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from hyperstrip.activations import TABLE_1
from hyperstrip.experiments.spec import SEEDS, RunSpec, grid
from hyperstrip_book.studies.study import (
    AMONG_CONTENDERS,
    CONTENDERS,
    LAYER_LABELS,
    Family,
    Study,
    less,
    pairs,
    run,
)

FRESH_SEEDS = tuple(range(5, 20))
#: Imagenette's features as they are, and divided by 255 as the paper's may have been.
FEATURES = {"ordinary": 1.0, "faint": 1 / 255}
#: What stands in for ten Cones: by its label, a layer and its width.
STAND_INS = {
    **{LAYER_LABELS[name]: (name, 10) for name in (*TABLE_1, "identity", "abs", "steep-leak")},
    "ReLU, width 20": ("relu", 20),
    **{LAYER_LABELS[n]: (n, 10) for n in ("doubled-relu", "halved-parabolic", "learned-beta")},
    "Generalized Cone, learned": ("generalized-cone", 10),
}
#: The rates that seeds 0 to 4 chose.
_TUNED = {"ordinary": {"cone": 1e-3, "relu": 1e-4}, "faint": {"cone": 1e-2, "relu": 1e-3}}


def stand_ins(kind: str, seeds: Sequence[int] = SEEDS) -> dict[RunSpec, str]:
    """Each of their runs, with its label."""
    return {
        replace(run("imagenette", *layer, feature_scale=FEATURES[kind]), seed=seed): label
        for label, layer in STAND_INS.items()
        for seed in seeds
    }


def scale_series(seeds: Sequence[int] = SEEDS) -> list[RunSpec]:
    scales = (1, 1 / 4, 1 / 16, 1 / 64, 1 / 255)
    return [spec for scale in scales for spec in _contenders(seeds, feature_scale=scale)]


def without_dropout(kind: str, seeds: Sequence[int] = SEEDS) -> list[RunSpec]:
    return _contenders(seeds, feature_scale=FEATURES[kind], dropout=0)


def learning_rate_search(kind: str, seeds: Sequence[int] = SEEDS) -> list[RunSpec]:
    """Four decades, shifted up by one for faint inputs, with a tenth held out to choose."""
    rates = {"ordinary": (1e-5, 1e-4, 1e-3, 1e-2), "faint": (1e-4, 1e-3, 1e-2, 1e-1)}[kind]
    settings = {"feature_scale": FEATURES[kind], "validation_fraction": 0.1}
    return [spec for rate in rates for spec in _contenders(seeds, learning_rate=rate, **settings)]


def _contenders(seeds: Sequence[int], **settings: Any) -> list[RunSpec]:
    return grid("imagenette", CONTENDERS, [10], seeds, **settings)


def _exploring() -> list[RunSpec]:
    specs = scale_series()
    for kind, scale in FEATURES.items():
        specs += grid("imagenette", feature_scale=scale) + list(stand_ins(kind))
        specs += without_dropout(kind) + learning_rate_search(kind)
    return specs


def _family(kind: str) -> Family:
    layer = partial(run, "imagenette", feature_scale=FEATURES[kind])

    def tuned(name: str) -> RunSpec:
        return layer(name, learning_rate=_TUNED[kind][name], validation_fraction=0.1)

    family = pairs(layer, *AMONG_CONTENDERS)
    family |= pairs(tuned, ("cone", "relu"), at="tuned", words=", at tuned rates")
    if kind == "faint":  # where there is a gap to explain
        family |= pairs(layer, ("steep-leak", "relu"))
        family["wider-relu", "relu"] = less(
            "ReLU, width 20 − ReLU", layer("relu", 20), layer("relu")
        )
        family |= pairs(layer, ("doubled-relu", "relu"), ("parabolic-cone", "halved-parabolic"))
    return family


STUDY = Study(
    "Imagenette: the ResNet-18 and its controls",
    """
    We had seen seeds 0 to 4 of all its runs, which suggested the comparisons and chose the tuned
    rates. So the comparisons are tested on seeds 5 to 19 alone.
    """,
    {kind: _family(kind) for kind in FEATURES},
    FRESH_SEEDS,
    _exploring,
)
