"""The training loop. Its unit is one epoch, which ends in a checkpoint.

Every epoch draws from generators seeded by (seed, epoch), so a resumed run is the same
computation as an uninterrupted one. A model with state that no checkpoint holds starts again.
"""

import itertools
import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hyperstrip.data.splits import Split
from hyperstrip.errors import HyperstripError
from hyperstrip.experiments import arithmetic, origins, seeding
from hyperstrip.experiments.building import Builder
from hyperstrip.experiments.fast import ConvTrunk, draw_masks_apart, new_optimizer
from hyperstrip.experiments.layers import Standardise
from hyperstrip.experiments.records import Checkpoint, Epoch, Record, Tallies, as_recorded
from hyperstrip.experiments.seeding import generator, seeded
from hyperstrip.experiments.spec import RunSpec

_ROWS_TO_STANDARDISE = 100_000
#: The test rows are tallied in so many groups, which are the same for every run.
_GROUPS = 40


class Run:
    """A model and its optimizer, on the device that holds the data."""

    def __init__(
        self,
        spec: RunSpec,
        data: tuple[Split, Split],
        before: Checkpoint | None = None,
        builder: Builder | None = None,
    ) -> None:
        self.spec, (self.train, self.test) = spec, data
        self.device, self.builder = self.train.labels.device, builder or Builder()
        self.task = self.builder.tasks[spec.dataset]
        self.majority = as_recorded(int(self.train.labels.cpu().bincount().max()) / len(self.train))
        self._start(before if before and before.whole else None)

    @arithmetic.repeatable()
    def _start(self, before: Checkpoint | None) -> None:
        spec, self.record = self.spec, before.record if before else None
        self.rows, self.held_out = _hold_out(spec, len(self.train))
        with seeded(spec.seed, "test"):
            first = self.train.inputs[:2].clone()
        self.shape, self.strip = first.shape[1:], _Strip()
        self.model = seeding.with_cards_seeded(
            lambda: self.builder.model(spec, self.shape, self.device, self.strip.watch)
        )
        if any(map(nn.parameter.is_lazy, self.model.parameters())):
            with seeded(spec.seed, "weights", 1), torch.no_grad():
                self.model.eval()(first)
        if spec.standardise:
            self._standardise(self.model)
        self.optimizer = new_optimizer(spec.optimizer, spec.learning_rate, self.model)
        self.masks = None if spec.own else draw_masks_apart(self.model, self.device)
        self.first_state, self.just_resumed = self._unsaved_state(), before is not None
        if before and before.optimizer:
            self.model.load_state_dict(before.model)
            self.optimizer.load_state_dict(before.optimizer)

    def _standardise(self, model: Any) -> None:
        with seeded(self.spec.seed, "weights", 2):
            model.rescale.fit(model.activation, self.spec.width)
            if isinstance(model.trunk, Standardise):
                rows = self.rows[:: len(self.rows) // _ROWS_TO_STANDARDISE + 1]
                model.trunk.fit(self.train.inputs[rows.to(self.device)])

    @property
    def epoch(self) -> int:
        """The one that it trains next, from 1."""
        return len(self.record.history) + 1 if self.record else 1

    def train_epoch(self) -> Checkpoint:
        """The checkpoint's tensors are the run's own, so store it before the next epoch."""
        return train_in_turn([self])[0]

    def begin_epoch(self) -> tuple[Tensor, ...]:
        """The rows of each of its batches."""
        seed = self.spec.seed
        self.model.train()
        if self.masks:
            self.masks.manual_seed(seeding.number_of(seed, "dropout", self.epoch))
        order = torch.randperm(len(self.rows), generator=generator(seed, "order", self.epoch))
        return self.rows[order].to(self.device).split(self.spec.batch_size)

    def step(self, batch: Tensor) -> Tensor:
        """Learn from these rows, and return their logits. Nothing here waits for the device."""
        logits = self.model(self.train.inputs[batch])
        self.optimizer.zero_grad()
        functional.cross_entropy(logits, self.train.labels[batch]).backward()
        self.optimizer.step()
        return logits.detach()

    def end_epoch(self, rows: Tensor, logits: Tensor, seconds: float) -> Checkpoint:
        """Score the epoch whose steps, on these rows, gave these logits in so many seconds."""
        started, spec = time.perf_counter() - seconds, self.spec
        metrics = _scores(logits, self.train.labels[rows], "train")
        with seeded(spec.seed, "test", self.epoch):
            self.strip.batches = []
            test_logits = self._logits(self.test, torch.arange(len(self.test)))
            metrics |= _scores(test_logits, self.test.labels, "test") | self.strip.shares()
            if len(self.held_out):
                labels = self.train.labels[self.held_out.to(self.device)]
                metrics |= _scores(self._logits(self.train, self.held_out), labels, "validation")

        whole = self._unsaved_state() == self.first_state
        if self.just_resumed and not whole:  # an older checkpoint does not say what it lacks
            self._start(None)
            return self.train_epoch()
        self.just_resumed = False
        status = "finished" if self.epoch == spec.epochs else "running"
        bf16 = any(isinstance(layer, ConvTrunk) and layer.bf16 for layer in self.model.modules())
        self.record = Record(
            spec,
            "diverged" if None in metrics.values() else status,
            [*(self.record.history if self.record else []), {"epoch": self.epoch} | metrics],
            self.strip.learned(),
            _extend_provenance(self.record, origins.provenance(self.device, bf16), started),
            self.task.classes,
            self.record.fingerprints if self.record else {},
            self.majority,
            self._tallies(test_logits),
        )
        state = self.optimizer.state_dict() if self.record.status == "running" else None
        return Checkpoint(self.record, self.model.state_dict(), state, whole)

    def _unsaved_state(self) -> str:
        return self.builder.unsaved_state(self.model) if self.spec.own else ""

    @torch.no_grad()
    def _logits(self, split: Split, rows: Tensor) -> Tensor:
        size = 64 if len(self.shape) > 1 and self.device.type == "cpu" else 2000  # for the cache
        size = self.spec.batch_size if self.spec.model or self.shape.numel() > 3072 else size
        outputs, rows = [], rows.to(self.device)
        self.model.eval()
        for batch in rows.split(size):
            outputs.append(self.model(split.inputs[batch]))
            self.strip.end_batch()
        return torch.cat(outputs)

    def _tallies(self, logits: Tensor) -> Tallies | None:
        if (places := self.task.test_places) is None:
            return None
        distinct = int(places.max()) + 1
        shuffled = torch.randperm(distinct, generator=generator(0, "test"))
        groups = [
            torch.isin(places, part) for part in shuffled.tensor_split(min(_GROUPS, distinct))
        ]
        right = (logits.argmax(1) == self.test.labels).cpu()
        before = self.record.tallies if self.record else None
        same_groups = before and (before.distinct or len(places)) == distinct
        earlier = before.right if before and same_groups else []
        counts = [int(right[group].sum()) for group in groups]
        return Tallies([int(group.sum()) for group in groups], [*earlier, counts], distinct)


@arithmetic.repeatable()
def train_in_turn(runs: Sequence[Run]) -> list[Checkpoint]:
    """An epoch of each run, a step of each in turn. Each ends as it would alone.

    A user's code draws from the global generators, so a run of it must be the only one.
    """
    if len(runs) > 1 and any(run.spec.own for run in runs):
        raise ValueError("a run of a user's code or data cannot train beside others")
    started = time.perf_counter()
    with seeded(runs[0].spec.seed, "dropout", runs[0].epoch):
        batches = {run: run.begin_epoch() for run in runs}
        logits: dict[Run, list[Tensor]] = {run: [] for run in runs}
        for turn in itertools.zip_longest(*batches.values()):
            for run, batch in zip(runs, turn, strict=True):
                if batch is not None:
                    logits[run].append(run.step(batch))
    seconds = (time.perf_counter() - started) / len(runs)
    return [run.end_epoch(torch.cat(batches[run]), torch.cat(logits[run]), seconds) for run in runs]


class _Strip:
    """Where the pre-activations fall, in the last layer of the activation that a model calls."""

    def __init__(self) -> None:
        self.batches: list[tuple[Tensor, Tensor, int]] | None = None  # None when not counting
        self.last: tuple[nn.Module, tuple[Tensor, Tensor, int]] | None = None

    def watch(self, layer: nn.Module) -> None:
        # Not a bound method, which a model that copies the layer would copy too.
        layer.register_forward_pre_hook(lambda called, inputs: self._count(called, inputs[0]))

    def _count(self, layer: nn.Module, z: Tensor) -> None:
        if self.batches is not None:
            counts = torch.stack([(z < 0).sum(), (z > 1).sum(), (z > 2).sum()])
            # A neuron is a channel of images, and otherwise a place on the last axis.
            neurons = (z > 0).movedim(1 if z.dim() > 3 else -1, 0).flatten(1).any(1)
            self.last = layer, (counts, neurons, z.numel())

    def end_batch(self) -> None:
        if self.batches is not None and self.last:
            self.batches.append(self.last[1])

    def shares(self) -> Epoch:
        counts, neurons, sizes = zip(*self.batches or (), strict=True)
        self.batches = None
        shares = (as_recorded(count / sum(sizes)) for count in torch.stack(counts).sum(0).tolist())
        named = dict(zip(("below_0", "above_1", "above_2"), shares, strict=True))
        return named | {"never_positive": int((~torch.stack(neurons).any(0)).sum())}

    def learned(self) -> dict[str, float | None]:
        coefficients = self.last[0].named_parameters() if self.last else ()
        return {name: as_recorded(value.mean().item()) for name, value in coefficients}


def _scores(logits: Tensor, labels: Tensor, name: str) -> Epoch:
    return {
        f"{name}_loss": as_recorded(functional.cross_entropy(logits.double(), labels).item()),
        f"{name}_accuracy": as_recorded(int((logits.argmax(1) == labels).sum()) / len(labels)),
    }


def _hold_out(spec: RunSpec, size: int) -> tuple[Tensor, Tensor]:
    """The rows to train on, and those of the validation split."""
    if not spec.validation_fraction:
        return torch.arange(size), torch.arange(0)
    held = round(spec.validation_fraction * size)
    if not 0 < held < size:
        raise HyperstripError(
            f"validation_fraction {spec.validation_fraction} holds out {held} of {size} "
            "examples; both parts need at least one"
        )
    order = torch.randperm(size, generator=generator(spec.seed, "validation"))
    return order[held:], order[:held]


def _extend_provenance(
    before: Record | None, now: dict[str, str], started: float
) -> dict[str, str | float]:
    """A run that moved between machines or commits names them all, joined by ' + '."""
    earlier: dict[str, Any] = before.provenance if before else {**now, "seconds": 0.0}
    joined = {k: " + ".join(dict.fromkeys([*earlier[k].split(" + "), v])) for k, v in now.items()}
    return {**joined, "seconds": round(earlier["seconds"] + time.perf_counter() - started, 2)}
