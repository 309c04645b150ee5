"""A network as a graph of linear steps and bends.

A node is a vector of values. Node 0 holds the coordinates, step i makes node i + 1, and the
last node holds the outputs.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hyperstrip.network.vectors import in_panels
from hyperstrip.support.arrays import Floats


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
class Head:
    """What a model's outputs are. Unlike its steps, it tells nothing of its weights."""

    outputs: int
    logits_of: str | None = None  # the final softmax, sigmoid or tanh that was left off
    labels: tuple[str, ...] | None = None  # what the model itself calls its classes
    masked: tuple[int, ...] = ()  # the outputs that are always minus infinity
    last_steps: tuple[str, ...] = ()  # all that lie between the outputs and what the model gives
    threshold: float = 0.0  # above which a single output means class 1
    regressor: bool = False  # whether it is known to have no classes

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
    head: Head
    layers: tuple[int, ...] | None = (
        None  # if bends were left out, the turns of those that are kept
    )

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
