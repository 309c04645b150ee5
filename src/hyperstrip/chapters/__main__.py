"""python -m hyperstrip.chapters NOTEBOOK...: execute chapters in place, one for each core."""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from hyperstrip.chapters.execution import execute_chapter

if __name__ == "__main__":
    paths = [Path(argument) for argument in sys.argv[1:]]
    with ProcessPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        for path, _ in zip(paths, pool.map(execute_chapter, paths), strict=True):
            print(f"executed {path}", flush=True)
