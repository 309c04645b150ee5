"""SkelEx and BoundEx as their paper states them: one skeleton for each neuron, on shapely.

This is the version to read. It shares no step with the engine behind `hs.skelex`, so each checks
the other. It suits small networks with weights of ordinary size.
"""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import shapely
import torch
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import nn

from hyperstrip.activations import Abs, Cone, Gain
from hyperstrip.errors import HyperstripError
from hyperstrip.support import parsing
from hyperstrip.support.arrays import Floats, without_tensors

#: So many take seconds, and the work grows steeply from there.
MAX_NEURONS = 64
_THE_ENGINE = "The reference is for small, plain networks; hs.skelex takes many more."


class Piecewise(NamedTuple):
    """A continuous function of one variable, slope * z + intercept on each piece."""

    breakpoints: Sequence[float]
    slopes: Sequence[float]
    intercepts: Sequence[float]


def _leaky(slope: float) -> Piecewise:
    return Piecewise((0.0,), (slope, 1.0), (0.0, 0.0))


def _clamp(layer: Any) -> Piecewise:
    return Piecewise((layer.min_val, layer.max_val), (0, 1, 0), (layer.min_val, 0, layer.max_val))


RELU = _leaky(0.0)
#: From a layer and a neuron's number to that neuron's function.
_ACTIVATIONS: dict[type, Callable[[Any, int], Piecewise]] = {
    nn.ReLU: lambda *_: RELU,
    nn.LeakyReLU: lambda layer, _: _leaky(layer.negative_slope),
    nn.PReLU: lambda layer, neuron: _leaky(layer.weight[neuron % len(layer.weight)].item()),
    nn.Hardtanh: lambda layer, _: _clamp(layer),
    nn.ReLU6: lambda layer, _: _clamp(layer),
    nn.Identity: lambda *_: Piecewise((), (1.0,), (0.0,)),
    Cone: lambda *_: Piecewise((1.0,), (1.0, -1.0), (0.0, 2.0)),
    Abs: lambda *_: _leaky(-1.0),
    Gain: lambda layer, _: Piecewise((), (layer.gain,), (0.0,)),
}

# Overlays round their vertices, which leaves gaps and slivers. As shares of the box's size:
_GRID = 1e-13
_GAP = 1e-11
_SLIVER = 1e-8
# Two affine maps are the same if they agree to this share of the skeleton's largest value.
_SAME = 1e-11
# How far a result may miss the forward pass, or the box's area, as a share of them.
_LARGEST_MISS = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class NeuronSkeleton:
    """A piecewise-linear function on a box. ``len`` counts its tiles."""

    #: An array of shapely polygons: the tiles.
    polygons: Any
    #: Shape (tiles, 3): on tile i the function is ``affine[i] @ (x, y, 1)``.
    affine: Floats

    @staticmethod
    def flat(box: Any, affine: ArrayLike) -> "NeuronSkeleton":
        """The function a x + b y + c, as a single tile."""
        (x0, x1), (y0, y1) = parsing.box(box, "box")
        if x0 >= x1 or y0 >= y1:
            raise HyperstripError(f"box is empty or reversed: {box!r} needs x0 < x1 and y0 < y1")
        return NeuronSkeleton(np.array([shapely.box(x0, y0, x1, y1)]), np.array([affine], float))

    def __len__(self) -> int:
        return len(self.polygons)

    def __repr__(self) -> str:
        return f"<NeuronSkeleton of {len(self):,} tiles>"

    def evaluate(self, points: ArrayLike) -> Floats:
        """Shape (n,): the values at (n, 2) points, read off their tiles; NaN outside the box."""
        array = np.atleast_2d(np.array(without_tensors(points), float))
        if array.shape[1:] != (2,):
            raise HyperstripError(f"points must have shape (n, 2), not {array.shape}")
        places = np.where(np.isfinite(array).all(1), shapely.points(array), None)
        found, tile = shapely.STRtree(self.polygons).query_nearest(
            places, max_distance=4 * _SLIVER * self._size, all_matches=False
        )
        values = np.full(len(array), np.nan)
        values[found] = (self.affine[tile, :2] * array[found]).sum(1) + self.affine[tile, 2]
        return values

    def plot(self, *, ax: Any = None) -> Any:
        """Draw the tiles from above. Flat ones are grey, and the colours tell gradients apart."""
        from hyperstrip.plotting import maps  # matplotlib is slow to import

        ax = maps.axes(ax)
        maps.fill(ax, self.polygons, maps.gradient_colours(self.affine[:, :2]))
        maps.draw_lines(ax, shapely.boundary(self.polygons), linewidth=0.8)
        maps.frame(ax, shapely.total_bounds(self.polygons).reshape(2, 2).T)
        return ax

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


def skelex(model: nn.Sequential, box: Any) -> list[NeuronSkeleton]:
    """SkelEx: the skeleton of each output, which is its class's membership function.

    The result is checked against the model's float64 forward pass, and refused if they differ.

    :param model: two inputs, and then linear layers and piecewise-linear activations: ReLU and its
        leaky and clamped relatives, Cone, or abs. It may have up to 64 neurons.
    :param box: ``((x0, x1), (y0, y1))``.

    >>> from torch import nn
    >>> from hyperstrip import reference
    >>> x, y = reference.skelex(nn.Sequential(nn.ReLU()), ((-1, 1), (-1, 1)))
    >>> len(x)
    2
    >>> x.evaluate([[0.5, 0], [-0.5, 0]]).tolist()
    [0.5, 0.0]
    """
    *_, (_, functions) = neuron_skeletons(model, box)
    exact = copy.deepcopy(model).cpu().double()
    (x0, x1), (y0, y1) = parsing.box(box, "box")
    lattice = np.stack(np.meshgrid(np.linspace(x0, x1, 17), np.linspace(y0, y1, 17)), -1)
    for output, function in enumerate(functions):
        points = np.vstack([function.vertices()[0], lattice.reshape(-1, 2)])
        expected = exact(torch.tensor(points, device="cpu"))[:, output].detach().numpy()
        allowed = _LARGEST_MISS * np.ptp(expected) + _SAME * abs(expected).max(initial=1)
        covered = shapely.area(function.polygons).sum() / ((x1 - x0) * (y1 - y0))
        right = (abs(function.evaluate(points) - expected) <= allowed).all()
        if not right or abs(covered - 1) > _LARGEST_MISS:
            raise HyperstripError(
                f"the skeleton of output {output} misses the model's forward pass. Its weights or "
                "its box are too extreme for this version; hs.skelex allows for their rounding."
            )
    return functions


def neuron_skeletons(
    model: nn.Sequential, box: Any, merge: bool = True
) -> Iterator[tuple[list[NeuronSkeleton], list[NeuronSkeleton]]]:
    """The steps of SkelEx: for each activation, every neuron's skeleton before and after it.

    Last come the outputs, before and after their equal neighbours are merged.
    """
    neurons = [NeuronSkeleton.flat(box, coordinate) for coordinate in np.eye(2, 3)]
    for layer in _layers_of(model):
        if isinstance(layer, nn.Linear):
            neurons = list(_weighted_sums(layer, neurons, box))
        else:
            before, function = neurons, _ACTIVATIONS[type(layer)]
            neurons = [f.activate(function(layer, n), merge) for n, f in enumerate(before)]
            yield before, neurons
    yield neurons, [f.merge() for f in neurons] if merge else neurons


def _weighted_sums(
    layer: nn.Linear, inputs: list[NeuronSkeleton], box: Any
) -> Iterator[NeuronSkeleton]:
    biases = [0.0] * layer.out_features if layer.bias is None else layer.bias.tolist()
    for weights, bias in zip(layer.weight.tolist(), biases, strict=True):
        terms = [f.scale(weight) for f, weight in zip(inputs, weights, strict=True) if weight]
        yield reduce(NeuronSkeleton.add, terms, NeuronSkeleton.flat(box, (0, 0, bias)))


def _layers_of(model: Any) -> list[nn.Module]:
    """Its layers in a row. Anything that could compute something else is refused."""
    modules = model.named_modules(remove_duplicate=False) if isinstance(model, nn.Module) else None
    layers, width, neurons = [], 2, 0
    for name, layer in modules or [("", model)]:
        what = f"layer {name!r} ({type(layer).__name__})" if name else type(layer).__name__
        if type(layer) not in (nn.Sequential, nn.Linear, *_ACTIVATIONS):
            raise HyperstripError(
                f"{what} is no Sequential, Linear or piecewise-linear activation. {_THE_ENGINE}"
            )
        if layer._forward_hooks or layer._forward_pre_hooks:
            raise HyperstripError(f"{what} has a hook. {_THE_ENGINE}")
        if isinstance(layer, nn.Linear):
            if layer.in_features != width:
                raise HyperstripError(f"{what} takes {layer.in_features} inputs, not {width}")
            width, neurons = layer.out_features, neurons + layer.out_features
        if not all(weights.isfinite().all() for weights in layer.parameters(recurse=False)):
            raise HyperstripError(f"{what} has weights that are NaN or infinite")
        if not isinstance(layer, nn.Sequential):
            layers.append(layer)
    if neurons > MAX_NEURONS:
        raise HyperstripError(f"the model has {neurons} neurons, over {MAX_NEURONS}. {_THE_ENGINE}")
    return layers


def boundex(functions: Sequence[NeuronSkeleton]) -> dict[int, shapely.MultiPolygon]:
    """BoundEx: for each class that wins somewhere, the polygon on which it does.

    The highest function wins, and a tie goes to the lowest class. A single function means class 1
    where it is positive, and class 0 elsewhere.

    >>> from torch import nn
    >>> from hyperstrip import reference
    >>> functions = reference.skelex(nn.Sequential(nn.ReLU()), ((-1, 1), (-1, 1)))
    >>> {label: round(polygon.area, 6) for label, polygon in reference.boundex(functions).items()}
    {0: 2.5, 1: 1.5}
    """
    gap, pieces = _GAP * functions[0]._size, winning_pieces(functions)
    joined = {label: _union(tiles, gap) for label, tiles in enumerate(pieces) if len(tiles)}
    return {label: shapely.multipolygons(shapely.get_parts(s)) for label, s in joined.items()}


def winning_pieces(functions: Sequence[NeuronSkeleton]) -> list[Any]:
    """The step of BoundEx: for each class, the pieces of tiles on which it leads all others."""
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
