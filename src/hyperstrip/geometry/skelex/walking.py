"""Walk from crease to crease, along a line or along the boundary between two classes.

A `tally` is shared with the caller: a walk counts its steps there, and stops when it is told to.
"""

import math
from typing import Any

import numpy as np

from hyperstrip.network.incremental import (
    BREAKPOINT,
    GROUP,
    HEADING_X,
    HEADING_Y,
    INPUT,
    LAYER,
    ODOMETER,
    X,
    Y,
    is_positive,
    jump,
    postpone,
    read,
    settle,
)
from hyperstrip.support.compiling import compiled, inner

#: How an arc ends. From 0 up, it is on that line of the lattice: first those of constant x.
JUNCTION, BORDER, STOPPED, LOST = -1, -2, -3, -4
#: The entries of a tally.
STEPS, STOP = range(2)
#: An edge is a row: a pose's X, Y, HEADING_X and HEADING_Y, and then the classes on its two sides.
LEFT, RIGHT = 4, 5
POINT, HEADING, SIDES = slice(2), slice(2, 4), slice(4, 6)
#: An arc's corner is a row: X, Y, the lead's slope across the step to it, and the classes' score.
STEEPNESS, SCORE = 2, 3
#: The columns of a line's rows. The scores begin at the last, and their errors follow them.
DISTANCE, SWITCHING_LAYER, CLASS, SCORES = range(4)
#: What `_next_event` finds, if no neuron switches first.
_THIRD_CLASS, _HORIZON = -1, -2
#: On the unit square: the shortest step that counts, and the longest way back onto a tie.
_LEAST_STEP, _LONGEST_CORRECTION = 1e-15, 1e-6
#: The cosine above which an edge is the one that was just walked.
_SAME_HEADING = 0.999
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
def _next_event(
    program: Any, cell: Any, leader: int, other: int, horizon: float
) -> tuple[float, int]:
    """How far ahead a neuron switches, and which; or where a third class reaches `leader`.

    It is the horizon if neither happens clearly before it.
    """
    x, y, best, found = cell.pose[HEADING_X], cell.pose[HEADING_Y], horizon, _HORIZON
    for label in range(len(program.classes)):
        value, dx, dy, error = _lead(program, cell, label, leader)
        rate = dx * x + dy * y
        catches_up = label != other and rate > error and value + rate * horizon > error
        if catches_up and -value < best * rate:
            best, found = max(0.0, -value / rate), _THIRD_CLASS
    for group in range(len(cell.soonest)):
        if cell.soonest[group] > cell.pose[ODOMETER] + best:
            continue
        cell.soonest[group] = soonest = np.inf
        for n in range(group * GROUP, min(len(cell.due), (group + 1) * GROUP)):
            if cell.due[n] <= cell.pose[ODOMETER] + best:
                postpone(program, cell, n)
                value, dx, dy, error = read(cell, program.neurons[INPUT, n])
                rate = dx * x + dy * y
                ahead = cell.pieces[n] - (rate < 0)
                if abs(rate) > error and 0 <= ahead < 2:
                    distance = (program.functions[BREAKPOINT + ahead, n] - value) / rate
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
            value, dx, dy, error = read(cell, program.neurons[INPUT, n])
            gap = min(
                abs(value - program.functions[BREAKPOINT, n]),
                abs(value - program.functions[BREAKPOINT + 1, n]),
            )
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
    classes, x, y = len(program.classes), start[HEADING_X], start[HEADING_Y]
    rows, count, gone, stalls = np.empty((64, SCORES + 2 * classes)), 0, 0.0, 0
    jump(program, cell, start[X], start[Y], x, y)
    while True:
        leader, neuron = _winner(program, cell, 0.0), _first_crease(program, cell, x, y)[0]
        rows = _grown(rows, count)
        rows[count, DISTANCE], rows[count, CLASS] = gone, leader
        rows[count, SWITCHING_LAYER] = program.neurons[LAYER, neuron] if neuron >= 0 else -1
        for label in range(classes):
            value, _, _, error = read(cell, program.classes[label])
            rows[count, SCORES + label], rows[count, SCORES + classes + label] = value, error
        count += 1
        if gone == length or count > most or tally[STOP] or stalls > _MOST_STALLS:
            return rows[:count]
        distance, event = _next_event(program, cell, leader, leader, length - gone)
        before, gone = gone, length if event == _HORIZON else gone + distance
        stalls, tally[STEPS] = 0 if gone > before else stalls + 1, tally[STEPS] + 1
        cell.pose[X], cell.pose[Y] = start[X] + gone * x, start[Y] + gone * y
        cell.pose[ODOMETER] = gone
        if event != _HORIZON:
            settle(program, cell)


@compiled
def _edges_around(program: Any, cell: Any, slack: float) -> Any:
    """Turn once around the point, and list the edges that leave it; none if that fails."""
    edges, count = np.empty((4, 6)), 0
    x, y, angle = math.cos(0.7391), math.sin(0.7391), 0.0  # a direction of no special kind
    _face(program, cell, x, y)
    first = leader = _winner(program, cell, slack)
    for _ in range(_MOST_TURNS):
        _, to_x, to_y = _first_crease(program, cell, x, y)
        for label in range(len(program.classes)):
            value, dx, dy, error = _lead(program, cell, label, leader)
            if (
                abs(value) <= error + slack
                and dx * to_x + dy * to_y > error
                and dx * x + dy * y < 0
            ):
                to_x, to_y = dy / math.hypot(dx, dy), -dx / math.hypot(dx, dy)
        angle += math.atan2(x * to_y - y * to_x, x * to_x + y * to_y)
        if angle >= 2 * math.pi:
            return edges[: count if leader == first else 0]
        x, y = to_x, to_y
        _face(program, cell, x, y)
        before, leader = leader, _winner(program, cell, slack)
        if leader != before:
            edges = _grown(edges, count)
            _write(edges, count, cell, leader, before)
            count += 1
    return edges[:0]


@inner
def _write(edges: Any, row: int, cell: Any, left: int, right: int) -> None:
    for column in range(4):
        edges[row, column] = cell.pose[column]
    edges[row, LEFT], edges[row, RIGHT] = left, right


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
    _, dx, dy, _ = read(cell, program.neurons[INPUT, neuron])
    x, y = -dy / math.hypot(dx, dy), dx / math.hypot(dx, dy)
    if not _alone(program, cell, left, right, x, y):
        return False
    settle(program, cell)
    value, dx, dy, error = _lead(program, cell, left, right)
    rate = dx * x + dy * y
    if abs(rate) <= 4 * error or not _alone(program, cell, left, right, x, y):
        return False
    cell.pose[HEADING_X], cell.pose[HEADING_Y] = dy / math.hypot(dx, dy), -dx / math.hypot(dx, dy)
    if error / 64 < abs(value) < _LONGEST_CORRECTION * abs(rate):
        _move(cell, -value / rate, x, y)  # back onto the tie, along the crease
        settle(program, cell)
    return True


@compiled
def arc(program: Any, cell: Any, edge: Any, ticks: Any, most: int, tally: Any) -> Any:
    """Follow an edge to a junction, the lattice or the border, for at most `most` steps.

    ticks is (2, lines), and begins and ends with the border. Returns the corners, how it ended,
    and the edges that leave its end, of which the first leads back.
    """
    pose, left, right = cell.pose, int(edge[LEFT]), int(edge[RIGHT])
    corners, count, stalls = np.empty((64, 4)), 0, 0
    edges = np.empty((2, 6))
    jump(program, cell, edge[X], edge[Y], edge[HEADING_X], edge[HEADING_Y])
    while count < most and not tally[STOP] and stalls <= _MOST_STALLS:
        x, y = pose[HEADING_X], pose[HEADING_Y]
        horizon, axis, number = _next_stop(cell, ticks)
        distance, event = _next_event(program, cell, left, right, max(0.0, horizon))
        _move(cell, distance, x, y)
        if event == _HORIZON:
            pose[X + axis] = ticks[axis, number]
        corners = _grown(corners, count)
        _, dx, dy, _ = _lead(program, cell, left, right)
        corners[count, X], corners[count, Y] = pose[X], pose[Y]
        corners[count, STEEPNESS], corners[count, SCORE] = (
            math.hypot(dx, dy),
            read(cell, program.classes[left])[0],
        )
        count, stalls, tally[STEPS] = (
            count + 1,
            0 if distance > _LEAST_STEP else stalls + 1,
            tally[STEPS] + 1,
        )
        if event == _HORIZON:
            _write(edges, 0, cell, right, left)
            _write(edges, 1, cell, left, right)
            edges[0, HEADING_X], edges[0, HEADING_Y] = -x, -y
            inside = 0 < number < ticks.shape[1] - 1
            return corners[:count], axis * ticks.shape[1] + number if inside else BORDER, edges

        value, _, _, error = _lead(program, cell, left, right)
        if event >= 0 and _cross(program, cell, event, left, right):
            corners[count - 1, X], corners[count - 1, Y] = pose[X], pose[Y]
            continue
        around = _edges_around(program, cell, 2 * (abs(value) + error))
        back, likeness = -1, _SAME_HEADING
        for k in range(len(around)):
            cosine = -x * around[k, HEADING_X] - y * around[k, HEADING_Y]
            if around[k, LEFT] == right and around[k, RIGHT] == left and cosine > likeness:
                back, likeness = k, cosine
        if back < 0:
            return corners[:count], LOST, around
        if len(around) > 2:
            for column in range(6):
                around[0, column], around[back, column] = around[back, column], around[0, column]
            return corners[:count], JUNCTION, around
        _face(program, cell, around[1 - back, HEADING_X], around[1 - back, HEADING_Y])
    return corners[:count], LOST if stalls > _MOST_STALLS else STOPPED, edges[:0]
