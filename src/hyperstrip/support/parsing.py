"""Turn what people type, on a command line or after papermill's -p, into values."""

import math
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

import loky
import numpy as np

from hyperstrip.errors import HyperstripError

T = TypeVar("T")

_LONGEST_RANGE = 10_000
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def flag(value: Any, name: str) -> bool:
    try:
        return _FLAGS[str(value).strip().lower()]
    except KeyError:
        raise HyperstripError(f"{name} must be true or false, not {value!r}") from None


def number(value: Any, name: str) -> float:
    """A finite float; a fraction such as 1/255 counts."""
    try:
        if isinstance(value, str) and "/" in value:
            above, below = value.split("/")
            result = float(above) / float(below)
        else:
            result = float(value)
    except (TypeError, ValueError, ZeroDivisionError, OverflowError):
        result = math.nan
    if isinstance(value, bool) or not math.isfinite(result):
        raise HyperstripError(f"{name} must be a finite number, not {value!r}")
    return result


def positive(value: Any, name: str) -> float:
    result = number(value, name)
    if result <= 0:
        raise HyperstripError(f"{name} must be above 0, not {value!r}")
    return result


def share(value: Any, name: str) -> float:
    result = number(value, name)
    if not 0 <= result < 1:
        raise HyperstripError(f"{name} must be at least 0 and below 1, not {value!r}")
    return abs(result)  # -0.0 would get a file name of its own


def whole(value: Any, name: str, least: int = 0, most: int = 2**53) -> int:
    result = number(value, name)
    if not result.is_integer() or result < least:
        raise HyperstripError(f"{name} must be a whole number, at least {least}, not {value!r}")
    if result > most:
        raise HyperstripError(f"{name} must be at most {most:,}, not {value!r}")
    return int(result)


def count(value: Any, name: str) -> int:
    return whole(value, name, least=1)


def threads(value: Any) -> int:
    """By default one for each core that this process may use, as under taskset or in a cgroup."""
    return count(loky.cpu_count() if value is None else value, "threads")


def items(value: Any, name: str, convert: Callable[[Any, str], T]) -> list[T]:
    """A flat list from `10`, `10,32`, `[10, 32]`, `10 32` or real (nested) sequences."""
    parts = _flatten(value)
    if not parts:
        raise HyperstripError(f"{name} needs at least one value")
    return [convert(part, name) for part in parts]


def wholes(value: Any, name: str) -> list[int]:
    """Distinct whole numbers, as `items` reads them; `0-4` stands for all from 0 to 4."""
    if isinstance(value, range) and len(value) > _LONGEST_RANGE:
        raise HyperstripError(f"{name} takes at most {_LONGEST_RANGE:,} values")
    for text in value if isinstance(value, list | tuple) else [value]:
        found = re.search(r"\b\d+,0\d\d\b|^\s*1,\d{3}\s*$", text) if isinstance(text, str) else None
        if found:
            first, second = found[0].strip().split(",")
            raise HyperstripError(
                f"{name} {first},{second} could be one number or two. Write {first}{second}, or "
                f"'{first}, {int(second)}'."
            )
    return list(dict.fromkeys(n for part in items(value, name, _span) for n in part))


def _span(value: Any, name: str) -> range:
    ends = re.fullmatch(r"(\d+) *(?:-|\N{EN DASH}|\.\.) *(\d+)", str(value))
    first, last = (whole(end, name) for end in (ends.groups() if ends else (value, value)))
    if not 0 <= last - first < _LONGEST_RANGE:
        raise HyperstripError(
            f"{name} {value} must run upwards, over {_LONGEST_RANGE:,} values at most"
        )
    return range(first, last + 1)


def _flatten(value: Any) -> list[Any]:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str):
        text = re.sub(r"""[\[\]()'"]""", "", value).replace("\N{MINUS SIGN}", "-")
        # A space separates numbers, but belongs to a name such as "leaky relu".
        parts = re.split(r"[,;]|(?<![-\s])\s+(?=[-+]?\.?\d)", text)
        return [part.strip() for part in parts if part.strip()]
    if isinstance(value, Iterable):
        return [part for entry in value for part in _flatten(entry)]
    return [value]


def box(value: Any, name: str, solid: bool = False) -> tuple[tuple[float, float], ...]:
    bounds = items(value, name, number)
    if len(bounds) not in (4, 4 + 2 * solid):
        more = ", or six with z0 z1" * solid
        raise HyperstripError(f"{name} takes four numbers, x0 x1 y0 y1{more}, not {len(bounds)}")
    return tuple(zip(bounds[::2], bounds[1::2], strict=True))


def vector(value: Any, name: str) -> list[Any]:
    """Numbers, or the path of a .npy file that holds them. A file's keep their shape."""
    if isinstance(value, str) and value.lower().endswith(".npy"):
        try:
            # Mapped, so that a header which declares more than the file holds allocates nothing.
            value = np.load(Path(value).expanduser(), mmap_mode="r", allow_pickle=False)
        except (OSError, ValueError, EOFError, OverflowError) as error:
            raise HyperstripError(f"{value} is not a .npy file of numbers: {error}") from error
        return np.reshape(items(value, name, number), np.shape(value) or 1).tolist()
    return items(value, name, number)


def names(value: Any, name: str) -> list[str]:
    """Free text between commas. Quotes around a whole name let it hold a comma."""
    if isinstance(value, list | tuple):
        return [str(entry) for entry in value]
    text = str(value).strip()
    if re.fullmatch(r"\[[^\[\]]*\]", text):  # typed as a list
        text = re.sub(r"(^|,)\s*'(.*?)'\s*(?=,|$)", r'\1"\2"', text[1:-1])
    # The csv module would drop the quotes of "big" cat.
    fields = re.findall(r'(?:"((?:[^"]|"")*)" *|([^,\n]*))(?:,\s*|\r?\n\s*)', f"{text},")
    return [(quoted.replace('""', '"') or plain).strip() for quoted, plain in fields]


def unless_positions(names: Iterable[Any]) -> tuple[str, ...] | None:
    """The names as text, or None if they only count up from 0."""
    texts = tuple(map(str, names))
    return None if texts == tuple(map(str, range(len(texts)))) else texts


def alike(first: Any, second: Any) -> bool:
    """Whether two names differ only in case and separators."""
    return len({re.sub(r"[\s_-]", "", str(text)).lower() for text in (first, second)}) == 1


def choice(value: Any, name: str, known: Collection[str]) -> str:
    """The entry of `known` that `value` spells."""
    for entry in known:
        if alike(entry, value):
            return entry
    raise HyperstripError(f"unknown {name} {value!r}; choose from {', '.join(known) or 'none'}")
