"""Put back whatever a run of a model, or of its hooks, has stored in Python objects."""

import functools
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Undo = list[Callable[[], None]]

_MOST_OBJECTS, _LARGEST_ARRAY = 200_000, 2**28  # the second in bytes
_LEAVES = (str, int, float, type(None), type, types.ModuleType, nn.Parameter)
_TORCH_KEEPS = frozenset(vars(nn.Module()))
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


@contextmanager
def preserved(model: nn.Module) -> Iterator[None]:
    """Restore the attributes, containers and variables that the model and its hooks can reach.

    That stops short of the insides of installed libraries, such as a logger's queue.
    """
    undo: Undo = []
    seen: set[int] = set()
    waiting: deque[Any] = deque(model.modules())
    most = _MOST_OBJECTS + 20 * len(waiting)
    while waiting and len(seen) < most:
        value = waiting.popleft()
        if not isinstance(value, _LEAVES) and id(value) not in seen:
            seen.add(id(value))
            waiting.extend(_remember(value, undo))
    try:
        yield
    finally:
        for restore in undo:
            restore()


@functools.cache
def _is_users(module: str | None) -> bool:
    if module in sys.builtin_module_names:
        return False
    return not (getattr(sys.modules.get(module or ""), "__file__", "") or "").startswith(_LIBRARIES)


def _remember(value: Any, undo: Undo) -> Iterable[Any]:
    """Note how to restore this one object, and return what it holds."""
    if isinstance(value, dict):
        undo.append(functools.partial(_restore_entries, value, dict(value)))
        return value.values()
    if isinstance(value, list | set | deque):
        undo.append(functools.partial(_restore_items, value, list(value)))
        return value
    if isinstance(value, tuple):
        return value
    if isinstance(value, Tensor):  # its entries are safe, but assigning to .data is no operator
        if type(value) is Tensor and not value.is_meta and value.layout == torch.strided:
            undo.append(functools.partial(_restore_data, value, value.data))
        return ()
    if isinstance(value, np.ndarray):
        if value.flags.writeable and value.nbytes <= _LARGEST_ARRAY:
            undo.append(functools.partial(_restore_array, value, value.copy()))
        return ()
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, types.MethodType):
        return value.__self__, value.__func__
    if isinstance(value, types.FunctionType):
        return _remember_variables(value, undo)
    return _remember_attributes(value, undo)


def _remember_attributes(value: Any, undo: Undo) -> list[Any]:
    classes = [kind for kind in type(value).__mro__ if _is_users(kind.__module__)]
    if not (classes or callable(value) or isinstance(value, types.SimpleNamespace)):
        return []
    held = [entry for kind in classes for name, entry in vars(kind).items() if _may_run(name)]
    slots = [entry.__name__ for entry in held if isinstance(entry, types.MemberDescriptorType)]
    held += _remember_names(value, slots, undo)
    if isinstance(own := getattr(value, "__dict__", None), dict):
        undo.append(functools.partial(_restore_entries, own, dict(own)))
        held += [entry for name, entry in own.items() if name not in _TORCH_KEEPS or entry]
    return held


def _may_run(name: str) -> bool:
    return name == "__call__" or not name.startswith("__")


def _remember_names(owner: Any, names: Iterable[str], undo: Undo) -> list[Any]:
    held = []
    for name in names:
        with suppress(AttributeError, ValueError):  # it has no value yet
            held.append(getattr(owner, name))
            undo.append(functools.partial(_restore_name, owner, name, held[-1]))
    return held


def _remember_variables(function: types.FunctionType, undo: Undo) -> list[Any]:
    held = list(function.__defaults__ or ())
    for cell in function.__closure__ or ():
        held += _remember_names(cell, ["cell_contents"], undo)
    if _is_users(function.__module__):
        scope, names = function.__globals__, function.__code__.co_names
        used = {name: scope[name] for name in names if name in scope}
        undo.append(functools.partial(scope.update, used))
        held += used.values()
        for owner in [entry for entry in held if isinstance(entry, type | types.ModuleType)]:
            if _is_users(owner.__module__ if isinstance(owner, type) else owner.__name__):
                data = [
                    n for n in names if n in vars(owner) and not hasattr(vars(owner)[n], "__get__")
                ]
                held += _remember_names(owner, data, undo)
    return held


def _restore_name(owner: Any, name: str, before: Any) -> None:
    if getattr(owner, name, None) is not before:
        setattr(owner, name, before)


def _restore_data(tensor: Tensor, before: Tensor) -> None:
    if (tensor.data_ptr(), tensor.shape) != (before.data_ptr(), before.shape):
        tensor.data = before


def _restore_array(now: np.ndarray, before: np.ndarray) -> None:
    if now.tobytes() != before.tobytes():
        np.copyto(now, before)


def _same(these: Any, those: Any) -> bool:
    return len(these) == len(those) and all(a is b for a, b in zip(these, those, strict=True))


def _restore_entries(now: dict[Any, Any], before: dict[Any, Any]) -> None:
    if (now or before) and not (_same(now, before) and _same(now.values(), before.values())):
        for key in now.keys() - before.keys():
            del now[key]
        for key, value in before.items():
            now[key] = value


def _restore_items(now: Any, before: list[Any]) -> None:
    if not _same(now, before):
        now.clear()
        (now.update if isinstance(now, set) else now.extend)(before)
