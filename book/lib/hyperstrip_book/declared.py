"""Comparisons that were fixed before their runs were read. Do not change them to suit a result.

Seen by then, on CIFAR-10: the 60 runs of the tables, the identity at width 10, and without dropout
seeds 0 to 2 of ReLU and Cone and seed 0 of the identity. On Imagenette: seeds 0 to 4 of all that
has no gain but 1/2, 1 or 2, with Adam.

Each comparison is a weighted sum of one seed's runs. It gets a t-test over the seeds, and two
one-sided tests of whether it lies within MARGIN of 0. Both are at 5%, after Holm's correction
within the family. A diverged run counts, with the accuracy at which it stopped.
"""

from typing import Any

from hyperstrip.activations import LABELS
from hyperstrip.experiments.spec import RunSpec

#: Runs of seed 0, which stand for those of every seed, with their weights.
Contrast = dict[RunSpec, int]
Family = dict[str, Contrast]

MARGIN = 0.01
FRESH_SEEDS = tuple(range(5, 20))
#: Imagenette's features as they are, and divided by 255 as the paper's may have been.
FEATURES = {"clean": 1.0, "small": 1 / 255}
#: The activations that go through every control.
CONTENDERS = ("relu", "identity", "cone", "parabolic-cone")
GAINS = (1 / 4, 1, 4, 16, 64)
#: Adam's rate is the protocol's, and SGD's is Keras's default. Neither is tuned for a gain.
RATES = {"adam": 1e-4, "sgd": 1e-2}
#: The paper's learning rate, and ten times that.
CIFAR10_RATES = {"1e-4": 1e-4, "1e-3": 1e-3}
#: Speed is the number of epochs until the test accuracy first reaches this.
TARGET = 0.8
_CONES = CONTENDERS[2:]


def _less(first: RunSpec, second: RunSpec) -> Contrast:
    return {first: 1, second: -1}


def _cifar(name: str, width: int = 10, **settings: Any) -> RunSpec:
    return RunSpec("cifar10", name, width, 0, **settings)


def _nette(name: str, kind: str, width: int = 10, **settings: Any) -> RunSpec:
    return RunSpec("imagenette", name, width, 0, feature_scale=FEATURES[kind], **settings)


def _pairs(*pairs: tuple[str, str], **runs: RunSpec) -> Family:
    return {f"{LABELS[a]} − {LABELS[b]}": _less(runs[a], runs[b]) for a, b in pairs}


_AMONG = (
    *(("cone", "relu"), ("parabolic-cone", "relu"), ("identity", "relu")),
    *(("cone", "identity"), ("parabolic-cone", "identity")),
)
_HALF: dict[str, Any] = {"options": {"gain": 0.5}}


def cifar10_families() -> dict[str, Family]:
    bare = {name: _cifar(name, dropout=0) for name in CONTENDERS}
    half = _cifar("parabolic-cone", **_HALF)
    shrinking = _less(_cifar("cone"), _cifar("relu")) | _less(bare["relu"], bare["cone"])
    everywhere = {name: _cifar(name, 64, trunk_activation=name) for name in _CONES}
    return {
        "dropout": _pairs(*_AMONG, **bare) | {"Cone's lead with dropout − without": shrinking},
        "strip": {
            f"{LABELS[name]} − Identity, width {w}": _less(_cifar(name, w), _cifar("identity", w))
            for w in (10, 32, 64)
            for name in _CONES
        },
        "slope": {
            "Parabolic-Cone − ½ × Parabolic-Cone": _less(_cifar("parabolic-cone"), half),
            "½ × Parabolic-Cone − Identity": _less(half, _cifar("identity")),
        },
        "everywhere": {
            f"{LABELS[name]} everywhere − {words}": _less(run, _cifar(other, 64))
            for name, run in everywhere.items()
            for other, words in (("relu", "ReLU everywhere"), (name, "in the dense layer alone"))
        },
    }


def cifar10_follow_ups() -> dict[str, Family]:
    """Fixed once all the runs of the tables and of `cifar10_families` had been read.

    curve: Parabolic-Cone's slope at 0 is 2. Its lead is its curve if it beats the doubled identity,
    and its slope if the doubled identity beats the identity and comes within MARGIN of it.

    head start: Cone's lead is only a head start if it shrinks at ten times the rate, and Cone is
    then no longer ahead.

    negative values: they are a cause if the steep Leaky ReLU beats ReLU, and the whole cause if it
    comes within MARGIN of Cone. Its slope explains our miss of the paper's Leaky ReLU if it beats
    slope 0.01, and Welch's test cannot tell it from the paper's row at width 10.
    """
    curve = {}
    for words, dropout in (("with dropout", 0.5), ("without dropout", 0)):
        doubled = _cifar("identity", options={"gain": 2}, dropout=dropout)
        parabolic, plain = (_cifar(n, dropout=dropout) for n in ("parabolic-cone", "identity"))
        curve[f"Parabolic-Cone − 2 × Identity, {words}"] = _less(parabolic, doubled)
        curve[f"2 × Identity − Identity, {words}"] = _less(doubled, plain)
    cone, relu = _cifar("cone"), _cifar("relu")
    fast_cone, fast_relu = (_cifar(name, learning_rate=1e-3) for name in ("cone", "relu"))
    steep = _cifar("leaky-relu", options={"slope": 0.3})
    return {
        "curve": curve,
        "head start": {
            "Cone − ReLU, both at 1e-3": _less(fast_cone, fast_relu),
            "Cone's lead at 1e-4 − at 1e-3": _less(cone, relu) | _less(fast_relu, fast_cone),
            "Cone at 1e-4 − ReLU at 1e-3": _less(cone, fast_relu),
        },
        "negative values": {
            "Leaky ReLU, slope 0.3 − ReLU": _less(steep, relu),
            "Leaky ReLU, slope 0.3 − slope 0.01": _less(steep, _cifar("leaky-relu")),
            "Cone − Leaky ReLU, slope 0.3": _less(cone, steep),
        },
    }


def cifar10_strip_at_a_higher_rate() -> Family:
    """Fixed once `cifar10_follow_ups` had been read, and before the identity ran at this rate.

    Cone's lead over ReLU is largest there. The strip helps if Cone beats the identity. It gains
    nothing if the identity beats Cone, or comes within MARGIN of it.
    """
    cone, identity = (_cifar(name, learning_rate=1e-3) for name in ("cone", "identity"))
    return {"Cone − Identity, both at 1e-3": _less(cone, identity)}


def cifar10_fourth_corner() -> dict[str, Family]:
    """Fixed once all other CIFAR-10 runs had been read, and before any at 1e-3 without dropout.

    Dropout or none, and a rate of 1e-4 or 1e-3, make four corners. Does a cone beat a ReLU that is
    trained well? ReLU's best so far is without dropout at 1e-4, so its best of all is one of the
    two corners without dropout.

    well-trained ReLU: a cone beats it if, at one of its two rates, the cone beats ReLU at both
    rates. It does not if, at each of its rates, ReLU at some rate beats it or comes within MARGIN
    of it. Anything else is undecided. The identity is read likewise, as the linear control.

    strip in the fourth corner: the strip helps there if a cone beats the identity. It gains
    nothing if the identity beats the cone, or comes within MARGIN of it.
    """

    def bare(name: str, rate: str) -> RunSpec:
        return _cifar(name, dropout=0, learning_rate=CIFAR10_RATES[rate])

    return {
        "well-trained ReLU": {
            f"{LABELS[name]} at {rate} − ReLU at {relus}": _less(
                bare(name, rate), bare("relu", relus)
            )
            for name in (*_CONES, "identity")
            for rate in CIFAR10_RATES
            for relus in CIFAR10_RATES
        },
        "strip in the fourth corner": {
            f"{LABELS[name]} − Identity": _less(bare(name, "1e-3"), bare("identity", "1e-3"))
            for name in _CONES
        },
    }


def imagenette_family(kind: str) -> Family:
    """For FRESH_SEEDS alone. The tuned rates are those that seeds 0 to 4 chose."""
    runs = {name: _nette(name, kind) for name in CONTENDERS}
    rates = {"clean": (1e-3, 1e-4), "small": (1e-2, 1e-3)}[kind]
    tuned = (
        _nette(name, kind, learning_rate=rate, validation_fraction=0.1)
        for name, rate in zip(("cone", "relu"), rates, strict=True)
    )
    family = _pairs(*_AMONG, **runs) | {"Cone − ReLU, at tuned rates": _less(*tuned)}
    if kind == "clean":
        return family
    others = {
        "Leaky ReLU, slope 0.3": _nette("leaky-relu", kind, options={"slope": 0.3}),
        "ReLU, width 20": _nette("relu", kind, 20),
        "2 × ReLU": _nette("relu", kind, options={"gain": 2}),
    }
    half = _nette("parabolic-cone", kind, **_HALF)
    return (
        family
        | {f"{label} − ReLU": _less(run, runs["relu"]) for label, run in others.items()}
        | {"Parabolic-Cone − ½ × Parabolic-Cone": _less(runs["parabolic-cone"], half)}
    )


def with_gain(name: str, kind: str, optimizer: str, gain: float) -> RunSpec:
    settings: dict[str, Any] = {"optimizer": optimizer, "learning_rate": RATES[optimizer]}
    return _nette(name, kind, options={"gain": gain}, **settings)


def gain_family(optimizer: str, gain: float) -> Family:
    """This gain against none, for seeds 0 to 4.

    The claim that larger derivatives train faster is judged by the epochs to TARGET, at gain 4
    and with the paper's Adam. Whether still larger ones do harm is judged by the accuracy at 64.
    """
    return {
        f"{LABELS[name]}, {kind}": _less(*(with_gain(name, kind, optimizer, g) for g in (gain, 1)))
        for kind in FEATURES
        for name in CONTENDERS
    }
