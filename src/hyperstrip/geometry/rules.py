"""How outputs decide a class. Each rule is one more linear step, after which the highest wins."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry.classes import names_for
from hyperstrip.geometry.mesh.cells import AnyMesh, Mesh
from hyperstrip.geometry.quantities import Quantity, quantity_of
from hyperstrip.network import rounding
from hyperstrip.network.graph import Levels, Linear, Meaning
from hyperstrip.read.importing import Imported, Samples
from hyperstrip.support import parsing
from hyperstrip.support.arrays import Floats

MOST_LEVELS = 100
Names = tuple[str, ...] | None
_SCORES_AT_A_TIME = 2**20
_ROUNDINGS = 4  # that are allowed for in a level, and in the model's last step
_SATURATED = 17  # from this logit on, a sigmoid is 1 in float32


@dataclass(frozen=True, eq=False)
class Rule:
    """Score i is the sum of ``weight[i] * outputs[reads[i]]``, plus ``bias[i]``."""

    reads: Any  # (scores, terms)
    weight: Floats  # the same shape
    bias: Floats
    bulk: Floats  # the size of the constants in the bias
    meaning: Meaning  # of the scores
    names: tuple[str, ...] | None  # of its classes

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
        network = replace(
            imported.network, steps=(*steps, self._step(len(steps))), meaning=self.meaning
        )
        bounds = rounding.measure(network, imported.samples.points).bounds
        samples = self.on_samples(imported.samples)
        return replace(imported, network=network, samples=samples, bounds=bounds)

    def _step(self, source: int) -> Linear:
        reads, weight = np.array(self.reads, np.int32), self.weight[..., None].copy()
        return Linear((source,), reads, weight, self.bias, rounding.FOLDED * self.bulk)


def scored_batches(mesh: Mesh, rule: Rule | None) -> Iterator[Mesh]:
    """The cells with their scores. With many levels, those of a whole mesh would fill memory."""
    if rule is None:
        yield mesh
        return
    size = max(1, _SCORES_AT_A_TIME // len(rule.bias))
    for first in range(0, len(mesh), size):
        yield rule.on_mesh(mesh.batch(first, size))


class Asked(NamedTuple):
    """How a user wants the classes decided."""

    rule: str
    levels: list[float] | None
    of: Any


def parse(rule: Any, levels: Any, of: Any) -> Asked:
    rule = parsing.choice(rule, "rule", ("highest", "lowest"))
    if levels is None:
        if of is not None:
            raise HyperstripError("of says what the levels divide, so it needs levels")
        return Asked(rule, None, None)
    numbers = parsing.items(levels, "levels", parsing.number)
    if rule == "lowest":
        raise HyperstripError("levels put the classes in order by themselves: leave the rule out")
    if len(numbers) > MOST_LEVELS:
        raise HyperstripError(f"levels takes at most {MOST_LEVELS} values, not {len(numbers)}")
    if any(low >= high for low, high in pairwise(numbers)):
        raise HyperstripError(f"levels must increase, and {numbers} do not")
    return Asked(rule, numbers, of)


def rule_and_names(
    meaning: Meaning, samples: Samples, asked: Asked, given: Any, known: Names = None
) -> tuple[Rule | None, Names]:
    """The rule, and the names of its classes. `given` are the user's, and `known` a skeleton's."""
    known = known or meaning.labels
    if given is not None and (named := _as_the_models_classes(given, meaning, asked, known)):
        known, given = named, None
    rule = _rule_for(meaning, samples, asked, known)
    if rule:
        meaning, known = rule.meaning, rule.names
    return rule, known if given is None else names_for(given, meaning)


def _as_the_models_classes(given: Any, meaning: Meaning, asked: Asked, known: Names) -> Names:
    """The user's names, if they are for the model's classes, and not for the bands of levels."""
    if asked.levels and not meaning.regressor:
        with suppress(HyperstripError):  # they do not fit its classes
            names = names_for(given, meaning) or ()
            if asked.of is None:
                return names if meaning.outputs == 2 and not meaning.labels else None
            if isinstance(asked.of, str) and asked.of in names:
                return names if names == known or asked.of not in (known or ()) else None
    return None


def _rule_for(meaning: Meaning, samples: Samples, asked: Asked, names: Names) -> Rule | None:
    """None if the outputs are the scores already. `names` are those of the model's classes."""
    if asked.levels is not None:
        return _of_levels(
            meaning, asked.levels, quantity_of(meaning, samples, asked.of, names), names
        )
    lowest = asked.rule == "lowest"
    if meaning.regressor:
        raise HyperstripError(
            "a regressor has no classes. Say where to divide its predictions, with levels=[...], "
            "or see their values with skelex."
        )
    if not lowest and not meaning.threshold:
        return None
    if meaning.masked:
        raise HyperstripError(
            f"output {meaning.masked[0]} is masked, so it is the lowest everywhere"
        )
    each, sign, bulk = np.ones(meaning.outputs), -1 if lowest else 1, abs(meaning.threshold)
    if meaning.threshold and meaning.logits_of:
        bulk += 1 + np.exp(min(meaning.threshold, _SATURATED))
    return Rule(
        np.arange(meaning.outputs)[:, None],
        sign * each[:, None],
        -sign * meaning.threshold * each,
        _ROUNDINGS * bulk * each,
        replace(meaning, rule=asked.rule, threshold=0.0),
        names,
    )


def _of_levels(meaning: Meaning, levels: list[float], quantity: Quantity, names: Names) -> Rule:
    scale, given = quantity.scale, np.array(levels)
    if not scale.low < levels[0] <= levels[-1] < scale.high:
        raise HyperstripError(
            f"levels apply after the model's {' and '.join(meaning.last_steps)}, so they must lie "
            f"between {scale.low:g} and {scale.high:g}, and {levels} do not"
        )
    logits = scale.logit(given)
    bulk = _ROUNDINGS * (abs(logits) + scale.growth(given))
    if quantity.weights.sum() < 0 and meaning.last_steps:  # 1 - p also carries the rounding of p
        bulk += _ROUNDINGS * np.exp(np.minimum(abs(logits), _SATURATED))
    # Class i leads class i - 1 by the value less level i - 1. The class that holds zero scores
    # zero, so that no score carries the rounding of a level that is farther out.
    single = len(levels) == 1
    zero = 0 if single else np.searchsorted(logits, 0)
    classes, places = np.arange(len(levels) + 1)[:, None], np.arange(len(levels))
    steps = ((places < classes) * 1.0 - (places < zero))[1 if single else 0 :]

    # One level between two classes only moves their boundary, so they keep their numbers.
    keeps_classes = single and quantity.parts_two_classes
    descending = keeps_classes and quantity.place == 0
    steps = -steps if descending else steps
    labels = meaning.labels
    rising = labels[::-1] if labels and len(labels) == 2 and quantity.place == 0 else labels
    divided = Levels(tuple(levels), quantity.of, quantity.name, rising, descending)
    scores = Meaning(len(steps), labels=labels if keeps_classes else None, levels=divided)
    read = np.flatnonzero(quantity.weights)
    return Rule(
        np.tile(read, (len(steps), 1)),
        steps.sum(1)[:, None] * quantity.weights[read],
        -steps @ logits,
        abs(steps) @ bulk,
        scores,
        names if keeps_classes and names else scores.names,
    )
