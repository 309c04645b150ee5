from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import shapely
import torch
import wine
from models import public_network
from networks import (
    CASES,
    SEEDS,
    UNIT,
    build,
    family,
    forward,
    gaussian_layers,
    integer_layers,
    sample,
)
from shapes import SHAPES, decision_of, zigzag
from torch import nn

import hyperstrip as hs
from hyperstrip.geometry.boundex import membership, seeds
from hyperstrip.geometry.distil.distilling import edges_of, faces_of
from hyperstrip_book.measures import distinct_lines
from hyperstrip_book.toy import random_network


def differences(first, second):
    empty = shapely.Polygon()
    pairs = (
        [decision.polygons.get(c, empty) for c in range(decision.classes)]
        for decision in (first, second)
    )
    return shapely.union_all(shapely.symmetric_difference(*pairs))


def check(decision, **options):
    """Returns the distilled network's skeleton, having compared its polygons and counted it."""
    skeleton = hs.skelex(hs.distil(decision, **options), decision.box, threads=1, progress=False)
    again, sides = hs.boundex(skeleton), np.diff(decision.box)
    rounding = 1e-11 + 1e-14 * (np.abs(decision.box) / sides).max()
    assert again.classes == decision.classes
    assert differences(again, decision).area < rounding * sides.prod()
    edges = edges_of(faces := faces_of(decision))
    bound = 1.1 * edges + 3 if len(decision.polygons) < 3 else 2 * edges + len(faces)
    # Among more classes the boundary is a crease of two outputs, and rounding can part the two.
    slivers = shapely.area(skeleton.linear_regions().polygons) < 1e-13 * sides.prod()
    assert len(slivers) - slivers.sum() * (len(decision.polygons) > 2) <= bound
    return skeleton


def centred(model):
    model[-1].bias.data -= torch.tensor(np.median(forward(model, sample(UNIT)), 0))
    return model


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("keep_edges", [False, True])
def test_generated_networks(seed, keep_edges):
    rng, activation = family(seed)
    sizes = [2, 7, 7, 1 + seed % 4]
    for model in (
        centred(build(gaussian_layers(rng, sizes), activation)),
        build(integer_layers(rng, sizes), activation),
    ):
        check(hs.boundex(hs.skelex(model, ((-1, 2), (-1.5, 1)))), keep_edges=keep_edges)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_awkward_networks(case):
    model = build([(layer["weight"], layer["bias"]) for layer in case["layers"]])
    check(hs.boundex(hs.skelex(model, case["box"])))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", SEEDS[::5])
def test_holes_pieces_and_spirals(shape, seed):
    check(decision_of(shape(np.random.default_rng(seed), 16 + 5 * seed % 70)))


@pytest.mark.parametrize("network", ["1_1", "2_9"])
def test_acas_xu(network):
    """Its distilled network takes minutes to map whole, so only windows of it get a skeleton."""
    path = public_network(f"ACASXU_run2a_{network}_batch_2000.onnx")
    plane = hs.Plane((0.15, 0, 0, 0.1, 0.1), (0.45, 0, 0, 0, 0), (0, 0.5, 0, 0, 0))
    decision = hs.boundex(hs.skelex(path, UNIT, plane=plane), rule="lowest")
    small = hs.distil(decision)
    left = differences(decision, hs.boundex(small, UNIT, probes=128))
    probes = np.meshgrid(*seeds.ticks_of(128)[:, 1:-1])
    for island in [part for part in shapely.get_parts(left) if part.area > 1e-12]:
        assert not shapely.contains_xy(island, *probes).any()  # so the walk could miss it
        window = np.reshape(island.bounds, (2, 2)).T
        found = differences(decision, hs.boundex(hs.skelex(small, window)))
        assert found.intersection(island.envelope).area < 1e-12


def test_a_boundary_of_over_150_edges_is_capped_and_still_maps():
    model = random_network([64] * 3, classes=2)
    assert len(check(hs.boundex(hs.skelex(model, UNIT))).linear_regions()) < 245


def test_a_torn_boundary_is_never_returned(monkeypatch):
    merge = membership._merge

    def tear(*pieces):
        whole, stray = merge(*pieces), shapely.LineString([(0.5, 0), (0.6, 0)])
        return replace(whole, boundary=whole.boundary.union(stray))

    monkeypatch.setattr(membership, "_merge", tear)
    with pytest.raises(hs.HyperstripError, match="where its boundary runs"):
        hs.boundex(hs.skelex(nn.Identity(), UNIT))


def test_a_convex_polygon_and_no_boundary_meet_the_lower_bound():
    assert len(check(decision_of(shapely.Point(0, 0).buffer(0.5, 3))).linear_regions()) == 12
    for bias in ([1], [-1], [0, 2, 1]):
        decision = hs.boundex(hs.skelex(build([(np.zeros((len(bias), 2)), bias)]), UNIT))
        assert len(check(decision).cells) == 1


def test_kept_edges_have_the_models_own_maps():
    model = centred(build(gaussian_layers(np.random.default_rng(0), [2, 12, 12, 1])))
    decision = hs.boundex(hs.skelex(model, ((-1, 1), (-4, 4))))
    near = shapely.line_interpolate_point(
        decision.boundary, np.linspace(0.1, 0.9, 40), normalized=True
    )
    points = shapely.get_coordinates(near) + [1e-6, 2e-6]
    small = hs.distil(decision, keep_edges=True)
    assert forward(small, points) == pytest.approx(forward(model, points), rel=1e-6)


def test_a_deep_formula_makes_a_shallow_network():
    decision = decision_of(zigzag(None, 3000))
    small, points = hs.distil(decision), sample(UNIT)
    assert len(small.rounds) < 70
    assert (forward(small, points).argmax(1) == decision.classify(points)).all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("dynamo", [False, True])
def test_it_exports_to_onnx(dynamo, tmp_path):
    decision, path = hs.boundex(wine.skeleton()), str(tmp_path / "small.onnx")
    points = sample(decision.box)
    torch.onnx.export(hs.distil(decision), (torch.tensor(points),), path, dynamo=dynamo)
    session = onnxruntime.InferenceSession(path)
    (scores,) = session.run(None, {session.get_inputs()[0].name: points})
    assert (scores.argmax(1) == decision.classify(points)).all()
    assert (hs.boundex(hs.skelex(path, decision.box)).classify(points) == scores.argmax(1)).all()


def test_it_takes_a_decision():
    with pytest.raises(hs.HyperstripError, match="not a Skeleton"):
        hs.distil(hs.skelex(nn.Identity(), UNIT))


def test_edges_on_one_line_count_once_in_the_lower_bound():
    comb = shapely.box(-0.5, -0.5, 0.5, 0.5).difference(shapely.box(-0.1, 0, 0.1, 1))
    assert (edges_of(faces_of(decision := decision_of(comb))), distinct_lines(decision)) == (8, 7)
