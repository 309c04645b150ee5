"""A user's module, made ready for reading. Its weights are never changed or replaced."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from hyperstrip.errors import HyperstripError
from hyperstrip.read.modes import Copies, Float64, Spellings, tensors_in

_TORCH_KEEPS = frozenset(vars(nn.Module()))
_HOOK_TABLES = "_forward_pre_hooks", "_forward_hooks"


@dataclass(frozen=True, eq=False)
class Source:
    """A model of any kind, ready to run."""

    forward: Callable[[Tensor], Any]
    labels: Mapping[int, str]  # the id of each layer -> its name in messages
    batch: int | None = None  # the only batch size that it takes, if it has one
    copies: Copies = field(default_factory=Copies)
    hooks: Mapping[int, str] = field(default_factory=dict)  # the id of each one's code -> its name

    def run(self, mode: Float64, x: Tensor) -> Any:
        self.copies.claim(x)
        with Spellings(mode), mode:
            return self.forward(x)


@contextmanager
def lend(model: nn.Module) -> Iterator[Source]:
    """The model as it runs in eval mode on one device. Operators see float64 copies of its weights.

    A twin takes its place, so that nothing in it changes. Only if hooks or other objects could tell
    the two apart does the model itself run, as in any forward pass, and in eval mode meanwhile.
    """
    if isinstance(model, nn.parallel.DistributedDataParallel):  # it would wait for its peers
        model = model.module
    copies = Copies()
    for path, module in model.named_modules():
        _copy_tensors(module, _label(path, module), copies)
    hooks, original = _hook_names(model), model
    if not hooks and all(map(_is_plain, model.modules())):
        model = _twin(model, {})
    labels = {id(module): _label(path, module) for path, module in model.named_modules()}
    with ExitStack() as stack:
        if "torch._dynamo" in sys.modules:  # without it, nothing can have been compiled
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        like = next((weight for weight in model.parameters() if weight.is_floating_point()), None)
        for module in original.modules():
            stack.callback(
                _tidy, module, dict(vars(module)) if model is original else {}, copies, like
            )
        stack.enter_context(_in_eval_mode(model, copies))
        yield Source(model, labels, _fixed_batch(model), copies, hooks)


def _label(path: str, module: nn.Module) -> str:
    kind = type(module).__name__
    return f"layer '{path}' ({kind})" if path else f"{kind}.forward"


def _copy_tensors(module: nn.Module, label: str, copies: Copies) -> None:
    if isinstance(module, torch.jit.ScriptModule):
        raise HyperstripError(
            f"{label} is TorchScript, whose steps cannot be seen. Pass the original module, or "
            "export it to ONNX."
        )
    for tensor in tensors_in([module._parameters, module._buffers]):
        if nn.parameter.is_lazy(tensor):
            raise HyperstripError(f"{label} is lazy and has no weights yet. Call it once first.")
        if tensor.is_meta:
            raise HyperstripError(f"{label} is on the meta device, so it has no weights")
        copies.add(tensor)


def _changes_for(module: nn.Module) -> dict[str, Any]:
    """The attributes that must differ while the module is read."""
    changes: dict[str, Any] = {"training": False} if module.training else {}
    if isinstance(module, nn.DataParallel) and module.device_ids:
        changes["device_ids"] = []  # with none, it calls its module in this thread
    return changes


def _has_own_train(module: nn.Module) -> bool:
    return type(module).train is not nn.Module.train or type(module).eval is not nn.Module.eval


def _own_attributes(module: nn.Module) -> list[Any]:
    return [value for name, value in list(vars(module).items()) if name not in _TORCH_KEEPS]


def _is_plain(module: nn.Module) -> bool:
    """Whether it holds nothing through which the original could be reached or recognised."""

    def is_data(value: Any) -> bool:
        if type(value) is dict:
            return is_data(list(value.items()))
        if type(value) is list or isinstance(value, tuple):
            return all(map(is_data, list(value)))
        return isinstance(value, int | float | str | Tensor | torch.device | torch.dtype | None)

    return is_data(_own_attributes(module)) and not _has_own_train(module)


def _twin(module: nn.Module, made: dict[int, nn.Module]) -> nn.Module:
    """A module with the same tensors and settings, in tables of its own."""
    if id(module) not in made:
        twin = made[id(module)] = object.__new__(type(module))
        children = module._modules | {
            name: _twin(child, made) for name, child in module._modules.items() if child is not None
        }
        vars(twin).update(_in_new_containers(vars(module)) | {"_modules": children})
    return made[id(module)]


def _in_new_containers(value: Any) -> Any:
    if type(value) is dict:
        return {key: _in_new_containers(entry) for key, entry in list(value.items())}
    return list(map(_in_new_containers, value)) if type(value) is list else value


@contextmanager
def _in_eval_mode(model: nn.Module, copies: Copies) -> Iterator[None]:
    changed = [(module, changes) for module in model.modules() if (changes := _changes_for(module))]
    before = [
        (module, {name: getattr(module, name) for name in changes}) for module, changes in changed
    ]
    # A method of the user's may do more than set the flag, such as merge weights: in our copies.
    custom = [module for module, _ in changed if module.training and _has_own_train(module)]
    mode = Float64(copies)
    try:
        with Spellings(mode), mode:
            for module in custom:
                module.eval()
        _assign(changed)
        yield
    finally:
        with Spellings(mode), mode:
            for module in custom:
                module.train(True)
        _assign(before)


def _assign(changes: list[tuple[nn.Module, dict[str, Any]]]) -> None:
    for module, attributes in changes:
        for name, value in attributes.items():
            setattr(module, name, value)


def _tidy(module: nn.Module, before: dict[str, Any], copies: Copies, like: Tensor | None) -> None:
    """Leave the module fit for its own next pass. Only what our runs have written is touched.

    A tensor that it has cached gets the model's type and device. If it has set up its weights, that
    was in our copies, so it also forgets any flag that says so.
    """
    weights = list(tensors_in([module._parameters, module._buffers]))

    def converted(value: Any) -> Any:
        if isinstance(value, Tensor) and copies.owns(value):
            kind = torch.empty(0) if like is None else like
            return value.to(kind if value.is_floating_point() else kind.device)
        if type(value) in (dict, list):
            for key, entry in list(value.items() if isinstance(value, dict) else enumerate(value)):
                if (new := converted(entry)) is not entry:
                    value[key] = new
        if type(value) is tuple and any(map(copies.owns, tensors_in(value))):
            return tuple(map(converted, value))
        return value

    converted([vars(weight) for weight in weights])
    if before:
        converted(vars(module))
        if any(map(copies.was_written, weights)):
            vars(module).update({k: v for k, v in before.items() if isinstance(v, int | None)})


def _hook_names(model: nn.Module) -> dict[int, str]:
    names = {}
    for table in _HOOK_TABLES:
        everywhere = getattr(torch_module, f"_global{table}")
        hooks = [("global hook", hook) for hook in everywhere.values()]
        for module in model.modules():
            hooks += [("hook", hook) for hook in getattr(module, table).values()]
        for kind, hook in hooks:
            while isinstance(hook, functools.partial):
                hook = hook.func
            function = inspect.unwrap(hook if inspect.isroutine(hook) else type(hook).__call__)
            name = getattr(hook, "__name__", type(hook).__name__)
            names[id(getattr(function, "__code__", function))] = f"the {kind} {name!r}"
    return names


def _fixed_batch(model: nn.Module) -> int | None:
    """The batch size that torch.export fixed."""
    for module in model.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.find_nodes(op="placeholder"):
                size = getattr(node.meta.get("val"), "shape", ())[:1]
                return size[0] if size and isinstance(size[0], int) else None
    return None
