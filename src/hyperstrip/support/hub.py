"""Pretrained weights from the Hugging Face hub."""

import huggingface_hub
import safetensors.torch
from torch import Tensor


def from_the_hub(weights: str) -> dict[str, Tensor]:
    """Those of `repository@revision`. timm's networks name their layers as torchvision's do."""
    repository, revision = weights.split("@")
    path = huggingface_hub.hf_hub_download(repository, "model.safetensors", revision=revision)
    return safetensors.torch.load_file(path)
