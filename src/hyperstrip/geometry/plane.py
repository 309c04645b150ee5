"""A slice through a model's inputs, and points on it."""

from collections.abc import Iterable, Sequence, Set
from copy import copy
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry.features import (
    as_floats,
    first_names,
    in_order,
    names_in,
    one_row,
    place_of,
    same_shape,
)
from hyperstrip.support import parsing
from hyperstrip.support.arrays import Floats, without_tensors

# Three samples lie on one line if the third is this near it, as a share of its way along it.
_IN_LINE = 1e-12


class Plane:
    """A slice through inputs of any shape: (s, t) stands for ``origin + s u + t v``.

    Each argument has the shape of one input, without the batch dimension.

    :param names: what plots and files call the two axes.

    >>> import hyperstrip as hs
    >>> hs.Plane([0, 0, 1], [1, 0, 0], [0, 2, 0]).embed([[3, 4]]).tolist()
    [[3.0, 8.0, 1.0]]
    """

    #: The names of the two axes, if they have any.
    names: tuple[str, str] | None = None
    #: The names of an input's entries, if they came from a Series. Tables, and scikit-learn
    #: models that know their columns, are then matched by name and not by position.
    features: tuple[str, ...] | None = None
    samples: Floats | None = None  # the coordinates of those that `through` was given
    unread: tuple[int, ...] = ()  # the places of the columns that a map's model never reads

    def __init__(
        self, origin: ArrayLike, u: ArrayLike, v: ArrayLike, names: Sequence[str] | None = None
    ) -> None:
        # By its place, each of a row's fixed values that is no float, such as a category or NaN.
        self.held: dict[int, Any] = {}
        self.names = None if names is None else axis_names(names)
        self.origin, self.u, self.v = same_shape(origin=origin, u=u, v=v)
        self.features = first_names(origin, u, v)
        directions = np.stack([self.u.ravel(), self.v.ravel()])
        lengths = abs(directions).max(1, keepdims=True)
        if not lengths.all() or np.linalg.matrix_rank(directions / lengths) < 2:
            raise HyperstripError("u and v span no plane: one is zero, or they are parallel")

    @classmethod
    def through(
        cls, a: ArrayLike, b: ArrayLike, c: ArrayLike, names: Sequence[str] | None = None
    ) -> "Plane":
        """The plane through three samples, with ``a`` at the origin and ``b`` on the s axis.

        Its axes are orthonormal, so distances on the plane are distances between inputs. Plots
        mark the three samples. If they differ in a column that the model never reads, such as an
        ID, the distances give that away, so a map on this plane cannot be saved.

        >>> import hyperstrip as hs
        >>> samples = [0, 0, 0], [0, 3, 0], [0, 1, 2]
        >>> hs.Plane.through(*samples).project(samples).round(9).tolist()
        [[0.0, 0.0], [3.0, 0.0], [1.0, 2.0]]
        """
        origin, second, third = same_shape(a=a, b=b, c=c)
        steps = np.column_stack([(second - origin).ravel(), (third - origin).ravel()])
        q, r = np.linalg.qr(steps)
        q[~steps.any(1)] = 0  # or rounding could move a column in which the samples agree
        if len(r) < 2 or not r[0, 0] or abs(r[1, 1]) <= _IN_LINE * abs(r[0, 1]):
            raise HyperstripError("the three samples lie on one line, so they fix no plane")
        u, v = (q * np.sign(np.diag(r))).T
        plane = cls(origin, u.reshape(origin.shape), v.reshape(origin.shape), names)
        plane.features = first_names(a, b, c)
        plane.samples = plane.project([origin, second, third])
        return plane

    @classmethod
    def of_features(cls, row: Any, x: str | int, y: str | int) -> "Plane":
        """The plane on which two features vary, and the others stay as they are in this row.

        Its coordinates are the two features' own values. For a scikit-learn pipeline that can read
        them, the others may be text, categories or NaN.

        :param row: a table of one row, such as ``X.iloc[[0]]``, which keeps each column's type; a
            Series or a dict; or an array, whose features go by their positions.

        >>> import hyperstrip as hs
        >>> row = {"age": 30, "height": 170, "weight": 65}
        >>> plane = hs.Plane.of_features(row, "weight", "age")
        >>> plane.names
        ('weight', 'age')
        >>> plane.embed([[80, 50]]).tolist()
        [[50.0, 170.0, 80.0]]
        """
        row = one_row(row, "row")
        features = names_in(row)
        entries = [value for _, value in row.items()] if features else row
        values = np.array(without_tensors(entries), object)
        origin = np.reshape([_number(value) for value in values.flat], values.shape)
        places = [place_of(feature, features, origin.size) for feature in (x, y)]
        first, second = (features[i] if features else f"feature {i}" for i in places)
        if first == second:
            raise HyperstripError(f"a plane needs two different features, not {first!r} twice")
        origin.flat[places] = 0
        u, v = ((np.arange(origin.size) == place).reshape(origin.shape) for place in places)
        plane = cls(np.zeros(origin.shape), u, v, (first, second))
        plane.origin, plane.features = origin, features
        for place, value in enumerate(values.flat):
            plain = isinstance(value, float) and np.isfinite(value)
            if not plain and place not in places:
                plane.held[place] = value
        return plane

    def embed(self, points: ArrayLike) -> Floats:
        """The inputs, (n, \\*shape), that (n, 2) coordinates stand for; objects if any is text."""
        inputs = self.origin + np.tensordot(as_points(points, self), np.stack([self.u, self.v]), 1)
        for place, value in self.held.items():
            if not isinstance(value, Real | np.bool_):
                inputs = inputs.astype(object, copy=False)
                inputs.reshape(-1, self.origin.size)[:, place] = value
        return inputs

    def project(self, inputs: Any) -> Floats:
        """The (n, 2) coordinates of the points of the plane that are nearest to these inputs."""
        if names_in(inputs) or hasattr(inputs, "columns"):
            table = in_order(inputs, self.features, "the table")
            inputs = np.atleast_2d(np.asarray(table, object))
        elif _shape_of(inputs) == self.origin.shape:
            inputs = [inputs]
        rows = [np.ravel(without_tensors(in_order(x, self.features, "a row"))) for x in inputs]
        if sizes := {len(row) for row in rows} - {self.origin.size}:
            raise HyperstripError(
                f"each of the inputs must have {self.origin.size} numbers, not {min(sizes)}"
            )
        axes = np.stack([self.u.ravel(), self.v.ravel()])
        moving, lengths = axes.any(0), abs(axes).max(1)
        places = as_floats([row[moving] for row in rows], "inputs").reshape(-1, moving.sum())
        offsets = places - self.origin.ravel()[moving]
        return offsets @ np.linalg.pinv(axes[:, moving] / lengths[:, None]) / lengths + 0.0


def axis_names(names: Any) -> tuple[str, str]:
    ordered = isinstance(names, Iterable) and not isinstance(names, Set)
    texts = parsing.names(names if isinstance(names, str) else [*names], "names") if ordered else []
    if len(texts) != 2 or texts[0] == texts[1]:
        raise HyperstripError(f"a plane's axes need two different names, not {names!r}")
    return texts[0], texts[1]


def _number(value: Any) -> float:
    """NaN for what is no number."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return np.nan


def _varied(plane: Plane) -> tuple[int, ...]:
    """The places of the two inputs whose own values the coordinates are; or none."""
    places = tuple(int(axis.argmax()) for axis in (plane.u, plane.v))
    units = np.arange(plane.origin.size) == np.reshape(places, (2, 1))
    along = np.array_equal([plane.u.ravel(), plane.v.ravel()], units)
    return places if along and not plane.origin.flat[list(places)].any() else ()


def _axes_are_features(plane: Plane) -> bool:
    return bool(plane.features and plane.names == tuple(plane.features[i] for i in _varied(plane)))


def axes_of(plane: Plane | None) -> tuple[str, str] | None:
    """The names by which named data must give the two coordinates; None to go by its order."""
    return None if plane is None or _numbered(plane) else plane.names


def _numbered(plane: Plane) -> bool:
    """Whether its axes are features that have no names yet."""
    return not plane.features and plane.names == tuple(f"feature {i}" for i in _varied(plane))


def as_points(points: ArrayLike, plane: Plane | None = None, dimensions: int = 2) -> Floats:
    """(n, dimensions) coordinates, or those of one point. Named columns go by their names."""
    first = points[0] if isinstance(points, list | tuple) and points else points
    names = names_in(first) or ()
    if len(names) == dimensions:
        points = in_order(points, axes_of(plane), "points")
    elif plane and (names or _are_inputs(points, plane)):
        raise HyperstripError(
            "points must be coordinates on the plane, and these are whole inputs, which may lie "
            "off it. For the nearest points on the plane, pass plane.project(points)."
        )
    array = as_floats(points, "points")
    if array.shape[-1:] != (dimensions,) and array.size or array.ndim > 2:
        raise HyperstripError(f"points must have shape (n, {dimensions}), not {array.shape}")
    return array.reshape(-1, dimensions)


def _shape_of(values: Any) -> tuple[int, ...]:
    """That of nested lists too, by their first entries."""
    if isinstance(values, list | tuple) and values:
        return len(values), *_shape_of(values[0])
    return tuple(getattr(values, "shape", ()))


def _are_inputs(points: Any, plane: Plane) -> bool:
    """Whether these have the shape of one input, or of several, and not that of coordinates."""
    shape = _shape_of(points)
    return plane.origin.shape in (shape, shape[1:]) and (2,) not in (shape, shape[1:])


def coordinates_of(X: Any, plane: Plane | None) -> Floats:
    """Two columns are coordinates, and more are whole inputs."""
    if plane is None:
        return as_points(X)
    shown = plane.names or ("s", "t")
    if names := names_in(X):
        whole = plane.features and set(plane.features) <= set(names)
        if whole and not _axes_are_features(plane):
            return plane.project(X)
        named_axes = axes_of(plane) and (_axes_are_features(plane) or len(names) == 2)
        if named_axes or set(shown) <= set(names):
            return as_points(in_order(X, shown, "X"))
    array = np.asarray(without_tensors(X), object) if plane.held else as_floats(X, "X")
    if (2,) not in (array.shape, array.shape[1:]):
        return plane.project(X)
    points = as_points(array)
    if (
        plane.origin.size == 2
        and _varied(plane) != (0, 1)
        and (plane.project(points) != points).any()
    ):
        raise HyperstripError(
            "X could be the model's two inputs, or coordinates on the plane, and here those "
            f"differ. Name the columns: for coordinates, pass dict(zip({shown}, X.T)), and for "
            f"inputs, dict(zip({shown}, plane.project(X).T))."
        )
    return points


def plane_of_map(
    plane: Plane | None, features: tuple[str, ...] | None, unread: tuple[int, ...]
) -> Plane | None:
    """The plane as a map keeps it, with what the model has told of its inputs."""
    plane = copy(named_plane(plane, features))
    if plane:
        plane.unread = unread
    return plane


def places_to_hide(plane: Plane) -> list[int]:
    """The columns whose values a file must leave out, since the model never reads them.

    The plane must not move in them. Blanking u and v there would not do: a map's coordinates, its
    box and even its rounding errors can follow those values.
    """
    # A feature that is an axis has lost the row's value already.
    axes = _varied(plane) if plane.samples is None else ()
    unread = [place for place in plane.unread if place not in axes]
    if moving := [place for place in unread if plane.u[place] or plane.v[place]]:
        columns = [plane.features[place] for place in moving] if plane.features else moving
        raise HyperstripError(
            f"the plane moves in the columns {columns}, which the model never reads, so a file "
            "would give their values away. Set those columns to 0 in the samples, or in u and v, "
            "and make the plane and the map again."
        )
    return unread


def named_plane(plane: Plane | None, features: tuple[str, ...] | None) -> Plane | None:
    """The plane with the names that a model has for its inputs, unless it has its own."""
    if features is None or plane and plane.features:
        return plane
    named = copy(plane) if plane else Plane(*np.eye(3, 2, -1))
    named.features, varied = features, _varied(named)
    if plane is None or _numbered(plane):
        named.names = features[varied[0]], features[varied[1]]
    return named


def plane_from(origin: Any, u: Any, v: Any) -> Plane | None:
    """The plane of three optional settings, which come all together or not at all."""
    missing = [name for name, x in {"origin": origin, "u": u, "v": v}.items() if x is None]
    if 0 < len(missing) < 3:
        raise HyperstripError(f"a plane needs origin, u and v; {' and '.join(missing)} missing")
    return None if missing else Plane(origin, u, v)
