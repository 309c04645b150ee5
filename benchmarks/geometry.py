"""Time SkelEx and BoundEx, beside regioncam. Run it on an idle machine; it takes five minutes.

python benchmarks/geometry.py --output data/results/geometry.json
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timing import alone, for_regioncam, medians, once, save, seconds
from torch import nn

import hyperstrip as hs
from hyperstrip.geometry.domain import Box, frame_of
from hyperstrip.read.importing import import_network
from hyperstrip_book.toy import random_network

BOX = ((-1, 1), (-1, 1))


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def residual_network(width: int, blocks: int) -> nn.Sequential:
    """The layers of `random_network`. A block adds two of them, around a ReLU, to its input."""
    first, *inner, last = random_network([width] * (2 * blocks + 1))[::2]
    pairs = zip(inner[::2], inner[1::2], strict=True)
    return nn.Sequential(first, *(Residual(a, nn.ReLU(), b) for a, b in pairs), last)


def skeleton_of(model: nn.Module, threads: int = 1) -> hs.Skeleton:
    return hs.skelex(model, BOX, threads=threads, progress=False)


def beside_regioncam(width: int, depth: int, residual: bool = False) -> dict[str, Any]:
    from regioncam import Regioncam

    model = residual_network(width, depth) if residual else random_network([width] * depth)
    theirs = for_regioncam(model)

    def peer() -> Any:
        regions = Regioncam(size=1.0)
        regions.add(theirs)
        return regions

    tasks = {
        "ours_cells": lambda: len(skeleton_of(model).cells),
        "regioncam_cells": lambda: peer().num_faces,
        "ours_decision": lambda: hs.boundex(skeleton_of(model)).polygons,
        "ours_from_model": lambda: hs.boundex(model, BOX, threads=1, progress=False).polygons,
        "regioncam_decision": lambda: peer().decision_boundary(),
        "ours_reading": lambda: import_network(model, frame_of(Box.of(BOX), None)),
        "ours_polygons_and_maps": lambda: ((c := skeleton_of(model).cells).polygons, c.affine),
    }
    results = {name: task() for name, task in tasks.items()}  # also the warm-up
    counts = {"cells": results["ours_cells"], "regioncam_faces": results["regioncam_cells"]}
    return {"width": width, "depth": depth, "residual": residual} | counts | medians(tasks)


def line_beside_regioncam() -> dict[str, Any]:
    """The diagonal of the box through 256 x 8. Each has one thread."""
    from regioncam import Regioncam1D

    model, ends = random_network([256] * 8), np.float32([[-1, -1], [1, 1]])
    theirs = for_regioncam(model)

    def peer() -> int:
        line = Regioncam1D.through_points(2 * ends, size=1.0)  # it spans half of the way
        line.add(theirs)
        return line.num_vertices

    tasks = {
        "ours": lambda: len(hs.skelex_line(model, *ends, threads=1, progress=False).knots),
        "regioncam": peer,
    }
    return {f"{name}_knots": task() for name, task in tasks.items()} | medians(tasks)


def growth(width: int, depth: int, threads: int) -> dict[str, Any]:
    skeleton_of(random_network([8, 8])).linear_regions()
    model, found = random_network([width] * depth), []
    result = once(lambda: found.append(skeleton_of(model, threads)) or len(found[0].cells))
    result["cells"], result["regions_seconds"] = (
        result.pop("count"),
        seconds(found[0].linear_regions),
    )
    return {"width": width, "depth": depth, "threads": threads} | result


def awkward_costs() -> dict[str, Any]:
    """Long thin cells beside ordinary ones."""
    rng = np.random.default_rng(0)
    strips = nn.Sequential(nn.Linear(2, 400), nn.ReLU(), nn.Linear(400, 3))
    strips[0].weight.data.fill_(1)
    points, evaluate = rng.uniform(-1, 1, (100_000, 2)), {}
    for name, model in {"long": strips, "ordinary": random_network([30])}.items():
        skeleton = skeleton_of(model)
        evaluate[name] = seconds(lambda skeleton=skeleton: skeleton.evaluate(points))
    return {"evaluate": evaluate}


def first_call() -> float:
    return seconds(lambda: hs.boundex(skeleton_of(random_network([8, 8]))))


def first_walk() -> float:
    return seconds(lambda: hs.boundex(random_network([8, 8]), BOX, probes=64, progress=False))


def first_proof() -> float:
    return seconds(lambda: hs.boundex(random_network([1000]), BOX, progress=False))


def drawing() -> dict[str, float]:
    from matplotlib.figure import Figure

    from hyperstrip.geometry.skelex.linear_regions import plot_tiles

    cells, figure = skeleton_of(random_network([128] * 4)).cells, Figure(dpi=130)
    taken = seconds(lambda: (plot_tiles(cells, figure.subplots()), figure.savefig(os.devnull)))
    return {"cells": len(cells), "seconds": taken}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="runs/results/geometry.json")
    output = parser.parse_args().output
    peers = [(32, 3), (64, 4), (100, 3), (128, 4), (64, 4, True)]
    sizes = [(64, 4, 1), (128, 4, 1), *((256, depth, 1) for depth in (2, 4, 6, 8)), (256, 8, 2)]
    with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
        first = {"compiling": first_call, "cached": first_call, "compiling_walks": first_walk}
        first["compiling_proofs"] = first_proof
        results = {
            "first_call": {name: alone(call) for name, call in first.items()},
            "peer": [alone(beside_regioncam, *size) for size in peers],
            "line": alone(line_beside_regioncam),
            "growth": [alone(growth, *size) for size in sizes],
            "awkward": alone(awkward_costs),
            "drawing": alone(drawing),
        }
    save(output, results)


if __name__ == "__main__":
    main()
