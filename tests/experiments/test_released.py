"""What users stored with a release opens whole. Each record in released/ names its commit."""

import shutil

import pandas as pd
import pytest
from stored_files import RELEASED

import hyperstrip as hs
from hyperstrip.experiments import hardware
from hyperstrip.experiments.records import checkpoint_path, read_checkpoint, read_record
from hyperstrip.experiments.training import Run


def test_a_mid_run_checkpoint_resumes_to_the_same_record(images, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "has_bf16", lambda device: False)
    ended = read_record(RELEASED / "cone_width=10_seed=0_epochs=2_batch-size=32.json")
    path = checkpoint_path(tmp_path, ended.spec)
    path.parent.mkdir(parents=True)
    shutil.copy(RELEASED / path.name, path)
    record = Run(ended.spec, images, read_checkpoint(tmp_path, ended.spec)).train_epoch().record
    assert record.status == "finished" and record.history[0] == ended.history[0]
    for loss in ("train_loss", "test_loss"):
        assert record.history[1][loss] == pytest.approx(ended.history[1][loss], rel=2e-5)


@pytest.fixture
def with_tallies(users_folder):
    shutil.copytree(RELEASED / "tallies", ".", dirs_exist_ok=True)
    settings = {"widths": 3, "epochs": 3, "learning_rate": 0.1, "progress": False}
    return lambda names, data, seeds: hs.compare(names, f"mine:{data}", seeds=seeds, **settings)


def test_runs_with_tallies_give_the_same_gap_and_model(with_tallies):
    found = with_tallies(["relu", "cone"], "load", "0-4")
    assert {record.provenance["commit"][:7] for record in found.records} == {"21f39ce"}
    (gap,) = found.gaps().itertuples()
    assert (gap.covers, gap.test_rows) == ("seeds and test rows", 80)
    assert (gap.low, gap.high, gap.p) == pytest.approx((-0.207345, 0.327345, 0.566977), abs=1e-6)
    row = pd.DataFrame([(pd.Series([360, 361, 362], list("abc")) * 37 % 211) / 64 - 1.5])
    assert found.model("relu")(row)[0] == pytest.approx([-0.5349, 0.5659], abs=1e-4)


@pytest.mark.parametrize("data", ["load", "repeated"])
def test_a_mid_run_checkpoint_with_tallies_resumes_to_the_same_record(with_tallies, data):
    (record,) = with_tallies(["cone"], data, [5]).records
    assert record.provenance["commit"].startswith("21f39ce")
    assert record.history[-1]["test_loss"] == pytest.approx(0.296453, rel=1e-4)
    assert sum(record.tallies.right[-1]) / sum(record.tallies.rows) == 0.8875


def test_older_tallies_of_repeated_rows_are_not_mixed_with_newer_ones(with_tallies):
    assert with_tallies(["relu", "cone"], "repeated", "0-4").gaps()["runs"].item() == 5
    assert (
        with_tallies(["relu", "cone"], "repeated", "0-5").gaps()["covers"].item() == "seeds alone"
    )
    assert with_tallies(["relu", "cone"], "load", "0-5").gaps()["covers"].item() != "seeds alone"


def test_an_older_run_on_unix_times_opens_but_is_not_taken_for_a_new_one(with_tallies):
    assert hs.read_runs("runs/mine@timed").table()["runs"].tolist() == [1]
    with pytest.raises(hs.HyperstripError, match="the data set mine:timed has changed"):
        with_tallies(["relu"], "timed", [0])
