"""What people with a GPU do. `make test-gpu` runs each on CUDA, and `make test` on the CPU."""

import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from comparisons import compare
from matplotlib.figure import Figure
from models import between, random_plane
from networks import UNIT
from torch import nn

import hyperstrip as hs
from hyperstrip.experiments import arithmetic, training
from hyperstrip.support.files import BOOK_DATA

pytestmark = pytest.mark.usefixtures("users_folder")


@contextmanager
def ieee(device):
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    yield
    torch.backends.cudnn.conv.fp32_precision = "tf32"


@contextmanager
def low_precision(device):
    torch.set_float32_matmul_precision("medium")
    with torch.autocast(device.type):
        yield
    torch.set_float32_matmul_precision("highest")


@contextmanager
def float64(device):
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@contextmanager
def default_device(device):
    torch.set_default_device("meta" if device.type == "cpu" else device)
    try:
        yield
    finally:
        torch.set_default_device(None)


def build(activation, width):
    return nn.Sequential(nn.Linear(13, width), activation(), nn.Linear(width, 3))


@pytest.mark.parametrize("habit", [ieee, low_precision, float64, default_device])
def test_a_programs_own_settings_change_no_result(habit, device):
    model = between(nn.BatchNorm1d(6), nn.ReLU()).to(device)
    cnn = nn.Sequential(nn.Conv2d(1, 2, 2), nn.MaxPool2d(2), nn.AvgPool2d(1), nn.Flatten())
    plane = random_plane(1, 3, 3)

    def results(name):
        runs = [
            compare([nn.PReLU], model=factory, device=str(device), runs_dir=name).runs().to_dict()
            for factory in (None, build)
        ]
        decision = hs.boundex(hs.skelex(BOOK_DATA / "networks/example.onnx", ((0, 9), (0, 9))))
        skeletons = hs.skelex(model, UNIT), hs.skelex(cnn, UNIT, plane=plane)
        skeletons += (hs.skelex(hs.distil(decision), decision.box),)
        return runs, [skeleton.cells.affine.tolist() for skeleton in skeletons]

    with habit(device):
        changed = results("changed")
    assert changed == results("plain")


def test_float32_in_a_record_means_no_tf32(device):
    x, kernel = torch.rand(8, 64, 16, 16), torch.rand(64, 64, 3, 3) - 0.5
    before = torch.backends.cudnn.conv.fp32_precision
    with arithmetic.repeatable():
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
        result = torch.conv2d(x.to(device), kernel.to(device)).cpu()
    assert (result - torch.conv2d(x.double(), kernel.double())).abs().max() < 2e-4
    assert torch.backends.cudnn.conv.fp32_precision == before


class Scaled(nn.Module):
    """Its plain tensor does not move with it, so it runs on one device only."""

    def __init__(self, where):
        super().__init__()
        self.scale = torch.ones(10, device=where)

    def forward(self, z):
        return self.scale * z.relu()


def test_code_that_chooses_the_device_itself(device):
    activations = {
        "made there": lambda: nn.PReLU(device=device),
        "moved there": nn.PReLU().to(device),
        "runs only there": lambda: Scaled(device),
    }
    for jobs in (1, 2):  # the second finds the first one's fingerprints
        results = compare(
            activations,
            model=lambda *parts: build(*parts).to(device),
            device=str(device),
            jobs=jobs,
            seeds=[jobs],
        )
        assert (results.runs()["status"] == "finished").all()


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_data_parallel(device, mode):
    inner = between(nn.BatchNorm1d(6), nn.ReLU()).to(device)
    wrapped = nn.DataParallel(inner).train(mode == "train")
    wrapped.device_ids, wrapped.src_device_obj = [0], torch.device("cuda:0")  # as with a GPU
    for model in (wrapped, nn.Sequential(wrapped)):
        assert (hs.skelex(model, UNIT).cells.affine == hs.skelex(inner, UNIT).cells.affine).all()
    assert wrapped.device_ids == [0]


def test_lists_of_tensors(device):
    # Like one on a GPU, a tensor that requires a gradient refuses to become an array.
    X = torch.tensor([[0.0, 0], [2, 0], [0, 1]], device=device, requires_grad=True)
    box = [(column.min(), column.max()) for column in X.T]
    decision = hs.boundex(hs.skelex(nn.Identity(), box, plane=hs.Plane.through(*X)))
    labels = list(torch.tensor([0, 0, 1], device=device))
    assert decision.box == ((0, 2), (0, 1)) and decision.classify(list(X)).tolist() == [0, 0, 1]
    assert decision.classify(decision.nearest(list(X[1]), labels[2], list(X.std(0)))) == [1]
    marks = decision.plot(list(X), labels, ax=Figure().subplots()).collections[-1]
    assert np.array_equal(marks.get_offsets(), [[0, 1]])
    assert len(compare(data=[(list(X), labels)] * 2).records) == 1


def test_a_full_gpu_is_named(device, monkeypatch):
    def filling(run, rows):
        if device.type == "cpu":
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 4 TiB")
        return torch.empty(2**40, device=device)

    monkeypatch.setattr(training.Run, "step", filling)
    with pytest.raises(hs.HyperstripError, match="memory ran out. Lower --jobs"):
        compare(device=str(device))


def test_with_several_jobs_only_workers_touch_the_gpu(device):
    script = f"""
import torch, hyperstrip as hs
torch.cuda.device_count = lambda: 1
torch.cuda._lazy_init = lambda: exit("the parent opened a context")
X = torch.eye(4)
try:
    hs.compare([torch.nn.PReLU], [(X, [0, 1, 0, 1])] * 2, seeds=0, epochs=1, device="cuda", jobs=2)
except hs.HyperstripError as error:
    assert {not torch.cuda.is_available()} and "sees 0 CUDA devices" in str(error), error
"""
    subprocess.run([sys.executable, "-c", script], check=True)
