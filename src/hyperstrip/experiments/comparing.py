"""Run a user's activations, model and data through one comparison."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from hyperstrip.activations import LABELS, activation
from hyperstrip.errors import HyperstripError
from hyperstrip.experiments import tuning
from hyperstrip.experiments.hardware import device_name
from hyperstrip.experiments.records import Record, Request, find_records, record_path
from hyperstrip.experiments.results import Results, yours_and_the_books
from hyperstrip.experiments.spec import SEEDS, RunSpec, activation_name, handed_over
from hyperstrip.experiments.sweep import sweep
from hyperstrip.support import parsing
from hyperstrip.support.files import BOOK_DATA


def compare(
    activations: Mapping[str, str | Callable[[], nn.Module]] | Iterable[str],
    data: Any,
    model: str | Callable[[Callable[[], nn.Module], int], nn.Module] | None = None,
    widths: int | Iterable[int] = (10,),
    seeds: int | Iterable[int] = SEEDS,
    runs_dir: str | os.PathLike[str] = "runs",
    *,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | Iterable[float] | None = None,
    optimizer: str | None = None,
    dropout: float | None = None,
    standardise: bool | None = None,
    trunk_activation: str | Callable[[], nn.Module] | None = None,
    backbone: str | None = None,
    image_scale: float | None = None,
    feature_scale: float | None = None,
    validation_fraction: float | None = None,
    options: Mapping[str, float | bool] | None = None,
    name: str = "data",
    book: bool = True,
    train: bool = True,
    data_dir: str | Path | None = None,
    download: bool = False,
    device: str = "cpu",
    jobs: int = 1,
    scheduler: str | None = None,
    progress: bool = True,
) -> Results:
    """Train each activation at each width and seed, unless that run has a record already.

    ``"cifar10"`` gets the protocol of the paper's Tables 2 to 4, and ``"imagenette"`` the same on
    a ResNet-18's features. The book's Tables 5 to 7 take
    ``backbone="vgg16", image_scale=1/13.5, batch_size=16, dropout=0``. Your own data gets
    no dropout, standardised columns and activations, and for every activation the same search over
    learning rates, which are chosen on validation data.
    A setting that you give is obeyed; one that you leave at None gets that default.

    It can be stopped at any time, and loses at most an epoch and a second. If your code or data
    has changed since a run in ``runs_dir``, it says so and stops.

    :param activations: from any label for the tables to a module's class, a function that makes a
        module, or a name that :func:`activation` knows. A list of those will do too.
    :param data: ``"cifar10"``, ``"imagenette"``, or ``(train, test)``, each a pair ``(X, y)`` or a
        torch ``Dataset``; or a function that returns those.
    :param model: ``build(activation, width)``, which returns a module that gives logits.
        ``activation()`` makes a new layer. By default, the book's model.
    :param seeds: such as ``range(10)`` or ``"0-9"``. A number is that one seed.
    :param epochs: 30 by default.
    :param batch_size: 64 for CIFAR-10, and otherwise 32.
    :param learning_rate: one, or a list to search. The paper's is 1e-4.
    :param optimizer: ``"adam"``, the default, or ``"sgd"``, with no momentum.
    :param dropout: after the dense layer; 0.5 on the book's data sets.
    :param standardise: scale a table's columns, and the activation's output, to a deviation of 1.
    :param trunk_activation: that of the convolutions; ReLU by default.
    :param backbone: the network that gives Imagenette's features: ``"resnet18"``, the default,
        ``"vgg16"`` or ``"vgg19"``.
    :param image_scale: a factor on the normalised images that it reads.
    :param feature_scale: a factor on the dense layer's input, such as 1/255.
    :param validation_fraction: the share of the training set to hold out; 0.2 in a search.
    :param options: every activation's, such as ``{"gain": 2}``.
    :param name: keeps your data sets apart in one folder.
    :param book: False trains even the runs that the book has stored.
    :param train: False only reads the runs that exist.
    :param data_dir: the folder of CIFAR-10 and Imagenette; ``download`` fetches them.
    :param device: ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
    :param jobs: runs at a time, each in a process of its own.
    :param scheduler: the address of a Dask cluster to train on.
    """
    book, train = parsing.flag(book, "book"), parsing.flag(train, "train")
    given: dict[str, Any] = {}

    def named(thing: Any, label: str) -> str:
        if isinstance(thing, str):
            return thing
        if given.setdefault(handed_over(label), thing) is not thing:
            raise HyperstripError(f"two different things are named {label!r}")
        return handed_over(label)

    labels: dict[str, str] = {}
    for label, entry in _labelled(activations).items():
        key = activation_name(named(_built_in(entry), str(label)))
        if key in labels:
            raise HyperstripError(f"{labels[key]!r} and {label!r} are the same activation")
        labels[key] = str(label)
    if (trunk := trunk_activation) is not None:
        by_label = [key for key, label in labels.items() if trunk in (label, given.get(key))]
        trunk = by_label[0] if by_label else named(_built_in(trunk), _name_of(trunk))
    folder = Path(runs_dir).expanduser()
    from_book: dict[RunSpec, Record] = {}

    def run(specs: list[RunSpec], request: Request | None) -> list[Record]:
        unrecorded = [spec for spec in specs if book and not record_path(folder, spec).exists()]
        from_book.update({r.spec: r for r in find_records(BOOK_DATA / "runs", unrecorded)})
        records = sweep(
            [spec for spec in specs if spec not in from_book],
            folder,
            data_dir=data_dir,
            device=device,
            download=download,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
            train=train,
            given=given,
            request=request,
        )
        return [*records, *from_book.values()]

    specs, records = tuning.run_grid(
        run,
        named(data, name),
        activations=list(labels),
        widths=parsing.wholes(widths, "width"),
        seeds=parsing.wholes(seeds, "seed"),
        model=None if model is None else named(model, _name_of(model)),
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        optimizer=optimizer,
        dropout=dropout,
        standardise=standardise,
        trunk_activation=trunk,
        backbone=backbone,
        image_scale=image_scale,
        feature_scale=feature_scale,
        validation_fraction=validation_fraction,
        options=options,
    )
    recorded = {record.spec for record in records}
    missing = tuple(spec for spec in specs if spec not in recorded)
    tuning.warn_of_weak_runs(records, missing)
    return Results(
        *yours_and_the_books(records),
        labels,
        missing,
        folder.absolute(),
        given,
        device_name(device),
    )


def _labelled(activations: Any) -> Mapping[str, Any]:
    if isinstance(activations, str):
        activations = parsing.items(activations, "activations", lambda text, _: text)
    if not isinstance(activations, Iterable) or not (entries := list(activations)):
        raise HyperstripError("activations must be a dict or a list, with at least one entry")
    if isinstance(activations, Mapping):
        return activations
    labelled = {entry if isinstance(entry, str) else _name_of(entry): entry for entry in entries}
    if len(labelled) < len(entries):
        raise HyperstripError("two of the activations have one name; give a dict that names them")
    return labelled


def _name_of(thing: Any) -> str:
    inner = getattr(thing, "func", thing)
    return getattr(inner, "__name__", type(inner).__name__).strip("<>")


def _built_in(entry: Any) -> Any:
    """The name of a class such as nn.ReLU, so that its runs are the book's."""
    if inspect.isclass(entry) and entry.__module__.startswith(("torch.", "hyperstrip.")):
        for name in LABELS:
            if type(ours := activation(name)) is entry and repr(ours) == repr(entry()):
                return name
    return entry
