"""The paper's own algorithm, and the engine against it."""

import numpy as np
import pytest
import shapely
import torch
from graphs import DenseGraph
from matplotlib.figure import Figure
from networks import SEEDS, UNIT, build, family, forward, gaussian_layers, integer_layers, sample
from torch import nn

import hyperstrip as hs
from hyperstrip import reference
from hyperstrip.reference import NeuronSkeleton, neuron_skeletons
from hyperstrip_book.toy import random_network


def check_against_the_engine(functions, model):
    skeleton = hs.skelex(model, UNIT)
    for output, function in enumerate(functions):
        areas = np.sort(shapely.area(skeleton.linear_regions(output).polygons))
        assert np.sort(shapely.area(function.polygons)) == pytest.approx(areas, abs=1e-7)
        points, values = function.vertices()
        assert skeleton.evaluate(points.clip(-1, 1))[:, output] == pytest.approx(values, abs=1e-6)
    engines, papers = hs.boundex(skeleton).polygons, reference.boundex(functions)
    assert engines.keys() == papers.keys()
    for label, polygon in papers.items():
        assert polygon.is_valid and polygon.symmetric_difference(engines[label]).area < 1e-7


@pytest.mark.parametrize("seed", SEEDS)
def test_the_engine_finds_the_same_regions_and_classes(seed):
    rng, activation = family(seed)
    layers, sizes = integer_layers if seed % 2 else gaussian_layers, [2, 4, 3, 3 if seed % 3 else 1]
    model = build(layers(rng, sizes), activation)
    check_against_the_engine(reference.skelex(model, UNIT), model)


class Neuron:
    """A skeleton with the arithmetic that a DenseGraph asks of its values."""

    def __init__(self, skeleton):
        self.skeleton = skeleton

    def __add__(self, other):
        if isinstance(other, Neuron):
            return Neuron(self.skeleton.add(other.skeleton))
        return Neuron(self.skeleton.scale(1, other))

    def __rmul__(self, factor):
        return Neuron(self.skeleton.scale(factor))

    def __neg__(self):
        return -1 * self

    def maximum(self, other):
        return other + Neuron((self + -other).skeleton.activate())


@pytest.mark.parametrize("seed", SEEDS[:7])
def test_the_engine_agrees_on_graphs_with_skips_and_maxima(seed):
    def linear(layer, neurons):
        return layer.weight.detach().numpy() @ neurons + layer.bias.detach().numpy()

    model = DenseGraph(np.random.default_rng(seed), integer=seed % 3).double()
    x = np.array([Neuron(NeuronSkeleton.flat(UNIT, row)) for row in np.eye(2, 3)])
    outputs = model.run(x, linear, np.frompyfunc(Neuron.maximum, 2, 1), np.concatenate)
    check_against_the_engine([output.skeleton.merge() for output in outputs], model)


def test_every_kind_of_layer_is_evaluated_and_drawn():
    torch.manual_seed(0)
    shared, prelu = nn.Linear(3, 3, bias=False), nn.PReLU(3)
    prelu.weight.data = torch.tensor([0.1, -0.5, 2])
    first = nn.Sequential(nn.Linear(2, 3), prelu, shared, hs.activation("cone", gain=3))
    model = nn.Sequential(first, nn.Identity(), shared, nn.ReLU6(inplace=True), nn.Linear(3, 1))
    box = ((-9, 5), (2, 30))
    (function,) = reference.skelex(model, box)
    assert model[2].weight.dtype == torch.float32
    points = sample(box)
    assert function.evaluate(points) == pytest.approx(forward(model.double(), points)[:, 0])
    assert np.isnan(function.evaluate([[6, 3], [np.nan, 3]])).all()
    tiles = function.plot(ax=Figure().subplots()).collections[0]
    assert len(tiles.get_paths()) == len(function) > 3


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def hooked():
    layer = nn.Linear(2, 2)
    layer.register_forward_hook(lambda *call: -call[2])
    return layer


@pytest.mark.parametrize(
    ("model", "box", "message"),
    [
        (nn.Sequential(nn.Linear(2, 2), nn.Tanh()), UNIT, r"layer '1' \(Tanh\) is no"),
        (nn.Sequential(Doubled(2, 2)), UNIT, r"layer '0' \(Doubled\) is no"),
        (nn.Sequential(hooked()), UNIT, "has a hook"),
        ("model.onnx", UNIT, "str is no Sequential"),
        (nn.Sequential(nn.Linear(3, 2)), UNIT, "takes 3 inputs, not 2"),
        (nn.Sequential(nn.Linear(2, 65)), UNIT, "65 neurons, over 64"),
        (build([([[np.nan, 1]], [0])]), UNIT, "NaN"),
        (nn.Sequential(), ((1, 0), (0, 1)), "empty or reversed"),
        (nn.Sequential(), ((0, 1),) * 3, "four numbers"),
        (build([([[1e12, 0]], [0]), ([[1]], [0])], "hardtanh"), UNIT, "misses the model's"),
    ],
)
def test_anything_else_is_refused_by_name(model, box, message):
    with pytest.raises(hs.HyperstripError, match=message):
        reference.skelex(model, box)


@pytest.mark.parametrize("seed", [1, 34])
def test_the_papers_merge_leaves_no_loop_at_a_corner(seed):
    for _, neurons in neuron_skeletons(random_network([3, 3], seed), UNIT):
        assert all(shapely.is_valid(neuron.polygons).all() for neuron in neurons)
