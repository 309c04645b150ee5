"""Files that earlier releases wrote, and a map's way through a file."""

from pathlib import Path

import hyperstrip as hs

SAVED, RELEASED = (Path(__file__).parents[1] / name for name in ("saved_maps", "released"))


def reopened(result, folder):
    result.save(folder / "result.map")
    return hs.load(str(folder / "result.map"))
