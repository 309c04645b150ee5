"""What a record says of the code and the machine that made it."""

import os
import platform
import re
import subprocess
from functools import cache
from pathlib import Path

import torch

from hyperstrip.support.files import CHECKOUT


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
    """The checkout's commit, marked -dirty if src/ differs from it.

    A copy without .git can be told its commit.
    """
    if CHECKOUT is None or not (CHECKOUT / ".git").exists():
        return os.environ.get("HYPERSTRIP_COMMIT") or "unknown"

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=CHECKOUT, text=True).strip()

    try:
        dirty = git("status", "--porcelain", "src")
        return git("rev-parse", "--short=12", "HEAD") + ("-dirty" if dirty else "")
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
