"""Triangle meshes as files for other programs."""

from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hyperstrip.errors import HyperstripError
from hyperstrip.support import parsing
from hyperstrip.support.arrays import Floats, Ints
from hyperstrip.support.files import check_writable, write_atomically

KINDS = ("ply", "stl", "glb")
#: Float32, and the 1e-8 within which trimesh joins vertices, must resolve this share of each side.
_FINE_ENOUGH = 1e-4


def library() -> ModuleType:
    try:
        import trimesh
    except ModuleNotFoundError as error:
        raise HyperstripError("writing a mesh needs trimesh: install hyperstrip[mesh]") from error
    return trimesh


def enclosed(vertices: Floats, triangles: Ints) -> float:
    """The volume inside the closed pieces of a mesh. It is negative where they are inside out."""
    starts, ends, count = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel(), len(vertices)
    edges = coo_array((np.ones(len(starts)), (starts, ends)), shape=(count, count))
    _, piece = connected_components(edges, directed=False)
    on_a_rim, _ = (edges - edges.T).nonzero()
    closed = triangles[~np.isin(piece[triangles[:, 0]], piece[on_a_rim])]
    return np.linalg.det(vertices[closed] - vertices.mean(0)).sum() / 6


def export(path: Path, vertices: Floats, triangles: Ints, box: Any) -> None:
    kind = parsing.choice(path.suffix[1:], "file ending", KINDS)
    check_writable(path)
    if not len(triangles):
        raise HyperstripError("one class fills the box, so there is no surface to write")
    trimesh = library()
    grain = np.maximum(np.spacing(np.abs(box).max(1).astype(np.float32)), trimesh.tol.merge)
    if not (grain <= _FINE_ENOUGH * np.ptp(box, axis=1)).all():
        raise HyperstripError(
            f"a .{kind} file cannot resolve this box, which is too small or too far from the "
            "origin. Use save, or rescale the vertices yourself."
        )
    mesh = trimesh.Trimesh(vertices.astype(np.float32), triangles)  # this joins equal vertices
    mesh.update_faces((mesh.faces != np.roll(mesh.faces, 1, axis=1)).all(1))
    if not len(mesh.faces):
        raise HyperstripError(f"the surface is too small for a .{kind} file; use save")
    write_atomically(path, mesh.export(file_type=kind))
