"""A chapter's slow inputs: read them, or compute them with `retrain`, or say what is missing."""

import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import torch
from torch import nn

from hyperstrip.errors import HyperstripError
from hyperstrip.experiments import hardware, origins
from hyperstrip.experiments.agreement import Row
from hyperstrip.experiments.own.code import UserCode
from hyperstrip.experiments.own.trials import check_widths
from hyperstrip.experiments.records import Record, find_records, read_record
from hyperstrip.experiments.results import Results
from hyperstrip.experiments.spec import RunSpec
from hyperstrip.experiments.sweep import sweep
from hyperstrip.experiments.tasks import Setup
from hyperstrip.support.files import BOOK_DATA, CHECKOUT, check_writable
from hyperstrip_book import trained
from hyperstrip_book.chapter.yours import log
from hyperstrip_book.toy import ToyData
from hyperstrip_book.trained import Ensemble, Head, Recipe

T = TypeVar("T")
_BOOK = SimpleNamespace(runs_dir=None, retrain=False)
#: The digests of the book's toy sets. Networks of any other data have its digest in their name.
_BOOK_SETS = {
    "xor": "78810c7218bc",
    "parity": "1793b0970157",
    "torus": "f0ef9d0fc63b",
    "parallelogram": "fecbfce94377",
    "hourglass": "29b66d5d55c7",
    "crossing strips": "64328ab1d06c",
    "parallel strips": "b7a09ce30e52",
    "spiral": "1f3491a46812",
    "blobs": "d9aca98343a2",
    "balance scale 2": "20335a6a784e",
    "balance scale 3": "5eff506258a1",
}


def own_folder(p: SimpleNamespace) -> Path | None:
    """The user's folder, or None to read the book's data, which no chapter writes."""
    return p.runs_dir or (Path("runs") if getattr(p, "retrain", False) else None)


def _missing(what: str, folder: Path) -> HyperstripError:
    return HyperstripError(f"{folder} does not hold {what}. Add -p retrain True to compute that.")


def fetch(
    name: str,
    p: SimpleNamespace,
    read: Callable[[Path], T | None],
    compute: Callable[[Path], object],
    what: str = "",
) -> T:
    """What `read` makes of this file. It gives None if the file lacks what is wanted."""
    folder = own_folder(p) or BOOK_DATA
    path = folder / name
    found = read(path) if path.exists() else None
    if found is None and p.retrain:
        check_writable(path)
        compute(path)
        found = read(path)
    if found is None:
        raise _missing(f"{what} {name}".strip(), folder)
    return found


def where(p: SimpleNamespace) -> dict[str, Any]:
    """The chapter's parameters as `hs.compare` takes them. Only `retrain` trains."""
    return _sweep_settings(p) | {"book": False}


def _runs_folder(p: SimpleNamespace) -> Path:
    return own_folder(p) or BOOK_DATA / "runs"


def _sweep_settings(p: SimpleNamespace) -> dict[str, Any]:
    folder, train = _runs_folder(p), getattr(p, "retrain", False)
    if not train and not folder.is_dir():
        raise _missing("any runs", folder)
    if getattr(p, "model", None) and not own_folder(p):
        raise _missing(f"runs of {p.model}", folder)
    names = ("data_dir", "device", "download", "jobs") if train else ()
    return {"runs_dir": folder, "train": train} | {name: getattr(p, name) for name in names}


def load_records(specs: list[RunSpec], p: SimpleNamespace) -> list[Record]:
    """The records of these runs that exist so far. A chapter shows the others as not tested."""
    log.add(records := sweep(specs, **_sweep_settings(p)), specs)
    return records


def read_records(specs: list[RunSpec], p: SimpleNamespace) -> list[Record]:
    """The same for runs that another chapter trains, so even `retrain` only reads them."""
    return find_records(_runs_folder(p), specs)


def count(results: Results) -> str:
    """How many of the runs are there. If none is, it names the setting by which others differ."""
    records = [*results.records, *results.from_book]
    log.add(records, results.missing)
    diverged = sum(record.status == "diverged" for record in records)
    text = f"{len(records)} of {len(records) + len(results.missing)} runs; {diverged} diverged"
    return text if records else f"{text}. {_nearest(results.missing[0], results.folder)}"


def _nearest(wanted: RunSpec, folder: Path) -> str:
    def differences(path: Path) -> list[str]:
        found, asked = vars(read_record(path).spec), vars(wanted)
        return [f"{k} = {found[k]} in place of {asked[k]}" for k in asked if found[k] != asked[k]]

    paths = sorted((folder / wanted.folder).glob("[!.]*_width=*.json"))
    nearest = min(map(differences, paths), key=len, default=None)
    hint = f"The nearest run in {folder} has {', '.join(nearest)}. " if nearest else ""
    return f"{hint}-p retrain True trains them."


def your_network(dataset: str, p: SimpleNamespace) -> nn.Module:
    """`p.model`, with the last of the activations and the least of the widths."""
    spec = RunSpec(dataset, p.activations[-1], min(p.widths), 0, model=p.model)
    code = UserCode.of([spec])
    check_widths(code, [spec, replace(spec, width=2 * spec.width)])
    return code.own_model(spec, lambda: code.activation(spec.activation, {}))


def trial_seeds(p: SimpleNamespace) -> range:
    return range(p.first_seed, p.first_seed + p.trials)


def drawn(p: SimpleNamespace) -> int:
    """The place among the trials of the network that is drawn."""
    if p.seed is not None and p.seed not in (seeds := trial_seeds(p)):
        raise HyperstripError(f"seed must be one of the trials', from {seeds[0]} to {seeds[-1]}")
    return 0 if p.seed is None else p.seed - p.first_seed


def load_networks(
    data: ToyData, hidden: Sequence[int], activation: str, recipe: Recipe, p: SimpleNamespace
) -> Ensemble:
    """Networks of this shape, trained on this very data from the trials' seeds."""
    seeds, shape = trial_seeds(p), "x".join(map(str, hidden)) + "-bare" * recipe.bare
    setting = f"{data.name.replace(' ', '-')}/{activation}_{shape}_epochs={recipe.epochs}"
    trained_on = "" if _BOOK_SETS.get(data.name) == data.digest else f"_data={data.digest}"

    def name(first: int) -> str:
        return f"networks/{setting}{f'_first={first}' * bool(first)}{trained_on}.safetensors"

    def read(path: Path, first: int = seeds.start) -> Ensemble | None:
        found = trained.load_ensemble(path) if path.exists() else None
        if found and found.recipe == recipe and first + len(found) >= seeds.stop:
            return found.part(seeds.start - first, seeds.stop - first)
        return None

    def compute(path: Path) -> None:
        settings = p.trials, recipe, p.device, seeds.start
        networks = trained.train_ensemble(data, hidden, activation, *settings)
        trained.save_ensemble(path, networks, origins.provenance(hardware.find_device(p.device)))

    from_seed_0 = read((own_folder(p) or BOOK_DATA) / name(0), 0)
    found = from_seed_0 or fetch(name(seeds.start), p, read, compute, f"{p.trials} networks")
    if own_folder(p):
        log.others[setting] = _beside(found, BOOK_DATA / name(0), seeds, data)
    return found


def _beside(yours: Ensemble, path: Path, seeds: range, data: ToyData) -> Row:
    accuracies = dict(zip(seeds, yours.accuracy(data), strict=True))
    books = trained.load_ensemble(path) if path.exists() else None
    if not books or books.recipe != yours.recipe:
        return Row(accuracies, {}, False)
    identical = all(map(torch.equal, yours.weights, books.part(seeds.start, seeds.stop).weights))
    return Row(accuracies, dict(enumerate(books.accuracy(data))), identical)


def load_first_network(
    data: ToyData,
    hidden: Sequence[int],
    activation: str,
    recipe: Recipe,
    p: SimpleNamespace = _BOOK,
) -> Ensemble:
    """The network of seed 0 alone, whatever the trials are. By default it is the book's."""
    one = SimpleNamespace(**vars(p) | {"trials": 1, "first_seed": 0})
    return load_networks(data, hidden, activation, recipe, one)


def load_head(spec: RunSpec, p: SimpleNamespace) -> Head:
    """An Imagenette run's trained head, with three feature vectors to cut a plane through."""
    return fetch(
        f"networks/imagenette/{spec.name}.safetensors",
        p,
        lambda path: trained.read_head(path, spec),
        lambda path: trained.save_head(path, spec, Setup(p.data_dir, p.device, p.download)),
    )


def load_timings(name: str, p: SimpleNamespace, *options: str) -> dict[str, Any]:
    """What benchmarks/<name>.py measured. `retrain` always runs it again, with these options."""
    measured: list[int] = []

    def read(path: Path) -> dict[str, Any] | None:
        return json.loads(path.read_bytes()) if measured or not p.retrain else None

    def compute(path: Path) -> None:
        if CHECKOUT is None:
            raise HyperstripError("new timings need a clone of the project, which has benchmarks/")
        script = CHECKOUT / "benchmarks" / f"{name}.py"
        measured.append(subprocess.check_call([sys.executable, script, "--output", path, *options]))

    return fetch(f"results/{name}.json", p, read, compute)
