import json

import numba
import numpy as np
import pytest
import shapely
import torch
from networks import UNIT, build, check_invariants, forward, gaussian_layers, sample
from numba.core import caching
from torch import nn

import hyperstrip as hs
from hyperstrip.support.compiling import compiled
from hyperstrip_book.figures import crossed_tiles
from hyperstrip_book.toy import random_network

#: Positive on the diamond |x| + |y| < 0.5.
DIAMOND = build([(np.eye(2), [0, 0]), ([[-1, -1]], [0.5])], "abs")


@pytest.mark.parametrize(
    ("hidden", "cells"), [([16] * 2, 225), ([32] * 3, 1981), ([64] * 4, 12_395)]
)
def test_benchmark_networks_have_the_known_counts(hidden, cells):
    assert len(check_invariants(random_network(hidden), UNIT).cells) == cells


def test_threads_do_not_change_the_result():
    one, three = (hs.skelex(random_network([64] * 3), UNIT, threads=n).cells for n in (1, 3))
    assert shapely.equals_exact(one.polygons, three.polygons, 0).all()


def test_class_polygons_merge_without_false_holes():
    decision = hs.boundex(hs.skelex(random_network([64] * 4), UNIT))
    parts = shapely.get_parts(list(decision.polygons.values()))
    assert shapely.coverage_is_valid(parts)
    holes = [shapely.Polygon(ring) for part in parts for ring in part.interiors]
    assert all(hole.area > 1e-12 for hole in holes)


def test_many_classes():
    model = build(gaussian_layers(np.random.default_rng(0), [2, 12, 40]), "cone")
    decision = hs.boundex(check_invariants(model, UNIT))
    assert (decision.classify(sample(UNIT)) == forward(model, sample(UNIT)).argmax(1)).all()


def test_one_output_a_hole_and_distances():
    skeleton = hs.skelex(DIAMOND, UNIT)
    decision = hs.boundex(skeleton)
    assert decision.polygons[1].area == pytest.approx(0.5)
    assert len(decision.polygons[0].geoms[0].interiors) == 1
    assert decision.boundary.length == pytest.approx(8**0.5)
    assert decision.distance([[0, 0], [1, 0]]) == pytest.approx([8**-0.5, 0.5])
    assert crossed_tiles(skeleton.cells, decision).all()


def test_points_outside_are_marked():
    skeleton, points = hs.skelex(DIAMOND, UNIT), [[1, 1], [1.0000001, 0], [np.nan, 0]]
    assert hs.boundex(skeleton).classify(points).tolist() == [0, -1, -1]
    assert np.isnan(skeleton.evaluate(points)[:, 0]).tolist() == [False, True, True]


def test_a_tie_between_two_losers_is_no_boundary():
    decision = hs.boundex(hs.skelex(build([([[1, 0], [-1, 0], [0, 0]], [0, 0, 5])]), UNIT))
    assert list(decision.polygons) == [2] and decision.boundary.is_empty
    assert decision.distance([0, 0]) == np.inf


def test_one_outputs_regions_ignore_the_others_creases():
    skeleton = hs.skelex(nn.ReLU(), UNIT)
    assert len(skeleton.linear_regions()) == 4
    assert skeleton.linear_regions(output=1).affine.shape == (2, 1, 3)


def test_geojson_has_the_standard_ring_order():
    collection = json.loads(json.dumps(hs.boundex(hs.skelex(DIAMOND, UNIT)).to_geojson()))
    ((outside, hole),) = collection["features"][0]["geometry"]["coordinates"]
    assert shapely.LinearRing(outside).is_ccw and not shapely.LinearRing(hole).is_ccw


def test_max_cells_is_exact():
    model = random_network([16, 16])
    assert len(hs.skelex(model, UNIT, max_cells=225).cells) == 225
    with pytest.raises(hs.HyperstripError, match="more than max_cells = 224"):
        hs.skelex(model, UNIT, max_cells=224)


def test_max_cells_stops_a_network_with_billions_of_cells():
    folds = build([(2 * np.eye(2), [-1, -1])] * 20, "abs")
    with pytest.raises(hs.HyperstripError, match="max_cells"):
        hs.skelex(folds, UNIT, max_cells=20_000)


@pytest.mark.parametrize(
    "box", [((0, 0), (0, 1)), ((1, -1), (0, 1)), ((0, np.inf), (0, 1)), (0, 1), "wide", None]
)
def test_bad_boxes_are_refused(box):
    with pytest.raises(hs.HyperstripError, match="^box"):
        hs.skelex(DIAMOND, box)


def test_a_plane_through_three_samples_keeps_their_distances():
    samples = torch.randn(3, 2, 5, generator=torch.Generator().manual_seed(0)).double()
    plane = hs.Plane.through(*samples)
    points = plane.project(samples)
    np.testing.assert_allclose(plane.embed(points), samples, atol=1e-12)
    assert np.hypot(*(points[1] - points[2])) == pytest.approx(float(samples[1].dist(samples[2])))


@pytest.mark.parametrize(
    ("make", "vectors", "message"),
    [
        (hs.Plane, ([0, 0], [1, 1], [2, 2]), "span no plane"),
        (hs.Plane, ([0, 0, 0], [1, 0], [0, 1]), "need one shape"),
        (hs.Plane, ([0, np.nan], [1, 0], [0, 1]), "finite"),
        (hs.Plane.through, ([0, 0], [1, 1], [3, 3]), "on one line"),
    ],
)
def test_bad_planes_are_refused(make, vectors, message):
    with pytest.raises(hs.HyperstripError, match=message):
        make(*vectors)


def test_a_thousand_winning_classes():
    sites = np.random.default_rng(0).uniform(-1, 1, (1000, 2))
    model = build([(sites, -(sites**2).sum(1) / 2)])  # the nearest site wins
    decision = hs.boundex(hs.skelex(model, UNIT))
    assert (decision.classify(sites) == np.arange(1000)).all()
    assert shapely.coverage_is_valid(list(decision.polygons.values()))


def test_evaluate_on_long_cells_at_clustered_points_and_on_the_border():
    model = build([(np.ones((400, 2)), np.linspace(-1.9, 1.9, 400)), (np.ones((1, 400)), [0])])
    points = np.vstack([1e-9 * sample(UNIT), sample(UNIT), np.sign(sample(UNIT)), [[1, 0.3]]])
    values = hs.skelex(model, UNIT).evaluate(points)
    np.testing.assert_allclose(values, forward(model, points), atol=1e-10)


def test_kernels_compile_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    with pytest.raises(RuntimeError, match="cannot cache function"):
        numba.njit(cache=True)(forward)
    assert compiled(lambda x: x + 1)(1) == 2
