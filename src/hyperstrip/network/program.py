"""A network in flat arrays, for compiled code that updates one cell's affine maps in place.

Every value has a slot, and slot 0 holds zero. The work comes in blocks, in the order of the
steps: one row of a product, or a few sums or neurons. A block lists the blocks that read it.
"""

from typing import Any, NamedTuple

import numpy as np

from hyperstrip.arrays import Floats, Ints
from hyperstrip.compiling import compiled
from hyperstrip.network import rounding
from hyperstrip.network.graph import Bend, Linear, Network
from hyperstrip.network.vectors import aligned

BLOCK = 16
#: The columns of `blocks`. A bend's has no terms; its source is a slot, and its place a neuron.
SLOT, SIZE, TERMS, WIDTH, SOURCE, PLACE = range(6)


class Program(NamedTuple):
    dimensions: int
    blocks: Ints  # a linear block's source indexes `reads`, and its place `weights`
    first_reader: Ints  # block -> where its readers start in `readers`
    readers: Ints
    reads: Any
    weights: Floats
    constants: Floats  # (4, slots): the bias, the error's floor, and its two phases
    functions: Floats  # (8, neurons): two breakpoints, three slopes and three intercepts
    neurons: Ints  # (3, neurons): the slot of its input, its block, and its bend's turn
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
        own = constants[:, starts[node] : starts[node + 1]]
        own[1], own[2:] = rounding.floor(step), rounding.phases(node, step.size)
        slots = np.concatenate([np.arange(*starts[n : n + 2]) for n in step.inputs])
        if isinstance(step, Linear):
            own[0], (groups, terms, width) = step.bias, step.weight.shape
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
