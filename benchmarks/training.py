"""Time a CIFAR-10 epoch beside a plain float32 DataLoader loop, and check that it is right.

python benchmarks/training.py --output data/results/training.json
python benchmarks/training.py --device cuda --jobs 8 --download
"""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import time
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
    train, test = (CIFAR10(data_folder(setup.data_dir), part, ToTensor()) for part in (True, False))
    start = time.perf_counter()
    for x, labels in DataLoader(train, SPEC.batch_size, shuffle=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x.to(setup.device)), labels.to(setup.device)).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        batches = DataLoader(test, SPEC.batch_size)
        right = sum(int((model(x.to(setup.device)).argmax(1).cpu() == y).sum()) for x, y in batches)
    return {"seconds": round(time.perf_counter() - start, 2), "accuracy": right / len(test)}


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


def whole_table(setup: Setup, jobs: int) -> dict[str, float]:
    """All 60 runs, from nothing."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        sweep(grid("cifar10"), folder, data_dir=setup.data_dir, device=setup.device, jobs=jobs)
        return {"jobs": jobs, "seconds": round(time.perf_counter() - start, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="runs/results/training.json")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--data-dir")
    parser.add_argument("--download", action="store_true")
    parser.add_argument("--jobs", type=int, help="also time all 60 runs, this many at a time")
    arguments = parser.parse_args()
    device = hardware.find_device(arguments.device)
    setup = Setup(arguments.data_dir, str(device), arguments.download)
    results: dict[str, Any] = {"provenance": origins.provenance(device, hardware.has_bf16(device))}
    loops = {"ours": our_epoch, "plain": plain_epoch}
    if device.type == "cpu":
        loops["without_sparse"] = partial(our_epoch, sparse=False)
    for name, epoch in loops.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results[name] = pool.submit(epoch, setup).result()
        print(name, results[name], flush=True)
    if not results["ours"]["repeatable"]:
        sys.exit("the same epoch gave different weights the second time")
    if abs(results["ours"]["accuracy"] - results["plain"]["accuracy"]) > 0.08:
        sys.exit("the two loops' accuracies differ by more than two seeds' would")
    if arguments.jobs:
        results["table"] = whole_table(setup, arguments.jobs)
        print("table", results["table"])
    write_atomically(arguments.output, f"{json.dumps(results, indent=1)}\n".encode())


if __name__ == "__main__":
    main()
