"""What users stored with a release opens whole. The files in released/ were made by d6241d1."""

import shutil

import pytest
from stored_files import RELEASED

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
