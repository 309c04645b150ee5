"""Time `distil` on two boundaries of the book's CNN, through CIFAR-10's test images 0, 1 and 4.

python benchmarks/distil.py --output data/results/distil.json

Run it on an idle machine. It takes about two minutes.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from cnns import BOOKS, three_images
from timing import alone, once, save
from torch import nn

import hyperstrip as hs
from hyperstrip.geometry.distil.distilling import edges_of, faces_of
from hyperstrip_book.cnn_maps import BOX, plane_through
from hyperstrip_book.trained import load_cnn

BOXES = (((0.3, 0.5), (0.3, 0.5)), BOX)


def find(box: Any, images: Any, path: Path) -> None:
    model, plane = load_cnn(BOOKS).model, plane_through(images)
    hs.boundex(model, box, plane=plane, probes=64, progress=False).save(path)


def timed(path: Path) -> dict[str, Any]:
    hs.distil(hs.boundex(hs.skelex(nn.Identity(), BOX)))  # loads the compiled kernels
    decision = hs.load(path)
    result = once(lambda: sum(weight.numel() for weight in hs.distil(decision).parameters()))
    return {"edges": edges_of(faces_of(decision)), "classes": len(decision.polygons)} | result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="runs/results/distil.json")
    parser.add_argument("--data-dir")
    parser.add_argument("--download", action="store_true")
    arguments = parser.parse_args()
    images, jobs = alone(three_images, arguments.data_dir, arguments.download), []
    with tempfile.TemporaryDirectory() as folder:
        for box in BOXES:
            alone(find, box, images, Path(folder, "map.npz"))
            jobs.append(alone(timed, Path(folder, "map.npz")))
    save(arguments.output, {"jobs": jobs})


if __name__ == "__main__":
    main()
