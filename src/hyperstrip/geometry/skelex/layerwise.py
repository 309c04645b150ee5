"""Cut a line a layer at a time, which beats a walk where each switch reaches much of the network.

The knots so far carry a stage's state. A new knot's state is interpolated between its neighbours',
and then all go on to the next stage. Batches run depth first, so memory holds a few for each stage.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hyperstrip.geometry.checks import as_scores
from hyperstrip.geometry.skelex.walking import CLASS, SCORES, STEPS, STOP, SWITCHING_LAYER
from hyperstrip.network.stages import Stage
from hyperstrip.support.arrays import Floats, Ints
from hyperstrip.support.compiling import compiled

_BATCH_BYTES, _FEWEST_KNOTS = 2**21, 33
#: As a share of a piece: two changes of class that lie closer may be a tie of three classes.
_APART = 1e-9
_SAME_PLACE = 1e-14  # on the line from -1 to 1


@dataclass(frozen=True, eq=False)
class _Knots:
    stage: int  # that they enter next
    places: Floats
    layers: Ints  # the stage that made each, or -1
    state: Floats  # (knots, 1, columns)


def cut_line(
    route: list[Stage], bounds: list[Floats], start: float, length: float, tally: Ints
) -> Floats:
    """Rows as `walking.line` gives them, for a stretch of [-1, 1], but with no classes yet.

    A value within its bound of a breakpoint counts as on it.
    """
    ends = np.array([0, length])
    pending, done = [_Knots(0, ends, np.full(2, -1), start + ends[:, None, None])], []
    while pending and not tally[STOP]:
        knots = pending.pop()
        stage = route[knots.stage]
        state = stage.advance(knots.state, np.arange(len(knots.places)))[:, 0]
        if stage.next_bend is None:
            scores = as_scores(state)
            errors = np.broadcast_to(as_scores(bounds[-1][None]), scores.shape)
            done.append(np.column_stack([knots.places, knots.layers, knots.layers, scores, errors]))
            continue
        piece, share = _crossings(state, stage.next_bend.breakpoints, bounds[knots.stage])
        tally[STEPS] += len(piece)
        layers = np.append(knots.layers, np.full(len(piece), knots.stage))
        piece, share = (
            np.append(np.arange(len(state)), piece),
            np.append(np.zeros(len(state)), share),
        )
        order = np.lexsort((share, piece))
        places = _interpolate(knots.places[:, None], piece[order], share[order])[:, 0]
        # Neurons that share a crease make one knot.
        kept = (share[order] == 0) | (np.diff(places, prepend=-1) > _SAME_PLACE)
        places, (piece, share, layers) = (
            places[kept],
            (a[order[kept]] for a in (piece, share, layers)),
        )
        size = max(_FEWEST_KNOTS, _BATCH_BYTES // (8 * route[knots.stage + 1].width))
        count = -(-(len(piece) - 1) // size)
        for part in reversed(range(count)):  # neighbouring batches share a knot
            batch = slice(
                (len(piece) - 1) * part // count, (len(piece) - 1) * (part + 1) // count + 1
            )
            values = _interpolate(state, piece[batch], share[batch])[:, None]
            pending.append(_Knots(knots.stage + 1, places[batch], layers[batch], values))
    return np.concatenate([*(rows[:-1] for rows in done), done[-1][-1:]]) if done else np.empty(0)


def with_classes(rows: Floats) -> Floats | None:
    """The rows with their classes, and a new one for each change; None if two classes may tie."""
    scores, errors = np.hsplit(rows[:, SCORES:], 2)
    best, each = scores.argmax(1), np.arange(len(rows))
    if ((scores + errors >= (scores - errors)[each, best, None]).sum(1) > 1).any():
        return None
    rows[:, CLASS], changes, after = best, [], []
    for k in np.flatnonzero(np.diff(best)):
        leader, rises, last = best[k], scores[k + 1] - scores[k], -1.0
        while leader != best[k + 1]:
            gains = rises - rises[leader]
            never = np.full(len(gains), np.inf)
            shares = np.divide(scores[k, leader] - scores[k], gains, never, where=gains > 0)
            leader = shares.argmin()
            if shares[leader] < last + _APART:
                return None
            last, row = shares[leader], rows[k] + shares[leader] * (rows[k + 1] - rows[k])
            row[[SWITCHING_LAYER, CLASS]] = -1, leader
            changes.append(row)
            after.append(k + 1)
    return np.insert(rows, after, changes, axis=0) if changes else rows


@compiled
def _crossings(state: Any, breakpoints: Any, bounds: Any) -> tuple[Any, Any]:
    """Each place where a neuron passes a breakpoint: after which knot, and how far to the next."""
    pieces, shares, found = np.empty(0, np.int64), np.empty(0), 0
    for filling in range(2):  # count them, and then list them
        for k in range(len(state) - 1):
            for b in range(len(breakpoints)):
                passed = 0
                for j in range(len(bounds)):
                    one, two = state[k, j] - breakpoints[b, j], state[k + 1, j] - breakpoints[b, j]
                    passed += (min(one, two) < -bounds[j]) & (max(one, two) > bounds[j])
                if not filling:
                    found += passed
                for j in range(len(bounds) if filling and passed else 0):
                    one, two = state[k, j] - breakpoints[b, j], state[k + 1, j] - breakpoints[b, j]
                    if min(one, two) < -bounds[j] and max(one, two) > bounds[j]:
                        pieces[found], shares[found], found = k, one / (one - two), found + 1
        if not filling:
            pieces, shares, found = np.empty(found, np.int64), np.empty(found), 0
    return pieces, shares


@compiled
def _interpolate(state: Any, pieces: Any, shares: Any) -> Any:
    result = np.empty((len(pieces), state.shape[1]))
    for n in range(len(pieces)):
        here, there, share = state[pieces[n]], state[min(pieces[n] + 1, len(state) - 1)], shares[n]
        for j in range(state.shape[1]):
            result[n, j] = here[j] + share * (there[j] - here[j])
    return result
