"""Rows and tables as users hold them, whose features go by name where they have names."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hyperstrip.errors import HyperstripError
from hyperstrip.support import parsing
from hyperstrip.support.arrays import Floats, without_tensors


def as_floats(values: Any, name: str) -> Floats:
    """A float64 copy of a list, an array or a tensor on any device."""
    try:
        return np.array(without_tensors(values), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise HyperstripError(f"{name} must be an array of numbers: {error}") from error


def names_in(data: Any) -> tuple[str, ...] | None:
    """A table's column names, or a row's keys, as text; None if they are mere positions."""
    keys = _keys(data)
    if keys == list(range(len(keys))):
        return None
    names = tuple(map(str, keys))
    if (commonest := Counter(names).most_common(1)[0])[1] > 1:
        raise HyperstripError(f"two features are named {commonest[0]!r}")
    return names


def _keys(data: Any) -> list[Any]:
    return list(data.columns if hasattr(data, "columns") else getattr(data, "keys", list)())


def in_order(data: Any, features: Sequence[str] | None, what: str) -> Any:
    """These features of a named row or table. Data with no names is taken to be in order."""
    if isinstance(data, list | tuple) and data and names_in(data[0]):
        return [in_order(row, features, what) for row in data]
    given = names_in(data)
    if given is None:
        return data
    keys = dict(zip(given, _keys(data), strict=True))
    if missing := [name for name in features or () if name not in keys]:
        raise HyperstripError(f"{what} lacks the feature {missing[0]!r}; it has {', '.join(given)}")
    wanted = [keys[name] for name in features or given]
    if isinstance(data, Mapping):
        return np.array(without_tensors([data[key] for key in wanted]), object).T
    return data[wanted]


def one_row(data: Any, what: str) -> Any:
    """A table of one row as that row, and anything else as it is."""
    if not hasattr(data, "columns"):
        return data
    if len(data) != 1:
        raise HyperstripError(f"{what} must be one row, such as X.iloc[[0]], not {len(data)}")
    row = [np.asarray(data[column])[0] for column in data.columns]  # each keeps its type
    return dict(zip(data.columns, row, strict=True)) if names_in(data) else row


def place_of(feature: str | int, features: Sequence[str] | None, count: int) -> int:
    """The position of a feature that is given by name or by position."""
    if features and str(feature) in features:
        return features.index(str(feature))
    if features and (isinstance(feature, str) or features[0].isdecimal()):
        spelt = parsing.choice(feature, "feature", features)
        if len(alike := [name for name in features if parsing.alike(name, spelt)]) > 1:
            raise HyperstripError(f"feature {feature!r} could be {' or '.join(map(repr, alike))}")
        return features.index(spelt)
    name = "a feature's position" + ("" if features else " (the row has no names)")
    return parsing.whole(feature, name, least=-count, most=count - 1) % count


def first_names(*vectors: Any) -> tuple[str, ...] | None:
    rows = (v for v in vectors if not hasattr(v, "columns") or len(v) == 1)
    return next(filter(None, map(names_in, rows)), None)


def same_shape(**vectors: Any) -> list[Floats]:
    order = first_names(*vectors.values())
    if order:
        vectors = {name: in_order(one_row(v, name), order, name) for name, v in vectors.items()}
    arrays = [as_floats(vector, name) for name, vector in vectors.items()]
    names, shaped = ", ".join(vectors), max(arrays, key=np.ndim)
    arrays = [a.reshape(shaped.shape) if a.shape == (shaped.size,) else a for a in arrays]
    if len({array.shape for array in arrays}) > 1:
        raise HyperstripError(f"{names} need one shape, not {[array.shape for array in arrays]}")
    if not arrays[0].size or not np.isfinite(arrays).all():
        raise HyperstripError(f"{names} must hold finite numbers")
    return arrays
