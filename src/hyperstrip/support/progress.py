"""Signs of life during long work. Only a terminal gets an animation."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

_QUIET_SECONDS, _TICK_SECONDS = 1, 0.25
_SECONDS_A_LINE = 30  # in a file or a notebook
TIME_LEFT = "{percentage:3.0f}%|{bar}| {elapsed} so far, {remaining} left{postfix}"
#: What is under way. The last is a part of those before it, so it alone is shown.
_activities: list[str] = []


class _Lines:
    """Takes a bar's frames, and prints each as a plain line."""

    def write(self, frame: str) -> None:
        if line := frame.strip():
            print(line, file=sys.stderr, flush=True)


def bar(shown: bool, **options: Any) -> tqdm:
    """A bar that appears after a second, and by default leaves no line behind."""
    look: dict[str, Any] = {"delay": _QUIET_SECONDS, "leave": False, "miniters": 0}
    look |= {"smoothing": 0} | options
    if not (sys.stderr and sys.stderr.isatty()):
        look |= {"file": _Lines(), "position": 0}
        look |= dict.fromkeys(("delay", "mininterval", "maxinterval"), _SECONDS_A_LINE)
    return tqdm(disable=not shown, **look)


def time_left(what: str, shown: bool, total: float = 1) -> tqdm:
    """A bar for shares of the total, whose sum may pass it by rounding."""
    return bar(shown, total=1.0001 * total, bar_format=f"{what}: {TIME_LEFT}")


@contextmanager
def busy(what: str, shown: bool, quiet: float = _QUIET_SECONDS) -> Iterator[None]:
    """Name work whose length is not known, beside a running clock, after some quiet seconds."""
    ended = threading.Event()

    def tick() -> None:
        with bar(True, desc=what, bar_format="{desc}: {elapsed}", delay=quiet) as clock:
            while not ended.wait(_TICK_SECONDS):
                if _activities[-1:] == [what]:
                    clock.update(0)
                else:
                    clock.clear()

    ticker = threading.Timer(_TICK_SECONDS, tick)
    _activities.append(what)
    if shown:
        ticker.start()
    try:
        yield
    finally:
        _activities.remove(what)
        ended.set()
        ticker.cancel()
        if shown:
            ticker.join()
