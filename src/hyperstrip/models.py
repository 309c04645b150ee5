"""The book's two networks in plain torch, and the recipe of each table.

Our copy of the Cone paper lacks the appendix with its architectures, so both are stand-ins. Each
ends in one dense layer with the activation under test. The loss is the cross-entropy, and Adam has
Keras's epsilon of 1e-7. `experiments/fast.py` trains the same networks faster.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from hyperstrip import activations
from hyperstrip.errors import HyperstripError
from hyperstrip.support import parsing
from hyperstrip.support.files import BOOK_DATA
from hyperstrip.support.hub import from_the_hub

#: Makes a new activation layer.
Make = Callable[[], nn.Module]

#: What the paper states, for all its tables. It trains five times at each width.
PAPER: dict[str, Any] = {"optimizer": "adam", "learning_rate": 1e-4, "epochs": 30}
WIDTHS = (10, 32, 64)
#: Tables 2 to 4.
CIFAR10_RECIPE = PAPER | {"batch_size": 64, "dropout": 0.5}
#: Tables 5 to 7. The scale of the images is fitted to one row of the paper.
IMAGENETTE_RECIPE = PAPER | {"batch_size": 16, "dropout": 0, "image_scale": 1 / 13.5}
VGG16_WEIGHTS = "timm/vgg16.tv_in1k@b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"


def cifar10_cnn(
    activation: str | Make = "relu",
    width: int = 10,
    *,
    dropout: float = CIFAR10_RECIPE["dropout"],
    pretrained: bool = False,
) -> nn.Sequential:
    """The network of Keras's ``cifar10_cnn`` example: (n, 3, 32, 32) from 0 to 1, to ten logits.

    :param activation: a name that :func:`~hyperstrip.activation` knows, or a module's class.
    :param pretrained: start from the book's run of seed 0, and in eval mode. We ship ``relu``,
        ``cone`` and ``identity`` at width 10. The weights can be trained on.

    >>> import torch
    >>> from hyperstrip import models
    >>> net = models.cifar10_cnn("cone", width=10, pretrained=True)
    >>> tuple(net(torch.rand(4, 3, 32, 32)).shape)
    (4, 10)
    """
    layers = OrderedDict[str, Any](trunk=convolutions(3, nn.ReLU), flatten=nn.Flatten())
    net = nn.Sequential(layers | head(64 * 6 * 6, activation, width, dropout))
    start_as_keras([*layers["trunk"], *net])
    if parsing.flag(pretrained, "pretrained"):
        net.load_state_dict(_shipped_weights(activation, parsing.count(width, "width")))
        net.eval()
    return net


def imagenette_cnn(
    activation: str | Make = "relu", width: int = 10, dropout: float = IMAGENETTE_RECIPE["dropout"]
) -> nn.Sequential:
    """A frozen VGG-16 under a new head. It takes (n, 3, 160, 160), normalised and then scaled."""
    layers = head(512, activation, width, dropout)
    start_as_keras(layers.values())
    return nn.Sequential(OrderedDict(backbone=vgg16_backbone()) | layers)


def convolutions(channels: int, activation: Make) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(channels, 32, 3, padding=1),
        activation(),
        nn.Conv2d(32, 32, 3),
        activation(),
        nn.MaxPool2d(2),
        nn.Dropout(0.25),
        nn.Conv2d(32, 64, 3, padding=1),
        activation(),
        nn.Conv2d(64, 64, 3),
        activation(),
        nn.MaxPool2d(2),
        nn.Dropout(0.25),
    )


def vgg16_backbone(weights: str = VGG16_WEIGHTS) -> nn.Sequential:
    """Its convolutions, with the weights from ImageNet, and the mean of each last channel."""
    features, before = nn.Sequential(), 3
    for channels, count in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(count):
            features.extend([nn.Conv2d(before, channels, 3, padding=1), nn.ReLU(inplace=True)])
            before = channels
        features.append(nn.MaxPool2d(2))
    stored = from_the_hub(weights)
    features.load_state_dict({name: stored[f"features.{name}"] for name in features.state_dict()})
    return nn.Sequential(features, nn.AdaptiveAvgPool2d(1), nn.Flatten()).requires_grad_(False)


def head(
    features: int, activation: str | Make, width: int, dropout: float
) -> OrderedDict[str, Any]:
    """The layer under test, and the ten outputs."""
    width = parsing.count(width, "width")
    return OrderedDict(
        dense=nn.Linear(features, width),
        activation=activation() if callable(activation) else activations.activation(activation),
        dropout=nn.Dropout(parsing.share(dropout, "dropout")),
        output=nn.Linear(width, 10),
    )


def start_as_keras(layers: Iterable[Any]) -> None:
    """Glorot-uniform weights, and biases of zero."""
    for layer in layers:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def _shipped_weights(activation: str | Make, width: int) -> dict[str, Tensor]:
    name = activations.canonical_name(activation) if isinstance(activation, str) else None
    path = BOOK_DATA / "networks" / "cifar10" / f"{name}_width={width}_seed=0.safetensors"
    if not path.exists():
        raise HyperstripError(
            f"we ship no weights for {activation!r} at width {width}, only for 'relu', 'cone' and "
            "'identity' at width 10. Train others with hs.compare, and take its results.model."
        )
    stored = safetensors.torch.load_file(path)
    # Training flattens each image's features as (row, column, channel), and numbers its layers.
    stored["dense.weight"] = stored["dense.weight"].unflatten(1, (36, 64)).mT.flatten(1)
    for number, place in enumerate((0, 2, 6, 8), 1):
        for kind in ("weight", "bias"):
            stored[f"trunk.{place}.{kind}"] = stored.pop(f"trunk.conv{number}.{kind}")
    return stored
