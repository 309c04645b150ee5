"""How the package's inner loops are compiled."""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event
from numba.core.registry import CPUDispatcher
from numba.cpython.unsafe.numbers import trailing_zeros as trailing_zeros
from tqdm import tqdm

from hyperstrip.support.progress import busy


@cache
def _stamp() -> str:
    """A digest of every module with compiled code. Constants that it reads must be in one too."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    imports_a_compiler = re.compile(rb"\nfrom (numba|hyperstrip\.support\.compiling)\b").search
    return hashlib.sha256(b"".join(filter(imports_a_compiler, sources))).hexdigest()


class _Notice(event.Listener):
    """Says why a first call is slow. numba tells it of no kernel that comes from the cache."""

    def __init__(self) -> None:
        self.said = False
        self.under_way: list[ExitStack] = []  # a kernel, and those that it calls

    def on_start(self, compiling: Any) -> None:
        ours = compiling.data["dispatcher"].py_func.__module__.startswith("hyperstrip.")
        self.under_way.append(clock := ExitStack())
        if ours and len(self.under_way) == 1:
            if not self.said:
                tqdm.write("hyperstrip: compiling its kernels, once after installing", sys.stderr)
            self.said = True
            clock.enter_context(busy("compiling", shown=True, quiet=0))

    def on_end(self, compiling: Any) -> None:
        self.under_way.pop().close()


event.register("numba:compile", _Notice())


class _Interruptible(CPUDispatcher):
    """A kernel. If Ctrl-C comes while it returns several arrays, numba raises a SystemError."""

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        try:
            return super().__call__(*arguments, **named)
        except SystemError as error:
            cause: BaseException | None = error
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            raise (cause if isinstance(cause, KeyboardInterrupt) else error) from None


def compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A numba decorator that caches on disk, unless no folder can be written."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            kernel = njit(cache=True, nogil=True, no_cfunc_wrapper=True, **options)(function)
            # numba stamps a kernel with its file alone, though it holds the code of all it calls.
            kernel._cache._cache_file._source_stamp = _stamp()
        except RuntimeError:
            kernel = njit(nogil=True, **options)(function)
        kernel.__class__ = _Interruptible
        return kernel

    return decorate


compiled = compiler(fastmath={"contract"}, error_model="numpy")
_INNER: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy", "_nrt": False}
_INNER |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
#: Without reference counting, which would cost more than a small loop. It cannot allocate.
#: Only compiled code can call it.
inner = njit(**_INNER)
#: The same, for a step that takes so many arrays that a call would cost more than its work.
inlined = njit(**_INNER, forceinline=True)
