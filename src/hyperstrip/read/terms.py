"""What the tracer knows of a tensor: each entry is ``scale * value + shift``.

A slot above 0 names one value of the graph. Slot 0 marks a constant, and a slot below 0 a
result that the graph cannot hold. Scaling and shifting therefore add no step to the graph.
`bulk` is the summed size of the constants in the shift, which bounds its rounding error.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

TERM = np.dtype([("slot", np.int64), ("scale", float), ("shift", float), ("bulk", float)])
Terms = NDArray[Any]


class Unsupported(Exception):
    """Why a step cannot be mapped, as the words that follow the layer's name."""


def make(slot: ArrayLike, scale: ArrayLike, shift: ArrayLike, bulk: ArrayLike) -> Terms:
    terms = np.empty(np.broadcast(slot, scale, shift, bulk).shape, TERM)
    terms["slot"], terms["scale"], terms["shift"], terms["bulk"] = slot, scale, shift, bulk
    return terms


def is_live(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == TERM


def of(value: Any) -> Terms:
    """Terms as they are, and a number or a tensor as constants."""
    if is_live(value):
        return value
    numbers = np.asarray(value, np.float64)
    return make(0, 0, numbers, abs(numbers))


def scaled(terms: Terms, factor: Any) -> Terms:
    factor = np.asarray(factor, np.float64)
    scale = terms["scale"] * factor
    slot = np.where((scale == 0) & (terms["slot"] > 0), 0, terms["slot"])
    return make(slot, scale, terms["shift"] * factor, terms["bulk"] * abs(factor))


def shifted(terms: Terms, amount: Any) -> Terms:
    amount = np.asarray(amount, np.float64)
    bulk = terms["bulk"] + abs(amount)
    result = make(terms["slot"], terms["scale"], terms["shift"] + amount, bulk)
    if np.isinf(amount).any():  # a mask
        masked = np.isinf(result["shift"]) & (result["slot"] > 0)
        result["slot"][masked] = result["scale"][masked] = 0
    return result
