import os

import pytest
import safetensors.torch
import torch

from hyperstrip.data.images import cache_path
from hyperstrip.data.splits import Split
from hyperstrip.errors import HyperstripError
from hyperstrip.experiments import hardware
from hyperstrip.support.files import write_atomically

# Collecting the first would hide the tests' own "mine", and the second patches torch.
collect_ignore = ["released", "simulated_cuda"]
os.environ["HF_HUB_OFFLINE"] = "1"  # no test downloads weights


def noise_images(count, seed):
    """Random pixels, brighter in higher classes. For testing the machinery only."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(10, (count,), generator=generator)
    pixels = torch.randint(100, (count, 32, 32, 3), generator=generator)
    return Split((pixels + 15 * labels.view(-1, 1, 1, 1)).to(torch.uint8), labels)


@pytest.fixture(scope="session")
def images():
    return noise_images(80, seed=0), noise_images(30, seed=1)


@pytest.fixture(scope="session")
def data_dir(tmp_path_factory):
    """A folder whose feature cache holds noise, so that `sweep imagenette` needs no images."""
    folder, generator = tmp_path_factory.mktemp("data"), torch.Generator().manual_seed(0)
    tensors = {}
    for name, count in {"train": 400, "val": 100}.items():
        labels = tensors[f"{name}_labels"] = torch.arange(count) % 10
        tensors[name] = torch.randn(count, 16, generator=generator) + 3 * torch.eye(16)[labels]
    write_atomically(cache_path(folder, "resnet18"), safetensors.torch.save(tensors))
    return folder


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    try:
        return hardware.find_device(request.param)
    except HyperstripError as error:
        pytest.exit(f"these tests need a GPU: {error}", returncode=1)
