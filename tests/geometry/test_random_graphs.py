"""Seeded random graphs, against their forward pass, onnxruntime and rational arithmetic."""

import numpy as np
import pytest
import rational
from graphs import DenseGraph, image_graph
from models import check, check_file, export
from networks import SEEDS, UNIT, check_invariants
from torch import nn

import hyperstrip as hs

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.mark.parametrize("seed", range(2 * len(SEEDS)))
def test_dense_graphs_match_rational_arithmetic(seed):
    model = DenseGraph(np.random.default_rng(seed), integer=seed % 3).double()
    skeleton, exact = check_invariants(model, UNIT), rational.graph_cells(model.exact_maps, UNIT)
    assert len(skeleton.cells) == len(exact)
    assert len(skeleton.linear_regions()) == rational.count_linear_regions(exact)
    areas = {label: shape.area for label, shape in hs.boundex(skeleton).polygons.items()}
    assert areas == pytest.approx(rational.class_areas(exact), abs=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_image_graphs_match_their_forward_pass(seed):
    model, plane = image_graph(seed)
    check(hs.skelex(model, UNIT, plane=plane), model, plane, bent=False)  # some draw no bend


@pytest.mark.parametrize(
    ("seed", "dynamo"), [*((s, False) for s in SEEDS), *((s, True) for s in SEEDS[::3])]
)
def test_exported_graphs_match_onnxruntime(seed, dynamo, tmp_path):
    model, plane = image_graph(seed)
    # The newer exporter has no adaptive max-pooling.
    newer = dynamo and not any(isinstance(m, nn.AdaptiveMaxPool2d) for m in model.modules())
    path = export(model, (1, 2, 5, 4), tmp_path / "image.onnx", newer)
    check_file(path, plane)

    model = DenseGraph(np.random.default_rng(seed), integer=seed % 3)
    skeleton = check_file(export(model, (1, 2), tmp_path / "dense.onnx", dynamo))
    assert len(skeleton.linear_regions()) == len(hs.skelex(model, UNIT).linear_regions())
