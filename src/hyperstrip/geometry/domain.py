"""The part of input space that is mapped: a box, on a plane."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from hyperstrip.arrays import Floats
from hyperstrip.errors import HyperstripError
from hyperstrip.network.frame import Frame

# Shapely multiplies coordinates together, so it needs them well inside float64's range.
_SMALLEST_SIDE, _LARGEST_COORDINATE = 1e-100, 1e100
# Farther from the origin than this many sides, too few digits are left to draw with.
_FARTHEST = 1e10


def as_floats(values: Any, name: str) -> Floats:
    """A float64 copy of a list, an array or a tensor on any device."""
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().double().numpy()
    try:
        return np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise HyperstripError(f"{name} must be an array of numbers: {error}") from error


def as_points(points: ArrayLike) -> Floats:
    """(n, 2) coordinates; one pair counts as one point."""
    array = as_floats(points, "points")
    if array.shape[-1:] != (2,) and array.size or array.ndim > 2:
        raise HyperstripError(f"points must have shape (n, 2), not {array.shape}")
    return array.reshape(-1, 2)


@dataclass(frozen=True, eq=False)
class Box:
    low: Floats  # (x0, y0)
    high: Floats  # (x1, y1)

    @staticmethod
    def of(box: Any) -> "Box":
        """From ((x0, x1), (y0, y1))."""
        bounds = as_floats(box, "box")
        if bounds.shape != (2, 2) or not np.isfinite(bounds).all():
            raise HyperstripError(f"box must be ((x0, x1), (y0, y1)) and finite, not {box!r}")
        low, high = bounds.T
        if (low >= high).any():
            raise HyperstripError(f"box is empty or reversed: {box!r} needs x0 < x1 and y0 < y1")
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
    def bounds(self) -> tuple[tuple[float, float], tuple[float, float]]:
        (x0, y0), (x1, y1) = self.low.tolist(), self.high.tolist()
        return (x0, x1), (y0, y1)

    @property
    def centre(self) -> Floats:
        return (self.low + self.high) / 2

    @property
    def half(self) -> Floats:
        return (self.high - self.low) / 2

    @property
    def spacing(self) -> Floats:
        """The gap between neighbouring floats at the box's far end, for x and y."""
        return np.spacing(np.maximum(abs(self.low), abs(self.high)))

    def from_unit(self, unit: Floats) -> Floats:
        """Map [-1, 1]^2 onto the box, its border exactly onto the border."""
        points = np.empty_like(unit)
        for axis, (centre, half) in enumerate(zip(self.centre, self.half, strict=True)):
            own, low, high = unit[:, axis], self.low[axis], self.high[axis]
            points[:, axis] = (centre + half * own).clip(low, high)
            points[own == -1, axis], points[own == 1, axis] = low, high
        return points

    def contains(self, points: Floats) -> Any:
        return ((self.low <= points) & (points <= self.high)).all(1)


class Plane:
    """A slice through inputs of any shape: (s, t) stands for ``origin + s u + t v``.

    Each argument has the shape of one input, without the batch dimension.

    >>> Plane([0, 0, 1], [1, 0, 0], [0, 2, 0]).embed([[3, 4]]).tolist()
    [[3.0, 8.0, 1.0]]
    """

    def __init__(self, origin: ArrayLike, u: ArrayLike, v: ArrayLike) -> None:
        self.origin, self.u, self.v = _same_shape(origin=origin, u=u, v=v)
        directions = np.stack([self.u.ravel(), self.v.ravel()])
        lengths = abs(directions).max(1, keepdims=True)
        if not lengths.all() or np.linalg.matrix_rank(directions / lengths) < 2:
            raise HyperstripError("u and v span no plane: one is zero, or they are parallel")

    @classmethod
    def through(cls, a: ArrayLike, b: ArrayLike, c: ArrayLike) -> "Plane":
        """The plane through three samples, with ``a`` at the origin and ``b`` on the s axis.

        Its axes are orthonormal, so distances on the plane are distances between inputs.

        >>> samples = [0, 0, 0], [0, 3, 0], [0, 1, 2]
        >>> Plane.through(*samples).project(samples).round(9).tolist()
        [[0.0, 0.0], [3.0, 0.0], [1.0, 2.0]]
        """
        origin, second, third = _same_shape(a=a, b=b, c=c)
        q, r = np.linalg.qr(np.column_stack([(second - origin).ravel(), (third - origin).ravel()]))
        if len(r) < 2 or not r[0, 0] or abs(r[1, 1]) <= 1e-12 * abs(r[0, 1]):
            raise HyperstripError("the three samples lie on one line, so they fix no plane")
        u, v = (q * np.sign(np.diag(r))).T
        return cls(origin, u.reshape(origin.shape), v.reshape(origin.shape))

    def embed(self, points: ArrayLike) -> Floats:
        """The inputs, (n, \\*shape), that (n, 2) coordinates stand for."""
        return self.origin + np.tensordot(as_points(points), np.stack([self.u, self.v]), 1)

    def project(self, inputs: Any) -> Floats:
        """The (n, 2) coordinates of the nearest points of the plane."""
        offsets = np.array([as_floats(x, "inputs").ravel() - self.origin.ravel() for x in inputs])
        axes = np.column_stack([self.u.ravel(), self.v.ravel()])
        return np.linalg.lstsq(axes, offsets.T)[0].T + 0.0


def frame_of(box: Box, plane: Plane | None) -> Frame:
    """The inputs that the unit square stands for."""
    if plane is None:
        cure = "A model that does not take two inputs needs a plane."
        return Frame(np.zeros(2), np.eye(2), box.centre, box.half, cure)
    if not isinstance(plane, Plane):
        raise HyperstripError(f"plane must be a Plane(origin, u, v), not {type(plane).__name__}")
    cure = "The plane's vectors need the shape of one input, without the batch dimension."
    return Frame(plane.origin, np.stack([plane.u, plane.v]), box.centre, box.half, cure)


def frame_between(a: ArrayLike, b: ArrayLike) -> Frame:
    """The inputs that [-1, 1] stands for. A number is an input of one feature."""
    start, end = map(np.atleast_1d, _same_shape(a=a, b=b))
    if (start == end).all():
        raise HyperstripError("a and b are the same input, so no line runs between them")
    cure = "a and b need the shape of one input, without the batch dimension."
    return Frame(start, (end - start)[None], np.array([0.5]), np.array([0.5]), cure)


def plane_from(origin: Any, u: Any, v: Any) -> Plane | None:
    """The plane of three optional settings, which come all together or not at all."""
    missing = [name for name, x in {"origin": origin, "u": u, "v": v}.items() if x is None]
    if 0 < len(missing) < 3:
        raise HyperstripError(f"a plane needs origin, u and v; {' and '.join(missing)} missing")
    return None if missing else Plane(origin, u, v)


def _same_shape(**vectors: Any) -> list[Floats]:
    arrays = [as_floats(vector, name) for name, vector in vectors.items()]
    names, shaped = ", ".join(vectors), max(arrays, key=np.ndim)
    arrays = [a.reshape(shaped.shape) if a.shape == (shaped.size,) else a for a in arrays]
    if len({array.shape for array in arrays}) > 1:
        raise HyperstripError(f"{names} need one shape, not {[array.shape for array in arrays]}")
    if not arrays[0].size or not np.isfinite(arrays).all():
        raise HyperstripError(f"{names} must hold finite numbers")
    return arrays
