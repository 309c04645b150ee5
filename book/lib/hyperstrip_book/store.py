"""A chapter's slow inputs: the book's own by default, computed again with `retrain`."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hyperstrip.errors import HyperstripError
from hyperstrip.experiments import hardware, origins
from hyperstrip.experiments.records import Record, find_records
from hyperstrip.experiments.spec import RunSpec
from hyperstrip.experiments.sweep import sweep
from hyperstrip.experiments.tasks import Setup
from hyperstrip.support.files import BOOK_DATA, CHECKOUT
from hyperstrip_book.toy import ToyData
from hyperstrip_book.trained import (
    Ensemble,
    Head,
    Recipe,
    load_ensemble,
    read_head,
    save_ensemble,
    save_head,
    train_ensemble,
)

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
    """The user's folder, or None to read the book's data, which is never written."""
    return p.runs_dir or (Path("runs") if getattr(p, "retrain", False) else None)


def missing(what: str, folder: Path) -> HyperstripError:
    return HyperstripError(f"{folder} does not hold {what}. Add -p retrain True to compute that.")


def where(p: SimpleNamespace) -> dict[str, Any]:
    """The chapter's parameters as `hs.compare` takes them. Only `retrain` trains."""
    return _sweep_settings(p) | {"book": False}


def load_records(specs: list[RunSpec], p: SimpleNamespace) -> list[Record]:
    """The records of these runs that exist so far. A chapter shows the others as not tested."""
    return sweep(specs, **_sweep_settings(p))


def read_records(specs: list[RunSpec], p: SimpleNamespace) -> list[Record]:
    """The same for runs that another chapter trains, so even `retrain` only reads them."""
    return find_records(own_folder(p) or BOOK_DATA / "runs", specs)


def _sweep_settings(p: SimpleNamespace) -> dict[str, Any]:
    folder, train = own_folder(p) or BOOK_DATA / "runs", getattr(p, "retrain", False)
    if not train and not folder.is_dir():
        raise missing("any runs", folder)
    names = ("data_dir", "device", "download", "jobs") if train else ()
    return {"runs_dir": folder, "train": train} | {name: getattr(p, name) for name in names}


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
    folder, seeds = (own_folder(p) or BOOK_DATA) / "networks", trial_seeds(p)
    shape = "x".join(map(str, hidden)) + "-bare" * recipe.bare
    trained_on = "" if _BOOK_SETS.get(data.name) == data.digest else f"_data={data.digest}"
    for first in (0, seeds.start):
        name = f"{activation}_{shape}_epochs={recipe.epochs}" + f"_first={first}" * bool(first)
        path = folder / data.name.replace(" ", "-") / f"{name}{trained_on}.safetensors"
        stored = load_ensemble(path) if path.exists() else None
        if stored and stored.recipe == recipe and first + len(stored) >= seeds.stop:
            return stored.part(seeds.start - first, seeds.stop - first)
    if not p.retrain:
        raise missing(f"{p.trials} networks {path.relative_to(folder)}", folder)
    trained = train_ensemble(data, hidden, activation, p.trials, recipe, p.device, first)
    save_ensemble(path, trained, origins.provenance(hardware.find_device(p.device)))
    return trained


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
    folder = own_folder(p) or BOOK_DATA
    path = folder / "networks" / "imagenette" / f"{spec.name}.safetensors"
    if not path.exists():
        if not p.retrain:
            raise missing(f"the head {spec.name}", folder)
        save_head(path, spec, Setup(p.data_dir, p.device, p.download))
    return read_head(path, spec)


def load_timings(name: str, p: SimpleNamespace, *options: str) -> dict[str, Any]:
    """What benchmarks/<name>.py measured. `options` go to that script."""
    path = (own_folder(p) or BOOK_DATA) / "results" / f"{name}.json"
    if p.retrain:
        if CHECKOUT is None:
            raise HyperstripError("new timings need a clone of the project, which has benchmarks/")
        script = CHECKOUT / "benchmarks" / f"{name}.py"
        subprocess.run([sys.executable, script, "--output", path, *options], check=True)
    if not path.exists():
        raise missing(path.name, path.parent)
    return json.loads(path.read_bytes())
