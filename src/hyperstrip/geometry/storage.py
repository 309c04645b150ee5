"""Saved maps: a JSON header and arrays in one file. book/reference/formats.md describes it."""

import io
import json
import math
import mimetypes
import os
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry.plane import Plane, places_to_hide
from hyperstrip.network.graph import Meaning
from hyperstrip.support.files import check_writable, write_atomically

FORMAT = 3
#: Beside those that Python knows, the endings of files that a saved map must not replace.
_OTHER_ENDINGS = {
    *(".ply", ".stl", ".glb", ".gltf", ".geojson", ".webp", ".md", ".ipynb", ".xlsx", ".parquet"),
    *(".onnx", ".pt", ".pth", ".safetensors", ".npy", ".pkl", ".pickle", ".joblib", ".gz"),
}
_DAMAGE = (ValueError, KeyError, TypeError, IndexError, EOFError, OSError, RuntimeError)
_MOST_COMPRESSION = 1032  # that deflate can reach

#: A header, and arrays by name.
Contents = tuple[dict[str, Any], dict[str, Any]]


class Map(ABC):
    """A map of any kind: what can be saved, and draws itself in Jupyter."""

    @abstractmethod
    def _contents(self) -> Contents: ...

    @abstractmethod
    def plot(self) -> Any: ...

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, such as ``map.npz``, which :func:`load` opens without the model.

        It holds none of the model's weights. It does hold the plane, with the row or the samples
        that made it, but for the values in columns that the model never reads. It is refused if
        the plane moves in such a column. A failure leaves an existing file as it was.
        """
        path = Path(path).expanduser()
        ending = path.suffix.lower()
        taken = ending in _OTHER_ENDINGS or ending in mimetypes.MimeTypes().types_map[True]
        if taken and ending not in (".zip", ".bin"):
            raise HyperstripError(
                f"save writes a map for hs.load, not a {ending} file, so end its name in .npz. A "
                "picture comes from plot().figure.savefig, and a mesh from a surface's export."
            )
        check_writable(path)
        header, arrays = self._contents()
        text = json.dumps({"hyperstrip": FORMAT, "kind": type(self).__name__} | header)
        buffer = io.BytesIO()
        np.savez_compressed(buffer, header=np.frombuffer(text.encode(), np.uint8), **arrays)
        write_atomically(path, buffer.getvalue())

    def _repr_png_(self) -> bytes:
        from hyperstrip.plotting.export import preview  # matplotlib is slow to import

        return preview(self.plot, solid=len(getattr(self, "box", ())) == 3)


class Classified(Map):
    """A map of classes, which knows how they were decided."""

    meaning: Meaning

    @property
    def rule(self) -> str | None:
        """``"highest"`` or ``"lowest"``; None for an older file that does not say."""
        return self.meaning.rule

    @property
    def levels(self) -> tuple[float, ...] | None:
        """The values at which the class changes, if levels were given."""
        return self.meaning.levels.values if self.meaning.levels else None

    @property
    def of(self) -> str | int | None:
        """The class, or the column of the outputs, that those levels divide."""
        return self.meaning.levels.of if self.meaning.levels else None

    def _described(self, what: str, caveat: str = "") -> str:
        return f"<{'; '.join(filter(None, (what, self.meaning.reading, caveat)))}>"


def setting_of(meaning: Meaning, box: Any, plane: Plane | None, names: Any) -> Contents:
    """What every kind of map stores."""
    levels = meaning.levels
    header = {
        "names": names,
        "box": box,
        "plane": None,
        "logits_of": meaning.logits_of,
        "labels": meaning.labels,
        "last_steps": meaning.last_steps,
        "threshold": meaning.threshold,
        "regressor": meaning.regressor,
        "rule": meaning.rule,
        "levels": None,
    }
    if levels:
        header["levels"] = {
            "values": levels.values,
            "of": levels.of,
            "quantity": levels.quantity,
            "labels": levels.labels,
            "descending": levels.descending,
        }
    arrays: dict[str, Any] = {"masked": np.isin(np.arange(meaning.outputs), meaning.masked)}
    if plane:
        origin, unread = plane.origin.copy(), places_to_hide(plane)
        origin.flat[unread] = np.nan
        values = plane.held | dict.fromkeys(unread)
        held = sorted((place, _plain(value)) for place, value in values.items())
        header["plane"] = {"names": plane.names, "features": plane.features, "held": held}
        arrays |= {} if plane.samples is None else {"through": plane.samples}
        arrays["plane"] = np.stack([origin, plane.u, plane.v])
    return header, arrays


def _plain(value: Any) -> Any:
    """A held value as JSON can hold it: a missing one as null, and one such as a date as text."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if pd.isna(value) is True:
        return None
    return value if isinstance(value, str | int | float) else str(value)


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[tuple[dict[str, Any], Any]]:
    """A file's header and arrays. Any error in reading them counts as damage to the file."""
    with Path(path).expanduser().open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                _check_archive(arrays.zip, os.fstat(file.fileno()).st_size)
                header = json.loads(bytes(arrays["header"]))
                if header["hyperstrip"] <= FORMAT:
                    yield header, arrays
                    return
        except (*_DAMAGE, zipfile.BadZipFile, zlib.error, shapely.errors.GEOSException) as error:
            raise HyperstripError(
                f"{path} is damaged, or is not a result that hyperstrip saved ({error})"
            ) from error
    raise HyperstripError(
        f"{path} has format {header['hyperstrip']}, and this hyperstrip reads up to {FORMAT}. "
        "Upgrade hyperstrip."
    )


def require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} cannot be right")


def _check_archive(archive: Any, file_size: int) -> None:
    """numpy allocates what an array's header declares, before it reads the array."""
    for member in archive.infolist():
        require(member.file_size <= _MOST_COMPRESSION * file_size, "sizes")
        with archive.open(member) as stream:
            require(np.lib.format.read_magic(stream) == (1, 0), "arrays")
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
            require(not dtype.hasobject and dtype.itemsize, "arrays")
            require(max(shape, default=0) <= member.file_size, "sizes")
            declared = math.prod(shape) * dtype.itemsize
            require(declared == member.file_size - stream.tell(), "sizes")
    require(archive.testzip() is None, "checksums")
