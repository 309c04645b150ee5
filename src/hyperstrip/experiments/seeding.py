"""The random streams of a run. Each follows from the seed, its own name and the epoch."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch

T = TypeVar("T")
#: What `seeded` seeds. Functions such as `numpy.random.uniform` are methods of these.
GLOBAL_GENERATORS = (random.seed.__self__, np.random.uniform.__self__, torch.default_generator)  # type: ignore[attr-defined]
_STREAMS = ("weights", "order", "dropout", "validation", "activation", "test")
#: Held while torch's global generators or settings are lent to a run.
ONE_THREAD_AT_A_TIME = threading.RLock()


def number_of(seed: int, stream: str, epoch: int) -> int:
    sequence = np.random.SeedSequence(seed, spawn_key=(_STREAMS.index(stream), epoch))
    return int(sequence.generate_state(1)[0])


def generator(
    seed: int, stream: str, epoch: int = 0, device: torch.device | None = None
) -> torch.Generator:
    return torch.Generator(device or "cpu").manual_seed(number_of(seed, stream, epoch))


@contextmanager
def seeded(seed: int, stream: str, epoch: int = 0) -> Iterator[None]:
    """Lend the global generators, which plain modules and transforms draw from, to a stream.

    Once CUDA is in use that includes every card's, since a user's layer may be made on any.
    """
    number = number_of(seed, stream, epoch)
    cards = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with ONE_THREAD_AT_A_TIME, torch.random.fork_rng(cards, device_type="cuda"):
        python, numpy = random.getstate(), np.random.get_state()
        try:
            random.seed(number)
            np.random.seed(number)
            torch.default_generator.manual_seed(number)
            if cards:
                torch.cuda.manual_seed_all(number)
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


def with_cards_seeded(make: Callable[[], T]) -> T:
    """Call it again if it was the first to use CUDA, whose generators `seeded` had to pass over."""
    was_in_use, made = torch.cuda.is_initialized(), make()
    return make() if torch.cuda.is_initialized() and not was_in_use else made
