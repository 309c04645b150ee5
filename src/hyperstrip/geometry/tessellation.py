"""Tiles that cover the box, each with an affine map."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from hyperstrip.geometry.mesh import Mesh
from hyperstrip.geometry.network import Floats, Ints


class Tessellation:
    """Tiles that cover the box without overlap; ``len`` counts them.

    Polygons and maps are made when they are first asked for.
    """

    def __init__(self, mesh: Mesh, tile_of_cell: Ints, maps: Callable[[], Floats]) -> None:
        self._mesh, self._tile_of_cell, self._maps = mesh, tile_of_cell, maps
        self._count = int(tile_of_cell.max()) + 1

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<Tessellation of {len(self):,} tiles>"

    @cached_property
    def polygons(self) -> Any:
        """An array of shapely polygons. Neighbours share their vertices exactly."""
        mesh, tiles = self._mesh, self._tile_of_cell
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
        return self._maps()

    @cached_property
    def edges(self) -> Floats:
        """Shape (edges, 2, 2): both ends of each straight piece between two tiles."""
        mesh, tiles = self._mesh, self._tile_of_cell
        return mesh.segments(mesh.across(tiles) > tiles[mesh.cell_of_corner])
