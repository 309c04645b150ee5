"""What the benchmarks share."""

import json
import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from loky import cpu_count
from torch import nn

from hyperstrip.experiments.origins import provenance
from hyperstrip.support.files import write_atomically

REPEATS = 7


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return round(time.perf_counter() - start, 5)


def medians(tasks: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The median of several timings of each task. They take turns, so that drift hits all."""
    rounds = [[seconds(task) for task in tasks.values()] for _ in range(REPEATS)]
    return dict(zip(tasks, np.median(rounds, 0).tolist(), strict=True))


def once(work: Callable[[], int]) -> dict[str, float]:
    """One timing, what the work counted, and the whole process's peak memory."""
    counts = []
    taken = seconds(lambda: counts.append(work()))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak >> (20 if sys.platform == "darwin" else 10)
    return {"count": counts[0], "seconds": taken, "peak_mb": megabytes}


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call it in a new process, whose memory and caches are its own, and whose libraries have
    one thread."""
    for library in ("OMP", "OPENBLAS", "MKL", "RAYON", "MATMUL"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(function, *arguments).result()
    print(function.__name__, getattr(result, "shape", result), flush=True)
    return result


def for_regioncam(model: nn.Module) -> Any:
    from regioncam import nn as theirs

    if isinstance(model, nn.Linear):
        parts = (model.weight.T, model.bias)
        return theirs.Linear(*(np.ascontiguousarray(t.numpy(), np.float32) for t in parts))
    if isinstance(model, nn.ReLU):
        return theirs.ReLU()
    inner = theirs.Sequential(*map(for_regioncam, model))
    return inner if type(model) is nn.Sequential else theirs.Residual(inner)


def save(path: Path, results: dict[str, Any], **about: Any) -> None:
    """`about` is what differs from the geometry's benchmarks, which run beside regioncam."""
    usual = {"precision": "float64", "repeats": REPEATS, "cores": cpu_count()}
    about = provenance(torch.device("cpu")) | usual | (about or {"regioncam": version("regioncam")})
    write_atomically(path, f"{json.dumps({'provenance': about} | results, indent=1)}\n".encode())
