"""BoundEx in a cube: find each piece's winner, and join the faces between classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hyperstrip.geometry import checks
from hyperstrip.geometry.boundex.contest import (
    batch_size,
    clear_winners,
    contest,
    unanimous,
    with_all_classes,
)
from hyperstrip.geometry.mesh.cells import Mesh, concatenate, distinct
from hyperstrip.geometry.mesh.polyhedra import Polyhedra, on_walls, walls_at
from hyperstrip.geometry.skelex.solid import LARGEST_MISS
from hyperstrip.read.importing import Samples
from hyperstrip.support.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Digest:
    """All that a surface needs of some cells, each of which has one class."""

    volumes: Floats  # by class
    size: float  # the sum of the cells' volumes, without their signs
    sample_labels: Ints  # -1 for a sample that lies in none of the cells
    faces: Mesh  # those on which two classes are close
    labels: Ints  # the class of the cell behind each

    def __len__(self) -> int:
        return len(self.faces) // 2  # each is seen from both sides


def digest(cells: Polyhedra, labels: Ints, samples: Samples, scored: bool) -> Digest:
    """Cells with the label -1 are left out. If `scored`, their values are scores and errors."""
    volumes, classes = cells.moments()[0] * (labels >= 0), max(2, samples.outputs.shape[1])
    owners, _, misses = cells.locate(samples.points)
    found = np.where(misses <= LARGEST_MISS, labels[owners], -1)
    rings, close = replace(cells.rings, values=cells.values[:, :0]), np.zeros(cells.faces[-1], bool)
    if scored:
        tied = clear_winners(cells.values) < 0
        close = np.logical_and.reduceat(tied[cells.corners], cells.offsets[:-1]) & ~on_walls(rings)
    behind = np.repeat(labels, np.diff(cells.faces))[close]
    sums: Any = np.bincount(labels.clip(0), volumes, classes)
    return Digest(sums, abs(volumes).sum(), found, rings.select(close), behind)


def decide(cells: Polyhedra, samples: Samples) -> Digest:
    """The cells' values are the outputs, and then their errors."""
    cells = with_all_classes(cells)
    labels = unanimous(clear_winners(cells.values), cells.corners, cells.starts)
    parts = [digest(cells, labels, samples, scored=False)]
    contested, size = cells.select(labels < 0), batch_size(cells.values.shape[1] // 2)
    for first in range(0, len(contested), size):
        parts.append(digest(*contest(contested.batch(first, size)), samples, scored=True))
    return joined(parts)


def joined(parts: Sequence[Digest]) -> Digest:
    return Digest(
        np.sum([part.volumes for part in parts], 0),
        sum(part.size for part in parts),
        np.max([part.sample_labels for part in parts], 0),
        concatenate([part.faces for part in parts]),
        np.concatenate([part.labels for part in parts]),
    )


def triangulate(whole: Digest) -> tuple[Floats, Ints, Ints]:
    """The vertices, the triangles, and the class behind and in front of each triangle."""
    faces = whole.faces
    if not len(faces):
        return np.empty((0, 3)), np.empty((0, 3), np.int64), np.empty((0, 2), np.int64)
    points, vertex = distinct(faces.points)
    faces = Mesh(points, points[:, :0], vertex[faces.corners], faces.offsets)
    # A face is known by the sum of its vertices' random keys. It must come up twice.
    keys = np.random.default_rng(0).integers(2**64, size=len(points), dtype=np.uint64)
    sums = np.add.reduceat(keys[faces.corners], faces.offsets[:-1])
    order = np.lexsort((whole.labels, sums))
    if len(order) % 2 or (sums[order[::2]] != sums[order[1::2]]).any():
        raise checks.lost_boundary()
    sides = np.zeros((len(faces), 2), np.int64)
    sides[order[::2]] = whole.labels[order].reshape(-1, 2)
    between = sides[:, 0] < sides[:, 1]
    faces, sides = faces.select(between), sides[between]
    face, turn = faces.cell_of_corner, np.arange(len(faces.corners))
    fan = (turn > faces.offsets[face]) & (turn < faces.offsets[face + 1] - 1)
    triangles = np.column_stack(
        [faces.corners[faces.offsets[face]], faces.corners, faces.edge_ends]
    )
    _check_closed(faces, sides[face])
    return faces.points, triangles[fan], sides[face[fan]]


def _check_closed(faces: Mesh, sides: Ints) -> None:
    """Around each class, every edge off the box's walls must be run once in each direction."""
    walls, start, end = walls_at(faces.points), faces.corners, faces.edge_ends
    inner = (walls[start] & walls[end]) == 0
    there, back = (
        a[inner].astype(np.int64) * len(walls) + b[inner] for a, b in ((start, end), (end, start))
    )
    # One number for an edge with the class behind it, and one for it with the class in front.
    classes = sides[inner].T.ravel() * len(walls) ** 2
    out, home = (np.sort(classes + np.append(*edges)) for edges in ((there, back), (back, there)))
    if (out != home).any():
        raise checks.lost_boundary()
