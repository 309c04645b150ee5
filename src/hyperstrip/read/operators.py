"""The ATen operators that are piecewise affine, each with the arguments for which it is.

Every spelling in torch ends in one of these. Its translation gets the operator's own arguments,
with terms in place of each tensor that depends on the input, and returns the terms of its result.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from hyperstrip.read import terms, windows
from hyperstrip.read.builder import Builder
from hyperstrip.read.terms import Terms, Unsupported, is_live
from hyperstrip.support.arrays import Floats


@dataclass(frozen=True)
class Call:
    graph: Builder
    function: Callable[..., Any]
    name: str
    shape: tuple[int, ...]  # of the first result


Translation = Callable[..., Terms]
_DIMENSIONS = ("1d", "2d", "3d")
_LONGEST_SORT = 64

#: They keep the order of the scores, so they can be left off at the end.
SQUASHES = {
    "_softmax": "softmax",
    "_log_softmax": "log_softmax",
    "sigmoid": "sigmoid",
    "tanh": "tanh",
    "log_sigmoid_forward": "log_sigmoid",
    "log": "log",  # only of a probability
}
#: Their result is the same for every finite input.
SHAPED = {
    *("isnan", "isinf"),
    *(f"{kind}_like" for kind in ("zeros", "ones", "full", "empty")),
    *(f"new_{kind}" for kind in ("zeros", "ones", "full", "empty", "empty_strided")),
}
_CURVED = {
    *("gelu", "silu", "mish", "elu", "celu", "softplus", "hardswish", "glu", "erf"),
    *("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "reciprocal", "sin", "cos", "logsumexp"),
    *("native_layer_norm", "native_group_norm", "var", "std", "prod"),
}
_JUMPS = {
    *("gt", "ge", "lt", "le", "eq", "ne", "sign", "sgn", "heaviside", "hardshrink", "argmax"),
    *("round", "floor", "ceil", "trunc", "frac", "floor_divide", "remainder", "fmod", "argmin"),
}


def why_not(name: str) -> str:
    """The refusal of an operator that has no translation."""
    shown = name.removeprefix("native_").strip("_")
    if name in _CURVED:
        return f"applies {shown}, which is not piecewise linear"
    if name in _JUMPS:
        return f"applies {shown}, which jumps. If the result does not, write it with relu or clamp"
    return f"applies {shown}, which is not a supported piecewise-linear step"


def _constant(value: Any, what: str) -> Floats:
    if is_live(value):
        raise Unsupported(f"{what} that depends on the input, which is not piecewise linear")
    return np.asarray(value, np.float64)


def _moving(*data: int, fill: int | None = None) -> Translation:
    """For an operator that only moves the entries of the arguments at these positions.

    It runs on the entries' numbers, in which 0 stands for zero. `fill` is where a scalar may be.
    """

    def translation(call: Call, *args: Any, **kwargs: Any) -> Terms:
        table = [terms.of([0])]

        def numbered(value: Any, moved: bool) -> Any:
            if isinstance(value, list | tuple):
                return [numbered(entry, moved) for entry in value]
            if not moved:
                if is_live(value):
                    raise Unsupported(f"applies {call.name} at places that depend on the input")
                return value
            first, entries = sum(map(len, table)), terms.of(value)
            table.append(entries.ravel())
            if isinstance(value, int | float):
                return first
            return torch.arange(first, first + entries.size).double().view(entries.shape)

        if kwargs or (call.name == "index_put" and any(args[3:])):
            raise Unsupported(f"applies {call.name} with options that are not supported")
        numbers = call.function(*(numbered(a, i in (*data, fill)) for i, a in enumerate(args)))
        return np.concatenate(table)[numbers.long().numpy()]

    return translation


def _add(call: Call, a: Any, b: Any, alpha: float = 1) -> Terms:
    if not is_live(b):
        return terms.shifted(a, alpha * np.asarray(b, np.float64))
    return call.graph.add(terms.of(a), terms.scaled(b, alpha))


def _multiply(call: Call, a: Any, b: Any) -> Terms:
    a, b = (a, b) if is_live(a) else (b, a)
    return terms.scaled(a, _constant(b, "multiplies by a factor"))


def _divide(call: Call, a: Any, b: Any, rounding_mode: str | None = None) -> Terms:
    if rounding_mode:
        raise Unsupported(f"applies div with rounding_mode={rounding_mode!r}, which jumps")
    return terms.scaled(a, 1 / _constant(b, "divides by a value"))


def _power(call: Call, x: Any, exponent: Any) -> Terms:
    if (_constant(exponent, "has an exponent") != 1).any():
        raise Unsupported("applies a power other than 1, which is not piecewise linear")
    return x


def _batch_norm(
    call: Call,
    x: Terms,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    *rest: Any,
) -> Terms:
    if training:
        raise Unsupported("normalises by its input's own statistics, which is not piecewise linear")
    weight, bias, mean, variance = (
        _constant(default if value is None else value, "has a coefficient").reshape(
            -1, *[1] * (x.ndim - 2)
        )
        for value, default in ((weight, 1), (bias, 0), (mean, 0), (variance, 1))
    )
    centred = terms.shifted(x, -mean)
    return terms.shifted(terms.scaled(centred, weight / np.sqrt(variance + rest[-1])), bias)


def _matmul(call: Call, a: Any, b: Any) -> Terms:
    """Vectors, matrices, or batches of matrices."""
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    a, b = (a, b) if a.ndim == 3 else (a[None], b[None])
    if not is_live(a):
        return _matmul(call, b.mT, a.mT).mT
    groups, rows, count = a.shape
    weight = _constant(b, "multiplies by a matrix")
    result = call.graph.product(a.swapaxes(0, 1), np.arange(a.size).reshape(-1, count), weight)
    return result.reshape(rows, groups, -1).swapaxes(0, 1)


def _add_product(call: Call, c: Any, a: Any, b: Any, beta: float = 1, alpha: float = 1) -> Terms:
    product = _matmul(call, a, b).reshape(call.shape) if is_live(a) or is_live(b) else a @ b
    product = product if alpha == 1 else terms.scaled(terms.of(product), alpha)
    return _add(call, terms.of(product), c, beta) if beta else terms.of(product)


def _convolution(call: Call, x: Any, weight: Any, bias: Any, *settings: Any) -> Terms:
    stride, padding, dilation, transposed, _, groups = settings
    kernels = _constant(weight, "convolves with a kernel")
    taps = kernels.shape[2:]
    kernels = kernels.reshape(groups, -1, *kernels.shape[1:])
    axes = windows.sliding(
        x.shape[2:], call.shape[2:], taps, stride, padding, dilation, transposed=transposed
    )
    kernels = kernels if transposed else kernels.swapaxes(1, 2)
    result = windows.convolve(call.graph, terms.of(x), kernels, axes)
    return result if bias is None else _add(call, result, bias.reshape(-1, *[1] * len(taps)))


def _to_last(x: Terms, dim: int | Sequence[int] | None) -> Terms:
    """x with these axes, or all of them, as one last axis."""
    axes = [dim] if isinstance(dim, int) else dim
    if not axes or not x.ndim:
        return x.ravel()
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    return moved.reshape(*moved.shape[: -len(axes)], -1)


def _sum(call: Call, x: Terms, dim: Any = None, keepdim: bool = False) -> Terms:
    parts = _to_last(x, dim)
    total = call.graph.total(parts)
    return terms.scaled(total, 1 / parts.shape[-1]) if call.name == "mean" else total


def _cumulative_sum(call: Call, x: Terms, dim: int) -> Terms:
    parts = _to_last(x, dim)
    return np.moveaxis(windows.resample(call.graph, parts, [np.tri(parts.shape[-1])]), -1, dim)


def _extreme(sign: int, pick: Translation) -> Translation:
    """For maxima or, with a sign of -1, for minima."""

    def translation(call: Call, *args: Any) -> Terms:
        signed = (terms.scaled(terms.of(a), sign) if _is_array(a) else a for a in args)
        return terms.scaled(pick(call, *signed), sign)

    return translation


def _is_array(value: Any) -> bool:
    return is_live(value) or isinstance(value, torch.Tensor)


def _maximum(call: Call, x: Terms, other: Any = None, keepdim: bool = False) -> Terms:
    if is_live(other):
        return call.graph.maximum(x, other)
    return call.graph.largest(_to_last(x, other))


def _sort(call: Call, x: Terms, dim: int = -1, descending: bool = False, **_: Any) -> Terms:
    """By rounds of swaps between neighbours, which suits the small groups of GroupSort."""
    parts = np.moveaxis(x, dim, -1).copy()
    if (size := parts.shape[-1]) > _LONGEST_SORT:
        raise Unsupported(
            f"sorts {size} values at a time, and at most {_LONGEST_SORT} can be mapped"
        )
    for turn in range(size if size > 2 else size - 1):
        low, high = parts[..., turn % 2 : size - 1 : 2], parts[..., turn % 2 + 1 :: 2]
        low[...], high[...] = _extreme(-1, _maximum)(call, low, high), _maximum(call, low, high)
    return np.moveaxis(parts[..., :: -1 if descending else 1], -1, dim)


def _norm(call: Call, x: Terms, order: float = 2, dim: Any = None, keepdim: bool = False) -> Terms:
    if order not in (1, math.inf):
        raise Unsupported(f"takes a norm of order {order}, which is not piecewise linear")
    parts = _to_last(_leaky(call, x, -1), dim)
    return call.graph.total(parts) if order == 1 else call.graph.largest(parts)


def _lerp(call: Call, start: Any, end: Any, weight: Any) -> Terms:
    share = _constant(weight, "multiplies by a factor")
    return _add(call, terms.scaled(terms.of(start), 1 - share), terms.scaled(terms.of(end), share))


def _add_multiple(call: Call, x: Any, a: Any, b: Any, value: float = 1) -> Terms:
    return _add(
        call, terms.of(x), _multiply(call, a, b) if is_live(a) or is_live(b) else a * b, value
    )


def _clamp(call: Call, x: Any, low: Any = None, high: Any = None) -> Terms:
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    if not is_live(low) and not is_live(high):
        low, high = np.asarray(low, np.float64), np.asarray(high, np.float64)
        if (low < high).all() and np.isfinite(high - low).all():
            z = np.broadcast_to(x, call.shape)
            return call.graph.bend(z, [low, high], [0, 1, 0], [low, 0, high])
    raised = call.graph.maximum(terms.of(x), terms.of(low))
    return _extreme(-1, _maximum)(call, raised, terms.of(high))


def _leaky(call: Call, x: Any, slope: Any = 0.01) -> Terms:
    return call.graph.bend(x, [0], [_constant(slope, "has a slope"), 1], [0, 0])


def _threshold(call: Call, x: Terms, threshold: float, value: float) -> Terms:
    if value != threshold:
        raise Unsupported("applies a threshold that differs from its value, so it jumps")
    return _clamp(call, x, threshold)


def _random_leaky(call: Call, x: Terms, _: Any, *settings: Any) -> Terms:
    lower, upper, training = (*settings, *(1 / 8, 1 / 3, False)[len(settings) :])[:3]
    if training:
        raise Unsupported("draws random slopes")
    return _leaky(call, x, (lower + upper) / 2)


def _axes_of(call: Call) -> int:
    return next(axes for axes, name in enumerate(_DIMENSIONS, 1) if name in call.name)


def _max_pool(
    call: Call,
    x: Terms,
    kernel: list[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,  # the result's shape holds it already
) -> Terms:
    sizes = x.shape[-_axes_of(call) :], call.shape[-_axes_of(call) :]
    if "adaptive" in call.name:
        return windows.max_pool(call.graph, x, windows.adaptive(*sizes))
    axes = windows.sliding(*sizes, kernel, stride or kernel, padding, dilation)
    return windows.max_pool(call.graph, x, axes)


def _resample(call: Call, x: Terms, *settings: Any) -> Terms:
    def apply(batch: Floats) -> Floats:
        return call.function(torch.from_numpy(batch[:, None]), *settings)[:, 0].numpy()

    return windows.resample(call.graph, x, windows.axis_matrices(apply, x.shape[-_axes_of(call) :]))


_AFFINE: dict[tuple[str, ...], Translation] = {
    ("clone", "_to_copy", "lift_fresh_copy"): lambda call, x, **_: x,
    ("copy", "fill"): lambda call, _, source, *__: terms.of(source),
    ("zero",): lambda call, _: terms.of(0),
    (
        *("cat", "stack", "index", "_unsafe_index", "index_select", "gather", "take", "flip"),
        *("roll", "repeat", "tril", "triu", "diag_embed", "im2col", "channel_shuffle"),
        *("pixel_shuffle", "pixel_unshuffle"),
        *(f"{kind}_pad{n}" for kind in ("reflection", "replication") for n in _DIMENSIONS),
    ): _moving(0),
    ("constant_pad_nd", "masked_fill"): _moving(0, fill=2),
    ("slice_scatter", "select_scatter"): _moving(0, 1),
    ("index_put",): _moving(0, 2),
    ("index_copy", "index_fill", "scatter"): _moving(0, 3),
    ("where",): _moving(1, 2),
    ("add",): _add,
    ("sub",): lambda call, a, b, alpha=1: _add(call, a, b, -alpha),
    ("rsub",): lambda call, a, b, alpha=1: _add(call, terms.of(b), a, -alpha),
    ("neg",): lambda call, x: terms.scaled(x, -1),
    ("mul",): _multiply,
    ("div",): _divide,
    ("pow",): _power,
    ("lerp",): _lerp,
    ("addcmul",): _add_multiple,
    ("native_batch_norm",): _batch_norm,
    ("_native_batch_norm_legit_no_training",): (
        lambda call, *args: _batch_norm(call, *args[:5], False, *args[5:])
    ),
    ("mm", "bmm", "mv", "dot"): _matmul,
    ("addmm", "addmv", "baddbmm"): _add_product,
    ("convolution",): _convolution,
    ("sum", "mean"): _sum,
    ("cumsum",): _cumulative_sum,
    (
        *(f"{kind}_pool{n}" for kind in ("avg", "_adaptive_avg") for n in _DIMENSIONS),
        *(
            f"{kind}{n}"
            for kind in ("upsample_nearest", "_upsample_nearest_exact")
            for n in _DIMENSIONS
        ),
        *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
        *("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa", "adaptive_avg_pool3d"),
    ): _resample,
}
_BENDING: dict[tuple[str, ...], Translation] = {
    ("sort",): _sort,
    ("linalg_vector_norm",): _norm,
    ("max", "amax", "maximum", "fmax"): _extreme(1, _maximum),
    ("min", "amin", "minimum", "fmin"): _extreme(-1, _maximum),
    (
        *(f"max_pool{n}_with_indices" for n in _DIMENSIONS),
        *(f"adaptive_max_pool{n}" for n in _DIMENSIONS),
    ): _max_pool,
    ("relu",): lambda call, x: _leaky(call, x, 0),
    ("abs",): lambda call, x: _leaky(call, x, -1),
    ("leaky_relu", "_prelu_kernel"): _leaky,
    ("rrelu_with_noise",): _random_leaky,
    ("clamp", "clamp_min"): _clamp,
    ("clamp_max",): lambda call, x, high: _clamp(call, x, None, high),
    ("hardtanh",): lambda call, x, low=-1, high=1: _clamp(call, x, low, high),
    ("threshold",): _threshold,
    ("hardsigmoid",): lambda call, x: terms.scaled(_clamp(call, terms.shifted(x, 3), 0, 6), 1 / 6),
    ("softshrink",): lambda call, x, gap=0.5: call.graph.bend(
        x, [-gap, gap], [1, 0, 1], [gap, 0, -gap]
    ),
}
TRANSLATIONS = {
    name: translation for names, translation in (_AFFINE | _BENDING).items() for name in names
}
BENDS = {name for names in _BENDING for name in names}
