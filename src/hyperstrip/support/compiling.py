"""How the package's inner loops are compiled."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros as trailing_zeros


@cache
def _stamp() -> str:
    """A digest of every module with compiled code. Constants that it reads must be in one too."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    imports_a_compiler = re.compile(rb"\nfrom (numba|hyperstrip\.support\.compiling)\b").search
    return hashlib.sha256(b"".join(filter(imports_a_compiler, sources))).hexdigest()


def compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A numba decorator that caches on disk, unless no folder can be written."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            kernel = njit(cache=True, nogil=True, no_cfunc_wrapper=True, **options)(function)
        except RuntimeError:
            return njit(nogil=True, **options)(function)
        # numba stamps a kernel with its own file alone, though it holds the code of all it calls.
        kernel._cache._cache_file._source_stamp = _stamp()
        return kernel

    return decorate


compiled = compiler(fastmath={"contract"}, error_model="numpy")
#: Without reference counting, which would cost more than a small loop. It cannot allocate.
#: Only compiled code can call it.
inner = njit(
    fastmath={"contract"},
    error_model="numpy",
    _nrt=False,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)
