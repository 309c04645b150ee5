import pytest
import torch
from torch import nn
from torchvision.ops import Conv2dNormActivation

import hyperstrip as hs
from hyperstrip.activations import LABELS
from hyperstrip.support import quick_gradients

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


def many(dtype=torch.float32):
    """Enough values for the quick forms, with the peak and its neighbours among them."""
    special = torch.tensor([-1, 0, 1e-20, 1 - 1e-7, 1, 1 + 2e-7, 2, 3])
    spread = 2 * torch.randn(2040, generator=torch.Generator().manual_seed(0))
    return torch.cat([special, spread]).to(dtype).requires_grad_()


def derivatives(module, z):
    output = module(z)
    first = torch.autograd.grad(output.sum(), [z, *module.parameters()], create_graph=True)
    return output, *first, torch.autograd.grad((first[0] * z).sum(), z)[0]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("module", [*CONES, hs.ParameterizedCone(), hs.GeneralizedCone()])
def test_each_quick_form_is_the_plain_one(module, dtype, monkeypatch):
    quick = derivatives(module, many(dtype))
    monkeypatch.setattr(quick_gradients, "are_wanted", lambda _: False)
    plain = derivatives(module, many(dtype))
    assert all(each.isfinite().all() for each in quick) and quick[0].dtype == dtype
    learned = bool(list(module.parameters()))
    if not learned and getattr(module, "beta", 1) >= 1:
        assert all(map(torch.equal, quick[:2], plain[:2]))
    # At the peak's neighbours a second derivative is the difference of two huge numbers.
    quick, plain = ([*each[:-1], each[-1][8:]] for each in (quick, plain))
    close = (
        {"rtol": 0.05, "atol": 0.05} if dtype == torch.bfloat16 else {"rtol": 1e-3, "atol": 1e-3}
    )
    compared = 2 if dtype == torch.bfloat16 else None
    torch.testing.assert_close(quick[:compared], plain[:compared], **close)


def test_cones_gradient_at_the_peak_is_zero():
    z = many()
    assert derivatives(hs.Cone(), z)[1][:8].tolist() == [1, 1, 1, 1, 0, -1, -1, -1]


FORMS = {
    "script": lambda module, z: torch.jit.script(module),
    "trace": lambda module, z: torch.jit.trace(module, z, check_trace=False),
    "fx": lambda module, z: torch.fx.symbolic_trace(module),
    "export": lambda module, z: torch.export.export(module, (z,)).module(),
    "compile": lambda module, z: torch.compile(module, backend="aot_eager", fullgraph=True),
    "vmap": lambda module, z: torch.vmap(module),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("form", FORMS)
def test_the_cones_go_wherever_torchs_activations_do(form):
    z = many().detach().repeat(2, 1).requires_grad_()
    for module in [*CONES, hs.ParameterizedCone()]:
        outputs = FORMS[form](module, z)(z), module(z)
        torch.testing.assert_close(*outputs)
        torch.testing.assert_close(*(torch.autograd.grad(output.sum(), z) for output in outputs))


@pytest.mark.parametrize("module", [*CONES, hs.ParameterizedCone()])
def test_a_hessian_by_forward_mode_and_gradients_for_each_sample(module):
    z = many().detach()[8:]
    gradient = torch.func.grad(lambda x: module(x).sum())
    _, second = torch.func.jvp(gradient, (z,), (torch.ones_like(z),))
    expected = derivatives(module, z.clone().requires_grad_())
    torch.testing.assert_close(torch.vmap(gradient)(z.repeat(2, 1))[1], expected[1])
    torch.testing.assert_close(second * z + expected[1], expected[-1], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "kind", [hs.Cone, hs.ParabolicCone, hs.ParameterizedCone, hs.GeneralizedCone]
)
def test_a_cone_is_a_torchvision_activation_layer(kind):
    block = Conv2dNormActivation(3, 4, activation_layer=kind)
    x = torch.randn(2, 3, 16, 16)
    assert torch.equal(block(x), kind()(block[1](block[0](x))))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("dynamo", [False, True])
def test_an_export_of_a_wide_trainable_cone_can_be_mapped(dynamo, tmp_path):
    model = nn.Sequential(nn.Linear(2, 1100), hs.Cone(), nn.Linear(1100, 1)).eval()
    torch.onnx.export(model, (torch.ones(1, 2),), tmp_path / "model.onnx", dynamo=dynamo)
    lines = (hs.skelex_line(each, [0, 0], [3, 3]) for each in (model, tmp_path / "model.onnx"))
    assert len({len(line.knots) for line in lines}) == 1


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
