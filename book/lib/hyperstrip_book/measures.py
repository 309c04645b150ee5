"""What the SkelEx chapters count: regions, edges, and the tiles of a distilled network."""

from typing import Any

import numpy as np
import shapely
import torch
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from torch import nn

import hyperstrip as hs
from hyperstrip.geometry.distil.distilling import edges_of, faces_of
from hyperstrip.geometry.domain import Box
from hyperstrip.reference import NeuronSkeleton
from hyperstrip.support.arrays import Floats


def regions_by_pattern(model: nn.Sequential, skeleton: hs.Skeleton) -> int:
    """The linear regions of a chain of ReLU layers, with no tolerance for faint creases.

    Neighbouring cells join if they differ only in neurons from which no path of active neurons
    and non-zero weights leads to an output.
    """
    cells = skeleton.cells.polygons
    x, active = torch.tensor(shapely.get_coordinates(shapely.point_on_surface(cells))), []
    layers = [layer for layer in model if isinstance(layer, nn.Linear)]
    for layer in layers[:-1]:
        active.append((x := layer(x).relu()) > 0)
    heard = [torch.ones(len(cells), layers[-1].out_features, dtype=torch.bool)]
    for layer, on in zip(layers[:0:-1], active[::-1], strict=True):
        heard.append(on & (heard[-1].float() @ (layer.weight != 0).float() > 0))
    _, kind, sizes = np.unique(torch.cat(heard, 1), axis=0, return_inverse=True, return_counts=True)
    joined = [shapely.union_all(cells[kind == shared]) for shared in np.flatnonzero(sizes > 1)]
    return int((sizes == 1).sum() + sum(map(shapely.get_num_geometries, joined)))


def same_tiles(a: NeuronSkeleton, b: NeuronSkeleton) -> bool:
    centres = shapely.point_on_surface(a.polygons)
    mine, theirs = shapely.STRtree(b.polygons).query(centres, "within")
    areas = shapely.area(a.polygons[mine]), shapely.area(b.polygons[theirs])
    return len(a) == len(b) == len(mine) and np.allclose(*areas)


#: On the unit square, lines this close count as one.
SAME_LINE = 1e-9


def _edges(decision: hs.Decision) -> tuple[Floats, Floats]:
    """Where each edge starts on the unit square, and its step; once for each of its sides."""
    rings = [ring for face in faces_of(decision) for ring in face.rings]
    starts = np.concatenate([ring.corners[ring.inner] for ring in rings])
    return starts, np.concatenate([ring.steps[ring.inner] for ring in rings])


def count_edges(decision: hs.Decision) -> int:
    return edges_of(faces_of(decision))


def distinct_lines(decision: hs.Decision, tolerance: float = SAME_LINE) -> int:
    """The number of lines that the boundary's edges lie on."""
    starts, steps = _edges(decision)
    normals = steps[:, ::-1] * [-1, 1] / np.hypot(*steps.T)[:, None]
    tree = KDTree(np.column_stack([normals, (normals * starts).sum(1)]))
    near = tree.sparse_distance_matrix(tree, tolerance, output_type="coo_matrix")
    near.data[:] = 1
    return connected_components(near)[0] // 2


def _gap_gradients(model: nn.Module, points: Floats) -> Floats:
    x = torch.tensor(points, requires_grad=True)
    best = model(x).topk(2).values
    return torch.autograd.grad((best[:, 0] - best[:, 1]).sum(), x)[0].numpy()


def keeps_edges(model: nn.Module, small: nn.Module, decision: hs.Decision) -> bool:
    """Whether the two have one affine map beside each edge, and so one crease at each bend."""
    starts, steps = _edges(decision)
    points = Box.of(decision.box).from_unit(starts + steps @ [[0.5, 1e-6], [-1e-6, 0.5]])
    ours, theirs = (_gap_gradients(network, points) for network in (small, model))
    return bool((np.hypot(*(ours - theirs).T) <= 1e-6 * np.hypot(*theirs.T)).all())


def measure(model: nn.Module, box: Any) -> dict[str, Any]:
    """The model's counts, and those of its distilled networks, which are mapped to check them."""
    skeleton = hs.skelex(model, box, progress=False)
    decision, empty = hs.boundex(skeleton), shapely.Polygon()
    faces, two = faces_of(decision), decision.classes == 2
    edges, small = edges_of(faces), hs.distil(decision)
    keeping = hs.distil(decision, keep_edges=True)
    results = [hs.skelex(network, box, progress=False) for network in (small, keeping)]
    wrong = [
        polygon.symmetric_difference(again.polygons.get(label, empty)).area
        for again in map(hs.boundex, results)
        for label, polygon in decision.polygons.items()
    ]
    return {
        "cells": len(skeleton.cells),
        "edges": edges,
        "lower bound": distinct_lines(decision) if two else np.nan,
        "tiles": len(results[0].linear_regions()),
        "tiles, creases kept": len(results[1].linear_regions()),
        "parameters before": sum(weight.numel() for weight in model.parameters()),
        "parameters after": sum(weight.numel() for weight in small.parameters()),
        "looser bound": distinct_lines(decision, 10 * SAME_LINE) if two else np.nan,
        "limit": 1.1 * edges + 3 if two else 2 * edges + len(faces),
        "kept": keeps_edges(model, keeping, decision) if two else np.nan,
        "wrong": max(wrong) / np.diff(box).prod(),
    }
