"""The one quantity that levels divide: a class's probability, or a column of the outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry.classes import are_no_and_yes, position, spells
from hyperstrip.network import rounding
from hyperstrip.network.graph import Meaning
from hyperstrip.read.importing import Samples
from hyperstrip.support.arrays import Floats


@dataclass(frozen=True)
class Scale:
    """What a model's last step makes of a logit."""

    low: float
    high: float
    logit: Callable[[Floats], Floats]
    #: How many times a relative rounding error in the model's result grows, seen from the logit.
    growth: Callable[[Floats], Floats]
    #: What the result is called, around the name of its class, if it is a probability.
    symbol: str = ""


_UNDERFLOW = 1e-30  # a little above the probabilities that float32 loses
_PROBABILITY = Scale(0, 1, special.logit, lambda p: 1 / (1 - p) + _UNDERFLOW / p, "P")
_LOGARITHM = Scale(
    -np.inf, 0, lambda y: y - np.log(-np.expm1(y)), lambda y: (y - 1) / np.expm1(y), "log P"
)
_SCALES: dict[tuple[str, ...], Scale] = {
    (): Scale(-np.inf, np.inf, np.asarray, np.zeros_like),
    ("tanh",): Scale(-1, 1, np.arctanh, lambda y: 1 / (1 - y * y)),
    ("sigmoid", "complement"): Scale(0, 1, special.logit, lambda p: 1 / (p * (1 - p)), "P"),
    **dict.fromkeys([("sigmoid",), ("softmax",)], _PROBABILITY),
    **dict.fromkeys([("log_sigmoid",), ("log_softmax",)], _LOGARITHM),
    **dict.fromkeys([("sigmoid", "log"), ("softmax", "log")], _LOGARITHM),
}


@dataclass(frozen=True, eq=False)
class Quantity:
    weights: Floats  # of the outputs, in its logit
    scale: Scale
    of: str | int  # the class's name, or else a position
    name: str  # such as "P(deny)"
    parts_two_classes: bool  # whether it is one class's gain and the only other's loss
    place: int  # of its class or column


def quantity_of(
    meaning: Meaning, samples: Samples, of: Any, names: Sequence[str] | None
) -> Quantity:
    """`of` is a class or a column. None stands for the only output, or class 1 of 0 and 1."""
    scale = _scale_of(meaning)
    paired = meaning.outputs == 1 or meaning.has_softmax or _are_opposite(meaning, samples)
    place = _place_of(of, meaning, names, paired, bool(scale.symbol))
    if place in meaning.masked and meaning.outputs > 1:
        raise HyperstripError(f"output {place} is masked: it is minus infinity everywhere")

    sign, weights = 1.0 if place else -1.0, np.zeros(meaning.outputs)
    if meaning.outputs == 1:
        weights[0] = sign
    elif meaning.has_softmax:
        weights[:] = -sign, sign
    else:
        weights[place] = 1

    chosen: str | int = names[place] if names else place
    if scale.symbol:
        name = f"{scale.symbol}({chosen if names else f'class {place}'})"
    elif meaning.outputs > 1:
        name = f"output {chosen}"
    elif meaning.labels or not place:
        name = f"score of {chosen}"
    else:
        chosen, name = 0, "output"
    return Quantity(weights, scale, chosen, name, paired, place)


def _scale_of(meaning: Meaning) -> Scale:
    steps = meaning.last_steps
    if meaning.outputs > 2 and (meaning.has_softmax or "predict_proba" in steps):
        raise HyperstripError(
            f"a level of one of {meaning.outputs} probabilities is a curved boundary, which no "
            "polygon can follow. Leave the levels out, to map the likeliest class."
        )
    if steps not in _SCALES:
        raise HyperstripError(
            f"levels cannot be carried back through the model's {' and '.join(steps)}"
        )
    if meaning.masked and meaning.has_softmax:
        raise HyperstripError("one of the two classes is masked, so the probabilities are constant")
    return _SCALES[steps]


def _are_opposite(meaning: Meaning, samples: Samples) -> bool:
    """Whether its two outputs are 1 - p and p, as skl2onnx writes two classes."""
    cancel = abs(samples.outputs.sum(1)) <= rounding.MARGIN * samples.errors.sum(1)
    return meaning.outputs == 2 and meaning.logits_of == "sigmoid" and bool(cancel.all())


def _place_of(
    of: Any, meaning: Meaning, names: Sequence[str] | None, paired: bool, probability: bool
) -> int:
    """The chosen class or column. A single output belongs to class 1."""
    if of is None:
        if not paired:
            raise HyperstripError(
                f"the model has {meaning.outputs} outputs. Say which one the levels divide, such "
                "as the first with of=0 (--of 0)."
            )
        # A single output without labels is the quantity itself, whatever its two sides are named.
        classes = meaning.labels or (names if meaning.outputs > 1 else None)
        if classes and not are_no_and_yes(classes):
            raise HyperstripError(
                f"the levels could be those of either class. Say whose they are, with "
                f"of={classes[0]!r} or of={classes[1]!r} (--of)."
            )
        return 1
    place = position(of, "of", meaning, names)
    if meaning.outputs > 1 or place == 1 or spells(meaning.labels, of) or spells(names, of):
        return place
    if probability or meaning.labels:
        cure = "Leave it out to divide that output"
        cure = f"Name a class: {' or '.join(map(repr, names))}" if names else cure
        raise HyperstripError(
            f"of={of} could be class 0, or the model's only output, which belongs to class 1. "
            f"{cure}."
        )
    return 1  # column 0
