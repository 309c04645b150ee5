"""BoundEx: the polygons on which each class wins."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry import kernels
from hyperstrip.geometry.domain import Box, as_points
from hyperstrip.geometry.mesh import Mesh
from hyperstrip.geometry.network import Floats, Ints
from hyperstrip.geometry.repair import repair
from hyperstrip.geometry.skeleton import Skeleton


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
    mesh, box, tolerance = skeleton._mesh, skeleton._box, skeleton._tolerance
    if skeleton.outputs == 1:
        mesh = replace(mesh, values=np.column_stack([np.zeros(len(mesh.points)), mesh.values]))
        tolerance = np.append(0, tolerance)
    mesh, _ = repair(_tournament(mesh.select(_needed_cells(mesh, box, tolerance)), tolerance), box)

    own, other = mesh.tags[mesh.cell_of_corner], mesh.across(mesh.tags)
    ends = mesh.segments(slice(None))
    on_box = ((ends == box.low).all(1) | (ends == box.high).all(1)).any(1)
    faces, winners = mesh.outline(np.flatnonzero(on_box | (other >= 0) & (other != own)), mesh.tags)
    polygons = {int(c): shapely.MultiPolygon(list(faces[winners == c])) for c in np.unique(winners)}
    lines = shapely.line_merge(shapely.multilinestrings(shapely.linestrings(ends[other > own])))
    boundary = shapely.MultiLineString(list(shapely.get_parts(lines)))
    return Decision(polygons, boundary, box.bounds, len(tolerance))


def _needed_cells(mesh: Mesh, box: Box, tolerance: Floats) -> Any:
    """The cells on the box's border, and those without one clear winner at every vertex."""
    winner = mesh.values.argmax(1)
    floor = np.take_along_axis(mesh.values, winner[:, None], 1)[:, 0] - 2 * tolerance[winner]
    rivals = sum(mesh.values[:, c] + 2 * tolerance[c] >= floor for c in range(len(tolerance)))
    x, y = mesh.points.T
    border = (x == box.low[0]) | (x == box.high[0]) | (y == box.low[1]) | (y == box.high[1])
    label = np.where((rivals > 1) | border, -1, winner)[mesh.corners]
    lowest, highest = (f.reduceat(label, mesh.offsets[:-1]) for f in (np.minimum, np.maximum))
    return (lowest < 0) | (lowest != highest)


def _tournament(mesh: Mesh, tolerance: Floats) -> Mesh:
    """Let each class in turn challenge the leader so far; the tags end as the winners.

    The values' first column is the leading value, and the others are the classes to come.
    """
    challengers = _possible_winners(mesh, tolerance)
    mesh = replace(
        mesh, values=mesh.values[:, challengers], tags=np.full(len(mesh), challengers[0])
    )
    noise = np.full(len(mesh.points), tolerance[challengers[0]])
    for challenger in challengers[1:]:
        margin = mesh.values[:, 1] - mesh.values[:, 0]
        margin[abs(margin) <= noise + tolerance[challenger]] = 0
        mesh = _cut_at_zero(replace(mesh, values=np.column_stack([margin, noise, mesh.values])))
        margin, noise, leader = mesh.values[:, :3].T
        wins = np.maximum.reduceat(margin[mesh.corners], mesh.offsets[:-1]) > 0
        noise = np.where(margin > 0, tolerance[challenger], noise)
        values = mesh.values[:, 3:]
        values[:, 0] = np.where(margin > 0, values[:, 0], leader)
        mesh = replace(mesh, values=values, tags=np.where(wins, challenger, mesh.tags))
    return mesh


def _possible_winners(mesh: Mesh, tolerance: Floats) -> Ints:
    """The classes that, on some cell, come near the winner of its first corner at some corner."""
    favourite = mesh.values.argmax(1)[mesh.corners[mesh.offsets[:-1]]][mesh.cell_of_corner]
    floor = mesh.values[mesh.corners, favourite] - tolerance[favourite]
    close = [(mesh.values[mesh.corners, c] + tol >= floor).any() for c, tol in enumerate(tolerance)]
    return np.flatnonzero(close)


def _cut_at_zero(mesh: Mesh) -> Mesh:
    """Cut the cells where the first column of values changes sign."""
    used, spare = len(mesh.points), ((0, 2 * len(mesh.corners)), (0, 0))
    points, values = np.pad(mesh.points, spare), np.ascontiguousarray(np.pad(mesh.values, spare))
    only_first = np.append(0, np.full(values.shape[1] - 1, np.inf))
    cells = mesh.corners, mesh.offsets
    used, corners, offsets, parents, _ = kernels.cut(
        points, values, used, cells, np.zeros(1), only_first
    )
    return Mesh(points[:used], values[:used], corners, offsets, mesh.tags[parents])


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
