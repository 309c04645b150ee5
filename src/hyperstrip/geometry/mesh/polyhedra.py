"""Convex cells of the unit cube in flat arrays, and their values at any point."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy.optimize import nnls

from hyperstrip.geometry.mesh.cells import Mesh, concatenate
from hyperstrip.support.arrays import Floats, Ints, Mask
from hyperstrip.support.compiling import compiled, inner

CUBE = np.array([*product([-1.0, 1], repeat=3)])
_CUBES_FACES = [0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]
#: In the unit cube: no other cell can come usefully nearer to a point than this.
_FOUND = 2.0**-48

_u = np.uint64  # unsigned indices need no wrap-around check


@dataclass(frozen=True, eq=False)
class Polyhedra(Mesh):
    """The rings are faces, counter-clockwise from outside. Cell i has faces[i] : faces[i + 1].

    Neighbours have all corners of their common face in common, as in a Mesh. There are about 24
    corners to a cell, so they are int32.
    """

    faces: Ints

    @staticmethod
    def cube(points: Floats, values: Floats) -> "Polyhedra":
        """One cell, whose points are in the order of CUBE."""
        corners: Any = np.array(_CUBES_FACES, np.int32).ravel()
        return Polyhedra(points, values, corners, 4 * np.arange(7), np.array([0, 6]))

    @staticmethod
    def joined(parts: Sequence["Polyhedra"]) -> "Polyhedra":
        counts = np.concatenate([np.diff(part.faces) for part in parts])
        return _of_rings(concatenate([part.rings for part in parts]), counts)

    def __len__(self) -> int:
        return len(self.faces) - 1

    @property
    def rings(self) -> Mesh:
        return Mesh(self.points, self.values, self.corners, self.offsets)

    @property
    def starts(self) -> Ints:
        return self.offsets[self.faces]

    def part(self, first: int, stop: int) -> "Polyhedra":
        faces = self.faces[first : stop + 1]
        return _of_rings(self.rings.part(faces[0], faces[-1]), np.diff(faces))

    def select(self, cells: Mask) -> "Polyhedra":
        counts = np.diff(self.faces)
        return _of_rings(self.rings.select(np.repeat(cells, counts)), counts[cells])

    def moments(self) -> tuple[Floats, Floats]:
        """Each cell's volume, and the mean of its corners."""
        return _moments(self.points, self.corners, self.offsets, self.faces)

    @property
    def size(self) -> float:
        return self.moments()[0].sum()

    def locate(self, points: Floats) -> tuple[Ints, Floats, Floats]:
        """For each point: its cell, the values there, and by how much that cell misses it.

        The values are those of a true point of the cell, so they are right if the miss is small.
        """
        count = len(points)
        found = (
            np.full(count, -1),
            np.full((count, self.values.shape[1]), np.nan),
            np.full(count, np.inf),
        )
        if count:
            # A grid of buckets, whose walls part the points evenly along each axis.
            walls = np.quantile(points, np.linspace(0, 1, round(count ** (1 / 3)) + 1), 0).T.copy()
            places = [np.searchsorted(w[1:-1], x) for w, x in zip(walls, points.T, strict=True)]
            buckets = np.ravel_multi_index(places, (walls.shape[1] - 1,) * 3)
            order = np.argsort(buckets)
            firsts = np.searchsorted(buckets[order], np.arange((walls.shape[1] - 1) ** 3 + 1))
            cells = self.points, self.values, self.corners, self.offsets, self.faces
            _locate(cells, np.ascontiguousarray(points), (walls, order, firsts), found)
        return found

    def refine(self, points: Floats) -> Iterator[tuple[Floats, float]]:
        """Values and misses again, by a slow way that loses no digits in needles of cells."""
        at, starts = self.points[self.corners], self.starts
        low, high = (f.reduceat(at, starts[:-1]) for f in (np.minimum, np.maximum))
        for point in points:
            best: tuple[Floats, float] = self.values[0], np.inf
            for cell in np.flatnonzero(((low - _FOUND <= point) & (point <= high + _FOUND)).all(1)):
                vertices = np.unique(self.corners[starts[cell] : starts[cell + 1]])
                ways = np.vstack([(self.points[vertices] - point).T, np.ones(len(vertices))])
                weights, miss = nnls(ways, [0, 0, 0, 1])
                best = (weights @ self.values[vertices], miss) if miss < best[1] else best
            yield best


def walls_at(points: Floats) -> Any:
    """For each point, a bit for each of the cube's walls that it lies on."""
    return np.packbits(np.hstack([points == -1, points == 1]), axis=1)[:, 0]


def on_walls(faces: Mesh) -> Mask:
    return np.bitwise_and.reduceat(walls_at(faces.points)[faces.corners], faces.offsets[:-1]) > 0


def _of_rings(rings: Mesh, counts: Ints) -> Polyhedra:
    faces = np.append(0, np.cumsum(counts))
    return Polyhedra(rings.points, rings.values, rings.corners, rings.offsets, faces)


@inner
def _way(points: Any, vertex: int, start: Any) -> tuple[float, float, float]:
    v = _u(vertex)
    return points[v, 0] - start[0], points[v, 1] - start[1], points[v, 2] - start[2]


@inner
def _determinant(a: Any, b: Any, c: Any) -> float:
    x, y, z = b[1] * c[2] - b[2] * c[1], b[2] * c[0] - b[0] * c[2], b[0] * c[1] - b[1] * c[0]
    return a[0] * x + a[1] * y + a[2] * z


@compiled
def _moments(points: Any, corners: Any, offsets: Any, faces: Any) -> tuple[Any, Any]:
    volumes, centres = np.empty(len(faces) - 1), np.empty((len(faces) - 1, 3))
    for cell in range(len(volumes)):
        start, end = offsets[faces[cell]], offsets[faces[cell + 1]]
        apex = _way(points, corners[start], (0.0, 0.0, 0.0))
        volume = x = y = z = 0.0
        for face in range(faces[cell], faces[cell + 1]):
            a = b = _way(points, corners[offsets[face]], apex)
            for k in range(offsets[face], offsets[face + 1]):
                c = _way(points, corners[_u(k)], apex)
                volume += _determinant(a, b, c) if k > offsets[face] + 1 else 0.0
                x, y, z, b = x + c[0], y + c[1], z + c[2], c
        volumes[cell] = volume / 6
        for axis, total in enumerate((x, y, z)):
            centres[cell, axis] = apex[axis] + total / (end - start)
    return volumes, centres


@inner
def extent(points: Any, corners: Any, start: int, end: int) -> Any:
    """The least and the greatest coordinates of these corners, a little widened."""
    low = high = _way(points, corners[start], (0.0, 0.0, 0.0))
    for k in range(start, end):
        x, y, z = _way(points, corners[_u(k)], (0.0, 0.0, 0.0))
        low = min(low[0], x), min(low[1], y), min(low[2], z)
        high = max(high[0], x), max(high[1], y), max(high[2], z)
    return (
        (low[0] - _FOUND, low[1] - _FOUND, low[2] - _FOUND),
        (high[0] + _FOUND, high[1] + _FOUND, high[2] + _FOUND),
    )


@inner
def _buckets(walls: Any, axis: int, low: Any, high: Any) -> tuple[int, int]:
    """The range of those that reach between these ends."""
    first, last = 0, walls.shape[1] - 1
    while first < last and walls[axis, first + 1] < low[axis]:
        first += 1
    stop = first
    while stop < last and walls[axis, stop] <= high[axis]:
        stop += 1
    return first, stop


@compiled
def _locate(cells: Any, at: Any, grid: Any, found: Any) -> None:
    (points, _, corners, offsets, faces), (walls, order, firsts) = cells, grid
    side, misses = walls.shape[1] - 1, found[2]
    for cell in range(len(faces) - 1):
        low, high = extent(points, corners, offsets[faces[cell]], offsets[faces[cell + 1]])
        (i0, i1), (j0, j1) = _buckets(walls, 0, low, high), _buckets(walls, 1, low, high)
        k0, k1 = _buckets(walls, 2, low, high)
        for i in range(i0, i1):
            for row in range((i * side + j0) * side, (i * side + j1) * side, side):
                for turn in range(firsts[row + k0], firsts[row + k1]):
                    n = order[turn]
                    near = misses[n] > _FOUND
                    for axis in range(3):
                        near &= low[axis] <= at[n, axis] <= high[axis]
                    if near:
                        _try_cell(cells, cell, (at[n, 0], at[n, 1], at[n, 2]), n, found)


@inner
def _try_cell(cells: Any, cell: int, point: Any, n: int, found: Any) -> None:
    """Look for the point in each tetrahedron between the cell's first corner and a face."""
    (points, values, corners, offsets, faces), (owners, out, misses) = cells, found
    apex = corners[offsets[faces[cell]]]
    for face in range(faces[cell] + 1, faces[cell + 1]):
        for k in range(offsets[face] + 1, offsets[face + 1] - 1):
            tetrahedron = apex, corners[offsets[face]], corners[k], corners[k + 1]
            a, b = _way(points, tetrahedron[0], point), _way(points, tetrahedron[1], point)
            c, d = _way(points, tetrahedron[2], point), _way(points, tetrahedron[3], point)
            p, q = max(_determinant(b, c, d), 0.0), max(_determinant(a, d, c), 0.0)
            r, s = max(_determinant(a, b, d), 0.0), max(_determinant(a, c, b), 0.0)
            miss, total = 0.0, p + q + r + s
            for axis in range(3):
                miss += abs(p * a[axis] + q * b[axis] + r * c[axis] + s * d[axis]) / total
            if miss < misses[n]:
                owners[n], misses[n] = cell, miss
                for j in range(values.shape[1]):
                    base = values[apex, j]
                    rise = q * (values[tetrahedron[1], j] - base) + r * (
                        values[tetrahedron[2], j] - base
                    )
                    out[n, j] = base + (rise + s * (values[tetrahedron[3], j] - base)) / total
