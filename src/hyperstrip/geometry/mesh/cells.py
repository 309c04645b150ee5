"""Convex cells in flat arrays, with values at their vertices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import shapely

from hyperstrip.support.arrays import Floats, Ints
from hyperstrip.support.compiling import compiled, inner


@dataclass(frozen=True, eq=False)
class Mesh:
    """Cell i is the counter-clockwise ring points[corners[offsets[i] : offsets[i + 1]]].

    A corner also stands for the edge from it to the next one. Neighbours have both ends of
    their common edge in common, with equal coordinates but not always equal indices.
    """

    points: Floats  # (vertices, 2)
    values: Floats  # (vertices, functions)
    corners: Ints
    offsets: Ints

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def starts(self) -> Ints:
        """Cell i has the corners starts[i] : starts[i + 1]."""
        return self.offsets

    @cached_property
    def cell_of_corner(self) -> Ints:
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    @cached_property
    def edge_ends(self) -> Ints:
        """The vertex at which each corner's edge ends."""
        ends = np.roll(self.corners, -1)
        ends[self.offsets[1:] - 1] = self.corners[self.offsets[:-1]]
        return ends

    @cached_property
    def twins(self) -> Ints:
        """For each edge, the same edge as its other cell has it; -1 if there is none."""
        return twins((self.points + 0.0).view(np.uint64), self.corners, self.edge_ends)

    def segments(self, edges: Any) -> Floats:
        """(n, 2, 2): the two ends of these edges."""
        return self.points[np.column_stack([self.corners[edges], self.edge_ends[edges]])]

    def zeros(self, values: Floats) -> Floats:
        """(n, 2, 2): the segments on which these values at the vertices stop being positive."""
        start, end = values[self.corners], values[self.edge_ends]
        crossed = (start > 0) != (end > 0)
        first, last = self.segments(crossed).swapaxes(0, 1)
        share = start[crossed] / (start - end)[crossed]
        return (first + share[:, None] * (last - first)).reshape(-1, 2, 2)

    def across(self, labels: Ints) -> Ints:
        """For each edge, the label of the cell on its other side; -1 if there is none."""
        return np.where(self.twins < 0, -1, labels[self.cell_of_corner[self.twins]])

    def part(self, first: int, stop: int) -> "Mesh":
        """These cells, with all the vertices."""
        corners = self.corners[self.offsets[first] : self.offsets[stop]]
        return replace(
            self, corners=corners, offsets=self.offsets[first : stop + 1] - self.offsets[first]
        )

    def batch(self, first: int, size: int) -> Any:
        """Up to so many cells from this one on, with only the vertices that they use."""
        part = self.part(first, min(first + size, len(self)))
        return part.select(np.ones(len(part), bool))

    @property
    def size(self) -> float:
        return moments(self.points, self.corners, self.offsets)[0].sum()

    def select(self, cells: Any) -> "Mesh":
        """The cells that a mask marks, with only the vertices that they use."""
        sizes = np.diff(self.offsets)
        rows, corners = renumber(self.corners[np.repeat(cells, sizes)], len(self.points))
        offsets = np.append(0, np.cumsum(sizes[cells]))
        return Mesh(self.points[rows], self.values[rows], corners, offsets)

    def polygons(self) -> Any:
        return shapely.polygons(
            shapely.linearrings(self.points[self.corners], indices=self.cell_of_corner)
        )

    def outline(self, edges: Any, labels: Ints) -> tuple[Any, Ints]:
        """The polygons that these edges enclose, and the label of each.

        edges must hold every edge between a wanted label and anything else. This is a
        merge by topology: it computes no intersection, so it cannot invent a hole.
        """
        segments = self.segments(edges)
        left = labels[self.cell_of_corner[edges]].tolist()
        label_left_of = dict(zip(_as_keys(segments), left, strict=True))
        once = (self.twins[edges] < edges) | ~np.isin(self.twins[edges], edges)
        faces = shapely.get_parts(shapely.polygonize(shapely.linestrings(segments[once])))
        faces = shapely.orient_polygons(faces)
        sizes = shapely.get_num_coordinates(faces)
        first = (np.cumsum(sizes) - sizes)[:, None] + [0, 1]
        first_edges = shapely.get_coordinates(faces)[first]
        found = np.array([label_left_of.get(edge, -1) for edge in _as_keys(first_edges)], np.int64)
        return faces[found >= 0], found[found >= 0]


def _as_keys(segments: Floats) -> list[bytes]:
    return (segments + 0.0).reshape(-1, 4).view("V32").ravel().tolist()


AnyMesh = TypeVar("AnyMesh", bound=Mesh)


def concatenate(meshes: Sequence[Mesh]) -> Mesh:
    corners = np.concatenate([mesh.corners for mesh in meshes])
    offsets = np.concatenate([[0], *(mesh.offsets[1:] for mesh in meshes)])
    vertex = corner = ring = 0
    for mesh in meshes:  # in place, since these are the largest arrays that there are
        corners[corner : corner + len(mesh.corners)] += vertex
        offsets[ring + 1 : ring + len(mesh.offsets)] += corner
        vertex += len(mesh.points)
        corner += len(mesh.corners)
        ring += len(mesh)
    points = np.concatenate([mesh.points for mesh in meshes])
    return Mesh(points, np.concatenate([mesh.values for mesh in meshes]), corners, offsets)


def distinct(points: Floats) -> tuple[Floats, Ints]:
    """The different points, and each one's place among them. np.unique is slower on rows."""
    order = np.lexsort(points.T)
    new = np.append(True, np.diff(points[order], axis=0).any(1))[: len(points)]
    places = np.empty(len(points), np.int64)
    places[order] = np.cumsum(new) - 1
    return points[order[new]], places


_u = np.uint64  # unsigned indices need no wrap-around check


@compiled
def renumber(corners: Any, vertices: int) -> tuple[Any, Any]:
    """The vertices that the corners use, in order of first use, and the corners as their ranks."""
    rank, rows = np.full(vertices, -1, np.int64), np.empty(vertices, np.int64)
    result, found = np.empty_like(corners), 0
    for k, vertex in enumerate(corners):
        if rank[vertex] < 0:
            rank[vertex], rows[found] = found, vertex
            found += 1
        result[k] = rank[vertex]
    return rows[:found], result


@compiled
def moments(points: Any, corners: Any, offsets: Any) -> tuple[Any, Any]:
    """Each cell's signed area, and the mean of its corners."""
    areas, centres = np.empty(len(offsets) - 1), np.empty((len(offsets) - 1, 2))
    for cell in range(len(areas)):
        start, end = _u(offsets[cell]), _u(offsets[cell + 1])
        x0, y0 = points[_u(corners[start]), 0], points[_u(corners[start]), 1]
        area = sum_x = sum_y = ax = ay = 0.0
        for k in range(start + _u(1), end):
            bx, by = points[_u(corners[k]), 0] - x0, points[_u(corners[k]), 1] - y0
            area, sum_x, sum_y, ax, ay = area + ax * by - ay * bx, sum_x + bx, sum_y + by, bx, by
        areas[cell] = area / 2
        centres[cell, 0], centres[cell, 1] = x0 + sum_x / (end - start), y0 + sum_y / (end - start)
    return areas, centres


@compiled
def blunt_cells(points: Any, corners: Any, offsets: Any, heights: Any) -> Any:
    """A mask of the cells with a corner that does not stand clear of its neighbours' line.

    heights is how far it must, as a length for x and one for y.
    """
    blunt, per_x, per_y = np.zeros(len(offsets) - 1, np.bool_), 1 / heights[0], 1 / heights[1]
    for cell in range(len(blunt)):
        start, end = _u(offsets[cell]), _u(offsets[cell + 1])
        a, b = _u(corners[end - _u(2)]), _u(corners[end - _u(1)])
        ux, uy = (points[b, 0] - points[a, 0]) * per_x, (points[b, 1] - points[a, 1]) * per_y
        for k in range(start, end):
            a, b = b, _u(corners[k])
            vx, vy = (points[b, 0] - points[a, 0]) * per_x, (points[b, 1] - points[a, 1]) * per_y
            blunt[cell] |= ux * vy - uy * vx <= abs(ux) + abs(uy) + abs(vx) + abs(vy)
            ux, uy = vx, vy
    return blunt


@compiled
def twins(bits: Any, starts: Any, ends: Any) -> Any:
    """For each edge, one that runs the other way between equal coordinates, or -1.

    bits is the coordinates, viewed as unsigned integers.
    """
    keys = np.empty(len(bits), np.uint64)
    for vertex in range(len(bits)):
        keys[vertex] = _stir(_stir(bits[vertex, 0]) + bits[vertex, 1])
    size = 1 << int(np.log2(len(starts) + 1) + 1)
    table, result = np.full(size, -1, np.int32), np.full(len(starts), -1, np.int64)
    for edge in range(len(starts)):
        a, b = starts[edge], ends[edge]
        place = np.int64((keys[a] + keys[b]) >> _u(8)) & (size - 1)
        while table[place] >= 0:
            other = table[place]
            if result[other] < 0 and _same(bits, a, ends[other]) & _same(bits, b, starts[other]):
                result[edge], result[other] = other, edge
                break
            place = (place + 1) & (size - 1)
        if result[edge] < 0:
            table[place] = edge
    return result


@inner
def _same(bits: Any, a: int, b: int) -> bool:
    return bits[a, 0] == bits[b, 0] and bits[a, 1] == bits[b, 1]


@inner
def _stir(word: Any) -> Any:
    product = (word ^ (word >> _u(32))) * _u(0x9E3779B97F4A7C15)
    return product ^ (product >> _u(29))
