"""Remove the rare cell that rounding its vertices has flattened or twisted."""

from dataclasses import replace
from typing import Any

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.mesh import cells
from hyperstrip.geometry.mesh.cells import Mesh
from hyperstrip.support.arrays import Floats, Ints

# In units of the spacing of floats. A cell whose corners are all sharper is surely sound.
_SAFE_HEIGHT = 4
_SHORT_EDGE = 8


def repair(mesh: Mesh, box: Box) -> tuple[Mesh, Ints]:
    """A mesh of valid polygons, and for each of its cells the index that it had."""
    kept = np.arange(len(mesh))
    while len(broken := _broken_cells(mesh, box)):
        edges = np.flatnonzero(np.isin(mesh.cell_of_corner, broken))
        lengths = abs(np.diff(mesh.segments(edges), axis=1)[:, 0] / box.spacing).max(1)
        if (short := lengths <= _SHORT_EDGE).any():
            mesh = _contract(mesh, edges[short], box)
        else:
            of_first = mesh.cell_of_corner[edges] == broken[0]
            mesh = _dissolve(mesh, edges[of_first][lengths[of_first].argmax()])
        mesh, survives = _drop_spikes(mesh)
        kept = kept[survives]
    return mesh, kept


def _broken_cells(mesh: Mesh, box: Box) -> Ints:
    heights = _SAFE_HEIGHT * box.spacing
    suspect = cells.blunt_cells(mesh.points, mesh.corners, mesh.offsets, heights)
    if not suspect.any():
        return np.flatnonzero(suspect)
    suspects = mesh.select(suspect)
    polygons = suspects.polygons()
    sound = shapely.is_valid(polygons) & (shapely.area(polygons) > 0)
    sound &= shapely.is_ccw(shapely.get_exterior_ring(polygons))
    repeated = (suspects.points[suspects.corners] == suspects.points[suspects.edge_ends]).all(1)
    sound[suspects.cell_of_corner[repeated]] = False
    return np.flatnonzero(suspect)[~sound]


def _as_complex(points: Floats) -> Any:
    """Each point as one number, which numpy can sort and compare."""
    return points[:, 0] + 1j * points[:, 1]


def _contract(mesh: Mesh, edges: Ints, box: Box) -> Mesh:
    """Make the two ends of each edge one vertex, which stays on the box if either was."""
    _, first, vertex = np.unique(_as_complex(mesh.points), return_index=True, return_inverse=True)
    ends = vertex[mesh.corners[edges]], vertex[mesh.edge_ends[edges]]
    _, group = connected_components(coo_array((np.ones(len(edges)), ends), (len(first),) * 2))
    points = mesh.points[first]
    merged = np.empty_like(points)
    merged[group] = points
    for bound in (box.low, box.high):
        on, axis = np.nonzero(points == bound)
        merged[group[on], axis] = bound[axis]
    return replace(mesh, points=merged[group[vertex]])


def _dissolve(mesh: Mesh, edge: int) -> Mesh:
    """Give a flat cell to the neighbour across this edge, its longest."""
    cell, twin = mesh.cell_of_corner[edge], mesh.twins[edge]
    start, end = mesh.offsets[cell : cell + 2]
    detour = np.roll(mesh.corners[start:end], start - edge)[2:]
    corners, sizes = mesh.corners.copy(), np.diff(mesh.offsets)
    corners[start:end] = corners[start]  # a ring of one point, which _drop_spikes removes
    if twin >= 0:
        corners = np.insert(corners, twin + 1, detour)
        sizes[mesh.cell_of_corner[twin]] += len(detour)
    return replace(mesh, corners=corners, offsets=np.append(0, np.cumsum(sizes)))


def _drop_spikes(mesh: Mesh) -> tuple[Mesh, Ints]:
    """Remove repeated corners and edges that turn straight back, then cells that are left empty."""
    survivors = np.arange(len(mesh))
    while True:
        following = np.arange(1, len(mesh.corners) + 1)
        following[mesh.offsets[1:] - 1] = mesh.offsets[:-1]
        at = _as_complex(mesh.points)[mesh.corners]
        drop = at == at[following]
        if not drop.any():
            drop[following] = at == at[following[following]]
        if not drop.any():
            return mesh, survivors
        sizes = np.bincount(mesh.cell_of_corner[~drop], minlength=len(mesh))
        alive = sizes >= 3
        mesh = replace(mesh, corners=mesh.corners[~drop], offsets=np.append(0, np.cumsum(sizes)))
        mesh, survivors = mesh.select(alive), survivors[alive]
