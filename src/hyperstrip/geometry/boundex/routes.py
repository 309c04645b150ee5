"""Choose the way to a network's polygons: through its skeleton, or along its boundary."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import shapely

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry import checks, work
from hyperstrip.geometry.boundex.following import follow_boundary
from hyperstrip.geometry.boundex.margins import margins_of_cells, margins_of_walk
from hyperstrip.geometry.boundex.membership import Partition, partition_of
from hyperstrip.geometry.boundex.nearest import Margins
from hyperstrip.geometry.boundex.proof import TRY_PROBES, Proof, Prover
from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.rules import Rule
from hyperstrip.geometry.skelex.affine import ScoreMaps
from hyperstrip.geometry.skelex.cutting_job import size_up
from hyperstrip.geometry.skelex.skeleton import Skeleton, skeleton_of
from hyperstrip.geometry.work import Effort, TooMuchWork, too_many
from hyperstrip.network.incremental import compile_network
from hyperstrip.read.importing import Imported
from hyperstrip.support import parsing
from hyperstrip.support.arrays import Floats
from hyperstrip.support.progress import busy

#: A walk's margins come from the skeleton if it has no more cells than this.
_FEW_CELLS = 300_000
#: A proof finds whatever its lattice misses, so that can be coarse.
_PROBES = 24


class Found(NamedTuple):
    partition: Partition
    margins: Callable[[], Margins]  # they take time, and few users need them
    proof: Proof | None = None


def from_skeleton(skeleton: Skeleton, rule: Rule | None, effort: Effort) -> Found:
    maps, partition = skeleton.maps, partition_of(skeleton, rule)
    lines = partition.boundary
    if shapely.get_num_coordinates(lines) - shapely.get_num_geometries(lines) > effort.max_pieces:
        raise too_many(effort.max_pieces, "boundary", "Choose a smaller box")
    if rule:
        maps = ScoreMaps(rule.meaning, maps.box, maps.areas, maps, rule)
    return Found(partition, partial(margins_of_cells, skeleton.mesh, maps, partition, rule))


def from_model(imported: Imported, box: Box, probes: int | None, effort: Effort) -> Found:
    """Complete, unless `probes` is given.

    Each route copes with networks that the other does not: cutting with depth, steepness and lines
    that nearly coincide, and a proof with more cells than memory holds. So both get their turn.
    """
    checks.check_gaps(imported.samples)
    cutting = cache(lambda: size_up(imported, effort.progress))
    program = cache(lambda: compile_network(imported.network))
    prover = cache(lambda: Prover(imported, program(), effort))

    def by_cells() -> Found:
        return from_skeleton(skeleton_of(cutting(), box, effort), None, effort)

    def by_walking() -> Found:
        partition, walked, proof = follow_boundary(
            imported, program(), box, probes or _PROBES, None if probes else prover(), effort
        )
        return Found(partition, partial(margins_of_network, imported, partition, walked), proof)

    routes, refusals = [by_walking, by_cells], {}
    if not probes and cutting().fits(effort):
        seconds = cutting().seconds
        if seconds < work.QUICK or seconds < prover().estimate(enough=seconds):
            effort.allow(seconds + cutting().deciding, "a map that misses no island", TRY_PROBES)
            routes.reverse()
    for route in routes:
        try:
            return route()
        except (TooMuchWork, checks.BeyondFloat64) as refusal:
            refusals[route] = refusal
    raise refusals[by_walking]


def margins_of_network(
    imported: Imported, partition: Partition, walked: Floats | None = None
) -> Margins:
    """From the cells if they are few, since those show ties and saturation; or else from a walk."""
    box, effort = partition.box, Effort(parsing.threads(None), False, max_cells=_FEW_CELLS)
    with busy("finding where float32 agrees", shown=True):
        with suppress(HyperstripError):
            skeleton = skeleton_of(size_up(imported, progress=False), box, effort)
            return margins_of_cells(skeleton.mesh, skeleton.maps, partition)
        if walked is None:
            program = compile_network(imported.network)
            walked = follow_boundary(imported, program, box, 64, None, effort)[1]
        return margins_of_walk(imported.network, walked, partition)
