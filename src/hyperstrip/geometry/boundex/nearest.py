"""The nearest points at which a model surely gives a class, in float32 too."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry.domain import Box
from hyperstrip.support.arrays import Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class Margins:
    """What a decision keeps of its model, beside the polygons. It holds no weights."""

    #: Polygons in which one class wins by more than float32's rounding, or by an exact tie.
    pieces: Any
    labels: Ints
    #: For each piece, 0 if all of its points will do. If a tie is exact only at the multiples of
    #: a power of two, it is that number; and it is infinite if no point is known to be safe.
    grains: Floats
    #: For each segment of the boundary, how fast the gap between its two classes opens across it,
    #: on the unit square.
    slopes: Floats


def segments_of(lines: Any) -> Floats:
    """(n, 2, 2): both ends of each straight piece of these lines."""
    points, line = shapely.get_coordinates(shapely.get_parts(lines), return_index=True)
    return np.stack([points[:-1], points[1:]], 1)[np.diff(line) == 0]


def nearest_points(
    margins: Margins, box: Box, points: Floats, wanted: dict[int, Mask], scale: Floats
) -> Floats:
    """wanted holds, for each class, the points for which it will do. The others get NaN."""
    pieces = shapely.transform(margins.pieces, lambda xy: (xy - box.anchor) / scale)
    starts, safe = shapely.points((points - box.anchor) / scale), np.isfinite(margins.grains)
    chosen, distances = _nearest_pieces(pieces, np.where(safe, margins.labels, -1), starts, wanted)
    unsafe, nearer = _nearest_pieces(pieces, np.where(safe, -1, margins.labels), starts, wanted)
    asked = np.any([*wanted.values()], axis=0)
    for row in np.flatnonzero(asked & ((chosen < 0) | (nearer < distances)))[:1]:
        what = f"class {margins.labels[unsafe[row]]}" if unsafe[row] >= 0 else "the wanted class"
        raise HyperstripError(
            f"the point nearest to {tuple(points[row].tolist())} cannot be told: {what} wins by "
            "less than float32's rounding, as in a tie, a saturated sigmoid or a very small box. "
            "The polygons and distance() are exact in float64."
        )
    ways = shapely.shortest_line(pieces[chosen[asked]], starts[asked])
    ends = box.anchor + scale * shapely.get_coordinates(ways)[::2]
    ends = np.where(distances[asked, None] > 0, ends, points[asked])
    grains = margins.grains[chosen[asked]]
    coarse = grains > 0
    ends[coarse] = (ends[coarse] / grains[coarse, None]).round() * grains[coarse, None]
    found = np.full(points.shape, np.nan)
    found[asked] = ends.clip(box.low, box.high)
    return found


def _nearest_pieces(
    pieces: Any, labels: Ints, starts: Any, wanted: dict[int, Mask]
) -> tuple[Ints, Floats]:
    """For each start, the nearest piece of a class that will do, or -1, and its distance."""
    chosen, distances = np.full(len(starts), -1), np.full(len(starts), np.inf)
    for label, mask in wanted.items():
        candidates, rows = np.flatnonzero(labels == label), np.flatnonzero(mask)
        if len(candidates) and len(rows):
            (_, found), lengths = shapely.STRtree(pieces[candidates]).query_nearest(
                starts[rows], return_distance=True, all_matches=False
            )
            better = lengths < distances[rows]
            chosen[rows[better]], distances[rows[better]] = (
                candidates[found[better]],
                lengths[better],
            )
    return chosen, distances
