"""The book's classifiers and the settings that train them.

Each is a trunk, then one dense layer with the activation under test. The loss is the cross-entropy.
"""

from collections.abc import Callable
from typing import Any

from torch import nn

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


def plain_trunk(channels: int, activation: Make) -> nn.Sequential:
    """The same recipe for (n, channels, height, width) floats, from 10 x 10 pixels."""
    layers: list[nn.Module] = []
    for before, after in ((channels, 32), (32, 64)):
        layers += [nn.Conv2d(before, after, 3, padding=1), activation()]
        layers += [nn.Conv2d(after, after, 3), activation(), nn.MaxPool2d(2), nn.Dropout(0.25)]
    return nn.Sequential(*layers)
