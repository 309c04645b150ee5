"""Tiles that cover the box, and the joining of cells where the outputs have no crease."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hyperstrip.geometry import checks
from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.mesh.cells import Mesh
from hyperstrip.geometry.mesh.sampling import values_at
from hyperstrip.geometry.skelex.affine import CellMaps
from hyperstrip.network.rounding import error_of
from hyperstrip.support.arrays import Floats, Ints
from hyperstrip.support.compiling import compiled, inner

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PIXELS = 900


@dataclass(frozen=True, eq=False, repr=False)
class Tessellation:
    """Tiles that cover the box without overlap; ``len`` counts them.

    Polygons and maps are made when they are first asked for.
    """

    mesh: Mesh
    maps: CellMaps
    outputs: range
    tile_of_cell: Ints
    cell_of_tile: Ints  # the one whose map stands for it

    def __len__(self) -> int:
        return len(self.cell_of_tile)

    def __repr__(self) -> str:
        return f"<Tessellation of {len(self):,} tiles>"

    def _repr_png_(self) -> bytes:
        from hyperstrip.plotting.export import preview  # matplotlib is slow to import

        return preview(partial(plot_tiles, self))

    @cached_property
    def polygons(self) -> Any:
        """An array of shapely polygons. Neighbours share their vertices exactly."""
        mesh, tiles = self.mesh, self.tile_of_cell
        alone = np.bincount(tiles)[tiles] == 1
        polygons = np.empty(len(self), object)
        if alone.any():
            polygons[tiles[alone]] = mesh.select(alone).polygons()
        if not alone.all():
            mesh, tiles = mesh.select(~alone), tiles[~alone]
            edges = np.flatnonzero(mesh.across(tiles) != tiles[mesh.cell_of_corner])
            faces, owners = mesh.outline(edges, tiles)
            polygons[owners] = faces
        return polygons

    @cached_property
    def affine(self) -> Floats:
        """Shape (tiles, outputs, 3): on tile i the outputs are ``affine[i] @ (x, y, 1)``."""
        return self.maps.on_box(self.cell_of_tile)[:, self.outputs]

    @cached_property
    def slopes(self) -> Floats:
        """Shape (tiles, outputs): the length of each output's gradient."""
        return np.hypot(self.affine[..., 0], self.affine[..., 1])

    @cached_property
    def edges(self) -> Floats:
        """Shape (edges, 2, 2): both ends of each straight piece between two tiles."""
        mesh, tiles = self.mesh, self.tile_of_cell
        return mesh.segments(mesh.across(tiles) > tiles[mesh.cell_of_corner])

    @cached_property
    def neighbours(self) -> Ints:
        """Shape (2, edges): the two tiles at each of the edges."""
        tile = self.tile_of_cell[self.mesh.cell_of_corner]
        other = self.mesh.across(self.tile_of_cell)
        return np.stack([tile, other])[:, other > tile]

    def image_of(self, values: Floats) -> Floats:
        mesh, each = self.mesh, np.arange(len(self.mesh.corners))
        flat = values[self.tile_of_cell[mesh.cell_of_corner], None]
        return _image(Mesh(mesh.points[mesh.corners], flat, each, mesh.offsets), self.maps.box)


def pixels(tiles: Tessellation) -> Floats:
    """The tiles' first output, on a fine grid."""
    values = tiles.mesh.values[:, tiles.outputs[:1]].copy()
    return _image(replace(tiles.mesh, values=values), tiles.maps.box)


def _image(mesh: Mesh, box: Box) -> Floats:
    ticks = (2 * np.arange(_PIXELS) + 1) / _PIXELS - 1
    points = box.from_unit(np.stack(np.meshgrid(ticks, ticks), -1).reshape(-1, 2))
    return values_at(mesh, points).reshape(_PIXELS, _PIXELS)


def plot_tiles(tiles: Tessellation, ax: "Axes", colours: Any = None) -> "Axes":
    """Draw cells or linear regions. Unless colours are given, tints tell neighbours apart."""
    from hyperstrip.plotting import maps

    if colours is None and len(tiles.mesh) <= maps.MANY_CELLS:
        colours = maps.tints(len(tiles), tiles.neighbours)
    if colours is not None:
        maps.fill(ax, tiles.polygons, colours, zorder=maps.SHADING)
    maps.draw_segments(ax, tiles.edges, zorder=maps.CREASES)
    maps.frame(ax, tiles.maps.box.bounds)
    return ax


def join_cells(mesh: Mesh, maps: CellMaps, outputs: range) -> Tessellation:
    """The vertices' values show most creases at once. The affine maps settle the rest."""
    rings = mesh.corners, mesh.edge_ends, mesh.cell_of_corner, mesh.offsets, mesh.twins
    points = mesh.points / maps.box.spacing
    edges = _maybe_flat(points, mesh.values, rings, outputs.start, outputs.stop)
    pairs = mesh.cell_of_corner[np.stack([edges, mesh.twins[edges]])]
    cells, (left, right) = np.unique(pairs, return_inverse=True)
    channels = maps.on_unit_square(cells, errors=True)[..., outputs]
    gradients, errors = channels[:, 1:3], error_of(channels)

    def alike(a: Any, b: Any, slack: float) -> Any:
        """The function is continuous, so equal gradients mean equal maps."""
        return (abs(gradients[a] - gradients[b]).max(1) <= slack * (errors[a] + errors[b])).all(1)

    flat = alike(left, right, 1)
    joined = coo_array((np.ones(flat.sum()), tuple(pairs[:, flat])), shape=(len(mesh),) * 2)
    count, tiles = connected_components(joined, directed=False)
    largest, by_area = np.empty(count, np.int64), cells[np.argsort(maps.areas[cells])]
    largest[tiles] = np.arange(len(mesh))
    largest[tiles[by_area]] = by_area
    if not alike(np.arange(len(cells)), np.searchsorted(cells, largest[tiles[cells]]), 256).all():
        raise checks.beyond_float64("rounding hides which cells have the same affine map")
    return Tessellation(mesh, maps, outputs, tiles, largest)


@compiled
def _maybe_flat(points: Any, values: Any, rings: Any, first: int, stop: int) -> Any:
    """The inner edges whose two cells' values could lie in one plane, each edge once.

    points are in units of the spacing of floats, so each coordinate is good to about 1.
    """
    corners, ends, cell_of_corner, offsets, twins = rings
    result, found, outputs = np.empty(len(corners) // 2, np.int64), 0, values.shape[1] // 2
    for edge, twin in enumerate(twins):
        if twin < edge:
            continue
        p, q = corners[edge], ends[edge]
        a = _farthest(points, corners, offsets, cell_of_corner[edge], p, q)
        b = _farthest(points, corners, offsets, cell_of_corner[twin], q, p)
        # These weights sum an affine function's four values to zero.
        weights = _area(points, p, a, b), _area(points, p, b, q), _area(points, p, q, a)
        others, span, creased = (q, a, b), 0.0, False
        for v in others:
            span += abs(points[v, 0] - points[p, 0]) + abs(points[v, 1] - points[p, 1])
        for j in range(first, stop):
            bulge, noise = 0.0, 0.0
            for k, v in enumerate(others):
                rise, weight = values[v, j] - values[p, j], weights[k]
                bulge += rise * weight
                noise += abs(weight) * (values[v, outputs + j] + values[p, outputs + j])
                noise += 8 * span * abs(rise)
            creased |= abs(bulge) > 8 * noise
        if not creased:
            result[found], found = edge, found + 1
    return result[:found]


@inner
def _area(points: Any, a: int, b: int, c: int) -> float:
    ux, uy = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1]
    return ux * (points[c, 1] - points[a, 1]) - uy * (points[c, 0] - points[a, 0])


@inner
def _farthest(points: Any, corners: Any, offsets: Any, cell: int, p: int, q: int) -> int:
    best, height = p, -np.inf
    for k in range(offsets[cell], offsets[cell + 1]):
        area = _area(points, p, q, corners[k])
        if area > height:
            best, height = corners[k], area
    return best
