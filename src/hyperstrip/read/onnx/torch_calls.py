"""The ONNX operators that compute, as torch calls.

Inputs are positional, and attributes keep ONNX's names. An attribute that a function does not
name is refused.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.nn import functional


def _ints(values: Any) -> list[int]:
    """Later opsets pass as an input tensor what earlier ones pass as an attribute."""
    return values.flatten().tolist() if isinstance(values, Tensor) else list(values)


def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Tensor:
    product = (a.mT if transA and a.dim() > 1 else a) @ (b.mT if transB else b)
    return alpha * product + (0 if c is None or not beta else beta * c)


def _pad(x: Tensor, pads: Sequence[int], value: float = 0) -> Tensor:
    """pads lists the starts and then the ends of the last axes; a negative one crops."""
    half = len(pads) // 2
    pairs = [n for axis in reversed(range(half)) for n in (pads[axis], pads[half + axis])]
    return functional.pad(x, pairs, value=value) if any(pairs) else x


class _Window:
    """The attributes that convolution and pooling share."""

    def __init__(
        self,
        x: Tensor,
        kernel_shape: Sequence[int],
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        pads: Sequence[int] = (),
        auto_pad: str = "NOTSET",
        ceil_mode: int = 0,
    ) -> None:
        self.kernel, self.axes, self.sizes = list(kernel_shape), len(kernel_shape), x.shape[2:]
        self.strides, self.dilations = (list(v or [1] * self.axes) for v in (strides, dilations))
        self.spans = [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]
        self.auto_pad, self.ceil_mode = auto_pad, ceil_mode
        self.given_pads = list(pads if pads and auto_pad in ("NOTSET", "") else [0] * 2 * self.axes)

    @property
    def each(self) -> list[tuple[int, int, int]]:
        return list(zip(self.sizes, self.spans, self.strides, strict=True))

    @property
    def pads(self) -> list[int]:
        if not self.auto_pad.startswith("SAME"):
            return self.given_pads
        return self.halves([max(0, (-(-n // s) - 1) * s + span - n) for n, span, s in self.each])

    def halves(self, totals: list[int]) -> list[int]:
        small, large = [t // 2 for t in totals], [t - t // 2 for t in totals]
        return small + large if self.auto_pad == "SAME_UPPER" else large + small

    @property
    def overhang(self) -> list[int]:
        """The further pads with which the last window fits exactly.

        In ceil mode it may stick out, provided that it starts before the input ends.
        """
        ends = []
        for (n, span, s), before, after in zip(
            self.each, self.pads, self.pads[self.axes :], strict=False
        ):
            room = n + before + after - span
            steps = min(-(-room // s), (n + before - 1) // s) if self.ceil_mode else room // s
            ends.append(steps * s - room)
        return [0] * self.axes + ends

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> Tensor:
        convolve = getattr(functional, f"conv{self.axes}d")
        return convolve(x, weight, bias, self.strides, 0, self.dilations, groups)


def _conv(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, group: int = 1, **options: Any
) -> Tensor:
    window = _Window(x, options.pop("kernel_shape", weight.shape[2:]), **options)
    return window.convolve(_pad(x, window.pads), weight, bias, group)


def _conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **options: Any,
) -> Tensor:
    window = _Window(x, options.pop("kernel_shape", weight.shape[2:]), **options)
    convolve = getattr(functional, f"conv_transpose{window.axes}d")
    full = convolve(x, weight, None, window.strides, 0, 0, group, window.dilations)
    full, pads = _pad(full, [0] * len(output_padding) + list(output_padding)), window.given_pads
    if output_shape or window.auto_pad.startswith("SAME"):
        wanted = output_shape[-window.axes :] or [n * s for n, _, s in window.each]
        totals = [have - size for have, size in zip(full.shape[2:], wanted, strict=True)]
        if output_shape:
            full = _pad(full, [0] * window.axes + [max(0, -total) for total in totals])
        pads = window.halves([max(0, total) for total in totals])
    result = _pad(full, [-n for n in pads])
    return result if bias is None else result + bias.view(-1, *[1] * window.axes)


def _max_pool(x: Tensor, storage_order: int = 0, **options: Any) -> Tensor:
    window = _Window(x, **options)
    padded = _pad(_pad(x, window.pads, -math.inf), window.overhang, -math.inf)
    pool = getattr(functional, f"max_pool{window.axes}d")
    return pool(padded, window.kernel, window.strides, 0, window.dilations)


def _average_pool(x: Tensor, count_include_pad: int = 0, **options: Any) -> Tensor:
    window, channels = _Window(x, **options), x.shape[1]

    def sums(values: Tensor, padding: float) -> Tensor:
        padded = _pad(_pad(values, window.pads, padding), window.overhang)
        return window.convolve(padded, x.new_ones(channels, 1, *window.kernel), None, channels)

    return sums(x, 0) / sums(torch.ones_like(x[:1]), count_include_pad)


def _batch_norm(
    x: Tensor, *statistics: Tensor, epsilon: float = 1e-5, training_mode: int = 0, **_: Any
) -> Tensor:
    if training_mode:
        raise NotImplementedError("it was exported in training mode")
    scale, bias, mean, variance = (
        s.view(*s.shape, *[1] * (x.dim() - 1 - s.dim())) for s in statistics
    )
    return (x - mean) * (scale / (variance + epsilon).sqrt()) + bias


def _reduce(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(
        x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        dims = [] if axes is None else _ints(axes)
        return x if noop_with_empty_axes and not dims else method(x, dims, bool(keepdims))

    return run


def _cumulative_sum(x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0) -> Tensor:
    along = int(axis)
    sums = x.flip(along).cumsum(along).flip(along) if reverse else x.cumsum(along)
    return sums - x if exclusive else sums


def _softmax(method: str) -> Callable[..., Tensor]:
    def run(x: Tensor, axis: int = -1, flatten_from: int | None = None) -> Tensor:
        rows = x if flatten_from is None else x.flatten(flatten_from)
        return getattr(rows, method)(axis).reshape(x.shape)

    return run


def _cast(x: Tensor, to: int, **_: Any) -> Tensor:
    name = onnx.TensorProto.DataType.Name(to)
    if name in ("FLOAT", "DOUBLE"):
        return x
    return x.to({"FLOAT16": torch.float16, "BFLOAT16": torch.bfloat16}.get(name, torch.int64))


def _dropout(x: Tensor, ratio: Any = 0.5, training: Any = False, **_: Any) -> Tensor:
    return functional.dropout(x, 0.5 if ratio is None else float(ratio), bool(training))


def _rnn(
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial: Tensor | None = None,
    *,
    hidden_size: int,
    activations: Sequence[str] = ("Tanh",),
    direction: str = "forward",
    layout: int = 0,
) -> tuple[Tensor, Tensor]:
    if {name.lower() for name in activations} != {"relu"}:
        raise NotImplementedError(f"{activations[0]} is not piecewise linear")
    if layout or (lengths is not None and (lengths != len(x)).any()):
        raise NotImplementedError("a batch-first layout, or sequences of several lengths")
    sequences, lasts = [], []
    for way in range(len(weights)):
        h = x.new_zeros(x.shape[1], hidden_size) if initial is None else initial[way]
        shift = 0 if bias is None else bias[way].view(2, -1).sum(0)
        states = {}
        for t in range(len(x))[:: -1 if way or direction == "reverse" else 1]:
            h = states[t] = (x[t] @ weights[way].t() + h @ recurrent[way].t() + shift).relu()
        sequences.append(torch.stack([states[t] for t in range(len(x))]))
        lasts.append(h)
    return torch.stack(sequences, 1), torch.stack(lasts)


def _linear_model(
    x: Tensor,
    coefficients: list[float],
    intercepts: Sequence[float] = (0,),
    post_transform: str = "NONE",
    **_: Any,
) -> Tensor:
    rows = x.view(1, -1) if x.dim() == 1 else x
    scores = rows @ x.new_tensor(coefficients).view(-1, rows.shape[1]).t() + x.new_tensor(
        intercepts
    )
    if post_transform not in ("NONE", "SOFTMAX", "LOGISTIC"):
        raise NotImplementedError(f"post_transform {post_transform}")
    if post_transform == "SOFTMAX":
        return scores.softmax(1)
    return scores.sigmoid() if post_transform == "LOGISTIC" else scores


def _normalizer(x: Tensor, norm: str = "MAX") -> Tensor:
    """For probabilities, which is the only place where a log is accepted."""
    if norm != "L1":
        raise NotImplementedError(f"the norm {norm} is not piecewise linear")
    return x.log().softmax(-1)


def _imputer(x: Tensor, replaced_value_float: float = 0, **_: Any) -> Tensor:
    """A plane holds no NaN, so there is nothing to fill in."""
    if math.isfinite(replaced_value_float):
        raise NotImplementedError(f"it replaces the value {replaced_value_float:g}, which jumps")
    return x


def _over_space(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x: method(x, list(range(2, x.dim())), True)


def _fold(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda *parts: functools.reduce(function, parts)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "CastLike": lambda x, like, **_: x.to(like.dtype),
    "Clip": lambda x, min=None, max=None: x if min is max is None else x.clamp(min, max),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "CumSum": _cumulative_sum,
    "Div": torch.div,
    "Dropout": _dropout,
    "Einsum": lambda *parts, equation: torch.einsum(equation, *parts),
    "Gemm": _gemm,
    "GlobalAveragePool": _over_space(torch.mean),
    "GlobalMaxPool": _over_space(torch.amax),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Log": torch.log,
    "LogSoftmax": _softmax("log_softmax"),
    "MatMul": torch.matmul,
    "Max": _fold(torch.maximum),
    "MaxPool": _max_pool,
    "Mean": lambda *parts: sum(parts) / len(parts),
    "Min": _fold(torch.minimum),
    "Mul": torch.mul,
    "Neg": torch.neg,
    "PRelu": lambda x, slope: functional.prelu(x.reshape(1, -1), slope.expand_as(x).flatten()).view(
        x.shape
    ),
    "Pow": torch.pow,
    "RNN": _rnn,
    "ReduceL1": lambda x, *axes, **options: _reduce(torch.sum)(x.abs(), *axes, **options),
    "ReduceMax": _reduce(torch.amax),
    "ReduceMean": _reduce(torch.mean),
    "ReduceMin": _reduce(torch.amin),
    "ReduceSum": _reduce(torch.sum),
    "Relu": torch.relu,
    "Sigmoid": torch.sigmoid,
    "Softmax": _softmax("softmax"),
    "Sub": torch.sub,
    "Sum": _fold(torch.add),
    "Tanh": torch.tanh,
    "ai.onnx.ml.Imputer": _imputer,
    "ai.onnx.ml.LinearClassifier": lambda x, **options: (None, _linear_model(x, **options)),
    "ai.onnx.ml.LinearRegressor": _linear_model,
    "ai.onnx.ml.Normalizer": _normalizer,
    "ai.onnx.ml.Scaler": lambda x, offset, scale: (x - x.new_tensor(offset)) * x.new_tensor(scale),
}

#: They only move the entries of the inputs at these positions. Onnxruntime shows where to.
MOVES: dict[str, slice] = {
    **dict.fromkeys(
        (
            *("DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND"),
            *("Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose"),
            *("Trilu", "Unsqueeze", "ai.onnx.ml.ArrayFeatureExtractor"),
        ),
        slice(1),
    ),
    **dict.fromkeys(("Pad", "ScatterElements", "ScatterND"), slice(0, 3, 2)),
    "Concat": slice(None),
    "Where": slice(1, 3),
}
#: Linear along each axis by itself. Onnxruntime shows the weights.
RESAMPLES = {"Resize", "Upsample"}
