"""The flat piece of input space that a network's coordinates stand for."""

from dataclasses import dataclass

import numpy as np

from hyperstrip.arrays import Floats
from hyperstrip.network import terms
from hyperstrip.network.builder import Builder
from hyperstrip.network.terms import Terms


@dataclass(frozen=True, eq=False)
class Frame:
    """Coordinates c in [-1, 1] stand for the input ``origin + (centre + half * c) @ axes``."""

    origin: Floats  # the shape of one input
    axes: Floats  # (dimensions, *that shape)
    centre: Floats  # (dimensions,)
    half: Floats
    cure: str  # what to tell a user whose model fails on such an input
    features: tuple[str, ...] | None = None  # the names of a flat input's entries
    bulk: Floats | float = 0.0  # the size of any constants that were folded into the origin

    def embed(self, coordinates: Floats) -> Floats:
        return self.origin + np.tensordot(self.centre + self.half * coordinates, self.axes, 1)

    @property
    def anchor(self) -> Floats:
        """The coordinates at which ``centre + half * c`` is nearest to zero."""
        return (-self.centre / self.half).clip(-1, 1)

    def terms(self, graph: Builder) -> Terms:
        """The input, flat."""
        origin, axes = self.origin.ravel(), self.axes.reshape(len(self.axes), -1)
        steps = self.half[:, None] * axes
        moving = graph.total(terms.scaled(graph.coordinates, steps.T))
        moving["shift"] = origin + self.centre @ axes
        moving["bulk"] = abs(origin) + abs(self.centre) @ abs(axes) + self.bulk
        return moving


def spread(count: int, dimensions: int) -> Floats:
    """Points all over [-1, 1]^dimensions, near its corners too, and on no line of symmetry."""
    corners = np.array([[-0.993, -0.981], [0.987, -0.995], [0.997, 0.979], [-0.983, 0.991]])
    # Steps by the powers of the plastic number leave the most even gaps.
    even = 2 * (np.arange(1, count - 3)[:, None] * [0.7548776662466927, 0.5698402909980532] % 1) - 1
    return np.concatenate([corners, even])[:, :dimensions].copy()
