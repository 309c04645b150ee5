"""Which runs the book needs.

`python -m hyperstrip_book.build.plans` writes them to data/plans, for `hyperstrip sweep`.
"""

import itertools
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from hyperstrip.activations import LABELS, TABLE_1
from hyperstrip.experiments.spec import PROTOCOL, SEEDS, RunSpec, grid
from hyperstrip.support.files import BOOK_DATA, write_atomically
from hyperstrip_book import declared
from hyperstrip_book.declared import CONTENDERS, FEATURES, Family
from hyperstrip_book.studies import tuned_relu, vgg

#: Label -> (activation, width, options).
Layers = dict[str, tuple[str, int, dict[str, Any]]]

#: What stands in for Cone at width 10.
STAND_INS: Layers = {
    **{LABELS[name]: (name, 10, {}) for name in (*TABLE_1, "identity", "abs")},
    "Leaky ReLU, slope 0.3": ("leaky-relu", 10, {"slope": 0.3}),
    "ReLU, width 20": ("relu", 20, {}),
    "2 × ReLU": ("relu", 10, {"gain": 2}),
    "½ × Parabolic-Cone": ("parabolic-cone", 10, {"gain": 0.5}),
    "Parameterized-Cone, learned": ("parameterized-cone", 10, {"learnable": True}),
    "Generalized Cone, learned": ("generalized-cone", 10, {}),
}
#: How much of a negative value each one keeps, and then Cone.
LEAKS: Layers = {
    "ReLU (0)": ("relu", 10, {}),
    "Leaky ReLU (0.01)": ("leaky-relu", 10, {}),
    "Leaky ReLU (0.3)": ("leaky-relu", 10, {"slope": 0.3}),
    "Identity (1)": ("identity", 10, {}),
    "Cone (1)": ("cone", 10, {}),
}


def runs_of(family: Family, seeds: Sequence[int] = SEEDS) -> list[RunSpec]:
    runs = [run for contrast in family.values() for run in contrast]
    return _distinct(replace(run, seed=seed) for seed in seeds for run in runs)


def runs_of_all(families: Iterable[Family], seeds: Sequence[int]) -> list[RunSpec]:
    return _distinct(run for family in families for run in runs_of(family, seeds))


def cifar10_comparisons() -> dict[str, Family]:
    """The families of all four rounds of controls."""
    return (
        declared.cifar10_families()
        | declared.cifar10_follow_ups()
        | {"strip at a higher rate": declared.cifar10_strip_at_a_higher_rate()}
        | declared.cifar10_fourth_corner()
    )


def cifar10_controls(seeds: Sequence[int] = SEEDS) -> list[RunSpec]:
    return runs_of_all(cifar10_comparisons().values(), seeds)


def cifar10_doublings() -> Family:
    """The declared comparisons in which one activation is another, doubled."""
    families = declared.cifar10_families()["slope"] | declared.cifar10_follow_ups()["curve"]
    doubled = ("Parabolic-Cone − ½ ×", "2 × Identity − Identity")
    return {label: runs for label, runs in families.items() if label.startswith(doubled)}


def gain_series(seeds: Sequence[int] = SEEDS) -> list[RunSpec]:
    settings = itertools.product(CONTENDERS, FEATURES, declared.RATES, declared.GAINS)
    return [
        replace(declared.with_gain(*setting), seed=seed) for setting in settings for seed in seeds
    ]


def stand_ins(scale: float, seeds: Sequence[int] = SEEDS) -> dict[RunSpec, str]:
    return labelled("imagenette", STAND_INS, seeds, feature_scale=scale)


def labelled(
    dataset: str, layers: Layers, seeds: Sequence[int], **settings: Any
) -> dict[RunSpec, str]:
    """Each run of these layers, with its label."""
    return {
        RunSpec(dataset, activation, width, seed, options, **settings): label
        for label, (activation, width, options) in layers.items()
        for seed in seeds
    }


def scale_series(seeds: Sequence[int] = SEEDS) -> list[RunSpec]:
    scales = (1, 1 / 4, 1 / 16, 1 / 64, 1 / 255)
    return [spec for scale in scales for spec in _contenders(seeds, feature_scale=scale)]


def without_dropout(scale: float, seeds: Sequence[int] = SEEDS) -> list[RunSpec]:
    return _contenders(seeds, feature_scale=scale, dropout=0)


def learning_rate_search(scale: float, seeds: Sequence[int] = SEEDS) -> list[RunSpec]:
    """Four decades, shifted up by one for small features, with a tenth held out to choose."""
    rates = (1e-5, 1e-4, 1e-3, 1e-2) if scale == 1 else (1e-4, 1e-3, 1e-2, 1e-1)
    settings = {"feature_scale": scale, "validation_fraction": 0.1}
    return [spec for rate in rates for spec in _contenders(seeds, learning_rate=rate, **settings)]


def _contenders(seeds: Sequence[int], **settings: Any) -> list[RunSpec]:
    return grid("imagenette", CONTENDERS, [10], seeds, **settings)


def vgg_study(divisor: float) -> list[RunSpec]:
    """The tables and the controls of `vgg_protocol`, at one image scale."""
    controls = runs_of_all(vgg.controls(divisor).values(), declared.FRESH_SEEDS)
    return _distinct(vgg.tables(divisor) + controls)


def tuned_relu_study() -> list[RunSpec]:
    """The trials that the stored ones lead to, and once those have all ended, the fresh seeds."""
    trials, chosen = tuned_relu.tuning(BOOK_DATA / "runs")
    families = tuned_relu.families(chosen) if chosen else {}
    return trials + runs_of_all(families.values(), tuned_relu.FRESH_SEEDS)


def book_plan(dataset: str) -> list[RunSpec]:
    """All the book's runs of the data set."""
    if dataset == "cifar10":
        specs = grid(dataset) + cifar10_controls() + tuned_relu_study()
    else:
        specs = scale_series() + gain_series()
        specs += [spec for divisor in vgg.TRIALS for spec in vgg.trial(divisor)]
        specs += [spec for divisor in vgg.DIVISORS.values() for spec in vgg_study(divisor)]
        for kind, scale in FEATURES.items():
            specs += runs_of(declared.imagenette_family(kind), declared.FRESH_SEEDS)
            specs += grid(dataset, feature_scale=scale) + list(stand_ins(scale))
            specs += without_dropout(scale) + learning_rate_search(scale)
    return sorted(_distinct(specs), key=lambda spec: spec.seed)


def _distinct(specs: Iterable[RunSpec]) -> list[RunSpec]:
    return list(dict.fromkeys(specs))


def write_plan(dataset: str) -> None:
    seeds: dict[str, list[int]] = {}
    for spec in book_plan(dataset):
        run: dict[str, Any] = {"activation": spec.activation, "width": spec.width}
        run |= replace(spec, options={}).changes | (
            {"options": spec.options} if spec.options else {}
        )
        seeds.setdefault(json.dumps(run), []).append(spec.seed)
    text = "".join(f"[{run}, {numbers}]\n" for run, numbers in seeds.items())
    write_atomically(BOOK_DATA / "plans" / f"{dataset}.jsonl", text.encode())


if __name__ == "__main__":
    for name in PROTOCOL:
        write_plan(name)
