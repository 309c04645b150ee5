"""SkelEx: the exact skeleton of a network's outputs on a box."""

import os
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import nn

from hyperstrip import parsing
from hyperstrip.geometry import kernels, rounding
from hyperstrip.geometry.affine import affine_maps
from hyperstrip.geometry.domain import Box, Plane, as_points
from hyperstrip.geometry.engine import activation_regions
from hyperstrip.geometry.importing import import_network
from hyperstrip.geometry.mesh import Mesh
from hyperstrip.geometry.network import Floats, Network
from hyperstrip.geometry.repair import repair
from hyperstrip.geometry.tessellation import Tessellation

MAX_CELLS = 5_000_000
# Every cell stores every output, so with more outputs than this the default limit shrinks.
_FEW_OUTPUTS = 10


def skelex(
    model: nn.Module | str | os.PathLike[str],
    box: Any,
    *,
    plane: Plane | None = None,
    max_cells: int | None = None,
    threads: int | None = None,
    progress: bool = True,
) -> "Skeleton":
    """Find the exact regions on which a piecewise-linear network is affine.

    :param model: a module, which is left unchanged, or the path of an ONNX file. A final
        softmax or sigmoid is left off, so the skeleton is that of the logits.
    :param box: ``((x0, x1), (y0, y1))``. Float64 cannot resolve a cell narrower than about
        1e-11 of the box, so such cells may be left out; map a smaller box to see them.
    :param plane: the slice to map, if the model has more than two inputs.
    :param max_cells: stop with an error beyond this many cells. The default is 5,000,000,
        and fewer in proportion for a model with more than 10 outputs.
    :param threads: one for each core by default. The result does not depend on it.
    :param progress: show a bar if the extraction takes more than two seconds.

    >>> model = nn.Sequential(nn.ReLU(), nn.Linear(2, 1))
    >>> len(skelex(model, box=((-1, 1), (-1, 1))).cells)  # the four quadrants
    4
    """
    area = Box.of(box)
    threads = parsing.count((os.cpu_count() or 1) if threads is None else threads, "threads")
    progress = parsing.flag(progress, "progress")
    network = rounding.on_unit_square(import_network(model, area, plane), area)
    tolerances = rounding.tolerances(network, area)
    if max_cells is None:
        max_cells = MAX_CELLS * _FEW_OUTPUTS // max(_FEW_OUTPUTS, len(tolerances[-1]))
    limit = parsing.count(max_cells, "max_cells")
    mesh = activation_regions(network, tolerances, limit, threads, progress)
    return Skeleton(network, area, mesh, tolerances[-1])


class Skeleton:
    """What :func:`skelex` returns."""

    def __init__(self, unit_network: Network, box: Box, unit_mesh: Mesh, tolerance: Floats) -> None:
        self._network, self._box, self._tolerance = unit_network, box, tolerance
        areas, centres, _ = kernels.measure(unit_mesh.points, unit_mesh.corners, unit_mesh.offsets)
        self._mesh, self._kept = repair(
            replace(unit_mesh, points=box.from_unit(unit_mesh.points)), box
        )
        self._compute_maps = partial(affine_maps, unit_network, centres, areas, unit_mesh.tags)
        self._areas = areas[self._kept]

    def __repr__(self) -> str:
        what = f"logits before {self.logits_of}" if self.logits_of else "outputs"
        return f"<Skeleton of {self.outputs} {what}: {len(self._mesh):,} cells on {self.box}>"

    @property
    def box(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """``((x0, x1), (y0, y1))``."""
        return self._box.bounds

    @property
    def outputs(self) -> int:
        """The number of membership functions."""
        return len(self._tolerance)

    @property
    def logits_of(self) -> str | None:
        """The name of the final softmax or sigmoid that was left off, if there was one."""
        return self._network.logits_of

    @cached_property
    def cells(self) -> Tessellation:
        """The activation regions: convex tiles on which no neuron changes its piece."""
        return Tessellation(self._mesh, np.arange(len(self._mesh)), partial(self._maps_of, ...))

    def linear_regions(self, output: int | None = None) -> Tessellation:
        """Cells joined along the edges where every output, or the given one, has no crease.

        These tiles can be non-convex and have holes.
        """
        outputs = slice(None)
        if output is not None:
            index = parsing.whole(output, "output", most=self.outputs - 1)
            outputs = slice(index, index + 1)
        mesh = self._mesh
        inner = np.flatnonzero(mesh.twins > np.arange(len(mesh.twins)))
        left, right = mesh.cell_of_corner[inner], mesh.cell_of_corner[mesh.twins[inner]]
        for i in range(self.outputs)[outputs]:
            # The function is continuous, so equal gradients mean equal maps.
            gradients, noise = self._unit_maps[:, i, :2], self._gradient_tolerance[i]
            flat = abs(gradients[left] - gradients[right]).max(1) <= noise
            left, right = left[flat], right[flat]
        joined = coo_array((np.ones(len(left)), (left, right)), shape=(len(mesh),) * 2)
        count, tiles = connected_components(joined, directed=False)
        largest, by_area = np.empty(count, np.int64), np.argsort(self._areas)
        largest[tiles[by_area]] = by_area
        return Tessellation(mesh, tiles, partial(self._maps_of, (largest, outputs)))

    def evaluate(self, points: ArrayLike) -> Floats:
        """Shape (n, outputs), read off the skeleton with no forward pass; NaN outside the box."""
        array = as_points(points)
        values = np.full((len(array), self.outputs), np.nan)
        inside = np.flatnonzero(self._box.contains(array))
        cells = locate(self._index, array[inside])
        maps, unit = self._unit_maps[cells], (array[inside] - self._box.centre) / self._box.half
        values[inside] = (maps[..., :2] @ unit[..., None])[..., 0] + maps[..., 2]
        return values

    @cached_property
    def _index(self) -> shapely.STRtree:
        return shapely.STRtree(self.cells.polygons)

    @cached_property
    def _unit_maps(self) -> Floats:
        return self._compute_maps()[self._kept]

    @cached_property
    def _gradient_tolerance(self) -> Floats:
        return rounding.gradient_tolerances(self._network)

    def _maps_of(self, selection: Any) -> Floats:
        maps = self._unit_maps[selection].copy()
        maps[..., :2] /= self._box.half
        maps[..., 2] -= maps[..., :2] @ self._box.centre
        return maps


def locate(index: shapely.STRtree, points: Floats) -> Any:
    """For each point of the box, a tile that holds it."""
    tiles = np.full(len(points), -1)
    for start in range(0, len(points), 100_000):  # in parts, to bound shapely's memory
        part = points[start : start + 100_000]
        point, tile = index.query(shapely.points(part))
        hit = shapely.intersects_xy(index.geometries[tile], *part[point].T)
        tiles[start + point[hit]] = tile[hit]
    missed = np.flatnonzero(tiles < 0)  # in a gap of rounding's width at the box's border
    tiles[missed] = index.nearest(shapely.points(points[missed]))
    return tiles
