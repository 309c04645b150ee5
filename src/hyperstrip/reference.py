"""SkelEx and BoundEx as their paper states them: one skeleton for each neuron, on shapely.

This is the version to read. It shares no geometry with the engine behind `skelex`, so each
checks the other. It suits small networks with weights of ordinary size.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hyperstrip.geometry.domain import Box, frame_of
from hyperstrip.network.graph import Bend, Linear
from hyperstrip.read.importing import import_network
from hyperstrip.support.arrays import Floats


class Piecewise(NamedTuple):
    """A continuous function of one variable, slope * z + intercept on each piece."""

    breakpoints: Sequence[float]
    slopes: Sequence[float]
    intercepts: Sequence[float]


RELU = Piecewise((0.0,), (0.0, 1.0), (0.0, 0.0))

# Overlays round their vertices, which leaves gaps and slivers. As shares of the box's size:
_GRID = 1e-13
_GAP = 1e-11
_SLIVER = 1e-8
# Two affine maps are the same if they agree to this share of the skeleton's largest value.
_SAME = 1e-11


@dataclass(frozen=True, eq=False)
class NeuronSkeleton:
    """A piecewise-linear function: on tile i it is affine[i] @ (x, y, 1)."""

    polygons: Any
    affine: Floats  # (tiles, 3)

    @staticmethod
    def flat(box: Any, affine: Sequence[float]) -> "NeuronSkeleton":
        """The function a x + b y + c, as a single tile."""
        (x0, x1), (y0, y1) = Box.of(box).bounds
        return NeuronSkeleton(np.array([shapely.box(x0, y0, x1, y1)]), np.array([affine], float))

    def __len__(self) -> int:
        return len(self.polygons)

    def vertices(self) -> tuple[Floats, Floats]:
        """Every tile's vertices, (n, 2), and the function's values there, (n,)."""
        points, tile = shapely.get_coordinates(self.polygons, return_index=True)
        return points, (self.affine[tile, :2] * points).sum(1) + self.affine[tile, 2]

    def scale(self, weight: float, bias: float = 0.0) -> "NeuronSkeleton":
        """weight * f + bias, on the same tiles."""
        return NeuronSkeleton(self.polygons, weight * self.affine + [0, 0, bias])

    def add(self, other: "NeuronSkeleton") -> "NeuronSkeleton":
        """Overlay the two tessellations, and add the maps on each intersection."""
        mine, theirs = shapely.STRtree(other.polygons).query(self.polygons)
        overlaps = self._intersect(self.polygons[mine], other.polygons[theirs])
        return self._tiles(overlaps, self.affine[mine] + other.affine[theirs])

    def activate(self, function: Piecewise = RELU, merge: bool = True) -> "NeuronSkeleton":
        """Cut the tiles at the breakpoints, apply each piece, and merge equal neighbours."""
        limits = itertools.pairwise([-np.inf, *function.breakpoints, np.inf])
        polygons, maps = [], []
        for (low, high), slope, bias in zip(
            limits, function.slopes, function.intercepts, strict=True
        ):
            polygons.append(self._intersect(self.polygons, self._band(low, high)))
            maps.append(self.scale(slope, bias).affine)
        result = self._tiles(np.concatenate(polygons), np.concatenate(maps))
        return result.merge() if merge else result

    def merge(self) -> "NeuronSkeleton":
        """Join the tiles that share an edge and an affine map."""
        gap, reach = _GAP * self._size, abs(shapely.total_bounds(self.polygons)).max()
        a, b = shapely.STRtree(self.polygons).query(self.polygons, "dwithin", gap)
        maps = self.affine * [reach, reach, 1]
        same = (a < b) & (abs(maps[a] - maps[b]).max(1) <= _SAME * abs(maps).max())
        a, b = a[same], b[same]
        rims = shapely.intersection(
            shapely.boundary(self.polygons[a]), _grow(self.polygons[b], gap)
        )
        touch = shapely.length(rims) > _SLIVER * self._size  # more than a common corner
        links = coo_array((np.ones(touch.sum()), (a[touch], b[touch])), shape=(len(self),) * 2)
        _, group = connected_components(links, directed=False)
        _, first = np.unique(group, return_index=True)
        tiles = [_union(self.polygons[group == g], gap) for g in range(len(first))]
        return NeuronSkeleton(np.array(tiles), self.affine[first])

    @property
    def _size(self) -> float:
        x0, y0, x1, y1 = shapely.total_bounds(self.polygons)
        return float(np.hypot(x1 - x0, y1 - y0))

    def _intersect(self, these: Any, those: Any) -> Any:
        """On a grid: without one, GEOS can mistake two neighbours for overlapping tiles."""
        grid = 2.0 ** np.floor(np.log2(_GRID * self._size))
        return shapely.intersection(these, those, grid_size=grid)

    def _band(self, low: float, high: float) -> list[shapely.Polygon]:
        """For each tile, a rectangle that covers the part where low < f <= high."""
        size, centre = self._size, shapely.total_bounds(self.polygons).reshape(2, 2).mean(0)
        noise = _SAME * abs(self.vertices()[1]).max()
        bands = []
        for *gradient, constant in self.affine:
            steepness, middle = np.hypot(*gradient), centre @ gradient + constant
            if steepness * size <= noise:
                across = np.array([1.0, 0.0])
                near, far = (-size, size) if low < middle <= high else (size, size)
            else:
                across = np.array(gradient) / steepness
                near, far = np.clip((np.array([low, high]) - middle) / steepness, -size, size)
            along = size * np.array([-across[1], across[0]])
            ends = [(near, -1), (far, -1), (far, 1), (near, 1)]
            corners = [centre + distance * across + side * along for distance, side in ends]
            bands.append(shapely.Polygon(corners if near < far else None))
        return bands

    def _tiles(self, shapes: Any, affine: Floats) -> "NeuronSkeleton":
        """Each polygon of the shapes as a tile; points, lines and slivers are no tiles."""
        parts, source = shapely.get_parts(shapes, return_index=True)
        solid = shapely.area(parts) > _SLIVER * self._size * shapely.length(parts)
        return NeuronSkeleton(parts[solid], affine[source[solid]])


@np.errstate(divide="ignore", invalid="ignore")  # GEOS divides by zero at a straight corner
def _grow(polygons: Any, distance: float) -> Any:
    return shapely.buffer(polygons, distance, join_style="mitre")


def _union(polygons: Any, gap: float) -> Any:
    if len(polygons) == 1:
        return polygons[0]
    # Tiny edges at a corner would turn into loops as the union shrinks back.
    return _grow(shapely.union_all(_grow(polygons, gap)).simplify(4 * gap), -gap)


def neuron_skeletons(
    model: Any, box: Any, merge: bool = True
) -> Iterator[tuple[list[NeuronSkeleton], list[NeuronSkeleton]]]:
    """SkelEx. For each layer, every neuron's skeleton before and after its activation.

    The last layer has no activation, so its second list holds the membership functions.
    """
    area = Box.of(box)
    coordinates = np.column_stack([np.eye(2), -area.centre]) / area.half[:, None]
    nodes = [[NeuronSkeleton.flat(box, row) for row in coordinates]]
    for step in import_network(model, frame_of(area, None)).network.steps:
        inputs = [neuron for node in step.inputs for neuron in nodes[node]]
        if isinstance(step, Bend):
            functions = map(Piecewise, step.breakpoints.T, step.slopes.T, step.intercepts.T)
            nodes.append([f.activate(g, merge) for f, g in zip(inputs, functions, strict=True)])
            yield inputs, nodes[-1]
        else:
            nodes.append(list(_weighted_sums(step, inputs, box)))
    yield nodes[-1], [f.activate(Piecewise((), (1.0,), (0.0,)), merge) for f in nodes[-1]]


def _weighted_sums(
    step: Linear, inputs: list[NeuronSkeleton], box: Any
) -> Iterator[NeuronSkeleton]:
    biases = step.bias.reshape(len(step.reads), -1)
    for reads, matrix, row in zip(step.reads, itertools.cycle(step.weight), biases):
        for weights, bias in zip(matrix.T, row, strict=True):
            terms = [
                inputs[i].scale(w) for i, w in zip(reads, weights, strict=True) if w and i >= 0
            ]
            yield reduce(NeuronSkeleton.add, terms, NeuronSkeleton.flat(box, (0, 0, bias)))


def membership_polygons(functions: Sequence[NeuronSkeleton]) -> list[Any]:
    """BoundEx. For each class, the pieces of tiles on which its function is the largest.

    A single function is class 1's, against zero.
    """
    if len(functions) == 1:
        functions = [functions[0].scale(0), functions[0]]
    result = []
    for i, mine in enumerate(functions):
        region = mine.scale(0)
        for j, rival in enumerate(functions):
            if j != i and len(region):
                lead = region.add(mine).add(rival.scale(-1))
                # A tie goes to the lower class.
                band = lead._band(0, np.inf) if j < i else lead.scale(-1)._band(-np.inf, 0)
                region = lead._tiles(lead._intersect(lead.polygons, band), 0 * lead.affine)
        result.append(region.polygons)
    return result
