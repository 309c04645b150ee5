"""How far rounding may have moved a value.

A fixed epsilon fails as soon as the weights or the box are rescaled, and a worst-case bound
grows exponentially with depth. So errors are measured. Two more channels go through the
network with each point, and every step adds to them an error of the size that it could make,
in a fixed random direction. A value's error is their length. It follows the slopes at that very
point, so it stays tight in deep networks, and beside steep places.
"""

from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from hyperstrip.errors import HyperstripError
from hyperstrip.network.graph import Linear, Network, Step
from hyperstrip.network.stages import (
    OF_GRADIENT,
    OF_VALUE,
    RELATIVE,
    Errors,
    Stage,
    add_errors,
    stages,
)
from hyperstrip.support.arrays import Floats

#: What RELATIVE is for a step's result, this is for the constants that were folded into a bias.
FOLDED = 2.0**-49
#: A check allows this many times an error, since random errors can nearly cancel.
MARGIN = 32
#: Beyond this, the sum of a few values could overflow.
_LARGEST = 1e300
#: The directions of the coordinates' own errors.
_COORDINATES = np.array([[1, 0, 0.6], [0, 1, 0.8]])


@lru_cache(maxsize=1024)
def phases(node: int, size: int) -> Floats:
    angles = np.random.default_rng(node).uniform(0, 2 * np.pi, size)
    return np.stack([np.cos(angles), np.sin(angles)])


def floor(step: Step) -> Floats:
    """The error that a step adds whatever its result."""
    return (
        RELATIVE * abs(step.bias) + step.blur if isinstance(step, Linear) else np.zeros(step.size)
    )


def value_errors(network: Network) -> Errors:
    """For the channels (value, error, error)."""

    def add(node: int, values: Floats) -> None:
        step, size = network.steps[node - 1], values.shape[2]
        add_errors(values, (0, 0), RELATIVE, floor(step), phases(node, size))

    return Errors(add, OF_VALUE)


def gradient_errors(network: Network) -> Errors:
    """For the channels (value, d/dx, d/dy, error, error). Biases add no error to a gradient."""

    def add(node: int, values: Floats) -> None:
        step, size = network.steps[node - 1], values.shape[2]
        blur = np.zeros(size) + (step.gradient_blur if isinstance(step, Linear) else 0)
        add_errors(values, (1, 2), RELATIVE, blur, phases(node, size))

    return Errors(add, OF_GRADIENT)


def error_of(values: Floats) -> Floats:
    """(points, neurons), from the last two channels."""
    return abs(values[:, -2]) + abs(values[:, -1])


def with_errors(points: Floats) -> Floats:
    """The state of these coordinates before the first stage."""
    count, dimensions = points.shape
    errors = np.broadcast_to(RELATIVE * _COORDINATES[:, :dimensions], (count, 2, dimensions))
    return np.concatenate([points[:, None], errors], 1)


def evaluate(network: Network, points: Floats, errors: bool) -> Floats:
    """(points, channels, outputs): the values, and if wanted their two errors."""
    state = with_errors(points)[:, : 3 if errors else 1].copy()
    carried = value_errors(network) if errors else None
    for stage in stages(network):
        state = stage.advance(state, np.arange(len(points)), errors=carried)
    return state


@dataclass(frozen=True, eq=False)
class Measurement:
    """A network at some points."""

    outputs: Floats  # (points, outputs)
    errors: Floats  # the same shape
    #: For each stage, a generous error for each input of the next bend, or for each output.
    bounds: list[Floats]


@np.errstate(over="ignore", invalid="ignore")
def measure(network: Network, points: Floats) -> Measurement:
    state, bounds = with_errors(np.concatenate([points, points[-1:]])), []
    rows = np.arange(len(state))
    for depth, stage in enumerate(stages(network), 1):
        state = stage.advance(
            state, rows, errors=Errors(partial(_visit, stage, state[-1]), OF_VALUE)
        )
        if not (abs(state[:-1]) < _LARGEST).all():
            raise HyperstripError(f"the values of affine layer {depth} overflow float64 on the box")
        size = stage.next_bend.size if stage.next_bend else None
        bounds.append(np.fmin(error_of(state[..., :size]).max(0), _LARGEST))
    return Measurement(state[:-1, 0], error_of(state[:-1]), bounds)


def _visit(stage: Stage, last_before: Floats, node: int, values: Floats) -> None:
    """The spare last point passes errors through every neuron, as one may wake between points."""
    step = stage.network.steps[node - 1]
    if not isinstance(step, Linear):
        steepest = np.maximum(step.slopes.max(0), -step.slopes.min(0))
        values[-1, 1:] = steepest * last_before[1:, : step.size]
    value_errors(stage.network).add(node, values)
