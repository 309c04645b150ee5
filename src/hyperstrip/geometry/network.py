"""A network as the geometry sees it: affine layers with piecewise-linear activations between."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Piecewise:
    """A continuous function of one variable, slope * z + intercept on each piece."""

    breakpoints: tuple[float, ...]  # increasing; one fewer than the pieces
    slopes: tuple[float, ...]
    intercepts: tuple[float, ...]

    @cached_property
    def arrays(self) -> tuple[Floats, Floats, Floats]:
        parts = (self.breakpoints, self.slopes, self.intercepts)
        breakpoints, slopes, intercepts = (np.array(part, dtype=np.float64) for part in parts)
        return breakpoints, slopes, intercepts

    def linearise(self, z: Floats) -> tuple[Floats, Floats]:
        """The slope and intercept of the piece that holds each z."""
        breakpoints, slopes, intercepts = self.arrays
        piece = sum(z > point for point in breakpoints) + np.zeros(z.shape, np.uint8)
        return slopes[piece], intercepts[piece]

    def __call__(self, z: Floats) -> Floats:
        slope, intercept = self.linearise(z)
        return slope * z + intercept


IDENTITY = Piecewise((), (1.0,), (0.0,))


@dataclass(frozen=True, eq=False)
class Layer:
    """activation(h @ weight + bias)."""

    weight: Any  # (inputs, neurons): an array, or a scipy CSR array for a large convolution
    bias: Floats
    activation: Piecewise


@dataclass(frozen=True, eq=False)
class Network:
    """From the plane's two coordinates to the outputs; the last activation is IDENTITY."""

    layers: tuple[Layer, ...]
    logits_of: str | None = None  # the final softmax or sigmoid that was left off

    def __call__(self, points: Floats) -> Floats:
        for layer in self.layers:
            points = layer.activation(points @ layer.weight + layer.bias)
        return points
