"""Train the benchmark runs that have no record yet.

With no choice of runs, the sweep covers all that the book reads: the paper's tables and
our controls. With one, it covers every combination of activations, widths and seeds.
Stop it at any time; the same command resumes, and repeats at most an epoch and a second.

The data set, an activation and the model can be your own, written module:name. The working
directory is searched too:

  hyperstrip sweep mine:load --activations relu,cone,mine:Bump --model mine:build

load() returns (train, test), each a pair (X, y) or a torch Dataset. build(activation, width)
returns a module that gives logits, and activation() makes a new layer.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

from loky import cpu_count

from hyperstrip.errors import HyperstripError
from hyperstrip.experiments import tuning
from hyperstrip.experiments.spec import PROTOCOL, RunSpec, activation_name, dataset_name
from hyperstrip.experiments.sweep import sweep
from hyperstrip.support import parsing
from hyperstrip.support.files import BOOK_DATA

_LISTS: dict[str, tuple[Any, str]] = {
    "activations": (
        partial(parsing.items, convert=activation_name),
        "relu,leaky-relu,cone,parabolic-cone",
    ),
    "widths": (parsing.wholes, "10,32,64"),
    "seeds": (parsing.wholes, "0-4"),
}
_SETTINGS = {
    "epochs": "default 30",
    "batch_size": "default 64 for cifar10, otherwise 32",
    "optimizer": "adam (default), or sgd, with no momentum",
    "model": "your own, as module:name; default the book's",
    "trunk_activation": "that of the convolutions; default relu",
    "dropout": "after the dense layer; default 0.5, or 0 for your own data",
    "standardise": "scale a table's columns and the activation's output to a deviation of 1; "
    "default false, or true for your own data",
    "backbone": "imagenette only: resnet18 (default), vgg16 or vgg19",
    "image_scale": "imagenette only: factor on the normalised images, such as 1/4; default 1",
    "feature_scale": "factor on the dense layer's input, such as 1/255; default 1",
    "validation_fraction": "share of the training set to hold out; default 0, or 0.2 in a search",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help=f"{', '.join(PROTOCOL)} or module:name")
    runs = parser.add_argument_group("which runs")
    for name, (_, default) in _LISTS.items():
        runs.add_argument(
            f"--{name}", nargs="+", action="extend", metavar="LIST", help=f"default {default}"
        )
    runs.add_argument(
        "--options",
        nargs="+",
        action="extend",
        metavar="K=V",
        help="the activation's, such as slope=0.3 or gain=2",
    )
    runs.add_argument(
        "--learning-rate",
        action="append",
        metavar="LIST",
        help="one, or several to choose from on validation data, such as 1e-3,1e-2; "
        "default 1e-4, or a search for your own data",
    )
    for name, text in _SETTINGS.items():
        runs.add_argument(f"--{name.replace('_', '-')}", metavar="X", help=text)
    where = add_where(parser)
    where.add_argument("--runs-dir", metavar="D", default="runs", help="records; default ./runs")
    where.add_argument(
        "--scheduler", metavar="ADDRESS", help="train on this Dask cluster, one run a worker"
    )


def add_where(parser: argparse.ArgumentParser) -> Any:
    """The options of every command that trains. It returns their group."""
    where = parser.add_argument_group("where")
    where.add_argument(
        "--data-dir",
        metavar="D",
        help="image data; default $HYPERSTRIP_DATA_DIR, else data/raw in a clone, "
        "else ~/.cache/hyperstrip",
    )
    where.add_argument("--download", action="store_true", help="fetch the data set if missing")
    where.add_argument("--device", default="cpu", help="cpu (default), cuda or cuda:N")
    where.add_argument(
        "--jobs",
        metavar="N",
        default=min(cpu_count(), 4),
        help="processes that train, each with one thread; default one a core, up to 4",
    )
    return where


def run(arguments: argparse.Namespace) -> None:
    dataset = dataset_name(arguments.dataset)
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    chosen: dict[str, Any] = {
        name: given[name] for name in (*_SETTINGS, "learning_rate") if name in given
    }
    for name, (convert, _) in _LISTS.items():
        if name in given:
            chosen[name] = convert(given[name], name.removesuffix("s"))
    if arguments.options:
        chosen["options"] = dict(parsing.items(arguments.options, "--options", _option))
    train = partial(
        sweep,
        runs_dir=arguments.runs_dir,
        data_dir=arguments.data_dir,
        device=arguments.device,
        download=arguments.download,
        jobs=arguments.jobs,
        scheduler=arguments.scheduler,
    )
    if chosen or dataset not in PROTOCOL:
        _, records = tuning.run_grid(train, dataset, **chosen)
        tuning.warn_of_weak_runs(records)
    else:
        records = train(read_plan(dataset))
    diverged = sum(record.status == "diverged" for record in records)
    folder = Path(arguments.runs_dir, records[0].spec.folder)
    held = _count(len(list(folder.expanduser().glob("*.json"))), "record")
    print(f"{_count(len(records), 'run')} done, {diverged} diverged; {folder} holds {held}")


def read_plan(dataset: str) -> list[RunSpec]:
    """All the runs that the book reads, seed by seed. Each line of its file holds several seeds."""
    lines = (BOOK_DATA / "plans" / f"{dataset}.jsonl").read_text().splitlines()
    specs = [
        RunSpec(dataset, seed=seed, **run)
        for run, seeds in map(json.loads, lines)
        for seed in seeds
    ]
    return sorted(specs, key=lambda spec: spec.seed)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def _option(text: str, name: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise HyperstripError(f"{name} takes name=value, such as slope=0.3, not {text!r}")
    return key, value
