"""The inner loops that evaluate a network.

Values have the shape (points, channels, neurons). Channel 0 takes biases and intercepts. The
others, derivatives or errors, pass through the linear part alone.

A point's values do not depend on its batch: each sum runs in the order of its terms. That lets
neighbouring cells agree bit for bit. BLAS promises no such thing.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from hyperstrip.compiling import compiled, inner

_u = np.uint64  # unsigned indices need no wrap-around check, so their loops vectorise


def accumulator(rows: int, lanes: int) -> Any:
    """sums[r, at:][:lanes] += gains[r, j] * weight[starts[j] + at:][:lanes], for all j < count.

    Written as a loop, numba would store the sums to memory after every term.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        sums, gains, weight, starts = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:4], values, strict=False)
        )
        count, at = values[4:]
        vector = ir.VectorType(ir.DoubleType(), lanes)
        fused = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f64"
        )

        def entry(array: Any, row: int, column: Any) -> Any:
            first = builder.mul(builder.extract_value(array.shape, 1), column.type(row))
            return builder.gep(array.data, [builder.add(first, column)])

        places = [builder.bitcast(entry(sums, r, at), vector.as_pointer()) for r in range(rows)]
        held = [cgutils.alloca_once_value(builder, builder.load(p, align=8)) for p in places]
        everywhere = ir.Constant(ir.VectorType(ir.IntType(32), lanes), None)
        with cgutils.for_range(builder, count) as loop:
            start = builder.add(builder.load(builder.gep(starts.data, [loop.index])), at)
            source = builder.bitcast(builder.gep(weight.data, [start]), vector.as_pointer())
            weights = builder.load(source, align=8)
            for row, total in enumerate(held):
                gain = builder.load(entry(gains, row, loop.index))
                gain = builder.insert_element(vector(ir.Undefined), gain, ir.IntType(32)(0))
                gain = builder.shuffle_vector(gain, gain, everywhere)
                builder.store(builder.call(fused, [gain, weights, builder.load(total)]), total)
        for place, total in zip(places, held, strict=True):
            builder.store(builder.load(total), place, align=8)

    @intrinsic
    def accumulate(
        _: Any, sums: Any, gains: Any, weight: Any, starts: Any, count: Any, at: Any
    ) -> Any:
        return types.void(sums, gains, weight, starts, count, at), emit

    return accumulate


# Three rows of 16 fill the vector registers of AVX2.
_add_16, _add_4, _add_1 = (accumulator(3, lanes) for lanes in (16, 4, 1))


@compiled
def linear(x: Any, reads: Any, weight: Any, bias: Any, out: Any) -> None:
    """A Linear step, three rows of x at a time. Skipping the terms that are zero changes no bit."""
    channels, count = x.shape[1], x.shape[0] * x.shape[1]
    source, target = x.reshape(count, -1), out.reshape(count, -1)
    groups, terms, width = weight.shape
    gains, starts, sums = np.empty((3, terms)), np.empty(terms, np.int64), np.empty((3, width))
    for n in range(0, count, 3):
        three = _u(n), _u(min(n + 1, count - 1)), _u(min(n + 2, count - 1))
        a, b, c = three
        biased = (
            1.0 * (a % _u(channels) == 0),
            1.0 * (b % _u(channels) == 0),
            1.0 * (c % _u(channels) == 0),
        )
        group = -1
        for p in range(len(reads)):
            group = group + 1 if group + 1 < groups else 0
            if width == 1:
                f, g, h = biased[0] * bias[p], biased[1] * bias[p], biased[2] * bias[p]
                for k in range(terms):
                    if reads[p, k] >= 0:
                        i, w = _u(reads[p, k]), weight[_u(group), k, 0]
                        f, g, h = f + source[a, i] * w, g + source[b, i] * w, h + source[c, i] * w
                target[a, p], target[b, p], target[c, p] = f, g, h
                continue
            found, first = _u(0), _u(p * width)
            for k in range(terms):
                if reads[p, k] >= 0:
                    i = _u(reads[p, k])
                    f, g, h = source[a, i], source[b, i], source[c, i]
                    gains[0, found], gains[1, found], gains[2, found] = f, g, h
                    starts[found] = (group * terms + k) * width
                    found += _u(abs(f) + abs(g) + abs(h) != 0)
            for r in range(3):
                for j in range(_u(width)):
                    sums[r, j] = biased[r] * bias[first + j]
            for at in range(0, width & -16, 16):
                _add_16(sums, gains, weight, starts, np.int64(found), at)
            for at in range(width & -16, width & -4, 4):
                _add_4(sums, gains, weight, starts, np.int64(found), at)
            for at in range(width & -4, width):
                _add_1(sums, gains, weight, starts, np.int64(found), at)
            for r in range(3):
                for j in range(_u(width)):
                    target[three[r], first + j] = sums[r, j]


@inner
def _pieces(z: Any, function: Any, slope: Any, intercept: Any) -> None:
    breakpoints, slopes, intercepts = function
    for j in range(len(slope)):
        slope[j], intercept[j] = slopes[0, j], intercepts[0, j]
    for b in range(len(breakpoints)):
        for j in range(len(slope)):
            beyond = z[j] > breakpoints[b, j]
            s, c, old_s, old_c = slopes[b + 1, j], intercepts[b + 1, j], slope[j], intercept[j]
            slope[j], intercept[j] = s if beyond else old_s, c if beyond else old_c


@compiled
def bend(z: Any, rows: Any, function: Any, places: Any, out: Any) -> None:
    """A Bend of the first columns of z[rows].

    If there are places, the channels are affine maps, (1, x, y), and each row's pieces are
    those that hold at its place.
    """
    channels, size = out.shape[1:]
    slope, intercept, here = np.empty(size), np.empty(size), np.empty(size)
    for n in range(len(rows)):
        row = _u(rows[n])
        for j in range(size):
            here[j] = z[row, 0, j]
        for axis in range(places.shape[1]):
            for j in range(size):
                here[j] += places[n, axis] * z[row, axis + 1, j]
        _pieces(here, function, slope, intercept)
        for j in range(size):
            out[n, 0, j] = slope[j] * z[row, 0, j] + intercept[j]
        for c in range(1, channels):
            for j in range(size):
                out[n, c, j] = slope[j] * z[row, c, j]


@compiled
def add_errors(values: Any, of: tuple[int, int], relative: float, floor: Any, phases: Any) -> None:
    """Add to the last two channels an error in proportion to the channels `of`, plus a floor."""
    channels, size = values.shape[1:]
    for n in range(len(values)):
        for j in range(size):
            error = relative * max(abs(values[n, of[0], j]), abs(values[n, of[1], j])) + floor[j]
            values[n, channels - 2, j] += error * phases[0, j]
            values[n, channels - 1, j] += error * phases[1, j]
