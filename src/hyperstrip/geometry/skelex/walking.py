"""Walk from crease to crease, along a line or along the boundary between two classes.

`tally` is shared with the caller: a walk counts its steps in entry 0, and stops when entry 1 is
set. An edge is a row (x, y, heading x, heading y, class on the left, class on the right).
"""

import math
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any, TypeVar

import numpy as np

from hyperstrip.errors import HyperstripError
from hyperstrip.network.incremental import (
    GROUP,
    HEADING_X,
    HEADING_Y,
    ODOMETER,
    Cell,
    Program,
    X,
    Y,
    is_positive,
    jump,
    new_cell,
    postpone,
    read,
    settle,
)
from hyperstrip.support.arrays import Ints
from hyperstrip.support.compiling import compiled, inner
from hyperstrip.support.progress import bar

#: How an arc ends. From 0 up, it is on that line of the lattice: first those of constant x.
JUNCTION, BORDER, STOPPED, LOST = -1, -2, -3, -4
_MOST_STALLS = 100  # steps in a row that lead nowhere
_MOST_TURNS = 100_000  # around one point


@inner
def _move(cell: Any, distance: float, x: float, y: float) -> None:
    cell.pose[X] += distance * x
    cell.pose[Y] += distance * y
    cell.pose[ODOMETER] += abs(distance)


@inner
def _face(program: Any, cell: Any, x: float, y: float) -> None:
    cell.pose[HEADING_X], cell.pose[HEADING_Y] = x, y
    settle(program, cell)


@inner
def _lead(program: Any, cell: Any, label: int, over: int) -> tuple[float, float, float, float]:
    a, b = read(cell, program.classes[label]), read(cell, program.classes[over])
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], (a[3] + b[3]) * program.tie_share


@inner
def _winner(program: Any, cell: Any, slack: float) -> int:
    """The class just ahead and to the left. Values within `slack` more than rounding are tied."""
    best = 0
    for label in range(1, len(program.classes)):
        value, dx, dy, error = _lead(program, cell, label, best)
        if is_positive(cell, value if abs(value) > error + slack else 0.0, dx, dy, error):
            best = label
    return best


@inner
def _next_event(program: Any, cell: Any, own: int, other: int, horizon: float) -> tuple[float, int]:
    """How far ahead a neuron switches, and which; -1 if a third class catches up with `own`.

    It is the horizon, and -2, if neither happens clearly before it.
    """
    x, y, best, found = cell.pose[HEADING_X], cell.pose[HEADING_Y], horizon, -2
    for label in range(len(program.classes)):
        value, dx, dy, error = _lead(program, cell, label, own)
        rate = dx * x + dy * y
        catches_up = label != other and rate > error and value + rate * horizon > error
        if catches_up and -value < best * rate:
            best, found = max(0.0, -value / rate), -1
    for group in range(len(cell.soonest)):
        if cell.soonest[group] > cell.pose[ODOMETER] + best:
            continue
        cell.soonest[group] = soonest = np.inf
        for n in range(group * GROUP, min(len(cell.due), (group + 1) * GROUP)):
            if cell.due[n] <= cell.pose[ODOMETER] + best:
                postpone(program, cell, n)
                value, dx, dy, error = read(cell, program.neurons[0, n])
                rate = dx * x + dy * y
                ahead = cell.pieces[n] - (rate < 0)
                if abs(rate) > error and 0 <= ahead < 2:
                    distance = (program.functions[ahead, n] - value) / rate
                    if distance < best and (horizon - distance) * abs(rate) > error:
                        best, found = max(0.0, distance), n
            soonest = min(soonest, cell.due[n])
        cell.soonest[group] = soonest
    return best, found


@inner
def _first_crease(program: Any, cell: Any, x: float, y: float) -> tuple[int, float, float]:
    """Of the creases through the point that do not run along (x, y): the first neuron, or -1,
    and the nearest direction counter-clockwise, or the perpendicular if that is nearer.
    """
    first, best_x, best_y = -1, -y, x
    for group in range(len(cell.soonest)):
        if cell.soonest[group] > cell.pose[ODOMETER]:
            continue
        for n in range(group * GROUP, min(len(cell.due), (group + 1) * GROUP)):
            if cell.due[n] > cell.pose[ODOMETER]:
                continue
            value, dx, dy, error = read(cell, program.neurons[0, n])
            gap = min(abs(value - program.functions[0, n]), abs(value - program.functions[1, n]))
            rate = dx * x + dy * y
            if gap <= error < abs(rate):
                first, scale = n if first < 0 else first, np.sign(rate) / math.hypot(dx, dy)
                if -dy * scale * best_y - dx * scale * best_x > 0:
                    best_x, best_y = -dy * scale, dx * scale
    return first, best_x, best_y


@compiled
def _grown(rows: Any, count: int) -> Any:
    """The array, or a longer one if row `count` would not fit."""
    if count < len(rows):
        return rows
    longer = np.empty((2 * len(rows), rows.shape[1]))
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            longer[row, column] = rows[row, column]
    return longer


@compiled
def line(program: Any, cell: Any, start: Any, length: float, most: int, tally: Any) -> Any:
    """Walk straight on from (x, y, heading x, heading y), for at most `most` steps.

    A row for the start, each crease or change of class, and the end: the distance, the first
    bend that switches or -1, the class from there on, the scores, and their errors.
    """
    classes, x, y = len(program.classes), start[2], start[3]
    rows, count, gone, stalls = np.empty((64, 3 + 2 * classes)), 0, 0.0, 0
    jump(program, cell, start[0], start[1], x, y)
    while True:
        own, neuron = _winner(program, cell, 0.0), _first_crease(program, cell, x, y)[0]
        rows = _grown(rows, count)
        rows[count, 0], rows[count, 2] = gone, own
        rows[count, 1] = program.neurons[2, neuron] if neuron >= 0 else -1
        for label in range(classes):
            value, _, _, error = read(cell, program.classes[label])
            rows[count, 3 + label], rows[count, 3 + classes + label] = value, error
        count += 1
        if gone == length or count > most or tally[1] or stalls > _MOST_STALLS:
            return rows[:count]
        distance, event = _next_event(program, cell, own, own, length - gone)
        before, gone = gone, length if event == -2 else gone + distance
        stalls, tally[0] = 0 if gone > before else stalls + 1, tally[0] + 1
        cell.pose[X], cell.pose[Y] = start[0] + gone * x, start[1] + gone * y
        cell.pose[ODOMETER] = gone
        if event != -2:
            settle(program, cell)


@compiled
def _edges_around(program: Any, cell: Any, slack: float) -> Any:
    """Turn once around the point, and list the edges that leave it; none if that fails."""
    edges, count = np.empty((4, 6)), 0
    x, y, angle = math.cos(0.7391), math.sin(0.7391), 0.0  # a direction of no special kind
    _face(program, cell, x, y)
    first = own = _winner(program, cell, slack)
    for _ in range(_MOST_TURNS):
        _, to_x, to_y = _first_crease(program, cell, x, y)
        for label in range(len(program.classes)):
            value, dx, dy, error = _lead(program, cell, label, own)
            if (
                abs(value) <= error + slack
                and dx * to_x + dy * to_y > error
                and dx * x + dy * y < 0
            ):
                to_x, to_y = dy / math.hypot(dx, dy), -dx / math.hypot(dx, dy)
        angle += math.atan2(x * to_y - y * to_x, x * to_x + y * to_y)
        if angle >= 2 * math.pi:
            return edges[: count if own == first else 0]
        x, y = to_x, to_y
        _face(program, cell, x, y)
        before, own = own, _winner(program, cell, slack)
        if own != before:
            edges = _grown(edges, count)
            _write(edges, count, cell, own, before)
            count += 1
    return edges[:0]


@inner
def _write(edges: Any, row: int, cell: Any, left: int, right: int) -> None:
    for column in range(4):
        edges[row, column] = cell.pose[column]
    edges[row, 4], edges[row, 5] = left, right


@compiled
def edges_at(program: Any, cell: Any, x: float, y: float, slack: float) -> Any:
    jump(program, cell, x, y, 1.0, 0.0)
    return _edges_around(program, cell, slack)


@inner
def _next_stop(cell: Any, ticks: Any) -> tuple[float, int, float]:
    """The distance to the next line of the lattice or the border, its axis, and its number."""
    best, axis, number = np.inf, 0, 0
    for a in range(2):
        here, rate = cell.pose[X + a], cell.pose[HEADING_X + a]
        k = 1 if rate > 0 else ticks.shape[1] - 2
        while 0 < k < ticks.shape[1] - 1 and (ticks[a, k] - here) * rate <= 0:
            k += 1 if rate > 0 else -1
        if rate and (ticks[a, k] - here) / rate < best:
            best, axis, number = (ticks[a, k] - here) / rate, a, k
    return best, axis, number


@inner
def _alone(program: Any, cell: Any, left: int, right: int, x: float, y: float) -> bool:
    """Whether no third class is near the lead, and every crease here runs along (x, y)."""
    for label in range(len(program.classes)):
        value, _, _, error = _lead(program, cell, label, left)
        if label != left and label != right and value >= -4 * error:
            return False
    return _first_crease(program, cell, x, y)[0] < 0


@inner
def _cross(program: Any, cell: Any, neuron: int, left: int, right: int) -> bool:
    """Take the boundary across a single crease, if that is all that happens here."""
    _, dx, dy, _ = read(cell, program.neurons[0, neuron])
    x, y = -dy / math.hypot(dx, dy), dx / math.hypot(dx, dy)
    if not _alone(program, cell, left, right, x, y):
        return False
    settle(program, cell)
    value, dx, dy, error = _lead(program, cell, left, right)
    rate = dx * x + dy * y
    if abs(rate) <= 4 * error or not _alone(program, cell, left, right, x, y):
        return False
    cell.pose[HEADING_X], cell.pose[HEADING_Y] = dy / math.hypot(dx, dy), -dx / math.hypot(dx, dy)
    if error / 64 < abs(value) < 1e-6 * abs(rate):
        _move(cell, -value / rate, x, y)  # back onto the tie, along the crease
        settle(program, cell)
    return True


@compiled
def arc(program: Any, cell: Any, edge: Any, ticks: Any, most: int, tally: Any) -> Any:
    """Follow an edge to a junction, the lattice or the border, for at most `most` steps.

    ticks is (2, lines), and begins and ends with the border. Returns the corners, how it ended,
    and the edges that leave its end, of which the first leads back. A corner is a row: x, y, the
    slope of the lead across the step that ends there, and the score of the two classes.
    """
    pose, left, right = cell.pose, int(edge[4]), int(edge[5])
    corners, count, stalls = np.empty((64, 4)), 0, 0
    edges = np.empty((2, 6))
    jump(program, cell, edge[0], edge[1], edge[2], edge[3])
    while count < most and not tally[1] and stalls <= _MOST_STALLS:
        x, y = pose[HEADING_X], pose[HEADING_Y]
        horizon, axis, number = _next_stop(cell, ticks)
        distance, event = _next_event(program, cell, left, right, max(0.0, horizon))
        _move(cell, distance, x, y)
        if event == -2:
            pose[X + axis] = ticks[axis, number]
        corners = _grown(corners, count)
        _, dx, dy, _ = _lead(program, cell, left, right)
        corners[count, 0], corners[count, 1] = pose[X], pose[Y]
        corners[count, 2], corners[count, 3] = (
            math.hypot(dx, dy),
            read(cell, program.classes[left])[0],
        )
        count, stalls, tally[0] = count + 1, 0 if distance > 1e-15 else stalls + 1, tally[0] + 1
        if event == -2:
            _write(edges, 0, cell, right, left)
            _write(edges, 1, cell, left, right)
            edges[0, 2], edges[0, 3] = -x, -y
            inside = 0 < number < ticks.shape[1] - 1
            return corners[:count], axis * ticks.shape[1] + number if inside else BORDER, edges

        value, _, _, error = _lead(program, cell, left, right)
        if event >= 0 and _cross(program, cell, event, left, right):
            corners[count - 1, 0], corners[count - 1, 1] = pose[X], pose[Y]
            continue
        around = _edges_around(program, cell, 2 * (abs(value) + error))
        back, likeness = -1, 0.999
        for k in range(len(around)):
            cosine = -x * around[k, 2] - y * around[k, 3]
            if around[k, 4] == right and around[k, 5] == left and cosine > likeness:
                back, likeness = k, cosine
        if back < 0:
            return corners[:count], LOST, around
        if len(around) > 2:
            for column in range(6):
                around[0, column], around[back, column] = around[back, column], around[0, column]
            return corners[:count], JUNCTION, around
        _face(program, cell, around[1 - back, 2], around[1 - back, 3])
    return corners[:count], LOST if stalls > _MOST_STALLS else STOPPED, edges[:0]


T = TypeVar("T")
MAX_PIECES = 2_000_000


def too_many(limit: int, what: str, cure: str) -> HyperstripError:
    return HyperstripError(
        f"the {what} has more than max_pieces = {limit:,} pieces. {cure}, or raise max_pieces."
    )


class Crew(ExitStack):
    """Each thread has a cell of its own, and a tally as in `walking`."""

    def __init__(self, program: Program, threads: int, progress: bool) -> None:
        super().__init__()
        self.tallies = np.zeros((threads, 16), np.int64)  # a cache line or two apart
        self.idle: queue.SimpleQueue[tuple[Cell, Ints]] = queue.SimpleQueue()
        for tally in self.tallies:
            self.idle.put((new_cell(program), tally))
        layout = "{n}/{total} stretches|{bar}| {elapsed}<{remaining}{postfix}"
        self.bar = self.enter_context(bar(progress, total=0, bar_format=layout))
        self.pool = ThreadPoolExecutor(threads)
        self.callback(self.pool.shutdown, cancel_futures=True)
        self.callback(self.tallies[:, 1].fill, 1)

    @property
    def steps(self) -> int:
        return int(self.tallies[:, 0].sum())

    def map(
        self,
        work: Callable[[Cell, Any, Ints], T],
        tasks: Sequence[Any],
        watch: Callable[[], None] = lambda: None,
    ) -> list[T]:
        """The results in the tasks' order. `watch` is called now and then, and may raise."""

        def run(task: Any) -> T:
            cell, tally = self.idle.get()
            try:
                return work(cell, task, tally)
            finally:
                self.idle.put((cell, tally))

        futures = [self.pool.submit(run, task) for task in tasks]
        self.bar.total += len(futures)
        waiting = set(futures)
        while waiting:
            ended, waiting = wait(waiting, 0.1, FIRST_EXCEPTION)
            for future in ended:
                future.result()
            watch()
            self.bar.set_postfix_str(f"{self.steps:,} pieces", refresh=False)
            self.bar.update(len(ended))
        return [future.result() for future in futures]
