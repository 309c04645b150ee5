"""A 3 x 3 convolution with 2 x 2 max-pooling for the CPU, whose backward pass skips zeros.

After pooling and dropout, eight in ten of the gradients that reach the convolution are exactly
zero, and with ReLU about nine. Skipping them gives the same sums several times faster.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from torch import Tensor
from torch.nn import functional

from hyperstrip.support.compiling import compiler

_ROW = 96  # three pixels of 32 channels: as many floats as stay in the vector registers


@intrinsic
def _add_rows(
    _: Any, target: Any, at: Any, source: Any, starts: Any, gains: Any, begin: Any, end: Any
) -> Any:
    """target[at:][:_ROW] += gains[j] * source[starts[j]:][:_ROW], for j from begin to end.

    Written as a loop, numba would store the sum to memory after every term.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), 16)

        def pointer(argument: int, index: Any) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, values[argument])
            return builder.gep(array.data, [index])

        def row(argument: int, index: Any) -> list[Any]:
            start = builder.bitcast(pointer(argument, index), vector.as_pointer())
            return [builder.gep(start, [cgutils.intp_t(i)]) for i in range(_ROW // 16)]

        out = row(0, values[1])
        sums = [cgutils.alloca_once_value(builder, builder.load(p, align=4)) for p in out]
        with cgutils.for_range(builder, values[6], start=values[5]) as loop:
            gain = builder.load(pointer(4, loop.index))
            gain = builder.insert_element(vector(None), gain, cgutils.int32_t(0))
            gain = builder.shuffle_vector(gain, gain, ir.VectorType(cgutils.int32_t, 16)(None))
            for total, p in zip(sums, row(2, builder.load(pointer(3, loop.index))), strict=True):
                term = builder.fmul(builder.load(p, align=4), gain, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for total, p in zip(sums, out, strict=True):
            builder.store(builder.load(total), p, align=4)

    return types.void(target, at, source, starts, gains, begin, end), emit


@compiler()
def _backward(x: Any, weight: Any, grad: Any, winner: Any, x_grad: Any, weight_grad: Any) -> None:
    """All arrays are channels-last. winner says which pixel each pooled value came from."""
    images, side, _, channels = x.shape
    filters, taps, line = len(weight), 3 * channels, side * channels
    pixels, pooled = (side - 2) ** 2, (side - 2) ** 2 // 4
    corner = np.array([(p // (side - 2) * side + p % (side - 2)) * channels for p in range(pixels)])
    grad, winner = grad.reshape(images, -1), winner.reshape(images, -1)
    # The gradients that are not zero, listed twice: for each pixel and for each filter.
    live = np.empty(pooled * filters, np.uint64)
    kernels, pixel_gains = np.empty(pixels * filters, np.int32), np.empty(pixels * filters, "f4")
    patches, filter_gains = np.empty(pooled * filters, np.int32), np.empty(pooled * filters, "f4")
    for image in range(images):
        found = 0
        for k in range(pooled * filters):  # without a branch, which would be mispredicted
            live[found] = k
            found += grad[image, k] != 0
        pixel_end, filter_end = np.arange(pixels) * filters, np.arange(filters) * pooled
        for k in live[:found]:
            g, p, f = grad[image, k], np.uint64(winner[image, k]), k & np.uint64(filters - 1)
            by_pixel, by_filter = np.uint64(pixel_end[p]), np.uint64(filter_end[f])
            kernels[by_pixel], pixel_gains[by_pixel] = np.int64(f) * 3 * taps, g
            patches[by_filter], filter_gains[by_filter] = corner[p], g
            pixel_end[p] += 1
            filter_end[f] += 1
        for dy in range(3):
            for i in range(0, taps, _ROW):
                rows, shift = weight.ravel()[dy * taps + i :], (image * side + dy) * line + i
                for p in range(pixels):
                    at, begin = shift + corner[p], p * filters
                    _add_rows(x_grad, at, rows, kernels, pixel_gains, begin, pixel_end[p])
                rows = x.ravel()[shift:]
                for f in range(filters):
                    at, begin = (3 * f + dy) * taps + i, f * pooled
                    _add_rows(weight_grad, at, rows, patches, filter_gains, begin, filter_end[f])


class ConvolveAndPool(torch.autograd.Function):
    """max_pool2d(conv2d(x, weight, bias), 2), for square x with 32 or 64 channels.

    With `key`, each window gives the value whose key is largest.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, key: Callable[[Tensor], Tensor] | None
    ) -> Tensor:
        convolved = functional.conv2d(x, weight, bias)
        ranked = key(convolved) if key else convolved
        pooled, winner = functional.max_pool2d_with_indices(ranked, [2, 2])
        if key:
            values, places = (t.permute(0, 2, 3, 1).flatten(1, 2) for t in (convolved, winner))
            pooled = values.gather(1, places).unflatten(1, pooled.shape[2:]).permute(0, 3, 1, 2)
        ctx.save_for_backward(x, weight, winner)
        return pooled

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, weight, winner, grad = (
            t.detach().permute(0, 2, 3, 1).contiguous() for t in (*ctx.saved_tensors, grad)
        )
        x_grad, weight_grad, grad = torch.empty_like(x), torch.zeros_like(weight), grad.float()
        for i in range(0, len(x), 4):  # four images in float32 stay in the cache
            part = x[i : i + 4].float()
            part_grad = torch.zeros_like(part)
            arrays = part, weight, grad[i : i + 4], winner[i : i + 4], part_grad, weight_grad
            _backward(*(t.numpy() for t in arrays))
            x_grad[i : i + 4] = part_grad
        bias_grad = grad.sum((0, 1, 2))
        return x_grad.permute(0, 3, 1, 2), weight_grad.permute(0, 3, 1, 2), bias_grad, None
