"""The book's classifier as training builds it: a trunk, and then the dense layer under test."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import skip_init

from hyperstrip.experiments.fast import Dropout
from hyperstrip.experiments.spec import SHARED
from hyperstrip.models import Make, start_as_keras


class ChannelsFirst(nn.Module):
    """Images in torch's order of axes. Stored fingerprints of users' models cover its divisor."""

    def __init__(self, divisor: int = 1) -> None:
        super().__init__()
        self.divisor = divisor

    def forward(self, images: Tensor) -> Tensor:
        return (images / self.divisor).permute(0, 3, 1, 2).contiguous()


class ScaledFeatures(nn.Module):
    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(1).to(torch.promote_types(x.dtype, torch.float32)) * self.scale


class Standardise(nn.Module):
    """Gives each column a mean of 0 and a deviation of 1, once it has seen the training rows."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(columns))
        self.register_buffer("deviation", torch.ones(columns))

    def fit(self, rows: Tensor) -> "Standardise":
        """A constant column is only moved."""
        deviation, mean = torch.std_mean(rows.flatten(1).double(), 0, correction=0)
        self.mean.copy_(mean)
        self.deviation.copy_(deviation.where(deviation > 0, 1))
        return self

    def forward(self, x: Tensor) -> Tensor:
        return (x.flatten(1) - self.mean) / self.deviation


class Rescale(nn.Module):
    """Undoes an activation's overall scale, which the next layer's weights could absorb anyway.

    Without it, a constant factor acts as other first weights and another learning rate would.
    """

    deviation: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("deviation", torch.ones(()))

    @torch.no_grad()
    def fit(self, activation: nn.Module, width: int) -> None:
        """Take the deviation of its outputs on standard normal inputs."""
        deviation = activation.eval()(torch.randn(1024, width).to(self.deviation)).std()
        if 0 < deviation < torch.inf:
            self.deviation.copy_(deviation)

    def forward(self, x: Tensor) -> Tensor:
        return x / self.deviation


def classifier(
    trunk: nn.Module,
    features: int,
    activation: Make,
    width: int,
    classes: int = 10,
    dropout: float = SHARED["dropout"],
    feature_scale: float = SHARED["feature_scale"],
    rescale: bool = False,
) -> nn.Sequential:
    """The whole model, with Keras's first weights. Checkpoints hold its layers' names."""
    layers = OrderedDict[str, Any](
        trunk=trunk,
        features=ScaledFeatures(feature_scale),
        dense=skip_init(nn.Linear, features, width),
        activation=activation(),
        **({"rescale": Rescale()} if rescale else {}),
        dropout=Dropout(dropout),
        output=skip_init(nn.Linear, width, classes),
    )
    convolutions = [layer for layer in trunk.modules() if isinstance(layer, nn.Conv2d)]
    start_as_keras([*convolutions, layers["dense"], layers["output"]])
    return nn.Sequential(layers)
