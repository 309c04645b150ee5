"""A labelled set of examples."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor


class Rows(Protocol):
    """A tensor, or something that reads its rows when they are asked for."""

    def __getitem__(self, rows: Any, /) -> Tensor: ...
    def to(self, device: Any, /) -> "Rows": ...


@dataclass(frozen=True)
class Split:
    inputs: Rows  # such as (n, 32, 32, 3) uint8 images, or (n, features) float32
    labels: Tensor  # (n,) int64

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | slice) -> "Split":
        return Split(self.inputs[rows], self.labels[rows])

    def to(self, device: torch.device) -> "Split":
        return Split(self.inputs.to(device), self.labels.to(device))
