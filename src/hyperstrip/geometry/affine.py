"""Each cell's affine map, as the product of the layers that are active on it.

Fitting a map to a cell's vertex values would be quicker, but ill-conditioned on thin cells.
"""

import numpy as np

from hyperstrip.geometry.network import Floats, Ints, Network

_BATCH_BYTES = 2**22


def affine_maps(network: Network, centres: Floats, areas: Floats, forks: Ints) -> Floats:
    """(cells, outputs, 3), acting on (x, y, 1).

    forks[i] is the first layer in which cell i parts from cell i - 1. Up to there they share
    their maps, which are computed once.
    """
    *hidden, last = network.layers
    size = max(16, _BATCH_BYTES // (24 * max(len(layer.bias) for layer in network.layers)))
    result = np.empty((len(centres), len(last.bias), 3))
    areas = np.maximum(areas, 1e-100)
    moments = np.column_stack([centres * areas[:, None], areas])
    for start in range(0, len(centres), size):
        batch = slice(start, start + size)
        fork = np.append(0, forks[batch][1:])
        maps, owner = np.eye(3, 2)[None], np.zeros(len(fork), np.int64)  # maps: (groups, 3, width)
        for depth, layer in enumerate(hidden):
            firsts = np.flatnonzero(fork <= depth)
            maps = _through(maps, layer.weight, layer.bias)[owner[firsts]]
            inside = np.add.reduceat(moments[batch], firsts)
            z = ((inside / inside[:, 2:])[:, None] @ maps)[:, 0]
            slope, intercept = layer.activation.linearise(z)
            maps *= slope[:, None]
            maps[:, 2] += intercept
            owner = np.cumsum(fork <= depth) - 1
        result[batch] = _through(maps, last.weight, last.bias)[owner].mT
    return result


def _through(maps: Floats, weight: Floats, bias: Floats) -> Floats:
    result = (maps.reshape(-1, maps.shape[2]) @ weight).reshape(len(maps), 3, -1)
    result[:, 2] += bias
    return result
