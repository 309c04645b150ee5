"""Deep, steep and saturated networks: a map is right, or it is refused."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import rational
import torch
from models import Lambda
from networks import (
    SEEDS,
    UNIT,
    build,
    check_invariants,
    forward,
    gaussian_layers,
    integer_layers,
    sample,
)
from torch import nn

import hyperstrip as hs
from hyperstrip.geometry.skelex import cutting_job
from hyperstrip.network.graph import Network

WIDE = ((-3, 3), (-3, 3))


def chain(sizes, activation=nn.ReLU):
    layers = [(nn.Linear(m, n).double(), activation()) for m, n in itertools.pairwise(sizes)]
    return nn.Sequential(*itertools.chain(*layers))[:-1]


def check_classes(model, box):
    points = sample(box, 2000)
    labels = hs.boundex(hs.skelex(model, box)).classify(points)
    assert (labels == forward(model, points).argmax(1)).all()


@pytest.mark.parametrize("seed", SEEDS[:3])
@pytest.mark.parametrize(("width", "depth"), [(32, 100), (8, 50), (16, 200)])
def test_deep_networks_without_biases(width, depth, seed):
    torch.manual_seed(seed)
    model = chain([2, *[width] * depth, 3])
    for layer in model[::2]:
        nn.init.kaiming_normal_(layer.weight)
        nn.init.zeros_(layer.bias)
    check_invariants(model, WIDE)
    check_classes(model, WIDE)


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_deep_networks_with_biases_and_dead_layers(seed):
    rng = np.random.default_rng(seed)
    layers = [(w, b / 10) for w, b in gaussian_layers(rng, [2, *[6] * rng.integers(30, 201), 3])]
    if seed % 2:
        layers[rng.integers(len(layers) - 1)][1][:] = -1e3
    check_invariants(build(layers, "leaky" if seed % 4 == 2 else "relu"), WIDE)


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_a_deep_residual_network(seed):
    torch.manual_seed(seed)
    first, *blocks, last = chain([2, *[6] * 100, 3])[::2]

    def run(x):
        h = first(x)
        for block in blocks:
            h = h - block(h.relu()) / 4
        return last(h)

    check_invariants(Lambda(run), UNIT)


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_steep_saturated_networks_get_the_right_classes(seed):
    torch.manual_seed(seed)
    model = chain([2, *[8] * 6, 3], nn.Hardtanh)
    for weights in model.parameters():
        weights.data = torch.randint(-127, 128, weights.shape).double()
    check_classes(model, WIDE)


@pytest.mark.parametrize("steepness", [1e6, 1e15, 1e30])
def test_a_steep_place_does_not_blur_the_rest(steepness):
    layers = [([[1, 0], [0, 1], [0, -1]], [-0.9, 0, 0]), ([[steepness, 1, 0], [0, 0, 1]], [0, 0])]
    skeleton = hs.skelex(build(layers), UNIT)
    assert len(skeleton.linear_regions()) == 4
    assert hs.boundex(skeleton).polygons[1].area == pytest.approx(1.9)


@pytest.mark.parametrize("seed", SEEDS)
def test_neurons_that_wake_only_in_a_small_place_stay_exact(seed):
    rng = np.random.default_rng(seed)
    diamond = [[1, 0], [-1, 0], [0, 1], [0, -1]], np.array([-20, 20, -11, 11]) / 64
    bumps = -np.ones((4, 4)) - rng.integers(3, size=(4, 4)), np.full(4, 1 / 128)
    hidden = [(3 * weight, bias / 512) for weight, bias in integer_layers(rng, [4, 5, 4, 3])]
    layers = [diamond, bumps, *hidden]
    skeleton, exact = check_invariants(build(layers), UNIT), rational.cells(layers, UNIT)
    assert len(skeleton.cells) == len(exact)
    assert len(skeleton.linear_regions()) == rational.count_linear_regions(exact)


@pytest.mark.parametrize("activation", [nn.ReLU, hs.Cone, nn.Hardtanh])
def test_trained_networks(activation):
    torch.manual_seed(0)
    model, points = chain([2, *[12] * 8, 3], activation), torch.tensor(sample(WIDE))
    labels = (points.norm(dim=1) + points[:, 0].sin()).long() % 3
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(150):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(points), labels).backward()
        optimizer.step()
    check_invariants(model, WIDE)
    check_classes(model, WIDE)


def test_logits_that_rounding_swamps_are_refused():
    skeleton = hs.skelex(build([(np.eye(2), [1e14, 1e14])]), UNIT)
    with pytest.raises(hs.HyperstripError, match="beyond float64.*logits differ by"):
        hs.boundex(skeleton)


def test_a_map_that_rounding_would_spoil_is_refused():
    model = Lambda(lambda x: torch.maximum(x[:, :1], -1e20 * (x[:, 1:] + 2).abs()))
    with pytest.raises(hs.HyperstripError, match="misses its forward pass"):
        hs.skelex(model, UNIT)


@pytest.mark.parametrize("seed", SEEDS)
def test_restriction_keeps_degenerate_networks_exact(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    layers = [(0.7 * np.sign(w), 0 * b) for w, b in gaussian_layers(rng, [2, *[4] * 5, 3])]
    layers[-1][1][:] = 0.1, 0.2, 0.3
    whole = hs.skelex(build(layers), WIDE)
    monkeypatch.setattr(cutting_job, "_LARGE", 0)
    monkeypatch.setattr(Network, "cost", 10**6)
    restricted = check_invariants(build(layers), WIDE)
    assert len(restricted.linear_regions()) == len(whole.linear_regions())


@pytest.mark.parametrize("seed", [40, 90, 110])
def test_neurons_that_are_zero_only_by_cancellation(seed):
    rng = np.random.default_rng(seed)
    layers = [(0.7 * np.sign(w), 0 * b) for w, b in gaussian_layers(rng, [2, 4, 4, 4, 4])]
    model, box = build(layers), ((0, 2), (-1, 1))
    values = hs.skelex(model, box).evaluate(sample(box))
    np.testing.assert_allclose(values, forward(model, sample(box)), atol=1e-14)


def test_two_classes_that_barely_differ_are_told_apart():
    model = build([([[1, 0], [1, 1e-13], [-1, 0]], [0, 0, 0])])
    assert hs.boundex(hs.skelex(model, UNIT)).polygons[1].area == pytest.approx(1, abs=0.1)


def test_a_wrong_skeleton_or_decision_is_refused(monkeypatch):
    model = build(gaussian_layers(np.random.default_rng(0), [2, 8, 3]))
    right, engine = hs.skelex(model, UNIT), cutting_job.activation_regions

    def swapped(mesh):
        return replace(mesh, values=mesh.values[:, [1, 2, 0, 4, 5, 3]].copy())

    with pytest.raises(hs.HyperstripError, match="polygons disagree with its forward pass"):
        hs.boundex(replace(right, mesh=swapped(right.mesh)))

    def wrong_engine(*arguments, **options):
        mesh, forks = engine(*arguments, **options)
        return swapped(mesh), forks

    monkeypatch.setattr(cutting_job, "activation_regions", wrong_engine)
    with pytest.raises(hs.HyperstripError, match="misses its forward pass"):
        hs.skelex(model, UNIT)


@pytest.mark.parametrize("power", range(4, 24, 3))
@pytest.mark.parametrize(("centre", "low"), [(0, -1), (0, -1e-3), (1e3, -1)])
def test_on_a_vast_box_a_map_is_right_or_refused(power, centre, low):
    diamond = Lambda(lambda x: 1 - (x - centre).abs().sum(1, keepdim=True))
    inner = build(gaussian_layers(np.random.default_rng(0), [2, 16, 16, 3]))
    box, points = ((low * 2 * 10.0**power - 2, 10.0**power),) * 2, centre + sample(WIDE)
    for model in (diamond, Lambda(lambda x: inner(x - centre))):
        expected = forward(model, points)
        expected = expected.argmax(1) if expected.shape[1] > 1 else expected[:, 0] > 0
        try:
            assert (hs.boundex(hs.skelex(model, box)).classify(points) == expected).all()
        except hs.HyperstripError as error:
            assert "beyond float64" in str(error) and power > 7


def test_a_network_without_biases_is_mapped_on_any_box():
    layers = [(w, 0 * b) for w, b in gaussian_layers(np.random.default_rng(0), [2, 8, 8, 3])]
    check_classes(build(layers), ((-1e13, 1e13),) * 2)
