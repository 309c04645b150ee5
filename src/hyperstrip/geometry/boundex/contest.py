"""BoundEx's contest: cut cells, polygons or polyhedra, until one class wins on each piece.

Each class in turn challenges the leader so far, and takes what it wins by more than rounding.
Neighbouring cells see the same challenges along their common edge, so they cut it alike.

Here a mesh's values are the classes' scores, and then their errors.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from hyperstrip.geometry import checks
from hyperstrip.geometry.mesh.cells import AnyMesh
from hyperstrip.geometry.skelex.activation_regions import cut_cells
from hyperstrip.support.arrays import Ints
from hyperstrip.support.compiling import compiled, inner

#: Where two scores lie within this many times their errors, a boundary may run.
_CLOSE = 8
_FEWEST_CELLS, _SCORES_A_BATCH = 4, 6000
#: A vertex's columns during the contest. The mesh's own values follow from the last on.
_MARGIN, _LEAD, _LEAD_ERROR, _SCORES = range(4)


def with_all_classes(mesh: AnyMesh) -> AnyMesh:
    """A single output is class 1's score, so this adds class 0's, which is zero with no error."""
    single = mesh.values.shape[1] == 2
    return replace(mesh, values=np.insert(mesh.values, [0, 1], 0, axis=1)) if single else mesh


@compiled
def clear_winners(values: Any) -> Any:
    """For each vertex, the class that leads by much more than rounding, or -1."""
    classes, winners = values.shape[1] // 2, np.empty(len(values), np.int64)
    for vertex in range(len(values)):
        best = 0
        for label in range(classes):
            best = label if values[vertex, label] > values[vertex, best] else best
        floor, close = values[vertex, best] - _CLOSE * values[vertex, classes + best], 0
        for label in range(classes):
            close += values[vertex, label] + _CLOSE * values[vertex, classes + label] >= floor
        winners[vertex] = best if close == 1 else -1
    return winners


@compiled
def unanimous(winners: Any, corners: Any, starts: Any) -> Any:
    """For each cell, the winner that all of its vertices have, or -1."""
    labels = np.empty(len(starts) - 1, np.int64)
    for cell in range(len(labels)):
        labels[cell] = winners[corners[starts[cell]]]
        for k in range(starts[cell], starts[cell + 1]):
            if winners[corners[k]] != labels[cell]:
                labels[cell] = -1
    return labels


def batch_size(classes: int) -> int:
    """How many cells a contest should take. Each cut passes over them all, and over all scores."""
    return max(_FEWEST_CELLS, _SCORES_A_BATCH // classes)


def contest(cells: AnyMesh) -> tuple[AnyMesh, Ints]:
    """The pieces, and the winner on each. Their values are those of the contenders alone."""
    contenders = np.flatnonzero(_contenders(cells.values))
    errors = contenders + cells.values.shape[1] // 2
    columns = np.concatenate([[0, 0, errors[0]], contenders, errors])
    cells, used = replace(cells, values=cells.values.take(columns, 1)), len(cells.points)
    labels = np.zeros(len(cells), np.int64)
    challenger = _play(cells.values, used, used, cells.corners, cells.starts, labels, 0)
    while challenger < len(contenders):
        cells, parents = _cut_at_ties(cells, used)
        first_new, used, labels = used, int(cells.corners.max()) + 1, labels[parents]
        challenger = _play(
            cells.values, first_new, used, cells.corners, cells.starts, labels, challenger
        )
    values = cells.values[:used, _SCORES:].copy()
    return replace(cells, points=cells.points[:used], values=values), contenders[labels]


@compiled
def _contenders(values: Any) -> Any:
    """A mask without the classes that an earlier one beats clearly at every vertex.

    They would take nothing and cut nothing, so leaving them out changes no bit.
    """
    classes = values.shape[1] // 2
    contends, rival, rivals_total = np.zeros(classes, np.bool_), 0, -np.inf
    for label in range(classes):
        total = 0.0
        for vertex in range(len(values)):
            slack = _CLOSE * (values[vertex, classes + label] + values[vertex, classes + rival])
            contends[label] |= values[vertex, label] + slack >= values[vertex, rival]
            total += values[vertex, label]
        if total > rivals_total:
            rival, rivals_total = label, total
    return contends


def _cut_at_ties(cells: AnyMesh, used: int) -> tuple[AnyMesh, Ints]:
    """Cut where the margin is zero. New vertices follow the `used` ones, at most one an edge."""
    needed = used + len(cells.corners) + len(cells.offsets)
    if len(cells.points) < needed:
        points, values = (np.empty((2 * needed, a.shape[1])) for a in (cells.points, cells.values))
        points[:used], values[:used] = cells.points[:used], cells.values[:used]
        cells = replace(cells, points=points, values=values)
    pieces, parents, finished, doubt = cut_cells(cells, used, np.zeros((1, 1)), np.zeros(1))
    if doubt or finished < len(pieces):
        raise checks.lost_boundary()
    return pieces, parents


@compiled
def _play(
    state: Any, first_new: int, used: int, corners: Any, starts: Any, labels: Any, challenger: int
) -> int:
    """End this challenger's turn, and play on until one wins only in places, which needs a cut.

    Returns that challenger, or the number of classes.
    """
    classes, wins = (state.shape[1] - _SCORES) // 2, challenger > 0
    while True:
        if wins:
            _take_lead(state, first_new, used, challenger)
            _relabel(state, corners, starts, labels, challenger)
        challenger, first_new = challenger + 1, used
        if challenger == classes:
            return classes
        wins, loses = _challenge(state, used, challenger)
        if wins and loses:
            return challenger


@inner
def _challenge(state: Any, used: int, challenger: int) -> tuple[bool, bool]:
    """Set each vertex's margin for this class. Returns whether it wins at any, and loses at any."""
    score, error = _SCORES + challenger, (_SCORES + state.shape[1]) // 2 + challenger
    wins = loses = False
    for vertex in range(used):
        margin = state[vertex, score] - state[vertex, _LEAD]
        if abs(margin) <= state[vertex, error] + state[vertex, _LEAD_ERROR]:
            margin = 0.0
        state[vertex, _MARGIN] = margin
        wins |= margin > 0
        loses |= margin < 0
    return wins, loses


@inner
def _take_lead(state: Any, first_new: int, used: int, challenger: int) -> None:
    """At a new vertex the two scores are equal, so the surer one leads."""
    score, error = _SCORES + challenger, (_SCORES + state.shape[1]) // 2 + challenger
    for vertex in range(used):
        surer = vertex >= first_new and state[vertex, error] < state[vertex, _LEAD_ERROR]
        if surer or state[vertex, _MARGIN] > 0:
            state[vertex, _LEAD] = state[vertex, score]
            state[vertex, _LEAD_ERROR] = state[vertex, error]


@inner
def _relabel(state: Any, corners: Any, starts: Any, labels: Any, challenger: int) -> None:
    for cell in range(len(labels)):
        for k in range(starts[cell], starts[cell + 1]):
            if state[corners[k], _MARGIN] > 0:
                labels[cell] = challenger
                break
