"""What a record keeps of a user's code and data, to tell later whether they have changed.

Code is known by its instructions and settings, by all that it refers to, and by what it computes.
Those numbers are compared loosely, as processors round differently. Stored records hold these
digests, so a change of method needs a new key.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hyperstrip.experiments.own.code_digests import digest
from hyperstrip.experiments.records import Record

Fingerprints = dict[str, str | list[float]]
#: How far two processors' sums may differ, and what stands for infinity in them.
_RELATIVE, _ABSOLUTE, _HUGE = 1e-4, 1e-6, 1e30


def _plain(value: Any) -> Any:
    """Numbers and text, and lists of them. Anything else has no lasting form, and becomes None."""
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return value if isinstance(value, int | float | str) else None


def of_settings(module: nn.Module) -> str:
    """A digest of each layer's kind, its plain attributes, and which of its weights learn."""
    return digest(
        [
            [
                type(layer).__name__,
                sorted(
                    (k, _plain(v))
                    for k, v in vars(layer).items()
                    if k[0] != "_" and k != "training"
                ),
                [weight.requires_grad for weight in layer.parameters(recurse=False)],
            ]
            for layer in module.modules()
        ]
    )


def of_weights(module: nn.Module) -> list[float]:
    ready = [
        weight.detach().cpu() for weight in module.parameters() if not nn.parameter.is_lazy(weight)
    ]
    values = torch.cat([torch.zeros(1), *(weight.flatten() for weight in ready)]).double()
    return [len(values), float(f"{values.mean():.7g}"), float(f"{values.abs().mean():.7g}")]


def of_behaviour(module: nn.Module, inputs: Tensor) -> list[float]:
    """Sums of its outputs and its gradients. The caller seeds its randomness."""
    x = inputs.clone().requires_grad_(inputs.is_floating_point())
    parts = [module.train()(x.clone()), module.eval()(x.clone())]
    if x.requires_grad and parts[0].requires_grad:
        parts += filter(torch.is_tensor, torch.autograd.grad(parts[0].sum(), x, allow_unused=True))
    sums = []
    for part in parts:
        values = part.detach().cpu().double().nan_to_num(0, _HUGE, -_HUGE).flatten().asinh()
        sums += [float(third.abs().mean()) for third in values.chunk(3)]
        sums.append(float((values.sin() * torch.arange(len(values)).cos()).mean()))
    return [float(f"{value:.7g}") for value in sums]


def activation_inputs(width: int) -> Tensor:
    sizes = torch.cat([torch.logspace(-3, 3, 64 * width), torch.linspace(0.003, 4, 192 * width)])
    return torch.cat([-sizes, sizes]).view(-1, width)


def changed(first: Mapping[str, Any], second: Mapping[str, Any]) -> str | None:
    """The first thing that both know, and that differs."""
    for key in sorted(first.keys() & second.keys()):
        same = first[key] == second[key]
        with suppress(TypeError, ValueError):
            same = same or np.allclose(first[key], second[key], rtol=_RELATIVE, atol=_ABSOLUTE)
        if not same:
            return key.partition(",")[0]
    return None


def first_clash(records: Iterable[Record], known: Mapping[str, Any]) -> tuple[str, Record] | None:
    """What differs between a record and what is known, or an earlier record; and that record."""
    seen = dict(known)
    for record in records:
        if what := changed(seen, record.fingerprints):
            return what, record
        seen |= record.fingerprints
    return None
