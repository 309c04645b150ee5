"""Names for the package's array types, and the way from users' tensors to arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


def without_tensors(values: Any) -> Any:
    """The same values, with an array for each tensor among them, whatever its device."""
    if isinstance(values, list | tuple):
        return [without_tensors(entry) for entry in values]
    if not hasattr(type(values), "detach"):
        return values
    tensor = values.detach().cpu()
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy()[()]
