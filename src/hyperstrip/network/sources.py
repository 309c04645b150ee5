"""A user's module, lent for reading and given back as it was."""

import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from hyperstrip.errors import HyperstripError
from hyperstrip.network.modes import Float64, Spellings, address, cpu_copy
from hyperstrip.network.snapshot import preserved


@dataclass(eq=False)
class Source:
    """A model of any kind, ready to run."""

    forward: Callable[[Tensor], Any]
    labels: Mapping[int, str]  # the id of each layer -> its name in messages
    batch: int | None = None  # the only batch size that it takes, if it has one
    own: set[int] = field(default_factory=set)  # addresses of tensors that are ours to change
    mode: Float64 | None = None  # that of the run under way

    def run(self, mode: Float64, x: Tensor) -> Any:
        self.mode = mode
        mode.own.add(address(x))
        with Spellings(mode), mode:
            return self.forward(x)

    def call_hook(self, hook: Callable[..., Any], *args: Any) -> Any:
        return self.mode.call_hook(hook, *args) if self.mode else hook(*args)


@contextmanager
def lend(model: nn.Module) -> Iterator[Source]:
    """The model itself, in eval mode and with float64 copies of its weights.

    A copy of the model would not do: its hooks and lambdas would still use the original.
    """
    labels = {}
    for path, module in model.named_modules():
        kind = type(module).__name__
        labels[id(module)] = f"layer '{path}' ({kind})" if path else f"{kind}.forward"
        if isinstance(module, torch.jit.ScriptModule):
            raise HyperstripError(
                f"layer '{path or 'model'}' is TorchScript, whose steps cannot be seen. Pass the "
                "original module, or export it to ONNX."
            )
    source = Source(model, labels, _fixed_batch(model))
    with ExitStack() as stack:
        stack.enter_context(preserved(model))
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        if "torch._dynamo" in sys.modules:  # without it, nothing can have been compiled
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        copies: dict[int, Tensor] = {}
        for module in model.modules():
            _swap_in(module, source, copies)
            if isinstance(module, torch.fx.GraphModule):  # an exported one refuses both
                for name in ("train", "eval"):
                    vars(module).pop(name, None)
        model.eval()
        yield source


def _swap_in(module: nn.Module, source: Source, copies: dict[int, Tensor]) -> None:
    """Replace the module's tensors and hooks in the tables where torch keeps them."""
    tables, label = vars(module), source.labels[id(module)]
    for table in (tables["_parameters"], tables["_buffers"]):
        for name, tensor in table.items():
            if tensor is None:
                continue
            if nn.parameter.is_lazy(tensor):
                raise HyperstripError(
                    f"{label} is lazy and has no weights yet. Call it once first."
                )
            if tensor.is_meta:
                raise HyperstripError(f"{label} is on the meta device, so it has no weights")
            if id(tensor) not in copies:
                copy = cpu_copy(tensor)
                source.own.add(address(copy))
                is_parameter = isinstance(tensor, nn.Parameter)
                copies[id(tensor)] = nn.Parameter(copy, False) if is_parameter else copy
            table[name] = copies[id(tensor)]
    for table in (tables["_forward_pre_hooks"], tables["_forward_hooks"]):
        for key, hook in table.items():
            table[key] = functools.partial(source.call_hook, hook)


def _fixed_batch(model: nn.Module) -> int | None:
    """The batch size that torch.export fixed."""
    for module in model.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.find_nodes(op="placeholder"):
                size = getattr(node.meta.get("val"), "shape", ())[:1]
                return size[0] if size and isinstance(size[0], int) else None
    return None
