"""How far a model's own float32 pass may stray from its map."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hyperstrip.network.graph import Bend, Network
from hyperstrip.network.rounding import FOLDED
from hyperstrip.network.stages import (
    RELATIVE,
)
from hyperstrip.support.arrays import Floats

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
