"""CIFAR-10, and Imagenette as the pooled features of a frozen backbone, through torchvision."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import models, transforms
from torchvision.datasets import CIFAR10, Imagenette

from hyperstrip.data.splits import Split
from hyperstrip.errors import HyperstripError
from hyperstrip.models import VGG16_WEIGHTS, vgg16_backbone
from hyperstrip.support.files import fetching, locked, write_atomically
from hyperstrip.support.hub import from_the_hub
from hyperstrip.support.progress import bar


def load_cifar10(folder: Path, download: bool = False) -> tuple[Split, Split]:
    """The 50,000 training and 10,000 test images. torchvision checks their MD5 sums."""
    with fetching("CIFAR-10", "cifar-10-batches-py", folder, download):
        if download:
            folder.mkdir(parents=True, exist_ok=True)
            with locked(folder / "cifar10.lock"):
                CIFAR10(folder, download=True)
        sets = [CIFAR10(folder, train=train) for train in (True, False)]
    train, test = (Split(torch.tensor(s.data).contiguous(), torch.tensor(s.targets)) for s in sets)
    return train, test


_IMAGES = {"train": 9469, "val": 3925}

# All backbones were trained on this normalisation. The images' short side is 160 already.
_NORMALISED = (
    transforms.ToTensor(),
    transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
)
_CROPPED = transforms.Compose(
    [
        transforms.Resize(160, transforms.InterpolationMode.BICUBIC),
        transforms.CenterCrop(160),
        *_NORMALISED,
    ]
)
_SQUEEZED = transforms.Compose([transforms.Resize((160, 160)), *_NORMALISED])


def _resnet18(weights: str) -> nn.Module:
    network = models.resnet18()
    network.load_state_dict(from_the_hub(weights))
    network.fc = nn.Identity()
    return network


def _vgg19(weights: str) -> nn.Module:
    network = models.vgg19(weights=models.get_weight(weights))
    return nn.Sequential(network.features, nn.AdaptiveAvgPool2d(1), nn.Flatten())


#: Name -> the weights, the network that they make, and what is done to an image first.
_BACKBONES: dict[str, tuple[str, Callable[[str], nn.Module], transforms.Compose]] = {
    "resnet18": (
        "timm/resnet18.a1_in1k@491b427b45c94c7fb0e78b5474cc919aff584bbf",
        _resnet18,
        _CROPPED,
    ),
    "vgg16": (VGG16_WEIGHTS, vgg16_backbone, _SQUEEZED),
    "vgg19": ("VGG19_Weights.IMAGENET1K_V1", _vgg19, _CROPPED),
}


def cache_path(folder: Path, backbone: str, image_scale: float = 1.0) -> Path:
    """Other weights, other preprocessing or another precision give another name."""
    weights, _, preprocessing = _BACKBONES[backbone]
    recipe = f"{weights} {preprocessing} float32" + (f" {image_scale}" if image_scale != 1 else "")
    key = hashlib.sha256(recipe.encode()).hexdigest()
    return folder / "features" / f"imagenette-{backbone}-{key[:12]}.safetensors"


def load_imagenette(
    folder: Path,
    backbone: str,
    device: torch.device,
    download: bool = False,
    image_scale: float = 1.0,
) -> tuple[Split, Split]:
    """512 features for each training and validation image, computed once and cached."""
    cache = cache_path(folder, backbone, image_scale)
    if not cache.exists():
        images = _images(folder, download, _BACKBONES[backbone][2])
        with locked(cache.with_suffix(".lock")):
            if not cache.exists():  # another process may have made it while this one waited
                features = _extract(images, backbone, device, image_scale)
                write_atomically(cache, safetensors.torch.save(features))
    try:
        stored = safetensors.torch.load(cache.read_bytes())
        train, test = (Split(stored[name], stored[f"{name}_labels"]) for name in _IMAGES)
    except (safetensors.SafetensorError, KeyError) as error:
        raise HyperstripError(
            f"the cached features {cache} are damaged ({error}). Delete the file, and they are "
            "computed again."
        ) from error
    return train, test


def _is_unpacked(folder: Path) -> bool:
    found = {name: folder.glob(f"imagenette2-160/{name}/*/*.JPEG") for name in _IMAGES}
    return all(len(list(found[name])) >= expected for name, expected in _IMAGES.items())


class _Refetched(Imagenette):
    """torchvision takes a folder that exists for a whole one. This unpacks the archive over it."""

    def _check_exists(self) -> bool:
        return False


def _images(
    folder: Path, download: bool, preprocessing: transforms.Compose
) -> dict[str, Imagenette]:
    with fetching("Imagenette", "imagenette2-160", folder, download):
        if download:
            with locked(folder / "imagenette.lock"):
                if not _is_unpacked(folder):
                    _Refetched(folder, size="160px", download=True)
        images = {name: Imagenette(folder, name, "160px", False, preprocessing) for name in _IMAGES}
    for name, expected in _IMAGES.items():
        if len(images[name]) != expected:
            raise HyperstripError(
                f"{folder / 'imagenette2-160' / name} holds {len(images[name]):,} images, not "
                f"{expected:,}. Remove any that were added; --download fetches those missing."
            )
    return images


@torch.no_grad()
def _extract(
    images: dict[str, Imagenette], backbone: str, device: torch.device, image_scale: float
) -> dict[str, torch.Tensor]:
    weights, build, _ = _BACKBONES[backbone]
    try:
        network = build(weights).eval()
    except Exception as error:  # the errors of the hub's HTTP library share no base with Python's
        raise HyperstripError(
            f"the pretrained weights {weights.partition('@')[0]} could not be downloaded "
            f"({error}). Run this once with a network connection, or choose another --backbone."
        ) from error
    network, tensors = network.to(device), {}
    for name, dataset in images.items():
        # Filled in place: small results kept between large buffers fragment the heap by gigabytes.
        features, labels = (
            torch.empty(len(dataset), 512),
            torch.empty(len(dataset), dtype=torch.long),
        )
        batches = bar(True, iterable=DataLoader(dataset, 32), desc=f"{backbone} on {name}")
        for rows, (x, y) in zip(torch.arange(len(dataset)).split(32), batches, strict=True):
            scaled = image_scale * x.to(device, memory_format=torch.channels_last)
            features[rows] = network(scaled).cpu()
            labels[rows] = y
        tensors[name], tensors[f"{name}_labels"] = features, labels
    return tensors
