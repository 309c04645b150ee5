"""The polygons on which each class wins."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike

from hyperstrip.arrays import Floats, Ints
from hyperstrip.errors import HyperstripError
from hyperstrip.geometry.domain import Box, as_points


@dataclass(frozen=True, eq=False)
class Decision:
    """What :func:`boundex` returns."""

    #: Class -> MultiPolygon with neighbours merged, for each class that wins somewhere.
    polygons: dict[int, shapely.MultiPolygon]
    #: The lines across which the winning class changes.
    boundary: shapely.MultiLineString
    #: ``((x0, x1), (y0, y1))``.
    box: tuple[tuple[float, float], tuple[float, float]]
    #: The number of classes, with those that never win.
    classes: int
    #: True if it came from a skeleton. If not, an island between the probes can be missing.
    complete: bool = True

    def __repr__(self) -> str:
        caveat = "" if self.complete else "; an island between the probes can be missed"
        return f"<Decision between classes {list(self.polygons)} on {self.box}{caveat}>"

    def classify(self, points: ArrayLike) -> Ints:
        """The class of each point by point in polygon; -1 outside the box.

        A point on the boundary gets the lowest class that touches it.
        """
        array = as_points(points)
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
        array = as_points(points)
        result, inside = np.full(len(array), np.nan), Box.of(self.box).contains(array)
        nearest = shapely.distance(self.boundary, shapely.points(array[inside]))
        result[inside] = np.inf if self.boundary.is_empty else nearest
        return result

    def to_geojson(self, names: Sequence[str] | None = None) -> dict[str, Any]:
        """A FeatureCollection with one feature for each class, in RFC 7946's ring order.

        Its properties are ``class``, ``area`` and, if names are given, ``name``.
        """
        features = [
            {
                "type": "Feature",
                "geometry": json.loads(shapely.to_geojson(polygon)),
                "properties": {"class": label, "area": polygon.area}
                | ({} if names is None else {"name": class_names(names, self.classes)[label]}),
            }
            for label, polygon in self.polygons.items()
        ]
        (x0, x1), (y0, y1) = self.box
        return {"type": "FeatureCollection", "bbox": [x0, y0, x1, y1], "features": features}

    @cached_property
    def _indexed(self) -> dict[int, shapely.MultiPolygon]:
        """A prepared polygon keeps an interval tree of its edges, GEOS's index for points."""
        shapely.prepare(list(self.polygons.values()))
        return self.polygons


def class_names(names: Sequence[str] | None, classes: int) -> list[str]:
    if names is None:
        return [f"class {label}" for label in range(classes)]
    if isinstance(names, str) or len(names) != classes:
        raise HyperstripError(f"the model has {classes} classes, so {names!r} needs as many names")
    return [str(name) for name in names]
