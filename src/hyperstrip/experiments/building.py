"""From a run's spec to its first model."""

import itertools
from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import nn

from hyperstrip import activations
from hyperstrip.experiments.seeding import seeded
from hyperstrip.experiments.spec import RunSpec
from hyperstrip.experiments.tasks import TASKS, Task
from hyperstrip.models import Make


class Builder:
    """Knows the book's data sets, activations and networks. `own.code.UserCode` adds a user's."""

    @property
    def tasks(self) -> Mapping[str, Task]:
        return TASKS

    def activation(self, name: str, options: Mapping[str, float | bool]) -> nn.Module:
        return activations.activation(name, **options)

    def model(
        self,
        spec: RunSpec,
        shape: torch.Size,
        device: torch.device,
        made: Callable[[nn.Module], None] = lambda _: None,
    ) -> nn.Module:
        """The run's first model. `made` is shown each layer of the activation under test."""
        count = itertools.count()

        def new(name: str, options: Mapping[str, float | bool]) -> nn.Module:
            with seeded(spec.seed, "activation", next(count)):  # so others do not move
                return self.activation(name, options)

        def tested() -> nn.Module:
            made(layer := new(spec.activation, spec.options))
            return layer

        with seeded(spec.seed, "weights"):
            return self._assemble(
                spec, shape, tested, partial(new, spec.trunk_activation, {}), device
            )

    def _assemble(
        self, spec: RunSpec, shape: torch.Size, tested: Make, in_trunk: Make, device: torch.device
    ) -> nn.Module:
        model = self.tasks[spec.dataset].model(spec, shape, tested, in_trunk, device)
        return model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def unsaved_state(self, model: nn.Module) -> str:
        """A digest of what a checkpoint would lose. The book's networks hold no such thing."""
        return ""
