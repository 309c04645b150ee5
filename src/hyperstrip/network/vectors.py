"""A few rows times a matrix, in the processor's vector registers."""

from typing import Any

import torch
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from hyperstrip.support.arrays import Floats

LANES = 8


def aligned(*shape: int) -> Floats:
    """An empty array that starts on a cache line, as torch's do and numpy's need not."""
    return torch.empty(shape, dtype=torch.float64).numpy()


def in_panels(weight: Floats) -> Floats:
    """(groups, terms, width) as (groups, panels, terms, LANES), to be read from start to end."""
    groups, terms, width = weight.shape
    whole, rest = divmod(width, LANES)
    panels = aligned(groups, whole + bool(rest), terms, LANES)
    panels[:, :whole] = (
        weight[..., : width - rest].reshape(groups, terms, whole, LANES).swapaxes(1, 2)
    )
    if rest:
        panels[:, -1, :, :rest], panels[:, -1, :, rest:] = weight[..., -rest:], 0
    return panels


def multiplier(rows: int) -> Any:
    """sums[r, at:][:LANES] += gains[r, columns[j]] * panel[live[j]], for each j below count.

    `where` is (count, the panel's start in the flat weights, at). Written as a loop, numba would
    store the sums to memory after every term.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        sums, gains, columns, weights, live = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:5], values, strict=False)
        )
        count, start, at = cgutils.unpack_tuple(builder, values[5])
        vector = ir.VectorType(ir.DoubleType(), LANES)
        fused = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{LANES}f64"
        )

        def entry(array: Any, row: int, column: Any) -> Any:
            first = builder.mul(builder.extract_value(array.shape, 1), column.type(row))
            return builder.gep(array.data, [builder.add(first, column)])

        panel = builder.bitcast(builder.gep(weights.data, [start]), vector.as_pointer())
        places = [builder.bitcast(entry(sums, r, at), vector.as_pointer()) for r in range(rows)]
        held = [cgutils.alloca_once_value(builder, builder.load(p, align=8)) for p in places]
        everywhere = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        with cgutils.for_range(builder, count) as loop:
            k, column = (builder.load(builder.gep(a.data, [loop.index])) for a in (live, columns))
            factors = builder.load(builder.gep(panel, [k]), align=8)
            for row, total in enumerate(held):
                gain = builder.load(entry(gains, row, column))
                gain = builder.insert_element(vector(ir.Undefined), gain, ir.IntType(32)(0))
                gain = builder.shuffle_vector(gain, gain, everywhere)
                builder.store(builder.call(fused, [gain, factors, builder.load(total)]), total)
        for place, total in zip(places, held, strict=True):
            builder.store(builder.load(total), place, align=8)

    @intrinsic
    def multiply(
        _: Any, sums: Any, gains: Any, columns: Any, weights: Any, live: Any, where: Any
    ) -> Any:
        return types.void(sums, gains, columns, weights, live, types.UniTuple(types.int64, 3)), emit

    return multiply
