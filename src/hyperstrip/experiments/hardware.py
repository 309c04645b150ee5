"""The device that trains: its name, whether it works, and what it can compute."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from hyperstrip.errors import HyperstripError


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
