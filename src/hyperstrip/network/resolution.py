"""Refuse a box so wide that all a network does shrinks to one point of it.

Rounding is relative to the box. Where most creases of a layer nearly meet, the engine takes them
to meet, which is right for a network without biases, and wrong for one seen from too far away.
"""

from collections.abc import Iterator

import numpy as np

from hyperstrip.arrays import Floats
from hyperstrip.errors import HyperstripError
from hyperstrip.network.frame import Frame
from hyperstrip.network.graph import Network
from hyperstrip.network.stages import stages

#: A share of the box: ten thousand times what rounding may move a crease.
_SPECK = 1e-9
#: In the model's own units. A smaller value is taken for a zero that rounding has spoilt.
_SLIGHT = 1e-6


def check(network: Network, frame: Frame, errors: Floats) -> None:
    """errors are those of the outputs, at some points."""
    if np.delete(errors, network.head.masked, 1).max() < 1e-5 * _SLIGHT:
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
