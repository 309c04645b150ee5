"""The same function on the box, from only the neurons that may switch there.

On a small window of a large network, nearly every neuron stays on one piece. Every value is
then a fixed linear combination of a few symbols: the coordinates and, for each neuron that may
switch, how far it departs from its piece at the window's middle. One pass with a channel for
each symbol finds the combinations, and the symbols' ranges bound which neurons may switch next.
"""

import math
from dataclasses import replace

import numpy as np

from hyperstrip.network import rounding
from hyperstrip.network.graph import Bend, Linear, Network, Step
from hyperstrip.network.stages import Errors, stages
from hyperstrip.support.arrays import Floats

_MOST_VALUES = 2**25  # symbols times the width of a state
_FIRST_SYMBOL = 5  # the channels before it: the constant, its two errors, and the gradient's two
_ONLY_ROW = np.zeros(1, np.int64)


def restrict(network: Network) -> Network:
    """A smaller network, or the given one if too many neurons switch for that to pay."""
    most_symbols = math.isqrt(network.cost)
    neurons, passed = sum(s.size for s in network.steps if isinstance(s, Bend)), 0
    steps: list[Step] = []
    nodes: tuple[int, ...] = (0,)  # those of the new network that hold the symbols
    # For each symbol: the middle and the radius of its range, and about its steepest slope.
    symbols = np.tile([[0.0], [1], [1]], network.dimensions)
    state = np.eye(_FIRST_SYMBOL + network.dimensions, network.dimensions, -_FIRST_SYMBOL)[None]
    bent = np.empty(0)  # the channels of the next stage's bend

    def visit(node: int, values: Floats) -> None:
        step, channels = network.steps[node - 1], values[0]
        if isinstance(step, Bend):
            channels[:] = bent
        variation = rounding.RELATIVE * symbols[2] @ abs(channels[_FIRST_SYMBOL:])
        value = variation + rounding.RELATIVE * abs(channels[0]) + rounding.floor(step)
        channels[1:3] += value * rounding.phases(node, step.size)
        channels[3:5] += variation * rounding.phases(node, step.size)

    layers: list[int] = []
    for layer, stage in enumerate(stages(network)):
        count = symbols.shape[1]
        if count * neurons > 2 * most_symbols * passed > 0 or count * stage.width > _MOST_VALUES:
            return network
        state, bend = stage.advance(state, _ONLY_ROW, errors=Errors(visit)), stage.next_bend
        if bend is None:
            steps.append(_combination(nodes, state[0]))
            break

        z, passed = state[0, :, : bend.size], passed + bend.size
        centre = z[0] + symbols[0] @ z[_FIRST_SYMBOL:]
        radius, errors = symbols[1] @ abs(z[_FIRST_SYMBOL:]), abs(z[1:3]).sum(0)
        piece = (centre > bend.breakpoints).sum(0), np.arange(bend.size)
        slope, intercept = bend.slopes[piece], bend.intercepts[piece]
        switching = np.flatnonzero((abs(bend.breakpoints - centre) < radius - errors).any(0))
        if (count + len(switching)) * state.shape[2] > _MOST_VALUES:
            return network
        bent = np.vstack([slope * z, switching[:, None] == np.arange(bend.size)])
        bent[0] += intercept
        if len(switching):
            steps.append(_combination(nodes, z[:, switching]))
            parts = bend.breakpoints, bend.slopes - slope, bend.intercepts - intercept
            departure = Bend((len(steps),), *(part.take(switching, 1) for part in parts))
            steps.append(departure)
            layers.append(int(network.layers_of(layer)))
            new = _extent(departure, centre[switching], radius[switching])
            nodes, symbols = (*nodes, len(steps)), np.hstack([symbols, new])
            state = np.pad(state, ((0, 0), (0, len(switching)), (0, 0)))
    return replace(network, steps=tuple(steps), layers=tuple(layers))


def _combination(nodes: tuple[int, ...], channels: Floats) -> Linear:
    weight, errors = channels[None, _FIRST_SYMBOL:].copy(), abs(channels[1:_FIRST_SYMBOL])
    reads = np.arange(weight.shape[1], dtype=np.int32)[None]
    return Linear(nodes, reads, weight, channels[0].copy(), errors[:2].sum(0), errors[2:].sum(0))


def _extent(bend: Bend, centre: Floats, radius: Floats) -> Floats:
    ends = centre - radius, centre + radius
    z = np.vstack([*ends, bend.breakpoints.clip(*ends)])
    piece = (z[:, None] > bend.breakpoints).sum(1), np.arange(bend.size)
    values = bend.slopes[piece] * z + bend.intercepts[piece]
    low, high = values.min(0), values.max(0)
    return np.stack([(low + high) / 2, (high - low) / 2, radius * abs(bend.slopes).max(0)])
