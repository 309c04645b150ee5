"""What "Beyond the plane" measures in three dimensions."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import optimize
from skimage.measure import marching_cubes
from torch import nn

import hyperstrip as hs
from hyperstrip.support.arrays import Floats, Ints
from hyperstrip_book.toy import ToyData, random_network


def best_margin(data: ToyData, signs: Sequence[int]) -> float:
    """The largest margin by which Cones can part the classes; 0 if they cannot.

    Since Cone(z) = 1 - |z - 1|, their logit is a constant plus a sum of absolute values of affine
    functions, here with these signs. Any scale will do, so no absolute value may pass 1.
    A binary unknown for each neuron and point says on which side of the peak the point lies.
    """
    count, cases = len(signs), len(signs) * len(data.points)
    affine = np.kron(np.eye(count), np.column_stack([data.points, np.ones(len(data.points))]))
    # The unknowns: the weights, each value's parts above and below zero, its side, c, the margin.
    edges = np.cumsum([affine.shape[1], cases, cases, cases, 1, 1])
    weights, above, below, side, constant, margin = np.split(np.eye(edges[-1]), edges[:-1])
    logits = np.kron(signs, np.eye(len(data.points))) @ (above + below) + constant
    rules = [
        optimize.LinearConstraint(affine @ weights - above + below, 0, 0),
        optimize.LinearConstraint(above - side, ub=0),
        optimize.LinearConstraint(below + side, ub=1),
        optimize.LinearConstraint((2 * data.labels[:, None] - 1) * logits - margin, lb=0),
    ]
    free, binary = np.vstack([weights, constant]).any(0), side.any(0)
    bounds = optimize.Bounds(np.where(free, -np.inf, 0), np.where(binary, 1, np.inf))
    best = optimize.milp(-margin[0], integrality=binary, bounds=bounds, constraints=rules)
    return round(-best.fun, 4) + 0.0


def sampled_surface(model: nn.Module, resolution: int) -> tuple[Floats, Ints]:
    """Marching cubes on a grid with so many points along each side of [-1, 1]^3."""
    ticks = torch.linspace(-1, 1, resolution, dtype=torch.float64)
    values = torch.cat(
        [model(part) for part in torch.cartesian_prod(ticks, ticks, ticks).split(2**14)]
    )
    vertices, triangles, *_ = marching_cubes(values.view((resolution,) * 3).numpy(), 0)
    return 2 * vertices.astype(float) / (resolution - 1) - 1, triangles


def distances(model: nn.Module, triangles: Floats) -> Floats:
    """From each triangle's centre to where the model is zero, if its map there held all the way."""
    centres = torch.tensor(triangles.mean(1), requires_grad=True)
    values = model(centres)[:, 0]
    (gradients,) = torch.autograd.grad(values.sum(), centres)
    return (values.detach().abs() / gradients.norm(dim=1)).numpy()


def enclosed(triangles: Floats) -> float:
    """The volume inside a closed mesh. Marching cubes and BoundEx need not face the same way."""
    return abs(np.linalg.det(triangles).sum()) / 6


def cells_and_vertices(inputs: int, width: int, seed: int) -> tuple[int, int, float]:
    """And the mean corners of a cell, for a random network of two layers on [-1, 1]^inputs."""
    model = random_network([width] * 2, seed, inputs=inputs)
    if inputs == 1:
        knots = len(hs.skelex_line(model, -1, 1).knots)
        return knots - 1, knots, 2
    mesh = hs.skelex(model, [(-1, 1)] * inputs, progress=False).mesh
    sides, rings = len(mesh.corners) / len(mesh), (len(mesh.offsets) - 1) / len(mesh)
    corners = sides if inputs == 2 else 2 + sides / 2 - rings  # by Euler's formula
    return len(mesh), len(np.unique(mesh.points, axis=0)), corners
