"""Read a module's layers off one run of its own forward method.

A torch function mode sees every operation. Between two activations only affine operations
may touch the input, so autograd's Jacobian of that stretch is its exact weight matrix. Each
activation's output is replaced by zeros, so the value that reaches the next one is its bias.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry import operations
from hyperstrip.geometry.network import IDENTITY, Layer, Network, Piecewise

MAX_NEURONS = 50_000  # in one layer
_JACOBIAN_ENTRIES = 2**22  # computed at a time; a larger matrix is kept sparse if it is


def _name(function: Callable[..., Any]) -> str:
    """One name for F.relu, torch.relu and Tensor.relu_, or for __add__ and __iadd__."""
    name = function.__name__
    if name == "__get__":
        return function.__self__.__name__  # type: ignore[attr-defined]
    return name[3:-2] if _in_place_operator(name) else name.strip("_")


def _in_place_operator(name: str) -> bool:
    return name in ("__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__")


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(entry)


def _as_double(value: Any) -> Any:
    if isinstance(value, Tensor) and value.is_floating_point():
        return value.to("cpu", torch.float64)
    return type(value)(map(_as_double, value)) if type(value) in (list, tuple) else value


class Float64Logits(TorchFunctionMode):
    """Runs a model on the CPU in float64 and without its squashing function.

    The input must require a gradient and the weights must not: that tells them apart.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = _name(function), dict(kwargs or {})
        if "input" in kwargs:
            args = (kwargs.pop("input"), *args)
        live = [t for t in tensors_in([args, kwargs]) if t.requires_grad]
        if not live or name in operations.QUESTIONS or name == "set_grad_enabled":
            return function(*args, **kwargs)
        with torch.enable_grad():
            args, kwargs = _as_double(args), {k: _as_double(v) for k, v in kwargs.items()}
            rounds = any(map(_is_integer_type, [*args[1:], *kwargs.values()]))
            if name in operations.UNCHANGED and not rounds:
                if not kwargs.get("copy"):
                    return args[0]
                name, function, args, kwargs = "clone", torch.clone, args[:1], {}
            return self.apply(name, function, args, kwargs, live)

    def apply(self, name: str, function: Any, args: Any, kwargs: Any, live: list[Tensor]) -> Any:
        return args[0] if name in operations.SQUASHES else function(*args, **kwargs)


def _is_integer_type(target: Any) -> bool:
    """Whether a cast's target, in any of torch's spellings, holds whole numbers."""
    if isinstance(target, str):
        return bool(re.search("(Long|Int|Short|Char|Byte|Bool)Tensor", target))
    dtype = getattr(target, "dtype", target)
    return (
        dtype is int
        or dtype is bool
        or isinstance(dtype, torch.dtype)
        and not dtype.is_floating_point
    )


class Tracer(Float64Logits):
    """Collects the layers of one forward pass."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.layers: list[Layer] = []
        self.source = torch.zeros(2, dtype=torch.float64, requires_grad=True)
        self.stage: dict[int, tuple[Tensor, int]] = {}  # tensor's id -> layers before it
        self.names: list[str] = []  # the modules now running, outermost first
        self.last_affine = "the input"
        self.squash: tuple[str, str] | None = None  # function and place
        self.softmax_size: int | None = None

    @property
    def place(self) -> str:
        return self.names[-1] if self.names else "the model's output"

    def trace(self, origin: Tensor, axes: Tensor) -> Network:
        """origin has the shape of a batch of one input, and axes is (2, origin.numel())."""
        hooks = []
        for path, module in self.model.named_modules():
            kind = type(module).__name__
            label = f"layer '{path}' ({kind})" if path else f"{kind}.forward"
            label = vars(module).get("onnx_name", label)
            hooks += [
                module.register_forward_pre_hook(lambda *_, label=label: self.names.append(label)),
                module.register_forward_hook(lambda *_: self.names.__delitem__(-1)),
            ]
        x = self._mark(origin + (self.source @ axes).view(origin.shape))
        with self:
            output = only_output(self.model(x))
        for hook in hooks:
            hook.remove()
        self._check_stage([output])
        if self.squash and self.softmax_size not in (None, output.numel()):
            raise HyperstripError(f"{self.squash[1]} does not run over all of the outputs")
        self._close_layer(output, IDENTITY)
        return Network(tuple(self.layers), self.squash[0] if self.squash else None)

    def apply(self, name: str, function: Any, args: Any, kwargs: Any, live: list[Tensor]) -> Any:
        first_of_batch = name == "getitem" and type(args[1]) is int
        if self.squash and name not in operations.RESHAPES and not first_of_batch:
            raise HyperstripError(
                f"{self.squash[1]} applies {self.squash[0]}, which is not piecewise linear and "
                "is accepted only as the model's last step"
            )
        self._check_stage(live[:1] if name.endswith("_as") else live)
        only_first = len(live) == 1 and live[0] is args[0]
        if name in operations.SQUASHES:
            return self._squash(name, function, args, kwargs)
        if name in operations.ACTIVATIONS and only_first:
            return self._activate(name, function, args, kwargs)
        if name in operations.ENVELOPES and [type(a) is not int for a in args] == [True, True]:
            return self._envelope(name, *(args if args[0].requires_grad else args[::-1]))
        if name == "batch_norm" and args[1] is None:
            raise self._refusal("normalises by each batch's own statistics")
        if not (
            name in operations.AFFINE
            or (name in operations.AFFINE_IN_FIRST and only_first)
            or (name in operations.PRODUCTS and len(live) == 1)
        ):
            if name in operations.PRODUCTS:
                raise self._refusal("multiplies its input by itself, which is not piecewise linear")
            raise self._refusal(f"applies {name}, which is not a supported piecewise-linear step")
        self.last_affine = self.place
        return self._mark(function(*args, **kwargs))

    def _refusal(self, reason: str) -> HyperstripError:
        return HyperstripError(f"{self.place} {reason}")

    def _mark(self, result: Any) -> Any:
        for tensor in tensors_in(result):
            if not tensor.isfinite().all():
                raise self._refusal("gives NaN or infinity; check its weights")
            self.stage[id(tensor)] = tensor, len(self.layers)
        return result

    def _check_stage(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            if id(tensor) not in self.stage:
                raise self._refusal("does not come from the input by torch operations")
            if self.stage[id(tensor)][1] != len(self.layers):
                raise self._refusal(
                    "reaches back past an activation; skip connections and parallel branches "
                    "are not supported"
                )

    def _squash(self, name: str, function: Any, args: Any, kwargs: Any) -> Tensor:
        if "softmax" in name:
            shares = function(torch.zeros_like(args[0]), *args[1:], **kwargs).flatten()
            self.softmax_size = round(1 / float((shares.exp() if "log" in name else shares)[0]))
        self.squash = name, self.place
        return args[0]

    def _activate(self, name: str, function: Any, args: Any, kwargs: Any) -> Tensor:
        in_place = kwargs.pop("inplace", False) or function.__name__.endswith(f"{name}_")
        in_place = in_place and not function.__name__.startswith("__")
        try:
            piecewise = operations.ACTIVATIONS[name](*args[1:], **kwargs)
        except (ValueError, TypeError, RuntimeError) as error:
            raise self._refusal(f"applies {name} in an unsupported way: {error}") from error
        zeros = self._close_layer(args[0], piecewise)
        return self._mark(args[0].copy_(zeros) if in_place else zeros)

    def _envelope(self, name: str, first: Tensor, second: Tensor) -> Tensor:
        """Accept min or max of a value and a line in that value, such as 0 or 2 - z."""
        slope = 0.0
        if second.requires_grad:
            probe = torch.rand(first.shape, generator=torch.Generator().manual_seed(0)).double()
            a, b = (self._pull_back(t.expand_as(first), probe) for t in (first, second))
            largest = a.abs().argmax()
            slope = float(b[largest] / a[largest]) if a.any() else -1.0
            if not torch.allclose(b, slope * a, rtol=0, atol=1e-12 * float(a.abs().max())):
                raise self._refusal(
                    f"takes the {name} of different neurons, which is not supported"
                )
        intercepts = (second - slope * first).detach().flatten()
        intercept = float(intercepts[first.detach().abs().argmin() % len(intercepts)])
        if (intercepts - intercept).abs().max() > 1e-12 * (abs(intercept) + first.abs().max()):
            raise self._refusal(f"takes the {name} with limits that differ between neurons")
        piecewise = operations.envelope(operations.ENVELOPES[name], slope, intercept)
        return self._mark(self._close_layer(first, piecewise))

    def _pull_back(self, z: Tensor, weights: Tensor, batched: bool = False) -> Tensor:
        return torch.autograd.grad(
            z, self.source, weights, retain_graph=True, is_grads_batched=batched
        )[0]

    def _close_layer(self, z: Tensor, activation: Piecewise) -> Tensor:
        """End the affine stretch at z, and return the zeros that start the next."""
        neurons, inputs = z.numel(), len(self.source)
        if not 0 < neurons <= MAX_NEURONS:
            raise self._refusal(f"has {neurons:,} neurons; a layer may have 1 to {MAX_NEURONS:,}")
        step = max(1, _JACOBIAN_ENTRIES // max(neurons, inputs))
        parts = []
        for start in range(0, neurons, step):
            basis = torch.zeros(min(step, neurons - start), neurons, dtype=z.dtype)
            basis.diagonal(start).fill_(1)
            part = self._pull_back(z, basis.view(-1, *z.shape), batched=True).numpy().T
            if not np.isfinite(part).all():
                raise HyperstripError(f"{self.last_affine} has weights that are NaN or infinite")
            parts.append(part if step >= neurons else scipy.sparse.csr_array(part))
        weight: Any = parts[0] if step >= neurons else scipy.sparse.hstack(parts, format="csr")
        if step < neurons and (inputs == 2 or 4 * weight.nnz > neurons * inputs):
            weight = weight.toarray()
        if isinstance(weight, np.ndarray):
            weight = np.ascontiguousarray(weight)
        self.layers.append(Layer(weight, z.detach().numpy().flatten(), activation))
        self.source = torch.zeros(neurons, dtype=z.dtype, requires_grad=True)
        return self.source.clone().view(z.shape)


def only_output(output: Any) -> Tensor:
    tensors = list(tensors_in(output))
    if len(tensors) != 1:
        raise HyperstripError(f"the model must return one tensor, not {len(tensors)}")
    return tensors[0]
