"""The histograms under the activations' curves."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from noise import noise_images

from hyperstrip.experiments.tasks import TASKS
from hyperstrip_book import pre_activations


def assert_agrees_with_its_record(histogram):
    """Training counts these shares with code of its own, and may convolve in bfloat16."""
    last = histogram.record.history[-1]
    assert histogram.share_below(0) == pytest.approx(last["below_0"], abs=0.02)
    assert 1 - histogram.share_below(1) == pytest.approx(last["above_1"], abs=0.02)


def test_the_books_histograms_hold_every_input_and_agree_with_their_records():
    p = SimpleNamespace(seeds=[0], retrain=False, runs_dir=None)
    for (name, title), histogram in pre_activations.load_histograms(p).items():
        spec = histogram.record.spec
        assert (spec.activation, spec.learning_rate, spec.dropout) == (
            name,
            *pre_activations.TRAININGS[title],
        )
        assert histogram.counts.sum() == 10 * 10_000
        assert_agrees_with_its_record(histogram)


def test_a_readers_folder_gets_its_own_histograms_and_never_the_books(tmp_path, monkeypatch):
    images = [noise_images(20, 0)] * 2
    monkeypatch.setitem(TASKS, "cifar10", replace(TASKS["cifar10"], load=lambda *_: images))
    monkeypatch.setattr(pre_activations, "ACTIVATIONS", ["cone"])
    p = SimpleNamespace(seeds=[0], retrain=False, runs_dir=tmp_path)
    assert not any(pre_activations.load_histograms(p).values())

    vars(p).update(retrain=True, data_dir=None, device="cpu", download=False, jobs=1)
    for histogram in pre_activations.load_histograms(p).values():
        assert histogram.counts.sum() == 10 * 20
        assert_agrees_with_its_record(histogram)
