"""Torch's own defaults, whatever the caller has set for the rest of a program."""

from contextlib import AbstractContextManager, nullcontext

import torch


def new_tensors_on_cpu() -> AbstractContextManager[object]:
    """For this thread. A device as a context slows every call, so it is used only if needed."""
    return nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")
