import argparse
import http.client
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from filelock import SoftFileLock

from hyperstrip import HyperstripError
from hyperstrip.cli import main
from hyperstrip.commands.sweeping import add_arguments, read_plan
from hyperstrip.experiments import workers
from hyperstrip.experiments.records import (
    checkpoint_path,
    find_records,
    read_checkpoint,
    record_path,
)
from hyperstrip.experiments.spec import RunSpec, grid
from hyperstrip.experiments.sweep import _RUNS_IN_TURN, _Sweep, sweep
from hyperstrip.experiments.training import train_in_turn
from hyperstrip.experiments.workers import local_workers
from hyperstrip.support import files
from hyperstrip_book.build import plans

SHORT = RunSpec("imagenette", "cone", 10, 0, epochs=2)
EVERY_EPOCH = """
import runpy
from hyperstrip.experiments import workers

workers._SECONDS_A_CHECKPOINT = 0
runpy.run_module("hyperstrip", run_name="__main__")
"""


def start(data_dir, runs_dir, *flags):
    command = ["sweep", "imagenette", "--data-dir", data_dir, "--runs-dir", runs_dir, *flags]
    return subprocess.Popen(
        [sys.executable, "-c", EVERY_EPOCH, *command], stderr=subprocess.DEVNULL
    )


def histories(records):
    return [record.history for record in records]


def test_a_killed_sweep_resumes_to_the_same_run(data_dir, tmp_path):
    spec = RunSpec("imagenette", "cone", 10, 0, epochs=60)
    flags = "--activations", "cone", "--widths", "10", "--seeds", "0", "--epochs", "60"
    with start(data_dir, tmp_path / "killed", *flags) as process:
        while process.poll() is None and not checkpoint_path(tmp_path / "killed", spec).exists():
            time.sleep(0.005)
        process.kill()
    assert read_checkpoint(tmp_path / "killed", spec).record.status == "running"

    folders = tmp_path / "killed", tmp_path / "whole"
    resumed, whole = (sweep([spec], folder, data_dir=data_dir) for folder in folders)
    assert histories(resumed) == histories(whole)
    weights = (read_checkpoint(folder, spec).model for folder in folders)
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_short_epochs_share_a_checkpoint_and_end_in_the_same_run(data_dir, tmp_path, monkeypatch):
    spec, found = RunSpec("imagenette", "cone", 10, 0, epochs=6), {}
    for seconds in (0, 1000):
        written = []
        monkeypatch.setattr("hyperstrip.experiments.workers._SECONDS_A_CHECKPOINT", seconds)
        monkeypatch.setattr(_Sweep, "_report", lambda _, record, to=written: to.append(record))
        sweep([spec], tmp_path / str(seconds), data_dir=data_dir)
        found[len(written)] = written[-1].history
    assert list(found) == [6, 1] and found[6] == found[1]


def test_runs_in_turn_give_the_records_of_runs_alone(data_dir, tmp_path, monkeypatch):
    specs = [replace(SHORT, seed=seed, epochs=2 + seed) for seed in range(4)]
    specs.insert(1, replace(SHORT, activation="parabolic-cone", feature_scale=1e30))  # it diverges
    specs.insert(4, replace(SHORT, activation="torch.nn:RReLU"))  # it draws numbers itself
    alone, sizes = sweep(specs, tmp_path / "alone", data_dir=data_dir), []
    monkeypatch.setitem(_RUNS_IN_TURN, "cpu", 3)
    monkeypatch.setattr(
        workers, "train_in_turn", lambda runs: sizes.append(len(runs)) or train_in_turn(runs)
    )
    assert histories(sweep(specs, tmp_path / "in turn", data_dir=data_dir)) == histories(alone)
    assert sizes[:3] == [3, 2, 1]


def test_two_sweeps_on_one_folder_equal_one(data_dir, tmp_path):
    specs = grid("imagenette", widths=[10], seeds=[0, 1], epochs=5)
    flags = "--widths", "10", "--seeds", "0,1", "--epochs", "5", "--jobs"
    processes = [start(data_dir, tmp_path / "both", *flags, jobs) for jobs in "12"]
    alone = sweep(specs, tmp_path / "alone", data_dir=data_dir)
    assert [process.wait() for process in processes] == [0, 0]
    assert histories(find_records(tmp_path / "both", specs)) == histories(alone)
    assert len(list((tmp_path / "both" / "imagenette").iterdir())) == len(specs)


def test_a_worker_that_keeps_a_large_data_set_is_not_replaced():
    def work(megabytes):
        sys.kept = b"x" * (megabytes << 20)
        time.sleep(1.1)  # loky weighs a worker at most once a second
        return os.getpid()

    with local_workers(1) as pool:
        assert len({pool.submit("0", work, size).result() for size in (0, 400, 400)}) == 1


def test_a_recorded_run_is_not_trained_again(data_dir, tmp_path):
    first = sweep([SHORT], tmp_path, data_dir=data_dir)
    shutil.rmtree(tmp_path / "checkpoints")
    assert sweep([SHORT], tmp_path, data_dir=tmp_path / "no data") == first


def test_a_diverged_run_is_recorded_as_strict_json(data_dir, tmp_path):
    spec = RunSpec("imagenette", "parabolic-cone", 10, 0, feature_scale=1e30)
    (record,) = sweep([spec], tmp_path, data_dir=data_dir)
    assert record.status == "diverged" and record.history[-1]["test_loss"] is None
    json.loads(record_path(tmp_path, spec).read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "is damaged.*delete it"),
        (lambda text: "[]", "is damaged"),
        (lambda text: text.replace("test_accuracy", "accuracy"), "lacks 'test_accuracy'"),
        (lambda text: text.replace('"epochs": 2', '"epochs": 3'), "after 2 epochs"),
        (lambda text: text.replace('"seed": 0', '"seed": 1'), "holds another run"),
        (lambda text: text.replace('"cone"', '"coen"'), "unknown activation 'coen'.*Correct that"),
        (lambda text: text.replace('"width"', '"widht"'), "'widht'.*Correct that field"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "Upgrade hyperstrip"),
    ],
)
def test_a_damaged_record_is_named_and_left_alone(data_dir, tmp_path, damage, message):
    sweep([SHORT], tmp_path, data_dir=data_dir)
    path = record_path(tmp_path, SHORT)
    path.write_text(damaged := damage(path.read_text()))
    with pytest.raises(HyperstripError, match=f"{path.name}.*{message}"):
        sweep([SHORT], tmp_path, data_dir=data_dir)
    assert path.read_text() == damaged


def test_a_damaged_checkpoint_is_named(data_dir, tmp_path):
    sweep([SHORT], tmp_path, data_dir=data_dir)
    record_path(tmp_path, SHORT).unlink()
    path = checkpoint_path(tmp_path, SHORT)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(HyperstripError, match=f"{path.name} is damaged"):
        sweep([SHORT], tmp_path, data_dir=data_dir)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cifar10", "CIFAR-10 is missing"),
        ("imagenette", "Fetch it with --download"),
        ("mnist", "unknown data set 'mnist'"),
        ("cifar10 --activations relu,coen", "unknown activation 'coen'"),
        ("cifar10 --widths 1000000", "width must be at most"),
        ("cifar10 --widths 1,024", "Write 1024, or '1, 24'"),
        ("cifar10 --seeds 4-0", "must run upwards"),
        ("cifar10 --seeds 0-99999999999", "10,000 values at most"),
        ("imagenette --trunk-activation cone", "no convolutions"),
        ("cifar10 --activations absent:Bump", "No module named 'absent'"),
        ("cifar10 --activations ../up:Bump", "must be module:name"),
        ("cifar10 --backbone vgg19", "leave backbone and image_scale out"),
        ("cifar10 --device cuda:99", "CUDA devices"),
    ],
)
def test_the_command_refuses_in_one_line(arguments, message, tmp_path, capsys):
    where = ["--data-dir", str(tmp_path), "--runs-dir", str(tmp_path), "--jobs", "1"]
    assert main(["sweep", *arguments.split(), *where]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_settings_that_differ_show_in_the_file_name(data_dir, tmp_path):
    runs = "--activations Leaky_ReLU --widths [4] --seeds 0 --epochs 1 --options slope=0.3"
    where = ["--data-dir", str(data_dir), "--runs-dir", str(tmp_path)]
    assert main(["sweep", "Imagenette", *runs.split(), "--dropout", "0.5", *where]) == 0
    names = [path.name for path in (tmp_path / "imagenette").iterdir()]
    assert names == ["leaky-relu_width=4_seed=0_slope=0.3_epochs=1.json"]


def test_repeated_flags_and_ranges_add_up(data_dir, tmp_path, capsys):
    start = f"sweep imagenette --data-dir {data_dir} --runs-dir {tmp_path} --jobs 1 --epochs 1"
    start += " --activations relu --widths 4"
    for seeds, said in [("0-2 --seeds 5", "4 runs done"), ("1", "1 run done")]:
        assert main(f"{start} --seeds {seeds}".split()) == 0
        assert (
            capsys.readouterr().out
            == f"{said}, 0 diverged; {tmp_path}/imagenette holds 4 records\n"
        )


@pytest.mark.parametrize("dataset", ["cifar10", "imagenette"])
def test_a_download_that_is_cut_short(dataset, tmp_path, capsys, monkeypatch):
    def cut_short(*_, **__):
        raise http.client.IncompleteRead(b"")

    for name in ("cifar", "imagenette"):
        monkeypatch.setattr(f"torchvision.datasets.{name}.download_and_extract_archive", cut_short)
    where = f"--data-dir {tmp_path} --runs-dir {tmp_path} --jobs 1"
    assert main(f"sweep {dataset} --download {where}".split()) == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert "IncompleteRead" in last and "Try again" in last and "--download" not in last


def test_the_books_plan_goes_seed_by_seed():
    specs = read_plan("cifar10")
    assert len(specs) == len(plans.book_plan("cifar10"))
    assert [spec.seed for spec in specs] == sorted(spec.seed for spec in specs)


def test_training_imports_no_geometry_or_notebook_package(data_dir, tmp_path):
    script = (
        "import sys; from hyperstrip.cli import main; main(sys.argv[1:]);"
        "print({'shapely', 'numba', 'onnx', 'matplotlib', 'pandas', 'papermill'} & {*sys.modules})"
    )
    runs = "sweep imagenette --widths 4 --seeds 0 --epochs 1 --jobs 1"
    where = "--data-dir", data_dir, "--runs-dir", tmp_path
    output = subprocess.check_output([sys.executable, "-c", script, *runs.split(), *where])
    assert output.decode().splitlines()[-1] == "set()"


def test_a_lock_that_another_host_left_is_named(data_dir, tmp_path, monkeypatch):
    """Without flock, filelock takes a file that exists for a lock that is held."""
    locks = [checkpoint_path(tmp_path, SHORT).with_suffix(".lock"), tmp_path / "data.lock"]
    for lock in locks:
        lock.parent.mkdir(parents=True, exist_ok=True)
        lock.write_text("1234\nanother-host\n")
    said = []

    def obey(message, **_):
        said.append(message)
        next(lock for lock in locks if str(lock) in message).unlink()

    for module in ("experiments.sweep", "support.files"):
        monkeypatch.setattr(sys.modules[f"hyperstrip.{module}"], "FileLock", SoftFileLock)
    monkeypatch.setattr(files, "warnings", SimpleNamespace(warn=obey))
    monkeypatch.setattr(files, "_SECONDS_IN_SILENCE", 0)
    with files.locked(locks[1]):
        assert len(sweep([SHORT], tmp_path, data_dir=data_dir)) == 1
    assert len(said) == 2 and all("requeued a job, delete" in message for message in said)


def test_a_folder_that_cannot_be_written_is_refused_before_any_training(tmp_path):
    (tmp_path / "imagenette").write_text("a file, where the records' folder should be")
    with pytest.raises(OSError, match="imagenette"):
        sweep([SHORT], tmp_path, data_dir=tmp_path / "no data")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux can limit the cores")
def test_the_jobs_follow_the_cores_that_we_may_use():
    cores, parser = os.sched_getaffinity(0), argparse.ArgumentParser()
    os.sched_setaffinity(0, {min(cores)})
    try:
        add_arguments(parser)
    finally:
        os.sched_setaffinity(0, cores)
    assert parser.get_default("jobs") == 1
