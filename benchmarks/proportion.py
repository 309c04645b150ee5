"""Does the cost of levels, classes and islands follow the result? Each runs at two sizes.

python benchmarks/proportion.py --output data/results/proportion.json

Run it on an idle machine; it takes two minutes.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import torch
from solids import CUBE, solid_network
from timing import alone, once, save
from torch import nn

import hyperstrip as hs
from hyperstrip.geometry.boundex.following import follow_boundary
from hyperstrip.geometry.boundex.proof import Prover
from hyperstrip.geometry.domain import Box, frame_of
from hyperstrip.geometry.work import Effort
from hyperstrip.network.incremental import compile_network
from hyperstrip.read.importing import import_network
from hyperstrip_book.toy import random_network

SQUARE = CUBE[:2]
Job = Callable[[], Any]


def nearest_prototype(hidden: nn.Module, sides: int, classes: int) -> nn.Module:
    """Each class wins around a random point of its own."""
    points = torch.tensor(np.random.default_rng(0).uniform(-1, 1, (classes, sides)))
    prototypes = hidden.double()(points).detach()
    head = nn.Linear(prototypes.shape[1], classes).double()
    head.weight.data, head.bias.data = prototypes, -prototypes.square().sum(1) / 2
    return nn.Sequential(hidden, head)


def levels_of(skeleton: hs.Skeleton | hs.Solid, count: int) -> list[float]:
    points = np.random.default_rng(0).uniform(-1, 1, (1000, len(skeleton.box)))
    values = skeleton.evaluate(points)[:, 0]
    return list(np.linspace(values.min(), values.max(), count))


def levels_on_a_plane(count: int) -> Job:
    skeleton = hs.skelex(random_network([256] * 4), SQUARE)
    return partial(hs.boundex, skeleton, levels=levels_of(skeleton, count), of=0)


def levels_in_a_cube(count: int) -> Job:
    model = solid_network([32, 32])
    return partial(hs.boundex, model, CUBE, levels=levels_of(hs.skelex(model, CUBE), count))


def classes_on_a_plane(count: int) -> Job:
    return partial(hs.boundex, nearest_prototype(random_network([44])[:-1], 2, count), SQUARE)


def classes_in_a_cube(count: int) -> Job:
    return partial(hs.boundex, nearest_prototype(solid_network([32, 32])[:-1], 3, count), CUBE)


class Islands(nn.Module):
    """The sum of a zigzag in x and one in y, which is positive only around their common peaks."""

    def __init__(self, islands: int) -> None:
        super().__init__()
        peaks = round(islands**0.5)
        self.corners = torch.linspace(-1, 1, 2 * peaks + 1, dtype=torch.float64)[:-1]
        self.turns = 2.0 * peaks * (-1) ** torch.arange(2 * peaks).double()
        self.turns[0] /= 2

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return ((x[..., None] - self.corners).relu() @ self.turns).sum(1, keepdim=True) - 1.6


def islands(count: int) -> Job:
    """On the proof's route, which so small a network would not take by itself."""
    imported = import_network(Islands(count), frame_of(Box.of(SQUARE), None))
    program, effort = compile_network(imported.network), Effort(threads=2, progress=False)
    arguments = imported, program, Box.of(SQUARE), 24, Prover(imported, program, effort), effort
    return lambda: follow_boundary(*arguments)[0]


def size_of(result: Any) -> int:
    if isinstance(result, hs.Surface):
        return len(result.triangles)
    return int(shapely.get_num_coordinates(result.boundary)) - len(result.boundary.geoms)


def timed(make: Callable[[int], Job], count: int) -> dict[str, Any]:
    make(4)()  # loads the compiled kernels
    job = make(count)
    return {"job": make.__name__.replace("_", " "), "number": count} | once(lambda: size_of(job()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="runs/results/proportion.json")
    output = parser.parse_args().output
    sizes = dict.fromkeys([levels_on_a_plane, levels_in_a_cube], (10, 100))
    sizes |= dict.fromkeys([classes_on_a_plane, classes_in_a_cube], (100, 1000))
    sizes[islands] = 20**2, 63**2
    jobs = [alone(timed, make, count) for make, counts in sizes.items() for count in counts]
    save(output, {"jobs": jobs})


if __name__ == "__main__":
    main()
