"""A few rows times a matrix, in the processor's vector registers."""

from typing import Any

from llvmlite import ir
from numba import njit
from numba.core import cgutils, types
from numba.extending import intrinsic


def _accumulator(rows: int, lanes: int) -> Any:
    """sums[r, at:][:lanes] += gains[r, columns[j]] * matrix[live[j], at:][:lanes], for j < count.

    The matrix starts at weight.flat[block], and is `width` wide. It returns `lanes`.
    Written as a loop, numba would store the sums to memory after every term.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums, gains, columns, weight, live = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:5], values, strict=False)
        )
        count, block, width, at = cgutils.unpack_tuple(builder, values[5])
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
            k = builder.load(builder.gep(live.data, [loop.index]))
            column = builder.load(builder.gep(columns.data, [loop.index]))
            start = builder.add(builder.mul(k, width), builder.add(block, at))
            source = builder.bitcast(builder.gep(weight.data, [start]), vector.as_pointer())
            weights = builder.load(source, align=8)
            for row, total in enumerate(held):
                gain = builder.load(entry(gains, row, column))
                gain = builder.insert_element(vector(ir.Undefined), gain, ir.IntType(32)(0))
                gain = builder.shuffle_vector(gain, gain, everywhere)
                builder.store(builder.call(fused, [gain, weights, builder.load(total)]), total)
        for place, total in zip(places, held, strict=True):
            builder.store(builder.load(total), place, align=8)
        return at.type(lanes)

    @intrinsic
    def accumulate(
        _: Any, sums: Any, gains: Any, columns: Any, weight: Any, live: Any, where: Any
    ) -> Any:
        return types.int64(sums, gains, columns, weight, live, types.UniTuple(types.int64, 4)), emit

    return accumulate


def multiplier(rows: int) -> Any:
    """The same for the whole width, with the widest vectors that fit."""
    add_8, add_4, add_3, add_1 = (_accumulator(rows, lanes) for lanes in (8, 4, 3, 1))

    @njit(inline="always")
    def multiply(sums: Any, gains: Any, columns: Any, weight: Any, live: Any, where: Any) -> None:
        (count, block, width), at = where, 0
        while at < width:
            if width - at >= 8:
                at += add_8(sums, gains, columns, weight, live, (count, block, width, at))
            elif width - at >= 4:
                at += add_4(sums, gains, columns, weight, live, (count, block, width, at))
            elif width - at == 3:
                at += add_3(sums, gains, columns, weight, live, (count, block, width, at))
            else:
                at += add_1(sums, gains, columns, weight, live, (count, block, width, at))

    return multiply
