"""Convex cells in flat arrays, with values at their vertices."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely

from hyperstrip.arrays import Floats, Ints
from hyperstrip.geometry import kernels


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
    tags: Ints  # one for each cell; its meaning is up to the mesh's owner

    def __len__(self) -> int:
        return len(self.offsets) - 1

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
        return kernels.twins((self.points + 0.0).view(np.uint64), self.corners, self.edge_ends)

    def segments(self, edges: Any) -> Floats:
        """(n, 2, 2): the two ends of these edges."""
        return self.points[np.column_stack([self.corners[edges], self.edge_ends[edges]])]

    def across(self, labels: Ints) -> Ints:
        """For each edge, the label of the cell on its other side; -1 if there is none."""
        return np.where(self.twins < 0, -1, labels[self.cell_of_corner[self.twins]])

    def select(self, cells: Any) -> "Mesh":
        """The cells that a mask marks, with only the vertices that they use."""
        sizes = np.diff(self.offsets)
        rows, corners = kernels.renumber(self.corners[np.repeat(cells, sizes)], len(self.points))
        offsets = np.append(0, np.cumsum(sizes[cells]))
        return Mesh(self.points[rows], self.values[rows], corners, offsets, self.tags[cells])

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
        label_left_of = dict(
            zip(map(bytes, segments + 0.0), labels[self.cell_of_corner[edges]], strict=True)
        )
        once = (self.twins[edges] < edges) | ~np.isin(self.twins[edges], edges)
        faces = shapely.get_parts(shapely.polygonize(shapely.linestrings(segments[once])))
        faces = shapely.orient_polygons(faces)
        sizes = shapely.get_num_coordinates(faces)
        first = (np.cumsum(sizes) - sizes)[:, None] + [0, 1]
        first_edges = shapely.get_coordinates(faces)[first] + 0.0
        found = np.array([label_left_of.get(bytes(edge), -1) for edge in first_edges], np.int64)
        return faces[found >= 0], found[found >= 0]


def concatenate(meshes: Sequence[Mesh]) -> Mesh:
    first_vertex = np.cumsum([0, *(len(mesh.points) for mesh in meshes)])
    sizes = np.concatenate([np.diff(mesh.offsets) for mesh in meshes])
    return Mesh(
        np.concatenate([mesh.points for mesh in meshes]),
        np.concatenate([mesh.values for mesh in meshes]),
        np.concatenate([m.corners + shift for m, shift in zip(meshes, first_vertex, strict=False)]),
        np.append(0, np.cumsum(sizes)),
        np.concatenate([mesh.tags for mesh in meshes]),
    )
