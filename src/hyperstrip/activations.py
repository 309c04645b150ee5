"""The activation functions of the Cone paper's Table 1, in one registry."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from hyperstrip.support import parsing, quick_gradients


class _Activation(nn.Module):
    def __init__(self, *, inplace: bool = False) -> None:
        """torchvision passes `inplace` to every activation. A cone never overwrites its input."""
        super().__init__()


class Cone(_Activation):
    """``1 - |z - 1|``: positive on the strip ``0 < z < 2``.

    >>> import torch
    >>> import hyperstrip as hs
    >>> hs.Cone()(torch.tensor([-1.0, 0.5, 1.0, 3.0])).tolist()
    [-1.0, 0.5, 1.0, -1.0]
    """

    def forward(self, z: Tensor) -> Tensor:
        if quick_gradients.are_wanted(z):
            return quick_gradients.cone(z)
        # Unlike the textbook form, this does not round a small z away in low precision.
        return torch.minimum(z, 2 - z)


class ParabolicCone(_Activation):
    """``z (2 - z)``: positive on the same strip, and smooth.

    >>> import torch
    >>> import hyperstrip as hs
    >>> hs.ParabolicCone()(torch.tensor([-1.0, 0.5, 1.0, 3.0])).tolist()
    [-3.0, 0.75, 1.0, -3.0]
    """

    def forward(self, z: Tensor) -> Tensor:
        return z * (2 - z)


class ParameterizedCone(nn.Module):
    """``1 - |z - 1|^beta``, as Table 1 defines it: Cone at 1, Parabolic-Cone at 2.

    >>> import torch
    >>> import hyperstrip as hs
    >>> hs.ParameterizedCone(beta=2)(torch.tensor([0.5, 3.0])).tolist()
    [0.75, -3.0]
    """

    def __init__(
        self, beta: float = 1.5, learnable: bool = False, *, inplace: bool = False
    ) -> None:
        super().__init__()
        self.beta = _coefficient(parsing.positive(beta, "beta"), learnable)

    def forward(self, z: Tensor) -> Tensor:
        return 1 - _absolute_power(z - 1, self.beta)


class GeneralizedCone(nn.Module):
    """``beta - |z - gamma|^alpha``, as the paper's text defines it. It starts as Cone.

    >>> import hyperstrip as hs
    >>> [name for name, _ in hs.GeneralizedCone().named_parameters()]
    ['alpha', 'beta', 'gamma']
    """

    def __init__(
        self,
        alpha: float = 1.0,
        beta: float = 1.0,
        gamma: float = 1.0,
        learnable: bool = True,
        *,
        inplace: bool = False,
    ) -> None:
        super().__init__()
        self.alpha = _coefficient(parsing.positive(alpha, "alpha"), learnable)
        self.beta = _coefficient(parsing.number(beta, "beta"), learnable)
        self.gamma = _coefficient(parsing.number(gamma, "gamma"), learnable)

    def forward(self, z: Tensor) -> Tensor:
        return self.beta - _absolute_power(z - self.gamma, self.alpha)


class LiSHT(nn.Module):
    def forward(self, z: Tensor) -> Tensor:
        return z * torch.tanh(z)


class Abs(nn.Module):
    def forward(self, z: Tensor) -> Tensor:
        return z.abs()


class Gain(nn.Module):
    """A constant factor, which scales an activation's derivative and keeps its shape."""

    def __init__(self, gain: float) -> None:
        super().__init__()
        self.gain = gain

    def forward(self, z: Tensor) -> Tensor:
        return self.gain * z


def _leaky_relu(slope: float = 0.01) -> nn.Module:
    return nn.LeakyReLU(slope)


def _coefficient(value: float, learnable: bool) -> float | nn.Parameter:
    return nn.Parameter(torch.tensor(value)) if parsing.flag(learnable, "learnable") else value


def _absolute_power(offset: Tensor, exponent: float | Tensor) -> Tensor:
    """|offset| ** exponent, with gradient 0 at offset 0, where pow's own can be infinite."""
    if isinstance(exponent, Tensor):
        exponent = exponent.clamp(min=1e-3)  # at 0, a learned cone would stop being a cone
    elif exponent == 1:
        return offset.abs()
    if not torch.is_grad_enabled():
        return _power(offset.abs(), exponent)  # the same values, in a form that skelex can judge
    if quick_gradients.are_wanted(offset):
        return quick_gradients.absolute_power(offset, exponent)
    at_kink = offset == 0
    return _power(offset.abs().masked_fill(at_kink, 1), exponent).masked_fill(at_kink, 0)


def _power(base: Tensor, exponent: float | Tensor) -> Tensor:
    """TorchScript must know the exponent's type to choose its operator."""
    return base.pow(exponent) if isinstance(exponent, Tensor) else base**exponent


torch.fx.wrap("_absolute_power")  # fx cannot follow its branches


#: Name -> (label, factory). A factory's keyword arguments are the activation's options.
_REGISTRY: dict[str, tuple[str, Callable[..., nn.Module]]] = {
    "cone": ("Cone", lambda: Cone()),
    "parabolic-cone": ("Parabolic-Cone", lambda: ParabolicCone()),
    "parameterized-cone": ("Parameterized-Cone", ParameterizedCone),
    "sigmoid": ("Sigmoid", lambda: nn.Sigmoid()),
    "tanh": ("Tanh", lambda: nn.Tanh()),
    "lisht": ("LiSHT", lambda: LiSHT()),
    "softplus": ("Softplus", lambda: nn.Softplus()),
    "relu": ("ReLU", lambda: nn.ReLU()),
    "leaky-relu": ("Leaky ReLU", _leaky_relu),
    "gelu": ("GELU", lambda: nn.GELU(approximate="tanh")),
    "selu": ("SELU", lambda: nn.SELU()),
    "mish": ("Mish", lambda: nn.Mish()),
    "swish": ("Swish", lambda: nn.SiLU()),
    "elu": ("ELU", lambda: nn.ELU()),
    "generalized-cone": ("Generalized Cone", GeneralizedCone),
    "identity": ("Identity", lambda: nn.Identity()),
    "abs": ("Abs", lambda: Abs()),
}

LABELS = {name: label for name, (label, _) in _REGISTRY.items()}
TABLE_1 = tuple(name for name in _REGISTRY if name not in ("generalized-cone", "identity", "abs"))
#: The four that the paper trains, in the order of its tables.
BENCHMARKED = ("relu", "leaky-relu", "cone", "parabolic-cone")


def canonical_name(name: str, argument: str = "activation") -> str:
    return parsing.choice(name, argument, _REGISTRY)


def changed_options(name: str, options: dict[str, Any]) -> dict[str, float | bool]:
    """The options, checked and converted, without those that repeat a default."""
    signature = inspect.signature(_REGISTRY[name][1]).parameters
    defaults = {key: signature[key].default for key in signature if key != "inplace"} | {
        "gain": 1.0
    }
    changed = {}
    for typed, value in options.items():
        key = parsing.choice(typed, f"option of {name}", defaults)
        convert = parsing.flag if isinstance(defaults[key], bool) else parsing.number
        if (converted := convert(value, key)) != defaults[key]:
            changed[key] = converted
    return changed


def activation(name: str, **options: float | bool) -> nn.Module:
    """A new module for any row of Table 1, ``generalized-cone``, ``identity`` or ``abs``.

    Options are ``slope`` for Leaky ReLU, the cones' own arguments, and for every
    activation ``gain``, a constant factor on its output.

    >>> import hyperstrip as hs
    >>> hs.activation("Parabolic-Cone")
    ParabolicCone()
    >>> hs.activation("leaky-relu", slope=0.3)
    LeakyReLU(negative_slope=0.3)
    """
    name = canonical_name(name)
    options = changed_options(name, options)
    gain = options.pop("gain", None)
    module = _REGISTRY[name][1](**options)
    return module if gain is None else nn.Sequential(module, Gain(gain))
