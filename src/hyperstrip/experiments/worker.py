"""The task that a sweep hands out: bytes in, bytes out, so no disk needs to be shared."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from hyperstrip.data.split import Split
from hyperstrip.experiments.checkpoints import Checkpoint
from hyperstrip.experiments.hardware import find_device, keep_freed_memory
from hyperstrip.experiments.spec import RunSpec
from hyperstrip.experiments.training import train_epoch
from hyperstrip.files import data_folder


@dataclass(frozen=True)
class Setup:
    """How a worker trains. None of it is part of a run's spec."""

    data_dir: str | Path | None = None
    device: str = "cpu"
    download: bool = False


def advance(spec: RunSpec, state: bytes | None, setup: Setup) -> bytes:
    """Train one more epoch, and return the next checkpoint."""
    before = Checkpoint.from_bytes(state) if state else None
    return train_epoch(spec, before, *load_data(spec.dataset, spec.backbone, setup)).to_bytes()


@lru_cache(maxsize=1)
def load_data(dataset: str, backbone: str | None, setup: Setup) -> tuple[Split, Split]:
    """The training and test splits, on the device, where they stay between epochs."""
    # torchvision takes seconds to import, which a sweep's own process need not spend.
    from hyperstrip.data.cifar10 import load_cifar10
    from hyperstrip.data.imagenette import load_imagenette

    device, folder = find_device(setup.device), data_folder(setup.data_dir)
    if dataset == "cifar10":
        train, test = load_cifar10(folder, setup.download)
        keep_freed_memory()
    else:
        train, test = load_imagenette(folder, str(backbone), device, setup.download)
    return train.to(device), test.to(device)
