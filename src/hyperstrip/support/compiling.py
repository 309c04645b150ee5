"""How the package's inner loops are compiled."""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event
from numba.cpython.unsafe.numbers import trailing_zeros as trailing_zeros
from tqdm import tqdm


@cache
def _stamp() -> str:
    """A digest of every module with compiled code. Constants that it reads must be in one too."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    imports_a_compiler = re.compile(rb"\nfrom (numba|hyperstrip\.support\.compiling)\b").search
    return hashlib.sha256(b"".join(filter(imports_a_compiler, sources))).hexdigest()


class _Notice(event.Listener):
    """Says once why a first call is slow. numba tells it of no kernel that comes from the cache."""

    due = True

    def on_start(self, compiling: Any) -> None:
        if self.due and compiling.data["dispatcher"].py_func.__module__.startswith("hyperstrip."):
            self.due = False
            tqdm.write("hyperstrip: compiling its kernels, once after installing", sys.stderr)

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _Notice())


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
