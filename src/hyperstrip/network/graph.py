"""A network as a graph of linear steps and bends.

A node is a vector of values. Node 0 holds the coordinates, step i makes node i + 1, and the
last node holds the outputs.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hyperstrip.network.vectors import in_panels
from hyperstrip.support.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Linear:
    """Row p of the result is ``x[reads[p]] @ weight[p % groups] + bias[p]``.

    x is the input nodes, end to end. A dense layer has one row, and a convolution has one for
    each position. A sum or an average has a weight of its own for each row.
    """

    inputs: tuple[int, ...]
    reads: NDArray[np.int32]  # (rows, terms); -1 stands for a zero
    weight: Floats  # (groups, terms, width)
    bias: Floats  # (rows * width,)
    blur: Floats  # the same shape: how far rounding may have moved the bias
    gradient_blur: Floats | float = 0.0  # and the gradient, where the weights were computed

    @property
    def size(self) -> int:
        return len(self.bias)

    @cached_property
    def packed(self) -> Floats:
        """The weight as the kernels read it: in panels, unless its width is 1."""
        wide = self.weight.shape[2] > 1
        return in_panels(self.weight) if wide else np.ascontiguousarray(self.weight[:, None])


@dataclass(frozen=True, eq=False)
class Bend:
    """For each neuron a continuous function, ``slope * z + intercept`` on each of its pieces."""

    inputs: tuple[int]
    breakpoints: Floats  # (pieces - 1, neurons), increasing; infinite where a neuron has fewer
    slopes: Floats  # (pieces, neurons)
    intercepts: Floats

    @property
    def size(self) -> int:
        return self.slopes.shape[1]

    @property
    def function(self) -> tuple[Floats, Floats, Floats]:
        return self.breakpoints, self.slopes, self.intercepts


Step = Linear | Bend


#: What stands in the graph for an output that the model masks with minus infinity.
MASKED = -1e150


@dataclass(frozen=True)
class Levels:
    """Values that divide one quantity into bands, which take the place of a model's classes."""

    values: tuple[float, ...]
    of: str | int | None  # the class or column; None if an older file does not say
    quantity: str  # such as "P(deny)"
    labels: tuple[str, ...] | None  # the model's own; of two, the quantity's comes last
    #: Whether class 0 lies above the level, as when one level divides the first of two classes.
    descending: bool = False

    @property
    def texts(self) -> list[str]:
        return [f"{level:.12g}" for level in self.values]

    @property
    def bands(self) -> tuple[str, ...]:
        texts = self.texts
        rising = f"up to {texts[0]}", *map(" to ".join, pairwise(texts)), f"above {texts[-1]}"
        return rising[::-1] if self.descending else rising

    def __str__(self) -> str:
        texts = self.texts if len(self.values) < 5 else [*self.texts[:2], "…", self.texts[-1]]
        return f"{self.quantity} = {', '.join(texts)}"


@dataclass(frozen=True)
class Meaning:
    """What a model's outputs are. Unlike its steps, it tells nothing of its weights."""

    outputs: int
    logits_of: str | None = None  # the final softmax, sigmoid or tanh that was left off
    labels: tuple[str, ...] | None = None  # what the model itself calls its classes
    masked: tuple[int, ...] = ()  # the outputs that are always minus infinity
    #: All that lie between the outputs and what levels divide: the steps that were left off, and
    #: the softmax of a classifier that is known to return logits.
    last_steps: tuple[str, ...] = ()
    threshold: float = 0.0  # above which a single output means class 1
    regressor: bool = False  # whether it is known to have no classes
    rule: str | None = "highest"  # which output wins; None if an older file does not say
    levels: Levels | None = None  # if there are any, the outputs are the scores of their bands

    @property
    def names(self) -> tuple[str, ...] | None:
        """What the classes are called, unless the user names them."""
        return self.labels or (self.levels.bands if self.levels else None)

    @property
    def reading(self) -> str:
        """In words, how the classes were decided. It is empty if the highest output won."""
        if self.levels:
            return f"divided at {self.levels}"
        if self.rule == "lowest":
            return "the lowest output wins" if self.outputs > 1 else "class 1 is below zero"
        return "" if self.rule else "saved without its rule and levels"

    @property
    def has_softmax(self) -> bool:
        return "softmax" in self.last_steps or "log_softmax" in self.last_steps

    @property
    def classes(self) -> int:
        """A single output is class 1's score, against zero."""
        return max(2, self.outputs)

    def unmask(self, values: Floats) -> Floats:
        """Values of shape (..., outputs), as the model gives them."""
        masked = np.isin(np.arange(self.outputs), self.masked)
        return np.where(masked & ~np.isnan(values), -np.inf, values)


@dataclass(frozen=True, eq=False)
class Network:
    """A function of coordinates in [-1, 1]."""

    dimensions: int
    steps: tuple[Step, ...]
    meaning: Meaning
    #: For each bend, the number of the model's layer that it comes from. None: they count up.
    layers: tuple[int, ...] | None = None

    def layers_of(self, bends: Any) -> Ints:
        """The model's layers, for these positions among the bends."""
        return np.take(self.layers, bends) if self.layers else np.asarray(bends)

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return self.dimensions, *(step.size for step in self.steps)

    @cached_property
    def neurons(self) -> int:
        return sum(step.size for step in self.steps if isinstance(step, Bend))

    @cached_property
    def cost(self) -> int:
        """The multiplications in one forward pass."""
        return sum(s.size * s.reads.shape[1] for s in self.steps if isinstance(s, Linear))

    @cached_property
    def share_reached(self) -> float:
        """The share of the multiplications that a change of a neuron in a middle layer reaches."""
        bends = [node for node, step in enumerate(self.steps, 1) if isinstance(step, Bend)]
        reached, cost = [np.zeros(size, bool) for size in self.sizes], 0
        for node, step in enumerate(self.steps, 1):
            x = np.concatenate([*(reached[source] for source in step.inputs), [False]])
            if isinstance(step, Bend):
                reached[node] = x[:-1]
                reached[node][step.size // 2] |= node == bends[len(bends) // 3]
            elif x.any():
                reached[node] = np.repeat(x[step.reads].any(1), step.weight.shape[2])
                cost += int(reached[node].sum()) * step.reads.shape[1]
        return cost / self.cost
