"""The device that trains, and the settings and random streams that make a run repeatable."""

import platform
import random
import re
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from hyperstrip.errors import HyperstripError
from hyperstrip.support.defaults import new_tensors_on_cpu
from hyperstrip.support.files import CHECKOUT

T = TypeVar("T")


def device_name(name: str, argument: str = "device") -> str:
    name = str(name).strip().lower()
    if not re.fullmatch(r"cpu|cuda(:[1-9]?\d)?", name):
        raise HyperstripError(f"{argument} must be cpu, cuda or cuda:N, not {name!r}")
    return name


def existing_device(name: str, argument: str = "device") -> torch.device:
    """The named device: there is no silent fall-back to the CPU. It opens no CUDA context."""
    device = torch.device(device_name(name, argument))
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise HyperstripError(
            f"{argument} {name} was asked for, but torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} CUDA devices. Use a machine with a GPU and a CUDA "
            "build of torch, or choose cpu."
        )
    return device


def find_device(name: str, argument: str = "device") -> torch.device:
    """The named device, tried out. Only the process that will compute on it may call this."""
    device = existing_device(name, argument)
    if device.type == "cuda":
        _try(device)
    return device


@cache
def _try(device: torch.device) -> None:
    """Torch counts a GPU that its build cannot use, such as one with too old a driver."""
    try:
        with explaining_a_full_gpu():
            x = torch.ones(1, 1, 2, 2, device=device)
            (torch.conv2d(x, x)[0, 0] @ x[0, 0, :1]).relu().sum().item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise HyperstripError(
            f"torch {torch.__version__} cannot compute on {device}: {cause} A CUDA 13 build needs "
            "driver 580 and compute capability 7.5. Update the driver, or install torch and "
            "torchvision for an older CUDA, with the command from pytorch.org/get-started/locally."
        ) from error


@contextmanager
def explaining_a_full_gpu() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if re.search("out of memory|ALLOC_FAILED", str(error)):
            raise HyperstripError(
                "the GPU's memory ran out. Lower --jobs, since each job holds the data and a "
                "model, or free the GPU of other work. The sweep resumes from its checkpoints."
            ) from error
        if "busy or unavailable" in str(error):
            raise HyperstripError(
                "the GPU is busy. In exclusive mode it serves one process, so use --jobs 1."
            ) from error
        raise


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware itself computes in bfloat16; emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return torch.cpu._is_avx512_bf16_supported()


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
    if not hasattr(cudnn, "conv"):  # before torch 2.9, there is only the old set
        return [*settings, (cuda.matmul, "allow_tf32", False)]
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


def provenance(device: torch.device, bf16: bool = False) -> dict[str, str]:
    return {
        "commit": _commit(),
        "torch": str(torch.__version__),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else _processor(),
        "precision": "bfloat16" if bf16 else "float32",
    }


@cache
def _processor() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    name = model[1] if model else platform.machine()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"


@cache
def _commit() -> str:
    """The checkout's commit, marked -dirty if src/ differs from it."""
    if CHECKOUT is None or not (CHECKOUT / ".git").exists():
        return "unknown"

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=CHECKOUT, text=True).strip()

    try:
        dirty = git("status", "--porcelain", "src")
        return git("rev-parse", "--short=12", "HEAD") + ("-dirty" if dirty else "")
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


#: What `seeded` seeds. Functions such as `numpy.random.uniform` are methods of these.
GLOBAL_GENERATORS = (random.seed.__self__, np.random.uniform.__self__, torch.default_generator)  # type: ignore[attr-defined]
_STREAMS = ("weights", "order", "dropout", "validation", "activation", "test")
#: Held while torch's global generators or settings are lent to a run.
ONE_THREAD_AT_A_TIME = threading.RLock()


def _seed(seed: int, stream: str, epoch: int) -> int:
    sequence = np.random.SeedSequence(seed, spawn_key=(_STREAMS.index(stream), epoch))
    return int(sequence.generate_state(1)[0])


def generator(
    seed: int, stream: str, epoch: int = 0, device: torch.device | None = None
) -> torch.Generator:
    return torch.Generator(device or "cpu").manual_seed(_seed(seed, stream, epoch))


@contextmanager
def seeded(seed: int, stream: str, epoch: int = 0) -> Iterator[None]:
    """Lend the global generators, which plain modules and transforms draw from, to a stream.

    Once CUDA is in use that includes every card's, since a user's layer may be made on any.
    """
    number = _seed(seed, stream, epoch)
    cards = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with ONE_THREAD_AT_A_TIME, torch.random.fork_rng(cards, device_type="cuda"):
        python, numpy = random.getstate(), np.random.get_state()
        try:
            random.seed(number)
            np.random.seed(number)
            torch.default_generator.manual_seed(number)
            if cards:
                torch.cuda.manual_seed_all(number)
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


def with_cards_seeded(make: Callable[[], T]) -> T:
    """Call it again if it was the first to use CUDA, whose generators `seeded` had to pass over."""
    was_in_use, made = torch.cuda.is_initialized(), make()
    return make() if torch.cuda.is_initialized() and not was_in_use else made
