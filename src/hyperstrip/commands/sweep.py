"""Train the benchmark runs that have no record yet.

With no choice of runs, the sweep covers all that the book reads: the paper's tables and
our controls. With one, it covers every combination of activations, widths and seeds.
Stop it at any time; the same command resumes from the last finished epoch.
"""

import argparse
import os
from pathlib import Path
from typing import Any

from hyperstrip import parsing
from hyperstrip.activations import canonical_name
from hyperstrip.errors import HyperstripError
from hyperstrip.experiments import plans
from hyperstrip.experiments.spec import PROTOCOL
from hyperstrip.experiments.sweep import sweep

_LISTS = {
    "activations": (canonical_name, "relu,leaky-relu,cone,parabolic-cone"),
    "widths": (parsing.count, "10,32,64"),
    "seeds": (parsing.whole, "0,1,2,3,4"),
}
_SETTINGS = {
    "epochs": "default 30",
    "batch_size": "default 64 for cifar10, 32 for imagenette",
    "learning_rate": "Adam's; default 1e-4",
    "dropout": "after the dense layer; default 0.5",
    "backbone": "imagenette only: resnet18 (default) or vgg19",
    "feature_scale": "factor on the dense layer's input, such as 1/255; default 1",
    "validation_fraction": "share of the training set to hold out; default 0",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help=" or ".join(PROTOCOL))
    runs = parser.add_argument_group("which runs")
    for name, (_, default) in _LISTS.items():
        runs.add_argument(f"--{name}", nargs="+", metavar="LIST", help=f"default {default}")
    runs.add_argument(
        "--options", nargs="+", metavar="K=V", help="the activation's, such as slope=0.3 or gain=2"
    )
    for name, text in _SETTINGS.items():
        runs.add_argument(f"--{name.replace('_', '-')}", metavar="X", help=text)
    where = parser.add_argument_group("where")
    where.add_argument(
        "--data-dir",
        metavar="D",
        help="image data; default $HYPERSTRIP_DATA_DIR, else data/raw in a clone, "
        "else ~/.cache/hyperstrip",
    )
    where.add_argument("--download", action="store_true", help="fetch the data set if missing")
    where.add_argument("--runs-dir", metavar="D", default="runs", help="records; default ./runs")
    where.add_argument("--device", default="cpu", help="cpu (default), cuda or cuda:N")
    where.add_argument(
        "--jobs",
        metavar="N",
        default=min(os.cpu_count() or 1, 4),
        help="runs at a time, each a process with one thread; default one a core, up to 4",
    )
    where.add_argument(
        "--scheduler", metavar="ADDRESS", help="train on this Dask cluster, one run a worker"
    )


def run(arguments: argparse.Namespace) -> None:
    dataset = parsing.choice(arguments.dataset, "data set", PROTOCOL)
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    chosen: dict[str, Any] = {name: given[name] for name in _SETTINGS if name in given}
    for name, (convert, _) in _LISTS.items():
        if name in given:
            chosen[name] = parsing.items(given[name], name.removesuffix("s"), convert)
    if arguments.options:
        chosen["options"] = dict(parsing.items(arguments.options, "--options", _option))
    records = sweep(
        plans.grid(dataset, **chosen) if chosen else plans.book_plan(dataset),
        arguments.runs_dir,
        data_dir=arguments.data_dir,
        device=arguments.device,
        download=arguments.download,
        jobs=arguments.jobs,
        scheduler=arguments.scheduler,
    )
    diverged = sum(record.status == "diverged" for record in records)
    print(f"{len(records)} records in {Path(arguments.runs_dir, dataset)}, {diverged} diverged")


def _option(text: str, name: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise HyperstripError(f"{name} takes name=value, such as slope=0.3, not {text!r}")
    return key, value
