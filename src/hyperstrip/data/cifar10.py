"""CIFAR-10, through torchvision."""

from pathlib import Path

import torch
from filelock import FileLock
from torchvision.datasets import CIFAR10

from hyperstrip.data.split import Split
from hyperstrip.errors import HyperstripError


def load_cifar10(folder: Path, download: bool = False) -> tuple[Split, Split]:
    """The 50,000 training and 10,000 test images. torchvision checks their MD5 sums."""
    try:
        if download:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "cifar10.lock"):
                CIFAR10(folder, download=True)
        sets = [CIFAR10(folder, train=train) for train in (True, False)]
    except (RuntimeError, OSError) as error:
        cause = f"could not be downloaded ({error}) to" if download else "is missing or damaged in"
        raise HyperstripError(
            f"CIFAR-10 {cause} {folder}. Fetch it with --download (-p download True), or point "
            "--data-dir (-p data_dir) at the folder that holds cifar-10-batches-py."
        ) from error
    train, test = (Split(torch.tensor(s.data).contiguous(), torch.tensor(s.targets)) for s in sets)
    return train, test
