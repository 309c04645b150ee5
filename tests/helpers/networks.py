"""Networks for the geometry tests, and the invariants that every extraction must keep."""

import itertools
import json
import os
from pathlib import Path

import numpy as np
import shapely
import torch
from torch import nn

import hyperstrip as hs

#: HYPERSTRIP_CASES=500 runs more of each seeded family.
SEEDS = range(int(os.environ.get("HYPERSTRIP_CASES", 15)))
UNIT = ((-1, 1), (-1, 1))
ACTIVATIONS = {
    "relu": nn.ReLU,
    "leaky": lambda: nn.LeakyReLU(0.25),
    "cone": hs.Cone,
    "abs": lambda: hs.activation("abs"),
    "hardtanh": nn.Hardtanh,
}


CASES = json.loads(Path(__file__).with_name("awkward-networks.json").read_text())


def family(seed):
    return np.random.default_rng(seed), list(ACTIVATIONS)[seed % len(ACTIVATIONS)]


def build(layers, activation="relu"):
    modules = []
    for weight, bias in layers:
        layer = nn.Linear(len(weight[0]), len(weight), dtype=torch.float64)
        layer.weight.data = torch.tensor(np.array(weight, dtype=float))
        layer.bias.data = torch.tensor(np.array(bias, dtype=float))
        modules += [layer, ACTIVATIONS[activation]()]
    return nn.Sequential(*modules[:-1])


def gaussian_layers(rng, sizes):
    return [
        (rng.normal(0, (2 / m) ** 0.5, (n, m)), rng.normal(0, 0.5, n))
        for m, n in itertools.pairwise(sizes)
    ]


def integer_layers(rng, sizes, largest=2):
    return [
        (rng.integers(-largest, largest + 1, (n, m)).astype(float), rng.integers(-1, 2, n) * 1.0)
        for m, n in itertools.pairwise(sizes)
    ]


def nearly_coinciding_layers(rng):
    layers = integer_layers(rng, [2, 8, 6, 4])
    size = 10 ** rng.uniform(-16, -8)
    for weight, bias in layers:
        weight[:2], bias[:2] = weight[2], bias[2]
        weight += size * rng.normal(size=weight.shape)
        bias += size * rng.normal(size=bias.shape)
    return layers


def forward(model, points):
    with torch.no_grad():
        return model(torch.tensor(points)).numpy()


def sample(box, count=400):
    low, high = np.array(box, dtype=float).T
    return np.random.default_rng(0).uniform(low, high, (count, len(low)))


def check_cover(polygons, box, rtol):
    (x0, x1), (y0, y1) = box
    assert shapely.is_valid(polygons).all()
    assert (shapely.area(polygons) > 0).all()
    assert abs(shapely.area(polygons).sum() / ((x1 - x0) * (y1 - y0)) - 1) < rtol


def check_invariants(model, box, rtol=1e-9):
    """Returns the skeleton, having compared all that it offers with the forward pass."""
    skeleton = hs.skelex(model, box, threads=1)
    points = sample(box)
    expected = forward(model, points)
    slack = rtol * max(np.ptp(expected), 1e-4 * abs(expected).max())
    assert abs(skeleton.evaluate(points) - expected).max() <= slack

    for tiles in (skeleton.cells, skeleton.linear_regions()):
        assert len(tiles) == len(tiles.polygons) == len(tiles.affine)
        check_cover(tiles.polygons, box, rtol)
        corners, tile = shapely.get_coordinates(tiles.polygons, return_index=True)
        values = tiles.affine[tile] @ np.column_stack([corners, np.ones(len(tile))])[..., None]
        assert abs(values[..., 0] - forward(model, corners)).max() <= slack

    decision = hs.boundex(skeleton)
    check_cover(list(decision.polygons.values()), box, rtol)
    scores = expected if skeleton.outputs > 1 else np.column_stack([0 * expected, expected])
    chosen = np.take_along_axis(scores, decision.classify(points)[:, None], 1)[:, 0]
    assert (decision.classify(points) >= 0).all()
    assert (chosen >= scores.max(1) - slack).all()
    return skeleton
