"""Which torch functions a network may apply to its input, by name."""

import math
from collections.abc import Callable
from typing import Any

from hyperstrip.geometry.network import Piecewise

#: They return their input, in evaluation mode and in float64.
UNCHANGED = {
    *("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"),
    *("to", "type", "type_as", "float", "double", "half", "bfloat16", "cpu", "cuda"),
    *("detach", "data", "requires_grad"),
}
#: They ask about a tensor's layout, not about its values.
QUESTIONS = {
    *("shape", "size", "dim", "ndim", "numel", "len", "dtype", "device", "layout", "stride"),
    *("is_cuda", "is_contiguous", "is_floating_point", "is_nested"),
    *("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "new_tensor"),
}
#: They keep every value, so they may follow a final softmax.
RESHAPES = {
    *("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze"),
    *("contiguous", "clone"),
}
#: Affine in all of their tensor arguments together.
AFFINE = RESHAPES | {
    *("add", "radd", "sub", "rsub", "subtract", "neg", "negative", "sum", "mean"),
    *("permute", "transpose", "t", "T", "mT", "movedim", "flip", "expand", "repeat"),
    *("cat", "concat", "concatenate", "stack", "pad", "narrow", "select"),
    *("split", "chunk", "unbind"),
    *(f"{kind}_pool{n}d" for kind in ("avg", "adaptive_avg") for n in (1, 2, 3)),
}
#: Affine in their first argument, if the others are constants.
AFFINE_IN_FIRST = {
    "div",
    "truediv",
    "divide",
    "true_divide",
    "getitem",
    "index_select",
    "batch_norm",
}
#: Affine in any one argument, if the others are constants.
PRODUCTS = {
    *("mul", "rmul", "multiply", "linear", "matmul", "rmatmul", "mm", "mv", "addmm", "einsum"),
    *(f"{kind}{n}d" for kind in ("conv", "conv_transpose") for n in (1, 2, 3)),
}
#: They keep the order of the outputs, so they can be left off at the end.
SQUASHES = {"softmax", "log_softmax", "sigmoid", "log_sigmoid"}
#: The lower or the higher of two lines.
ENVELOPES = {"minimum": min, "min": min, "maximum": max, "max": max}


def _leaky(slope: float) -> Piecewise:
    return Piecewise((0.0,), (float(slope), 1.0), (0.0, 0.0))


def _clamp(min: Any = None, max: Any = None) -> Piecewise:
    low, high = -math.inf if min is None else float(min), math.inf if max is None else float(max)
    if not low < high:
        raise ValueError(f"its limits {low} and {high} enclose nothing")
    pieces = [(0.0, low)] * (low > -math.inf) + [(1.0, 0.0)] + [(0.0, high)] * (high < math.inf)
    slopes, intercepts = zip(*pieces, strict=True)
    return Piecewise(tuple(filter(math.isfinite, (low, high))), slopes, intercepts)


def _prelu(weight: Any) -> Piecewise:
    if len(weight.unique()) > 1:
        raise ValueError("its slopes differ between channels")
    return _leaky(weight.flatten()[0])


def envelope(pick: Callable[..., float], slope: float, intercept: float) -> Piecewise:
    """min or max of z and slope * z + intercept; Cone is min(z, 2 - z)."""
    if slope == 1:
        return Piecewise((), (1.0,), (pick(0.0, intercept),))
    steep, shallow = sorted([(1.0, 0.0), (slope, intercept)], reverse=True)
    slopes, intercepts = zip(*((steep, shallow) if pick is min else (shallow, steep)), strict=True)
    return Piecewise((intercept / (1 - slope),), slopes, intercepts)


#: Each takes the torch function's arguments after the input.
ACTIVATIONS: dict[str, Callable[..., Piecewise]] = {
    "relu": lambda: _leaky(0),
    "leaky_relu": lambda negative_slope=0.01: _leaky(negative_slope),
    "prelu": _prelu,
    "abs": lambda: _leaky(-1),
    "absolute": lambda: _leaky(-1),
    "hardtanh": lambda min_val=-1, max_val=1: _clamp(min_val, max_val),
    "relu6": lambda: _clamp(0, 6),
    "clamp": _clamp,
    "clip": _clamp,
    "clamp_min": lambda min: _clamp(min=min),
    "clamp_max": lambda max: _clamp(max=max),
}
