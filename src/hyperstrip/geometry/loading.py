"""From a saved map's arrays back to a result."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import shapely

from hyperstrip.geometry.boundex.decision import Decision
from hyperstrip.geometry.boundex.membership import Partition
from hyperstrip.geometry.boundex.nearest import Margins, segments_of
from hyperstrip.geometry.boundex.routes import margins_of_network
from hyperstrip.geometry.boundex.surface import Surface
from hyperstrip.geometry.classes import class_names
from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.mesh.cells import Mesh
from hyperstrip.geometry.mesh.polyhedra import Polyhedra
from hyperstrip.geometry.plane import Plane
from hyperstrip.geometry.skelex.affine import CellMaps, NetworkMaps, StoredMaps
from hyperstrip.geometry.skelex.line import LineSkeleton
from hyperstrip.geometry.skelex.skeleton import Skeleton
from hyperstrip.geometry.skelex.solid import Solid
from hyperstrip.geometry.storage import opened, require
from hyperstrip.network import rounding
from hyperstrip.network.graph import Bend, Levels, Linear, Meaning, Network, Step
from hyperstrip.read.frame import spread
from hyperstrip.read.importing import Imported, Samples
from hyperstrip.support.arrays import Floats, Ints

Loaded = Skeleton | Decision | LineSkeleton | Solid | Surface


def load(path: str | os.PathLike[str]) -> Loaded:
    """Open what a result's ``save`` wrote. It needs no model, and runs no code from the file."""
    with opened(path) as (header, arrays):
        reader = {1: _Format1Reader, 2: _Format2Reader}.get(header["hyperstrip"], _Reader)
        return reader(header, arrays).result()


class _Reader:
    """The arrays of one file. Compiled code trusts shapes and indices, so each is checked here."""

    def __init__(self, header: Mapping[str, Any], arrays: Any) -> None:
        self.header, self.arrays = header, arrays

    def result(self) -> Loaded:
        kinds: dict[str, Any] = {
            "Skeleton": self.skeleton,
            "Decision": self.decision,
            "LineSkeleton": self.line,
            "Solid": self.solid,
            "Surface": self.surface,
        }
        return kinds[self.header["kind"]]()

    def array(self, name: str, *shape: int | None, dtype: Any = np.float64) -> Any:
        array = self.arrays[name]
        fits = all(size in (None, actual) for size, actual in zip(shape, array.shape, strict=True))
        require(fits and array.dtype == dtype and (array.size or 0 in shape), name)
        return np.ascontiguousarray(array)

    def names(self, outputs: int, key: str = "names") -> tuple[str, ...] | None:
        names = self.header[key]
        return None if names is None else tuple(class_names(names, max(2, outputs)))

    def plane(self) -> Plane | None:
        if (named := self.header["plane"]) is None:
            return None
        origin, u, v = self.arrays["plane"]
        plane, held = Plane(np.zeros(origin.shape), u, v), dict(named.get("held", ()))
        require(held.keys() >= set(np.flatnonzero(~np.isfinite(origin))), "plane")
        plane.origin = origin
        plane.held = {place: np.nan if value is None else value for place, value in held.items()}
        plane.samples = self.array("through", 3, 2) if "through" in self.arrays else None
        plane.names, plane.features = (named[k] and tuple(named[k]) for k in ("names", "features"))
        return plane

    def meaning(self) -> Meaning:
        masked = self.array("masked", None, dtype=bool)
        return self.meaning_of(len(masked), tuple(np.flatnonzero(masked).tolist()))

    def meaning_of(self, outputs: int, masked: tuple[int, ...] = ()) -> Meaning:
        rule = self.header.get("rule", "highest")
        require(rule in ("highest", "lowest", None), "rule")
        return Meaning(
            outputs,
            self.header["logits_of"],
            self.names(outputs, "labels"),
            masked,
            tuple(self.header.get("last_steps", ["last step, which this file does not name"])),
            float(self.header.get("threshold", 0)),
            self.header.get("regressor", False),
            rule,
            self.levels(outputs),
        )

    def levels(self, outputs: int) -> Levels | None:
        if (levels := self.header.get("levels")) is None:
            return None
        values, labels = tuple(map(float, levels["values"])), levels["labels"]
        require(len(values) + 1 == max(2, outputs), "levels")
        return Levels(
            values,
            levels["of"],
            levels["quantity"],
            labels and tuple(labels),
            levels.get("descending", False),
        )

    def layers(self, cells: int) -> Ints | None:
        return self.array("layers", cells, dtype=np.int64) if "layers" in self.arrays else None

    def line(self) -> LineSkeleton:
        knots, header = self.array("knots", None), self.header
        values = self.array("values", len(knots), None)
        layers = self.array("layers", len(knots), dtype=np.int64)
        changes = tuple((t, before, after) for t, before, after in header["changes"])
        if "masked" in self.arrays:
            meaning, logits_of = self.meaning(), header["values_are_logits_of"]
        else:  # before format 3 a line had no rule, and stored no meaning
            meaning, logits_of = Meaning(values.shape[1], header["logits_of"]), header["logits_of"]
        names = self.names(meaning.outputs)
        return LineSkeleton(
            knots, values, layers, changes, logits_of, header["first"], meaning, names
        )

    def ranges(self, name: str, end: int) -> Ints:
        """Offsets that part so many items into runs of at least three."""
        offsets = self.array(name, None, dtype=np.int64)
        require(offsets[0] == 0 and offsets[-1] == end and offsets.max() == end, name)
        require(offsets.min() == 0 and np.diff(offsets).min() >= 3, name)
        return offsets

    def mesh(self, sides: int) -> Mesh:
        points = self.array("points", None, sides)
        corners = self.array("corners", None, dtype=np.int64 if sides == 2 else np.int32)
        require(corners.min() >= 0 and corners.max() < len(points), "corners")
        values = self.array("values", len(points), 2 * self.meaning().outputs)
        return Mesh(points, values, corners, self.ranges("offsets", len(corners)))

    def samples(self, sides: int) -> Samples:
        at, outputs = self.array("sample_points", None, sides), self.meaning().outputs
        return Samples(
            at, *(self.array(f"sample_{n}", len(at), outputs) for n in ("outputs", "errors"))
        )

    def skeleton(self) -> Skeleton:
        mesh = self.mesh(2)
        maps = self.maps(Box.of(self.header["box"]), self.array("areas", len(mesh)))
        layers, names = self.layers(len(mesh)), self.names(maps.meaning.outputs)
        return Skeleton(mesh, maps, self.samples(2), layers, self.plane(), names=names)

    def cube(self) -> tuple[Box, tuple[str, ...] | None]:
        box, features = Box.of(self.header["box"], solid=True), self.header["features"]
        require(box.sides == 3, "box")
        return box, features and tuple(class_names(features, 3))

    def solid(self) -> Solid:
        rings, meaning, (box, features) = self.mesh(3), self.meaning(), self.cube()
        mesh = Polyhedra(**vars(rings), faces=self.ranges("faces", len(rings)))
        channels = self.array("maps", len(mesh), 4, meaning.outputs)
        maps = StoredMaps(meaning, box, mesh.moments()[0].clip(0), channels, np.empty(0))
        return Solid(mesh, maps, self.samples(3), features, names=self.names(meaning.outputs))

    def surface(self) -> Surface:
        meaning, (box, features) = self.meaning(), self.cube()
        shapes = ("vertices", 3, np.float64), ("triangles", 3, np.int64), ("sides", 2, np.int64)
        vertices, triangles, sides = (
            self.array(name, len(self.arrays[name]), width, dtype=dtype)
            for name, width, dtype in shapes
        )
        require(((triangles >= 0) & (triangles < len(vertices))).all(), "triangles")
        require(
            len(sides) == len(triangles) and np.isin(sides, range(meaning.classes)).all(), "sides"
        )
        settings = box.bounds, meaning, features, self.names(meaning.outputs)
        return Surface(vertices, triangles, sides, dict(self.header["volumes"]), *settings)

    def maps(self, box: Box, areas: Floats) -> CellMaps:
        meaning, cells = self.meaning(), len(areas)
        channels = self.array("maps", cells, 5, meaning.outputs)
        return StoredMaps(
            meaning, box, areas, channels, self.array("float32_errors", cells, 4, meaning.outputs)
        )

    def shape(self, name: str) -> Any:
        return shapely.from_wkb(bytes(self.array(name, None, dtype=np.uint8)))

    def decision(self) -> Decision:
        meaning, box, boundary = self.meaning(), Box.of(self.header["box"]), self.shape("boundary")
        polygons = {label: self.shape(f"class_{label}") for label in self.header["winners"]}
        require(polygons and polygons.keys() <= set(range(meaning.classes)), "classes")
        margins = self.margins(Partition(polygons, boundary, box, self.header["complete"]))
        settings = self.header["complete"], self.plane(), self.names(meaning.outputs)
        return Decision(polygons, boundary, box.bounds, meaning, margins, *settings)

    def margins(self, partition: Partition) -> Callable[[], Margins]:
        pieces = shapely.get_parts(self.shape("sure"))
        labels = self.array("sure_classes", len(pieces), dtype=np.int64)
        slopes = self.array("slopes", len(segments_of(partition.boundary)))
        return partial(
            _stored, Margins(pieces, labels, self.array("sure_grains", len(pieces)), slopes)
        )


def _stored(margins: Margins) -> Margins:
    return margins


def _margins_of_stored(network: Network, partition: Partition) -> Margins:
    points = spread(16, 2)
    measured = rounding.measure(network, points)
    samples = Samples(points, measured.outputs, measured.errors)
    return margins_of_network(Imported(network, samples, measured.bounds), partition)


class _Format2Reader(_Reader):
    """Format 2 has no field for a rule or for levels, but other fields often show them."""

    def meaning(self) -> Meaning:
        meaning = super().meaning()
        if self.header["kind"] not in ("Decision", "Surface"):
            return meaning
        if meaning.logits_of:
            last_step = meaning.logits_of.removeprefix("reversed ")
            rule = "highest" if last_step == meaning.logits_of else "lowest"
            return replace(meaning, logits_of=last_step, rule=rule)
        if meaning.labels and meaning.labels[0].startswith("up to "):
            with suppress(ValueError):  # the bands' names end in their upper levels
                values = tuple(float(band.rpartition(" ")[2]) for band in meaning.labels[:-1])
                return replace(meaning, labels=None, levels=Levels(values, None, "output", None))
        return replace(meaning, rule=None)


class _Format1Reader(_Reader):
    """Format 1 holds the network, from which all that later formats store is computed."""

    def meaning(self) -> Meaning:
        return self.network.meaning

    def layers(self, cells: int) -> Ints | None:
        """A network that was restricted to its box has lost count of the model's layers."""
        restricted = np.any(getattr(self.network.steps[-1], "gradient_blur", 0))
        return None if restricted else self.array("forks", cells, dtype=np.int64)

    def maps(self, box: Box, areas: Floats) -> CellMaps:
        centres = self.array("centres", len(areas), 2)
        forks = self.array("forks", len(areas), dtype=np.int64)
        return NetworkMaps(self.meaning(), box, areas, self.network, centres, forks, progress=True)

    def margins(self, partition: Partition) -> Callable[[], Margins]:
        return partial(_margins_of_stored, self.network, partition)

    @cached_property
    def network(self) -> Network:
        sizes, steps = [2], list[Step]()
        for node, entry in enumerate(self.header["steps"], 1):
            inputs = tuple(entry["inputs"])
            require(inputs and all(0 <= source < node for source in inputs), "steps")
            read = {"Bend": self.bend, "Linear": self.linear}[entry["kind"]]
            steps.append(read(node, inputs, sum(sizes[source] for source in inputs)))
            sizes.append(steps[-1].size)
        return Network(2, tuple(steps), self.meaning_of(sizes[-1]))

    def bend(self, node: int, inputs: Any, size: int) -> Step:
        slopes = self.array(f"slopes_{node}", None, size)
        breakpoints = self.array(f"breakpoints_{node}", len(slopes) - 1, size)
        require(len(inputs) == 1, "steps")
        return Bend(inputs, breakpoints, slopes, self.array(f"intercepts_{node}", *slopes.shape))

    def linear(self, node: int, inputs: Any, size: int) -> Step:
        reads = self.array(f"reads_{node}", None, None, dtype=np.int32)
        require(reads.min() >= -1 and reads.max() < size, "steps")
        weight = self.array(f"weight_{node}", None, reads.shape[1], None)
        names, made = ("bias", "blur", "gradient_blur"), len(reads) * weight.shape[2]
        return Linear(inputs, reads, weight, *(self.array(f"{n}_{node}", made) for n in names))
