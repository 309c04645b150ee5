"""Time what users call, each in a new process, on a small input and a large one.

python benchmarks/everyday.py --output data/results/everyday.json
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import save, seconds

from hyperstrip.support.files import BOOK_DATA

CHAPTERS = sorted(Path(__file__).resolve().parents[1].glob("book/*/*.ipynb"))
VGG = 'backbone="vgg16", image_scale=1/13.5, batch_size=16, dropout=0, seeds="5-19"'
FOUR = '"relu,leaky-relu,cone,parabolic-cone", "imagenette", widths="10,32,64"'
CALLS = {
    "import torch": "import torch",
    "hs.Cone": "hs.Cone",
    "hs.skelex, imported": "hs.skelex",
    "hs.compare, 10 stored runs": 'hs.compare("relu,cone", "cifar10").gaps()',
    "hs.compare, 180 stored runs": f"hs.compare({FOUR}, {VGG}).gaps()",
    "hs.read_runs, 10 runs": 'hs.read_runs("small").table()',
    "hs.read_runs, 1,720 runs": 'hs.read_runs("large").table()',
    "hs.book_runs": "hs.book_runs().runs()",
}


def timed(folder: str, *arguments: object) -> float:
    command = [sys.executable, *map(str, arguments)]
    taken = seconds(lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True))
    print(arguments[-2:], taken, flush=True)
    return round(taken, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="runs/results/everyday.json")
    output = parser.parse_args().output
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(BOOK_DATA / "runs/imagenette", Path(folder, "large/imagenette"))
        Path(folder, "small/cifar10").mkdir(parents=True)
        for name in ("relu", "cone"):
            for path in BOOK_DATA.glob(f"runs/cifar10/{name}_width=10_seed=[0-4].json"):
                shutil.copy(path, Path(folder, "small/cifar10"))
        calls = {k: timed(folder, "-c", f"import hyperstrip as hs; {v}") for k, v in CALLS.items()}
        for runs, size in {"small": "10", "large": "1,720"}.items():
            calls[f"hyperstrip report, {size} runs"] = timed(
                folder, "-m", "hyperstrip", "report", runs
            )
        chapters = {
            path.stem: timed(folder, "-m", "papermill", path, "out.ipynb")
            for path in CHAPTERS
            if path.stem != "performance"
        }
    save(output, {"calls": calls, "chapters": chapters}, repeats=1)


if __name__ == "__main__":
    main()
