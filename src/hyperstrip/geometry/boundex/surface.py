"""The surfaces between a network's classes, in a box of three sides."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry import checks
from hyperstrip.geometry.boundex import faces
from hyperstrip.geometry.boundex.survey import survey
from hyperstrip.geometry.classes import class_names, markers_for, position
from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.features import in_order
from hyperstrip.geometry.mesh.cells import distinct
from hyperstrip.geometry.mesh.polyhedra import Polyhedra
from hyperstrip.geometry.plane import as_points
from hyperstrip.geometry.rules import Rule
from hyperstrip.geometry.skelex.activation_regions import sifted
from hyperstrip.geometry.skelex.cutting_job import size_up
from hyperstrip.geometry.skelex.solid import Solid
from hyperstrip.geometry.storage import Classified, Contents, setting_of
from hyperstrip.geometry.work import Effort, pool_of, too_many
from hyperstrip.network import rounding
from hyperstrip.network.graph import Meaning, Network
from hyperstrip.plotting import meshes
from hyperstrip.read.importing import Imported, Samples
from hyperstrip.support.arrays import Floats, Ints, Mask
from hyperstrip.support.progress import bar

#: A box is refused at once if it has this many cells for each face that is allowed.
_CELLS_A_PIECE = 100
#: If all the cells take fewer seconds, they are made sooner than bounds can rule some out.
_WORTH_A_SURVEY = 0.1
_BATCH, _CHECKED_TRIANGLES = 5000, 64


def surface_of_solid(solid: Solid, rule: Rule | None, effort: Effort) -> "Surface":
    mesh, maps = solid.mesh, solid.maps
    samples = rule.on_samples(solid.samples) if rule else solid.samples
    checks.check_gaps(samples)

    def decide(first: int) -> faces.Digest:
        cells = mesh.batch(first, _BATCH)
        return faces.decide(rule.on_mesh(cells) if rule else cells, samples)

    with pool_of(effort.threads) as pool:
        firsts = range(0, len(mesh), _BATCH)
        parts = list(bar(effort.progress, iterable=pool.map(decide, firsts), total=len(firsts)))
    if sum(map(len, parts)) > effort.max_pieces:
        raise too_many(effort.max_pieces, "surface", "Choose a smaller box")
    meaning = rule.meaning if rule else maps.meaning
    return _surface(faces.joined(parts), samples, maps.box, meaning, solid.features)


def surface_of_model(imported: Imported, box: Box, effort: Effort) -> "Surface":
    """A cell is dropped, at whatever layer, as soon as bounds show its class."""
    limit, samples = effort.max_pieces, imported.samples
    checks.check_gaps(samples)
    parts = None
    cutting = size_up(imported, effort.progress)
    if cutting.cells.fewest <= _CELLS_A_PIECE * limit:
        # That is the time of all the cells. The survey saves some of it, but how much is not known.
        effort.allow(
            cutting.seconds + cutting.deciding, "at worst, this surface", "Choose a smaller box"
        )
        network, known = cutting.imported.network, None
        if cutting.seconds > _WORTH_A_SURVEY:
            known = survey(network, effort.threads, effort.progress)

        def sieve(cells: Polyhedra, at_output: bool) -> tuple[faces.Digest | None, Mask]:
            if at_output:
                return faces.decide(cells, samples), np.zeros(len(cells), bool)
            labels = known.classes_of(cells) if known else np.full(len(cells), -1)
            settled = (labels >= 0).any()
            return faces.digest(
                cells, labels, samples, scored=False
            ) if settled else None, labels < 0

        def enough(parts: list[Any]) -> bool:
            return sum(len(part) for part in parts if isinstance(part, faces.Digest)) > limit

        parts = sifted(
            network, cutting.imported.tight_bounds(), enough, sieve, effort.threads, effort.progress
        )
    if parts is None:
        raise HyperstripError(
            f"the surface has more than max_pieces = {limit:,} faces, or its box {_CELLS_A_PIECE} "
            "times as many cells. Choose a smaller box, or raise max_pieces."
        )
    whole, parts = faces.joined(parts), None
    return _surface(
        whole, samples, box, imported.network.meaning, imported.features, imported.network
    )


def _surface(
    whole: faces.Digest,
    samples: Samples,
    box: Box,
    meaning: Meaning,
    features: tuple[str, ...] | None,
    network: Network | None = None,
) -> "Surface":
    checks.check_volumes(np.array(whole.size))
    if (wrong := checks.wrong_classes(whole.sample_labels, samples)).any():
        raise checks.disagreement(wrong)
    points, triangles, sides = faces.triangulate(whole)
    if network and len(triangles):
        few = slice(None, None, 1 + len(triangles) // _CHECKED_TRIANGLES)
        _check_ties(network, points[triangles[few]].mean(1), sides[few], samples)
    # Far from the origin, two vertices can round to one.
    points, vertex = distinct(box.from_unit(points))
    triangles = vertex[triangles]
    kept = (triangles != np.roll(triangles, 1, axis=1)).all(1)
    volumes = {
        label: volume
        for label, volume in enumerate((whole.volumes * box.half.prod()).tolist())
        if volume > 0
    }
    return Surface(points, triangles[kept], sides[kept], volumes, box.bounds, meaning, features)


def _check_ties(network: Network, points: Floats, sides: Ints, samples: Samples) -> None:
    """On the surface, the classes on its two sides must share the best score."""
    state = rounding.evaluate(network, points, errors=True)
    scores = checks.as_scores(state[:, 0])
    errors = checks.as_scores(rounding.error_of(state) + np.median(samples.errors, 0))
    floor = (scores - rounding.MARGIN * errors).max(1, keepdims=True)
    if (np.take_along_axis(scores + rounding.MARGIN * errors, sides, 1) < floor).any():
        raise checks.lost_boundary()


@dataclass(frozen=True, eq=False, repr=False)
class Surface(Classified):
    """What :func:`boundex` returns for a box of three sides. It is open only at the box's walls."""

    #: Shape (n, 3). Neighbouring triangles share them.
    vertices: Floats
    #: Shape (m, 3): rows of ``vertices``, counter-clockwise as seen from the higher class.
    triangles: Ints
    #: Shape (m, 2): the two classes at each triangle, the lower one first.
    sides: Ints
    #: Class -> volume, for each class that wins somewhere.
    volumes: dict[int, float]
    #: ``((x0, x1), (y0, y1), (z0, z1))``.
    box: tuple[tuple[float, float], ...]
    meaning: Meaning
    #: The names of the three inputs, if the model knows them.
    features: tuple[str, ...] | None = None
    #: The classes' names, if they are known.
    names: tuple[str, ...] | None = None

    def __repr__(self) -> str:
        count, classes = len(self.triangles), list(self.volumes)
        return self._described(
            f"Surface of {count:,} triangles between classes {classes} on {self.box}"
        )

    def plot(self, X: Any = None, y: Any = None, *, ax: Any = None) -> Any:
        """Draw each pair of classes in a colour, on new 3-D axes unless ``ax`` is given.

        :param X: (n, 3) points to mark. The surface is then see-through.
        :param y: their classes, as in :meth:`Decision.plot`.
        """
        from hyperstrip.plotting import solids, style  # matplotlib is slow to import

        if X is None and y is not None:
            raise HyperstripError("y needs X, the points that it labels")
        points = as_points([] if X is None else in_order(X, self.features, "X"), dimensions=3)
        names = class_names(self.names, self.meaning.classes)
        labels, further = markers_for(y, len(points), self.meaning, names)
        ax, triangles = solids.axes(ax), self.vertices[self.triangles]
        solids.draw_surface(ax, triangles, self.sides, names + further, self.box, (points, labels))
        style.add_remark(ax, self.meaning.reading)
        return solids.frame(ax, self.box, self.features)

    def export(self, path: str | os.PathLike[str], *, inside: int | str | None = None) -> None:
        """Write a ``.ply``, ``.stl`` or ``.glb`` file. It needs the extra ``hyperstrip[mesh]``.

        Those hold float32, so vertices that it cannot tell apart become one. ``save`` keeps all.

        :param inside: write only this class's surface, facing away from it. It is open where the
            class reaches the box's walls. By default every triangle is written. The surface
            between two classes then faces away from the one that is enclosed, or if neither is,
            towards the higher class.
        """
        if inside is None:
            triangles = self._facing_outward()
        elif (label := position(inside, "inside", self.meaning, self.names)) in self.volumes:
            triangles = self._around(label)
        else:
            raise HyperstripError(f"the class {inside!r} wins nowhere in the box")
        meshes.export(Path(path).expanduser(), self.vertices, triangles, self.box)

    def _around(self, label: int) -> Ints:
        behind, in_front = (self.sides == label).T
        return np.vstack([self.triangles[behind], self.triangles[in_front, ::-1]])

    def _facing_outward(self) -> Ints:
        triangles, volume = self.triangles.copy(), partial(meshes.enclosed, self.vertices)
        for low, high in np.unique(self.sides, axis=0):
            between = (self.sides == (low, high)).all(1)
            # A pair's surface may be closed only together with those of other pairs.
            outward = volume(triangles[between]) or volume(self._around(low)) - volume(
                self._around(high)
            )
            if outward < 0:
                triangles[between] = triangles[between, ::-1]
        return triangles

    def _contents(self) -> Contents:
        header, arrays = setting_of(self.meaning, self.box, None, self.names)
        header |= {"features": self.features, "volumes": list(self.volumes.items())}
        arrays |= {"vertices": self.vertices, "triangles": self.triangles, "sides": self.sides}
        return header, arrays
