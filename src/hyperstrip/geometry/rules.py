"""How outputs decide a class. Each rule is one more linear step, after which the highest wins."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import special

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry.mesh.cells import AnyMesh
from hyperstrip.network import rounding
from hyperstrip.network.graph import Head, Linear
from hyperstrip.read.importing import Imported, Samples
from hyperstrip.support import parsing
from hyperstrip.support.arrays import Floats

MOST_LEVELS = 100


@dataclass(frozen=True)
class _Scale:
    """What a model's last step makes of a logit."""

    low: float
    high: float
    logit: Callable[[Floats], Floats]
    #: How many times a relative rounding error in the model's result grows, seen from the logit.
    growth: Callable[[Floats], Floats]


_UNDERFLOW = 1e-30  # a little above the probabilities that float32 loses
_PROBABILITY = _Scale(0, 1, special.logit, lambda p: 1 / (1 - p) + _UNDERFLOW / p)
_LOGARITHM = _Scale(-np.inf, 0, lambda y: y - np.log(-np.expm1(y)), lambda y: (y - 1) / np.expm1(y))
_SCALES: dict[tuple[str, ...], _Scale] = {
    (): _Scale(-np.inf, np.inf, np.asarray, np.zeros_like),
    ("tanh",): _Scale(-1, 1, np.arctanh, lambda y: 1 / (1 - y * y)),
    ("sigmoid", "complement"): _Scale(0, 1, special.logit, lambda p: 1 / (p * (1 - p))),
    **dict.fromkeys([("sigmoid",), ("softmax",)], _PROBABILITY),
    **dict.fromkeys([("log_sigmoid",), ("log_softmax",)], _LOGARITHM),
    **dict.fromkeys([("sigmoid", "log"), ("softmax", "log")], _LOGARITHM),
}
_ROUNDINGS = 4  # that are allowed for in a level, and in the model's last step
_SATURATED = 17  # from this logit on, a sigmoid is 1 in float32


@dataclass(frozen=True, eq=False)
class Rule:
    """Score i is the sum of ``weight[i] * outputs[reads[i]]``, plus ``bias[i]``."""

    reads: Any  # (scores, terms)
    weight: Floats  # the same shape
    bias: Floats
    bulk: Floats  # the size of the constants in the bias
    head: Head  # of the scores

    def linear(self, outputs: Floats) -> Floats:
        """The scores without their bias, along the last axis."""
        return (outputs[..., self.reads] * self.weight).sum(-1)

    def spread(self, errors: Floats) -> Floats:
        """What the outputs' errors add up to in the scores."""
        return (errors[..., self.reads] * abs(self.weight)).sum(-1)

    def scores(self, outputs: Floats, errors: Floats) -> tuple[Floats, Floats]:
        return self.linear(outputs) + self.bias, self.spread(errors) + rounding.floor(self._step(0))

    def on_mesh(self, mesh: AnyMesh) -> AnyMesh:
        return replace(mesh, values=np.hstack(self.scores(*np.hsplit(mesh.values, 2))))

    def on_samples(self, samples: Samples) -> Samples:
        return Samples(samples.points, *self.scores(samples.outputs, samples.errors))

    def on_network(self, imported: Imported) -> Imported:
        steps = imported.network.steps
        network = replace(imported.network, steps=(*steps, self._step(len(steps))), head=self.head)
        bounds = rounding.measure(network, imported.samples.points).bounds
        return Imported(network, self.on_samples(imported.samples), bounds, imported.features)

    def _step(self, source: int) -> Linear:
        reads, weight = np.array(self.reads, np.int32), self.weight[..., None].copy()
        return Linear((source,), reads, weight, self.bias, rounding.FOLDED * self.bulk)


def parse(rule: Any, levels: Any) -> tuple[bool, list[float] | None]:
    """Whether the lowest output wins, and the levels."""
    lowest = parsing.choice(rule, "rule", ("highest", "lowest")) == "lowest"
    if levels is None:
        return lowest, None
    numbers = parsing.items(levels, "levels", parsing.number)
    if lowest:
        raise HyperstripError("levels put the classes in order by themselves: leave the rule out")
    if len(numbers) > MOST_LEVELS:
        raise HyperstripError(f"levels takes at most {MOST_LEVELS} values, not {len(numbers)}")
    if any(low >= high for low, high in pairwise(numbers)):
        raise HyperstripError(f"levels must increase, and {numbers} do not")
    return lowest, numbers


def rule_for(
    head: Head, samples: Samples, lowest: bool = False, levels: list[float] | None = None
) -> Rule | None:
    """None if the outputs are the scores already."""
    if levels is not None:
        return _of_levels(head, samples, levels)
    if head.regressor:
        raise HyperstripError(
            "a regressor has no classes. Say where to divide its predictions, with levels=[...], "
            "or see their values with skelex."
        )
    if not lowest and not head.threshold:
        return None
    if head.masked:
        raise HyperstripError(f"output {head.masked[0]} is masked, so it is the lowest everywhere")
    each, sign, bulk = np.ones(head.outputs), -1 if lowest else 1, abs(head.threshold)
    if head.threshold and head.logits_of:
        bulk += 1 + np.exp(min(head.threshold, _SATURATED))
    turned = f"reversed {head.logits_of}" if lowest and head.logits_of else head.logits_of
    return Rule(
        np.arange(head.outputs)[:, None],
        sign * each[:, None],
        -sign * head.threshold * each,
        _ROUNDINGS * bulk * each,
        replace(head, logits_of=turned, threshold=0.0),
    )


def _of_levels(head: Head, samples: Samples, levels: list[float]) -> Rule:
    if head.last_steps not in _SCALES:
        raise HyperstripError(
            f"levels cannot be carried back through the model's {' and '.join(head.last_steps)}"
        )
    scale, given = _SCALES[head.last_steps], np.array(levels)
    if not scale.low < levels[0] <= levels[-1] < scale.high:
        raise HyperstripError(
            f"the model ends in {' and '.join(head.last_steps)}, so levels must lie between "
            f"{scale.low:g} and {scale.high:g}, and {levels} do not"
        )
    logits, value = scale.logit(given), _one_value(head, samples)
    bulk = _ROUNDINGS * (abs(logits) + scale.growth(given))
    # Class i leads class i - 1 by the value less level i - 1. The class that holds zero scores
    # zero, so that no score carries the rounding of a level that is farther out.
    zero = 0 if len(levels) == 1 else np.searchsorted(logits, 0)
    classes, places = np.arange(len(levels) + 1)[:, None], np.arange(len(levels))
    steps = ((places < classes) * 1.0 - (places < zero))[1 if len(levels) == 1 else 0 :]
    texts = [f"{level:.12g}" for level in levels]
    labels = f"up to {texts[0]}", *map(" to ".join, pairwise(texts)), f"above {texts[-1]}"
    own = head.labels if len(levels) == 1 else None
    return Rule(
        np.tile(np.arange(head.outputs), (len(steps), 1)),
        steps.sum(1)[:, None] * value,
        -steps @ logits,
        abs(steps) @ bulk,
        Head(len(steps), labels=own or labels),
    )


def _one_value(head: Head, samples: Samples) -> Floats:
    """The outputs' weights in the one logit or value that levels divide."""
    if head.outputs == 1:
        return np.ones(1)
    if head.outputs == 2 and not head.masked:
        if head.logits_of in ("softmax", "log_softmax"):
            return np.array([-1.0, 1])
        opposite = abs(samples.outputs.sum(1)) <= rounding.MARGIN * samples.errors.sum(1)
        if head.logits_of == "sigmoid" and opposite.all():  # as skl2onnx writes two classes
            return np.array([0.0, 1])
    raise HyperstripError(
        f"levels need a model with one output, or a softmax of two classes, and this one has "
        f"{head.outputs} outputs. Wrap it in a module that returns the one that you mean."
    )
