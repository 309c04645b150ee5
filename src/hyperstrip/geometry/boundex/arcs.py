"""The arcs of a boundary that have been walked so far, and the polygons that they enclose."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import shapely

from hyperstrip.geometry import checks
from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.skelex.walking import (
    HEADING,
    JUNCTION,
    LEFT,
    POINT,
    RIGHT,
    SIDES,
    STEEPNESS,
)
from hyperstrip.network.incremental import HEADING_X
from hyperstrip.support.arrays import Floats, Ints

#: The cosine above which two edges leave a junction in one direction.
_SAME_WAY = 1 - 1e-6
#: On the unit square, a face may have edges of another class if they are this short, or it is tiny.
_STRAY_LENGTH, _SLIVER = 1e-6, 1e-9


@dataclass(eq=False)
class Way:
    """An edge that leaves a node, as a row of `walking`, and whether an arc covers it yet."""

    edge: Floats
    node: "Node"
    covered: bool = False

    @property
    def classes(self) -> tuple[int, int]:
        return int(self.edge[LEFT]), int(self.edge[RIGHT])


@dataclass(eq=False)
class Node:
    """A junction, or a place where the boundary crosses a line of the lattice."""

    point: Floats
    ways: list[Way] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Arc:
    corners: Floats  # (n, 2)
    left: int
    right: int
    leads: Floats  # (n - 1, 2): for each step, the last two columns of `walking.arc`'s corners


class BoundaryGraph:
    """The part of a boundary that has been found so far: its nodes, and the arcs between them."""

    def __init__(self, lines: int, reach: float) -> None:
        """There are `lines` numbers for each axis. Nodes within `reach` are one."""
        self.lines, self.reach = lines, reach
        self.nodes: dict[int, list[Node]] = defaultdict(list)  # by line, or JUNCTION
        self.squares: dict[tuple[int, int, int], list[Node]] = defaultdict(list)
        self.ways: list[Way] = []
        self.arcs: list[Arc] = []

    def add(self, kind: int, edges: Floats) -> Way:
        """Note these edges, which leave one point. Returns the first one's way."""
        node, ways = self._node(kind, edges[0, POINT]), []
        for edge in edges:
            known = (
                way for way in node.ways if way not in ways and self._same(kind, way.edge, edge)
            )
            if not (way := next(known, None)):
                node.ways.append(way := Way(edge, node))
                self.ways.append(way)
            ways.append(way)
        return ways[0]

    def _node(self, kind: int, point: Floats) -> Node:
        column, row = (point // self.reach).astype(int).tolist()
        around = ((kind, column + i, row + j) for i in (0, -1, 1) for j in (0, -1, 1))
        for node in (node for square in around for node in self.squares.get(square, ())):
            if abs(node.point - point).max() <= self.reach:
                return node
        self.squares[kind, column, row].append(node := Node(point))
        self.nodes[kind].append(node)
        return node

    def _same(self, kind: int, a: Floats, b: Floats) -> bool:
        if (a[SIDES] != b[SIDES]).any():
            return False
        if kind == JUNCTION:
            return bool(a[HEADING] @ b[HEADING] > _SAME_WAY)
        across = HEADING_X + kind // self.lines
        return bool(a[across] * b[across] > 0)

    def connect(self, start: Way, corners: Floats, end: Way | None) -> None:
        """Note the arc that was walked from `start`, to `end` or to the border."""
        known = start.covered or (end is not None and end.covered)
        start.covered, corners, leads = True, corners[:, POINT], corners[:, STEEPNESS:]
        if end is not None:
            corners[-1], end.covered = end.node.point, True
        corners = np.vstack([start.node.point, corners])
        if not known and (
            end is None
            or np.ptp(corners, axis=0).max() > 2 * self.reach
            or end.node is not start.node
        ):
            self.arcs.append(Arc(corners, *start.classes, leads))

    def next_ways(self) -> list[Way]:
        """Ways that no arc covers, such that no two lead to each other.

        An arc has the lower class on its left in just one direction.
        """
        self.ways = [way for way in self.ways if not way.covered]
        return [way for way in self.ways if way.edge[LEFT] < way.edge[RIGHT]] or list(self.ways)

    def crossings(self) -> dict[int, list[tuple[float, int, int]]]:
        """For each line, (place, class before, class after), in the direction of its axis."""
        result = defaultdict(list)
        for kind, nodes in self.nodes.items():
            axis = kind // self.lines
            for way in (way for node in nodes for way in node.ways if kind != JUNCTION):
                if way.edge[HEADING_X + axis] > 0:
                    left, right = way.classes
                    order = (left, right) if axis else (right, left)
                    result[kind].append((float(way.node.point[1 - axis]), *order))
        return result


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
            classes = np.array([left_of.get(bytes(segment), -1) for segment in segments])
            sizes = np.hypot(*((segments[:, 2:] - segments[:, :2]) / box.half).T)
            lengths.update(
                {int(c): sizes[classes == c].sum() for c in np.unique(classes[classes >= 0])}
            )
        if lengths:
            (labels[index], _), *others = lengths.most_common()
            if (
                sum(length for _, length in others) > _STRAY_LENGTH
                and face.area > _SLIVER * box.half.prod()
            ):
                raise checks.lost_boundary()
    return faces, labels


def _segments(corners: Floats) -> Floats:
    return np.hstack([corners[:-1], corners[1:]]) + 0.0
