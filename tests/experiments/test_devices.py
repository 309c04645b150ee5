"""`make test-gpu` runs these on CUDA. `make test` rehearses them on the CPU."""

import copy
from dataclasses import replace

import pytest
import torch
from networks import UNIT
from noise import noise_images
from torch import nn
from torch._subclasses import FakeTensorMode

import hyperstrip as hs
from hyperstrip.experiments import hardware
from hyperstrip.experiments.building import Builder
from hyperstrip.experiments.records import Checkpoint
from hyperstrip.experiments.spec import RunSpec
from hyperstrip.experiments.training import Run, train_in_turn

SPEC = RunSpec("cifar10", "cone", 10, 0, epochs=2, batch_size=32)


def on(device, images):
    return tuple(split.to(device) for split in images)


def stored(run):
    return Checkpoint.from_bytes(run.train_epoch().to_bytes())


@pytest.mark.parametrize("trunk", ["relu", "cone"])
def test_training_agrees_with_the_cpu(device, images, trunk, monkeypatch):
    monkeypatch.setattr("hyperstrip.experiments.fast._drop_quarter", lambda x, _: x)
    spec = replace(SPEC, dropout=0, trunk_activation=trunk)  # each device draws its own masks
    here, there = (Run(spec, on(where, images)) for where in ("cpu", device))
    for _ in range(2):
        ours, theirs = (run.train_epoch().record.history[-1] for run in (here, there))
        for loss in ("train_loss", "test_loss"):
            assert theirs[loss] == pytest.approx(ours[loss], rel=0.01)


def test_a_run_repeats_and_resumes_on_either_device(device, images):
    whole = Run(SPEC, on(device, images))
    half, end = stored(whole), stored(whole)
    assert stored(Run(SPEC, on(device, images), half)).record.history == end.record.history
    for first, second in ((device, "cpu"), ("cpu", device)):
        half = stored(Run(SPEC, on(first, images)))
        record = Run(SPEC, on(second, images), half).train_epoch().record
        assert record.status == "finished" and record.history[0] == half.record.history[0]
        assert record.history[1]["test_loss"] == pytest.approx(
            end.record.history[1]["test_loss"], rel=0.1
        )


def test_a_run_is_the_same_alone_and_beside_others(device, images):
    specs = [SPEC, replace(SPEC, seed=1, batch_size=48), replace(SPEC, activation="relu")]
    alone, together = ([Run(spec, on(device, images)) for spec in specs] for _ in range(2))
    for runs in (alone, together):
        runs[2].train_epoch()  # so that they are in different epochs
    for first, second in zip(map(stored, alone), train_in_turn(together), strict=True):
        assert first.record.history == second.record.history
        torch.testing.assert_close(first.model, second.model, rtol=0, atol=0, check_device=False)


def test_a_users_model_trains_and_is_mapped(device, tmp_path):
    X = torch.randn(200, 2, generator=torch.Generator().manual_seed(0))
    data = [(X, X[:, 0] > 0)] * 2
    settings = {"seeds": [0], "epochs": 9, "learning_rate": 0.05, "device": str(device)}
    assert hs.compare([nn.PReLU], data, runs_dir=tmp_path, **settings).table()["mean"].item() > 0.9

    model = nn.Sequential(nn.Linear(2, 8), hs.Cone(), nn.Linear(8, 3))
    moved = copy.deepcopy(model).to(device)
    assert hs.boundex(moved, UNIT).to_geojson() == hs.boundex(model, UNIT).to_geojson()
    assert moved[0].weight.device.type == device.type


@pytest.mark.gpu
def test_seconds_an_epoch():
    """On noise of CIFAR-10's size. It asserts only that the epochs ended."""
    device = hardware.find_device("cuda")
    run = Run(replace(SPEC, batch_size=64), on(device, map(noise_images, (50_000, 10_000), (0, 1))))
    first, second = (run.train_epoch().record for _ in range(2))
    seconds = second.provenance["seconds"] - first.provenance["seconds"]
    print(f"\n{seconds:.2f} seconds an epoch on {second.provenance['device']}")
    assert second.status == "finished"


@pytest.mark.parametrize("trunk", ["relu", "cone"])
def test_no_layer_leaves_a_tensor_on_the_cpu(trunk):
    """Fake tensors know their device, and refuse to mix two, with no GPU."""
    spec = replace(SPEC, activation="generalized-cone", trunk_activation=trunk)
    model = Builder().model(spec, (32, 32, 3), torch.device("cpu"))
    model.trunk.bf16 = False
    with FakeTensorMode(), torch.no_grad():
        weights = {k: torch.empty(v.shape, device="cuda") for k, v in model.named_parameters()}
        x = torch.empty(4, 32, 32, 3, dtype=torch.uint8, device="cuda")
        logits = torch.func.functional_call(model, weights, x)
    assert logits.is_cuda and logits.shape == (4, 10)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        ("The NVIDIA driver on your system is too old.", "too old. A CUDA 13 build needs driver"),
        ("CUDA error: out of memory", "memory ran out. Lower --jobs"),
        ("CUDA-capable device(s) is/are busy or unavailable", "exclusive mode.*--jobs 1"),
    ],
)
def test_a_gpu_that_torch_counts_but_cannot_use_is_refused(error, message, monkeypatch):
    def failing(*_, **__):
        raise RuntimeError(f"{error}\nmore")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 9)
    monkeypatch.setattr(torch, "ones", failing)
    with pytest.raises(hs.HyperstripError, match=message):
        hardware.find_device("cuda:8")
