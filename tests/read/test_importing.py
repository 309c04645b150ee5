"""Torch modules: what is mapped, what is refused, and that the model stays as it was."""

import copy
import functools
import pickle
import threading
from collections import namedtuple
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from models import Custom, Lambda, between, check, export, random_plane
from networks import UNIT, build, forward, gaussian_layers, sample
from torch import nn
from torch.nn import functional
from torch.nn.modules.module import register_module_forward_hook
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

import hyperstrip as hs

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
BOUNDS = torch.linspace(0.125, 0.75, 6)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True), nn.AvgPool2d(2)),
        *(nn.Conv2d(4, 4, 2, stride=2, groups=2, bias=False), hs.Cone(), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.Dropout(), nn.Linear(4, 3)),
    )


def slopes_differ():
    layer = nn.PReLU(6)
    nn.init.normal_(layer.weight)
    return between(layer)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.RNN(2, 3, 2, nonlinearity="relu", batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.rnn(x)[0][:, -1]


def written_in_parts(z):
    out = torch.zeros(z.shape[0], 6, dtype=z.dtype)
    out[:, :3] = z[:, 3:].relu()
    out[:, 2:] += z[:, :4]
    return out.abs()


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
    "skip": lambda: Custom(lambda z: z + z.flip(1).relu()),
    "branches": lambda: Custom(lambda z: torch.cat([z[:, :2].relu(), z[:, 2:].abs()], 1)),
    "two relus": lambda: Custom(lambda z: z.relu() - 2 * (z - 1).relu()),
    "minimum": lambda: Custom(lambda z: torch.minimum(z.relu(), z.flip(1) / 2)),
    "maxout": lambda: Custom(lambda z: z.view(-1, 2, 3).amax(2).repeat(1, 3)),
    "prelu": slopes_differ,
    "bounds": lambda: Custom(lambda z: z.clip(-BOUNDS, BOUNDS)),
    "recurrent": Recurrent,
    "parts": lambda: Custom(written_in_parts),
}
SHAPES = {"convolutional": (2, 8, 8), "recurrent": (3, 2)}


def prepared(name):
    """The model in training mode, with batch statistics of its own, and a plane for it."""
    model, shape = MODELS[name](), SHAPES.get(name, (2,))
    model(2 * torch.randn(16, *shape) + 1)
    return model, hs.Plane(*torch.randn(3, *shape))


@pytest.mark.parametrize("name", MODELS)
def test_a_module_matches_its_forward_pass_and_is_left_unchanged(name):
    model, plane = prepared(name)
    before, weights = copy.deepcopy(model.state_dict()), list(model.parameters())
    check(hs.skelex(model, UNIT, plane=plane), model, plane)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(a is b for a, b in zip(weights, model.parameters(), strict=True))
    assert model.training and all(w.requires_grad and w.grad is None for w in weights)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_files_from_both_of_torchs_exporters(name, dynamo, tmp_path):
    model, plane = prepared(name)
    whole, shape = nn.Sequential(model, nn.Softmax(1)), (2, *plane.origin.shape)
    skeleton = hs.skelex(export(whole, shape, tmp_path / "m.onnx", dynamo), UNIT, plane=plane)
    check(skeleton, model, plane, 1e-5)
    assert skeleton.logits_of == "softmax"


@pytest.mark.parametrize(
    "function",
    [
        lambda z: z.max(1, keepdim=True).values - z,
        lambda z: z.clamp(z.flip(1), z.roll(1, 1)),
        lambda z: z.cumsum(1).relu(),
        lambda z: z.view(-1, 2, 3).sort(descending=True).values.flatten(1),
        lambda z: z - z.norm(p=1, dim=1, keepdim=True),
        lambda z: torch.lerp(z, z.relu(), 0.25).addcmul(z, BOUNDS.to(z)),
        lambda z: (z - 1e30 * (BOUNDS > 0.4)).amax(1, keepdim=True) + z,
        lambda z: (z + (BOUNDS < 0.4).log()).amax(1, keepdim=True) + z,
        lambda z: z.relu() if z.isfinite().all() else z,
        torch.inference_mode()(lambda z: functional.relu6(z.flatten(1))),
        lambda z: functional.hardsigmoid(4 * z) + functional.softshrink(z),
        lambda z: functional.threshold(z, 0.5, 0.5) + functional.rrelu(z),
        lambda z: torch.where(BOUNDS > 0.4, z.relu(), z),
        lambda z: z.masked_fill(BOUNDS > 0.4, -torch.inf).amax(1, keepdim=True) + z,
        lambda z: torch.einsum("bi,ij->bj", z.relu(), torch.ones(6, 6, dtype=z.dtype).tril()),
        lambda z: (BOUNDS.to(z).diag() @ z.relu().t()).t(),
        lambda z: z.relu() * BOUNDS.to(z).softmax(0),
        lambda z: (z.tanh(), z.argmax(), z.relu())[2],
        lambda z: torch.add(z, z.relu(), alpha=-2, out=torch.empty_like(z)),
        lambda z: z.relu().unsqueeze_(2).squeeze(),
        lambda z: checkpoint(torch.relu, z, use_reentrant=False),
        hs.ParameterizedCone(beta=1, learnable=True),
        lambda z: torch.autograd.Variable(z).relu(),
        lambda z: nn.ReLU().to(z)(z),
    ],
)
def test_other_spellings(function):
    model = Custom(function)
    check(hs.skelex(model, UNIT), model)


def test_a_branch_that_the_output_does_not_use_cuts_no_cell():
    assert len(hs.skelex(Lambda(lambda x: (x.relu(), 2 * x)[1]), UNIT).cells) == 1


def test_a_tie_between_losers_cuts_cells_but_not_linear_regions():
    model = Lambda(lambda x: torch.cat([x, torch.full_like(x, 5)], 1)[:, [0, 2, 1, 3]].amax(1))
    skeleton = hs.skelex(model, UNIT)
    assert (len(skeleton.cells), len(skeleton.linear_regions())) == (2, 1)


def test_a_model_that_remembers_activations_keeps_its_own():
    class Remembering(nn.Linear):
        def forward(self, x):
            self.seen = {"hidden": [super().forward(x)]}
            return self.seen["hidden"][0].relu()

    model = Remembering(2, 1, bias=False)
    model(torch.ones(1, 2))
    seen = model.seen
    assert len(hs.skelex(model, UNIT).cells) == 2 and model.seen is seen


def test_hooks_fire_as_in_any_forward_pass():
    model, seen = between(nn.ReLU()), []

    def keeping(module, inputs, output):
        assert not output.isnan().any()
        output.retain_grad()
        seen.append((module, output))

    plain = copy.deepcopy(model)
    model[1].register_forward_hook(keeping)
    model[2].register_full_backward_hook(lambda *_: None)
    check(hs.skelex(model, UNIT), plain)
    assert seen and all(module is model[1] for module, _ in seen) and model[1].training


def test_hooks_that_change_the_result_count():
    model = between(nn.ReLU())
    model[0].register_forward_hook(lambda module, inputs, output: output.abs() - 0.2)
    check(hs.skelex(model, UNIT), model)


def doubling_near_a_corner(module, inputs, output):
    return 2 * output if (output - 0.9).abs().sum().item() < 0.2 else None


@pytest.mark.parametrize("kind", ["hook", "global hook"])
def test_a_hook_that_looks_at_values_is_named_with_its_cure(kind):
    model = nn.Sequential(nn.Identity(), nn.Linear(2, 3))
    register = model[0].register_forward_hook if kind == "hook" else register_module_forward_hook
    message = rf"the {kind} 'doubling_near_a_corner' on layer '0' \(Identity\) looks at.*remove\(\)"
    with register(doubling_near_a_corner), pytest.raises(hs.HyperstripError, match=message):
        hs.skelex(model, UNIT)
    assert len(hs.skelex(model, UNIT).cells) == 1


@pytest.mark.parametrize(
    "read",
    [str, repr, "{}".format, pickle.dumps, torch.Tensor.untyped_storage],
)
def test_whatever_makes_python_objects_of_values_is_refused(read):
    with pytest.raises(hs.HyperstripError, match="Custom.forward looks at values"):
        hs.skelex(Custom(lambda z: -z if "9.9" in str(read(z)) else z), UNIT)


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_another_thread_finds_the_model_untouched_and_keeps_its_writes(mode):
    seen = []

    def meanwhile():
        seen.append((model.training, model.weight.dtype, model(torch.ones(1, 2)).dtype))
        model.log.append(len(seen))
        model.steps = torch.tensor(len(seen))
        torch.rand(1)

    class Waiting(nn.Linear):
        def forward(self, x):
            if threading.current_thread() is threading.main_thread():
                (thread := threading.Thread(target=meanwhile)).start()
                thread.join()
            return super().forward(x).relu()

    model = Waiting(2, 3).train(mode == "train")
    model.log, state = [], torch.get_rng_state()
    hs.skelex(model, UNIT)
    assert set(seen) == {(mode == "train", torch.float32, torch.float32)}
    assert model.log == list(range(1, len(seen) + 1)) and model.steps == len(seen)
    assert not torch.equal(state, torch.get_rng_state())


class Caching(nn.Linear):
    def __init__(self):
        super().__init__(2, 3)
        self.table, self.rows, self.scale, self.ready = {}, [], None, False

    def forward(self, x):
        if not self.ready:
            self.scale, self.ready = torch.linspace(1, 2, 2), True
            self.rows.append(self.scale + 1)
            self.weight.first = self.weight.detach().clone()
        x = x.relu() * self.scale * self.rows[0]
        return x @ self.table.setdefault("weight", 2 * self.weight.first.t())


class SettingUp(nn.Linear):
    def __init__(self):
        super().__init__(2, 3)
        self.ready = False

    def forward(self, x):
        if not self.ready:
            self.bias.data.fill_(1)
            self.ready = True
        return super().forward(x)


@pytest.mark.parametrize("kind", [Caching, SettingUp])
@pytest.mark.parametrize("hooked", [False, True])
def test_a_model_that_prepares_itself_on_its_first_call_works_afterwards(kind, hooked):
    model = kind().eval()
    unmapped, x = copy.deepcopy(model), torch.ones(1, 2)
    if hooked:
        model.register_forward_hook(lambda *_: None)
    hs.skelex(model, UNIT)
    torch.testing.assert_close(model(x), unmapped(x))


def test_a_train_method_that_merges_weights_counts_and_changes_none():
    class Merging(nn.Linear):
        def train(self, mode=True):
            self.weight.data += 0.1 * (self.training - mode)
            return super().train(mode)

    model = Merging(2, 3)
    before = model.weight.clone()
    check(hs.skelex(model, UNIT), model, tolerance=1e-7, bent=False)
    assert torch.equal(model.weight, before) and model.training


@pytest.mark.parametrize("masked", [0, 2])
@pytest.mark.parametrize("last", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)], ids=repr)
def test_a_masked_class_never_wins(masked, last):
    inner = build(gaussian_layers(np.random.default_rng(1), [2, 8, 4]))
    logits = Lambda(lambda x: inner(x).masked_fill(torch.arange(4) == masked, -torch.inf))
    model, points, box = nn.Sequential(logits, last), sample(UNIT), ((-5, 5), (-5, 5))
    skeleton, expected = hs.skelex(model, box), forward(logits, 5 * points)
    np.testing.assert_allclose(skeleton.evaluate(5 * points), expected, atol=1e-12)
    assert (skeleton.cells.affine[:, masked] == [0, 0, -np.inf]).all()
    for decision in (hs.boundex(skeleton), hs.boundex(model, box)):
        assert (decision.classify(5 * points) == expected.argmax(1)).all()
        assert (forward(logits, decision.nearest(5 * points)).argmax(1) != expected.argmax(1)).all()
    line = hs.skelex_line(model, *points[:2])
    np.testing.assert_allclose(line.evaluate([0, 1]), forward(logits, points[:2]), atol=1e-12)


def test_views_of_a_tensor_outside_the_model_stay_views():
    mask = torch.ones(6)
    part = mask[:4]
    model = Custom(lambda z: (part.zero_(), z.relu() * mask)[1])
    skeleton = hs.skelex(model, UNIT)
    assert mask.all()
    check(skeleton, model)


def test_a_cache_that_the_first_call_fills():
    gate = functools.cache(lambda: BOUNDS.double().sigmoid())
    model = Custom(lambda z: z.relu() * gate())
    check(hs.skelex(nn.Sequential(model, nn.Softmax(1)), UNIT), model)


def test_a_column_for_each_input():
    model = between(nn.ReLU())
    check(hs.skelex(nn.Sequential(model, Lambda(torch.t)), UNIT), model)


def compiled_inside(model):
    return nn.Sequential(torch.compile(model[0], backend="eager"), *model[1:])


def exported(model):
    return torch.export.export(copy.deepcopy(model).eval(), (torch.zeros(3, 2),)).module()


def closed_over(model):
    outer = Lambda(lambda x: outer.inner(x))
    outer.inner = model
    return outer


@dataclass(frozen=True, slots=True)
class Settings:
    width: int = 6


def locked(model):
    model.settings = Settings()
    model.lock, model.file = threading.Lock(), open(__file__)  # noqa: SIM115, PTH123
    model.file.close()
    return model


def sparse(model):
    last = Lambda(lambda h: torch.sparse.mm(last.weight, h.t()).t() + model[-1].bias)
    last.weight = nn.Parameter(model[-1].weight.detach().to_sparse())
    return nn.Sequential(*model[:-1], last)


def reparametrised(model):
    prune.identity(model[0], "weight")
    parametrizations.weight_norm(model[-1])
    return model


@pytest.mark.parametrize(
    "wrap", [compiled_inside, exported, closed_over, locked, sparse, reparametrised]
)
def test_wrapped_models(wrap):
    model, _ = prepared("batch norm")
    plain = copy.deepcopy(model)
    check(hs.skelex(wrap(model), UNIT), plain, tolerance=1e-6)
    torch.testing.assert_close(model[1].state_dict(), plain[1].state_dict(), rtol=0, atol=0)
    assert model[1].training


def test_inside_inference_mode():
    with torch.inference_mode():
        model = between(nn.ReLU(inplace=True))
        check(hs.skelex(model, UNIT), model)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda z: functional.dropout(z.relu(), 0.5), "Custom.forward has dropout that stays on"),
        (lambda z: z.half().relu().to(z.dtype), "Custom.forward has a cast to torch.float16"),
    ],
)
def test_what_is_left_out_is_named(function, message):
    model = Custom(function)
    with pytest.warns(UserWarning, match=message):
        skeleton = hs.skelex(model, UNIT)
    model.function = torch.relu
    check(skeleton, model)


@pytest.mark.parametrize(
    "last",
    [nn.Sigmoid(), nn.LogSigmoid(), nn.Softmax(-1), nn.LogSoftmax(1), Lambda(torch.sigmoid_)],
)
def test_a_final_squashing_function_is_left_off(last):
    model, plane = prepared("cone")
    skeleton = hs.skelex(nn.Sequential(model, last), UNIT, plane=plane)
    check(skeleton, model, plane)
    assert "logits before" in repr(skeleton)


Pair = namedtuple("Pair", "hidden logits")


@pytest.mark.parametrize(
    ("pack", "select"),
    [
        (lambda z: (z,), None),
        (lambda z: {"label": z.argmax(1), "scores": z, "size": 3}, None),
        (lambda z: (z, z.softmax(1)), None),
        (lambda z: (-z, z), 1),
        (lambda z: [z.exp(), z], "-1"),
        (lambda z: {"out": z, "aux": -z}, " OUT"),
        (lambda z: Pair(-z, z), "logits"),
    ],
)
def test_one_of_several_outputs(pack, select):
    model = between(nn.ReLU())
    check(hs.skelex(nn.Sequential(model, Lambda(pack)), UNIT, select=select), model)


@pytest.mark.parametrize("select", [None, "logit", 2, 0.5, True])
def test_an_open_or_wrong_choice_lists_the_outputs(select):
    with pytest.raises(hs.HyperstripError, match="'logits', 'hidden'"):
        hs.skelex(Lambda(lambda x: {"logits": x.exp(), "hidden": x}), UNIT, select=select)


def with_nan():
    model = between(nn.ReLU())
    model[2].weight.data[0, 0] = torch.nan
    return model


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x + self.calls


def swallowing(z):
    with suppress(Exception):
        return 0 * z if z.max() > 100 else z
    return z


def through_numpy(z):
    return z + torch.from_numpy(np.trunc(z.detach().numpy() / 100))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (between(nn.GELU()), r"layer '1' \(GELU\) applies gelu, which is not piecewise linear"),
        (between(hs.ParabolicCone()), r"layer '1' \(ParabolicCone\).*not piecewise linear"),
        (between(hs.ParameterizedCone(1.5)), r"\(ParameterizedCone\).*not piecewise linear"),
        (between(nn.LayerNorm(6)), r"layer '1' \(LayerNorm\)"),
        (between(nn.Sigmoid()), r"layer '1' \(Sigmoid\).*only as the model's last step"),
        (between(nn.Threshold(0.5, 0)), r"layer '1' \(Threshold\).*jumps"),
        (between(nn.BatchNorm1d(6, track_running_stats=False)), "own statistics"),
        (with_nan(), r"layer '2' \(Linear\).*NaN"),
        (nn.Linear(5, 2), "and a plane"),
        (nn.Sequential(nn.LazyLinear(3)), r"layer '0' \(LazyLinear\) is lazy"),
        (nn.Linear(2, 2, device="meta"), "meta device"),
        (nn.Sequential(nn.Linear(2, 1), nn.Softmax(1)), "softmax of one value.*constant"),
        (Lambda(lambda x: x.softmax(1)[:, :1]), "does not run over all of the outputs"),
        (Lambda(lambda x: x.sigmoid() * torch.tensor([1, 2])), "only as the model's last step"),
        (Lambda(lambda x: x.log()), "applies log, which is not piecewise linear"),
        (Lambda(lambda x: x.max(1).indices), "places of maxima"),
        (Lambda(lambda x: torch.div(x, 2.95, rounding_mode="trunc")), "div with rounding_mode"),
        (Custom(lambda z: z - z.mean(0)), "mixes the rows of a batch"),
        (Custom(lambda z: z - z.amax()), "mixes the rows of a batch"),
        (Custom(lambda z: z if z.sum() > 0 else -z), "Custom.forward applies gt"),
        (Custom(lambda z: z * (z < 100)), "Custom.forward applies lt, which jumps"),
        (Custom(lambda z: z + len(z[z > 100])), "looks at values"),
        (Custom(lambda z: z + int(z.max() / 100)), "looks at values"),
        (Custom(lambda z: z + torch.tensor([z[0, 0] // 100])), "looks at values"),
        (Custom(through_numpy), "looks at values"),
        (Custom(swallowing), "looks at values"),
        (Custom(lambda z: torch.fft.fft(z).real), "applies fft"),
        (Custom(lambda z: z + torch.randn_like(z)), "Custom.forward applies randn_like"),
        (Custom(lambda z: z + torch.randn(6)), "applies randn, which is random"),
        (Counting(), "do not reproduce"),
        (Custom(lambda z: z.to(int).float()), "Custom.forward casts"),
        (Custom(lambda z: z.type(torch.LongTensor).float()), "Custom.forward casts"),
        (Custom(lambda z: z.type("torch.IntTensor").float()), "Custom.forward casts"),
        (Custom(lambda z: z.type_as(torch.tensor(1)).float()), "Custom.forward casts"),
        ({"weight": 1}, "must be a torch.nn.Module"),
    ],
)
def test_anything_else_is_refused_by_name(model, message):
    with pytest.raises(hs.HyperstripError, match=message) as refusal:
        hs.skelex(model, UNIT)
    assert refusal.type is hs.HyperstripError


def test_a_refused_model_is_left_unchanged_too():
    model = between(nn.BatchNorm1d(6), nn.Tanh())
    with pytest.raises(hs.HyperstripError):
        hs.skelex(model, UNIT)
    assert model[1].training and model[1].running_mean.dtype == torch.float32


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.MaxPool1d(3, 2, 1), (2, 7)),
        (nn.MaxPool2d(2, stride=1), (1, 3, 3)),
        (nn.MaxPool2d(3, 2, padding=1), (1, 5, 4)),
        (nn.MaxPool3d(2, ceil_mode=True), (1, 3, 2, 3)),
        (nn.AdaptiveMaxPool1d(3), (2, 7)),
        (nn.AdaptiveMaxPool2d((2, 3)), (1, 5, 4)),
        (nn.AdaptiveMaxPool3d(1), (1, 2, 2, 2)),
        (nn.AdaptiveAvgPool2d((2, 3)), (2, 5, 4)),
        (nn.AdaptiveAvgPool3d(2), (1, 3, 3, 3)),
        (nn.AvgPool2d(3, 2, 1, ceil_mode=True, divisor_override=5), (1, 6, 5)),
        (nn.Conv1d(2, 2, 4, padding="same", padding_mode="circular"), (2, 5)),
        (nn.Conv3d(2, 4, 2, groups=2), (2, 3, 3, 2)),
        (nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2, dilation=2), (4, 2, 2)),
        (nn.Upsample(scale_factor=1.5), (1, 2, 3)),
        (nn.Upsample((4, 5), mode="bicubic", align_corners=True), (1, 3, 3)),
        (nn.ReflectionPad2d(1), (1, 2, 3)),
        (nn.PixelShuffle(2), (4, 2, 1)),
        (nn.Unfold(2, padding=1), (1, 2, 2)),
    ],
    ids=repr,
)
def test_layers_with_windows(layer, shape):
    model, plane = nn.Sequential(nn.LeakyReLU(0.5), layer, nn.Flatten()), random_plane(*shape)
    check(hs.skelex(model, UNIT, plane=plane), model, plane)


def test_a_pair_of_probabilities_from_one_sigmoid():
    def pair(x):
        p = (x[:, :1] - x[:, 1:]).sigmoid()
        return torch.cat([1 - p, p], 1)

    points = sample(UNIT)
    decision = hs.boundex(hs.skelex(Lambda(pair), UNIT))
    assert (decision.classify(points) == (points[:, 0] > points[:, 1])).all()
