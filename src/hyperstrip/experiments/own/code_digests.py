"""All that a piece of a user's code refers to: its helpers, its constants and its state."""

import bisect
import dis
import functools
import hashlib
import inspect
import itertools
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hyperstrip.experiments.seeding import GLOBAL_GENERATORS

_TORCH_KEEPS = frozenset(vars(nn.Module())) - {"_parameters", "_buffers", "_modules"}
_DEEPEST = 60
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_NO_EFFECT = ("NOP", "PUSH_NULL", "EXTENDED_ARG")


def digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


class Describer:
    """Describes values by what they hold, alike in every process. It does not enter libraries."""

    def __init__(self, package: str = "", skipped: Iterable[Any] = ()) -> None:
        """`package` counts as the user's, even if it is installed."""
        self.package, self.depth = package, 0
        # Each entry holds its value, so that no other can take that id.
        self.seen = {id(value): ("skipped", value) for value in (*skipped, *GLOBAL_GENERATORS)}
        self.first = len(self.seen)
        #: A digest for each variable met, the innermost first.
        self.variables: list[tuple[str, str]] = []

    def describe(self, value: Any) -> Any:
        if isinstance(value, int | float | complex | str | bytes | None):
            return value
        if isinstance(value, tuple):
            return [self.describe(entry) for entry in value]
        if id(value) in self.seen:
            return self.seen[id(value)][0]
        if self.depth > _DEEPEST:
            return None
        self.seen[id(value)] = f"number {len(self.seen) - self.first} again", value
        self.depth += 1
        description = self._contents(value)
        self.depth -= 1
        return description

    def _contents(self, value: Any) -> Any:
        if isinstance(value, list):
            return self.describe(tuple(value))
        if isinstance(value, set | frozenset):
            return sorted(repr(self.describe(entry)) for entry in value)
        if isinstance(value, Mapping):
            return self.describe(tuple(value.items()))
        if isinstance(value, Tensor | np.ndarray):
            return self._numbers(value)
        if isinstance(value, functools.partial):
            return self.describe((value.func, value.args, value.keywords))
        if isinstance(value, property | functools.cached_property):
            return self.describe(value.fget if isinstance(value, property) else value.func)
        owner = getattr(value, "__self__", None) if inspect.isroutine(value) else None
        if not isinstance(owner, ModuleType | None):  # a bound method
            return self.describe((getattr(value, "__func__", value.__name__), owner))
        if isinstance(value, torch.jit.ScriptFunction):
            return value.code
        if inspect.isgenerator(value):
            frame = value.gi_frame
            return frame and self.describe((frame.f_lasti, dict(frame.f_locals)))
        if isinstance(value, FunctionType) and self._is_users(value.__globals__.get("__name__")):
            return self._function(value)
        if isinstance(value, type) and self._is_users(value.__module__):
            return self._class(value)
        if isinstance(value, nn.Module):
            return [self.describe(type(value)), self.describe(attributes_of(value))]
        if callable(value) and hasattr(value, "__wrapped__"):
            return self.describe(value.__wrapped__)
        if isinstance(value, classmethod):
            return self.describe(value.__func__)
        if inspect.isroutine(value) or isinstance(value, type | ModuleType):
            return value.__name__
        return self._instance(value)

    def _numbers(self, value: Tensor | np.ndarray) -> Any:
        if isinstance(value, Tensor):
            if nn.parameter.is_lazy(value) or value.is_meta:
                return None
            flat = torch.empty(value.numel(), dtype=value.dtype)
            flat.copy_(value.detach().to_dense().flatten())
            return [list(value.shape), self._numbers(flat.view(torch.uint8).numpy())]
        if value.dtype.hasobject:
            return self.describe(value.tolist())
        return [list(value.shape), hashlib.sha256(value.tobytes()).hexdigest()]

    def _instance(self, value: Any) -> Any:
        """What pickling would keep of it. A table is known by its entries."""
        try:
            parts = np.asarray(value) if hasattr(value, "__array__") else value.__reduce_ex__(4)[1:]
        except Exception:  # such as a lock, or an open file
            parts = None
        if isinstance(parts, tuple):  # the last two, if it has them, are iterators over its items
            parts = (*parts[:2], *(tuple(items or ()) for items in parts[2:4]))
        name = str(value) if isinstance(value, torch.dtype | np.ufunc) else None
        return self.describe((type(value), parts, name))

    def _class(self, kind: type) -> Any:
        members = [
            self._variable(f"{kind.__name__}.{name}", member)
            for name, member in sorted(vars(kind).items())
            if inspect.isroutine(member) or not name.startswith(("__", "_abc_", "_backward_cls"))
            if not name.startswith("__annotate")  # since Python 3.14 it holds the class's line
        ]
        return [self.describe(kind.__bases__), members]

    def _function(self, function: FunctionType) -> Any:
        codes = list(_with_inner(function.__code__))
        steps = [step for code in codes for step in _instructions(code)]
        scope = dict(function.__globals__)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            scope[name] = None if cell == type(cell)() else cell.cell_contents
        names = sorted({name for code in codes for name in code.co_names})
        defaults = function.__defaults__, function.__kwdefaults__
        described = [self._variable(f"a default of {function.__name__}", defaults)]
        described += [self._steps(code) for code in codes]
        memos = {
            s.argval
            for n, s in enumerate(steps)
            if s.opname in _LOADS and _is_filled(steps[n + 1 :])
        }
        for number, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                relative = f"{scope.get('__package__')}.{step.argval}".rstrip(".")
                module = sys.modules.get(step.argval) or sys.modules.get(relative)
                described.append(self._variable(step.argval, module, names))
            elif step.opname in _LOADS and step.argval in memos & scope.keys():
                # What a memo holds depends on what ran before. It need only come to rest.
                self.variables.append((step.argval, digest(self._apart(scope[step.argval]))))
            elif step.opname in _LOADS and step.argval in scope:
                used = _part_used(scope[step.argval], steps[number + 1 :])
                described.append(self._variable(step.argval, used, names))
        return described

    def _apart(self, value: Any) -> Any:
        """Its description, which leaves no trace in those that follow."""
        return Describer(
            self.package, [held for _, held in self.seen.values() if callable(held)]
        ).describe(value)

    def _steps(self, code: CodeType) -> Any:
        """The instructions, without what depends on the layout or on where a name was imported."""
        steps, described = _instructions(code), []
        offsets = [step.offset for step in steps]
        for step in steps:
            argument = None if isinstance(step.argval, CodeType) else step.argval
            if step.opcode in dis.hasjrel:
                argument = bisect.bisect_left(offsets, step.argval)
            described.append((step.opname.replace("METHOD", "ATTR"), self.describe(argument)))
        return described

    def _variable(self, name: str, value: Any, attributes: Iterable[str] = ()) -> Any:
        """Of a user's module, only these attributes count."""
        if isinstance(value, ModuleType) and self._is_users(value.__name__):
            rest = [attribute for attribute in attributes if attribute != name]
            return [
                self._variable(attribute, vars(value)[attribute], rest)
                for attribute in attributes
                if attribute in vars(value)
            ]
        description = self.describe(value)
        self.variables.append((name, digest(description)))
        return description

    def _is_users(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        if package in ("torch", "hyperstrip") or package in sys.builtin_module_names:
            return False
        path = str(getattr(sys.modules.get(package), "__file__", ""))
        installed = "-packages" in path or path.startswith(sysconfig.get_path("stdlib"))
        return package == self.package or not installed


def _part_used(value: Any, steps: list[dis.Instruction]) -> Any:
    """What these steps go on to read of it, as in ``args.width`` or ``settings["width"]``."""
    first, second = [*steps, *steps][:2]
    if first.opname in _ATTRIBUTES and first.argval in ("append", "extend"):
        return None  # a log, which decides nothing
    fields = {} if isinstance(value, type | nn.Module) else getattr(value, "__dict__", {})
    if first.opname in _ATTRIBUTES and first.argval in fields:
        return _part_used(fields[first.argval], steps[1:])
    if isinstance(value, dict) and first.opname in _CONSTANTS and _reads_entry(second):
        return _part_used(value.get(first.argval), steps[2:])
    return value


def _reads_entry(step: dis.Instruction) -> bool:
    """Whether it is ``value[key]``, which Python 3.14 made one of the binary operators."""
    return step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == ("BINARY_OP", "[]")


def _is_filled(steps: list[dis.Instruction]) -> bool:
    """Whether these steps store an entry in the value that was just loaded."""
    if steps and steps[0].opname in _ATTRIBUTES:
        return steps[0].argval == "setdefault"
    above = 0  # how many values lie on top of it
    for step in steps:
        if above == 1 and (step.opname == "STORE_SUBSCR" or _reads_entry(step)):
            return step.opname == "STORE_SUBSCR"
        above += dis.stack_effect(step.opcode, step.arg)
        if above < 1 or step.opcode in dis.hasjrel:
            break
    return False


def _instructions(code: CodeType) -> list[dis.Instruction]:
    """Since Python 3.13, a class's body stores the number of its first line. That is left out."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _NO_EFFECT]
    pairs = itertools.pairwise([*steps, steps[-1]])
    return [step for step, following in pairs if following.argval != "__firstlineno__"]


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def attributes_of(layer: nn.Module) -> dict[str, Any]:
    """Its tensors, its layers, its hooks, and all that is not torch's own bookkeeping."""
    attributes = {name: value for name, value in vars(layer).items() if name not in _TORCH_KEEPS}
    return attributes | {
        "hooks": [*layer._forward_pre_hooks.values(), *layer._forward_hooks.values()]
    }


def digests_of(factory: Any) -> Describer:
    inner = getattr(factory, "func", factory)
    describer = Describer((getattr(inner, "__module__", None) or "").partition(".")[0])
    describer.variables.append(("its arguments", digest(describer.describe(factory))))
    return describer


def unsaved_state(model: nn.Module) -> str:
    """A digest of what the model holds outside its state_dict, and of the kinds of tensor in it."""
    saved = model.state_dict(keep_vars=True)
    describer = Describer(skipped=[*model.modules(), *saved.values()])
    shapes = [
        (name, t.shape, t.requires_grad) for name, t in saved.items() if isinstance(t, Tensor)
    ]
    return digest([shapes, [describer.describe(attributes_of(layer)) for layer in model.modules()]])
