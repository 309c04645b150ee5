"""SkelEx on a box of three sides."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hyperstrip.geometry import checks
from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.features import in_order
from hyperstrip.geometry.mesh.polyhedra import Polyhedra, on_walls
from hyperstrip.geometry.plane import as_points
from hyperstrip.geometry.skelex.affine import CellMaps, NetworkMaps
from hyperstrip.geometry.skelex.cutting_job import Cutting
from hyperstrip.geometry.skelex.functions import MembershipFunctions
from hyperstrip.geometry.storage import Contents
from hyperstrip.geometry.work import Effort
from hyperstrip.support.arrays import Floats

#: In the unit cube: how far the cells may miss a point that lies in it; and from where on it is
#: worth looking again.
LARGEST_MISS, _ROUGH = 1e-9, 1e-12


def solid_of(cutting: Cutting, box: Box, effort: Effort) -> "Solid":
    network, samples = cutting.imported.network, cutting.imported.samples
    mesh, forks = cutting.run(effort)
    assert isinstance(mesh, Polyhedra)
    volumes, centres = mesh.moments()
    checks.check_volumes(volumes)
    values, errors = np.hsplit(_values_at(mesh, samples.points), 2)
    checks.check_values(values, errors, samples)
    maps = NetworkMaps(
        network.meaning, box, volumes.clip(0), network, centres, forks, effort.progress
    )
    return Solid(mesh, maps, samples)


def _values_at(mesh: Polyhedra, points: Floats) -> Floats:
    _, values, misses = mesh.locate(points)
    if len(rough := np.flatnonzero(misses > _ROUGH)):
        values[rough], misses[rough] = zip(*mesh.refine(points[rough]), strict=True)
    if (misses > LARGEST_MISS).any():
        raise checks.beyond_float64("rounding hides which of its cells holds a point")
    return values


@dataclass(frozen=True, eq=False, repr=False)
class Cells:
    """A solid's activation regions: convex polyhedra that fill the box. ``len`` counts them."""

    maps: CellMaps

    def __len__(self) -> int:
        return len(self.maps.areas)

    def __repr__(self) -> str:
        return f"<{len(self):,} cells>"

    @cached_property
    def volumes(self) -> Floats:
        """Shape (cells,)."""
        return self.maps.areas * self.maps.box.half.prod()

    @cached_property
    def affine(self) -> Floats:
        """Shape (cells, outputs, 4): on cell i the outputs are ``affine[i] @ (x, y, z, 1)``."""
        return self.maps.on_box(np.arange(len(self)))


@dataclass(frozen=True, eq=False, repr=False)
class Solid(MembershipFunctions):
    """What :func:`skelex` returns for a box of three sides."""

    mesh: Polyhedra  # in the unit cube
    #: The names of the three inputs, if the model knows them.
    features: tuple[str, ...] | None = None

    @cached_property
    def cells(self) -> Cells:
        """The convex regions on which no neuron changes its piece.

        ``len`` counts them, ``volumes`` has shape (cells,), and on cell i the outputs are
        ``affine[i] @ (x, y, z, 1)``.
        """
        return Cells(self.maps)

    def _coordinates(self, points: ArrayLike) -> Floats:
        return as_points(in_order(points, self.features, "points"), dimensions=3)

    def _values_at(self, points: Floats) -> Floats:
        box = self.maps.box
        return _values_at(
            self.mesh, (2 * (points - box.low) / (box.high - box.low) - 1).clip(-1, 1)
        )

    def plot(self, *, ax: Any = None) -> Any:
        """Draw the cells on the box's walls, on new 3-D axes unless ``ax`` is given."""
        from hyperstrip.plotting import solids  # matplotlib is slow to import

        ax, faces = solids.axes(ax), self.mesh.rings
        walls = faces.select(on_walls(faces))
        points = self.maps.box.from_unit(walls.points)
        solids.draw_walls(ax, np.split(points[walls.corners], walls.offsets[1:-1]))
        return solids.frame(ax, self.box, self.features)

    def _contents(self) -> Contents:
        header, arrays = self._cells_and_samples(None, errors=False)
        return header | {"features": self.features}, arrays | {"faces": self.mesh.faces}
