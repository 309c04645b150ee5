"""The cones in forms that train faster. Tests hold each to its plain form in `activations.py`.

On a CPU, torch's gradients of `minimum` and `pow` are slow, because they make and apply masks.
"""

from typing import Any

import torch
from torch import Tensor


def are_wanted(z: Tensor) -> bool:
    """Only while torch runs eagerly: a script, a compiler or an exporter gets the plain form."""
    if torch.jit.is_scripting():
        return False
    if not isinstance(z, Tensor) or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    # On fewer values, the calls cost more than the masks do.
    return torch.is_grad_enabled() and z.requires_grad and z.numel() > 1024


def cone(z: Tensor) -> Tensor:
    """z left of the peak, 1 on it and 2 - z right of it, as a line with the slope 1, 0 or -1."""
    slope = (1 - z.detach()).sign_()
    return torch.addcmul(1 - slope, slope, z)


@torch.jit.unused
def absolute_power(offset: Tensor, exponent: float | Tensor) -> Tensor:
    if isinstance(exponent, Tensor):
        return _AbsolutePower.apply(offset, exponent)
    if exponent < 1:
        return _AbsolutePower.apply(offset, torch.tensor(exponent, dtype=torch.float64))
    # The small number is lost in rounding, but at 0, where it keeps the second derivative finite.
    return offset.abs().add_(1e-30) ** exponent


class _AbsolutePower(torch.autograd.Function):
    """Its derivatives reuse the power, where torch's would take another."""

    generate_vmap_rule = True

    @staticmethod
    def forward(offset: Tensor, exponent: Tensor) -> Tensor:
        return offset.abs() ** exponent

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], power: Tensor) -> None:
        ctx.save_for_backward(*inputs, power)
        ctx.save_for_forward(*inputs, power)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        offset, exponent, power = ctx.saved_tensors
        offset, scaled = _one_for_zero(offset), grad * power
        return scaled * exponent / offset, (scaled * offset.abs().log()).sum_to_size(exponent.shape)

    @staticmethod
    def jvp(ctx: Any, of_offset: Tensor, of_exponent: Tensor) -> Tensor:
        offset, exponent, power = ctx.saved_tensors
        offset = _one_for_zero(offset)
        return power * (of_offset * exponent / offset + of_exponent * offset.abs().log())


def _one_for_zero(offset: Tensor) -> Tensor:
    """At 0 the power is 0, and so then are both derivatives."""
    return offset + offset.detach().sign().abs_().neg_().add_(1)
