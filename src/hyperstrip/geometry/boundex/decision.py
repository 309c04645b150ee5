"""The polygons on which each class wins."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from numpy.typing import ArrayLike

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry.boundex.nearest import Margins, nearest_points
from hyperstrip.geometry.classes import class_names as class_names  # users import it from here
from hyperstrip.geometry.classes import names_for, position
from hyperstrip.geometry.domain import Box, Plane, as_floats, as_points, in_order
from hyperstrip.geometry.result import Result
from hyperstrip.network.graph import Head
from hyperstrip.support.arrays import Floats, Ints

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Decision(Result):
    """What :func:`boundex` returns."""

    #: Class -> MultiPolygon with neighbours merged, for each class that wins somewhere.
    polygons: dict[int, shapely.MultiPolygon]
    #: The lines across which the winning class changes.
    boundary: shapely.MultiLineString
    #: ``((x0, x1), (y0, y1))``.
    box: tuple[tuple[float, float], tuple[float, float]]
    head: Head
    find_margins: Callable[["Decision"], Margins]
    #: True if it came from a skeleton. If not, an island between the probes can be missing.
    complete: bool = True
    #: The plane that the box lies on, if there is one.
    plane: Plane | None = None
    #: The classes' names, if they are known. Class ``i`` is named ``names[i]``.
    names: tuple[str, ...] | None = None

    @property
    def classes(self) -> int:
        """The number of classes, with those that never win."""
        return self.head.classes

    def __repr__(self) -> str:
        caveat = "" if self.complete else "; an island between the probes can be missed"
        return f"<Decision between classes {list(self.polygons)} on {self.box}{caveat}>"

    def classify(self, points: ArrayLike) -> Ints:
        """The class of each point by point in polygon; -1 outside the box.

        A point on the boundary gets the lowest class that touches it.
        """
        array = as_points(points, self.plane)
        labels = np.full(len(array), -1)
        left = np.flatnonzero(Box.of(self.box).contains(array))
        for label, polygon in self._indexed.items():
            hit = shapely.intersects_xy(polygon, *array[left].T)
            labels[left[hit]], left = label, left[~hit]
        return labels

    def distance(self, points: ArrayLike) -> Floats:
        """The distance, in the box's coordinates, from each point to the boundary in the box.

        It is infinite if there is no boundary, and NaN for a point outside the box.
        """
        array = as_points(points, self.plane)
        result, inside = np.full(len(array), np.nan), Box.of(self.box).contains(array)
        nearest = shapely.distance(self.boundary, shapely.points(array[inside]))
        result[inside] = np.inf if self.boundary.is_empty else nearest
        return result

    def nearest(
        self, points: ArrayLike, target: int | str | None = None, scale: ArrayLike | None = None
    ) -> Floats:
        """For each point, the nearest one in the box at which the model gives another class.

        Each of the (n, 2) results has that class on the map, and in the float32 model once it is
        rounded to float32. No point that has both is nearer by more than a rounding step. A result
        is NaN for a point outside the box, and if no such class wins. It is an error if the class
        wins only by less than float32 can tell.

        :param target: the class to reach, by position or name. A point well inside it stays put.
        :param scale: the unit of each axis, such as the features' standard deviations.

        >>> from torch import nn
        >>> from hyperstrip import boundex
        >>> decision = boundex(nn.Identity(), box=((0, 2), (0, 2)))  # is x or y larger?
        >>> decision.nearest([[1.5, 0.5]]).round(3).tolist()
        [[1.0, 1.0]]
        >>> decision.nearest([[1.5, 0.5]], scale=(1, 1000)).round(3).tolist()  # y is cheap
        [[1.5, 1.5]]
        """
        array = as_points(points, self.plane)
        own = self.classify(array)
        goal = None if target is None else position(target, "target", self.head, self.names)
        wanted = {
            label: (own >= 0) & (own != label if goal is None else label == goal)
            for label in self.polygons
        }
        axes = self.plane.names if self.plane else None
        units = as_floats(1 if scale is None else in_order(scale, axes, "scale"), "scale")
        if units.shape not in ((), (2,)) or not (np.isfinite(units) & (units > 0)).all():
            raise HyperstripError(f"scale must be two positive numbers, not {units.tolist()}")
        return nearest_points(self.margins, Box.of(self.box), array, wanted, units / units.max())

    def plot(
        self,
        X: Any = None,
        y: Any = None,
        *,
        ax: "Axes | None" = None,
        names: Sequence[str] | None = None,
        colors: Any = None,
    ) -> "Axes":
        """Draw the classes' polygons, in a new figure unless ``ax`` is given.

        :param X: points to mark: (n, 2) coordinates, or whole inputs, which are projected onto
            the plane. An input off the plane can lie in another class than its projection.
        :param y: their classes, as labels or names, or else as positions.
        :param colors: a list with a colour for each class, a dict from some classes to their
            colours, or a colour map.
        """
        from hyperstrip.plotting.views import draw_decision

        return draw_decision(self, X, y, ax, names, colors)

    def to_geojson(self, names: Sequence[str] | None = None) -> dict[str, Any]:
        """A FeatureCollection with one feature for each class, in RFC 7946's ring order.

        Its properties are ``class``, ``area`` and, if names are known, ``name``. A plane of
        two features adds their names, as the collection's ``axes``.
        """
        known = self.names if names is None else names_for(names, self.head)
        features = [
            {
                "type": "Feature",
                "geometry": json.loads(shapely.to_geojson(polygon)),
                "properties": {"class": label, "area": polygon.area}
                | ({} if known is None else {"name": known[label]}),
            }
            for label, polygon in self.polygons.items()
        ]
        (x0, x1), (y0, y1) = self.box
        axes = {"axes": list(self.plane.names)} if self.plane and self.plane.names else {}
        return {"type": "FeatureCollection", "bbox": [x0, y0, x1, y1], "features": features} | axes

    @cached_property
    def margins(self) -> Margins:
        return self.find_margins(self)

    @cached_property
    def _indexed(self) -> dict[int, shapely.MultiPolygon]:
        """A prepared polygon keeps an interval tree of its edges, GEOS's index for points."""
        shapely.prepare(list(self.polygons.values()))
        return self.polygons
