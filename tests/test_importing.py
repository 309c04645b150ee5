import copy
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from networks import UNIT, sample
from torch import nn
from torch.nn import functional

import hyperstrip as hs
from hyperstrip.files import CHECKOUT

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Custom(nn.Module):
    """Two linear layers, joined by any function."""

    def __init__(self, function):
        super().__init__()
        self.first, self.last, self.function = nn.Linear(2, 6), nn.Linear(6, 3, False), function
        self.register_buffer("mean", torch.tensor([0.3, -0.2]))

    def forward(self, x):
        return self.last(self.function(self.first((x - self.mean) / 0.25).view(x.size(0), -1)))


def between(*modules):
    return nn.Sequential(nn.Linear(2, 6), *modules, nn.Linear(6, 3))


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True), nn.AvgPool2d(2)),
        *(nn.Conv2d(4, 4, 2, stride=2, groups=2, bias=False), hs.Cone(), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.Dropout(), nn.Linear(4, 3)),
    )


MODELS = {
    "functional": lambda: Custom(functional.relu),
    "leaky and abs": lambda: Custom(lambda z: (functional.leaky_relu(z, 0.2) - 0.3).abs()),
    "clamp": lambda: Custom(lambda z: z.clamp(min=-0.5)),
    "copy": lambda: Custom(lambda z: (z + z.to(z.dtype, copy=True).mul_(2)).relu()),
    "cone": lambda: between(hs.Cone()),
    "moved cone": lambda: between(hs.GeneralizedCone(beta=0.5, gamma=-0.2, learnable=False)),
    "hardtanh": lambda: between(nn.Hardtanh(-0.2, 0.3)),
    "batch norm": lambda: between(nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout()),
    "convolutional": convolutional,
}


def prepared(name):
    """The model in training mode, with batch statistics of its own, and a plane for it."""
    torch.manual_seed(0)
    model, shape = MODELS[name](), (2, 8, 8) if name == "convolutional" else (2,)
    model(2 * torch.randn(16, *shape) + 1)
    return model, hs.Plane(*torch.randn(3, *shape))


def check(skeleton, model, plane, tolerance):
    inputs = torch.tensor(plane.embed(sample(UNIT)))
    expected = copy.deepcopy(model).double().eval()(inputs).detach()
    assert len(skeleton.cells) > 1
    np.testing.assert_allclose(skeleton.evaluate(sample(UNIT)), expected, atol=tolerance)


@pytest.mark.parametrize("name", MODELS)
def test_a_module_matches_its_forward_pass_and_is_left_unchanged(name):
    model, plane = prepared(name)
    before = copy.deepcopy(model.state_dict())
    check(hs.skelex(model, UNIT, plane=plane), model, plane, 1e-10)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training and all(w.requires_grad and w.grad is None for w in model.parameters())


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_files_from_both_of_torchs_exporters(name, dynamo, tmp_path):
    model, plane = prepared(name)
    example, path = torch.zeros(2, *plane.origin.shape), tmp_path / "model.onnx"
    torch.onnx.export(nn.Sequential(model, nn.Softmax(1)).eval(), (example,), path, dynamo=dynamo)
    skeleton = hs.skelex(path, UNIT, plane=plane)
    check(skeleton, model, plane, 1e-5)
    assert skeleton.logits_of == "softmax"


def test_a_model_that_remembers_activations_and_overrides_train():
    class Remembering(nn.Linear):
        def forward(self, x):
            self.seen = {"hidden": [super().forward(x)]}
            return self.seen["hidden"][0].relu()

        def train(self, mode=True):
            super().train(mode)

    model = Remembering(2, 1, bias=False)
    model(torch.ones(1, 2))
    assert len(hs.skelex(model, UNIT).cells) == 2


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("step", "settings"),
    [
        (nn.BatchNorm2d(2).eval(), {"opset_version": 11}),
        (nn.AvgPool2d(3, 2, 1, ceil_mode=True), {}),
        (
            nn.Dropout(),
            {"training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": False},
        ),
        (nn.Conv2d(2, 2, 3), {"input_names": ["x"], "dynamic_axes": {"x": [0, 2, 3]}}),
    ],
)
def test_less_usual_exports(step, settings, tmp_path):
    torch.manual_seed(0)
    model, plane = nn.Sequential(step, nn.ReLU(), nn.Flatten()), hs.Plane(*torch.randn(3, 2, 6, 6))
    torch.onnx.export(
        model, (torch.zeros(1, 2, 6, 6),), tmp_path / "m.onnx", dynamo=False, **settings
    )
    check(hs.skelex(tmp_path / "m.onnx", UNIT, plane=plane), model, plane, 1e-5)


def test_surplus_bytes_and_integer_inputs_are_refused(tmp_path):
    surplus, integers = (onnx.load(CHECKOUT / "data/networks/example.onnx") for _ in range(2))
    surplus.graph.initializer[0].raw_data += b"abcd"
    integers.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    for proto, message in [(surplus, "not a whole ONNX file"), (integers, "takes INT64 inputs")]:
        onnx.save(proto, tmp_path / "m.onnx")
        with pytest.raises(hs.HyperstripError, match=message):
            hs.skelex(tmp_path / "m.onnx", UNIT)


@pytest.mark.parametrize("last", [nn.Sigmoid(), nn.Softmax(-1), nn.LogSoftmax(1)])
def test_a_final_squashing_function_is_left_off(last):
    model, plane = prepared("cone")
    skeleton = hs.skelex(nn.Sequential(model, last), UNIT, plane=plane)
    check(skeleton, model, plane, 1e-10)
    assert "logits before" in repr(skeleton)


def with_nan():
    model = between(nn.ReLU())
    model[2].weight.data[0, 0] = torch.nan
    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (between(nn.GELU()), r"layer '1' \(GELU\)"),
        (between(hs.ParabolicCone()), r"layer '1' \(ParabolicCone\)"),
        (between(nn.LayerNorm(6)), r"layer '1' \(LayerNorm\)"),
        (between(nn.MaxPool1d(1)), r"layer '1' \(MaxPool1d\)"),
        (between(nn.Sigmoid()), r"layer '1' \(Sigmoid\).*only as the model's last step"),
        (with_nan(), r"layer '2' \(Linear\).*NaN"),
        (nn.Linear(5, 2), "needs a plane"),
        (Custom(lambda z: z + z.relu()), "skip connections"),
        (Custom(lambda z: z if z.sum() > 0 else -z), "Custom.forward applies gt"),
        (Custom(lambda z: z + torch.randn_like(z)), "Custom.forward applies randn_like"),
        (Custom(lambda z: z + torch.randn(6)), "do not reproduce"),
        (Custom(lambda z: z.to(int).float()), "Custom.forward applies to"),
        (Custom(lambda z: z.type(torch.LongTensor).float()), "Custom.forward applies type"),
        (Custom(lambda z: z.type("torch.IntTensor").float()), "Custom.forward applies type"),
        (Custom(lambda z: z.type_as(torch.tensor(1)).float()), "Custom.forward applies type_as"),
        ({"weight": 1}, "must be a torch.nn.Module"),
    ],
)
def test_anything_else_is_refused_by_name(model, message):
    with pytest.raises(hs.HyperstripError, match=message):
        hs.skelex(model, UNIT)


def test_a_smooth_onnx_node_is_refused_by_name(tmp_path):
    torch.onnx.export(between(nn.Tanh()), (torch.zeros(1, 2),), tmp_path / "m.onnx", dynamo=False)
    with pytest.raises(hs.HyperstripError, match="Tanh node"):
        hs.skelex(tmp_path / "m.onnx", UNIT)


@pytest.mark.parametrize(("network", "cells"), [("1_1", 25_037), ("2_9", 27_297)])
def test_acas_xu(network, cells):
    folder = Path(os.environ.get("HYPERSTRIP_ACAS_XU_DIR", CHECKOUT / "data" / "raw"))
    path = folder / f"ACASXU_run2a_{network}_batch_2000.onnx"
    if not path.exists():
        pytest.skip(f"put {path.name} in data/raw, or set HYPERSTRIP_ACAS_XU_DIR")
    plane = hs.Plane((0.15, 0, 0, 0.1, 0.1), (0.45, 0, 0, 0, 0), (0, 0.5, 0, 0, 0))
    assert len(hs.skelex(path, UNIT, plane=plane).cells) == cells
