"""Time SkelEx and BoundEx in a box of three sides. Run it on an idle machine; it takes two minutes.

python benchmarks/solids.py --output data/results/solids.json --shapes chair.onnx fox.npz
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timing import alone, medians, once, save
from torch import nn

import hyperstrip as hs
from hyperstrip_book.toy import random_network

CUBE = ((-1, 1),) * 3
HIDDEN = [64] * 3


def chain(layers: list[tuple[Any, Any]]) -> nn.Module:
    """Each layer is x @ A + b, with ReLU between them."""
    modules: list[nn.Module] = []
    for matrix, bias in layers:
        layer = nn.Linear(*matrix.shape, device="meta")
        layer.load_state_dict(
            {"weight": torch.tensor(matrix.T), "bias": torch.tensor(bias)}, assign=True
        )
        modules += [layer, nn.ReLU()]
    return nn.Sequential(*modules[:-1])


def solid_network(hidden: list[int]) -> nn.Module:
    rng, sizes = np.random.default_rng(0), itertools.pairwise([3, *hidden, 1])
    return chain(
        [
            (rng.normal(0, (2 / m) ** 0.5, (n, m)).T, rng.uniform(-1, 1, n) / m**0.5)
            for m, n in sizes
        ]
    )


def cells(model: nn.Module, sides: int) -> int:
    return len(hs.skelex(model, CUBE[:sides], threads=1, progress=False).cells)


def warm_up() -> None:
    hs.boundex(solid_network([33, 33]), CUBE, progress=False)
    cells(solid_network([4]), 3), cells(random_network([4]), 2)


def beside_the_plane() -> dict[str, Any]:
    """The memory is that of the first solid. Then the two take turns."""
    warm_up()
    solid, flat = solid_network(HIDDEN), random_network(HIDDEN)
    first = once(lambda: cells(solid, 3))
    taken = medians({"seconds": lambda: cells(solid, 3), "plane_seconds": lambda: cells(flat, 2)})
    return first | taken | {"plane_count": cells(flat, 2)}


def surface(path: Path) -> dict[str, Any]:
    warm_up()
    model: Any = path
    if path.suffix == ".npz":
        arrays = [array for array in np.load(path).values() if array.size]
        model = chain(list(zip(arrays[::2], arrays[1::2], strict=True)))
    return {"shape": path.stem} | once(
        lambda: len(hs.boundex(model, CUBE, progress=False).triangles)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="runs/results/solids.json")
    parser.add_argument(
        "--shapes", type=Path, nargs="*", default=[], help="signed-distance networks"
    )
    arguments = parser.parse_args()
    alone(warm_up)  # compiling would count in the others' memory
    results = {"cells": alone(beside_the_plane)}
    save(
        arguments.output,
        results | {"surfaces": [alone(surface, path) for path in arguments.shapes]},
    )


if __name__ == "__main__":
    main()
