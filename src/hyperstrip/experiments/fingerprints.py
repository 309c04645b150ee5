"""What a record keeps of a user's code and data, to tell later whether they have changed.

Code is known by its instructions and settings, by all that it refers to, and by what it computes.
Those numbers are compared loosely, as processors round differently. Stored records hold these
digests, so a change of method needs a new key.
"""

import bisect
import dis
import functools
import hashlib
import inspect
import itertools
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hyperstrip.experiments.records import Record

Fingerprints = dict[str, str | list[float]]
#: How far two processors' sums may differ, and what stands for infinity in them.
_RELATIVE, _ABSOLUTE, _HUGE = 1e-4, 1e-6, 1e30


def of_code(factory: Any, module: nn.Module) -> str:
    """A digest of the factory with its arguments, and of the module's own classes, as loaded.

    It differs between versions of Python, so it is compared only within one.
    """
    texts = set()
    while isinstance(factory, functools.partial):
        texts.add(repr(_plain([*factory.args, *sorted(factory.keywords.items())])))
        factory = factory.func
    kinds = [kind for layer in module.modules() for kind in type(layer).__mro__]
    members = [factory, *(member for kind in kinds for member in vars(kind).values())]
    for function in filter(inspect.isfunction, members):
        if (function.__module__ or "").partition(".")[0] not in ("torch", "hyperstrip"):
            held = inspect.getclosurevars(function).nonlocals.values()
            texts.add(repr([_steps(function.__code__), _plain([function.__defaults__, *held])]))
    return digest(sorted(texts))


def _steps(code: CodeType) -> list[Any]:
    """What the code does, without what depends on its layout or on where a name was imported."""
    steps: list[Any] = []
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            steps.append(_steps(step.argval))
        elif step.opname not in ("NOP", "PUSH_NULL", "EXTENDED_ARG"):
            jumps = step.opcode in dis.hasjrel
            steps.append((step.opname.replace("METHOD", "ATTR"), jumps or _plain(step.argval)))
    return steps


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
                [own.requires_grad for own in layer.parameters(recurse=False)],
            ]
            for layer in module.modules()
        ]
    )


def of_weights(module: nn.Module) -> list[float]:
    ready = [own.detach().cpu() for own in module.parameters() if not nn.parameter.is_lazy(own)]
    values = torch.cat([torch.zeros(1), *(own.flatten() for own in ready)]).double()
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
        sums += [float(own.abs().mean()) for own in values.chunk(3)]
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


_TORCH_KEEPS = frozenset(vars(nn.Module())) - {"_parameters", "_buffers", "_modules"}
_DEEPEST = 60
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_NO_EFFECT = ("NOP", "PUSH_NULL", "EXTENDED_ARG")


def digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


class References:
    """Describes values by what they hold, alike in every process. It does not enter libraries."""

    def __init__(self, package: str = "", skipped: Iterable[Any] = ()) -> None:
        """`package` counts as the user's, even if it is installed."""
        self.package, self.depth = package, 0
        self.seen = {id(value): value for value in skipped}
        #: A digest for each variable met, the innermost first.
        self.variables: list[tuple[str, str]] = []

    def describe(self, value: Any) -> Any:
        if isinstance(value, int | float | complex | str | bytes | None):
            return value
        if isinstance(value, tuple):
            return [self.describe(entry) for entry in value]
        if id(value) in self.seen or self.depth > _DEEPEST:
            return "..."
        self.seen[id(value)] = value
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
        if inspect.ismethod(value):
            return self.describe((value.__func__, value.__self__))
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
            flat = value.detach().cpu().to_dense().flatten().contiguous()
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
        name = str(value) if isinstance(value, torch.dtype) else None
        return self.describe((type(value), parts, name))

    def _class(self, kind: type) -> Any:
        members = [
            self._variable(f"{kind.__name__}.{name}", member)
            for name, member in sorted(vars(kind).items())
            if inspect.isroutine(member) or not name.startswith(("__", "_abc_", "_backward_cls"))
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
        # A list that is only appended to is a log, and decides nothing.
        read = {
            step.argval
            for step, after in itertools.pairwise(steps)
            if step.opname in _LOADS and after.argval not in ("append", "extend")
        }
        values = {name: scope[name] for name in sorted(read & scope.keys())}
        for step in steps:
            if step.opname == "IMPORT_NAME":
                relative = f"{scope.get('__package__')}.{step.argval}".rstrip(".")
                values[step.argval] = sys.modules.get(step.argval) or sys.modules.get(relative)
        names = sorted({name for code in codes for name in code.co_names})
        return [
            [self._steps(code) for code in codes],
            self._variable(
                f"a default of {function.__name__}",
                (function.__defaults__, function.__kwdefaults__),
            ),
            [self._variable(name, value, names) for name, value in values.items()],
        ]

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
            rest = [own for own in attributes if own != name]
            return [
                self._variable(own, vars(value)[own], rest)
                for own in attributes
                if own in vars(value)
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


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in _NO_EFFECT]


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def attributes_of(layer: nn.Module) -> dict[str, Any]:
    """Its tensors, its layers, its hooks, and all that is not torch's own bookkeeping."""
    own = {name: value for name, value in vars(layer).items() if name not in _TORCH_KEEPS}
    return own | {"hooks": [*layer._forward_pre_hooks.values(), *layer._forward_hooks.values()]}


def references_of(factory: Any) -> References:
    inner = getattr(factory, "func", factory)
    references = References((getattr(inner, "__module__", None) or "").partition(".")[0])
    references.variables.append(("its arguments", digest(references.describe(factory))))
    return references


def unsaved_state(model: nn.Module) -> str:
    """A digest of all that the model holds outside its state_dict, and of the shapes in that."""
    saved = model.state_dict(keep_vars=True)
    references = References(skipped=[*model.modules(), *saved.values()])
    shapes = {name: getattr(value, "shape", None) for name, value in saved.items()}
    return digest([shapes, [references.describe(attributes_of(own)) for own in model.modules()]])
