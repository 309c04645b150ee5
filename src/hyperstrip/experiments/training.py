"""The training loop. Its unit is one epoch, from one checkpoint to the next.

Every epoch starts from a checkpoint and from generators seeded by (seed, epoch), so a
resumed run is the same computation as an uninterrupted one.
"""

import time
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hyperstrip.data.split import Split
from hyperstrip.errors import HyperstripError
from hyperstrip.experiments import hardware
from hyperstrip.experiments.checkpoints import Checkpoint
from hyperstrip.experiments.models import Classifier
from hyperstrip.experiments.records import Epoch, Record, stored
from hyperstrip.experiments.spec import RunSpec

_STREAMS = ("weights", "order", "dropout", "validation")


def generator(
    seed: int, stream: str, epoch: int = 0, device: torch.device | None = None
) -> torch.Generator:
    """An independent random stream. It does not depend on the activation."""
    sequence = np.random.SeedSequence(seed, spawn_key=(_STREAMS.index(stream), epoch))
    return torch.Generator(device or "cpu").manual_seed(int(sequence.generate_state(1)[0]))


def initial_model(spec: RunSpec, train: Split) -> Classifier:
    features = None if spec.dataset == "cifar10" else train.inputs.shape[1]
    model = Classifier(spec, features, generator(spec.seed, "weights"))
    return model.to(train.inputs.device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def train_epoch(spec: RunSpec, before: Checkpoint | None, train: Split, test: Split) -> Checkpoint:
    """Advance the run by one epoch, on the device that holds the data."""
    started = time.perf_counter()
    device = train.inputs.device
    bf16 = spec.dataset == "cifar10" and hardware.has_bf16(device)
    history = before.record.history if before else []
    epoch = len(history) + 1
    with hardware.repeatable():
        model = initial_model(spec, train)
        optimizer = torch.optim.Adam(model.parameters(), spec.learning_rate, eps=1e-7, fused=True)
        if before and before.optimizer:
            model.load_state_dict(before.model)
            optimizer.load_state_dict(before.optimizer)
        train, validation = _hold_out(spec, train)
        metrics = _fit(model, optimizer, train, epoch, bf16)
        scores, z = _evaluate(model, test, "test", bf16)
        metrics |= scores | _strip_shares(z)
        if len(validation):
            metrics |= _evaluate(model, validation, "validation", bf16)[0]

    status = "finished" if epoch == spec.epochs else "running"
    if None in metrics.values():
        status = "diverged"
    record = Record(
        spec,
        status,
        [*history, {"epoch": epoch} | metrics],
        {name: stored(value.item()) for name, value in model.activation.named_parameters()},
        _extend_provenance(before, hardware.provenance(device, bf16), started),
    )
    state = optimizer.state_dict() if status == "running" else None
    return Checkpoint(record, model.state_dict(), state)


def _fit(
    model: Classifier, optimizer: torch.optim.Adam, train: Split, epoch: int, bf16: bool
) -> Epoch:
    spec, device = model.spec, train.inputs.device
    order = torch.randperm(len(train), generator=generator(spec.seed, "order", epoch)).to(device)
    noise = generator(spec.seed, "dropout", epoch, device)
    outputs = []  # scored after the loop, so that no step waits for the device
    for rows in order.split(spec.batch_size):
        logits, _ = model(train.inputs[rows], noise, bf16)
        optimizer.zero_grad()
        functional.cross_entropy(logits, train.labels[rows]).backward()
        optimizer.step()
        outputs.append(logits.detach())
    return _scores(torch.cat(outputs), train.labels[order], "train")


@torch.no_grad()
def _evaluate(model: Classifier, split: Split, name: str, bf16: bool) -> tuple[Epoch, Tensor]:
    """The scores without dropout, and the dense layer's pre-activations, (n, width)."""
    batch = 64 if split.inputs.is_cpu and model.trunk else 2000  # 64 images stay in the cache
    logits, z = zip(*(model(x, bf16=bf16) for x in split.inputs.split(batch)), strict=True)
    return _scores(torch.cat(logits), split.labels, name), torch.cat(z)


def _scores(logits: Tensor, labels: Tensor, name: str) -> Epoch:
    return {
        f"{name}_loss": stored(functional.cross_entropy(logits.double(), labels).item()),
        f"{name}_accuracy": _share(logits.argmax(1) == labels),
    }


def _strip_shares(z: Tensor) -> Epoch:
    return {
        "below_0": _share(z < 0),
        "above_1": _share(z > 1),
        "above_2": _share(z > 2),
        "never_positive": int((~(z > 0).any(0)).sum()),
    }


def _share(mask: Tensor) -> float | None:
    return stored(int(mask.sum()) / mask.numel())


def _hold_out(spec: RunSpec, train: Split) -> tuple[Split, Split]:
    """What is left to train on, and the validation split."""
    if not spec.validation_fraction:
        return train, train[:0]
    held = round(spec.validation_fraction * len(train))
    if not 0 < held < len(train):
        raise HyperstripError(
            f"validation_fraction {spec.validation_fraction} holds out {held} of {len(train)} "
            "examples; both parts need at least one"
        )
    order = torch.randperm(len(train), generator=generator(spec.seed, "validation"))
    return train[order[held:]], train[order[:held]]


def _extend_provenance(
    before: Checkpoint | None, now: dict[str, str], started: float
) -> dict[str, str | float]:
    """A run that moved between machines or commits names them all, joined by ' + '."""
    earlier: dict[str, Any] = before.record.provenance if before else {**now, "seconds": 0.0}
    joined = {k: " + ".join(dict.fromkeys([*earlier[k].split(" + "), v])) for k, v in now.items()}
    return {**joined, "seconds": round(earlier["seconds"] + time.perf_counter() - started, 2)}
