"""Classes by their names, and by their positions among a model's outputs."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from hyperstrip.errors import HyperstripError
from hyperstrip.network.graph import Meaning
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


def names_for(given: Iterable[Any] | None, meaning: Meaning) -> tuple[str, ...] | None:
    """The names that a result keeps: the user's, or else the model's labels."""
    if given is None:
        return meaning.names
    names = class_names(given, meaning.classes, meaning.names)
    labels = meaning.labels or ()
    if not labels and meaning.levels and len(ends := meaning.levels.labels or ()) == 2:
        labels = ends[0], *meaning.levels.bands[1:-1], ends[1]
    spell = _unless_it_confuses(labels, lambda text: _key(text).strip().casefold())
    ours, theirs = list(map(spell, names)), list(map(spell, labels))
    descending = meaning.levels is not None and meaning.levels.descending
    by_position = not hasattr(given, "items")
    if descending and by_position and ours != theirs:
        first, second = meaning.labels or range(2)
        raise HyperstripError(
            "names could go by the model's classes, or from the lowest band up, and here those "
            f"differ. Give a dict, such as {{{first!r}: ..., {second!r}: ...}}."
        )
    for name, spelt, label in zip(names, ours, theirs, strict=False):
        renumbered = spelt.isdecimal() and set(ours) != set(theirs)  # such as from 1, not from 0
        if spelt != label and spelt in theirs and not renumbered:
            why = " Levels rise towards the class that `of` names." if meaning.levels else ""
            raise HyperstripError(
                f"names gives {name!r} to another class than the model does. The classes are "
                f"{', '.join(labels)}, in that order.{why}"
            )
    return tuple(names)


def are_no_and_yes(labels: Sequence[str]) -> bool:
    """Whether they are 0 and 1, -1 and 1, or False and True, so the second is the one meant."""
    return list(map(_key, labels)) in (["0", "1"], ["-1", "1"])


def spells(spelling: Sequence[Any] | None, labels: Any) -> bool:
    """Whether this list holds all the labels."""
    return spelling is not None and -1 not in _places(spelling, _texts(labels))


def positions(labels: Any, what: str, *spellings: Sequence[Any] | None) -> Ints:
    """Each label's place in the first of these lists that holds them all."""
    given = _texts(labels)
    known = list(dict.fromkeys(tuple(names) for names in spellings if names is not None))
    closest = min((_places(names, given) for names in known), key=lambda found: found.count(-1))
    if -1 not in closest:
        return np.array(closest, np.int64)
    strange = given[closest.index(-1)]
    listed = " or ".join(", ".join(map(str, row[:12])) + ", …" * (len(row) > 12) for row in known)
    raise HyperstripError(f"{what} holds {strange}, but the classes are {listed}")


def position(label: Any, what: str, meaning: Meaning, names: Sequence[str] | None) -> int:
    """A text is a class's label or name, and a number its position, or failing that its label."""
    if np.ndim(without_tensors(label)):
        raise HyperstripError(f"{what} must be one class, not {label!r}")
    places, known = range(meaning.classes), meaning.labels or names
    is_label = meaning.levels and not meaning.labels and spells(meaning.levels.labels, label)
    if is_label and not spells(names, label):
        raise HyperstripError(
            f"{what} {label} is a label of the model, but this map's classes are the bands between "
            f"its levels. Name one of those: {', '.join(map(repr, names or ()))}."
        )
    (by_name,) = positions(label, what, meaning.names, names, places)
    (by_place,) = positions(label, what, places, meaning.names, names)
    if by_name != by_place and known and not isinstance(label, str):
        raise HyperstripError(
            f"{what} {label} could be the class of that name, or the class at that position, "
            f"which is named {known[by_place]}. Give the name as text: {str(label)!r} or "
            f"{known[by_place]!r}."
        )
    return int(by_name)


def markers_for(
    y: Any, count: int, meaning: Meaning, *names: Sequence[str] | None
) -> tuple[Ints, list[str]]:
    """For each of so many points, the class of its marker, or -1; and any further classes' names.

    A model's labels are no bands, so on a map with levels they come after the map's classes.
    """
    if y is None:
        return np.full(count, -1), []
    shape = np.shape(_as_array(y))
    if len(shape) > 1 and min(shape) > 1:
        raise HyperstripError(
            f"y has shape {shape}, but each point needs one label. If y is one-hot, pass "
            "numpy.argmax(y, axis=1)."
        )
    if np.prod(shape) != count:
        raise HyperstripError(f"X has {count} points, but y has {np.prod(shape, dtype=int)} labels")
    places = range(meaning.classes)
    if meaning.levels is None:
        found = positions(y, "y", meaning.labels, places, *names)
        if (found != positions(y, "y", places, meaning.labels, *names)).any():
            warnings.warn("y could be labels or positions, and is taken as labels", stacklevel=3)
        return found, []
    spellings = meaning.labels, meaning.levels.labels, *names, meaning.names, places
    found = positions(y, "y", *spellings)
    used = next(turn for turn, spelling in enumerate(spellings) if spells(spelling, y))
    if used in (1, len(spellings) - 1):  # the model's labels, or plain numbers
        return meaning.classes + found, [f"y = {label}" for label in spellings[used] or ()]
    return found, []


def _as_array(labels: Any) -> Any:
    return np.array(_as_list(without_tensors(labels)), object)


def _texts(labels: Any) -> list[str]:
    return [str(_as_list(label)) for label in _as_array(labels).ravel()]


def _places(spelling: Sequence[Any], texts: Sequence[str]) -> list[int]:
    """Each text's place in the list, or -1."""
    spell = _unless_it_confuses(spelling, _key)
    table = {spell(name): place for place, name in enumerate(spelling)}
    return [table.get(spell(text), -1) for text in texts]


def _unless_it_confuses(labels: Sequence[Any], spell: Callable[[Any], str]) -> Callable[[Any], str]:
    """Labels that a loose spelling would take for one, such as "1" and "1.0", go by their text."""
    return spell if len(set(map(spell, labels))) == len(labels) else str


def _as_list(labels: Any) -> Any:
    return labels.tolist() if hasattr(labels, "tolist") else labels


def _key(label: Any) -> str:
    """1, 1.0, '1' and True are one label."""
    text = str(_as_list(label))
    return {"False": "0", "True": "1"}.get(text, text.removesuffix(".0"))
