"""How the package's inner loops are compiled."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A numba decorator that caches on disk, unless no folder can be written."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:
            return njit(nogil=True, **options)(function)

    return decorate


compiled = compiler(fastmath={"contract"}, error_model="numpy")
#: Without reference counting, which would cost more than a small loop. It cannot allocate.
inner = compiler(fastmath={"contract"}, error_model="numpy", _nrt=False)
