"""Run a model as it is mapped: on the CPU, in float64, and without dropout or a final softmax."""

import functools
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode  # where torch's manual imports it from
from torch.utils.hooks import RemovableHandle

from hyperstrip.read.operators import SQUASHES

#: They hand a tensor's values to Python before they return, or may fail before they do.
_READS = {"numpy", "__array__", "__dlpack__", "__reduce_ex__", "apply_", "map_", "map2_"}
#: Of all that turns a tensor into another Python object, only these tell nothing of its values.
_DESCRIBES = {
    *("__get__", "__len__", "__hash__", "__dir__", "size", "dim", "ndimension", "dim_order"),
    *("numel", "nelement", "stride", "storage_offset", "element_size", "get_device", "type"),
    *("is_floating_point", "is_complex", "is_contiguous", "is_signed", "is_conj", "is_neg"),
    *("is_inference", "is_pinned", "is_shared", "is_same_size", "has_names", "result_type"),
    *("_parse_to", "_is_view", "is_set_to", "dense_dim", "sparse_dim", "data_ptr"),
}
_CONSTRUCTORS = {"tensor", "as_tensor", "asarray", "new_tensor"}


@dataclass(frozen=True)
class Operator:
    function: Any
    name: str  # without the underscore of an in-place form
    written: tuple[int | str, ...]  # the positions or keywords of the arguments that it changes
    view: bool
    random: bool
    reads: bool  # whether values decide a Python number, or the shape of the result


@functools.cache
def _describe(function: Any) -> Operator:
    if function.name() == "aten::_sparse_addmm":  # its weight arrives as a dense copy
        return _describe(torch.ops.aten.addmm.default)
    space, _, name = function.name().partition(".")[0].partition("::")
    tags = set(function.tags)
    reshapes = torch.Tag.inplace_view in tags
    written = tuple(
        argument.name if argument.kwarg_only else position
        for position, argument in enumerate(function._schema.arguments)  # torch has no public way
        if argument.alias_info and argument.alias_info.is_write and not reshapes
    )
    return Operator(
        function,
        name.removesuffix("_") if space == "aten" else f"{space}.{name}",
        written,
        function.is_view or reshapes or name in ("_unsafe_view", "unsafe_split"),
        torch.Tag.nondeterministic_seeded in tags,
        bool(tags & {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}),
    )


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(entry)


def address(tensor: Tensor) -> int:
    """The same for a tensor and all of its views."""
    return tensor.untyped_storage().data_ptr()


def cpu_copy(tensor: Tensor) -> Tensor:
    """Dense, and float64 if it holds floats. It moves first, since MPS has no float64."""
    moved = tensor.detach().cpu().to_dense()
    return moved.to(torch.float64 if moved.is_floating_point() else moved.dtype, copy=True)


class Copies:
    """The tensors that the runs of one model work on, so that none of the user's can change."""

    def __init__(self) -> None:
        self._owned, self.written = WeakSet[torch.UntypedStorage](), WeakSet[torch.UntypedStorage]()
        self._stores: dict[int, torch.UntypedStorage] = {}  # that each weight's copy began with
        # Each entry holds its original, so that no other tensor can take that id.
        self._weights: dict[int, tuple[Tensor, Tensor]] = {}

    def claim(self, tensor: Tensor) -> None:
        if tensor.layout == torch.strided:
            self._owned.add(tensor.untyped_storage())

    def owns(self, tensor: Tensor) -> bool:
        return tensor.layout == torch.strided and tensor.untyped_storage() in self._owned

    def add(self, weight: Tensor) -> None:
        if id(weight) not in self._weights:
            self._weights[id(weight)] = weight, cpu_copy(weight)
            self.claim(self._weights[id(weight)][1])
            self._stores[id(weight)] = self._weights[id(weight)][1].untyped_storage()

    def was_written(self, weight: Tensor) -> bool:
        """Whether a run has changed its copy of this weight."""
        copy = self.in_place_of(weight)
        return copy is not weight and (
            copy.untyped_storage() in self.written
            or self._stores[id(weight)] is not copy.untyped_storage()
        )

    def in_place_of(self, value: Any) -> Any:
        """The argument, with the copy of each weight in it."""
        if type(value) in (list, tuple):
            return type(value)(map(self.in_place_of, value))
        return self._weights[id(value)][1] if id(value) in self._weights else value


class Float64(TorchDispatchMode):
    """Operators get copies of the tensors that were not made for this run, so none can change.

    `left_off` holds the squashing functions to skip, by their turn among all of them.
    """

    def __init__(self, copies: Copies, left_off: Collection[int] = ()) -> None:
        super().__init__()
        self.copies, self.left_off, self.squashes = copies, left_off, 0
        self.adopted: dict[tuple[int, int, torch.dtype], tuple[Tensor, Tensor]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():  # or our own calls could pass for the model's
            return self._dispatch(function, args, kwargs)

    def _dispatch(self, function: Any, args: Any, kwargs: Any) -> Any:
        operator = _describe(function)
        if operator.name == "_assert_tensor_metadata":  # an exported program asks for float32
            return None
        if torch.is_inference_mode_enabled():  # torch then leaves it to us to take operators apart
            with self:
                if (result := function.decompose(*args, **kwargs or {})) is not NotImplemented:
                    return result
        args = [self._adopt(value) for value in args]
        kwargs = {key: self._adopt(value) for key, value in (kwargs or {}).items()}
        if (dtype := kwargs.get("dtype")) and dtype.is_floating_point:
            if dtype.itemsize < 4:
                self.notice(f"a cast to {dtype}")
            kwargs["dtype"] = torch.float64
        if kwargs.get("device"):
            kwargs["device"] = torch.device("cpu")
        self.squashes += operator.name in SQUASHES
        result = self.run(operator, args, kwargs)
        for tensor in tensors_in(result):
            self.copies.claim(tensor)
            if operator.written and tensor.layout == torch.strided:
                self.copies.written.add(tensor.untyped_storage())
        return result

    def run(self, operator: Operator, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if operator.name in SQUASHES and self.squashes in self.left_off:
            logits = args[0] if operator.written else args[0].clone()
            return (logits, logits.clone()) if operator.name == "log_sigmoid_forward" else logits
        result = operator.function(*args, **kwargs)
        if isinstance(result, Tensor) and _is_narrow(result) and not operator.view:
            return result.double()
        return result

    def notice(self, what: str) -> None:
        """Something that the model does is left out."""

    def read(self, arguments: Any) -> None:
        """The model turns the values of these arguments into Python objects, as an `if` does."""

    def _adopt(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return [self._adopt(entry) for entry in value]
        if not isinstance(value, Tensor):
            return value
        plain = value.is_cpu and value.layout == torch.strided and not _is_narrow(value)
        if plain and self.copies.owns(value):
            return value
        if value.layout != torch.strided or not value.numel():
            return cpu_copy(value)
        # The whole storage, so that views of one tensor stay views of one copy.
        count = value.untyped_storage().nbytes() // value.element_size()
        key = address(value), count, value.dtype
        if key not in self.adopted:
            whole = value.detach().as_strided((count,), (1,), 0)
            self.adopted[key] = whole, cpu_copy(whole)
            self.copies.claim(self.adopted[key][1])
        return self.adopted[key][1].as_strided(value.shape, value.stride(), value.storage_offset())


def _is_narrow(tensor: Tensor) -> bool:
    return tensor.dtype is not torch.float64 and tensor.is_floating_point()


class Spellings(TorchFunctionMode):
    """The few things that only show above the operators."""

    def __init__(self, below: Float64) -> None:
        super().__init__()
        self.below = below

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, copies = getattr(function, "__name__", "").partition(".")[0], self.below.copies
        args = copies.in_place_of(args)
        kwargs = {key: copies.in_place_of(value) for key, value in (kwargs or {}).items()}
        if "dropout" in name and name != "native_dropout":
            x = next(tensors_in([args, kwargs]))
            rate = kwargs.get("p", args[1] if len(args) > 1 else 0.5)
            if rate and kwargs.get("training", kwargs.get("train", all(args[2:3]))):
                self.below.notice("dropout that stays on in eval mode")
            return x
        if name in _READS:
            self.below.read(args)
        elif name in _CONSTRUCTORS:
            self.below.read([a for a in (*args, *kwargs.values()) if isinstance(a, list | tuple)])
        elif name in _STAND_INS:
            return _STAND_INS[name](args[0])
        result = function(*args, **kwargs)
        if name not in _DESCRIBES and not _holds_only_tensors(result):
            self.below.read([args, kwargs])
        return result


def _holds_only_tensors(result: Any) -> bool:
    if isinstance(result, list | tuple):
        return all(map(_holds_only_tensors, result))
    return isinstance(result, Tensor) or result is None or result is NotImplemented


_STAND_INS: dict[str, Callable[[Tensor], Any]] = {
    "retain_grad": lambda x: None,
    "register_hook": lambda x: RemovableHandle(OrderedDict()),
    "__deepcopy__": torch.clone,
    "cuda": lambda x: x,
    "isfinite": lambda x: ~(x.isnan() | x.isinf()),
}
