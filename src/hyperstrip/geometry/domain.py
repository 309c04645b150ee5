"""The part of input space that is mapped: a box, and the inputs that it stands for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry.features import as_floats, first_names, in_order, names_in, same_shape
from hyperstrip.geometry.plane import Plane, axes_of, named_plane
from hyperstrip.read.frame import WRAPPING, Frame
from hyperstrip.read.importing import features_of
from hyperstrip.support.arrays import Floats

# Shapely multiplies coordinates together, so it needs them well inside float64's range.
_SMALLEST_SIDE, _LARGEST_COORDINATE = 1e-100, 1e100
# Farther from the origin than this many sides, too few digits are left to draw with.
_FARTHEST = 1e10
_ON_A_PLANE = (
    "A model with more inputs needs a box of two sides and a plane, such as "
    "plane=hs.Plane.of_features(row, first, second)."
)

ThreeSides = tuple[Any, Any, Any]


@dataclass(frozen=True, eq=False)
class Box:
    low: Floats  # (x0, y0), or (x0, y0, z0)
    high: Floats

    @staticmethod
    def of(box: Any, solid: bool = False, names: Sequence[str] | None = None) -> "Box":
        """From ((x0, x1), (y0, y1)), or from a dict or table of ranges for the axes of these names.

        With `solid`, there may be a third range.
        """
        box = _ranges_in(box, names) if hasattr(box, "keys") else box
        bounds = as_floats(box, "box")
        if bounds.ndim == 2 and len(bounds) > 3:
            raise _too_many_rows(len(bounds))
        if bounds.shape not in [(2, 2), (2 + solid, 2)] or not np.isfinite(bounds).all():
            raise HyperstripError(f"box must be ((x0, x1), (y0, y1)) and finite, not {box!r}")
        low, high = bounds.T
        if (low >= high).any():
            raise HyperstripError(f"box is empty or reversed: {box!r} needs x0 < x1, and so on")
        reach = abs(bounds).max(1)
        if reach.max() > _LARGEST_COORDINATE or (high - low).min() < _SMALLEST_SIDE:
            raise HyperstripError(
                f"box needs sides above {_SMALLEST_SIDE:g} and coordinates below "
                f"{_LARGEST_COORDINATE:g}; rescale it with a Plane"
            )
        if (reach > _FARTHEST * (high - low)).any():
            raise HyperstripError(
                f"box lies more than {_FARTHEST:g} of its sides from the origin, too far for "
                "float64; centre it with Plane(origin, u, v)"
            )
        return Box(low, high)

    @property
    def bounds(self) -> Any:
        return tuple(zip(self.low.tolist(), self.high.tolist(), strict=True))

    @property
    def sides(self) -> int:
        return len(self.low)

    @property
    def centre(self) -> Floats:
        return (self.low + self.high) / 2

    @property
    def half(self) -> Floats:
        return (self.high - self.low) / 2

    @property
    def spacing(self) -> Floats:
        """The gap between neighbouring floats at the box's far end, for each side."""
        return np.spacing(np.maximum(abs(self.low), abs(self.high)))

    @property
    def anchor(self) -> Floats:
        """The point that is nearest to (0, 0). Float32 is finest there."""
        return np.clip(0, self.low, self.high)

    def from_unit(self, unit: Floats) -> Floats:
        """Map [-1, 1]^sides onto the box, its border exactly onto the border."""
        points = np.empty_like(unit)
        for axis, (centre, half) in enumerate(zip(self.centre, self.half, strict=True)):
            coordinate, low, high = unit[:, axis], self.low[axis], self.high[axis]
            points[:, axis] = (centre + half * coordinate).clip(low, high)
            points[coordinate == -1, axis], points[coordinate == 1, axis] = low, high
        return points

    def contains(self, points: Floats) -> Any:
        return ((self.low <= points) & (points <= self.high)).all(1)


def _too_many_rows(rows: int) -> HyperstripError:
    return HyperstripError(
        f"box has {rows} rows, but a box has two sides or three. If that is your data, give its "
        f"ranges in place of it: list(zip(X.min(axis=0), X.max(axis=0))). {_ON_A_PLANE}"
    )


def _ranges_in(box: Any, names: Sequence[str] | None) -> Any:
    """A table may hold the ranges in its rows or in its columns."""
    if hasattr(box, "columns") and hasattr(box, "T"):
        rows, columns = names_in(box.T), names_in(box)
        if names and set(names) <= set(rows or ()):
            box = box.T
        elif len(box) > 3:
            raise _too_many_rows(len(box))
        elif columns is None or not names and columns == ("min", "max"):
            return box
        elif not names and rows != ("min", "max"):
            raise HyperstripError("a table's ranges could be its rows or its columns; pass pairs")
    return np.transpose(in_order(box, names, "box")) if names_in(box) else box


def box_for(model: Any, box: Any, plane: Plane | None) -> Box:
    """Named ranges go by the names of the plane's axes, or else of the model's features."""
    if plane is not None and not isinstance(plane, Plane):
        raise HyperstripError(f"plane must be a Plane(origin, u, v), not {type(plane).__name__}")
    features = features_of(model) if hasattr(box, "keys") else None
    if features and not plane:
        named = {*(names_in(box) or ()), *(names_in(getattr(box, "T", {})) or ())} & {*features}
        if 0 < len(named) < len(features):
            raise HyperstripError(
                f"box has ranges for {len(named)} of the model's {len(features)} features, and "
                f"nothing says where the others are held. {_ON_A_PLANE}"
            )
    area = Box.of(box, True, axes_of(named_plane(plane, features)) if plane else features)
    if plane and area.sides == 3:
        raise HyperstripError(f"a plane takes a box of two sides, not three. {WRAPPING}")
    return area


def frame_of(box: Box, plane: Plane | None) -> Frame:
    """The inputs that the unit square stands for."""
    if plane is None:
        return Frame(np.zeros(box.sides), np.eye(box.sides), box.centre, box.half, _ON_A_PLANE)
    cure = "The plane's vectors need the shape of one input, without the batch dimension."
    cure = "The row needs the model's features, in the types that it takes." if plane.held else cure
    axes = np.stack([plane.u, plane.v])
    return Frame(
        plane.origin, axes, box.centre, box.half, cure, plane.features, held=plane.held, stored=True
    )


def frame_between(a: ArrayLike, b: ArrayLike) -> Frame:
    """The inputs that [-1, 1] stands for. A number is an input of one feature."""
    start, end = map(np.atleast_1d, same_shape(a=a, b=b))
    if (start == end).all():
        raise HyperstripError("a and b are the same input, so no line runs between them")
    cure = "a and b need the shape of one input, without the batch dimension."
    half = np.array([0.5])
    return Frame(start, (end - start)[None], half, half, cure, first_names(a, b))
