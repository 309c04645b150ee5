"""Sound bounds on a network's scores, and on their gradients, over a rectangular tile.

Forward, each value gets an affine map and a radius around it. A neuron that may switch on the tile
is replaced by its chord, and what the chord misses is an error of its own. Radii go through the
weights' absolute values, which is quick and loose. So where it matters, a backward pass finds how
strongly each of those errors pulls on the result, and the bound is the sum of the pulls.

Maps act on the offset from the tile's centre, in halves of its sides. A tile's third side, if it
has one, is no part of the maps. It counts as the first of the errors.
"""

from typing import Any, NamedTuple

import numpy as np

from hyperstrip.network.incremental import (
    BIAS,
    BREAKPOINT,
    FLOOR,
    INPUT,
    INTERCEPT,
    LAYER,
    OWN_BLOCK,
    PLACE,
    SIZE,
    SLOPE,
    SLOT,
    SOURCE,
    TERMS,
    WIDTH,
    Program,
)
from hyperstrip.network.stages import RELATIVE
from hyperstrip.network.vectors import LANES, PULLED, aligned, multiplier, pull_back, row_adder
from hyperstrip.support.arrays import Floats, Ints
from hyperstrip.support.compiling import compiled, inner

#: The columns of `values`: the map; the radii of the value and of both derivatives; what rounding
#: may add to each of those; and for a neuron the slope that stands for it.
CENTRE, RISE_X, RISE_Y, RADIUS, RADIUS_X, RADIUS_Y, ROUNDING, CHORD = range(8)
#: The columns of `errors`, for a neuron that may switch: the most by which its chord misses it,
#: that chord's slope, and the neuron's least and greatest slope on the tile.
MISS, SLOPE_OF, LEAST, GREATEST = range(4)
#: How far rounding may move a sum of pulls, as a share of the loose radius, which bounds its terms.
PULL_ROUNDING = 2.0**-36
#: The columns of `layers`, for a bend. Its neurons' ranges start at KEPT, or are not kept.
_BLOCK, _NEURON, _NEURONS, _KEPT = range(4)
#: A bend of at most so many neurons hands its ranges on to smaller tiles. And if at most so many
#: of its neurons may switch, each gets a backward pass.
_NARROW, _MOST_TIGHTENED = 1024, 64
#: The bits of `flags`. A loose value has a radius: a neuron that may switch leads to it. Only such
#: values pass radii on, and only they are worth a pull.
_NONZERO, _LOOSE = 1, 2
_THIRD = 3  # the slot of a third coordinate

_u = np.uint64
_multiply_maps = multiplier((CENTRE, RISE_X, RISE_Y, ROUNDING), signed=RADIUS)
_multiply_radii = multiplier((RADIUS, RADIUS_X, RADIUS_Y), signed=RADIUS)
_add_values, _add_pulls = row_adder(signed=RADIUS), row_adder()


class Layout(NamedTuple):
    """What the bounds need to know of a network, beside its program."""

    layers: Ints
    #: A sum ``b + bend(a - b)`` is a maximum, whose radius is no larger than those of a and b. For
    #: each slot: the slots of that a and of the bend's input, or zeros; and the weights of a and b.
    maxima: Any
    weights: Floats
    kept: int  # the number of ranges that are handed on


class Workspace(NamedTuple):
    values: Floats  # (slots, 8)
    flags: Any  # for each slot
    entry: Any  # for a neuron's slot, its row among those that may switch, or -1
    inputs: Ints  # for each such row, the slot of the neuron's input
    errors: Floats  # (rows, 4)
    weighed: Floats  # (rows, LANES): how strongly its error pulls on each target
    pulls: Floats  # (slots + 1, LANES): of a backward pass; zero between two, and in the last row
    pulled: Any  # for each slot, whether it has one
    fresh: Floats  # (8, any block's size)
    live: Ints  # (2, any block's terms): the nonzero ones' slots and turns
    loose: Ints  # the same for those that have a radius
    pulling: Ints  # (any block's size, 2): the slots that pull, and their weights' offsets
    targets: Ints


def layout_of(program: Program) -> Layout:
    neurons, slots = program.neurons, program.constants.shape[1]
    _, firsts, sizes = np.unique(neurons[LAYER], return_index=True, return_counts=True)
    kept = np.where(sizes <= _NARROW, sizes, 0)
    starts = np.where(kept, np.cumsum(kept) - kept, -1)
    layers = np.column_stack([neurons[OWN_BLOCK, firsts], firsts, sizes, starts])

    blocks = program.blocks
    pairs, weights = np.zeros((slots, 2), np.int64), np.zeros((slots, 2))
    input_of = np.zeros(slots, np.int64)
    for kind in (0, 2):  # bends, and sums of two
        of_kind = blocks[(blocks[:, TERMS] == kind) & (blocks[:, WIDTH] == 1)]
        rows = np.repeat(of_kind, of_kind[:, SIZE], axis=0)
        turn = np.arange(len(rows)) - np.repeat(
            np.cumsum(of_kind[:, SIZE]) - of_kind[:, SIZE], of_kind[:, SIZE]
        )
        if kind:
            terms = 2 * turn[:, None] + [0, 1]
            pairs[rows[:, SLOT] + turn] = program.reads[rows[:, [SOURCE]] + terms]
            weights[rows[:, SLOT] + turn] = program.weights[rows[:, [PLACE]] + terms]
        else:
            input_of[rows[:, SLOT] + turn] = rows[:, SOURCE] + turn
    lead = input_of[pairs[:, 1]]
    found = (pairs[:, 0] > 0) & (pairs[lead, 1] == pairs[:, 0])
    maxima = np.where(found[:, None], np.column_stack([pairs[lead, 0], lead]), 0)
    return Layout(layers, maxima.astype(np.int32), weights[lead], int(kept.sum()))


def new_workspace(program: Program) -> Workspace:
    slots, neurons, largest = (
        program.constants.shape[1],
        program.neurons.shape[1],
        program.blocks.max(0),
    )
    neurons, tightened = (
        (neurons + 1, _NARROW) if program.dimensions == 3 else (neurons, _MOST_TIGHTENED)
    )
    values, pulls = aligned(slots, LANES), aligned(slots + 1, LANES)
    values[:], pulls[:] = 0, 0
    return Workspace(
        values,
        np.zeros(slots, np.uint8),
        np.zeros(slots, np.int32),
        np.empty(neurons, np.int64),
        np.empty((neurons, 4)),
        np.empty((neurons, LANES)),
        pulls,
        np.zeros(slots, np.uint8),
        np.zeros((LANES, largest[SIZE] + LANES)),
        np.zeros((2, largest[TERMS] + LANES), np.int64),
        np.zeros((2, largest[TERMS] + LANES), np.int64),
        np.zeros((largest[SIZE], 2), np.int64),
        np.zeros(tightened, np.int64),
    )


@compiled
def forward(program: Any, layout: Any, work: Any, tile: Any, ranges: Any) -> int:
    """Fill in `values` for a tile: its centre's coordinates, and then half of each side.

    ranges is (kept, 2): what is known of some neurons' inputs there, which this narrows. Returns
    the number of neurons that may switch.
    """
    sides = program.dimensions
    for axis in range(2):
        along_axis = work.values[1 + axis]
        along_axis[CENTRE], along_axis[RISE_X + axis], along_axis[ROUNDING] = (
            tile[axis],
            tile[sides + axis],
            RELATIVE,
        )
        work.flags[1 + axis] = _NONZERO
    count = layer = 0
    if sides == 3:
        along_axis, errors = work.values[_THIRD], work.errors[0]
        along_axis[CENTRE], along_axis[RADIUS], along_axis[ROUNDING] = tile[2], tile[5], RELATIVE
        errors[MISS], errors[SLOPE_OF], errors[LEAST], errors[GREATEST] = tile[5], 0, 0, 0
        work.flags[_THIRD], work.inputs[0], count = _NONZERO + _LOOSE, _THIRD, 1
    shift = -1  # from a neuron to its range
    for block in range(len(program.blocks)):
        if program.blocks[block, TERMS] == 0:
            if layer < len(layout.layers) and layout.layers[layer, _BLOCK] == block:
                kept = layout.layers[layer, _KEPT]
                shift = layout.layers[layer, _NEURON] - kept if kept >= 0 else -1
                if kept >= 0 and count:
                    _tighten(program, layout, work, layer, ranges[kept:], count)
                layer += 1
            count = _bend(program, work, block, ranges, shift, count)
        elif program.blocks[block, WIDTH] == 1:
            _sums(program, layout, work, block)
        else:
            _product(program, work, block)
    return count


@inner
def reach(values: Any, slot: int) -> float:
    """How far a value may lie from that at the tile's centre."""
    s = _u(slot)
    rise = abs(values[s, RISE_X]) + abs(values[s, RISE_Y])
    return rise + values[s, RADIUS] + values[s, ROUNDING]


@inner
def _tighten(program: Any, layout: Any, work: Any, layer: int, ranges: Any, count: int) -> None:
    """Give each input of this bend that may pass a breakpoint the radii of a backward pass."""
    first, found, values = layout.layers[layer, _NEURON], 0, work.values
    for j in range(layout.layers[layer, _NEURONS]):
        slot = program.neurons[INPUT, first + j]
        low = max(values[slot, CENTRE] - reach(values, slot), ranges[j, 0])
        high = min(values[slot, CENTRE] + reach(values, slot), ranges[j, 1])
        one, two = (
            program.functions[BREAKPOINT, first + j],
            program.functions[BREAKPOINT + 1, first + j],
        )
        if values[slot, RADIUS] > 0 and (low < one < high or low < two < high):
            if found == len(work.targets):
                return
            work.targets[found], found = slot, found + 1
    for start in range(0, found, LANES):
        targets, weighed = work.targets[start : min(found, start + LANES)], work.weighed
        backward(program, layout, work, targets, weighed, count)
        sums = work.fresh
        for lane in range(LANES):
            sums[RADIUS, lane] = sums[RADIUS_X, lane] = sums[RADIUS_Y, lane] = 0
        for row in range(count):
            miss, x, y = own_errors(work, row)
            for lane in range(LANES):
                pull = abs(weighed[row, lane])
                sums[RADIUS, lane] += pull * miss
                sums[RADIUS_X, lane] += pull * x
                sums[RADIUS_Y, lane] += pull * y
        for lane in range(len(targets)):
            for column in range(RADIUS, ROUNDING):
                s = targets[lane]
                values[s, column] = sums[column, lane] + PULL_ROUNDING * values[s, column]


@inner
def own_errors(work: Any, row: int) -> tuple[float, float, float]:
    """What a neuron that may switch adds to the radii of its value and its two derivatives."""
    z, errors = work.values[work.inputs[row]], work.errors[row]
    swing = max(errors[GREATEST] - errors[SLOPE_OF], errors[SLOPE_OF] - errors[LEAST])
    x, y = abs(z[RISE_X]) + z[RADIUS_X] + z[ROUNDING], abs(z[RISE_Y]) + z[RADIUS_Y] + z[ROUNDING]
    return errors[MISS], swing * x, swing * y


@inner
def _bend(program: Any, work: Any, block: int, ranges: Any, shift: int, count: int) -> int:
    blocks, functions, values = program.blocks, program.functions, work.values
    for j in range(blocks[block, SIZE]):
        n, z, s = (
            _u(blocks[block, PLACE] + j),
            _u(blocks[block, SOURCE] + j),
            _u(blocks[block, SLOT] + j),
        )
        low, high = values[z, CENTRE] - reach(values, z), values[z, CENTRE] + reach(values, z)
        if shift >= 0:
            k = np.int64(n) - shift
            low, high = max(low, ranges[k, 0]), min(high, ranges[k, 1])
            ranges[k, 0], ranges[k, 1] = low, high
        one, two = functions[BREAKPOINT, n], functions[BREAKPOINT + 1, n]
        first, last = (low >= one) + (low >= two), (high > one) + (high > two)
        slope, intercept = functions[_u(SLOPE + first), n], functions[_u(INTERCEPT + first), n]
        if first >= last:
            _add_values(values, s, z, slope, False)
            work.entry[s] = -1
        else:
            slope, intercept = _relax(functions, n, (low, high), (first, last), work.errors[count])
            work.entry[s], work.inputs[count] = count, z
            errors = work.errors[count]
            steepest = max(abs(errors[LEAST]), abs(errors[GREATEST]))
            swing = max(errors[GREATEST] - slope, slope - errors[LEAST])
            for column in range(RADIUS):
                values[s, column] = slope * values[z, column]
            values[s, RADIUS] = abs(slope) * values[z, RADIUS] + errors[MISS]
            for axis in range(2):
                spread = steepest * values[z, RADIUS_X + axis]
                values[s, RADIUS_X + axis] = spread + swing * abs(values[z, RISE_X + axis])
            values[s, ROUNDING] = steepest * values[z, ROUNDING]
            count += 1
        values[s, CENTRE] += intercept
        values[s, ROUNDING] += RELATIVE * (abs(intercept) + abs(values[s, CENTRE]))
        values[s, CHORD] = slope
        _flag(values, work.flags, s, (first < last) | (slope != 0) | (intercept != 0))
    return count


@inner
def _relax(functions: Any, n: Any, ends: Any, pieces: Any, errors: Any) -> tuple[float, float]:
    """The line that stands for a neuron between these ends, which lie on these two pieces."""
    (low, high), (first, last) = ends, pieces
    start = functions[SLOPE + first, n] * low + functions[INTERCEPT + first, n]
    end = functions[SLOPE + last, n] * high + functions[INTERCEPT + last, n]
    least = greatest = functions[SLOPE + last, n]
    slope, below, above = (end - start) / (high - low), 0.0, 0.0
    for piece in range(first, last):
        piece_slope, z = functions[SLOPE + piece, n], functions[BREAKPOINT + piece, n]
        gap = piece_slope * z + functions[INTERCEPT + piece, n] - start - slope * (z - low)
        below, above = min(below, gap), max(above, gap)
        least, greatest = min(least, piece_slope), max(greatest, piece_slope)
    errors[MISS] = (above - below) / 2 + RELATIVE * (abs(start) + abs(end) + abs(slope * low))
    errors[LEAST], errors[GREATEST], errors[SLOPE_OF] = least, greatest, slope
    return slope, start - slope * low + (above + below) / 2


@inner
def _finish(constants: Any, values: Any, flags: Any, s: Any) -> None:
    """Add a linear step's bias, and its own rounding."""
    values[s, CENTRE] += constants[BIAS, s]
    size = abs(values[s, CENTRE]) + abs(values[s, RISE_X]) + abs(values[s, RISE_Y])
    values[s, ROUNDING] += RELATIVE * (size + values[s, RADIUS]) + constants[FLOOR, s]
    _flag(values, flags, s, True)


@inner
def _sums(program: Any, layout: Any, work: Any, block: int) -> None:
    blocks, values = program.blocks, work.values
    source, place, terms = (
        _u(blocks[block, SOURCE]),
        _u(blocks[block, PLACE]),
        _u(blocks[block, TERMS]),
    )
    for j in range(_u(blocks[block, SIZE])):
        s, at = _u(blocks[block, SLOT]) + j, j * terms
        for k in range(at, at + terms):
            _add_values(values, s, program.reads[source + k], program.weights[place + k], k > at)
        if layout.maxima[s, 1]:
            slots = program.reads[source + at], program.reads[source + at + _u(1)]
            weights = program.weights[place + at], program.weights[place + at + _u(1)]
            _maximum(layout, work, s, slots, weights)
        _finish(program.constants, work.values, work.flags, s)


@inner
def _maximum(layout: Any, work: Any, s: Any, slots: Any, weights: Any) -> None:
    """The radii of ``u b + w bend(p a + q b)``, in which b's two parts may cancel."""
    values, (u, w), b, h = work.values, weights, _u(slots[0]), _u(slots[1])
    a, z, p, q = (
        _u(layout.maxima[s, 0]),
        _u(layout.maxima[s, 1]),
        layout.weights[s, 0],
        layout.weights[s, 1],
    )
    slope, row = values[h, CHORD], work.entry[h]
    for column in range(RADIUS, ROUNDING):
        values[s, column] = (
            abs(u + w * slope * q) * values[b, column] + abs(w * slope * p) * values[a, column]
        )
    if row < 0:
        return
    least, greatest = work.errors[row, LEAST], work.errors[row, GREATEST]
    values[s, RADIUS] += abs(w) * work.errors[row, MISS]
    for axis in range(2):
        of_a, of_b = values[a, RADIUS_X + axis], values[b, RADIUS_X + axis]
        one = abs(u + w * least * q) * of_b + abs(w * least * p) * of_a
        two = abs(u + w * greatest * q) * of_b + abs(w * greatest * p) * of_a
        rise = abs(w * values[z, RISE_X + axis])
        values[s, RADIUS_X + axis] = max(
            one + (slope - least) * rise, two + (greatest - slope) * rise
        )


@inner
def _list_terms(program: Any, work: Any, block: int, wanted: int, listed: Any) -> int:
    """List a product's terms that have this flag, with no branch, which would be mispredicted."""
    source, found = _u(program.blocks[block, SOURCE]), _u(0)
    for turn in range(_u(program.blocks[block, TERMS])):
        slot = program.reads[source + turn]
        listed[0, found], listed[1, found] = slot, turn
        found += _u(work.flags[_u(slot)] & wanted != 0)
    return np.int64(found)


@inner
def _flag(values: Any, flags: Any, s: Any, nonzero: bool) -> None:
    radii = values[s, RADIUS] + values[s, RADIUS_X] + values[s, RADIUS_Y]
    flags[s] = _NONZERO * nonzero + _LOOSE * (radii != 0)


@inner
def _product(program: Any, work: Any, block: int) -> None:
    blocks, fresh, live, loose = program.blocks, work.fresh, work.live, work.loose
    nonzero = _list_terms(program, work, block, _NONZERO, live)
    with_radii = _list_terms(program, work, block, _LOOSE, loose)
    for column in range(CHORD):
        for j in range(_u(blocks[block, SIZE])):
            fresh[column, j] = 0
    for at in range(0, blocks[block, WIDTH], LANES):
        panel, weights = blocks[block, PLACE] + at * blocks[block, TERMS], program.weights
        _multiply_maps(fresh, work.values, live[0], weights, live[1], (nonzero, panel, at))
        _multiply_radii(fresh, work.values, loose[0], weights, loose[1], (with_radii, panel, at))
    for j in range(_u(blocks[block, SIZE])):
        s = _u(blocks[block, SLOT]) + j
        for column in range(CHORD):
            work.values[s, column] = fresh[column, j]
        _finish(program.constants, work.values, work.flags, s)


@inner
def backward(program: Any, layout: Any, work: Any, targets: Any, weighed: Any, count: int) -> None:
    """Fill weighed[:count] for at most LANES slots, with every neuron replaced by its line."""
    blocks, pulls, pulled, last = program.blocks, work.pulls, work.pulled, 0
    for row in range(count):
        for lane in range(LANES):
            weighed[row, lane] = 0
    for lane in range(len(targets)):
        pulls[targets[lane], lane], pulled[targets[lane]] = 1, 1
        last = max(last, targets[lane])
    pulling, solid = work.pulling, program.dimensions == 3
    first_bend = 0 if solid else layout.layers[0, _BLOCK] if count else len(blocks)
    for block in range(len(blocks) - 1, -1, -1):
        first, found = _u(blocks[block, SLOT]), 0
        for s in range(first, first + _u(blocks[block, SIZE] if first <= last else 0)):
            pulling[_u(found), 0] = s
            found += pulled[s]
        if found and block >= first_bend:  # nothing switches before that
            if blocks[block, WIDTH] > 1:
                _pull_product(program, work, block, found)
            else:
                _pull_each(program, work, block, found, weighed)
        for k in range(found):
            pulled[_u(pulling[k, 0])] = _add_pulls(pulls, pulling[k, 0], len(pulls) - 1, 0.0, False)
    for lane in range(LANES if solid else 0):
        weighed[0, lane], pulls[_THIRD, lane] = pulls[_THIRD, lane], 0


@inner
def _pull_each(program: Any, work: Any, block: int, found: int, weighed: Any) -> None:
    """Through a block of neurons or of sums."""
    blocks, pulls, pulled = program.blocks, work.pulls, work.pulled
    terms, source, place = blocks[block, TERMS], blocks[block, SOURCE], blocks[block, PLACE]
    for k in range(found):
        s = work.pulling[k, 0]
        j = s - blocks[block, SLOT]
        for term in range(j * terms, j * terms + terms):
            x = program.reads[_u(source + term)]
            pulled[_u(x)] = _add_pulls(pulls, x, s, program.weights[_u(place + term)], True)
        if not terms:
            pulled[_u(source + j)] = _add_pulls(
                pulls, source + j, s, work.values[_u(s), CHORD], True
            )
            for lane in range(LANES if work.entry[_u(s)] >= 0 else 0):
                weighed[work.entry[s], lane] = pulls[s, lane]


@inner
def _pull_product(program: Any, work: Any, block: int, found: int) -> None:
    blocks, live = program.blocks, work.loose
    terms = _list_terms(program, work, block, _LOOSE, live)
    for k in range(found):
        j = work.pulling[k, 0] - blocks[block, SLOT]
        work.pulling[k, 1] = (j & -LANES) * blocks[block, TERMS] + (j & (LANES - 1))
    for k in range(terms):
        work.pulled[_u(live[0, k])] = 1
    for k in range(terms, terms + PULLED):
        live[0, k] = live[1, k] = 0  # slot 0 takes the pulls of those that fill the last group
    for first in range(0, terms, PULLED):
        where = found, blocks[block, PLACE], first
        pull_back(work.pulls, live[0], live[1], program.weights, work.pulling, where)
