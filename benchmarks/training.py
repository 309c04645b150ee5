"""Time a CIFAR-10 epoch beside a plain float32 DataLoader loop, and check that it is right.

python benchmarks/training.py --output data/results/training.json
python benchmarks/training.py --device cuda --jobs 1 8 --download
"""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision.datasets import CIFAR10
from torchvision.transforms import ToTensor

import hyperstrip as hs
from hyperstrip.experiments import hardware, origins
from hyperstrip.experiments.spec import RunSpec, grid
from hyperstrip.experiments.sweep import sweep
from hyperstrip.experiments.tasks import TASKS, Setup, load_data
from hyperstrip.experiments.training import Run
from hyperstrip.support.files import data_folder, write_atomically

SPEC = RunSpec("cifar10", "cone", width=10, seed=0)


def plain_batches(setup: Setup, train: bool) -> Iterable[tuple[torch.Tensor, torch.Tensor]]:
    """A DataLoader on a CPU. On a card that would be the bottleneck, so the images lie there."""
    images = CIFAR10(data_folder(setup.data_dir), train, ToTensor())
    if setup.device == "cpu":
        return DataLoader(images, SPEC.batch_size, shuffle=train)
    x = (torch.tensor(images.data, device=setup.device) / 255).permute(0, 3, 1, 2).contiguous()
    labels = torch.tensor(images.targets, device=setup.device)
    order = torch.randperm(len(x), device=setup.device)
    return ((x[rows], labels[rows]) for rows in order.split(SPEC.batch_size))


def plain_epoch(setup: Setup) -> dict[str, float]:
    """The same model and recipe as a tutorial would write them, with the test pass."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Dropout(0.25)),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Dropout(0.25), nn.Flatten()),
        *(nn.Linear(2304, SPEC.width), hs.Cone(), nn.Dropout(0.5), nn.Linear(SPEC.width, 10)),
    ).to(setup.device)
    for weight in model.parameters():
        (nn.init.xavier_uniform_ if weight.dim() > 1 else nn.init.zeros_)(weight)
    optimizer = torch.optim.Adam(model.parameters(), SPEC.learning_rate, eps=1e-7)
    train, test = (plain_batches(setup, part) for part in (True, False))
    model(torch.zeros(SPEC.batch_size, 3, 32, 32, device=setup.device)).sum().backward()  # warm-up
    start = time.perf_counter()
    for x, labels in train:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        accuracy = torch.cat([model(x).argmax(1) == y for x, y in test]).double().mean().item()
    return {"seconds": round(time.perf_counter() - start, 2), "accuracy": accuracy}


def our_epoch(setup: Setup, sparse: bool = True) -> dict[str, Any]:
    if not sparse:
        from hyperstrip.support.sparse_backward import ConvolveAndPool

        ConvolveAndPool.apply = lambda x, w, b, key: torch.max_pool2d(torch.conv2d(x, w, b), 2)
    train, test = load_data(TASKS["cifar10"], None, setup)
    few = train[:640], test[:64]
    first, again = (Run(SPEC, few).train_epoch().model for _ in range(2))  # also the warm-up
    record = Run(SPEC, (train, test)).train_epoch().record
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "seconds": record.provenance["seconds"],
        "accuracy": record.accuracy,
        "repeatable": all(map(torch.equal, first.values(), again.values())),
        "peak_mb": peak >> (20 if sys.platform == "darwin" else 10),
    }


def sweep_rate(setup: Setup, jobs: int) -> dict[str, float]:
    """Eight runs, of one epoch and then of three. The difference leaves out the sweep's start."""
    seconds = {}
    for epochs in (1, 3):
        specs = grid("cifar10", widths=[10], seeds=[0, 1], epochs=epochs)
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            sweep(specs, folder, data_dir=setup.data_dir, device=setup.device, jobs=jobs)
            seconds[epochs] = time.perf_counter() - start
    an_epoch = (seconds[3] - seconds[1]) / 2
    return {
        "seconds_to_start": round(seconds[1] - an_epoch, 1),
        "runs_an_hour": round(3600 * len(specs) / (SPEC.epochs * an_epoch), 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="runs/results/training.json")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--data-dir")
    parser.add_argument("--download", action="store_true")
    parser.add_argument(
        "--jobs", type=int, nargs="+", default=[], help="also time a sweep with each number of jobs"
    )
    arguments = parser.parse_args()
    device = hardware.find_device(arguments.device)
    setup = Setup(arguments.data_dir, str(device), arguments.download)
    results: dict[str, Any] = {"provenance": origins.provenance(device, hardware.has_bf16(device))}
    loops = {"ours": our_epoch, "plain": plain_epoch}
    if device.type == "cpu":
        loops["without_sparse"] = partial(our_epoch, sparse=False)
    loops |= {f"jobs={jobs}": partial(sweep_rate, jobs=jobs) for jobs in arguments.jobs}
    for name, loop in loops.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results[name] = pool.submit(loop, setup).result()
        print(name, results[name], flush=True)
        check(results)
        write_atomically(arguments.output, f"{json.dumps(results, indent=1)}\n".encode())


def check(results: dict[str, Any]) -> None:
    if not results["ours"]["repeatable"]:
        sys.exit("the same epoch gave different weights the second time")
    if (
        "plain" in results
        and abs(results["ours"]["accuracy"] - results["plain"]["accuracy"]) > 0.08
    ):
        sys.exit("the two loops' accuracies differ by more than two seeds' would")


if __name__ == "__main__":
    main()
