"""Time windows, lines and boundaries of whole CNNs, through CIFAR-10's test images 0, 1 and 4.

python benchmarks/cnns.py --resnet20 resnet20.onnx --output data/results/cnns.json

Run it on an idle machine. The book's CNN takes five minutes, and ResNet-20 about ten more.
"""

import argparse
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import torch
from timing import alone, once, save, seconds
from torch import Tensor, nn
from torch.nn import functional

import hyperstrip as hs
from hyperstrip.data.images import load_cifar10
from hyperstrip.support.files import BOOK_DATA, data_folder
from hyperstrip_book.cnn_maps import BOX, plane_through
from hyperstrip_book.toy import random_network
from hyperstrip_book.trained import load_cnn

BOOKS = BOOK_DATA / "networks" / "cifar10" / "relu_width=10_seed=0.safetensors"
#: The side of a window at (0.3, 0.3) that holds about 20,000 cells.
WINDOWS = {"book": 0.0035, "resnet20": 0.0014}
#: The side of the window there whose decision is proved on ResNet-20.
PROVED_WINDOW = 0.005
BASELINE_STEPS = 200


def timed(job: str, name: str, path: Path, images: Any) -> dict[str, Any]:
    model = load_cnn(path).model if name == "book" else path
    images = images if name == "book" else images.transpose(0, 3, 1, 2) / 255
    small = random_network([8, 8])  # loads the compiled kernels
    (
        hs.skelex(small, BOX),
        hs.boundex(small, BOX, probes=8),
        hs.skelex_line(random_network([256] * 2), [0, 0], [1, 1]),
    )
    hs.boundex(random_network([1000]), BOX)
    where = {"plane": plane_through(images), "progress": False}

    def boundary(box: Any = BOX, probes: int | None = None) -> int:
        lines = hs.boundex(model, box, probes=probes, **where).boundary
        return int(shapely.get_num_coordinates(lines)) - len(lines.geoms)

    def refusal(function: Any) -> int:
        with suppress(hs.HyperstripError):
            function(model, BOX, **where)
            raise RuntimeError("it was not refused")
        return 0

    jobs = {
        "window": lambda: len(hs.skelex(model, [(0.3, 0.3 + WINDOWS[name])] * 2, **where).cells),
        "refusal": partial(refusal, hs.skelex),
        "line": lambda: len(hs.skelex_line(model, *images[:2], progress=False).knots) - 1,
        "boundary": partial(boundary, probes=64),
        "proof": boundary,
        "no proof": partial(refusal, hs.boundex),
        "proved window": partial(boundary, [(0.3, 0.3 + PROVED_WINDOW)] * 2),
    }
    return {"network": name, "job": job} | once(jobs[job])


def three_channels(model: nn.Sequential, x: Tensor) -> tuple[Tensor, Tensor]:
    """x is an image and its two derivatives. Returns the same of the logits and the neurons."""
    trunk, neurons = model[0], []

    def relu(z: Tensor) -> Tensor:
        neurons.append(z.flatten(1))
        return z * (z[0] > 0)

    def affine(layer: Any, h: Tensor) -> Tensor:
        z = layer(h)
        z[1:] -= layer.bias.view(-1, *[1] * (z.dim() - 2))
        return z

    def pool(z: Tensor) -> Tensor:
        z = z[:, :, 1::2] + relu(z[:, :, ::2] - z[:, :, 1::2])
        return z[..., 1::2] + relu(z[..., ::2] - z[..., 1::2])

    h = relu(affine(trunk.conv1, x.permute(0, 3, 1, 2) / 255))
    h = functional.pad(relu(pool(affine(trunk.conv2, h))), (1, 0, 1, 0))
    h = relu(pool(affine(trunk.conv4, relu(affine(trunk.conv3, h)))))
    logits = affine(model[3], relu(affine(model[1], h.permute(0, 2, 3, 1).flatten(1))))
    return logits, torch.cat(neurons, 1)


def baseline(images: Any) -> dict[str, float]:
    """Walk the same boundary with a whole pass of three channels, in torch, at every step."""
    model, plane = load_cnn(BOOKS).model.double(), plane_through(images)
    s, left, right = hs.skelex_line(model, *images[:2], threads=2, progress=False).changes[0]
    point, ties = np.array([s, 0.0]), []

    def step() -> None:
        x = torch.tensor(np.stack([plane.embed(point)[0], plane.u, plane.v]))
        logits, neurons = three_channels(model, x)
        tie, dx, dy = (logits[:, left] - logits[:, right]).tolist()
        heading = np.array([dy, -dx]) / np.hypot(dx, dy)
        distances = -neurons[0] / (torch.tensor(heading) @ neurons[1:])
        point[:] += (float(distances[distances > 0].min()) + 1e-12) * heading
        ties.append(abs(tie))

    step()
    taken = seconds(lambda: [step() for _ in range(BASELINE_STEPS)])
    return {"steps": BASELINE_STEPS, "seconds": taken, "worst_tie": max(ties)}


def three_images(data_dir: str | None, download: bool) -> Any:
    return load_cifar10(data_folder(data_dir), download)[1].inputs[[0, 1, 4]].double().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="runs/results/cnns.json")
    parser.add_argument("--resnet20", type=Path, help="an ONNX file; it is left out without one")
    parser.add_argument("--data-dir")
    parser.add_argument("--download", action="store_true")
    arguments = parser.parse_args()
    # Not in this process, since its children would inherit its peak memory.
    images = alone(three_images, arguments.data_dir, arguments.download)
    networks = {"book": BOOKS} | ({"resnet20": arguments.resnet20} if arguments.resnet20 else {})
    proofs = {"book": ["proof"], "resnet20": ["no proof", "proved window"]}
    results = {"baseline": alone(baseline, images)}
    results["jobs"] = [
        alone(timed, job, name, path, images)
        for name, path in networks.items()
        for job in ("window", "refusal", "line", "boundary", *proofs[name])
    ]
    results["proved_window"] = PROVED_WINDOW
    save(arguments.output, results)


if __name__ == "__main__":
    main()
