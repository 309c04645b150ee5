"""A user's code, tried on a few inputs before any training. That also gives its fingerprints."""

import copy
import functools
import platform
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hyperstrip.errors import HyperstripError
from hyperstrip.experiments import arithmetic, hardware, seeding
from hyperstrip.experiments.fast import new_optimizer
from hyperstrip.experiments.own import fingerprints
from hyperstrip.experiments.own.code import UserCode, blaming
from hyperstrip.experiments.own.code_digests import Describer, digest, digests_of
from hyperstrip.experiments.own.data import BLURRED
from hyperstrip.experiments.own.fingerprints import Fingerprints
from hyperstrip.experiments.seeding import seeded
from hyperstrip.experiments.spec import RunSpec, is_own

_PYTHON = platform.python_version().rpartition(".")[0]
#: Earlier releases misread the instructions of Python 3.13 and later, so those digests are unused.
_METHOD = "references" if sys.version_info < (3, 13) else "references 2"


def try_all(user_code: UserCode, kinds: Sequence[RunSpec], device: str) -> list[Fingerprints]:
    found = [try_out(user_code, kind, device) for kind in kinds]
    check_widths(user_code, kinds)
    return found


def try_out(user_code: UserCode, spec: RunSpec, device: str) -> Fingerprints:
    """On the CPU, so that all machines agree; or on the device, if the code runs only there."""
    try:
        on_cpu = functools.partial(_try_on, user_code, spec, torch.device("cpu"))
        return seeding.with_cards_seeded(on_cpu)
    except HyperstripError:
        if device == "cpu":
            raise
    return _try_on(user_code, spec, hardware.find_device(device))


@contextmanager
def _afresh(stream: str) -> Iterator[None]:
    with arithmetic.repeatable(), seeded(0, stream):
        yield


def _try_on(user_code: UserCode, spec: RunSpec, device: torch.device) -> Fingerprints:
    """It does not need the book's data, which a cluster's caller may lack."""
    found: dict[str, Any] = {}
    with _afresh("test"):
        if data := user_code.data.get(spec.dataset):
            if data.offsets is not None and not spec.standardise:
                raise HyperstripError(f"in the data set {spec.dataset}, {BLURRED}")
            found[f"the data set {spec.dataset}"] = data.digest
            inputs = data.train.inputs[:4].to(device, copy=True)
        else:
            inputs = user_code.tasks[spec.dataset].example().to(device)
    factories = {}
    for name, options in ((spec.activation, spec.options), (spec.trunk_activation, {})):
        if is_own(name):
            found |= _try_activation(user_code, name, options, spec.width, device)
            factories[f"the activation {name}"] = user_code.factories[name]
    with _afresh("test"):
        _try_model(user_code, spec, inputs.clone())
    if spec.model:
        with _afresh("test"):
            model = nn.Sequential(
                user_code.tasks[spec.dataset].prepare(), user_code.own_model(spec, nn.Tanh)
            )
            key = f"the model {spec.model}"
            case = f"{spec.dataset}, {spec.width}"
            found |= _at_rest(key, case, model.to(device))
            found[f"{key}, {case}, outputs{_where(device)}"] = fingerprints.of_behaviour(
                model, inputs
            )
            factories[key] = user_code.factories[spec.model]
    return found | _try_digests(user_code, spec, factories, inputs)


def _where(device: torch.device) -> str:
    """Each kind of device draws other random numbers, so its fingerprints have their own keys."""
    return "" if device.type == "cpu" else f" on {device.type}"


def _try_digests(
    user_code: UserCode, spec: RunSpec, factories: dict[str, Any], inputs: Tensor
) -> Fingerprints:
    """Digests of all that the code refers to, which must stay the same while it runs."""
    before = {key: digests_of(factory).variables for key, factory in factories.items()}
    with _afresh("test"):
        _try_model(user_code, spec, inputs.clone())
    for key, factory in factories.items():
        for old, new in zip(before[key], digests_of(factory).variables, strict=False):
            if old != new:
                raise HyperstripError(
                    f"{key} changes {old[0]} as it runs. All runs share that, so each would depend "
                    "on those before it. Keep it in an attribute that the module's __init__ makes."
                )
    return {
        f"{key}, Python {_PYTHON}, {_METHOD}": variables[-1][1] for key, variables in before.items()
    }


def _at_rest(key: str, case: Any, module: nn.Module) -> Fingerprints:
    ours = torch.__version__.partition("+")[0]
    classes = tuple(type(layer) for layer in module.modules())  # a factory may find them by name
    return {
        f"{key}, {case}, Python {_PYTHON}, classes": digest(Describer().describe(classes)),
        f"{key}, {case}, torch {ours}": fingerprints.of_settings(module),
        f"{key}, {case}, weights": fingerprints.of_weights(module),
    }


def _try_activation(
    user_code: UserCode, name: str, options: Any, width: int, device: torch.device
) -> dict[str, Any]:
    key = f"the activation {name}"
    with _afresh("activation"):
        layer, other = user_code.activation(name, options), user_code.activation(name, options)
        _check_apart(layer, other, key)
        found = _at_rest(key, dict(options), layer.to(device))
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


def check_widths(user_code: UserCode, specs: Iterable[RunSpec]) -> None:
    """A model that ignores its width would fill a table's rows with one network."""
    first_widths: dict[str, int] = {}
    sizes = {(spec.model, spec.width): spec for spec in specs if spec.model}
    for spec in sizes.values() if len(sizes) > 1 else ():
        with _afresh("test"):
            model = user_code.own_model(spec, nn.Tanh)
        shapes = [weight.shape for weight in model.parameters() if not nn.parameter.is_lazy(weight)]
        built = f"{spec.model} {model} {shapes} {fingerprints.of_settings(model)}"
        if (other := first_widths.setdefault(built, spec.width)) != spec.width:
            raise HyperstripError(
                f"the model {spec.model} is the same network at the widths {other} and "
                f"{spec.width}. Its argument width must set the size of a layer."
            )


def _check_apart(first: nn.Module, second: nn.Module, what: str) -> None:
    ours = {id(weight) for weight in first.parameters() if weight.requires_grad}
    ours |= set(map(id, first.buffers()))
    if first is second or ours & set(map(id, [*second.parameters(), *second.buffers()])):
        raise HyperstripError(
            f"{what} must make a new module each time, or runs would share its weights or "
            "statistics. Use copy.deepcopy on a part that exists already."
        )


def _try_model(user_code: UserCode, spec: RunSpec, inputs: Tensor) -> None:
    calls, classes = list[None](), user_code.tasks[spec.dataset].classes
    what = f"the model {spec.model}" if spec.model else "the book's model"

    def watch(layer: nn.Module) -> None:
        layer.register_forward_pre_hook(lambda *_: calls.append(None))

    model = user_code.model(spec, inputs.shape[1:], inputs.device, watch)
    _check_apart(model, user_code.model(spec, inputs.shape[1:], inputs.device), what)
    size = len(user_code.data[spec.dataset].train) if spec.dataset in user_code.data else 50_000
    size -= round(spec.validation_fraction * size)
    for batch in (
        [inputs, inputs[:1]] if spec.batch_size == 1 or size % spec.batch_size == 1 else [inputs]
    ):
        shape = (user_code.tasks[spec.dataset].prepare()(batch) if spec.model else batch).shape
        with blaming(f"on a batch of shape {tuple(shape)}, {what} with {spec.activation}"):
            logits = model.train()(batch.clone())
            if not isinstance(logits, Tensor) or logits.shape != (len(batch), classes):
                given = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
                raise HyperstripError(
                    f"{what} must return logits of shape {len(batch), classes}, one for each input "
                    f"and class, not {given}"
                )
            if logits.min() > 0 and (logits.sum(1) - 1).abs().max() < 1e-5:
                raise HyperstripError(
                    f"{what} returns probabilities, and training would take their softmax again. "
                    "Leave its last softmax out, so that it returns logits."
                )
            loss = functional.cross_entropy(logits, batch.new_zeros(len(batch), dtype=torch.int64))
            loss.backward()
            gradients = (weight.grad for weight in model.parameters() if weight.grad is not None)
            if loss.isfinite() and any(gradient.isnan().any() for gradient in gradients):
                raise HyperstripError(
                    f"{what} with {spec.activation} has a finite loss, but its gradient is NaN, so "
                    "every run would diverge. torch.where, for one, takes the gradient of both "
                    "branches: clamp the input of a branch such as z.sqrt()."
                )
            new_optimizer(spec.optimizer, spec.learning_rate, model).step()
    with blaming(f"in eval mode, {what} with {spec.activation}"), torch.no_grad():
        model.eval()(inputs.clone())
    if not calls:
        raise HyperstripError(f"{what} never uses the layers that activation() makes")
