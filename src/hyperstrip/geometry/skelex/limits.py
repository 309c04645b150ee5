"""How many cells are allowed, and a quick refusal of a box that has more."""

import numpy as np

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry.checks import surely_too_many
from hyperstrip.geometry.mesh.cells import Mesh
from hyperstrip.geometry.mesh.polyhedra import CUBE
from hyperstrip.geometry.skelex.activation_regions import SQUARE, activation_regions
from hyperstrip.network import rounding
from hyperstrip.network.graph import Network
from hyperstrip.network.restriction import restrict
from hyperstrip.read.frame import spread
from hyperstrip.read.importing import Imported
from hyperstrip.support.arrays import Floats, Ints
from hyperstrip.support.progress import busy

#: By the number of the box's sides.
MAX_CELLS = {2: 5_000_000, 3: 2_000_000}
# Every cell stores every output, so with more outputs than this the default limit shrinks.
_FEW_OUTPUTS = 10
# A network of more multiplications is worth restricting to the box, and sizing up, first.
_LARGE = 100_000
# So is one with a wider layer than this, or a solid of more neurons, either of which can make
# millions of cells.
_WIDE, _MANY_NEURONS = 1000, 100
#: At the limit, a window holds this many vertices on average.
_EXPECTED, _MOST_WINDOWS = 12, 400
_WIDEST_WINDOW = 0.05  # on the unit square; with a lower limit, making all the cells is as quick
_UNIT = {2: SQUARE, 3: CUBE}
#: Four polygons meet at a vertex; or eight polyhedra, each with three faces.
_CORNERS_AT_A_VERTEX = {2: 4, 3: 24}


class TooManyCells(HyperstripError):
    """The box holds more cells than are allowed."""


def all_cells(
    imported: Imported, limit: int | None, threads: int, progress: bool
) -> tuple[Network, Mesh, Ints]:
    """The network that was cut, and what `activation_regions` makes of it."""
    network, sides = imported.network, imported.network.dimensions
    limit = limit or MAX_CELLS[sides] * _FEW_OUTPUTS // max(_FEW_OUTPUTS, network.sizes[-1])
    if small := within_reach(imported, limit, progress):
        cut = activation_regions(
            small.network,
            small.tight_bounds(),
            lambda meshes: sum(map(len, meshes)) > limit,
            square=_UNIT[sides],
            threads=threads,
            progress=progress,
        )
        if cut:
            return small.network, *cut
    share = "hundredth" if sides == 2 else "thousandth"
    raise TooManyCells(
        f"the network has more than max_cells = {limit:,} cells in this box. Choose a smaller "
        f"box (sides a tenth as long hold about a {share} of the cells), raise max_cells, or "
        "find the boundary alone, with boundex(model, box) or --boundary-only."
    )


def within_reach(imported: Imported, limit: int, progress: bool) -> Imported | None:
    """The network, restricted to the box if that pays; None if it surely has too many cells."""
    network, samples = imported.network, imported.samples
    with busy("sizing up the box", progress and network.cost > _LARGE):
        if network.cost > _LARGE and (network := restrict(network)) is not imported.network:
            imported = Imported(network, samples, rounding.measure(network, samples.points).bounds)
        large = network.cost > _LARGE or max(network.sizes) > _WIDE
        large |= network.dimensions == 3 and network.neurons > _MANY_NEURONS
        hopeless = large and _has_too_many_cells(network, imported.tight_bounds(), limit)
    return None if hopeless else imported


def _has_too_many_cells(network: Network, bounds: list[Floats] | None, limit: int) -> bool:
    """An estimate from small windows. A box has about as many cells as vertices."""
    half, unit = (_EXPECTED / limit) ** (1 / network.dimensions), _UNIT[network.dimensions]
    centres = spread(_MOST_WINDOWS + 4, network.dimensions)[4:] * (1 - half)
    # A count stops early, so that one crowded window takes little time and little weight.
    counts = (
        _count_vertices(network, bounds, centre + half * unit, _EXPECTED * max(4, turn // 2))
        for turn, centre in enumerate(centres)
    )
    return half <= _WIDEST_WINDOW and surely_too_many(counts, _EXPECTED)


def _count_vertices(
    network: Network, bounds: list[Floats] | None, window: Floats, most: int
) -> int:
    count = 0

    def enough(meshes: list[Mesh]) -> bool:
        nonlocal count
        points = np.concatenate([mesh.points[mesh.corners] for mesh in meshes])
        inside = ((points != window.min(0)) & (points != window.max(0))).all(1)
        count = int(inside.sum()) // _CORNERS_AT_A_VERTEX[network.dimensions]
        return count >= most or sum(map(len, meshes)) > 25 * most

    activation_regions(network, bounds, enough, square=window)
    return min(count, most)
