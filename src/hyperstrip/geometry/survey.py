"""Tell from small windows that a box has too many cells, without making them.

A box has about as many cells as vertices, and a window's vertices are a fair sample of those.
"""

import numpy as np

from hyperstrip.arrays import Floats
from hyperstrip.geometry.engine import SQUARE, activation_regions
from hyperstrip.geometry.mesh import Mesh
from hyperstrip.network.frame import spread
from hyperstrip.network.graph import Network

_FEWEST_WINDOWS, _MOST_WINDOWS = 6, 400
#: At the limit, a window holds this many vertices on average.
_EXPECTED = 12
#: The mean must lie this many standard errors above that, or one below, to end the survey.
_SURE = 4


def far_too_many(network: Network, bounds: list[Floats] | None, limit: int) -> bool:
    half = np.sqrt(_EXPECTED / limit)
    if half > 0.05:
        return False  # making that many cells is as quick
    counts: list[int] = []
    for centre in spread(_MOST_WINDOWS + 4, 2)[4:] * (1 - half):
        # A count stops early, so that one crowded window takes little time and little weight.
        most = _EXPECTED * max(4, len(counts) // 2)
        counts.append(_count_vertices(network, bounds, centre + half * SQUARE, most))
        if len(counts) >= _FEWEST_WINDOWS:
            excess = np.mean(counts) - _EXPECTED
            error = np.sqrt(max(float(np.var(counts, ddof=1)), _EXPECTED) / len(counts))
            if not -error < excess < _SURE * error:
                return bool(excess > 0)
    return False


def _count_vertices(
    network: Network, bounds: list[Floats] | None, window: Floats, most: int
) -> int:
    count = 0

    def enough(meshes: list[Mesh]) -> bool:
        nonlocal count
        points = np.concatenate([mesh.points[mesh.corners] for mesh in meshes])
        # Four cells meet at a vertex, so each corner off the window's border counts as a quarter.
        count = int(((points != window[0]) & (points != window[2])).all(1).sum()) // 4
        return count >= most or sum(map(len, meshes)) > 25 * most

    activation_regions(network, bounds, enough, square=window)
    return min(count, most)
