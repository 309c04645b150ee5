"""SkelEx: the exact skeleton of a network's outputs on a box."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry import checks
from hyperstrip.geometry.classes import names_for, position
from hyperstrip.geometry.domain import Box, ThreeSides, box_for, frame_of
from hyperstrip.geometry.mesh import cells
from hyperstrip.geometry.mesh.cells import Mesh
from hyperstrip.geometry.mesh.repair import repair
from hyperstrip.geometry.mesh.sampling import values_at
from hyperstrip.geometry.plane import Plane, as_points, plane_of_map
from hyperstrip.geometry.skelex.affine import NetworkMaps, forks_among
from hyperstrip.geometry.skelex.cutting_job import Cutting, size_up
from hyperstrip.geometry.skelex.functions import MembershipFunctions
from hyperstrip.geometry.skelex.linear_regions import Tessellation, join_cells, pixels, plot_tiles
from hyperstrip.geometry.skelex.solid import Solid, solid_of
from hyperstrip.geometry.storage import Contents
from hyperstrip.geometry.work import MAX_MINUTES, Effort
from hyperstrip.read.importing import Model, import_network
from hyperstrip.support import parsing
from hyperstrip.support.arrays import Floats, Ints

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@overload
def skelex(model: Model, box: ThreeSides, **options: Any) -> Solid: ...  # type: ignore[overload-overlap]
@overload
def skelex(model: Model, box: Any, **options: Any) -> "Skeleton": ...
def skelex(  # type: ignore[misc]
    model: Model,
    box: Any,
    *,
    plane: Plane | None = None,
    select: str | int | None = None,
    names: Sequence[str] | None = None,
    max_cells: int | None = None,
    max_minutes: float = MAX_MINUTES,
    threads: int | None = None,
    progress: bool = True,
) -> "Skeleton | Solid":
    """Find the exact regions on which a piecewise-linear network is affine.

    The result is checked against the model's own float64 forward pass, at points all over the
    box, and refused if they differ by more than rounding.

    :param model: a module, whose weights are left alone, the path of an ONNX file, or a fitted
        scikit-learn model. A final softmax, sigmoid or tanh is left off, so the skeleton is that
        of the logits.
    :param box: ``((x0, x1), (y0, y1))``. With a third range, for a model of three inputs, the
        result is a :class:`Solid`. Float64 cannot resolve a cell narrower than about 1e-11 of the
        box, so such cells may be left out; map a smaller box to see them.
    :param plane: the slice to map, if the model has more than two inputs.
    :param select: the name or position of the output to map, if the model returns several
        tensors that could hold the scores.
    :param names: the classes' names, for plots and files; by default an estimator's ``classes_``.
    :param max_cells: stop with an error beyond this many cells. The default is 5,000,000, or
        2,000,000 for a solid, and fewer in proportion for a model with more than 10 outputs.
    :param max_minutes: refuse at once a job that would take longer than this on two cores. The
        estimate comes from samples and from the network's size, and can be off by a factor of two.
    :param threads: by default one for each core that this process may use. The result does not
        depend on it.
    :param progress: show a bar, with the time that is left, if the work takes more than a second.

    >>> import hyperstrip as hs
    >>> from torch import nn
    >>> model = nn.Sequential(nn.ReLU(), nn.Linear(2, 1))
    >>> len(hs.skelex(model, box=((-1, 1), (-1, 1))).cells)  # the four quadrants
    4
    """
    area = box_for(model, box, plane)
    limit = {} if max_cells is None else {"max_cells": max_cells}
    effort = Effort.parse(threads, progress, max_minutes, **limit)
    imported = import_network(model, frame_of(area, plane), select, effort.progress)
    known = names_for(names, imported.network.meaning)
    cutting = size_up(imported, effort.progress)
    if area.sides == 3:
        return replace(solid_of(cutting, area, effort), features=imported.features, names=known)
    plane = plane_of_map(plane, imported.features, imported.unread)
    return replace(skeleton_of(cutting, area, effort), plane=plane, names=known)


def skeleton_of(cutting: Cutting, area: Box, effort: Effort) -> "Skeleton":
    network, samples = cutting.imported.network, cutting.imported.samples
    unit_mesh, forks = cutting.run(effort)
    areas, centres = cells.moments(unit_mesh.points, unit_mesh.corners, unit_mesh.offsets)
    mesh, kept = repair(replace(unit_mesh, points=area.from_unit(unit_mesh.points)), area)
    if len(kept) < len(forks):
        forks, areas, centres = forks_among(forks, kept), areas[kept], centres[kept]
    values, errors = np.hsplit(values_at(mesh, area.from_unit(samples.points)), 2)
    checks.check_values(values, errors, samples)
    maps = NetworkMaps(network.meaning, area, areas, network, centres, forks, effort.progress)
    return Skeleton(mesh, maps, samples, network.layers_of(forks))


@dataclass(frozen=True, eq=False, repr=False)
class Skeleton(MembershipFunctions):
    """What :func:`skelex` returns."""

    mesh: Mesh
    forks: Ints | None  # the model's first bend at which each cell parts from the one before it
    #: The plane that the box lies on, if there is one.
    plane: Plane | None = None

    @cached_property
    def cells(self) -> Tessellation:
        """The activation regions: convex tiles on which no neuron changes its piece.

        A maximum is taken in rounds of pairs, so a tie between two losers also cuts cells.
        """
        each = np.arange(len(self.mesh))
        return Tessellation(self.mesh, self.maps, range(self.outputs), each, each)

    @cached_property
    def edge_layers(self) -> Ints:
        """For each of ``cells.edges``, the first layer that switches there, from 0.

        Each activation counts as a layer, in the order in which the model runs them, and so does
        each round of pairs in a maximum. The numbers are the same on every plane, even on one
        that leaves a layer's input constant.
        """
        if self.forks is None:
            raise HyperstripError("this skeleton was saved without its layers; make it again")
        one, other = self.cells.neighbours
        layers = np.empty(len(one), np.int64)
        for layer in np.unique(self.forks)[::-1]:
            family = np.cumsum(self.forks <= layer)
            layers[family[one] != family[other]] = layer
        return layers

    def extremes(self) -> Floats:
        """Shape (outputs, 2): each output's least and greatest value on the box.

        They are logits if a final softmax, sigmoid or tanh was left off; see ``logits_of``. The
        ``levels`` of :func:`boundex` apply after that step.

        >>> import hyperstrip as hs
        >>> from torch import nn
        >>> hs.skelex(nn.ReLU(), box=((-1, 2), (1, 3))).extremes().tolist()
        [[0.0, 2.0], [1.0, 3.0]]
        """
        values = self.mesh.values[:, : self.outputs]
        return self.maps.meaning.unmask(np.stack([values.min(0), values.max(0)])).T

    def lipschitz(self) -> Floats:
        """Shape (outputs,): each output's steepest slope on the box, per unit of its coordinates.

        It is the exact Lipschitz constant there, for the Euclidean distance. As in
        :meth:`extremes`, it is that of the logits if a final step was left off.
        """
        return self.cells.slopes.max(0)

    def linear_regions(self, output: int | None = None) -> Tessellation:
        """Cells joined along the edges where every output, or the given one, has no crease.

        These tiles can be non-convex and have holes.
        """
        outputs = range(self.outputs)
        if output is not None:
            index = parsing.whole(output, "output", most=self.outputs - 1)
            outputs = range(index, index + 1)
        return join_cells(self.mesh, self.maps, outputs)

    def _coordinates(self, points: ArrayLike) -> Floats:
        return as_points(points, self.plane)

    def _values_at(self, points: Floats) -> Floats:
        return values_at(self.mesh, points)

    def plot(
        self, output: int | None = None, *, by: str | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw the linear regions, in a new figure unless ``ax`` is given.

        If there is one output, or one is chosen, its value is shaded under its own creases. On axes
        that also show a decision, its classes take the place of any shading.

        :param by: ``"layer"`` colours each crease by the layer that made it. ``"slope"`` shades
            one output's steepness.
        """
        from hyperstrip.plotting import maps  # matplotlib is slow to import

        by = by if by is None else parsing.choice(by, "by", ("layer", "slope"))
        single = self.outputs == 1
        if isinstance(output, str):
            output = position(output, "output", self.maps.meaning, None if single else self.names)
        tiles = self.cells if by == "layer" and output is None else self.linear_regions(output)
        if by == "layer":
            one, other = tiles.tile_of_cell[self.cells.neighbours]
            layers, ax = self.edge_layers[one != other], maps.axes(ax)
            maps.draw_layers(ax, self.cells.edges[one != other], layers)
        elif len(tiles.outputs) == 1:
            ax = self._shade(tiles, by == "slope", ax)
        elif by == "slope":
            raise HyperstripError(
                f'by="slope" needs one of the {self.outputs} outputs: pass output'
            )
        else:
            ax = plot_tiles(tiles, maps.axes(ax))
            maps.add_key(ax, f"{len(tiles):,} linear regions", color=maps.INK, linewidth=0.8)
        return maps.frame_plane(ax, self.box, self.plane)

    def _shade(self, tiles: Tessellation, slope: bool, ax: "Axes | None") -> "Axes":
        from hyperstrip.plotting import maps

        (index,), single = tiles.outputs, self.outputs == 1
        if index in self.maps.meaning.masked:
            raise HyperstripError(f"output {index} is masked: it is minus infinity everywhere")
        kind, ax = "logit" if self.logits_of else "output", maps.axes(ax)
        title = kind if single else f"{kind} {index}"
        title = f"{kind} of {self.names[index + single]}" if self.names else title
        if slope:
            image, reach = tiles.image_of(tiles.slopes[:, 0]), (0, tiles.slopes.max())
            maps.draw_values(ax, image, reach, self.box, f"slope of {title}")
        else:
            maps.draw_values(ax, pixels(tiles), self.extremes()[index], self.box, title)
            values = self.mesh.values[:, index]
            if values.min() < 0 < values.max():  # a plateau at zero has two borders
                maps.draw_zeros(ax, np.vstack([self.mesh.zeros(values), self.mesh.zeros(-values)]))
        maps.draw_segments(ax, tiles.edges, zorder=maps.CREASES)
        return ax

    def _contents(self) -> Contents:
        header, arrays = self._cells_and_samples(self.plane, errors=True)
        arrays["areas"] = self.maps.areas
        arrays["float32_errors"] = self.maps.float32_errors(np.arange(len(self.mesh)))
        return header, arrays | ({} if self.forks is None else {"layers": self.forks})
