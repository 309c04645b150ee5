"""BoundEx: from a skeleton, or from a model, to the polygons on which each class wins."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import shapely
from numpy.typing import ArrayLike

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry import rules
from hyperstrip.geometry.boundex import routes
from hyperstrip.geometry.boundex.membership import Partition
from hyperstrip.geometry.boundex.nearest import Margins, nearest_points
from hyperstrip.geometry.boundex.proof import Proof
from hyperstrip.geometry.boundex.surface import Surface, surface_of_model, surface_of_solid
from hyperstrip.geometry.classes import class_names, markers_for, names_for, position, positions
from hyperstrip.geometry.domain import Box, ThreeSides, box_for, frame_of
from hyperstrip.geometry.features import as_floats, in_order
from hyperstrip.geometry.plane import Plane, as_points, axes_of, coordinates_of, plane_of_map
from hyperstrip.geometry.skelex.skeleton import Skeleton
from hyperstrip.geometry.skelex.solid import Solid
from hyperstrip.geometry.storage import Classified, Contents, setting_of
from hyperstrip.geometry.work import MAX_MINUTES, MAX_PIECES, Effort
from hyperstrip.network.graph import Meaning
from hyperstrip.read.importing import Model, import_network
from hyperstrip.support import parsing
from hyperstrip.support.arrays import Floats, Ints

if TYPE_CHECKING:
    from matplotlib.axes import Axes


MAX_PROBES = 1024
UNPROVED = "not proved: an island between the probes can be missed"


@overload
def boundex(skeleton: Skeleton, **options: Any) -> "Decision": ...
@overload
def boundex(skeleton: Solid, **options: Any) -> Surface: ...
@overload
def boundex(skeleton: Model, box: ThreeSides, **options: Any) -> Surface: ...  # type: ignore[overload-overlap]
@overload
def boundex(skeleton: Model, box: Any, **options: Any) -> "Decision": ...
def boundex(  # type: ignore[misc]
    skeleton: Skeleton | Solid | Model,
    box: Any = None,
    *,
    plane: Plane | None = None,
    select: str | int | None = None,
    names: Sequence[str] | None = None,
    rule: str = "highest",
    levels: Sequence[float] | None = None,
    of: str | int | None = None,
    probes: int | None = None,
    max_pieces: int = MAX_PIECES,
    max_minutes: float = MAX_MINUTES,
    threads: int | None = None,
    progress: bool = True,
) -> "Decision | Surface":
    """Find where each output is the largest. Ties go to the lowest class.

    A single output means class 1 where it is positive, and class 0 elsewhere.

    Given a model and a box in place of a skeleton, it finds the same polygons by the quicker way.
    For a large network, such as a CNN, it follows the boundary, skips the other cells, and proves
    that it has missed no island. It refuses if both would take more than ``max_minutes``.

    For a :class:`Solid`, or a box of three sides, the result is a :class:`Surface`.

    :param skeleton: what :func:`skelex` returned, or a model that it would take. The other
        arguments are for a model, except ``names``, ``rule``, ``levels``, ``of`` and
        ``max_pieces``. Those not listed here mean what they do there.
    :param rule: ``"lowest"`` for a model whose least output wins, such as one of costs. A single
        output then means class 1 where it is negative.
    :param levels: up to 100 increasing values that divide one quantity into classes. Class ``i``
        lies above level ``i - 1``, up to level ``i``, so ``names`` go from the lowest band up.
        Levels are in the model's own units: after a sigmoid, or a softmax of two classes, they
        are probabilities. So they are for a classifier from :meth:`Results.model`, which returns
        logits.
    :param of: the class whose probability the levels divide, or a column of the outputs. A single
        output needs none, nor do the classes 0 and 1, -1 and 1, or False and True. It may be one of
        ``names``, if those name the model's own classes, in the model's order. One level between
        two classes only moves their boundary, so they keep the model's numbers and labels.
    :param probes: leave the proof out, and follow the boundary from a lattice with so many points
        along each side, from 2 to 1,024. **An island between them can be missed**, so the
        decision's ``complete`` is False, and its plot and its files say so.
    :param max_pieces: stop with an error beyond this many pieces of boundary.

    >>> import hyperstrip as hs
    >>> from torch import nn
    >>> box = ((0, 2), (0, 2))
    >>> decision = hs.boundex(hs.skelex(nn.Identity(), box))  # is x or y larger?
    >>> decision.polygons[1].area
    2.0
    >>> decision.classify([[1.5, 0.5], [0.5, 1.5], [3, 3]]).tolist()
    [0, 1, -1]
    >>> hs.boundex(nn.Identity(), box, rule="lowest").classify([1.5, 0.5]).tolist()
    [1]
    >>> bands = hs.boundex(nn.Identity(), box, levels=[0.3, 0.7], of=1)  # how large is y?
    >>> bands.names
    ('up to 0.3', '0.3 to 0.7', 'above 0.7')
    >>> bands.classify([1.5, 0.5]).tolist()
    [1]
    """
    asked = rules.parse(rule, levels, of)
    effort = Effort.parse(threads, progress, max_minutes, max_pieces=max_pieces)
    if isinstance(skeleton, Skeleton | Solid):
        if not (box is plane is select is None):
            raise HyperstripError(
                "a skeleton has its box, plane and output already: leave them out"
            )
        meaning = skeleton.maps.meaning
        step, known = rules.rule_and_names(meaning, skeleton.samples, asked, names, skeleton.names)
        if isinstance(skeleton, Solid):
            return replace(surface_of_solid(skeleton, step, effort), names=known)
        found = routes.from_skeleton(skeleton, step, effort)
        return _decision(found, step.meaning if step else meaning, skeleton.plane, known)
    if box is None:
        raise HyperstripError(
            "boundex takes what skelex returns, or a model and a box, not a "
            f"{type(skeleton).__name__} alone"
        )
    area = box_for(skeleton, box, plane)
    if probes is not None:
        probes = parsing.whole(probes, "probes", least=2, most=MAX_PROBES)
        if area.sides == 3:
            raise HyperstripError("probes is for a box of two sides; a surface is always complete")
    imported = import_network(skeleton, frame_of(area, plane), select, effort.progress)
    step, known = rules.rule_and_names(imported.network.meaning, imported.samples, asked, names)
    if step:
        imported = step.on_network(imported)
    if area.sides == 3:
        return replace(surface_of_model(imported, area, effort), names=known)
    found = routes.from_model(imported, area, probes, effort)
    plane = plane_of_map(plane, imported.features, imported.unread)
    return _decision(found, imported.network.meaning, plane, known)


def _decision(found: routes.Found, meaning: Meaning, plane: Plane | None, names: Any) -> "Decision":
    partition, margins, proof = found
    shapes = partition.polygons, partition.boundary, partition.box.bounds
    return Decision(*shapes, meaning, margins, partition.complete, plane, names, proof)


@dataclass(frozen=True, eq=False)
class Decision(Classified):
    """What :func:`boundex` returns."""

    #: Class -> MultiPolygon with neighbours merged, for each class that wins somewhere.
    polygons: dict[int, shapely.MultiPolygon]
    #: The lines across which the winning class changes.
    boundary: shapely.MultiLineString
    #: ``((x0, x1), (y0, y1))``.
    box: tuple[tuple[float, float], tuple[float, float]]
    meaning: Meaning
    find_margins: Callable[[], Margins]
    #: Whether it is sure to hold every island. It is, unless ``probes`` was given.
    complete: bool = True
    #: The plane that the box lies on, if there is one.
    plane: Plane | None = None
    #: The classes' names, if they are known. Class ``i`` is named ``names[i]``.
    names: tuple[str, ...] | None = None
    proof: Proof | None = None  # if it was proved just now, and not made from a skeleton

    @property
    def classes(self) -> int:
        """The number of classes, with those that never win."""
        return self.meaning.classes

    def __repr__(self) -> str:
        what = f"Decision between classes {list(self.polygons)} on {self.box}"
        return self._described(what, "" if self.complete else UNPROVED)

    def classify(self, points: ArrayLike) -> Ints:
        """The class of each point by point in polygon; -1 outside the box.

        A point on the boundary gets the lowest class that touches it.
        """
        array = as_points(points, self.plane)
        return Partition(self.polygons, self.boundary, Box.of(self.box)).classify(array)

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

        >>> import hyperstrip as hs
        >>> from torch import nn
        >>> decision = hs.boundex(nn.Identity(), box=((0, 2), (0, 2)))  # is x or y larger?
        >>> decision.nearest([[1.5, 0.5]]).round(3).tolist()
        [[1.0, 1.0]]
        >>> decision.nearest([[1.5, 0.5]], scale=(1, 1000)).round(3).tolist()  # y is cheap
        [[1.5, 1.5]]
        """
        last = self.meaning.logits_of
        if self.meaning.outputs > 1 and last and (last == "tanh" or self.rule == "lowest"):
            raise HyperstripError(
                f"nearest cannot tell where float32 keeps several outputs in order after a {last}. "
                "Use distance(), or map the model without that step."
            )
        array = as_points(points, self.plane)
        current = self.classify(array)
        goal = None if target is None else position(target, "target", self.meaning, self.names)
        wanted = {
            label: (current >= 0) & (current != label if goal is None else label == goal)
            for label in self.polygons
        }
        axes = axes_of(self.plane)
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
        :param y: their classes, as labels or names, or else as positions. On a map with levels,
            only a band's name stands for that band; the model's labels get markers of their own.
        :param colors: a list with a colour for each class, a dict from some classes to their
            colours, or a colour map.
        """
        from hyperstrip.plotting import maps, style  # matplotlib is slow to import

        chosen = self.names if names is None else names_for(names, self.meaning)
        known = class_names(chosen, self.classes)
        if hasattr(colors, "items"):
            colors = dict(colors.items())
            spellings = self.meaning.names, range(self.classes), self.names, known
            labels = positions(list(colors), "colors", *spellings)
            colors = dict(zip(labels.tolist(), colors.values(), strict=True))
        colours = style.chosen_colours(colors, self.classes)
        if X is None and y is not None:
            raise HyperstripError("y needs X, the points that it labels")
        points = np.empty((0, 2)) if X is None else coordinates_of(X, self.plane)
        labels, further = markers_for(y, len(points), self.meaning, self.names, known)
        ax = maps.axes(ax)
        data, samples = (points, labels), self.plane.samples if self.plane else None
        maps.draw_decision(
            ax, self.polygons, self.boundary, known + further, colours, data, samples
        )
        style.add_remark(ax, self.meaning.reading)
        if not self.complete:
            maps.note(ax, UNPROVED)
        return maps.frame_plane(ax, self.box, self.plane)

    def to_geojson(self, names: Sequence[str] | None = None) -> dict[str, Any]:
        """A FeatureCollection with one feature for each class, in RFC 7946's ring order.

        Its properties are ``class``, ``area`` and, if names are known, ``name``. The collection
        says whether it is ``complete``, and has its ``rule``. Levels add ``levels``, ``of`` and
        ``quantity``, such as ``P(deny)``, and a plane with names adds them, as ``axes``.
        """
        known = self.names if names is None else names_for(names, self.meaning)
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
        about = {"bbox": [x0, y0, x1, y1], "complete": self.complete, "rule": self.rule} | axes
        if levels := self.meaning.levels:
            about |= {"levels": list(levels.values), "of": levels.of, "quantity": levels.quantity}
        return {"type": "FeatureCollection", **about, "features": features}

    @cached_property
    def margins(self) -> Margins:
        return self.find_margins()

    def _contents(self) -> Contents:
        header, arrays = setting_of(self.meaning, self.box, self.plane, self.names)
        header |= {"complete": self.complete, "winners": list(self.polygons)}
        margins = self.margins
        shapes = {f"class_{label}": polygon for label, polygon in self.polygons.items()}
        shapes |= {"boundary": self.boundary, "sure": shapely.GeometryCollection([*margins.pieces])}
        arrays |= {name: np.frombuffer(shape.wkb, np.uint8) for name, shape in shapes.items()}
        arrays |= {"sure_classes": margins.labels, "sure_grains": margins.grains}
        return header, arrays | {"slopes": margins.slopes}
