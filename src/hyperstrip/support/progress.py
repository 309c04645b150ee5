"""Signs of life during long work."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

_QUIET_SECONDS, _TICK_SECONDS = 1, 0.25


def bar(shown: bool, **options: Any) -> tqdm:
    """A bar that appears after a second, and leaves no line behind."""
    return tqdm(delay=_QUIET_SECONDS, leave=False, disable=not shown, miniters=0, **options)


@contextmanager
def busy(what: str, shown: bool) -> Iterator[None]:
    """Name work whose length is not known, beside a running clock."""
    ended = threading.Event()

    def tick() -> None:
        with bar(True, desc=what, bar_format="{desc}: {elapsed}") as clock:
            while not ended.wait(_TICK_SECONDS):
                clock.update(0)

    ticker = threading.Timer(_TICK_SECONDS, tick)
    if shown:
        ticker.start()
    try:
        yield
    finally:
        ended.set()
        ticker.cancel()
        if shown:
            ticker.join()
