"""The measurements behind the chapter on the CIFAR-10 networks, on a small case."""

from types import SimpleNamespace

import numpy as np
import pytest
import shapely
import torch
from networks import forward, sample

from hyperstrip import HyperstripError
from hyperstrip.data.splits import Split
from hyperstrip_book import cnn_maps
from hyperstrip_book.cnn_maps import CnnResults
from hyperstrip_book.trained import ACTIVATIONS, LAYERS, pick_images

STORED = CnnResults(SimpleNamespace(retrain=False, runs_dir=None))


@pytest.fixture(scope="module")
def close_images():
    """Three smooth images, close together around a change of the Cone network's class."""
    model, ramp = STORED.network("cone").model.double(), np.linspace(0, 255, 32)
    a, b, c = (
        np.broadcast_to(x, (32, 32, 3)) for x in (ramp[:, None], ramp[:, None, None], [0, 0, 255])
    )
    mixtures = a + np.linspace(0, 1, 200).reshape(-1, 1, 1, 1) * (c - a)
    first = np.diff(forward(model, mixtures).argmax(1)).nonzero()[0][0]
    return np.stack([mixtures[first], mixtures[first + 1], mixtures[first] + (b - a) / 200])


def test_the_rule_that_picks_images():
    assert pick_images([3, 8, 8, 0, 6, 6, 1, 6, 3, 1], 3) == [[0, 1, 3], [4, 6, 8]]


def test_the_stored_results_belong_to_the_stored_networks():
    for activation in ACTIVATIONS:
        assert STORED.network(activation).record.spec.name == f"{activation}_width=10_seed=0"
        assert len(STORED.line(activation, 49)["creases"]) <= len(LAYERS)
        assert len(set(STORED.plane(activation, 2)["labels"])) == 3


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_stored_proofs_cover_their_planes(activation):
    for number in range(3):
        tiles, _ = cnn_maps.proof_tiles(STORED.plane(activation, number))
        assert tiles[:, 2:].prod(1).sum() == pytest.approx(1, abs=1e-12)


def test_a_small_plane_agrees_with_forward_passes(close_images, monkeypatch):
    monkeypatch.setattr(cnn_maps, "PROBES", 4)
    model, points = STORED.network("cone").model, sample(cnn_maps.BOX, 200)
    result = cnn_maps.map_plane(model, close_images, grid=10)
    assert result["worst_tie"] < 1e-9 and result["grid"]["other_points"] == 0
    assert len(result["areas"]) == result["grid"]["pieces"] > 1

    inputs = cnn_maps.plane_through(close_images).embed(points)
    labels = forward(model.double(), inputs).argmax(1)
    for label, text in result["polygons"].items():
        inside = shapely.intersects_xy(shapely.from_wkt(text), *points.T)
        assert (inside == (labels == int(label))).all()

    z, unfolded = forward(model[:2], inputs), cnn_maps.unfold(model, close_images)
    changed = forward(model[3], z).argmax(1) != labels
    assert unfolded["changed_share"] == pytest.approx(changed.mean(), abs=0.08)
    assert unfolded["past_share"] == pytest.approx((z.max(1) > 1).mean(), abs=0.08)


def test_retraining_writes_a_result_that_is_then_read(close_images, tmp_path):
    options = {"runs_dir": tmp_path, "data_dir": None, "download": False}
    reader, maker = (CnnResults(SimpleNamespace(retrain=r, **options)) for r in (False, True))
    with pytest.raises(HyperstripError, match="retrain True"):
        reader.line("cone", 0)
    vars(maker)["_test_set"] = Split(torch.tensor(close_images), torch.arange(3))
    made = maker.line("cone", 0)
    assert len(made["changes"]) == 1 and sum(made["creases"]) > 10
    assert reader.line("cone", 0) == made
