"""Results as files. book/reference/formats.md describes the format."""

import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry.boundex.decision import Decision
from hyperstrip.geometry.boundex.extraction import margins_of_network
from hyperstrip.geometry.boundex.nearest import Margins, segments_of
from hyperstrip.geometry.classes import class_names
from hyperstrip.geometry.domain import Box, Plane
from hyperstrip.geometry.mesh.cells import Mesh
from hyperstrip.geometry.result import Result
from hyperstrip.geometry.skelex.affine import CellMaps, NetworkMaps, StoredMaps
from hyperstrip.geometry.skelex.line import LineSkeleton
from hyperstrip.geometry.skelex.skeleton import Skeleton
from hyperstrip.network import rounding
from hyperstrip.network.graph import Bend, Head, Linear, Network, Step
from hyperstrip.read.frame import spread
from hyperstrip.read.importing import Imported, Samples
from hyperstrip.support.arrays import Floats
from hyperstrip.support.files import check_writable, write_atomically

FORMAT = 2
_DAMAGE = (ValueError, KeyError, TypeError, IndexError, EOFError, OSError, RuntimeError)
_MOST_COMPRESSION = 1032  # that deflate can reach


def save(result: Result, path: str | os.PathLike[str]) -> None:
    path = Path(path).expanduser()
    check_writable(path)
    header: dict[str, Any] = {"hyperstrip": FORMAT, "kind": type(result).__name__}
    arrays: dict[str, Any] = {}
    if isinstance(result, LineSkeleton):
        header |= {"names": result.names, "logits_of": result.logits_of}
        header |= {"changes": result.changes, "first": result.first}
        arrays |= {"knots": result.knots, "values": result.values, "layers": result.layers}
    elif isinstance(result, Skeleton):
        mesh, maps, samples = result.mesh, result.maps, result.samples
        _put_setting(result, maps.head, header, arrays)
        arrays |= {"points": mesh.points, "values": mesh.values}
        arrays |= {"corners": mesh.corners, "offsets": mesh.offsets, "areas": maps.areas}
        cells = np.arange(len(mesh))
        arrays["maps"] = maps.on_unit_square(cells, errors=True)
        arrays["float32_errors"] = maps.float32_errors(cells)
        arrays |= {"sample_points": samples.points, "sample_outputs": samples.outputs}
        arrays |= {"sample_errors": samples.errors}
    elif isinstance(result, Decision):
        _put_setting(result, result.head, header, arrays)
        header |= {"complete": result.complete, "winners": list(result.polygons)}
        margins = result.margins
        shapes = {f"class_{label}": polygon for label, polygon in result.polygons.items()}
        shapes |= {
            "boundary": result.boundary,
            "sure": shapely.GeometryCollection([*margins.pieces]),
        }
        arrays |= {name: np.frombuffer(shape.wkb, np.uint8) for name, shape in shapes.items()}
        arrays |= {"sure_classes": margins.labels, "sure_grains": margins.grains}
        arrays["slopes"] = margins.slopes
    buffer, text = io.BytesIO(), np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez_compressed(buffer, header=text, **arrays)
    write_atomically(path, buffer.getvalue())


def _put_setting(
    result: Skeleton | Decision, head: Head, header: dict[str, Any], arrays: dict[str, Any]
) -> None:
    header |= {"names": result.names, "logits_of": head.logits_of, "box": result.box}
    header |= {"labels": head.labels, "plane": None}
    arrays["masked"] = np.isin(np.arange(head.outputs), head.masked)
    if plane := result.plane:
        header["plane"] = {"names": plane.names, "features": plane.features}
        arrays["plane"] = np.stack([plane.origin, plane.u, plane.v])


def load(path: str | os.PathLike[str]) -> Skeleton | Decision | LineSkeleton:
    """Open what a result's ``save`` wrote. It needs no model, and runs no code from the file."""
    with Path(path).expanduser().open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                _check_archive(arrays.zip, os.fstat(file.fileno()).st_size)
                header = json.loads(bytes(arrays["header"]))
                if header["hyperstrip"] <= FORMAT:
                    reader = _Format1Reader if header["hyperstrip"] == 1 else _Reader
                    return reader(header, arrays).result()
        except (*_DAMAGE, zipfile.BadZipFile, zlib.error, shapely.errors.GEOSException) as error:
            raise HyperstripError(
                f"{path} is damaged, or is not a result that hyperstrip saved ({error})"
            ) from error
    raise HyperstripError(
        f"{path} has format {header['hyperstrip']}, and this hyperstrip reads up to {FORMAT}. "
        "Upgrade hyperstrip."
    )


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} cannot be right")


def _check_archive(archive: Any, file_size: int) -> None:
    """numpy allocates what an array's header declares, before it reads the array."""
    for member in archive.infolist():
        _require(member.file_size <= _MOST_COMPRESSION * file_size, "sizes")
        with archive.open(member) as stream:
            _require(np.lib.format.read_magic(stream) == (1, 0), "arrays")
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
            _require(not dtype.hasobject and dtype.itemsize, "arrays")
            _require(max(shape, default=0) <= member.file_size, "sizes")
            declared = math.prod(shape) * dtype.itemsize
            _require(declared == member.file_size - stream.tell(), "sizes")
    _require(archive.testzip() is None, "checksums")


class _Reader:
    """Compiled code trusts shapes and indices, so each is checked here."""

    def __init__(self, header: Mapping[str, Any], arrays: Any) -> None:
        self.header, self.arrays = header, arrays

    def result(self) -> Skeleton | Decision | LineSkeleton:
        kinds: dict[str, Any] = {
            "Skeleton": self.skeleton,
            "Decision": self.decision,
            "LineSkeleton": self.line,
        }
        return kinds[self.header["kind"]]()

    def array(self, name: str, *shape: int | None, dtype: Any = np.float64) -> Any:
        array = self.arrays[name]
        fits = all(size in (None, own) for size, own in zip(shape, array.shape, strict=True))
        _require(fits and array.dtype == dtype and (array.size or 0 in shape), name)
        return np.ascontiguousarray(array)

    def names(self, outputs: int, key: str = "names") -> tuple[str, ...] | None:
        names = self.header[key]
        return None if names is None else tuple(class_names(names, max(2, outputs)))

    def plane(self) -> Plane | None:
        if (named := self.header["plane"]) is None:
            return None
        plane = Plane(*self.arrays["plane"])
        plane.names, plane.features = (named[k] and tuple(named[k]) for k in ("names", "features"))
        return plane

    def head(self) -> Head:
        masked = self.array("masked", None, dtype=bool)
        labels = self.names(len(masked), "labels")
        return Head(
            len(masked), self.header["logits_of"], labels, tuple(np.flatnonzero(masked).tolist())
        )

    def line(self) -> LineSkeleton:
        knots, header = self.array("knots", None), self.header
        values = self.array("values", len(knots), None)
        layers = self.array("layers", len(knots), dtype=np.int64)
        changes = tuple((t, before, after) for t, before, after in header["changes"])
        names = self.names(values.shape[1])
        return LineSkeleton(
            knots, values, layers, changes, header["logits_of"], header["first"], names
        )

    def skeleton(self) -> Skeleton:
        points = self.array("points", None, 2)
        corners, offsets = (self.array(n, None, dtype=np.int64) for n in ("corners", "offsets"))
        _require(corners.min() >= 0 and corners.max() < len(points), "corners")
        rings = offsets[0] == 0 and offsets[-1] == len(corners) and np.diff(offsets).min() >= 3
        _require(rings, "offsets")
        cells = len(offsets) - 1
        maps = self.maps(Box.of(self.header["box"]), self.array("areas", cells))
        outputs = maps.head.outputs
        values = self.array("values", len(points), 2 * outputs)
        mesh = Mesh(points, values, corners, offsets, np.zeros(cells, np.int64))
        at = self.array("sample_points", None, 2)
        seen = (self.array(f"sample_{n}", len(at), outputs) for n in ("outputs", "errors"))
        return Skeleton(maps.box, mesh, maps, Samples(at, *seen), self.plane(), self.names(outputs))

    def maps(self, box: Box, areas: Floats) -> CellMaps:
        head, cells = self.head(), len(areas)
        channels = self.array("maps", cells, 5, head.outputs)
        return StoredMaps(
            head, box, areas, channels, self.array("float32_errors", cells, 4, head.outputs)
        )

    def shape(self, name: str) -> Any:
        return shapely.from_wkb(bytes(self.array(name, None, dtype=np.uint8)))

    def decision(self) -> Decision:
        head, box, boundary = self.head(), Box.of(self.header["box"]).bounds, self.shape("boundary")
        polygons = {label: self.shape(f"class_{label}") for label in self.header["winners"]}
        _require(polygons and polygons.keys() <= set(range(head.classes)), "classes")
        settings = self.header["complete"], self.plane(), self.names(head.outputs)
        return Decision(polygons, boundary, box, head, self.margins(boundary), *settings)

    def margins(self, boundary: Any) -> Callable[[Decision], Margins]:
        pieces = shapely.get_parts(self.shape("sure"))
        labels = self.array("sure_classes", len(pieces), dtype=np.int64)
        slopes = self.array("slopes", len(segments_of(boundary)))
        return partial(
            _stored, Margins(pieces, labels, self.array("sure_grains", len(pieces)), slopes)
        )


def _stored(margins: Margins, _: Decision) -> Margins:
    return margins


def _margins_of_stored(network: Network, decision: Decision) -> Margins:
    points = spread(16, 2)
    measured = rounding.measure(network, points)
    samples = Samples(points, measured.outputs, measured.errors)
    return margins_of_network(Imported(network, samples, measured.bounds), None, decision)


class _Format1Reader(_Reader):
    """Format 1 holds the network, from which all that format 2 stores is computed."""

    def head(self) -> Head:
        return self.network.head

    def maps(self, box: Box, areas: Floats) -> CellMaps:
        centres = self.array("centres", len(areas), 2)
        forks = self.array("forks", len(areas), dtype=np.int64)
        return NetworkMaps(self.head(), box, areas, self.network, centres, forks, progress=True)

    def margins(self, boundary: Any) -> Callable[[Decision], Margins]:
        return partial(_margins_of_stored, self.network)

    @cached_property
    def network(self) -> Network:
        sizes, steps = [2], list[Step]()
        for node, entry in enumerate(self.header["steps"], 1):
            inputs = tuple(entry["inputs"])
            _require(inputs and all(0 <= source < node for source in inputs), "steps")
            read = {"Bend": self.bend, "Linear": self.linear}[entry["kind"]]
            steps.append(read(node, inputs, sum(sizes[source] for source in inputs)))
            sizes.append(steps[-1].size)
        head = Head(sizes[-1], self.header["logits_of"], self.names(sizes[-1], "labels"))
        return Network(2, tuple(steps), head)

    def bend(self, node: int, inputs: Any, size: int) -> Step:
        slopes = self.array(f"slopes_{node}", None, size)
        breakpoints = self.array(f"breakpoints_{node}", len(slopes) - 1, size)
        _require(len(inputs) == 1, "steps")
        return Bend(inputs, breakpoints, slopes, self.array(f"intercepts_{node}", *slopes.shape))

    def linear(self, node: int, inputs: Any, size: int) -> Step:
        reads = self.array(f"reads_{node}", None, None, dtype=np.int32)
        _require(reads.min() >= -1 and reads.max() < size, "steps")
        weight = self.array(f"weight_{node}", None, reads.shape[1], None)
        names, made = ("bias", "blur", "gradient_blur"), len(reads) * weight.shape[2]
        return Linear(inputs, reads, weight, *(self.array(f"{n}_{node}", made) for n in names))
