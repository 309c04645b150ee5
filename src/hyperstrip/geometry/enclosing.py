"""From the arcs of a boundary to each class's polygons."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import shapely

from hyperstrip.arrays import Floats, Ints
from hyperstrip.geometry import guard
from hyperstrip.geometry.atlas import Arc
from hyperstrip.geometry.domain import Box


def enclose(
    arcs: list[Arc], box: Box, classify: Callable[[Floats], Ints], probe: Floats
) -> tuple[dict[int, shapely.MultiPolygon], shapely.MultiLineString]:
    """The polygons, and the lines between them. All that is given is on the unit square."""
    lines = [box.from_unit(arc.corners) for arc in arcs]
    faces, labels = _faces(lines, arcs, box)
    if (unknown := labels < 0).any():  # the whole box, or a sliver where two arcs touch
        inside = shapely.get_coordinates(shapely.point_on_surface(faces[unknown]))
        labels[unknown] = classify((inside - box.centre) / box.half if arcs else probe[None])
    polygons = {}
    for label in np.unique(labels).tolist():
        parts = shapely.MultiPolygon(list(faces[labels == label]))
        if not parts.is_valid:
            joined = shapely.orient_polygons(shapely.union_all(parts.geoms))
            parts = shapely.MultiPolygon(list(shapely.get_parts(joined)))
        polygons[label] = parts
    merged = shapely.line_merge(shapely.MultiLineString(lines))
    return polygons, shapely.MultiLineString(list(shapely.get_parts(merged)))


def _faces(lines: list[Floats], arcs: list[Arc], box: Box) -> tuple[Any, Ints]:
    """The polygons between these lines, and the class that their edges give each, or -1."""
    left_of: dict[bytes, int] = {}
    for corners, arc in zip(lines, arcs, strict=True):
        for ring, label in ((corners, arc.left), (corners[::-1], arc.right)):
            left_of |= dict.fromkeys(map(bytes, _segments(ring)), label)
    border = shapely.box(*box.low, *box.high).exterior
    noded = shapely.union_all([border, *map(shapely.LineString, lines)])
    faces = shapely.orient_polygons(shapely.get_parts(shapely.polygonize(shapely.get_parts(noded))))
    labels = np.full(len(faces), -1)
    for index, face in enumerate(faces):
        lengths: Counter[int] = Counter()
        for ring in shapely.get_rings(face):
            segments = _segments(shapely.get_coordinates(ring))
            own = np.array([left_of.get(bytes(segment), -1) for segment in segments])
            sizes = np.hypot(*((segments[:, 2:] - segments[:, :2]) / box.half).T)
            lengths.update({int(c): sizes[own == c].sum() for c in np.unique(own[own >= 0])})
        if lengths:
            (labels[index], _), *others = lengths.most_common()
            if sum(length for _, length in others) > 1e-6 and face.area > 1e-9 * box.half.prod():
                raise guard.lost_boundary()
    return faces, labels


def _segments(corners: Floats) -> Floats:
    return np.hstack([corners[:-1], corners[1:]]) + 0.0
