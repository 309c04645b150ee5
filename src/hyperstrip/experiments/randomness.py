"""A run's random streams. None depends on the activation, or on what ran before."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

_STREAMS = ("weights", "order", "dropout", "validation", "activation", "test")
#: Held while torch's global generators or settings are lent to a run.
ONE_THREAD_AT_A_TIME = threading.RLock()


def _seed(seed: int, stream: str, epoch: int) -> int:
    sequence = np.random.SeedSequence(seed, spawn_key=(_STREAMS.index(stream), epoch))
    return int(sequence.generate_state(1)[0])


def generator(
    seed: int, stream: str, epoch: int = 0, device: torch.device | None = None
) -> torch.Generator:
    return torch.Generator(device or "cpu").manual_seed(_seed(seed, stream, epoch))


@contextmanager
def seeded(
    seed: int, stream: str, epoch: int = 0, device: torch.device | None = None
) -> Iterator[None]:
    """Lend the global generators, which plain modules and transforms draw from, to a stream."""
    number, cards = _seed(seed, stream, epoch), [device] if device and device.type == "cuda" else []
    if not cards and torch.cuda.is_initialized():  # a user's layer may be made there
        cards = [torch.device("cuda", torch.cuda.current_device())]
    with ONE_THREAD_AT_A_TIME, torch.random.fork_rng(cards):
        python, numpy = random.getstate(), np.random.get_state()
        try:
            random.seed(number)
            np.random.seed(number)
            torch.default_generator.manual_seed(number)
            for card in cards:
                with torch.cuda.device(card):
                    torch.cuda.manual_seed(number)
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
