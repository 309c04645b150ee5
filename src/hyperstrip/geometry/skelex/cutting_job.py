"""Size up a box's cells before they are made, and make them if they are allowed."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from hyperstrip.geometry import work
from hyperstrip.geometry.mesh.cells import Mesh
from hyperstrip.geometry.mesh.polyhedra import CUBE
from hyperstrip.geometry.skelex.activation_regions import SQUARE, activation_regions
from hyperstrip.geometry.work import Count, Effort, TooMuchWork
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
# A network of more multiplications is worth restricting to the box first.
_LARGE = 100_000
#: A window should hold about this many vertices, and at most this share of the box.
_VERTICES, _WIDEST = 12, 0.02
#: Windows are added until the count is this precise, or until they are a hundredth of the job.
_FEWEST_WINDOWS, _MOST_WINDOWS, _PRECISE, _CELLS_FOR_A_WINDOW = 6, 200, 0.1, 10_000
_UNIT = {2: SQUARE, 3: CUBE}
#: Four polygons meet at a vertex; or eight polyhedra, each with three faces.
_CORNERS_AT_A_VERTEX = {2: 4, 3: 24}


@dataclass(frozen=True, eq=False)
class Cutting:
    """The job of cutting a box into all of its cells."""

    imported: Imported  # restricted to the box, if that pays
    cells: Count
    seconds: float
    deciding: float  # the further seconds of finding the cells' classes

    def limit(self, effort: Effort) -> int:
        network = self.imported.network
        outputs = max(_FEW_OUTPUTS, network.sizes[-1])
        return effort.max_cells or MAX_CELLS[network.dimensions] * _FEW_OUTPUTS // outputs

    def fits(self, effort: Effort) -> bool:
        """False if there are surely more cells than are allowed."""
        return self.cells.fewest <= self.limit(effort)

    def run(self, effort: Effort) -> tuple[Mesh, Ints]:
        """What `activation_regions` makes of the box."""
        network, limit, cut = self.imported.network, self.limit(effort), None
        share = "hundredth" if network.dimensions == 2 else "thousandth"
        cure = (
            f"Choose a smaller box (sides a tenth as long hold about a {share} of the cells), or "
            "find the boundary alone, with boundex(model, box) or --boundary-only"
        )
        if self.fits(effort):
            effort.allow(self.seconds, "making this box's cells", cure)
            cut = activation_regions(
                network,
                self.imported.tight_bounds(),
                lambda meshes: sum(map(len, meshes)) > limit,
                square=_UNIT[network.dimensions],
                threads=effort.threads,
                progress=effort.progress,
            )
        if cut is None:
            raise TooMuchWork(
                f"the network has more than max_cells = {limit:,} cells in this box. {cure}, or "
                "raise max_cells."
            )
        return cut


def size_up(imported: Imported, progress: bool) -> Cutting:
    network, samples = imported.network, imported.samples
    with busy("sizing up the box", progress and network.cost > _LARGE):
        if network.cost > _LARGE and (network := restrict(network)) is not imported.network:
            imported = Imported(network, samples, rounding.measure(network, samples.points).bounds)
        bounds = imported.tight_bounds()
        price = work.seconds_a_cell(network, with_errors=bounds is None)
        # So many cells are made by as many lines, or planes, as there are neurons.
        cells = Count(network.neurons**network.dimensions / math.factorial(network.dimensions))
        deciding = partial(work.seconds_to_decide, network, samples.outputs)
        if cells.mean * price + deciding(cells.mean) > work.QUICK:
            cells = _count_cells(network, bounds, cells.mean, price)
    return Cutting(imported, cells, cells.mean * price, deciding(cells.mean))


def _count_cells(
    network: Network, bounds: list[Floats] | None, guess: float, price: float
) -> Count:
    """An estimate from small windows. A box has about as many cells as vertices."""
    sides = network.dimensions
    centres = spread(_MOST_WINDOWS + 4, sides)[4:]

    def sample(turn: int, share: float) -> float:
        half = share ** (1 / sides)
        window = centres[turn] * (1 - half) + half * _UNIT[sides]
        # A count stops early, so that one crowded window takes little time and little weight.
        return _count_vertices(network, bounds, window, _VERTICES * max(8, turn // 2)) / share

    share = min(_VERTICES / guess, _WIDEST)
    while True:
        samples = [sample(turn, share) for turn in range(_FEWEST_WINDOWS)]
        vertices = float(np.mean(samples)) * share
        if vertices >= _VERTICES / 3 or share == _WIDEST:
            break
        share = min(share * _VERTICES / max(vertices, 0.2), _WIDEST)

    usually_allowed = work.MAX_MINUTES * work.A_MINUTE / price
    for turn in range(_FEWEST_WINDOWS, _MOST_WINDOWS):
        count = Count.of(samples)
        clear = count.error <= _PRECISE * count.mean or count.fewest > 2 * usually_allowed
        if clear or turn * _CELLS_FOR_A_WINDOW > min(count.mean, usually_allowed):
            break
        samples.append(sample(turn, share))
    return Count.of(samples)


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
