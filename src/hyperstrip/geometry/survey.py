"""Tell from a few small windows that a box has far too many cells, without making them."""

import numpy as np

from hyperstrip.arrays import Floats
from hyperstrip.geometry.engine import SQUARE, activation_regions
from hyperstrip.geometry.mesh import Mesh
from hyperstrip.network.frame import spread
from hyperstrip.network.graph import Network

_WINDOWS = 12
# At the limit, a window holds this many cells on average. Counting stops at four times that.
_EXPECTED, _CROWDED = 12, 4


def far_too_many(network: Network, bounds: list[Floats] | None, limit: int) -> bool:
    """Whether half of the windows are several times as crowded as the limit allows on average.

    Only cells that lie wholly in a window count, so long thin cells cannot inflate the answer.
    """
    half = np.sqrt(_EXPECTED / limit)
    if half > 0.05:
        return False  # making that many cells is as quick
    crowded = 0
    for turn, centre in enumerate(spread(_WINDOWS + 4, 2)[4:] * (1 - half), 1):
        crowded += _is_crowded(network, bounds, centre + half * SQUARE)
        if crowded == _WINDOWS // 2 or turn - crowded > _WINDOWS // 2:
            break
    return crowded == _WINDOWS // 2


def _is_crowded(network: Network, bounds: list[Floats] | None, window: Floats) -> bool:
    inside = 0

    def enough(meshes: list[Mesh]) -> bool:
        nonlocal inside
        inside = sum(_cells_inside(mesh, window) for mesh in meshes)
        return inside >= _CROWDED * _EXPECTED or sum(map(len, meshes)) > 100 * _EXPECTED

    activation_regions(network, bounds, enough, square=window)
    return inside >= _CROWDED * _EXPECTED


def _cells_inside(mesh: Mesh, window: Floats) -> int:
    points = mesh.points[mesh.corners]
    on_border = ((points == window[0]) | (points == window[2])).any(1)
    return int((~np.logical_or.reduceat(on_border, mesh.offsets[:-1])).sum())
