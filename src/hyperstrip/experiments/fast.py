"""What makes training fast. Tests hold it to the plain networks of `models.py`."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import skip_init

from hyperstrip.activations import Cone, ParabolicCone
from hyperstrip.models import Make


class Adam(torch.optim.Adam):
    """Torch's, but a step does not ask whether a CUDA graph is being recorded.

    That question opens a context on the first card, even for weights on the CPU.
    """

    def _accelerator_graph_capture_health_check(self) -> None:
        pass

    _cuda_graph_capture_health_check = _accelerator_graph_capture_health_check  # its older name


def new_optimizer(name: str, learning_rate: float, model: nn.Module) -> torch.optim.Optimizer:
    """Adam with Keras's epsilon, or SGD with no momentum."""
    if name == "sgd":
        return torch.optim.SGD(model.parameters(), learning_rate)
    return Adam(model.parameters(), learning_rate, eps=1e-7, fused=True)


class ConvTrunk(nn.Module):
    """The convolutions of Keras's cifar10_cnn example: (n, 32, 32, 3) bytes to (n, 2304).

    The last row and column of the second block, which pooling would drop, are never made.
    """

    def __init__(self, activation: Make = nn.ReLU, bf16: bool = False) -> None:
        super().__init__()
        self.conv1 = skip_init(nn.Conv2d, 3, 32, 3, padding=1)
        self.conv2 = skip_init(nn.Conv2d, 32, 32, 3)
        self.conv3 = skip_init(nn.Conv2d, 32, 64, 3)
        self.conv4 = skip_init(nn.Conv2d, 64, 64, 3)
        self.bends, self.bf16 = nn.ModuleList(activation() for _ in range(4)), bf16
        self.kind = type(self.bends[0])
        self.generator: torch.Generator | None = None

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16, self.bf16, cache_enabled=False):
            x = self._bend(0, self.conv1((images / 255).permute(0, 3, 1, 2)))
            x = self._pooled(1, self.conv2, x)
            x = self._bend(2, self.conv3(functional.pad(x, (1, 0, 1, 0))))
            return self._pooled(3, self.conv4, x).permute(0, 2, 3, 1).flatten(1)

    def _bend(self, index: int, x: Tensor) -> Tensor:
        return x.relu_() if self.kind is nn.ReLU else self.bends[index](x)

    def _pooled(self, index: int, layer: nn.Conv2d, x: Tensor) -> Tensor:
        """Pooling first is cheaper, but a cone must then choose each window's winner itself."""
        if x.is_cpu and x.requires_grad and self.kind in (nn.ReLU, Cone, ParabolicCone):
            # Imported here, so that a GPU trains without numba.
            from hyperstrip.support.sparse_backward import ConvolveAndPool

            key = None if self.kind is nn.ReLU else self.bends[index]
            x = self._bend(index, ConvolveAndPool.apply(x, layer.weight, layer.bias, key))
        elif self.kind is nn.ReLU:
            x = functional.max_pool2d(layer(x), 2).relu_()
        else:
            x = functional.max_pool2d(self._bend(index, layer(x)), 2)
        return _drop_quarter(x, self.generator) if self.training else x


def _drop_quarter(x: Tensor, generator: torch.Generator | None) -> Tensor:
    """Dropout 0.25 from one random byte a value, several times faster than bernoulli_."""
    n, channels, height, width = x.shape
    words = torch.empty(n, height, width, channels // 8, dtype=torch.int64, device=x.device)
    keep = words.random_(-(2**63), None, generator=generator).view(torch.uint8) >= 64
    return x * keep.permute(0, 3, 1, 2).to(x.dtype) / 0.75


class Dropout(nn.Dropout):
    """nn.Dropout draws other masks, so it would not repeat the book's runs."""

    def __init__(self, p: float) -> None:
        super().__init__(p)
        self.generator: torch.Generator | None = None

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p):
            return input
        keep = torch.rand(input.shape, generator=self.generator, device=input.device) >= self.p
        return input * keep / (1 - self.p)


def draw_masks_apart(model: nn.Module, device: torch.device) -> torch.Generator:
    """Give the model's dropout a generator that no other run draws from."""
    generator = torch.Generator(device)
    for layer in model.modules():
        if isinstance(layer, ConvTrunk | Dropout):
            layer.generator = generator
    return generator
