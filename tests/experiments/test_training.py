from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional

from hyperstrip.activations import BENCHMARKED, activation
from hyperstrip.experiments import fast, hardware, training
from hyperstrip.experiments.records import Checkpoint
from hyperstrip.experiments.seeding import generator
from hyperstrip.experiments.spec import RunSpec
from hyperstrip.experiments.training import Run

SPEC = RunSpec("cifar10", "cone", 10, 0, epochs=2, batch_size=32)


@pytest.fixture(autouse=True)
def float32(monkeypatch):
    monkeypatch.setattr(hardware, "has_bf16", lambda device: False)


def train_epoch(spec, before, *data):
    return Run(spec, data, before).train_epoch()


class ChannelsLast(nn.Module):
    def forward(self, x):
        return x.permute(0, 2, 3, 1)


def textbook_copy(model, bend=nn.ReLU):
    """The recipe written plainly, without dropout, holding the model's weights."""
    plain = nn.Sequential(
        *(nn.Conv2d(3, 32, 3, padding=1), bend(), nn.Conv2d(32, 32, 3), bend()),
        nn.MaxPool2d(2),
        *(nn.Conv2d(32, 64, 3, padding=1), bend(), nn.Conv2d(64, 64, 3), bend()),
        nn.MaxPool2d(2),
        *(ChannelsLast(), nn.Flatten(), nn.Linear(2304, 10), activation("cone")),
        nn.Linear(10, 10),
    )
    for target, source in zip(plain.parameters(), model.parameters(), strict=True):
        target.data.copy_(source)
    return plain


@pytest.mark.parametrize("name", ["relu", "cone", "parabolic-cone"])
def test_gradients_equal_the_textbook_model(images, name):
    train, _ = images
    model = Run(replace(SPEC, trunk_activation=name), images).model.eval()
    model.trunk.conv2.weight.data *= 8  # so that pooling meets values past a cone's peak
    plain = textbook_copy(model, lambda: activation(name))
    functional.cross_entropy(model(train.inputs), train.labels).backward()
    pixels = train.inputs.permute(0, 3, 1, 2) / 255
    functional.cross_entropy(plain(pixels), train.labels).backward()
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() < 2e-3 * theirs.grad.norm()


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("name", ["cone", "parabolic-cone"])
def test_a_trunk_of_cones_takes_shortcuts_that_change_nothing(images, name, bf16):
    quick = Run(replace(SPEC, trunk_activation=name), images).model.trunk.eval()
    quick.bf16 = bf16
    for weight in quick.parameters():
        weight.data *= 3  # so that every layer passes the peak
    plain = fast.ConvTrunk(lambda: nn.Sequential(activation(name)), bf16).eval()
    plain.to(memory_format=torch.channels_last).load_state_dict(quick.state_dict())
    outputs = [trunk(images[0].inputs[:4]) for trunk in (quick, plain)]
    assert torch.equal(*outputs)
    for output in outputs:
        output.sum().backward()
    for ours, theirs in zip(quick.parameters(), plain.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() < (0.02 if bf16 else 1e-4) * theirs.grad.norm()


def test_two_epochs_equal_a_textbook_loop(images, monkeypatch):
    monkeypatch.setattr(fast, "_drop_quarter", lambda x, _: x)
    train, test = images
    spec = replace(SPEC, dropout=0)
    start = Run(spec, images).model
    plain = textbook_copy(start)
    adam = torch.optim.Adam(plain.parameters(), 1e-4, eps=1e-7)
    checkpoint = None
    for epoch in (1, 2):
        total = 0
        for rows in torch.randperm(80, generator=generator(0, "order", epoch)).split(32):
            logits = plain(train.inputs[rows].permute(0, 3, 1, 2) / 255)
            loss = functional.cross_entropy(logits, train.labels[rows])
            adam.zero_grad()
            loss.backward()
            adam.step()
            total += loss.item() * len(rows)
        checkpoint = Checkpoint.from_bytes(train_epoch(spec, checkpoint, train, test).to_bytes())
    weights = zip(checkpoint.model.values(), plain.parameters(), start.parameters(), strict=True)
    for ours, theirs, initial in weights:
        assert (ours - theirs).norm() < 0.02 * (theirs - initial).norm()
    last = checkpoint.record.history[-1]
    pixels = test.inputs.permute(0, 3, 1, 2) / 255
    expected = functional.cross_entropy(plain(pixels), test.labels).item()
    assert last["train_loss"] == pytest.approx(total / 80, rel=1e-4)
    assert last["test_loss"] == pytest.approx(expected, rel=1e-4)
    assert last["below_0"] == pytest.approx((plain[:-2](pixels) < 0).sum().item() / 300, abs=0.01)
    assert checkpoint.record.status == "finished"


def test_trunk_dropout_drops_a_quarter_everywhere_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = fast._drop_quarter(torch.ones(200, 32, 15, 15), None)
    assert dropped.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (dropped == 0).float().mean((0, 2, 3)).tolist() == pytest.approx([0.25] * 32, abs=0.01)


def test_one_seed_gives_every_activation_the_same_weights_and_batches(images):
    seen = {}
    for spec in [*(replace(SPEC, activation=name) for name in BENCHMARKED), replace(SPEC, seed=1)]:
        run = Run(spec, images)
        batches = seen[spec.activation, spec.seed] = [
            torch.cat([p.flatten() for p in run.model.parameters()])
        ]
        run.model.register_forward_pre_hook(
            lambda _, inputs, batches=batches: batches.append(inputs[0])
        )
        run.train_epoch()
    for name in BENCHMARKED:
        assert all(map(torch.equal, seen[name, 0], seen["cone", 0]))
    assert not any(map(torch.equal, seen["cone", 1][:3], seen["cone", 0][:3]))


def test_training_leaves_global_state_alone(images):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    train_epoch(SPEC, None, *images)
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_num_threads() == threads


def test_bf16_stays_close_to_float32_and_is_recorded(images, monkeypatch):
    small = images[0][:8], images[1][:4]
    exact = train_epoch(SPEC, None, *small)
    monkeypatch.setattr(hardware, "has_bf16", lambda device: True)
    rough = train_epoch(SPEC, None, *small).record
    loss = exact.record.history[0]["train_loss"]
    assert rough.history[0]["train_loss"] == pytest.approx(loss, rel=0.01)
    assert rough.provenance["precision"] == "bfloat16"
    assert train_epoch(SPEC, exact, *small).record.provenance["precision"] == "float32 + bfloat16"


def test_validation_split_is_held_out_of_training(images):
    spec = replace(SPEC, validation_fraction=0.25)
    rest, held = training._hold_out(spec, 80)
    assert (len(rest), len(held)) == (60, 20)
    assert len(torch.cat([rest, held]).unique()) == 80
    assert "validation_accuracy" in train_epoch(spec, None, *images).record.history[0]


def test_a_learnable_cone_learns(images):
    spec = replace(SPEC, activation="generalized-cone")
    learned = train_epoch(spec, None, *images).record.learned
    assert set(learned) == {"alpha", "beta", "gamma"}
    assert 0 < abs(learned["beta"] - 1) < 0.01


def test_sgd_is_plain(images):
    spec = replace(SPEC, optimizer="SGD", learning_rate=0.5, batch_size=80)
    run = Run(spec, images)
    before = run.model.output.bias.clone()
    run.train_epoch()
    torch.testing.assert_close(run.model.output.bias, before - 0.5 * run.model.output.bias.grad)
