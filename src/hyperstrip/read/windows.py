"""Convolution, pooling and resampling of terms."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hyperstrip.read import terms
from hyperstrip.read.builder import Builder
from hyperstrip.read.terms import Terms
from hyperstrip.support.arrays import Floats, Ints


def sliding(
    sizes: Sequence[int], results: Sequence[int], *settings: Sequence[int], transposed: bool = False
) -> list[Ints]:
    """For each axis, (results, kernel): where each tap reads, or -1 in the padding.

    The settings are the kernel, stride, padding and dilation, for each axis or once for all.
    """
    axes = []
    for size, count, kernel, stride, padding, dilation in np.broadcast(sizes, results, *settings):
        place, taps = np.arange(count)[:, None], dilation * np.arange(kernel) - padding
        index, rest = divmod(place - taps, stride) if transposed else (place * stride + taps, 0)
        axes.append(np.where((index >= 0) & (index < size) & (rest == 0), index, -1))
    return axes


def adaptive(sizes: Sequence[int], results: Sequence[int]) -> list[Ints]:
    """The same for torch's adaptive pooling."""
    axes = []
    for size, count in zip(sizes, results, strict=True):
        place = np.arange(count)[:, None]
        start, end = place * size // count, -(-(place + 1) * size // count)
        index = start + np.arange((end - start).max())
        axes.append(np.where(index < end, index, -1))
    return axes


def _flat(axes: list[Ints], sizes: Sequence[int]) -> Ints:
    """(positions, taps): the same windows, as places in the flattened axes."""
    table = np.zeros((1, 1), np.int64)
    for index, size in zip(axes, sizes, strict=True):
        outer, inner = table[:, None, :, None], index[:, None]
        table = np.where((outer < 0) | (inner < 0), -1, outer * size + inner)
        table = table.reshape(len(outer) * len(index), -1)
    return table


def convolve(graph: Builder, x: Terms, kernels: Floats, axes: list[Ints]) -> Terms:
    """x is (batch, channels, *space), and kernels is (groups, inputs, outputs, *taps)."""
    groups, inputs, outputs = kernels.shape[:3]
    table = _flat(axes, x.shape[2:]).astype(np.int32)[:, None, :, None]
    channels = np.arange(0, x.size, math.prod(x.shape[2:]), dtype=np.int32)
    reads = np.where(table < 0, -1, table + channels.reshape(len(x), 1, groups, 1, inputs))
    by_tap = kernels.reshape(groups, inputs, outputs, -1).transpose(0, 3, 1, 2)
    weight = by_tap.reshape(groups, -1, outputs)
    result = graph.product(x.ravel(), reads.reshape(-1, weight.shape[1]), weight)
    return np.moveaxis(result.reshape(len(x), *map(len, axes), -1), -1, 1)


def _gather(x: Terms, axes: list[Ints], padding: float) -> Terms:
    """(..., positions, taps): what each window over the last axes holds."""
    rows = x.reshape(*x.shape[: -len(axes)], -1)
    padded = np.concatenate([rows, terms.of(np.full((*rows.shape[:-1], 1), padding))], -1)
    return padded[..., _flat(axes, x.shape[-len(axes) :])]


def max_pool(graph: Builder, x: Terms, axes: list[Ints]) -> Terms:
    return graph.largest(_gather(x, axes, -np.inf))


def resample(graph: Builder, x: Terms, matrices: list[Floats]) -> Terms:
    """Multiply each of the last axes by its matrix, (results, size), using the nonzeros alone."""
    axes = []
    weights: Any = np.ones((1, 1))
    for matrix in matrices:
        taps = max(1, np.count_nonzero(matrix, axis=1).max())
        axes.append(np.argsort(matrix == 0, axis=1, kind="stable")[:, :taps])
        weights = np.kron(weights, np.take_along_axis(matrix, axes[-1], 1))
    return graph.total(terms.scaled(_gather(x, axes, 0), weights))


def axis_matrices(apply: Callable[[Floats], Floats], sizes: Sequence[int]) -> list[Floats]:
    """The matrices of a linear function that treats each axis by itself, as averaging does.

    apply takes a batch of arrays of these sizes.
    """
    ones = apply(np.ones((1, *sizes)))[0]
    peak = np.unravel_index(abs(ones).argmax(), ones.shape)
    matrices = []
    for axis, size in enumerate(sizes):
        shape = [size if other == axis else 1 for other in range(len(sizes))]
        slabs = np.eye(size).reshape(size, *shape) * np.ones(sizes)
        line = [slice(None) if other == axis else at for other, at in enumerate(peak)]
        matrices.append(apply(slabs)[:, *line].T / (ones[peak] if axis else 1))
    return matrices
