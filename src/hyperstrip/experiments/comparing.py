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
from hyperstrip.experiments.records import Record, find_records, record_path
from hyperstrip.experiments.results import Results
from hyperstrip.experiments.spec import SEEDS, RunSpec, activation_name, handed_over
from hyperstrip.experiments.sweep import sweep
from hyperstrip.models import SHARED
from hyperstrip.support import parsing
from hyperstrip.support.files import BOOK_DATA

_SETTINGS = [name for name in SHARED if name != "tuned"]
_WHERE = ("data_dir", "device", "download", "jobs", "scheduler", "progress")


def compare(
    activations: Mapping[str, str | Callable[[], nn.Module]] | Iterable[str],
    data: Any,
    model: str | Callable[[Callable[[], nn.Module], int], nn.Module] | None = None,
    widths: int | Iterable[int] = (10,),
    seeds: int | Iterable[int] = SEEDS,
    runs_dir: str | os.PathLike[str] = "runs",
    **settings: Any,
) -> Results:
    """Train each activation at each width and seed, unless that run has a record already.

    ``"cifar10"`` and ``"imagenette"`` get the paper's protocol. Your own data gets no dropout,
    standardised columns and activations, and for every activation the same search over learning
    rates, which are chosen on validation data.
    A setting that you give is obeyed, and a list of rates is searched.

    It can be stopped at any time, and resumes from the last finished epoch. If your code or data
    has changed since a run in ``runs_dir``, it says so and stops.

    :param activations: from any label for the tables to a module's class, a function that makes a
        module, or a name that :func:`activation` knows. A list of those will do too.
    :param data: ``"cifar10"``, ``"imagenette"``, or ``(train, test)``, each a pair ``(X, y)`` or a
        torch ``Dataset``; or a function that returns those.
    :param model: ``build(activation, width)``, which returns a module that gives logits.
        ``activation()`` makes a new layer. By default, the book's model.
    :param settings: ``epochs``, ``batch_size``, ``learning_rate``, ``optimizer``, ``dropout``,
        ``standardise``, ``trunk_activation``, ``backbone``, ``feature_scale``,
        ``validation_fraction``, ``options``,
        ``data_dir``, ``download``, ``device``, ``jobs`` (1) and ``scheduler``, as in
        ``hyperstrip sweep --help``. Also ``name``, which keeps your data sets apart in one folder,
        ``progress``, ``book=False``, which trains runs that the book has stored, and
        ``train=False``, which only reads the runs that exist.
    """
    known = [*_SETTINGS, "options", *_WHERE, "name", "book", "train"]
    settings = {parsing.choice(key, "setting", known): value for key, value in settings.items()}
    where = {key: settings.pop(key) for key in _WHERE if key in settings}
    title, book = settings.pop("name", "data"), parsing.flag(settings.pop("book", True), "book")
    train = parsing.flag(settings.pop("train", True), "train")
    given: dict[str, Any] = {}

    def named(thing: Any, name: str) -> str:
        if isinstance(thing, str):
            return thing
        if given.setdefault(handed_over(name), thing) is not thing:
            raise HyperstripError(f"two different things are named {name!r}")
        return handed_over(name)

    labels: dict[str, str] = {}
    for label, entry in _labelled(activations).items():
        name = activation_name(named(_built_in(entry), str(label)))
        if name in labels:
            raise HyperstripError(f"{labels[name]!r} and {label!r} are the same activation")
        labels[name] = str(label)
    if (trunk := settings.get("trunk_activation")) is not None:
        by_label = [name for name, label in labels.items() if trunk in (label, given.get(name))]
        settings["trunk_activation"] = next(iter(by_label), None) or named(
            _built_in(trunk), _name_of(trunk)
        )
    if model is not None:
        settings["model"] = named(model, _name_of(model))
    sizes, numbers = parsing.wholes(widths, "width"), parsing.wholes(seeds, "seed")
    folder = Path(runs_dir).expanduser()
    from_book: dict[RunSpec, Record] = {}

    def run(specs: list[RunSpec]) -> list[Record]:
        unrecorded = [spec for spec in specs if book and not record_path(folder, spec).exists()]
        from_book.update({r.spec: r for r in find_records(BOOK_DATA / "runs", unrecorded)})
        wanted = [spec for spec in specs if spec not in from_book]
        return [*sweep(wanted, folder, given=given, train=train, **where), *from_book.values()]

    specs, records = tuning.run_grid(
        run, named(data, title), activations=list(labels), widths=sizes, seeds=numbers, **settings
    )
    tuning.warn_of_weak_runs(records)
    recorded = {record.spec for record in records}
    return Results(
        tuple(record for record in records if record.spec not in from_book),
        tuple(from_book.values()),
        labels,
        tuple(spec for spec in specs if spec not in recorded),
        folder.absolute(),
        given,
        device_name(where.get("device", "cpu")),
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
