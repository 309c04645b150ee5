"""A few rows times a matrix, in the processor's vector registers."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from hyperstrip.support.arrays import Floats

LANES = 8
#: The terms that `pull_back` takes at once. More sums would spill out of the registers of AVX2.
PULLED = 6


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


_VECTOR, _PICKS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(ir.IntType(32), LANES)


def _arrays(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """All the arguments but the last."""
    pairs = zip(signature.args[:-1], values, strict=False)
    return [context.make_array(kind)(context, builder, value) for kind, value in pairs]


def _vector_at(builder: Any, array: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(array.data, [index]), _VECTOR.as_pointer())


def _entry(builder: Any, array: Any, index: Any) -> Any:
    return builder.load(builder.gep(array.data, [index]))


def _spread(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _PICKS(None))


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, vectors)


def _add_products(
    builder: Any, places: list[Any], count: Any, terms: Any, apart: bool = False
) -> None:
    """Add to each place `count` products. terms(j) gives a scalar and a vector for each.

    Written as a loop, numba would store the sums to memory after every term. With `apart`, each
    sum is added to its place at the end, so two places may be one.
    """
    firsts = [_VECTOR(None) if apart else builder.load(p, align=8) for p in places]
    held = [cgutils.alloca_once_value(builder, first) for first in firsts]
    with cgutils.for_range(builder, count) as loop:
        for total, (scalar, vector) in zip(held, terms(loop.index), strict=True):
            gain = _spread(builder, scalar)
            builder.store(_call(builder, "fmuladd", gain, vector, builder.load(total)), total)
    for place, total in zip(places, held, strict=True):
        result = builder.load(total)
        result = builder.fadd(result, builder.load(place, align=8)) if apart else result
        builder.store(result, place, align=8)


def _intrinsic(emit: Any) -> Any:
    @intrinsic
    def call(_: Any, sums: Any, gains: Any, picks: Any, weights: Any, live: Any, where: Any) -> Any:
        return types.void(sums, gains, picks, weights, live, types.UniTuple(types.int64, 3)), emit

    return call


def multiplier(rows: Sequence[int], signed: int | None = None) -> Any:
    """sums[r, at:][:LANES] += gains[r, picks[j]] * panel[live[j]], for each j below count.

    r is each of `rows`. `where` is (count, the panel's start in the flat weights, at). With
    `signed`, gains is indexed the other way round, and only the rows below it take the weights'
    signs.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        sums, gains, picks, weights, live = _arrays(context, builder, signature, values)
        count, start, at = cgutils.unpack_tuple(builder, values[-1])

        def place(array: Any, row: Any, column: Any) -> Any:
            return builder.add(builder.mul(builder.extract_value(array.shape, 1), row), column)

        def terms(j: Any) -> Iterator[tuple[Any, Any]]:
            panel, pick = _vector_at(builder, weights, start), _entry(builder, picks, j)
            factors = builder.load(builder.gep(panel, [_entry(builder, live, j)]), align=8)
            sizes = _call(builder, "fabs", factors)
            for row in rows:
                indices = (at.type(row), pick) if signed is None else (pick, at.type(row))
                gain = _entry(builder, gains, place(gains, *indices))
                yield gain, factors if signed is None or row < signed else sizes

        places = [_vector_at(builder, sums, place(sums, at.type(r), at)) for r in rows]
        _add_products(builder, places, count, terms)

    return _intrinsic(emit)


def _emit_backward(context: Any, builder: Any, signature: Any, values: Any) -> None:
    pulls, slots, turns, weights, live = _arrays(context, builder, signature, values)
    count, start, first = cgutils.unpack_tuple(builder, values[-1])
    lanes, rows = count.type(LANES), [builder.add(first, first.type(r)) for r in range(PULLED)]
    columns = [builder.add(start, builder.mul(_entry(builder, turns, r), lanes)) for r in rows]

    def terms(j: Any) -> Iterator[tuple[Any, Any]]:
        at = builder.add(j, j)
        slot, offset = _entry(builder, live, at), _entry(builder, live, builder.add(at, j.type(1)))
        pull = builder.load(_vector_at(builder, pulls, builder.mul(slot, lanes)), align=8)
        for column in columns:
            yield _entry(builder, weights, builder.add(column, offset)), pull

    targets = [builder.mul(_entry(builder, slots, r), lanes) for r in rows]
    _add_products(
        builder, [_vector_at(builder, pulls, t) for t in targets], count, terms, apart=True
    )


#: A product's transpose, for PULLED of its terms:
#: pulls[slots[r]] += weights[start + LANES * turns[r] + live[j, 1]] * pulls[live[j, 0]], for each r
#: from first and each j below count. `where` is (count, start, first).
pull_back = _intrinsic(_emit_backward)


def row_adder(signed: int = LANES) -> Any:
    """rows[target] = keep * rows[target] + weight * rows[source], for rows of LANES entries.

    Only the first `signed` entries take the weight's sign, and `keep` is a bool. It returns whether
    any entry of the result is not zero.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = context.make_array(signature.args[0])(context, builder, values[0])
        target, source = (
            _vector_at(builder, rows, builder.mul(i, i.type(LANES))) for i in values[1:3]
        )
        weights = _spread(builder, values[3])
        picks = [lane + LANES * (lane >= signed) for lane in range(LANES)]
        weights = builder.shuffle_vector(weights, _call(builder, "fabs", weights), _PICKS(picks))
        before = builder.select(values[4], builder.load(target, align=8), _VECTOR(None))
        result = _call(builder, "fmuladd", weights, builder.load(source, align=8), before)
        builder.store(result, target, align=8)
        some = builder.bitcast(
            builder.fcmp_unordered("!=", result, _VECTOR(None)), ir.IntType(LANES)
        )
        return builder.icmp_unsigned("!=", some, some.type(0))

    @intrinsic
    def add(_: Any, rows: Any, target: Any, source: Any, weight: Any, keep: Any) -> Any:
        return types.boolean(rows, types.int64, types.int64, types.float64, types.boolean), emit

    return add
