import pytest
import torch
from torch import nn

import hyperstrip as hs
from hyperstrip.activations import LABELS

CONES = [
    hs.Cone(),
    hs.ParabolicCone(),
    hs.ParameterizedCone(0.5),
    hs.ParameterizedCone(0.5, learnable=True),
    hs.GeneralizedCone(alpha=0.3),
]


@pytest.mark.parametrize(
    ("module", "values", "slopes"),
    [
        (hs.Cone(), [-1, 0.5, -1], [1, 1, -1]),
        (hs.ParabolicCone(), [-3, 0.75, -3], [4, 1, -4]),
        (hs.ParameterizedCone(3), [-7, 0.875, -7], [12, 0.75, -12]),
        (hs.GeneralizedCone(alpha=2, beta=5, gamma=-2), [4, -1.25, -20], [-2, -5, -10]),
        (hs.activation("relu", gain=2), [0, 1, 6], [0, 2, 2]),
        (hs.activation("leaky-relu"), [-0.01, 0.5, 3], [0.01, 1, 1]),
    ],
)
def test_values_and_derivatives_worked_out_on_paper(module, values, slopes):
    z = torch.tensor([-1, 0.5, 3], requires_grad=True)
    output = module(z)
    assert output.tolist() == pytest.approx(values)
    assert torch.autograd.grad(output.sum(), z)[0].tolist() == pytest.approx(slopes)


@pytest.mark.parametrize("name", LABELS)
def test_gradcheck(name):
    z = torch.tensor([-2.3, -0.4, 0.3, 0.8, 1.4, 2.7], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(hs.activation(name).double(), z)


def test_gradcheck_of_learned_coefficients():
    module, z = hs.GeneralizedCone(), torch.tensor([-0.4, 0.3, 2.7], dtype=torch.float64)

    def call(values):
        coefficients = dict(zip(["alpha", "beta", "gamma"], values, strict=True))
        return torch.func.functional_call(module, coefficients, z)

    values = torch.tensor([0.7, 1.2, 0.9], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(call, values)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("module", CONES)
def test_dtype_is_kept_and_gradients_are_finite_at_the_kink(module, dtype):
    z = torch.tensor([0, 1, 2], dtype=dtype, requires_grad=True)
    output = module(z)
    assert output.dtype == dtype and output.tolist() == [0, 1, 0]
    gradients = torch.autograd.grad(output.sum(), [z, *module.parameters()])
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_cone_keeps_small_inputs_in_low_precision():
    z = torch.tensor([1e-4, -1e-4], dtype=torch.bfloat16)
    assert torch.equal(hs.Cone()(z), z)


def test_the_cones_compile_into_one_graph():
    model, z = nn.Sequential(*CONES), torch.tensor([-0.5, 1.0, 1.7], requires_grad=True)
    outputs = torch.compile(model, backend="aot_eager", fullgraph=True)(z), model(z)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(output.sum(), z) for output in outputs))


@pytest.mark.parametrize("typed", ["Leaky ReLU", "leaky_relu", " LEAKYRELU "])
def test_names_ignore_case_and_separators(typed):
    assert isinstance(hs.activation(typed), nn.LeakyReLU)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("coen", {}, "unknown activation 'coen'; choose from cone"),
        ("cone", {"slope": 1}, "unknown option of cone 'slope'"),
        ("parameterized-cone", {"beta": 0}, "beta must be above 0"),
        ("relu", {"gain": float("nan")}, "gain must be a finite number"),
    ],
)
def test_bad_choices_are_refused(name, options, message):
    with pytest.raises(hs.HyperstripError, match=message):
        hs.activation(name, **options)
