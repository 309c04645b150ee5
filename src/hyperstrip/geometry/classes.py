"""Classes by their names, and by their positions among a model's outputs."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hyperstrip.errors import HyperstripError
from hyperstrip.network.graph import Head
from hyperstrip.support.arrays import Ints, without_tensors


def class_names(
    names: Iterable[Any] | None, classes: int, labels: Sequence[str] | None = None
) -> list[str]:
    """names is a list, or a dict or Series from the model's labels, or from positions."""
    if names is None:
        return [f"class {label}" for label in range(classes)]
    if hasattr(names, "items"):
        keys, values = list(dict(names.items())), [name for _, name in names.items()]
        names = [values[i] for i in np.argsort(positions(keys, "names", labels, range(classes)))]
    if isinstance(names, str | set) or not isinstance(names, Iterable):
        raise HyperstripError(f"names must be a list with a name for each class, not {names!r}")
    texts = [str(name) for name in names]
    if len(texts) != classes:
        raise HyperstripError(f"the model has {classes} classes, so {texts!r} needs as many names")
    for text in texts:
        if any("\ud800" <= letter <= "\udfff" for letter in text):
            raise HyperstripError(f"the name {text!a} is not UTF-8 text")
    return texts


def names_for(given: Iterable[Any] | None, head: Head) -> tuple[str, ...] | None:
    """The names that a result keeps: the user's, or else the model's labels."""
    return head.labels if given is None else tuple(class_names(given, head.classes, head.labels))


def positions(labels: Any, what: str, *spellings: Sequence[Any] | None) -> Ints:
    """Each label's place in the first of these lists that holds them all."""
    given = [_key(label) for label in np.ravel(np.array(_as_list(without_tensors(labels)), object))]
    known = list(dict.fromkeys(tuple(own) for own in spellings if own is not None))
    tables = [{_key(name): place for place, name in enumerate(own)} for own in known]
    for table in tables:
        if table.keys() >= set(given):
            return np.array([table[label] for label in given], np.int64)
    closest = max(tables, key=lambda table: len(table.keys() & set(given)))
    strange = next(label for label in given if label not in closest)
    listed = " or ".join(", ".join(map(str, own[:12])) + ", …" * (len(own) > 12) for own in known)
    raise HyperstripError(f"{what} holds {strange}, but the classes are {listed}")


def position(label: Any, what: str, head: Head, names: Sequence[str] | None) -> int:
    """A text is a class's label or name, and a number its position, or failing that its label."""
    if np.ndim(without_tensors(label)):
        raise HyperstripError(f"{what} must be one class, not {label!r}")
    places, known = range(head.classes), head.labels or names
    (by_name,) = positions(label, what, head.labels, names, places)
    (by_place,) = positions(label, what, places, head.labels, names)
    if by_name != by_place and known and not isinstance(label, str):
        raise HyperstripError(
            f"{what} {label} could be the class of that name, or the class at that position, "
            f"which is named {known[by_place]}. Give the name as text: {str(label)!r} or "
            f"{known[by_place]!r}."
        )
    return int(by_name)


def _as_list(labels: Any) -> Any:
    return labels.tolist() if hasattr(labels, "tolist") else labels


def _key(label: Any) -> str:
    """1, 1.0, '1' and True are one label."""
    text = str(_as_list(label))
    return {"False": "0", "True": "1"}.get(text, text.removesuffix(".0"))
