"""For nbval: progress bars depend on the machine's speed, so stderr is not compared."""

from typing import Any


def pytest_collectstart(collector: Any) -> None:
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("stderr",)


def pytest_configure(config: Any) -> None:
    """A notebook's cells share a kernel, so with -n they must all go to one worker."""
    if getattr(config.option, "nbval", False) and getattr(config.option, "dist", "no") != "no":
        config.option.dist = "loadfile"
