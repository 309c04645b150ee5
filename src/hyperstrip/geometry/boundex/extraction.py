"""BoundEx: from a skeleton, or from a model, to the polygons on which each class wins."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import shapely

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry import checks
from hyperstrip.geometry.boundex.decision import Decision
from hyperstrip.geometry.boundex.following import follow_boundary
from hyperstrip.geometry.boundex.margins import margins_of_cells
from hyperstrip.geometry.boundex.membership import split_by_winner
from hyperstrip.geometry.boundex.nearest import Margins
from hyperstrip.geometry.classes import names_for
from hyperstrip.geometry.domain import Box, Plane, frame_of, named_plane
from hyperstrip.geometry.mesh.cells import Mesh
from hyperstrip.geometry.mesh.repair import repair
from hyperstrip.geometry.skelex.skeleton import Skeleton, skeleton_of
from hyperstrip.geometry.skelex.walking import MAX_PIECES
from hyperstrip.read.importing import Imported, Model, import_network
from hyperstrip.support import parsing
from hyperstrip.support.arrays import Floats

MAX_PROBES = 1024
_FEW_CELLS = 300_000


def boundex(
    skeleton: Skeleton | Model,
    box: Any = None,
    *,
    plane: Plane | None = None,
    select: str | int | None = None,
    names: Sequence[str] | None = None,
    probes: int = 64,
    max_pieces: int = MAX_PIECES,
    threads: int | None = None,
    progress: bool = True,
) -> Decision:
    """Find where each output is the largest. Ties go to the lowest class.

    A single output means class 1 where it is positive, and class 0 elsewhere.

    Given a model and a box in place of a skeleton, it follows the boundary and skips the other
    cells, which puts whole planes of a CNN within reach. It starts wherever the class changes on
    a lattice of forward passes. **An island that lies between those probes can be missed**, so
    such a decision's ``complete`` is False. If rounding hides the way, as it can in a very steep
    network, it makes the skeleton after all, where that is small enough.

    :param skeleton: what :func:`skelex` returned, or a model that it would take. The other
        arguments but ``names`` are for a model, and those not listed here mean what they do there.
    :param probes: the lattice's points along each side, from 2 to 1,024.
    :param max_pieces: stop with an error beyond this many pieces of boundary.

    >>> from torch import nn
    >>> from hyperstrip import skelex
    >>> decision = boundex(skelex(nn.Identity(), box=((0, 2), (0, 2))))  # is x or y larger?
    >>> decision.polygons[1].area
    2.0
    >>> decision.classify([[1.5, 0.5], [0.5, 1.5], [3, 3]]).tolist()
    [0, 1, -1]
    >>> round(boundex(nn.Identity(), box=((0, 2), (0, 2))).polygons[1].area, 9)
    2.0
    """
    if isinstance(skeleton, Skeleton):
        if not (box is plane is select is None):
            raise HyperstripError(
                "a skeleton has its box, plane and output already: leave them out"
            )
        if names is not None:
            skeleton = replace(skeleton, names=names_for(names, skeleton.maps.head))
        return replace(_from_skeleton(skeleton), plane=skeleton.plane, names=skeleton.names)
    if box is None:
        raise HyperstripError(
            "boundex takes what skelex returns, or a model and a box, not a "
            f"{type(skeleton).__name__} alone"
        )
    area, probes = Box.of(box, plane), parsing.whole(probes, "probes", least=2, most=MAX_PROBES)
    threads, progress = parsing.threads(threads), parsing.flag(progress, "progress")
    limit = parsing.count(max_pieces, "max_pieces")
    imported = import_network(skeleton, frame_of(area, plane), select, progress)
    plane, known = named_plane(plane, imported.features), names_for(names, imported.network.head)
    decision = _from_network(imported, area, probes, limit, threads, progress)
    return replace(decision, plane=plane, names=known)


def _from_network(
    imported: Imported, area: Box, probes: int, limit: int, threads: int, progress: bool
) -> Decision:
    try:
        walked = follow_boundary(imported, area, probes, limit, threads, progress)
        return replace(walked, find_margins=partial(margins_of_network, imported, walked))
    except checks.BeyondFloat64:
        # Cutting copes with lines that nearly coincide, and with steepness, better than walking.
        with suppress(HyperstripError):
            return _from_skeleton(skeleton_of(imported, area, None, threads, progress))
        raise


def margins_of_network(imported: Imported, walked: Decision | None, decision: Decision) -> Margins:
    """From the cells if they are few, since those show ties and saturation; or else from a walk."""
    area, threads = Box.of(decision.box), parsing.threads(None)
    try:
        skeleton = skeleton_of(imported, area, _FEW_CELLS, threads, False)
    except HyperstripError:
        walked = walked or follow_boundary(imported, area, 64, MAX_PIECES, threads, False)
        return walked.find_margins(decision)
    return margins_of_cells(skeleton.mesh, skeleton.maps, decision)


def _from_skeleton(skeleton: Skeleton) -> Decision:
    mesh, box, classes = skeleton.mesh, skeleton.domain, max(2, skeleton.outputs)
    if skeleton.outputs == 1:
        mesh = replace(mesh, values=np.insert(mesh.values, [0, 1], 0, axis=1))
    checks.check_gaps(skeleton.samples)
    wrong = None
    for values in _with_other_errors(mesh.values, classes):
        polygons, boundary = _merge(split_by_winner(replace(mesh, values=values), box), box)
        if _torn(boundary, box):
            continue
        margins = partial(margins_of_cells, skeleton.mesh, skeleton.maps)
        decision = Decision(polygons, boundary, box.bounds, skeleton.maps.head, margins)
        labels = decision.classify(box.from_unit(skeleton.samples.points))
        if not (wrong := checks.wrong_classes(labels, skeleton.samples)).any():
            return decision
    raise checks.lost_boundary() if wrong is None else checks.disagreement(wrong)


def _with_other_errors(values: Floats, classes: int) -> Iterator[Floats]:
    """The values with their errors, then with smaller ones, and last with the largest of all.

    That heals a tear where creases coincide, and cells disagree by rounding at a common corner.
    """
    yield values
    for share in checks.TIE_SHARES[1:]:
        yield values * np.repeat([1, share], classes)
    largest = np.broadcast_to(values[:, classes:].max(0), (len(values), classes))
    yield np.hstack([values[:, :classes], largest])


def _torn(boundary: shapely.MultiLineString, box: Box) -> bool:
    """Whether a line ends inside the box and meets no other. A polygon would be lost there."""
    lines = shapely.get_parts(boundary)
    ends = shapely.get_coordinates([shapely.get_point(lines, 0), shapely.get_point(lines, -1)])
    ends, counts = np.unique(ends + 0.0, axis=0, return_counts=True)
    return bool((((box.low < ends) & (ends < box.high)).all(1) & (counts == 1)).any())


def _merge(
    pieces: Mesh, box: Box
) -> tuple[dict[int, shapely.MultiPolygon], shapely.MultiLineString]:
    """Join the pieces, which are tagged with their winners."""
    mesh, _ = repair(pieces, box)
    own, other = mesh.tags[mesh.cell_of_corner], mesh.across(mesh.tags)
    ends = mesh.segments(slice(None))
    on_box = ((ends == box.low).all(1) | (ends == box.high).all(1)).any(1)
    faces, winners = mesh.outline(np.flatnonzero(on_box | (other >= 0) & (other != own)), mesh.tags)
    polygons = {int(c): shapely.MultiPolygon(list(faces[winners == c])) for c in np.unique(winners)}
    lines = shapely.line_merge(shapely.multilinestrings(shapely.linestrings(ends[other > own])))
    return polygons, shapely.MultiLineString(list(shapely.get_parts(lines)))
