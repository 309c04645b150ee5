"""A data set as a value: how to load it, and the book's model for it.

Its training settings are in `spec.PROTOCOL`, because a record must open without its data set.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hyperstrip.data.splits import Split
from hyperstrip.errors import HyperstripError
from hyperstrip.experiments import arithmetic, hardware
from hyperstrip.experiments.fast import ConvTrunk
from hyperstrip.experiments.layers import ChannelsFirst, Standardise, classifier
from hyperstrip.experiments.spec import RunSpec
from hyperstrip.models import Make
from hyperstrip.support.files import data_folder


@dataclass(frozen=True)
class Setup:
    """How a worker trains. None of it is part of a run's spec."""

    data_dir: str | Path | None = None
    device: str = "cpu"
    download: bool = False


#: From one input's shape, the convolutions' activation and the device: a trunk and its width.
Trunk = Callable[[torch.Size, Make, torch.device], tuple[nn.Module, int]]


def _no_trunk(shape: torch.Size, make: Make, device: torch.device) -> tuple[nn.Module, int]:
    return nn.Identity(), math.prod(shape)


def _cifar10_trunk(shape: torch.Size, make: Make, device: torch.device) -> tuple[nn.Module, int]:
    return ConvTrunk(make, hardware.has_bf16(device)), 2304


@dataclass(frozen=True, eq=False)
class Task:
    #: From a run's backbone, the setup and the images' scale to the training and test splits.
    load: Callable[[str | None, Setup, float], tuple[Split, Split]]
    classes: int
    trunk: Trunk = _no_trunk
    #: What comes before a user's own model.
    prepare: Make = nn.Identity
    #: A few inputs of the right kind, on which to try a user's code without the data.
    example: Callable[[], Tensor] = partial(torch.rand, 4, 512)
    #: Which test rows are equal, if its runs tally them. The book's keep the paper's protocol.
    test_places: Tensor | None = None

    def model(
        self, spec: RunSpec, shape: torch.Size, activation: Make, in_trunk: Make, device: Any
    ) -> nn.Module:
        trunk, features = self.trunk(shape, in_trunk, device)
        if isinstance(trunk, nn.Identity) and spec.trunk_activation != "relu":
            raise HyperstripError(
                f"the model for {spec.dataset} has no convolutions: leave trunk_activation out"
            )
        if isinstance(trunk, nn.Identity) and spec.standardise:
            trunk = Standardise(features)
        settings = spec.dropout, spec.feature_scale, spec.standardise
        return classifier(trunk, features, activation, spec.width, self.classes, *settings)


def _cifar10(backbone: str | None, setup: Setup, image_scale: float) -> tuple[Split, Split]:
    # torchvision takes seconds to import, which a sweep's own process need not spend.
    from hyperstrip.data.images import load_cifar10

    return load_cifar10(data_folder(setup.data_dir), setup.download)


def _imagenette(backbone: str | None, setup: Setup, image_scale: float) -> tuple[Split, Split]:
    from hyperstrip.data.images import load_imagenette

    device = hardware.find_device(setup.device)
    return load_imagenette(
        data_folder(setup.data_dir), str(backbone), device, setup.download, image_scale
    )


TASKS = {
    "cifar10": Task(
        _cifar10,
        10,
        _cifar10_trunk,
        partial(ChannelsFirst, 255),
        partial(torch.randint, 256, (4, 32, 32, 3), dtype=torch.uint8),
    ),
    "imagenette": Task(_imagenette, 10),
}


@lru_cache(maxsize=1)
def load_data(
    task: Task, backbone: str | None, setup: Setup, image_scale: float = 1.0
) -> tuple[Split, Split]:
    """The two splits on the device, where they stay between epochs."""
    device = hardware.find_device(setup.device)
    with arithmetic.plain_float32(), hardware.explaining_a_full_gpu():
        train, test = task.load(backbone, setup, image_scale)
        return train.to(device), test.to(device)
