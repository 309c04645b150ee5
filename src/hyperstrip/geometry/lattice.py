"""The lattice of probes from which a boundary is found, on the unit square."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hyperstrip.arrays import Floats, Ints
from hyperstrip.geometry.crew import Crew
from hyperstrip.geometry.guard import as_scores
from hyperstrip.network import rounding
from hyperstrip.network.graph import Network
from hyperstrip.network.importing import Samples

_BATCH_COST = 2e8  # multiplications between two chances to stop


def ticks_of(probes: int) -> Floats:
    """(2, probes + 2): the border, and between it the lattice's values of x and of y.

    They are a little uneven, so that no boundary runs along a line or through a probe.
    """
    shifts = np.random.default_rng(0).uniform(1e-4, 1e-3, (2, probes)) / probes
    even = np.linspace(-1, 1, probes)
    return np.pad(even - np.copysign(shifts, even), ((0, 0), (1, 1)), constant_values=(-1, 1))


@dataclass(frozen=True)
class Stretch:
    """A part of one of the lattice's lines, on which the class changes somewhere."""

    line: int  # as `walking.arc` numbers it
    start: float
    end: float
    label: int  # at its start


def point_on(ticks: Floats, line: int, along: float) -> tuple[float, float]:
    axis, number = divmod(line, ticks.shape[1])
    return (along, ticks[1, number]) if axis else (ticks[0, number], along)


def classify(network: Network, samples: Samples, crew: Crew, points: Floats) -> Ints:
    """The class at each point, by forward passes. Ties within rounding go to the lowest."""
    size = int(np.clip(_BATCH_COST // network.cost // 4 * 4, 4, 4096))

    def labels(_: object, batch: Floats, __: object) -> Ints:
        scores = as_scores(rounding.evaluate(network, batch, errors=False)[:, 0])
        result, top = scores.argmax(1), np.sort(scores, 1)
        if (close := top[:, -1] - top[:, -2] <= 1e3 * samples.errors.max()).any():
            channels = rounding.evaluate(network, batch[close], errors=True)
            scores, errors = as_scores(channels[:, 0]), as_scores(rounding.error_of(channels))
            result[close] = (scores + errors >= (scores - errors).max(1, keepdims=True)).argmax(1)
        return result

    return np.concatenate(crew.map(labels, np.split(points, range(size, len(points), size))))


def unexplained(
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
                    yield Stretch(line, start, marks[k + 1][0], label)
