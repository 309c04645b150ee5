"""Where a boundary must run that has not been walked yet, on the unit square.

A stretch between two points of different classes crosses the boundary. If the known arcs do not
explain that, a walk can start on it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from hyperstrip.geometry.boundex.arcs import Arc
from hyperstrip.support.arrays import Floats, Ints

#: How far a line of the lattice is shifted, as a share of its spacing.
_UNEVEN = 1e-4, 1e-3
#: Points, and the class of each.
Labelled = tuple[Floats, Ints]


@dataclass(frozen=True, eq=False)
class Stretch:
    """A straight way on which the class changes somewhere."""

    start: Floats
    end: Floats
    label: int  # at its start
    line: int = -1  # of the lattice, if it lies on one, as `walking.arc` numbers them


def ticks_of(probes: int) -> Floats:
    """(2, probes + 2): the border, and between it the lattice's values of x and of y.

    They are a little uneven, so that no boundary runs along a line or through a probe.
    """
    shifts = np.random.default_rng(0).uniform(*_UNEVEN, (2, probes)) / probes
    even = np.linspace(-1, 1, probes)
    return np.pad(even - np.copysign(shifts, even), ((0, 0), (1, 1)), constant_values=(-1, 1))


def _point_on(ticks: Floats, line: int, along: float) -> Floats:
    axis, number = divmod(line, ticks.shape[1])
    return np.array((along, ticks[1, number]) if axis else (ticks[0, number], along))


def on_the_lattice(
    ticks: Floats, labels: Ints, crossings: Mapping[int, Sequence[tuple[float, int, int]]]
) -> Iterator[Stretch]:
    """Where the known crossings do not lead from one probe's class to the next one's.

    labels is (x, y). A line's crossings are (place, class before, class after).
    """
    for axis, rows in enumerate((labels, labels.T)):
        places = ticks[1 - axis, 1:-1]
        for number, row in enumerate(rows, 1):
            line = axis * ticks.shape[1] + number
            marks = sorted([*zip(places, row, row, strict=True), *crossings.get(line, ())])
            marks = [mark for mark in marks if places[0] <= mark[0] <= places[-1]]
            for k in range(len(marks) - 1):
                start, _, label = marks[k]
                # Crossings that share a place can come in any order.
                for other in range(k + 1, len(marks)):
                    if marks[other][0] != marks[k + 1][0]:
                        break
                    if marks[other][1] == label:
                        marks[k + 1], marks[other] = marks[other], marks[k + 1]
                        break
                if marks[k + 1][1] != label:
                    end = _point_on(ticks, line, marks[k + 1][0])
                    yield Stretch(_point_on(ticks, line, start), end, label, line)


def from_probe_to_probe(probes: Floats, labels: Ints) -> Iterator[tuple[Labelled, Labelled]]:
    """The starts and ends of the lattice's edges, along x and then along y."""
    for points, classes in ((probes, labels), (probes.swapaxes(0, 1), labels.T)):
        starts = points[:-1].reshape(-1, 2), classes[:-1].ravel()
        yield starts, (points[1:].reshape(-1, 2), classes[1:].ravel())


def between(starts: Labelled, ends: Labelled, arcs: Sequence[Arc], reach: float) -> list[Stretch]:
    """The same for the ways between pairs of points, each with its class.

    Whatever lies within `reach` of a known arc counts as explained.
    """
    (first, first_labels), (last, last_labels) = starts, ends
    steps = np.concatenate(
        [np.empty((0, 2, 2)), *(np.stack([a.corners[:-1], a.corners[1:]], 1) for a in arcs)]
    )
    sides = np.repeat(
        [(a.left, a.right) for a in arcs], [len(a.corners) - 1 for a in arcs], 0
    ).reshape(-1, 2)
    tree = shapely.STRtree(shapely.linestrings(steps))
    way, step = tree.query(shapely.linestrings(np.stack([first, last], 1)), "intersects")
    normals, spans = (steps[step, 1] - steps[step, 0]) @ [[0, 1], [-1, 0]], last - first
    leftward = (normals * spans[way]).sum(1)
    shares = (normals * (steps[step, 0] - first[way])).sum(1) / np.where(leftward, leftward, np.inf)
    before, after = np.where(leftward[:, None] > 0, sides[step, ::-1], sides[step]).T

    # Both ends count as crossings too, from their own class to itself.
    each = np.arange(len(first))
    way, shares = (
        np.concatenate([each, way, each]),
        np.concatenate([0 * each, shares, 0 * each + 1]),
    )
    order = np.lexsort((shares, way))
    before, after = (
        np.concatenate([first_labels, crossed, last_labels])[order] for crossed in (before, after)
    )
    way, shares = way[order], shares[order]
    margins = reach / np.maximum(np.hypot(*spans.T), reach)[way]
    gaps = (np.diff(way) == 0) & (after[:-1] != before[1:]) & (np.diff(shares) > 2 * margins[1:])
    starts_at, ends_at = (
        first[way] + spans[way] * (shares + side * margins)[:, None] for side in (1, -1)
    )
    return [Stretch(starts_at[k], ends_at[k + 1], int(after[k])) for k in np.flatnonzero(gaps)]
