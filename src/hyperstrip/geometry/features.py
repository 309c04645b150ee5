"""Rows and tables whose features have names, as pandas' do."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hyperstrip import parsing
from hyperstrip.arrays import without_tensors
from hyperstrip.errors import HyperstripError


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
        raise HyperstripError(f"{what} must be one row, such as X.iloc[0], not {len(data)}")
    row = np.asarray(data)[0]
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
