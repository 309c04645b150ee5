"""Put back whatever a run of a model, or of its hooks, has stored in Python objects."""

import functools
import types
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from torch import Tensor, nn

# How far to follow references from a module or a function, and the most to look at in one place.
_DEPTH, _ENTRIES = 4, 100_000
_LEAVES = (Tensor, str, int, float, type(None), type, types.ModuleType)
_OWN = frozenset(vars(nn.Module()))


@contextmanager
def preserved(model: nn.Module) -> Iterator[None]:
    """Restore the attributes, containers and variables that the model and its hooks can reach."""
    undo: list[Callable[[], None]] = []
    seen: set[int] = set()
    waiting: deque[tuple[Any, int]] = deque((module, _DEPTH) for module in model.modules())
    while waiting:
        value, depth = waiting.popleft()
        if not isinstance(value, _LEAVES) and id(value) not in seen:
            seen.add(id(value))
            held = _remember(value, undo)
            depth = _DEPTH if callable(value) and depth > _DEPTH - 3 else depth
            waiting.extend((entry, depth - 1) for entry in held[:_ENTRIES] if depth)
    try:
        yield
    finally:
        for restore in undo:
            restore()


def _remember(value: Any, undo: list[Callable[[], None]]) -> list[Any]:
    """Note how to restore this one object, and return what it holds."""
    if isinstance(value, dict):
        undo.append(functools.partial(_restore_entries, value, dict(value)))
        return list(value.values())
    if isinstance(value, list | set | deque):
        undo.append(functools.partial(_restore_items, value, list(value)))
        return list(value)
    if isinstance(value, np.ndarray) and value.flags.writeable and value.size <= _ENTRIES:
        undo.append(functools.partial(np.copyto, value, value.copy()))
    elif isinstance(value, tuple):
        return list(value)
    elif isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    elif isinstance(value, types.FunctionType):
        return _remember_variables(value, undo)
    elif isinstance(getattr(value, "__dict__", None), dict):
        undo.append(functools.partial(_restore_entries, vars(value), dict(vars(value))))
        return [entry for name, entry in vars(value).items() if name not in _OWN or entry]
    return []


def _remember_variables(function: types.FunctionType, undo: list[Callable[[], None]]) -> list[Any]:
    names = function.__globals__
    used = {name: names[name] for name in function.__code__.co_names if name in names}
    undo.append(functools.partial(names.update, used))
    held = [*used.values(), *(function.__defaults__ or ())]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has no value yet
            held.append(cell.cell_contents)
            undo.append(functools.partial(setattr, cell, "cell_contents", held[-1]))
    return held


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
