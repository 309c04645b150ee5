"""For nbval: progress bars depend on the machine's speed, so stderr is not compared."""

from typing import Any


def pytest_collectstart(collector: Any) -> None:
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("stderr",)
