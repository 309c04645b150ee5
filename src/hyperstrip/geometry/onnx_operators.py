"""ONNX operators as torch calls. Inputs are positional, and attributes keep ONNX's names."""

import functools
import math
from collections.abc import Callable
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.nn import functional


def _ints(values: Any) -> list[int]:
    """Later opsets pass as an input tensor what earlier ones pass as an attribute."""
    return values.flatten().tolist() if isinstance(values, Tensor) else list(values)


def _gemm(a: Tensor, b: Tensor, c: Tensor | None = None, **options: Any) -> Tensor:
    product = (a.t() if options.get("transA") else a) @ (b.t() if options.get("transB") else b)
    return options.get("alpha", 1) * product + (0 if c is None else options.get("beta", 1) * c)


def _pad(x: Tensor, pads: Any, value: Any = None, mode: str = "constant") -> Tensor:
    """pads lists the starts and then the ends, of the last axes."""
    pads = _ints(pads)
    half = len(pads) // 2
    pairs = [n for axis in reversed(range(half)) for n in (pads[axis], pads[half + axis])]
    if mode == "constant":
        return functional.pad(x, pairs, value=0.0 if value is None else float(value))
    torch_mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return functional.pad(x, pairs[: 2 * (x.dim() - 2)], mode=torch_mode)


def _window_pads(x: Tensor, kernel: list[int], options: dict[str, Any]) -> list[int]:
    auto, ones = options.get("auto_pad", "NOTSET"), [1] * len(kernel)
    if not auto.startswith("SAME"):
        return options.get("pads", [0] * 2 * len(kernel))
    axes = x.shape[2:], kernel, options.get("strides", ones), options.get("dilations", ones)
    totals = [
        max(0, (math.ceil(size / stride) - 1) * stride + (k - 1) * dilation + 1 - size)
        for size, k, stride, dilation in zip(*axes, strict=True)
    ]
    small, large = [t // 2 for t in totals], [t - t // 2 for t in totals]
    return small + large if auto == "SAME_UPPER" else large + small


def _conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, **options: Any) -> Tensor:
    padded = _pad(x, _window_pads(x, list(weight.shape[2:]), options))
    strides, dilations = options.get("strides", 1), options.get("dilations", 1)
    convolve = getattr(functional, f"conv{x.dim() - 2}d")
    return convolve(padded, weight, bias, strides, 0, dilations, options.get("group", 1))


def _average_pool(x: Tensor, kernel_shape: list[int], **options: Any) -> Tensor:
    if set(options.get("dilations", [1])) != {1}:
        raise NotImplementedError("dilations")
    pads, pool = _window_pads(x, kernel_shape, options), f"avg_pool{x.dim() - 2}d"

    def average(values: Tensor) -> Tensor:
        strides, ceil = options.get("strides", 1), bool(options.get("ceil_mode"))
        return getattr(functional, pool)(_pad(values, pads), kernel_shape, strides, 0, ceil)

    return (
        average(x) if options.get("count_include_pad") else average(x) / average(torch.ones_like(x))
    )


def _batch_norm(x: Tensor, *statistics: Tensor, epsilon: float = 1e-5, **options: Any) -> Tensor:
    if options.get("training_mode"):
        raise NotImplementedError("it was exported in training mode")
    scale, bias, mean, variance = statistics
    return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    return x.reshape([n if n or allowzero else x.shape[i] for i, n in enumerate(_ints(shape))])


def _unsqueeze(x: Tensor, axes: Any) -> Tensor:
    rank = x.dim() + len(_ints(axes))
    return functools.reduce(torch.unsqueeze, sorted(axis % rank for axis in _ints(axes)), x)


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts, ends = _ints(starts), _ints(ends)
    axes = range(len(starts)) if axes is None else _ints(axes)
    steps = [1] * len(starts) if steps is None else _ints(steps)
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        x = x.index_select(
            axis, torch.tensor(range(x.shape[axis])[slice(*bounds)], dtype=torch.long)
        )
    return x


def _reduce(method: str) -> Callable[..., Tensor]:
    def run(
        x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        dims = [] if axes is None else _ints(axes)
        return x if noop_with_empty_axes and not dims else getattr(x, method)(dims, bool(keepdims))

    return run


def _softmax(method: str) -> Callable[..., Tensor]:
    def run(x: Tensor, axis: int = -1, flatten_from: int | None = None) -> Tensor:
        rows = x if flatten_from is None else x.flatten(flatten_from)
        return getattr(rows, method)(axis).reshape(x.shape)

    return run


def _cast(x: Tensor, to: int, **_: Any) -> Tensor:
    kind = onnx.helper.tensor_dtype_to_np_dtype(to).kind
    return x.to(torch.int64 if kind in "iub" else torch.float64)


def _constant(**value: Any) -> Tensor:
    (content,) = value.values()
    return torch.as_tensor(content)


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "CastLike": lambda x, like, **_: x.to(like.dtype),
    "Clip": lambda x, min=None, max=None: x.clamp(min, max),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Constant": _constant,
    "ConstantOfShape": lambda shape, value=None: (
        (torch.zeros(1) if value is None else value).reshape(()).expand(_ints(shape))
    ),
    "Conv": _conv,
    "Div": lambda a, b: a / b if a.is_floating_point() else a.div(b, rounding_mode="trunc"),
    "Dropout": lambda x, *_, **__: x,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, tuple(_ints(shape)))),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gather": lambda x, indices, axis=0: x[(slice(None),) * (axis % x.dim()) + (indices,)],
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.dim())), keepdim=True),
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "LogSoftmax": _softmax("log_softmax"),
    "MatMul": torch.matmul,
    "Max": torch.maximum,
    "Min": torch.minimum,
    "Mul": torch.mul,
    "Neg": torch.neg,
    "PRelu": lambda x, slope: functional.prelu(x, slope.flatten()),
    "Pad": _pad,
    "ReduceMean": _reduce("mean"),
    "ReduceSum": _reduce("sum"),
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end]),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": _softmax("softmax"),
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(_ints(axes)),
    "Sub": torch.sub,
    "Transpose": lambda x, perm=None: x.permute(perm or list(reversed(range(x.dim())))),
    "Unsqueeze": _unsqueeze,
}
