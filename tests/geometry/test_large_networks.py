"""Whole CNNs on small windows."""

import time

import pytest
import torch
import torchvision
from models import (
    Lambda,
    books_cnn,
    check,
    check_file,
    pixels,
    plain_cnn,
    public_network,
    random_plane,
)
from networks import UNIT, sample

import hyperstrip as hs
from hyperstrip.geometry.skelex import cutting_job
from hyperstrip.support import progress
from hyperstrip_book.toy import random_network


def test_the_books_cnn():
    model, plane = books_cnn(), pixels(0.03)
    skeleton = hs.skelex(model, UNIT, plane=plane)
    check(skeleton, plain_cnn(), plane, count=20)


def test_restricting_a_network_to_its_window_changes_no_cell(monkeypatch):
    arguments = {"model": books_cnn(), "box": UNIT, "plane": pixels(0.01)}
    small = hs.skelex(**arguments)
    monkeypatch.setattr(cutting_job, "restrict", lambda network: network)
    whole = hs.skelex(**arguments)
    assert small.maps.network.cost < whole.maps.network.cost / 100
    assert len(small.cells) == len(whole.cells) > 30
    assert len(small.linear_regions()) == len(whole.linear_regions())


def cut_only_windows(monkeypatch):
    def cut(*arguments, square, engine=cutting_job.activation_regions, **options):
        assert square is not cutting_job.SQUARE
        return engine(*arguments, square=square, **options)

    monkeypatch.setattr(cutting_job, "activation_regions", cut)


def test_a_whole_plane_is_refused_without_making_its_cells(monkeypatch):
    cut_only_windows(monkeypatch)
    with pytest.raises(hs.HyperstripError, match="max_cells = 5,000,000 .* smaller box"):
        hs.skelex(books_cnn(), UNIT, plane=pixels(40))


@pytest.mark.parametrize("name", ["resnet18", "vgg11", "mobilenet_v2", "densenet121"])
def test_torchvision(name):
    torch.manual_seed(0)
    model = torchvision.models.get_model(name, num_classes=10)
    for layer in model.modules():
        layer.momentum = None  # so that one batch sets a batch norm's statistics
    with torch.no_grad():
        model(torch.randn(8, 3, 32, 32))
    plane = random_plane(3, 32, 32, size=2e-5 if name == "mobilenet_v2" else 1e-4)
    check(hs.skelex(model, UNIT, plane=plane), model, plane, count=8)


@pytest.mark.parametrize(
    ("name", "shape", "size"),
    [
        ("resnet20.onnx", (3, 32, 32), 1e-4),
        ("cnn_max_mninst2.onnx", (28, 28, 1), 1e-2),
        ("conv_mp1.onnx", (3, 8, 8), 0.1),
    ],
)
def test_public_cnns(name, shape, size):
    assert len(check_file(public_network(name), random_plane(*shape, size=size)).cells) > 10


def test_a_box_with_a_few_times_too_many_cells_is_refused_without_making_them(monkeypatch):
    model, x = random_network([256] * 8), torch.tensor(3 * sample(UNIT))
    for layer in model[::2]:
        spread, mean = torch.std_mean(layer(x), 0)
        layer.weight /= spread[:, None]
        layer.bias.sub_(mean).div_(spread)
        x = layer(x).relu()
    cut_only_windows(monkeypatch)
    with pytest.raises(hs.HyperstripError, match="max_cells = 5,000,000"):
        hs.skelex(model, ((-3, 3), (-3, 3)))


def test_a_box_just_within_the_limit_is_mapped():
    model = random_network([256, 256, 256])
    window = ((0, 0.5), (0, 0.5))
    cells = len(hs.skelex(model, window).cells)
    assert cells > 5000 and len(hs.skelex(model, window, max_cells=cells).cells) == cells


def test_too_many_neurons_are_refused_while_the_model_is_read():
    model = torchvision.models.resnet18()
    model.layer2.register_forward_pre_hook(lambda *_: pytest.fail("it was read too far"))
    with pytest.raises(hs.HyperstripError, match="more than 1,500,000 neurons"):
        hs.skelex(model, UNIT, plane=random_plane(3, 224, 224, size=1e-4))


@pytest.mark.parametrize("shown", [True, False])
def test_slow_reading_shows_progress(shown, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SECONDS_A_LINE", 0)
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0.01)
    hs.skelex(Lambda(lambda x: time.sleep(0.2) or x), UNIT, progress=shown)
    assert ("reading the model" in capsys.readouterr().err) == shown
