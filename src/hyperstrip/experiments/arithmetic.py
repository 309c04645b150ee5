"""Torch's settings for a run: true float32, deterministic kernels and one thread."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from hyperstrip.experiments.hardware import explaining_a_full_gpu
from hyperstrip.experiments.seeding import ONE_THREAD_AT_A_TIME
from hyperstrip.support.defaults import new_tensors_on_cpu


def _backend_settings() -> list[tuple[Any, str, Any]]:
    """Deterministic kernels, and true float32 where torch would use TF32 or bfloat16."""
    cudnn, cuda, mkldnn = torch.backends.cudnn, torch.backends.cuda, torch.backends.mkldnn
    settings = [
        (cudnn, "enabled", True),
        (cudnn, "deterministic", True),
        (cudnn, "benchmark", False),
    ]
    # Torch has two sets of switches for TF32, and `cudnn.flags` fails unless they agree.
    settings.append((cudnn, "allow_tf32", False))
    kernels = [cudnn, cuda.matmul, mkldnn.matmul]  # type: ignore[attr-defined]
    kernels += [getattr(backend, kind) for backend in (cudnn, mkldnn) for kind in ("conv", "rnn")]
    return [*settings, *((kernel, "fp32_precision", "ieee") for kernel in kernels)]


def _current(backend: Any, name: str) -> Any:
    try:
        return getattr(backend, name)
    except RuntimeError:  # the old switch, once a new one has been moved away from its default
        return True


def _apply(settings: list[tuple[Any, str, Any]]) -> None:
    for backend, name, value in settings:
        setattr(backend, name, value)


@contextmanager
def plain_float32() -> Iterator[None]:
    """The same arithmetic, whatever the caller has set for the rest of a program."""
    with ONE_THREAD_AT_A_TIME, ExitStack() as stack:
        settings = _backend_settings()
        before = [(backend, name, _current(backend, name)) for backend, name, _ in settings]
        stack.callback(_apply, before)
        _apply(settings)
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        with new_tensors_on_cpu():
            yield


@contextmanager
def repeatable() -> Iterator[None]:
    """That, on one thread, so that a run does not depend on its neighbours."""
    with plain_float32(), explaining_a_full_gpu():
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
