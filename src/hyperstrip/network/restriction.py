"""The same function on [-1, 1]^2, from only the neurons that may switch there.

On a small window of a large network, nearly every neuron stays on one piece. Every value is
then a fixed linear combination of a few symbols: the coordinates and, for each neuron that may
switch, how far it departs from its piece at the window's middle. One pass with a channel for
each symbol finds the combinations, and the symbols' ranges bound which neurons may switch next.
"""

import math
from functools import partial

import numpy as np

from hyperstrip.arrays import Floats, Ints
from hyperstrip.network import rounding
from hyperstrip.network.frame import spread
from hyperstrip.network.graph import Bend, Linear, Network, Step
from hyperstrip.network.stages import stages

_MOST_VALUES = 2**25  # symbols times the width of a state
_ONLY_ROW = np.zeros(1, np.int64)


def restrict(network: Network) -> Network:
    """A smaller network, or the given one if too many neurons switch for that to pay."""
    most_symbols = math.isqrt(network.cost)
    neurons, passed = sum(s.size for s in network.steps if isinstance(s, Bend)), 0
    steps: list[Step] = []
    symbols: tuple[int, ...] = (0,)  # the new network's nodes that hold them
    low, high = -np.ones(network.dimensions), np.ones(network.dimensions)
    state = np.eye(1 + network.dimensions, network.dimensions, -1)[None]  # channel 0: constants
    probes = rounding.with_errors(spread(5, network.dimensions))
    switching = np.empty(0, np.int64)

    for stage in stages(network):
        expected = len(low) * neurons / passed if passed else 0
        if expected > 2 * most_symbols or len(low) * stage.width > _MOST_VALUES:
            return network
        state = np.pad(state, ((0, 0), (0, len(switching)), (0, 0)))
        middle = (low + high) / 2
        add_symbols = partial(_add_symbols, stage.nodes.start, switching)
        state = stage.advance(state, _ONLY_ROW, places=middle[None], visit=add_symbols)
        add_errors = partial(rounding.add_value_errors, network)
        probes = stage.advance(probes, np.arange(len(probes)), visit=add_errors)
        errors, bend = rounding.error_of(probes).max(0), stage.next_bend
        if bend is None:
            steps.append(_combination(symbols, state[0], errors))
            break

        z, errors, passed = state[0, :, : bend.size], errors[: bend.size], passed + bend.size
        centre, radius = z[0] + middle @ z[1:], (high - middle) @ abs(z[1:])
        switching = np.flatnonzero((abs(bend.breakpoints - centre) < radius - errors).any(0))
        if len(switching):
            steps.append(_combination(symbols, z[:, switching], errors[switching]))
            steps.append(departure := _departure(bend, switching, centre[switching], len(steps)))
            least, most = _range(departure, centre[switching], radius[switching])
            symbols, low, high = (
                (*symbols, len(steps)),
                np.append(low, least),
                np.append(high, most),
            )
    return Network(network.dimensions, tuple(steps), network.logits_of)


def _add_symbols(bend_node: int, switching: Ints, node: int, values: Floats) -> None:
    if node == bend_node:
        values[0, np.arange(-len(switching), 0), switching] = 1


def _combination(symbols: tuple[int, ...], channels: Floats, errors: Floats) -> Linear:
    reads = np.arange(len(channels) - 1, dtype=np.int32)[None]
    return Linear(symbols, reads, channels[None, 1:].copy(), channels[0].copy(), errors)


def _departure(bend: Bend, neurons: Ints, centre: Floats, source: int) -> Bend:
    """These neurons' functions, less the pieces that hold at their centres."""
    breakpoints, slopes, intercepts = (part.take(neurons, 1) for part in bend.function)
    piece = (centre > breakpoints).sum(0), np.arange(len(neurons))
    return Bend((source,), breakpoints, slopes - slopes[piece], intercepts - intercepts[piece])


def _range(bend: Bend, centre: Floats, radius: Floats) -> tuple[Floats, Floats]:
    ends = centre - radius, centre + radius
    z = np.vstack([*ends, bend.breakpoints.clip(*ends)])
    piece = (z[:, None] > bend.breakpoints).sum(1), np.arange(bend.size)
    values = bend.slopes[piece] * z + bend.intercepts[piece]
    return values.min(0), values.max(0)
