"""How close to a breakpoint a pre-activation must be to count as on it.

A fixed epsilon fails as soon as the weights or the box are rescaled, and a worst-case bound
grows exponentially with depth. So the rounding error is measured: random errors, each as
large as rounding could make, are carried through the network at a grid of points.
"""

import numpy as np

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.network import Floats, Layer, Network, Piecewise

#: The error allowed for, relative to the terms of a sum: 512 units in the last place.
RELATIVE = 2.0**-43

_TICKS = np.linspace(-1, 1, 7)
_PROBES = np.stack(np.meshgrid(_TICKS, _TICKS), -1).reshape(-1, 2)


def on_unit_square(network: Network, box: Box) -> Network:
    """The same function of coordinates in [-1, 1]^2, where floats are evenly fine."""
    first, *rest = network.layers
    weight, bias = first.weight * box.half[:, None], box.centre @ first.weight + first.bias
    return Network((Layer(weight, bias, first.activation), *rest), network.logits_of)


def tolerances(unit_network: Network, box: Box) -> list[Floats]:
    """One tolerance for each neuron of each layer."""
    # A cell must also be wide enough to survive rounding to the box's own coordinates.
    return _carry_errors(unit_network, 8 * box.spacing / box.half, of_gradients=False)


def gradient_tolerances(unit_network: Network) -> Floats:
    """For each output, how far two gradients may differ and still be the same one."""
    return _carry_errors(unit_network, np.zeros(2), of_gradients=True)[-1]


@np.errstate(over="ignore", invalid="ignore")
def _carry_errors(network: Network, input_error: Floats, of_gradients: bool) -> list[Floats]:
    rng = np.random.default_rng(0)

    def random_signs(shape: tuple[int, ...]) -> Floats:
        return rng.integers(2, size=shape) * 2.0 - 1

    h, error = _PROBES, input_error * random_signs(_PROBES.shape)
    direction = random_signs(_PROBES.shape)
    result = []
    for depth, layer in enumerate(network.layers, 1):
        z = h @ layer.weight + layer.bias
        if of_gradients:  # biases, however large, add no error to a gradient
            terms = abs(direction).max(0) @ abs(layer.weight)
        else:
            terms = abs(h).max(0) @ abs(layer.weight) + abs(layer.bias)
        if not (terms < 1e300).all():
            raise HyperstripError(f"the values of affine layer {depth} overflow float64 on the box")
        error = error @ layer.weight + RELATIVE * terms * random_signs(z.shape)
        result.append(abs(error).max(0))
        gain = _error_gain(layer.activation, z)
        h, error, direction = layer.activation(z), error * gain, (direction @ layer.weight) * gain
    return result


def _error_gain(activation: Piecewise, z: Floats) -> Floats:
    """The slope at each probe, or 1 for a neuron that may wake only between the probes."""
    slope, _ = activation.linearise(z)
    near = np.zeros(z.shape[1], bool)
    for point in activation.breakpoints:
        near |= abs(z - point).min(0) <= np.ptp(z, axis=0)
    return np.where(near & ~slope.any(0), 1.0, slope)
