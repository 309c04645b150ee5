"""What the skeleton of a plane and that of a solid have in common."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hyperstrip.geometry.plane import Plane
from hyperstrip.geometry.skelex.affine import CellMaps
from hyperstrip.geometry.storage import Contents, Map, setting_of
from hyperstrip.read.importing import Samples
from hyperstrip.support.arrays import Floats


@dataclass(frozen=True, eq=False, repr=False)
class MembershipFunctions(Map):
    """A network's outputs on a box, as cells with an affine map on each."""

    mesh: Any  # its values are the outputs, and then their errors
    maps: CellMaps
    samples: Samples
    #: The classes' names, if they are known.
    names: tuple[str, ...] | None = field(default=None, kw_only=True)

    def __repr__(self) -> str:
        what = f"logits before {self.logits_of}" if self.logits_of else "outputs"
        cells = f"{len(self.mesh):,} cells on {self.box}"
        return f"<{type(self).__name__} of {self.outputs} {what}: {cells}>"

    @property
    def box(self) -> tuple[tuple[float, float], ...]:
        """The range of each side: ``((x0, x1), (y0, y1))``, and for a solid ``(z0, z1)`` too."""
        return self.maps.box.bounds

    @property
    def outputs(self) -> int:
        """The number of membership functions."""
        return self.maps.meaning.outputs

    @property
    def logits_of(self) -> str | None:
        """The name of the final softmax, sigmoid or tanh that was left off, if there was one."""
        return self.maps.meaning.logits_of

    def evaluate(self, points: ArrayLike) -> Floats:
        """Shape (n, outputs), read off the cells with no forward pass; NaN outside the box."""
        array = self._coordinates(points)
        values, inside = np.full((len(array), self.outputs), np.nan), self.maps.box.contains(array)
        values[inside] = self._values_at(array[inside])[:, : self.outputs]
        return self.maps.meaning.unmask(values)

    @abstractmethod
    def _coordinates(self, points: ArrayLike) -> Floats: ...

    @abstractmethod
    def _values_at(self, points: Floats) -> Floats: ...

    def _cells_and_samples(self, plane: Plane | None, errors: bool) -> Contents:
        header, arrays = setting_of(self.maps.meaning, self.box, plane, self.names)
        mesh, samples = self.mesh, self.samples
        return header, arrays | {
            "points": mesh.points,
            "values": mesh.values,
            "corners": mesh.corners,
            "offsets": mesh.offsets,
            "maps": self.maps.on_unit_square(np.arange(len(mesh)), errors),
            "sample_points": samples.points,
            "sample_outputs": samples.outputs,
            "sample_errors": samples.errors,
        }
