"""BoundEx: the polygons on which each class wins."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike

from hyperstrip.arrays import Floats, Ints
from hyperstrip.errors import HyperstripError
from hyperstrip.geometry import guard
from hyperstrip.geometry.domain import Box, as_points
from hyperstrip.geometry.mesh import Mesh
from hyperstrip.geometry.repair import repair
from hyperstrip.geometry.skeleton import Skeleton
from hyperstrip.geometry.tournament import split_by_winner


def boundex(skeleton: Skeleton) -> "Decision":
    """Find where each output is the largest. Ties go to the lowest class.

    A single output means class 1 where it is positive, and class 0 elsewhere.

    >>> from torch import nn
    >>> from hyperstrip import skelex
    >>> decision = boundex(skelex(nn.Identity(), box=((0, 2), (0, 2))))  # is x or y larger?
    >>> decision.polygons[1].area
    2.0
    >>> decision.classify([[1.5, 0.5], [0.5, 1.5], [3, 3]]).tolist()
    [0, 1, -1]
    """
    if not isinstance(skeleton, Skeleton):
        raise HyperstripError(f"boundex takes what skelex returns, not a {type(skeleton).__name__}")
    mesh, box, classes = skeleton.mesh, skeleton.domain, max(2, skeleton.outputs)
    if skeleton.outputs == 1:
        mesh = replace(mesh, values=np.insert(mesh.values, [0, 1], 0, axis=1))
    guard.check_gaps(skeleton.samples)
    # Errors are allowed for generously, which can take two close classes for tied ones.
    for share in (1, 2**-6, 2**-12):
        values = mesh.values * np.repeat([1, share], classes) if share < 1 else mesh.values
        decision = _merge(split_by_winner(replace(mesh, values=values), box), box, classes)
        labels = decision.classify(box.from_unit(skeleton.samples.points))
        if not (wrong := guard.wrong_classes(labels, skeleton.samples)):
            return decision
    raise guard.disagreement(wrong, skeleton.samples)


def _merge(pieces: Mesh, box: Box, classes: int) -> "Decision":
    """Join the pieces, which are tagged with their winners."""
    mesh, _ = repair(pieces, box)
    own, other = mesh.tags[mesh.cell_of_corner], mesh.across(mesh.tags)
    ends = mesh.segments(slice(None))
    on_box = ((ends == box.low).all(1) | (ends == box.high).all(1)).any(1)
    faces, winners = mesh.outline(np.flatnonzero(on_box | (other >= 0) & (other != own)), mesh.tags)
    polygons = {int(c): shapely.MultiPolygon(list(faces[winners == c])) for c in np.unique(winners)}
    lines = shapely.line_merge(shapely.multilinestrings(shapely.linestrings(ends[other > own])))
    boundary = shapely.MultiLineString(list(shapely.get_parts(lines)))
    return Decision(polygons, boundary, box.bounds, classes)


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

    def __repr__(self) -> str:
        return f"<Decision between classes {list(self.polygons)} on {self.box}>"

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
