"""The benchmark classifiers: a trunk, then one dense layer with the activation under test."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import skip_init

from hyperstrip.activations import activation
from hyperstrip.experiments.spec import RunSpec

CLASSES = 10


class ConvTrunk(nn.Module):
    """The convolutions of Keras's cifar10_cnn example: (n, 32, 32, 3) bytes to (n, 2304).

    It computes the same function in a cheaper order: pooling comes before the ReLU, and the
    last row and column of the second block, which pooling would drop, are never made.
    """

    features = 2304

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = skip_init(nn.Conv2d, 3, 32, 3, padding=1)
        self.conv2 = skip_init(nn.Conv2d, 32, 32, 3)
        self.conv3 = skip_init(nn.Conv2d, 32, 64, 3)
        self.conv4 = skip_init(nn.Conv2d, 64, 64, 3)

    def forward(self, images: Tensor, noise: torch.Generator | None) -> Tensor:
        x = self.conv1((images / 255).permute(0, 3, 1, 2)).relu_()
        x = _drop_quarter(_convolve_and_pool(self.conv2, x).relu_(), noise)
        x = self.conv3(functional.pad(x, (1, 0, 1, 0))).relu_()
        x = _drop_quarter(_convolve_and_pool(self.conv4, x).relu_(), noise)
        return x.permute(0, 2, 3, 1).flatten(1)


def _convolve_and_pool(layer: nn.Conv2d, x: Tensor) -> Tensor:
    if x.is_cpu and x.requires_grad:
        # Imported here, so that a GPU trains without numba.
        from hyperstrip.experiments.sparse_backward import ConvolveAndPool

        return ConvolveAndPool.apply(x, layer.weight, layer.bias)
    return functional.max_pool2d(layer(x), 2)


def _drop_quarter(x: Tensor, noise: torch.Generator | None) -> Tensor:
    """Dropout 0.25 from one random byte a value, several times faster than bernoulli_."""
    if noise is None:
        return x
    n, channels, height, width = x.shape
    words = torch.empty(n, height, width, channels // 8, dtype=torch.int64, device=x.device)
    keep = words.random_(-(2**63), None, generator=noise).view(torch.uint8) >= 64
    return x * keep.permute(0, 3, 1, 2).to(x.dtype) / 0.75


class Classifier(nn.Module):
    """CIFAR-10 images go through a ConvTrunk; Imagenette's inputs are features already."""

    def __init__(self, spec: RunSpec, features: int | None, generator: torch.Generator) -> None:
        super().__init__()
        self.spec = spec
        self.trunk = ConvTrunk() if features is None else None
        self.dense = skip_init(nn.Linear, features or ConvTrunk.features, spec.width)
        self.activation = activation(spec.activation, **spec.options)
        self.output = skip_init(nn.Linear, spec.width, CLASSES)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight, generator=generator)
                nn.init.zeros_(layer.bias)

    def forward(
        self, inputs: Tensor, noise: torch.Generator | None = None, bf16: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The logits and the dense layer's pre-activations. Dropout is on if noise is given."""
        if self.trunk is not None:
            with torch.autocast(inputs.device.type, torch.bfloat16, bf16, cache_enabled=False):
                inputs = self.trunk(inputs, noise)
        z = self.dense(inputs.float() * self.spec.feature_scale)
        hidden = self.activation(z)
        if noise is not None and self.spec.dropout:
            keep = torch.rand(z.shape, generator=noise, device=z.device) >= self.spec.dropout
            hidden = hidden * keep / (1 - self.spec.dropout)
        return self.output(hidden), z
