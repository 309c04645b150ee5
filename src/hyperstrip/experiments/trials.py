"""Try a user's code on a few inputs before any training, and take its fingerprints."""

import copy
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hyperstrip.errors import HyperstripError
from hyperstrip.experiments import fingerprints, hardware
from hyperstrip.experiments.fingerprints import Fingerprints
from hyperstrip.experiments.kit import Kit, blaming
from hyperstrip.experiments.randomness import seeded
from hyperstrip.experiments.references import references_of
from hyperstrip.experiments.spec import RunSpec, is_own
from hyperstrip.experiments.training import new_optimizer

_PYTHON = platform.python_version().rpartition(".")[0]


def try_out(kit: Kit, spec: RunSpec, device: str) -> Fingerprints:
    """On the CPU, so that all machines agree; or on the device, if the code runs only there."""
    try:
        return _try_on(kit, spec, torch.device("cpu"))
    except HyperstripError:
        if device == "cpu":
            raise
    return _try_on(kit, spec, hardware.find_device(device))


@contextmanager
def _afresh(stream: str, device: torch.device) -> Iterator[None]:
    with hardware.repeatable(), seeded(0, stream, 0, device):
        yield


def _try_on(kit: Kit, spec: RunSpec, device: torch.device) -> Fingerprints:
    """It does not need the book's data, which a cluster's caller may lack."""
    found: dict[str, Any] = {}
    with _afresh("test", device):
        if data := kit.data.get(spec.dataset):
            found[f"the data set {spec.dataset}"] = data.digest
            inputs = data.train.inputs[:4].to(device, copy=True)
        else:
            inputs = kit.tasks[spec.dataset].example().to(device)
    factories = {}
    for name, options in ((spec.activation, spec.options), (spec.trunk_activation, {})):
        if is_own(name):
            found |= _try_activation(kit, name, options, spec.width, device)
            factories[f"the activation {name}"] = kit.code[name]
    with _afresh("test", device):
        _try_model(kit, spec, inputs.clone())
    if spec.model:
        with _afresh("test", device):
            model = nn.Sequential(kit.tasks[spec.dataset].prepare(), kit.own_model(spec, nn.Tanh))
            key = f"the model {spec.model}"
            case = f"{spec.dataset}, {spec.width}"
            found |= _at_rest(key, case, kit.code[spec.model], model.to(device))
            found[f"{key}, {case}, outputs{_where(device)}"] = fingerprints.of_behaviour(
                model, inputs
            )
            factories[key] = kit.code[spec.model]
    return found | _try_references(kit, spec, factories, inputs)


def _where(device: torch.device) -> str:
    """Each kind of device draws other random numbers, so its fingerprints have their own keys."""
    return "" if device.type == "cpu" else f" on {device.type}"


def _try_references(
    kit: Kit, spec: RunSpec, factories: dict[str, Any], inputs: Tensor
) -> Fingerprints:
    """Digests of all that the code refers to, which must stay the same while it runs."""
    before = {key: references_of(factory).variables for key, factory in factories.items()}
    with _afresh("test", inputs.device):
        _try_model(kit, spec, inputs.clone())
    for key, factory in factories.items():
        for old, new in zip(before[key], references_of(factory).variables, strict=False):
            if old != new:
                raise HyperstripError(
                    f"{key} changes {old[0]} as it runs. All runs share that, so each would depend "
                    "on those before it. Keep it in an attribute that the module's __init__ makes."
                )
    return {f"{key}, Python {_PYTHON}, references": own[-1][1] for key, own in before.items()}


def _at_rest(key: str, case: Any, factory: Any, module: nn.Module) -> Fingerprints:
    ours = torch.__version__.partition("+")[0]
    return {
        f"{key}, Python {_PYTHON}": fingerprints.of_code(factory, module),
        f"{key}, {case}, torch {ours}": fingerprints.of_settings(module),
        f"{key}, {case}, weights": fingerprints.of_weights(module),
    }


def _try_activation(
    kit: Kit, name: str, options: Any, width: int, device: torch.device
) -> dict[str, Any]:
    key = f"the activation {name}"
    with _afresh("activation", device):
        layer, other = kit.activation(name, options), kit.activation(name, options)
        _check_apart(layer, other, key)
        found = _at_rest(key, dict(options), kit.code[name], layer.to(device))
        # Some need the layer's own width, or images. The model's trial has the last word.
        for columns, image in ((8, ()), (width, ()), (width, (1, 1))):
            x = fingerprints.activation_inputs(columns).to(device)
            x = x.view(*x.shape, *image)
            try:
                output = copy.deepcopy(layer)(x.clone().requires_grad_().clone())
                sums = fingerprints.of_behaviour(layer, x)
            except Exception:
                continue
            if output.shape != x.shape:
                raise HyperstripError(f"{key} changes the shape of its input")
            if not output.requires_grad:
                raise HyperstripError(
                    f"{key} has no gradient, so the layers before it cannot learn"
                )
            return found | {f"{key}, {dict(options)}, {columns}{_where(device)}": sums}
    return found


def _check_apart(first: nn.Module, second: nn.Module, what: str) -> None:
    ours = {id(own) for own in first.parameters() if own.requires_grad}
    ours |= set(map(id, first.buffers()))
    if first is second or ours & set(map(id, [*second.parameters(), *second.buffers()])):
        raise HyperstripError(
            f"{what} must make a new module each time, or runs would share its weights or "
            "statistics. Use copy.deepcopy on a part that exists already."
        )


def _try_model(kit: Kit, spec: RunSpec, inputs: Tensor) -> None:
    calls, classes = list[None](), kit.tasks[spec.dataset].classes
    what = f"the model {spec.model}" if spec.model else "the book's model"

    def watch(layer: nn.Module) -> None:
        layer.register_forward_pre_hook(lambda *_: calls.append(None))

    model = kit.model(spec, inputs.shape[1:], inputs.device, watch)
    _check_apart(model, kit.model(spec, inputs.shape[1:], inputs.device), what)
    size = len(kit.data[spec.dataset].train) if spec.dataset in kit.data else 50_000
    size -= round(spec.validation_fraction * size)
    for batch in (
        [inputs, inputs[:1]] if spec.batch_size == 1 or size % spec.batch_size == 1 else [inputs]
    ):
        with blaming(f"on a batch of shape {tuple(batch.shape)}, {what} with {spec.activation}"):
            logits = model.train()(batch.clone())
            if not isinstance(logits, Tensor) or logits.shape != (len(batch), classes):
                given = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
                raise HyperstripError(
                    f"{what} must return logits of shape {len(batch), classes}, one for each input "
                    f"and class, not {given}"
                )
            functional.cross_entropy(
                logits, batch.new_zeros(len(batch), dtype=torch.int64)
            ).backward()
            new_optimizer(spec, model).step()
    if not calls:
        raise HyperstripError(f"{what} never uses the layers that activation() makes")
