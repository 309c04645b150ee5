"""Read a model's graph off one run of its own forward method.

The run computes real values, so the model behaves as usual. Beside each storage that depends
on the input lies a shadow of its terms, so views and in-place steps need no special handling.
A step that cannot be mapped is refused only if the chosen output depends on it.
"""

import traceback
import warnings
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from hyperstrip.errors import HyperstripError
from hyperstrip.read import operators, terms
from hyperstrip.read.builder import Builder, require_finite
from hyperstrip.read.modes import Float64, Operator, address, tensors_in
from hyperstrip.read.sources import Source
from hyperstrip.read.terms import Terms, Unsupported
from hyperstrip.support.arrays import Floats, Ints

_READ = "looks at values, as an `if`, `.item()` or `print` does"
_UNHOOK = "Take the hook off while you map: call remove() on the handle that registering it gave."


@dataclass(frozen=True, eq=False)
class _Squash:
    name: str
    turn: int
    logits: Terms  # flat, like the groups
    groups: Ints | None  # a softmax's: equal where entries compete


@dataclass(frozen=True, eq=False)
class _Opaque:
    """A result that the graph cannot hold. Entry i has the slot -(first + i)."""

    first: int
    place: str
    reason: str
    squash: _Squash | None = None

    def refusal(self) -> HyperstripError:
        return HyperstripError(f"{self.place} {self.reason}")


@dataclass(frozen=True, eq=False)
class Scores:
    """An output, as it was before any final squashing function."""

    logits: Terms
    last_steps: tuple[str, ...] = ()  # the functions that are left off, from first to last
    left_off: tuple[int, ...] = ()  # their turns
    offset: Floats | float = 0.0  # what the model then adds to them, as in 1 - sigmoid(z)


def place_of(frames: Iterable[tuple[FrameType, int]], source: Source) -> str:
    """The first layer that one of these frames belongs to, and the hook of it that is running."""
    hook = ""
    for frame, _ in frames:
        if id(frame.f_code) in source.hooks:
            hook = f"{source.hooks[id(frame.f_code)]} on "
        elif (owner := id(frame.f_locals.get("self"))) in source.labels:
            return hook + source.labels[owner]
    return f"{hook}the model"


class Tracer(Float64):
    def __init__(self, source: Source, graph: Builder) -> None:
        super().__init__(source.copies)
        self.graph, self.source = graph, source
        self.shadows: dict[int, tuple[Tensor, Terms]] = {}  # the tensor keeps its address taken
        #: Likewise, tensors that are computed from the input, but from no entry that varies.
        self.held: dict[int, Tensor] = {}
        self.opaque: list[_Opaque] = []
        self.next_opaque = 1
        self.notices: dict[str, None] = {}
        self.refusal: HyperstripError | None = None  # kept, in case the model catches it

    @property
    def place(self) -> str:
        return place_of(traceback.walk_stack(None), self.source)

    def terms_of(self, tensor: Tensor) -> Terms | None:
        """None for a tensor that does not depend on the input."""
        if tensor.layout != torch.strided or address(tensor) not in self.shadows:
            return None
        view = self._view(tensor)
        return view if view["slot"].any() else None

    def assign(self, tensor: Tensor, values: Terms) -> None:
        if not tensor.numel():
            return
        if address(tensor) not in self.shadows:
            count = tensor.untyped_storage().nbytes() // tensor.element_size()
            shadow = np.empty(count, terms.TERM)
            if count != tensor.numel():
                shadow[:] = terms.of(tensor.as_strided((count,), (1,), 0))
            self.shadows[address(tensor)] = tensor.detach(), shadow
        view = self._view(tensor)
        view[...] = values.reshape(view.shape) if values.size == view.size else values

    def _view(self, tensor: Tensor) -> Terms:
        size, shadow = terms.TERM.itemsize, self.shadows[address(tensor)][1]
        strides = [size * stride for stride in tensor.stride()]
        start = size * int(tensor.storage_offset()) if tensor.numel() else 0
        return np.ndarray(tensor.shape, terms.TERM, shadow, start, strides)

    def run(self, operator: Operator, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if operator.view:
            if any(isinstance(a, torch.dtype) and a != args[0].dtype for a in args):
                self.read(args)
            return super().run(operator, args, kwargs)
        live = {id(t): x for t in tensors_in([args, kwargs]) if (x := self.terms_of(t)) is not None}
        written = [kwargs.get(k) if isinstance(k, str) else args[k] for k in operator.written]
        targets = list(tensors_in(written))
        if operator.name in operators.SHAPED or not (live or operator.random):
            result = super().run(operator, args, kwargs)
            for target in targets:
                if address(target) in self.shadows:
                    self.assign(target, terms.of(target))
            if operator.name not in operators.SHAPED:
                self._follow_held(operator, args, list(tensors_in(result)))
            return result
        if operator.reads:
            self.read(args[1:] if operator.name == "index" else args)

        def symbolic(value: Any) -> Any:
            if isinstance(value, list):
                return [symbolic(entry) for entry in value]
            if id(value) in live:
                return live[id(value)].copy() if targets else live[id(value)]
            return value.clone() if any(value is target for target in targets) else value

        arguments = symbolic(args)
        options = {key: symbolic(v) for key, v in kwargs.items() if key not in operator.written}
        try:
            result = super().run(operator, args, kwargs)
        except RuntimeError:
            if operator.name in operators.TRANSLATIONS or operator.name in operators.SQUASHES:
                raise
            self._refuse(f"{self.place} {operators.why_not(operator.name)}")
        results = list(tensors_in(result)) or targets
        if any(tensor.layout != torch.strided or tensor.is_complex() for tensor in results):
            self._refuse(f"{self.place} {operators.why_not(operator.name)}")  # no shadow follows
        if results:
            self._follow(operator, arguments, options, results, list(live.values()))
        return result

    def _comes_from_input(self, value: Any) -> bool:
        if not isinstance(value, Tensor) or value.layout != torch.strided:
            return False
        return address(value) in self.shadows or address(value) in self.held

    def _follow_held(self, operator: Operator, args: list[Any], results: list[Tensor]) -> None:
        """Count a layer that this plane leaves constant, so that later ones keep their numbers."""
        if not any(map(self._comes_from_input, tensors_in(args))):
            return
        dense = [result for result in results if result.layout == torch.strided and result.numel()]
        self.held |= {address(result): result for result in dense}
        if dense and operator.name in operators.BENDS:
            call = operators.Call(self.graph, operator.function, operator.name, dense[0].shape)
            zeros = (terms.of(np.zeros(a.shape)) if self._comes_from_input(a) else a for a in args)
            with suppress(Unsupported):
                operators.TRANSLATIONS[operator.name](call, *zeros)

    @np.errstate(all="ignore")
    def _follow(
        self,
        operator: Operator,
        args: list[Any],
        options: dict[str, Any],
        results: list[Tensor],
        live: list[Terms],
    ) -> None:
        """Give the results their terms."""
        first, *others = results
        why = self._first_opaque(live)
        if operator.name in operators.SQUASHES and (operator.name != "log" or why):
            self.assign(first, self._squash(operator.name, *args[:2]))
            return
        try:
            self.assign(first, self._apply(operator, args, options, first, bool(live)))
            place, reason = self.place if others else "", "uses the places of maxima, which jump"
        except Unsupported as error:
            place, reason = (why.place, why.reason) if why else (self.place, str(error))
            others = results
        for tensor in others:
            self.assign(tensor, self._opaque(tensor.numel(), place, reason))

    def _apply(
        self, operator: Operator, args: list[Any], options: dict[str, Any], to: Tensor, live: bool
    ) -> Terms:
        name = operator.name
        if operator.random and name != "rrelu_with_noise":
            raise Unsupported(f"applies {name}, which is random")
        if name not in operators.TRANSLATIONS or not live:
            raise Unsupported(operators.why_not(name))
        if to.dtype is not torch.float64:
            raise Unsupported(f"casts its input to {to.dtype}, which rounds it")
        if not to.numel():
            return terms.of(0)
        call = operators.Call(self.graph, operator.function, name, tuple(to.shape))
        options.pop("dtype", None)
        result = operators.TRANSLATIONS[name](call, *args, **options)
        require_finite(result["scale"], np.where(result["slot"], result["shift"], 0))
        return result

    def _opaque(self, size: int, place: str, reason: str, squash: _Squash | None = None) -> Terms:
        self.opaque.append(_Opaque(self.next_opaque, place, reason, squash))
        self.next_opaque += size
        return terms.make(-np.arange(self.opaque[-1].first, self.next_opaque), 1, 0, 0)

    def _first_opaque(self, parts: Iterable[Terms]) -> _Opaque | None:
        if not self.opaque:
            return None
        slots = [part["slot"][part["slot"] < 0] for part in parts]
        found = [-opaque.max() for opaque in slots if opaque.size]
        return self._owner(min(found)) if found else None

    def _owner(self, number: int) -> _Opaque:
        return self.opaque[bisect_right(self.opaque, number, key=lambda entry: entry.first) - 1]

    def _squash(self, operator: str, x: Terms, axis: int | None = None) -> Terms:
        name, groups = operators.SQUASHES[operator], None
        if axis is not None:
            numbers = np.arange(x.size).reshape(x.shape or 1)
            groups = np.broadcast_to(numbers.min(axis, keepdims=True), numbers.shape).ravel()
        reason = (
            f"applies {name}, which is not piecewise linear and is accepted only as the model's "
            "last step"
        )
        squash = _Squash(name, self.squashes, x.flatten(), groups)
        return self._opaque(x.size, self.place, reason, squash)

    def scores(self, output: Terms) -> Scores:
        """The logits behind this flat output, or the refusal of a step that it depends on."""
        last = self._first_opaque([output])
        if last is None:
            return Scores(output)
        entries, squash = -output["slot"] - last.first, last.squash
        if not squash or entries.min() < 0 or entries.max() >= len(squash.logits):
            raise last.refusal()
        plain = (output["scale"] == 1) & (output["shift"] == 0)
        opposite = (output["scale"] == -1) & (output["shift"] == 1) & (squash.name == "sigmoid")
        if not (plain | opposite).all():
            raise last.refusal()
        if squash.groups is not None:
            rivals = np.flatnonzero(squash.groups == squash.groups[entries[0]])
            if not np.array_equal(rivals, np.sort(entries)):
                raise HyperstripError(
                    f"{last.place} does not run over all of the outputs. One of several "
                    "probabilities has curved levels, so let the model return them all."
                )
            if len(rivals) == 1:
                raise HyperstripError(
                    f"{last.place} takes the {squash.name} of one value, so the model is constant"
                )
        inner = self.scores(squash.logits[entries])
        if squash.name == "log" and inner.last_steps[:1] not in [("softmax",), ("sigmoid",)]:
            raise HyperstripError(f"{last.place} {operators.why_not('log')}")
        offset = output["scale"] * inner.offset + output["shift"]
        logits = terms.scaled(inner.logits, output["scale"])
        steps = *inner.last_steps, squash.name, *["complement"] * bool(opposite.any())
        return Scores(logits, steps, (*inner.left_off, squash.turn), offset)

    def notice(self, what: str) -> None:
        self.notices[f"{self.place} has {what}; the map leaves that out"] = None

    def warn(self) -> None:
        for text in self.notices:
            warnings.warn(text, stacklevel=2)

    def read(self, arguments: Any) -> None:
        live = [x for t in tensors_in(arguments) if (x := self.terms_of(t)) is not None]
        if why := self._first_opaque(live):
            self._refuse(f"{self.place} {_READ}, after {why.place} {why.reason}")
        if live:
            self._refuse(f"{self.place} {_READ}, and they depend on the input")

    def _refuse(self, message: str) -> NoReturn:
        hooked = any(id(f.f_code) in self.source.hooks for f, _ in traceback.walk_stack(None))
        self.refusal = HyperstripError(f"{message}. {_UNHOOK}" if hooked else message)
        raise self.refusal
