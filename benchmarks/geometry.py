"""Time SkelEx and BoundEx, beside regioncam. Run it on an idle machine; it takes two minutes.

python benchmarks/geometry.py --output data/results/geometry.json
"""

import argparse
import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import hyperstrip as hs
from hyperstrip.experiments.hardware import provenance
from hyperstrip.files import write_atomically
from hyperstrip.geometry.random_networks import random_network

BOX = ((-1, 1), (-1, 1))
REPEATS = 7


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return round(time.perf_counter() - start, 5)


def skeleton_of(model: nn.Module, threads: int = 1) -> hs.Skeleton:
    return hs.skelex(model, BOX, threads=threads, progress=False)


def beside_regioncam(width: int, depth: int) -> dict[str, Any]:
    """The median of several timings of each task. They take turns, so that drift hits all."""
    from regioncam import Regioncam

    model = random_network([width] * depth)
    layers = [
        [np.ascontiguousarray(t.numpy(), np.float32) for t in (layer.weight.T, layer.bias)]
        for layer in model[::2]
    ]

    def peer() -> Any:
        regions = Regioncam(size=1.0)
        for weight, bias in layers[:-1]:
            regions.linear(weight, bias)
            regions.relu()
        regions.linear(*layers[-1])
        return regions

    tasks = {
        "ours_cells": lambda: len(skeleton_of(model).cells),
        "regioncam_cells": lambda: peer().num_faces,
        "ours_decision": lambda: hs.boundex(skeleton_of(model)).polygons,
        "regioncam_decision": lambda: peer().decision_boundary(),
        "ours_polygons_and_maps": lambda: ((c := skeleton_of(model).cells).polygons, c.affine),
    }
    results = {name: task() for name, task in tasks.items()}  # also the warm-up
    rounds = [[seconds(task) for task in tasks.values()] for _ in range(REPEATS)]
    counts = {"cells": results["ours_cells"], "regioncam_faces": results["regioncam_cells"]}
    return (
        {"width": width, "depth": depth}
        | counts
        | dict(zip(tasks, np.median(rounds, 0), strict=True))
    )


def growth(width: int, depth: int, threads: int) -> dict[str, Any]:
    """One timing, and the whole process's peak memory."""
    skeleton_of(random_network([8, 8]))
    model, found = random_network([width] * depth), []
    taken = seconds(lambda: found.append(skeleton_of(model, threads)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "width": width,
        "depth": depth,
        "threads": threads,
        "cells": len(found[0].cells),
        "seconds": taken,
        "peak_mb": peak >> (20 if sys.platform == "darwin" else 10),
    }


def first_call() -> float:
    return seconds(lambda: hs.boundex(skeleton_of(random_network([8, 8]))))


def drawing() -> dict[str, float]:
    from matplotlib.figure import Figure

    from hyperstrip.plotting.maps import plot_tiles

    cells, figure = skeleton_of(random_network([128] * 4)).cells, Figure(dpi=130)
    taken = seconds(lambda: (plot_tiles(cells, figure.subplots()), figure.savefig(os.devnull)))
    return {"cells": len(cells), "seconds": taken}


def alone(function: Callable[..., Any], *arguments: int) -> Any:
    """Call it in a new process, whose memory and caches are its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(function, *arguments).result()
    print(function.__name__, result, flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="runs/results/geometry.json")
    output = parser.parse_args().output
    for library in ("OMP", "OPENBLAS", "MKL", "RAYON", "MATMUL"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    sizes = [(64, 4, 1), (128, 4, 1), *((256, depth, 1) for depth in (2, 4, 6, 8)), (256, 8, 2)]
    about = provenance(torch.device("cpu")) | {"precision": "float64"}
    with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
        results = {
            "provenance": about | {"regioncam": version("regioncam"), "repeats": REPEATS},
            "first_call": {"compiling": alone(first_call), "cached": alone(first_call)},
            "peer": [alone(beside_regioncam, *size) for size in [(32, 3), (64, 4), (128, 4)]],
            "growth": [alone(growth, *size) for size in sizes],
            "drawing": alone(drawing),
        }
    write_atomically(output, f"{json.dumps(results, indent=1)}\n".encode())


if __name__ == "__main__":
    main()
