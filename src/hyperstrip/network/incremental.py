"""The incremental evaluator: every value's affine map on one cell, kept while a point moves.

A `Program` is a network in flat arrays. Every value has a slot, and slot 0 holds zero. The work
comes in blocks, in the order of the steps: one row of a product, or a few sums or neurons. A block
lists the blocks that read it.

A `Cell` is the one just ahead of the point and to the left of its heading. Where a neuron is
within its error of a breakpoint, the derivative along the heading chooses its piece, and failing
that the derivative to the left. So any number of neurons may switch at one point.

After a move, only the blocks whose inputs have changed are computed again, each from scratch,
so errors do not add up along the way. A neuron is not looked at until the odometer shows that
the point could have reached it.
"""

from typing import Any, NamedTuple

import numpy as np

from hyperstrip.network import rounding
from hyperstrip.network.graph import Bend, Linear, Network
from hyperstrip.network.stages import RELATIVE
from hyperstrip.network.vectors import LANES, aligned, multiplier
from hyperstrip.support.arrays import Floats, Ints
from hyperstrip.support.compiling import compiled, inner, trailing_zeros

BLOCK = 16
#: The columns of `blocks`. A bend's has no terms; its source is a slot, and its place a neuron.
SLOT, SIZE, TERMS, WIDTH, SOURCE, PLACE = range(6)
#: The rows of `constants`: the bias, the error's floor, and that error's two phases.
BIAS, FLOOR, PHASE_1, PHASE_2 = range(4)
#: The first rows of the two breakpoints, three slopes and three intercepts in `functions`.
BREAKPOINT, SLOPE, INTERCEPT = 0, 2, 5
#: The rows of `neurons`: the slot of its input, its block, and its bend's turn among all.
INPUT, OWN_BLOCK, LAYER = range(3)


class Program(NamedTuple):
    """A network in flat arrays."""

    dimensions: int
    blocks: Ints  # a linear block's source indexes `reads`, and its place `weights`
    first_reader: Ints  # block -> where its readers start in `readers`
    readers: Ints
    reads: Any
    weights: Floats
    constants: Floats  # (4, slots)
    functions: Floats  # (8, neurons)
    neurons: Ints  # (3, neurons)
    classes: Ints  # the slots of the scores; a single output is class 1's, against zero
    tie_share: float = 1.0  # of their errors, within which two scores are tied


def compile_network(network: Network) -> Program:
    starts = np.cumsum([1, *network.sizes])
    constants = np.zeros((4, starts[-1]))
    blocks: list[Ints] = []
    reads: list[Any] = []
    weights: list[Floats] = []
    functions, neurons = [np.zeros((8, 0))], [np.zeros((3, 0), np.int64)]
    for node, step in enumerate(network.steps, 1):
        of_node = constants[:, starts[node] : starts[node + 1]]
        of_node[FLOOR], of_node[PHASE_1:] = rounding.floor(step), rounding.phases(node, step.size)
        slots = np.concatenate([np.arange(*starts[n : n + 2]) for n in step.inputs])
        if isinstance(step, Linear):
            of_node[BIAS], (groups, terms, width) = step.bias, step.weight.shape
            rows = np.arange(0, len(step.reads), BLOCK if width == 1 else 1)
            weight = np.resize(step.packed, step.reads.shape) if width == 1 else step.packed
            source = sum(map(len, reads)) + rows * terms
            place = (
                sum(map(len, weights)) + (rows if width == 1 else rows % groups) * weight[0].size
            )
            reads.append(np.append(slots, 0).astype(np.int32)[step.reads.ravel()])
            weights += [weight.ravel(), np.zeros(-weight.size % 8)]  # the next starts a cache line
        else:
            rows, terms, width = np.arange(0, step.size, BLOCK), 0, 1
            source, place = slots[rows], sum(f.shape[1] for f in functions) + rows
            block = sum(map(len, blocks)) + np.arange(step.size) // BLOCK
            neurons.append(np.stack([slots, block, np.full(step.size, len(neurons) - 1)]))
            functions.append(_three_pieces(step))
        sizes = np.diff(rows * width, append=step.size)
        columns = starts[node] + rows * width, sizes, terms, width, source, place
        blocks.append(np.column_stack(np.broadcast_arrays(*columns)))

    table, all_reads = np.concatenate(blocks), np.concatenate(reads)
    first_reader, readers = _readers(table, all_reads, starts[-1])
    outputs = np.arange(*starts[-2:])
    return Program(
        network.dimensions,
        table,
        first_reader,
        readers,
        all_reads,
        np.concatenate(weights, out=aligned(sum(map(len, weights)))),
        constants,
        np.concatenate(functions, 1),
        np.concatenate(neurons, 1),
        outputs if len(outputs) > 1 else np.append(0, outputs),
    )


def _three_pieces(bend: Bend) -> Floats:
    breakpoints, slopes, intercepts = bend.function
    second = breakpoints[1] if len(breakpoints) > 1 else np.full(bend.size, np.inf)
    return np.vstack([breakpoints[0], second, slopes[[0, 1, -1]], intercepts[[0, 1, -1]]])


@compiled
def _readers(blocks: Any, reads: Any, slots: int) -> tuple[Any, Any]:
    owner = np.full(slots, -1)
    for b in range(len(blocks)):
        for slot in range(blocks[b, SLOT], blocks[b, SLOT] + blocks[b, SIZE]):
            owner[slot] = b
    first, readers = np.zeros(len(blocks) + 2, np.int64), np.empty(0, np.int64)
    for filling in range(2):  # count them, and then list them
        latest = np.full(len(blocks), -1)
        for b in range(len(blocks)):
            terms, source = blocks[b, TERMS], blocks[b, SOURCE]
            for k in range(source, source + blocks[b, SIZE] // blocks[b, WIDTH] * max(1, terms)):
                read = owner[reads[k] if terms else k]
                if read >= 0 and latest[read] != b:
                    latest[read] = b
                    if filling:
                        readers[first[read + 1]] = b
                    first[read + 2 - filling] += 1
        if not filling:
            for b in range(1, len(first)):
                first[b] += first[b - 1]
            readers = np.empty(first[-1], np.int64)
    return first[:-1], readers


#: The rows of `maps`: a constant, its two errors, and the gradient. A line has no use for the last.
CONSTANT, ERROR_1, ERROR_2, DX, DY = range(5)
#: The entries of `pose`.
X, Y, HEADING_X, HEADING_Y, ODOMETER = range(5)
GROUP = 32  # neurons that share an entry of `soonest`

_u = np.uint64
_multiply_4, _multiply_5 = multiplier(range(4)), multiplier(range(5))


class Cell(NamedTuple):
    """The affine maps of all values, around a point that moves."""

    pose: Floats
    maps: Floats  # (5, slots)
    nonzero: Any  # for each slot, whether any of its rows is
    pieces: Any  # for each neuron
    due: Floats  # for each neuron, the odometer's reading before which it cannot switch
    soonest: Floats  # for each group of neurons, at most the least of those
    stale: Any  # a bit for each block
    fresh: Floats  # (5, any block's size): its new maps
    live: Ints  # (2, any block's terms): the nonzero ones' slots and turns


def new_cell(program: Program) -> Cell:
    slots, neurons = program.constants.shape[1], program.neurons.shape[1]
    # Rows a multiple of 4,096 bytes apart would evict each other from the cache.
    maps = np.zeros((5, -(-slots // 512) * 512 + 72))
    for axis in range(program.dimensions):
        maps[DX + axis, 1 + axis], maps[ERROR_1 + axis, 1 + axis] = 1, RELATIVE
    largest = program.blocks.max(0)
    return Cell(
        np.zeros(5),
        maps,
        maps.any(0).astype(np.uint8),
        np.zeros(neurons, np.int8),
        np.zeros(neurons),
        np.zeros(-(-neurons // GROUP)),
        np.zeros(len(program.blocks) // 64 + 1, np.uint64),
        np.zeros((5, largest[SIZE] + LANES)),
        np.zeros((2, largest[TERMS]), np.int64),
    )


@inner
def read(cell: Any, slot: int) -> tuple[float, float, float, float]:
    """A slot's value at the point, its gradient, and the error of either."""
    maps, s = cell.maps, _u(slot)
    value = maps[CONSTANT, s] + maps[DX, s] * cell.pose[X] + maps[DY, s] * cell.pose[Y]
    return value, maps[DX, s], maps[DY, s], abs(maps[ERROR_1, s]) + abs(maps[ERROR_2, s])


@inner
def is_positive(cell: Any, value: float, dx: float, dy: float, error: float) -> bool:
    """Whether an affine function is above zero just ahead of the point and to its left."""
    ahead = dx * cell.pose[HEADING_X] + dy * cell.pose[HEADING_Y]
    left = dy * cell.pose[HEADING_X] - dx * cell.pose[HEADING_Y]
    return (value if abs(value) > error else ahead if abs(ahead) > error else left) > error


@inner
def postpone(program: Any, cell: Any, neuron: int) -> None:
    """Note how far the point can move before this neuron needs another look."""
    n = _u(neuron)
    value, dx, dy, error = read(cell, program.neurons[INPUT, n])
    gap = min(
        abs(value - program.functions[BREAKPOINT, n]),
        abs(value - program.functions[BREAKPOINT + 1, n]),
    )
    steepness = abs(dx) + abs(dy)
    due = cell.pose[ODOMETER] + (gap - 2 * error) / steepness if steepness > error else np.inf
    cell.due[n], cell.soonest[n // _u(GROUP)] = due, min(due, cell.soonest[n // _u(GROUP)])


@inner
def jump(program: Any, cell: Any, x: float, y: float, heading_x: float, heading_y: float) -> None:
    """Start afresh at this point. What follows does not depend on where the cell was before."""
    pose = cell.pose
    pose[X], pose[Y], pose[HEADING_X], pose[HEADING_Y], pose[ODOMETER] = (
        x,
        y,
        heading_x,
        heading_y,
        0,
    )
    for group in range(len(cell.soonest)):
        cell.soonest[group] = np.inf
    for block in range(len(program.blocks)):
        _mark(cell, block)
    _update(program, cell, True)


@inner
def settle(program: Any, cell: Any) -> None:
    """Bring the maps in line with the pose."""
    for group in range(len(cell.soonest)):
        if cell.soonest[group] <= cell.pose[ODOMETER]:
            soonest = np.inf
            for neuron in range(group * GROUP, min(len(cell.due), (group + 1) * GROUP)):
                if cell.due[neuron] <= cell.pose[ODOMETER]:
                    _mark(cell, program.neurons[OWN_BLOCK, neuron])
                else:
                    soonest = min(soonest, cell.due[neuron])
            cell.soonest[group] = soonest
    _update(program, cell, False)


@inner
def _mark(cell: Any, block: int) -> None:
    cell.stale[_u(block) >> _u(6)] |= _u(1) << (_u(block) & _u(63))


@inner
def _update(program: Any, cell: Any, afresh: bool) -> None:
    for word in range(len(cell.stale)):
        while cell.stale[word]:
            block = 64 * word + np.int64(trailing_zeros(cell.stale[word]))
            cell.stale[word] &= cell.stale[word] - _u(1)
            if program.blocks[block, TERMS] == 0:
                _bend(program, cell, block)
            elif program.blocks[block, WIDTH] == 1:
                _sums(program, cell, block)
            else:
                _product(program, cell, block)
            if _store(program, cell, block, afresh):
                for k in range(program.first_reader[block], program.first_reader[block + 1]):
                    _mark(cell, program.readers[k])


@inner
def _bend(program: Any, cell: Any, block: int) -> None:
    functions, maps, fresh, pose = program.functions, cell.maps, cell.fresh, cell.pose
    source, first = _u(program.blocks[block, SOURCE]), _u(program.blocks[block, PLACE])
    for j in range(_u(program.blocks[block, SIZE])):
        n, s = first + j, source + j
        dx, dy, error = maps[DX, s], maps[DY, s], abs(maps[ERROR_1, s]) + abs(maps[ERROR_2, s])
        value = maps[CONSTANT, s] + dx * pose[X] + dy * pose[Y]
        low, high = value - functions[BREAKPOINT, n], value - functions[BREAKPOINT + 1, n]
        gap, steepness, piece = min(abs(low), abs(high)), abs(dx) + abs(dy), (low > 0) + (high > 0)
        if gap <= error:
            piece = is_positive(cell, low, dx, dy, error) + is_positive(cell, high, dx, dy, error)
        slope = functions[_u(SLOPE + piece), n]
        for row in range(5):
            fresh[row, j] = slope * maps[row, s]
        fresh[CONSTANT, j] += functions[_u(INTERCEPT + piece), n]
        due = pose[ODOMETER] + (gap - 2 * error) / steepness if steepness > error else np.inf
        cell.pieces[n], cell.due[n] = piece, due
        cell.soonest[n // _u(GROUP)] = min(due, cell.soonest[n // _u(GROUP)])


@inner
def _sums(program: Any, cell: Any, block: int) -> None:
    blocks, maps, fresh = program.blocks, cell.maps, cell.fresh
    source, place, first = (
        _u(blocks[block, SOURCE]),
        _u(blocks[block, PLACE]),
        _u(blocks[block, SLOT]),
    )
    terms = _u(blocks[block, TERMS])
    for j in range(_u(blocks[block, SIZE])):
        a, b, c, d, e = program.constants[BIAS, first + j], 0.0, 0.0, 0.0, 0.0
        for k in range(j * terms, j * terms + terms):
            s, w = _u(program.reads[source + k]), program.weights[place + k]
            a, b, c = a + w * maps[CONSTANT, s], b + w * maps[ERROR_1, s], c + w * maps[ERROR_2, s]
            d, e = d + w * maps[DX, s], e + w * maps[DY, s]
        fresh[CONSTANT, j], fresh[ERROR_1, j], fresh[ERROR_2, j], fresh[DX, j], fresh[DY, j] = (
            a,
            b,
            c,
            d,
            e,
        )


@inner
def _product(program: Any, cell: Any, block: int) -> None:
    blocks, reads, fresh, live = program.blocks, program.reads, cell.fresh, cell.live
    source, first, found = _u(blocks[block, SOURCE]), _u(blocks[block, SLOT]), 0
    for start in range(0, blocks[block, TERMS], 64):
        mask, at = _u(0), source + _u(start)
        for bit in range(_u(min(64, blocks[block, TERMS] - start))):
            mask |= _u(cell.nonzero[_u(reads[at + bit])]) << bit
        while mask:
            bit = _u(trailing_zeros(mask))
            live[0, _u(found)], live[1, _u(found)] = reads[at + bit], start + np.int64(bit)
            found, mask = found + 1, mask & (mask - _u(1))
    for j in range(_u(blocks[block, SIZE])):
        fresh[CONSTANT, j] = program.constants[BIAS, first + j]
        fresh[ERROR_1, j] = fresh[ERROR_2, j] = fresh[DX, j] = fresh[DY, j] = 0
    for at in range(0, blocks[block, WIDTH], LANES):
        where = found, blocks[block, PLACE] + at * blocks[block, TERMS], at
        if program.dimensions == 1:
            _multiply_4(fresh, cell.maps, live[0], program.weights, live[1], where)
        else:
            _multiply_5(fresh, cell.maps, live[0], program.weights, live[1], where)


@inner
def _store(program: Any, cell: Any, block: int, afresh: bool) -> bool:
    """Add the block's own errors, and keep its maps if any has changed by more than rounding.

    That test stops a change at a maximum that it loses.
    """
    constants, maps, fresh = program.constants, cell.maps, cell.fresh
    first, size = _u(program.blocks[block, SLOT]), _u(program.blocks[block, SIZE])
    changed = _u(afresh)
    for j in range(size):
        s, a, b, c = first + j, fresh[CONSTANT, j], fresh[DX, j], fresh[DY, j]
        change = abs(a - maps[CONSTANT, s]) + abs(b - maps[DX, s]) + abs(c - maps[DY, s])
        changed |= _u(64 * change > abs(fresh[ERROR_1, j]) + abs(fresh[ERROR_2, j]))
    if not changed:
        return False
    for row in range(5):
        for j in range(size):
            maps[row, first + j] = fresh[row, j]
    for j in range(size):
        s = first + j
        error = (
            RELATIVE * (abs(fresh[CONSTANT, j]) + abs(fresh[DX, j]) + abs(fresh[DY, j]))
            + constants[FLOOR, s]
        )
        one, two = (
            fresh[ERROR_1, j] + error * constants[PHASE_1, s],
            fresh[ERROR_2, j] + error * constants[PHASE_2, s],
        )
        maps[ERROR_1, s], maps[ERROR_2, s], cell.nonzero[s] = (
            one,
            two,
            error + abs(one) + abs(two) != 0,
        )
    return True
