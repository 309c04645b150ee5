"""How far rounding may have moved a value.

A fixed epsilon fails as soon as the weights or the box are rescaled, and a worst-case bound
grows exponentially with depth. So errors are measured. Two more channels go through the
network with each point, and every step adds to them an error of the size that it could make,
in a fixed random direction. A value's error is their length. It follows the slopes at that very
point, so it stays tight in deep networks, and beside steep places.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np

from hyperstrip.errors import HyperstripError
from hyperstrip.network.graph import Bend, Linear, Network, Step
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


_UNIT = 2.0**-24  # the largest relative error of one rounding
# What is allowed for in a sum, in a constant of it, and in an input: each many times the usual.
_SUM, _CONSTANT, _INPUT = 16 * _UNIT, 4 * _UNIT, 2 * _UNIT
_DIRECTIONS = 6  # with fewer, an error would now and then come out far too small by chance
_MAP, _ERRORS, _SIGNATURE = slice(3), slice(3, -1), -1


@dataclass(frozen=True, eq=False)
class Float32Errors:
    """How far the model's own float32 pass may stray from a cell's affine map.

    The method is the same, but the errors depend on the point and not on the box. At the offset
    (dx, dy) from the anchor, an output is off by at most ``a + b |dx| + c |dy|``.

    The channels are the map (1, x, y), the directions of a, b and c, and a signature. Two outputs
    have one signature if they weigh each neuron alike. They then round alike.
    """

    network: Network
    zero: Floats  # the input (0, 0), in the coordinates of the unit square

    @property
    def anchor(self) -> Floats:
        return self.zero.clip(-1, 1)

    @property
    def start(self) -> Floats:
        """(channels, 2): the state of the coordinates."""
        state = np.eye(3 + 3 * _DIRECTIONS + 1, 2, -1)
        state[_SIGNATURE] = np.cos([1, 2])
        return state

    def add(self, node: int, values: Floats) -> None:
        """Add the errors of one step."""
        bends = isinstance(self.network.steps[node - 1], Bend)
        directions = np.random.default_rng(node).normal(size=(_DIRECTIONS, values.shape[2]))
        directions /= np.linalg.norm(directions, axis=0)
        sizes = _SUM * abs(values[:, _MAP])
        if bends:
            values[:, _SIGNATURE] += sizes.sum(1) / _SUM * directions[0]
        # Other nodes hold their values less those at the box's centre, which the model never sees.
        whole = bends or node == len(self.network.steps)
        sizes[:, 0] = _SUM * abs(values[:, 0] + self.anchor @ values[:, 1:3]) if whole else 0
        sizes[:, 0] += _CONSTANT * self._constants[node]
        values[:, _ERRORS] += (sizes[:, :, None] * directions).reshape(values[:, _ERRORS].shape)

    @staticmethod
    def of_constants(bulk: Floats) -> Floats:
        return _CONSTANT * bulk

    def finish(self, state: Floats) -> Floats:
        """(cells, 4, outputs): a, b, c and the signature, from the last stage's state."""
        directions = state[:, _ERRORS].reshape(len(state), 3, _DIRECTIONS, state.shape[2])
        errors, gradients = np.hypot.reduce(directions, 2), abs(state[:, 1:3])
        errors[:, 0] += (_INPUT * abs(self.anchor - self.zero) + RELATIVE) @ gradients
        errors[:, 1:] += _INPUT * gradients
        return np.concatenate([errors, state[:, [_SIGNATURE]]], 1)

    @cached_property
    def _constants(self) -> list[Floats]:
        """For each node, the summed size of the constants in its bias, seen from the anchor."""
        surplus, sizes = [abs(self.anchor)], [np.zeros(2)]  # the centre is that much farther out
        for step in self.network.steps:
            if isinstance(step, Bend):
                surplus.append(np.zeros(step.size))
                sizes.append(np.zeros(step.size))
                continue
            x = np.concatenate([*(surplus[source] for source in step.inputs), [0]])
            rows = x[step.reads].reshape(-1, len(step.weight), 1, step.reads.shape[1])
            surplus.append((rows @ abs(step.weight)).ravel() if x.any() else np.zeros(step.size))
            sizes.append(np.maximum(step.blur / FOLDED - surplus[-1], 0))
        return sizes
