"""A user's code and data: found by their names in the specs."""

import copy
import functools
import importlib
import math
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from hyperstrip.errors import HyperstripError
from hyperstrip.experiments.building import Builder
from hyperstrip.experiments.hardware import explaining_a_full_gpu
from hyperstrip.experiments.layers import ChannelsFirst
from hyperstrip.experiments.own.code_digests import unsaved_state
from hyperstrip.experiments.own.data import OwnData, read_data
from hyperstrip.experiments.seeding import seeded
from hyperstrip.experiments.spec import RunSpec, is_own
from hyperstrip.experiments.tasks import TASKS, Task
from hyperstrip.models import Make, convolutions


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
class UserCode(Builder):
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
            name: Task(functools.partial(_held, d), d.classes, _trunk, test_places=d.test_places)
            for name, d in self.data.items()
        }
        return TASKS | users_tasks

    def activation(self, name: str, options: Mapping[str, float | bool]) -> nn.Module:
        if not is_own(name):
            return super().activation(name, options)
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

    def _assemble(
        self, spec: RunSpec, shape: torch.Size, tested: Make, in_trunk: Make, device: torch.device
    ) -> nn.Module:
        if not spec.model:
            return super()._assemble(spec, shape, tested, in_trunk, device)
        prepare = self.tasks[spec.dataset].prepare()
        return nn.Sequential(prepare, self.own_model(spec, tested)).to(device)

    def unsaved_state(self, model: nn.Module) -> str:
        return unsaved_state(model)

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


def _trunk(shape: torch.Size, make: Make, device: torch.device) -> tuple[nn.Module, int]:
    """Convolutions for images, with their channels first or last; none for other inputs."""
    last = len(shape) == 3 and shape[0] > 4
    channels, *sides = (shape[2], *shape[:2]) if last else shape
    if len(sides) != 2 or channels > 4 or min(sides) < 10:
        return nn.Identity(), math.prod(shape)
    layers = [ChannelsFirst()] * last + [convolutions(channels, make)]
    return nn.Sequential(*layers), 64 * math.prod(((side - 2) // 2 - 2) // 2 for side in sides)
