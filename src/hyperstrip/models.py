"""The book's classifiers and the settings that train them.

Each is a trunk, then one dense layer with the activation under test. The loss is the cross-entropy.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import skip_init
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from hyperstrip.activations import Cone, ParabolicCone
from hyperstrip.errors import HyperstripError

#: Makes a new activation layer.
Make = Callable[[], nn.Module]

#: What a run has unless its name says otherwise. A user's data gets the defaults of `tuning.py`.
SHARED: dict[str, Any] = {
    "epochs": 30,
    "learning_rate": 1e-4,
    "dropout": 0.5,
    "feature_scale": 1.0,
    "validation_fraction": 0.0,
    "batch_size": 32,
    "backbone": None,
    "image_scale": 1.0,
    "trunk_activation": "relu",
    "optimizer": "adam",
    "model": None,
    "standardise": False,
    "tuned": False,
}
#: Each data set's defaults. Record names depend on them, so they never change. CIFAR-10's are
#: those of Tables 2 to 4. Imagenette's are the ResNet's, and Tables 5 to 7 use a VGG instead.
PROTOCOL = {
    "cifar10": SHARED | {"batch_size": 64},
    "imagenette": SHARED | {"backbone": "resnet18"},
}
#: Fractional pixel values that all lie below this were scaled to 0 to 1, or normalised.
_DIMMEST = 4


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


def plain_trunk(channels: int, activation: Make) -> nn.Sequential:
    """The same recipe for (n, channels, height, width) floats, from 10 x 10 pixels."""
    layers: list[nn.Module] = []
    for before, after in ((channels, 32), (32, 64)):
        layers += [nn.Conv2d(before, after, 3, padding=1), activation()]
        layers += [nn.Conv2d(after, after, 3), activation(), nn.MaxPool2d(2), nn.Dropout(0.25)]
    return nn.Sequential(*layers)


class ChannelsFirst(nn.Module):
    """Images in torch's order of axes. Stored fingerprints of users' models cover its divisor."""

    def __init__(self, divisor: int = 1) -> None:
        super().__init__()
        self.divisor = divisor

    def forward(self, images: Tensor) -> Tensor:
        return (images / self.divisor).permute(0, 3, 1, 2).contiguous()


class Inputs(nn.Module):
    """A trained model's first layer. It checks its inputs, and prepares them as training did."""

    divisor: Tensor
    offsets: Tensor

    def __init__(
        self,
        example: Tensor,
        any_size: bool,
        columns: tuple[str, ...] | None = None,
        divisor: int = 1,
        offsets: Tensor | None = None,
    ) -> None:
        """The example is one input, as the next layer takes it."""
        super().__init__()
        self.shape, self.any_size, self.columns = tuple(example.shape), any_size, columns
        self.scales, self.shifts = divisor != 1, offsets is not None
        self.takes_bytes = self.scales or example.dtype == torch.uint8
        self.takes_indices = example.dtype in (torch.int32, torch.int64)
        self.register_buffer("divisor", torch.tensor(float(divisor)), persistent=False)
        offsets = torch.zeros(()) if offsets is None else offsets.clone()
        self.register_buffer("offsets", offsets, persistent=False)

    def __call__(self, x: Any) -> Tensor:
        """All that looks at the values is here, so that `forward` can be scripted and traced."""
        if isinstance(x, torch.fx.Proxy) or torch.compiler.is_compiling() or torch.jit.is_tracing():
            return super().__call__(x)
        x = self._as_batch(x if isinstance(x, Tensor) else self._as_tensor(x))
        if not (is_in_torch_dispatch_mode() or torch._C._functorch.is_batchedtensor(x)):
            self.check_values(x)
        if self.takes_indices and not x.is_floating_point():
            return super().__call__(x)
        return super().__call__(x if self.shifts else x.to(self.divisor.dtype))

    def forward(self, x: Tensor) -> Tensor:
        if self.shifts:
            return (x - self.offsets).to(self.divisor.dtype)
        return x / self.divisor if self.scales else x

    def _as_tensor(self, x: Any) -> Tensor:
        rows = self._in_order(x) if self.columns and hasattr(x, "keys") else x
        try:
            array = np.asarray(rows.toarray() if hasattr(rows, "toarray") else rows)
            array = np.array(array, None if array.dtype.kind in "iu" else np.float64)
        except (TypeError, ValueError) as error:
            raise HyperstripError(
                f"the inputs must be numbers, with none missing: {error}"
            ) from None
        return torch.from_numpy(array).to(self.divisor.device)

    def _as_batch(self, x: Tensor) -> Tensor:
        if x.dim() == 1 and self.shape == (1,):
            return x[:, None]
        batch = x[None] if x.dim() == len(self.shape) else x
        if batch.shape[1:] == self.shape or self.any_size and batch.dim() == len(self.shape) + 1:
            return batch
        raise HyperstripError(
            f"the model takes inputs of shape (n, {', '.join(map(str, self.shape))}), "
            f"not {tuple(x.shape)}"
        )

    def check_values(self, x: Tensor) -> None:
        for row, place in (~x.isfinite()).flatten(1).nonzero()[:1].tolist():
            where = f", column {self.columns[place]!r}" if self.columns else ""
            raise HyperstripError(f"the inputs hold NaN or infinity, in row {row}{where}")
        if self.takes_bytes and (x.double().frac() != 0).any() and x.abs().max() < _DIMMEST:
            raise HyperstripError(
                "the model takes pixel values from 0 to 255, and these look scaled. Multiply "
                "values from 0 to 1 by 255."
            )
        if not self.takes_bytes and x.dtype == torch.uint8 and x.dim() > 2:
            raise HyperstripError(
                "the model was trained on floats, and these images are bytes. Scale them as the "
                "training images were."
            )

    def _in_order(self, table: Any) -> np.ndarray:
        names, columns = [str(name) for name, _ in table.items()], [c for _, c in table.items()]
        ordered = []
        for name in self.columns or ():
            if (count := names.count(name)) != 1:
                raise HyperstripError(f"the table needs one column {name!r}, and has {count}")
            try:
                ordered.append(np.array(columns[names.index(name)], np.float64))
            except (TypeError, ValueError) as error:
                raise HyperstripError(f"the column {name!r} must hold numbers: {error}") from None
        return np.column_stack(ordered)


class Labels(nn.Identity):
    """A trained model's last layer. It only knows what each output stands for."""

    def __init__(self, labels: tuple[str, ...] | None) -> None:
        super().__init__()
        self.labels = labels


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
    for layer in [*convolutions, layers["dense"], layers["output"]]:
        nn.init.xavier_uniform_(layer.weight)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
    return nn.Sequential(layers)
