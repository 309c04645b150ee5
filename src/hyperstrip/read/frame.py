"""The flat piece of input space that a network's coordinates stand for, and its limit of size."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hyperstrip.errors import HyperstripError
from hyperstrip.network.graph import Network
from hyperstrip.network.stages import RELATIVE, stages
from hyperstrip.read import terms
from hyperstrip.read.builder import Builder
from hyperstrip.read.terms import Terms
from hyperstrip.support.arrays import Floats

WRAPPING = """To vary some of a torch module's inputs, map Wrapper(model, row, varied). Here \
row is a flat tensor of all its inputs, and varied lists the positions of those in the box.

class Wrapper(torch.nn.Module):
    def __init__(self, model, row, varied):
        super().__init__()
        self.model, self.row, self.varied = model, row, varied

    def forward(self, x):
        rows = self.row.repeat(len(x), 1)
        rows[:, self.varied] = x
        return self.model(rows)  # for two tensors: self.model(*rows.split(sizes, 1))
"""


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
    #: Entries of the origin, as they were given.
    held: Mapping[int, Any] = field(default_factory=dict)
    stored: bool = False  # whether a map's file holds the origin and the axes

    def check_features(self, features: Sequence[str]) -> None:
        """Refuse to vary a feature that is not among the model's."""
        moving = np.array(self.features)[self.axes.any(0)].tolist() if self.features else []
        if strange := [name for name in moving if name not in features]:
            raise HyperstripError(
                f"the model has no feature {strange[0]!r}; it has {', '.join(features)}"
            )

    def in_order(self, features: Sequence[str]) -> "Frame":
        """These features alone, in this order."""
        assert self.features
        self.check_features(features)
        if missing := [name for name in features if name not in self.features]:
            raise HyperstripError(f"the row lacks {', '.join(missing)}")
        places = [self.features.index(name) for name in features]
        held = {new: self.held[old] for new, old in enumerate(places) if old in self.held}
        origin, axes = self.origin[places], self.axes[:, places]
        return replace(self, origin=origin, axes=axes, features=tuple(features), held=held)

    def places_but(self, read: Collection[int]) -> tuple[int, ...]:
        return tuple(place for place in range(self.origin.size) if place not in read)

    def require_numbers(self, why: str) -> None:
        for place in np.flatnonzero(~np.isfinite(self.origin))[:1]:
            name = repr(self.features[place]) if self.features else place
            raise HyperstripError(f"feature {name} of the row is {self.held[place]!r}, {why}")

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
    heights = np.append(
        [0.989, -0.977, 0.994, -0.986], 2 * (np.arange(1, count - 3) * 2**0.5 % 1) - 1
    )
    return np.column_stack([np.concatenate([corners, even]), heights])[:, :dimensions].copy()


#: A share of the box: ten thousand times what rounding may move a crease.
_SPECK = 1e-9
#: In the model's own units. A smaller value is taken for a zero that rounding has spoilt.
_SLIGHT = 1e-6


def check_resolution(network: Network, frame: Frame, errors: Floats) -> None:
    """Refuse a box so wide that all a network does shrinks to one point of it.

    Rounding is relative to the box. Where most creases of a layer nearly meet, the engine takes
    them to meet, which is right for a network without biases, and wrong for one seen from too far
    away. errors are those of the outputs, at some points.
    """
    if np.delete(errors, network.meaning.masked, 1).max() < RELATIVE * _SLIGHT / _SPECK / 10:
        return  # nothing is steep enough to change by _SLIGHT within a speck
    axes = np.eye(network.dimensions)
    steps = _SPECK * np.vstack([0 * axes[0], axes, -axes])
    for focus in (frame.anchor, _where_creases_meet(network)):
        for gaps in _gaps(network, focus + steps):
            size, change = abs(gaps[0]), abs(gaps - gaps[0]).max(0)
            crowded = (size > _SLIGHT) & (size < change)
            if crowded.any() and 2 * (size < change).sum() > np.count_nonzero(change):
                raise HyperstripError(
                    "this network is beyond float64 on this box: a whole layer of it acts within "
                    f"{_SPECK:g} of the box's width. Try a smaller box."
                )


def _gaps(network: Network, points: Floats) -> Iterator[Floats]:
    """For each stage, (points, neurons): the way to a breakpoint, or to another class's score."""
    state = points[:, None].copy()
    for stage in stages(network):
        state = stage.advance(state, np.arange(len(points)))
        if bend := stage.next_bend:
            ways = state[:, :, : bend.size] - bend.breakpoints
            yield ways[:, abs(ways[0]).argmin(0), np.arange(bend.size)]
        else:
            scores = state[:, 0]
            yield scores - scores[:, [scores[0].argmax()]] if scores.shape[1] > 1 else scores


def _where_creases_meet(network: Network) -> Floats:
    """The point of the box that comes nearest to lying on all creases of the first layer."""
    at_centre, *moved = next(_gaps(network, np.eye(network.dimensions + 1, network.dimensions, -1)))
    return np.linalg.lstsq((moved - at_centre).T, -at_centre)[0].clip(-1, 1)
