"""The whole evaluator: it takes many points through a network, from one bend to the next.

Between two stages, a point's state is one row of columns: first the next bend's input, and
then every other node that a later step reads, such as the input of a residual block.

Values have the shape (points, channels, neurons). Channel 0 takes biases and intercepts. The
others, derivatives or errors, pass through the linear part alone.

A point's values do not depend on its batch: each sum runs in the order of its terms. That lets
neighbouring cells agree bit for bit. BLAS promises no such thing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from hyperstrip.network.graph import Bend, Linear, Network
from hyperstrip.network.vectors import LANES, multiplier
from hyperstrip.support.arrays import Floats, Ints
from hyperstrip.support.compiling import compiled, inner, trailing_zeros

_NO_PLACES = np.empty((0, 0))
#: `linear`'s last two arguments, for inputs that pass no bend. With None it would compile twice.
_READ_AS_THEY_ARE = np.empty(0, np.int64), (np.empty((0, 0)),) * 3
#: Is shown each node's number and new values, which it may change.
Visitor = Callable[[int, Floats], None]
#: What the last two channels are the errors of. A bend treats each kind in its own way.
OF_NOTHING, OF_VALUE, OF_GRADIENT = range(3)


class Errors(NamedTuple):
    """How errors go through a stage."""

    add: Visitor
    of: int = OF_NOTHING


@dataclass(frozen=True, eq=False)
class Stage:
    """A bend, except in the first stage, and the linear steps after it."""

    network: Network
    nodes: range  # those that it makes
    carried: dict[int, slice]  # the columns of the earlier state that it reads or hands on
    state: tuple[int, ...]  # the nodes of the state that it makes
    next_bend: Bend | None

    @cached_property
    def width(self) -> int:
        return sum(self.network.sizes[node] for node in self.state)

    @cached_property
    def _fused(self) -> Bend | None:
        """The stage's bend, if only a dense step reads it, which can then apply it on the way."""
        if len(self.nodes) < 2:
            return None
        first, (bend, dense, *rest) = self.nodes[0], (self.network.steps[n - 1] for n in self.nodes)
        if not isinstance(bend, Bend) or not isinstance(dense, Linear):
            return None
        shared = first in self.state or any(first in step.inputs for step in rest)
        whole = dense.inputs == (first,) and np.array_equal(dense.reads, [np.arange(bend.size)])
        return bend if whole and not shared and dense.size > 1 == len(bend.breakpoints) else None

    def advance(
        self,
        before: Floats,
        rows: Ints,
        *,
        out: Floats | None = None,
        places: Floats | None = None,
        errors: Errors | None = None,
    ) -> Floats:
        """The next state of before[rows]; both are (points, channels, columns).

        With places, the channels are affine maps: see `bend`.
        """
        shape = len(rows), before.shape[1]
        out = np.empty((*shape, self.width)) if out is None else out
        values = {node: before[rows, :, columns] for node, columns in self.carried.items()}
        fused = self._fused if shape[1] == 1 and not errors else None
        for node in self.nodes[1 if fused else 0 :]:
            step = self.network.steps[node - 1]
            result = out if self.state == (node,) else np.empty((*shape, step.size))
            if isinstance(step, Bend):
                at = _NO_PLACES if places is None else places
                kind = errors.of if errors else OF_NOTHING
                bend(before, rows, step.function, at, kind, result)
            elif fused and node == self.nodes[1]:
                linear(before, step.reads, step.packed, step.bias, result, rows, fused.function)
            else:
                x = _join([values[source] for source in step.inputs])
                linear(x, step.reads, step.packed, step.bias, result, *_READ_AS_THEY_ARE)
            if errors:
                errors.add(node, result)
            values[node] = result
        if values[self.state[0]] is not out:
            np.concatenate([values[node] for node in self.state], 2, out)
        return out


def _join(parts: list[Floats]) -> Floats:
    return np.ascontiguousarray(parts[0] if len(parts) == 1 else np.concatenate(parts, 2))


def stages(network: Network) -> list[Stage]:
    steps, end = network.steps, len(network.sizes)
    last_read = {source: node for node, step in enumerate(steps, 1) for source in step.inputs}
    bends = {node: step for node, step in enumerate(steps, 1) if isinstance(step, Bend)}
    result: list[Stage] = []
    before: tuple[int, ...] = (0,)
    for start, stop in pairwise([1, *bends, end]):
        first = bends[stop].inputs[0] if stop < end else end - 1
        waiting = [n for n in (*before, *range(start, stop)) if last_read.get(n, 0) >= stop]
        state = tuple(dict.fromkeys([first, *waiting]))
        linear = [step for step in steps[start - 1 : stop - 1] if isinstance(step, Linear)]
        used = {*state, *(source for step in linear for source in step.inputs)}
        edges = pairwise(accumulate((network.sizes[node] for node in before), initial=0))
        carried = {n: slice(*edge) for n, edge in zip(before, edges, strict=True) if n in used}
        result.append(Stage(network, range(start, stop), carried, state, bends.get(stop)))
        before = state
    return result


#: The error allowed for in each step, relative to its result: 512 units in the last place.
RELATIVE = 2.0**-43

_u = np.uint64  # unsigned indices need no wrap-around check, so their loops vectorise
_ROWS = 4  # with more, the sums of 8 lanes would spill out of the vector registers of AVX2
_multiply = multiplier(range(_ROWS))


@compiled
def linear(x: Any, reads: Any, weight: Any, bias: Any, out: Any, bent: Any, function: Any) -> None:
    """A Linear step. Skipping the terms that are zero in several rows of x changes no bit.

    If `bent` lists rows of x, the step is dense, and reads them through this function of one
    breakpoint. That saves the most common stage a pass over memory.
    """
    channels, count = x.shape[1], out.shape[0] * x.shape[1]
    source, target = x.reshape(-1, x.shape[2]), out.reshape(count, -1)
    breakpoints, slopes, intercepts = function
    (groups, panels, terms, _), width = weight.shape, len(bias) // len(reads)
    if width == 1:
        for n in range(count):
            _sparse_sums(source[n], reads, weight, bias, 1.0 * (n % channels == 0), target[n])
        return
    gains, sums = np.zeros((_ROWS, terms)), np.zeros((_ROWS, panels * LANES))
    live, biased, dense = np.empty(terms, np.int64), np.empty(_ROWS), len(reads) == 1
    for k in range(terms):
        dense &= reads[0, k] == k
    for n in range(0, count, _ROWS):
        rows, group = min(_ROWS, count - n), -1
        for r in range(rows):
            biased[r] = channels == 1 or (n + r) % channels == 0
        for p in range(len(reads)):
            first, group = _u(p * width), group + 1 if group + 1 < groups else 0
            for r in range(rows):
                row, on = _u(n + r), biased[r]
                if len(bent):
                    row = _u(bent[row])
                    for k in range(terms):
                        z = source[row, k]
                        low = slopes[0, k] * z + intercepts[0, k]
                        high = slopes[1, k] * z + intercepts[1, k]
                        gains[r, k] = high if z > breakpoints[0, k] else low
                elif dense:
                    for k in range(terms):
                        gains[r, k] = source[row, k]
                else:
                    for k in range(terms):
                        gains[r, k] = source[row, _u(reads[p, k])] if reads[p, k] >= 0 else 0.0
                for j in range(_u(width)):
                    sums[r, j] = on * bias[first + j]
            found = _nonzero_columns(gains, live)
            for panel in range(panels):
                where = found, (group * panels + panel) * terms * LANES, panel * LANES
                _multiply(sums, gains, live, weight, live, where)
            for r in range(rows):
                for j in range(_u(width)):
                    target[_u(n + r), first + j] = sums[r, j]


@inner
def _sparse_sums(x: Any, reads: Any, weight: Any, bias: Any, biased: float, out: Any) -> None:
    group = -1
    for p in range(len(reads)):
        total, group = biased * bias[p], group + 1 if group + 1 < len(weight) else 0
        for k in range(reads.shape[1]):
            if reads[p, k] >= 0:
                total += x[_u(reads[p, k])] * weight[_u(group), 0, k, 0]
        out[p] = total


@inner
def _nonzero_columns(gains: Any, live: Any) -> int:
    """List them, by way of bit masks, so that no store's address has to wait for a load."""
    found = 0
    for start in range(0, gains.shape[1], 64):
        mask = _u(0)
        for bit in range(_u(min(64, gains.shape[1] - start))):
            size = 0.0
            for r in range(_ROWS):
                size += abs(gains[r, _u(start) + bit])
            mask |= _u(size != 0) << bit
        while mask:
            live[_u(found)] = start + np.int64(trailing_zeros(mask))
            found, mask = found + 1, mask & (mask - _u(1))
    return found


@compiled
def bend(z: Any, rows: Any, function: Any, places: Any, errors_of: int, out: Any) -> None:
    """A Bend of the first columns of z[rows].

    If there are places, the first channels are affine maps, (1, x, y, …), and each row's pieces are
    those that hold at its place.
    """
    (channels, size), (breakpoints, slopes, intercepts) = out.shape[1:], function
    first, second = channels - 2, channels - 1  # of errors
    slope, intercept, here = np.empty(size), np.empty(size), np.empty(size)
    for n in range(len(rows)):
        row = _u(rows[n])
        for j in range(size):
            here[j], slope[j], intercept[j] = z[row, 0, j], slopes[0, j], intercepts[0, j]
        for axis in range(places.shape[1]):
            for j in range(size):
                here[j] += places[n, axis] * z[row, axis + 1, j]
        for b in range(len(breakpoints)):
            for j in range(size):
                beyond = here[j] > breakpoints[b, j]
                s, c, old_s, old_c = slopes[b + 1, j], intercepts[b + 1, j], slope[j], intercept[j]
                slope[j], intercept[j] = s if beyond else old_s, c if beyond else old_c
        for j in range(size):
            out[n, 0, j] = slope[j] * z[row, 0, j] + intercept[j]
        for channel in range(1, channels):
            for j in range(size):
                out[n, channel, j] = slope[j] * z[row, channel, j]
        if errors_of == OF_GRADIENT:
            # A gradient that is all error gets a direction of its own, for the reason below.
            for j in range(size):
                error = abs(out[n, first, j]) + abs(out[n, second, j])
                if abs(out[n, 1, j]) + abs(out[n, 2, j]) < error:
                    error = np.hypot(out[n, first, j], out[n, second, j])
                    out[n, first, j], out[n, second, j] = (
                        error * np.cos(j * j),
                        error * np.sin(j * j),
                    )
        if errors_of != OF_VALUE:
            continue
        # Within its error of a breakpoint a neuron may be on either side, whatever side its
        # twins are on. So its error is the steeper side's, in a direction of its own.
        for b in range(len(breakpoints)):
            for j in range(size):
                error = abs(z[row, first, j]) + abs(z[row, second, j])
                if abs(here[j] - breakpoints[b, j]) < error:
                    error *= max(abs(slopes[b, j]), abs(slopes[b + 1, j]))
                    out[n, first, j], out[n, second, j] = (
                        error * np.cos(j * j),
                        error * np.sin(j * j),
                    )


@compiled
def add_errors(values: Any, of: tuple[int, int], relative: float, floor: Any, phases: Any) -> None:
    """Add to the last two channels an error in proportion to the channels `of`, plus a floor."""
    channels, size = values.shape[1:]
    for n in range(len(values)):
        for j in range(size):
            error = relative * max(abs(values[n, of[0], j]), abs(values[n, of[1], j])) + floor[j]
            values[n, channels - 2, j] += error * phases[0, j]
            values[n, channels - 1, j] += error * phases[1, j]
