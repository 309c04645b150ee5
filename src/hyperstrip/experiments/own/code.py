"""A user's code and data: found by their names in the specs."""

import copy
import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from hyperstrip import activations
from hyperstrip.errors import HyperstripError
from hyperstrip.experiments.hardware import explaining_a_full_gpu
from hyperstrip.experiments.own.data import OwnData, read_data
from hyperstrip.experiments.seeding import seeded
from hyperstrip.experiments.spec import RunSpec, is_own
from hyperstrip.experiments.tasks import TASKS, Task
from hyperstrip.models import Make


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """An error in a user's code becomes one line that names it."""
    try:
        with explaining_a_full_gpu():
            yield
    except (HyperstripError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise HyperstripError(f"{what} fails with {type(error).__name__}: {cause}") from error


def find(name: str) -> Any:
    """What ``module:name`` stands for. The working directory is searched too."""
    module, _, inner = name.partition(":")
    if os.getcwd() not in sys.path:  # noqa: PTH109
        sys.path.append(os.getcwd())  # noqa: PTH109
    with blaming(f"importing {name}"):
        importlib.invalidate_caches()
        return functools.reduce(
            getattr, inner.split("."), importlib.import_module(module.removesuffix(".py"))
        )


@dataclass(frozen=True, eq=False)
class UserCode:
    """A user's activations, models and data sets, by their names in the specs.

    Each worker gets all of it, so that all train the same code on the same data.
    """

    factories: Mapping[str, Any]  # of activations and models
    data: Mapping[str, OwnData]

    @staticmethod
    def of(specs: Sequence[RunSpec], given: Mapping[str, Any] | None = None) -> "UserCode":
        """`given` holds what was handed over, by name. Other names are imported."""

        def get(name: str) -> Any:
            return given[name] if given and name in given else find(name)

        names = [name for s in specs for name in (s.activation, s.trunk_activation, s.model)]
        code, data = (
            {str(name): get(str(name)) for name in dict.fromkeys(names) if is_own(name)},
            {},
        )
        for name in dict.fromkeys(spec.dataset for spec in specs if is_own(spec.dataset)):
            source = get(name)
            with blaming(f"the data set {name}"), seeded(0, "test"):
                data[name] = read_data(source() if callable(source) else source)
        return UserCode(code, data)

    @functools.cached_property
    def tasks(self) -> dict[str, Task]:
        users_tasks = {
            name: Task(functools.partial(_held, d), d.classes) for name, d in self.data.items()
        }
        return TASKS | users_tasks

    def activation(self, name: str, options: Mapping[str, float | bool]) -> nn.Module:
        if not is_own(name):
            return activations.activation(name, **options)
        factory, others = self.factories[name], dict(options)
        if isinstance(factory, nn.Module) and not others:
            return copy.deepcopy(factory).float()
        with blaming(f"the activation {name} must make a torch module when it is called, but it"):
            module = factory(
                **{
                    k: int(v) if v == int(v) and not isinstance(v, bool) else v
                    for k, v in others.items()
                }
            )
        if not isinstance(module, nn.Module):
            raise HyperstripError(
                f"the activation {name} makes a {type(module).__name__}, not a torch module"
            )
        return module

    def model(
        self,
        spec: RunSpec,
        shape: torch.Size,
        device: torch.device,
        made: Callable[[nn.Module], None] = lambda _: None,
    ) -> nn.Module:
        """The run's first model. `made` is shown each layer of the activation under test."""
        count = iter(range(2**31))

        def new(name: str, options: Mapping[str, float | bool]) -> nn.Module:
            with seeded(spec.seed, "activation", next(count)):  # so others do not move
                return self.activation(name, options)

        def tested() -> nn.Module:
            made(layer := new(spec.activation, spec.options))
            return layer

        task, in_trunk = self.tasks[spec.dataset], functools.partial(new, spec.trunk_activation, {})
        with seeded(spec.seed, "weights"):
            if spec.model:
                return nn.Sequential(task.prepare(), self.own_model(spec, tested)).to(device)
            model = task.model(spec, shape, tested, in_trunk, device)
        return model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def own_model(self, spec: RunSpec, activation: Make) -> nn.Module:
        factory, call = (
            self.factories[str(spec.model)],
            f"the model {spec.model}(activation, width)",
        )
        if isinstance(factory, nn.Module):
            raise HyperstripError(f"{call} must make a new module; it cannot be one")
        with blaming(call):
            model = factory(activation, spec.width)
        if not isinstance(model, nn.Module):
            raise HyperstripError(f"{call} makes a {type(model).__name__}, not a torch module")
        return model


def _held(data: OwnData, *_: Any) -> Any:
    return data.train, data.test
