"""The part of input space that is mapped: a box, on a plane, whose features may have names."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hyperstrip.errors import HyperstripError
from hyperstrip.read.frame import Frame
from hyperstrip.support import parsing
from hyperstrip.support.arrays import Floats, without_tensors

# Shapely multiplies coordinates together, so it needs them well inside float64's range.
_SMALLEST_SIDE, _LARGEST_COORDINATE = 1e-100, 1e100
# Farther from the origin than this many sides, too few digits are left to draw with.
_FARTHEST = 1e10
# Three samples lie on one line if the third is this near it, as a share of its way along it.
_IN_LINE = 1e-12


def as_floats(values: Any, name: str) -> Floats:
    """A float64 copy of a list, an array or a tensor on any device."""
    try:
        return np.array(without_tensors(values), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise HyperstripError(f"{name} must be an array of numbers: {error}") from error


def as_points(points: ArrayLike, plane: "Plane | None" = None) -> Floats:
    """(n, 2) coordinates; one pair counts as one point. Two named columns go by their names."""
    first = points[0] if isinstance(points, list | tuple) and points else points
    if len(names_in(first) or ()) == 2:
        points = in_order(points, plane.names if plane and plane.features else None, "points")
    array = as_floats(points, "points")
    if array.shape[-1:] != (2,) and array.size or array.ndim > 2:
        raise HyperstripError(f"points must have shape (n, 2), not {array.shape}")
    return array.reshape(-1, 2)


@dataclass(frozen=True, eq=False)
class Box:
    low: Floats  # (x0, y0)
    high: Floats  # (x1, y1)

    @staticmethod
    def of(box: Any, plane: "Plane | None" = None) -> "Box":
        """From ((x0, x1), (y0, y1)), or from ranges that are named after the plane's axes."""
        if isinstance(plane, Plane) and plane.names and plane.features and hasattr(box, "keys"):
            if hasattr(box, "T") and set(plane.names) <= set(names_in(box.T) or ()):
                box = box.T
            box = np.transpose(in_order(box, plane.names, "box")) if names_in(box) else box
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

    @property
    def anchor(self) -> Floats:
        """The point that is nearest to (0, 0). Float32 is finest there."""
        return np.clip(0, self.low, self.high)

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

    #: The names of the two axes, if they are features.
    names: tuple[str, str] | None = None
    #: The names of an input's entries, if they came from a Series. Tables, and scikit-learn
    #: models that know their columns, are then matched by name and not by position.
    features: tuple[str, ...] | None = None

    def __init__(self, origin: ArrayLike, u: ArrayLike, v: ArrayLike) -> None:
        self.origin, self.u, self.v = _same_shape(origin=origin, u=u, v=v)
        self.features = _first_names(origin, u, v)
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
        if len(r) < 2 or not r[0, 0] or abs(r[1, 1]) <= _IN_LINE * abs(r[0, 1]):
            raise HyperstripError("the three samples lie on one line, so they fix no plane")
        u, v = (q * np.sign(np.diag(r))).T
        plane = cls(origin, u.reshape(origin.shape), v.reshape(origin.shape))
        plane.features = _first_names(a, b, c)
        return plane

    @classmethod
    def of_features(cls, row: Any, x: str | int, y: str | int) -> "Plane":
        """The plane on which two features vary, and the others stay as they are in this row.

        Its coordinates are the two features' own values.

        :param row: a Series or a dict, or an array, whose features go by their positions.

        >>> plane = Plane.of_features({"age": 30, "height": 170, "weight": 65}, "weight", "age")
        >>> plane.names, plane.embed([[80, 50]]).tolist()
        (('weight', 'age'), [[50.0, 170.0, 80.0]])
        """
        row = one_row(row, "row")
        if features := names_in(row):
            origin = np.array([as_floats(value, f"feature {key!r}") for key, value in row.items()])
        else:
            origin = as_floats(row, "row")
        places = [place_of(feature, features, origin.size) for feature in (x, y)]
        first, second = (features[i] if features else f"feature {i}" for i in places)
        if first == second:
            raise HyperstripError(f"a plane needs two different features, not {first!r} twice")
        origin.flat[places] = 0
        for place in np.flatnonzero(~np.isfinite(origin))[:1]:
            name = repr(features[place]) if features else place
            raise HyperstripError(f"feature {name} of the row is {origin.flat[place]}")
        u, v = ((np.arange(origin.size) == place).reshape(origin.shape) for place in places)
        plane = cls(origin, u, v)
        plane.names, plane.features = (first, second), features
        return plane

    def embed(self, points: ArrayLike) -> Floats:
        """The inputs, (n, \\*shape), that (n, 2) coordinates stand for."""
        return self.origin + np.tensordot(as_points(points, self), np.stack([self.u, self.v]), 1)

    def project(self, inputs: Any) -> Floats:
        """The (n, 2) coordinates of the nearest points of the plane."""
        if names_in(inputs) or hasattr(inputs, "columns"):
            inputs = np.atleast_2d(
                as_floats(in_order(inputs, self.features, "the table"), "inputs")
            )
        rows = [as_floats(in_order(x, self.features, "a row"), "inputs").ravel() for x in inputs]
        if sizes := {len(row) for row in rows} - {self.origin.size}:
            raise HyperstripError(
                f"each of the inputs must have {self.origin.size} numbers, not {min(sizes)}"
            )
        axes = np.stack([self.u.ravel(), self.v.ravel()])
        moving, lengths = axes.any(0), abs(axes).max(1)
        offsets = (np.reshape(rows, (-1, self.origin.size)) - self.origin.ravel())[:, moving]
        return offsets @ np.linalg.pinv(axes[:, moving] / lengths[:, None]) / lengths + 0.0


def frame_of(box: Box, plane: Plane | None) -> Frame:
    """The inputs that the unit square stands for."""
    if plane is None:
        cure = "A model that does not take two inputs needs a plane."
        return Frame(np.zeros(2), np.eye(2), box.centre, box.half, cure)
    if not isinstance(plane, Plane):
        raise HyperstripError(f"plane must be a Plane(origin, u, v), not {type(plane).__name__}")
    cure = "The plane's vectors need the shape of one input, without the batch dimension."
    axes = np.stack([plane.u, plane.v])
    return Frame(plane.origin, axes, box.centre, box.half, cure, plane.features)


def frame_between(a: ArrayLike, b: ArrayLike) -> Frame:
    """The inputs that [-1, 1] stands for. A number is an input of one feature."""
    start, end = map(np.atleast_1d, _same_shape(a=a, b=b))
    if (start == end).all():
        raise HyperstripError("a and b are the same input, so no line runs between them")
    cure = "a and b need the shape of one input, without the batch dimension."
    half = np.array([0.5])
    return Frame(start, (end - start)[None], half, half, cure, _first_names(a, b))


def named_plane(plane: Plane | None, features: tuple[str, ...] | None) -> Plane | None:
    """The plane with the names that a model has for its inputs, unless it has its own."""
    if features is None or plane and plane.features:
        return plane
    if plane is None or plane.names:
        origin, u, v = (plane.origin, plane.u, plane.v) if plane else np.eye(3, 2, -1)
        row = dict(zip(features, origin, strict=True))
        return Plane.of_features(row, int(u.argmax()), int(v.argmax()))
    named = Plane(plane.origin, plane.u, plane.v)
    named.features = features
    return named


def plane_from(origin: Any, u: Any, v: Any) -> Plane | None:
    """The plane of three optional settings, which come all together or not at all."""
    missing = [name for name, x in {"origin": origin, "u": u, "v": v}.items() if x is None]
    if 0 < len(missing) < 3:
        raise HyperstripError(f"a plane needs origin, u and v; {' and '.join(missing)} missing")
    return None if missing else Plane(origin, u, v)


def _first_names(*vectors: Any) -> tuple[str, ...] | None:
    rows = (v for v in vectors if not hasattr(v, "columns") or len(v) == 1)
    return next(filter(None, map(names_in, rows)), None)


def _same_shape(**vectors: Any) -> list[Floats]:
    order = _first_names(*vectors.values())
    if order:
        vectors = {name: in_order(one_row(v, name), order, name) for name, v in vectors.items()}
    arrays = [as_floats(vector, name) for name, vector in vectors.items()]
    names, shaped = ", ".join(vectors), max(arrays, key=np.ndim)
    arrays = [a.reshape(shaped.shape) if a.shape == (shaped.size,) else a for a in arrays]
    if len({array.shape for array in arrays}) > 1:
        raise HyperstripError(f"{names} need one shape, not {[array.shape for array in arrays]}")
    if not arrays[0].size or not np.isfinite(arrays).all():
        raise HyperstripError(f"{names} must hold finite numbers")
    return arrays


def names_in(data: Any) -> tuple[str, ...] | None:
    """A table's column names, or a row's keys, as text; None if they are mere positions."""
    keys = _keys(data)
    if keys == list(range(len(keys))):
        return None
    names = tuple(map(str, keys))
    if (commonest := Counter(names).most_common(1)[0])[1] > 1:
        raise HyperstripError(f"two features are named {commonest[0]!r}")
    return names


def _keys(data: Any) -> list[Any]:
    return list(data.columns if hasattr(data, "columns") else getattr(data, "keys", list)())


def in_order(data: Any, features: Sequence[str] | None, what: str) -> Any:
    """These features of a named row or table. Data with no names is taken to be in order."""
    if isinstance(data, list | tuple) and data and names_in(data[0]):
        return [in_order(row, features, what) for row in data]
    given = names_in(data)
    if given is None:
        return data
    keys = dict(zip(given, _keys(data), strict=True))
    if missing := [name for name in features or () if name not in keys]:
        raise HyperstripError(f"{what} lacks the feature {missing[0]!r}; it has {', '.join(given)}")
    wanted = [keys[name] for name in features or given]
    if isinstance(data, Mapping):
        return np.array(without_tensors([data[key] for key in wanted]), object).T
    return data[wanted]


def one_row(data: Any, what: str) -> Any:
    """A table of one row as that row, and anything else as it is."""
    if not hasattr(data, "columns"):
        return data
    if len(data) != 1:
        raise HyperstripError(f"{what} must be one row, such as X.iloc[0], not {len(data)}")
    row = np.asarray(data)[0]
    return dict(zip(data.columns, row, strict=True)) if names_in(data) else row


def place_of(feature: str | int, features: Sequence[str] | None, count: int) -> int:
    """The position of a feature that is given by name or by position."""
    if features and str(feature) in features:
        return features.index(str(feature))
    if features and (isinstance(feature, str) or features[0].isdecimal()):
        spelt = parsing.choice(feature, "feature", features)
        if len(alike := [name for name in features if parsing.alike(name, spelt)]) > 1:
            raise HyperstripError(f"feature {feature!r} could be {' or '.join(map(repr, alike))}")
        return features.index(spelt)
    name = "a feature's position" + ("" if features else " (the row has no names)")
    return parsing.whole(feature, name, least=-count, most=count - 1) % count


def coordinates_of(X: Any, plane: Plane | None) -> Floats:
    """Two columns are coordinates, and more are whole inputs."""
    if plane and plane.names and plane.features and names_in(X):
        return as_points(in_order(X, plane.names, "X"))
    if plane and (plane.features and set(plane.features) <= set(names_in(X) or ())):
        return plane.project(X)
    array = as_floats(X, "X")
    if plane is None or array.shape[1:] == (2,) or array.shape == (2,):
        if plane and plane.origin.size == 2 and (plane.embed(np.eye(3, 2)) != np.eye(3, 2)).any():
            warnings.warn(
                "X is taken as coordinates; for inputs, pass plane.project(X)", stacklevel=3
            )
        return as_points(array)
    return plane.project(array[None] if array.shape == plane.origin.shape else X)


def axis_names(plane: Plane | None) -> tuple[str, str] | None:
    return plane.names if plane else None
