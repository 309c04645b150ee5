"""Choose the way to a network's polygons: through its skeleton, or along its boundary."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import shapely

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry import checks
from hyperstrip.geometry.boundex.following import follow_boundary
from hyperstrip.geometry.boundex.margins import margins_of_cells, margins_of_walk
from hyperstrip.geometry.boundex.membership import Partition, partition_of
from hyperstrip.geometry.boundex.nearest import Margins
from hyperstrip.geometry.boundex.proof import OutOfReach, Proof, Prover
from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.effort import MAX_PIECES, Effort, too_many
from hyperstrip.geometry.rules import Rule
from hyperstrip.geometry.skelex.affine import ScoreMaps
from hyperstrip.geometry.skelex.limits import MAX_CELLS, TooManyCells
from hyperstrip.geometry.skelex.skeleton import Skeleton, skeleton_of
from hyperstrip.network.incremental import compile_network
from hyperstrip.read.importing import Imported
from hyperstrip.support import parsing
from hyperstrip.support.arrays import Floats
from hyperstrip.support.progress import busy

#: A network of so few neurons tries its skeleton first.
_FEW_NEURONS = 4096
#: A tile of a proof takes about as long as so many cells. With few tiles, no skeleton is tried.
_CELLS_FOR_A_TILE, _FEW_TILES = 30, 1000
#: A walk's margins come from the skeleton if it has no more cells than this.
_FEW_CELLS = 300_000
#: A proof finds whatever its lattice misses, so that can be coarse.
_PROBES = 24


class Found(NamedTuple):
    partition: Partition
    margins: Callable[[], Margins]  # they take time, and few users need them
    proof: Proof | None = None


def from_skeleton(skeleton: Skeleton, rule: Rule | None, effort: Effort) -> Found:
    if rule:
        maps = ScoreMaps(rule.meaning, skeleton.maps.box, skeleton.maps.areas, skeleton.maps, rule)
        mesh, samples = rule.on_mesh(skeleton.mesh), rule.on_samples(skeleton.samples)
        skeleton = replace(skeleton, mesh=mesh, maps=maps, samples=samples)
    partition = partition_of(skeleton)
    lines = partition.boundary
    if shapely.get_num_coordinates(lines) - shapely.get_num_geometries(lines) > effort.max_pieces:
        raise too_many(effort.max_pieces, "boundary", "Choose a smaller box")
    return Found(partition, partial(margins_of_cells, skeleton.mesh, skeleton.maps, partition))


def from_model(imported: Imported, box: Box, probes: int | None, effort: Effort) -> Found:
    """Complete, unless `probes` is given."""

    def by_cells(limit: int | None = None) -> Found:
        skeleton = skeleton_of(imported, box, limit, effort.threads, effort.progress)
        return from_skeleton(skeleton, None, effort)

    checks.check_gaps(imported.samples)
    if small := probes is None and imported.network.neurons <= _FEW_NEURONS:
        with suppress(TooManyCells):
            return by_cells()
    try:
        return _by_walking(imported, box, probes, effort, None if small else by_cells)
    except (OutOfReach, checks.BeyondFloat64) as error:
        # Cutting copes with depth, steepness and lines that nearly coincide better than that.
        with suppress(TooManyCells):
            if not small:
                return by_cells()
        if isinstance(error, checks.BeyondFloat64):
            raise
    raise HyperstripError(
        "a proof that this map misses no island is out of reach, and so is its skeleton. Choose a "
        "smaller box, or pass probes=64 (--probes 64) for a map that is not proved."
    )


def _by_walking(
    imported: Imported,
    box: Box,
    probes: int | None,
    effort: Effort,
    by_cells: Callable[[int], Found] | None,
) -> Found:
    """`by_cells` takes over if an estimate shows that to be quicker than the proof."""
    program, proof = compile_network(imported.network), None
    if probes is None:
        with busy("sizing up the proof", effort.progress):
            tiles = (prover := Prover(imported, program)).estimate()
        if tiles > prover.limit:
            raise OutOfReach
        if by_cells and tiles > _FEW_TILES:
            with suppress(TooManyCells, checks.BeyondFloat64):
                return by_cells(min(int(_CELLS_FOR_A_TILE * tiles), MAX_CELLS[2]))
        proof = prover.prove(effort.threads, effort.progress)
    partition, walked = follow_boundary(imported, program, box, probes or _PROBES, proof, effort)
    return Found(partition, partial(margins_of_network, imported, partition, walked), proof)


def margins_of_network(
    imported: Imported, partition: Partition, walked: Floats | None = None
) -> Margins:
    """From the cells if they are few, since those show ties and saturation; or else from a walk."""
    box, effort = partition.box, Effort(MAX_PIECES, parsing.threads(None), progress=False)
    with busy("finding where float32 agrees", shown=True):
        with suppress(HyperstripError):
            skeleton = skeleton_of(imported, box, _FEW_CELLS, effort.threads, effort.progress)
            return margins_of_cells(skeleton.mesh, skeleton.maps, partition)
        if walked is None:
            program = compile_network(imported.network)
            _, walked = follow_boundary(imported, program, box, 64, None, effort)
        return margins_of_walk(imported.network, walked, partition)
