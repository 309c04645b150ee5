"""Choose the output of a model that holds its scores."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor

from hyperstrip.errors import HyperstripError

A_COLUMN = (
    "To divide one column, such as the first at zero, give boundex of=0 and levels=[0] "
    "(--of 0 --levels 0) in place of select."
)


def named_outputs(result: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """Each tensor, named by its keys, fields or positions, such as ``aux.0``."""
    if isinstance(result, Tensor):
        yield name or "0", result
        return
    if isinstance(result, tuple | list):
        result = dict(zip(getattr(result, "_fields", range(len(result))), result, strict=False))
    elif hasattr(result, "__dataclass_fields__") and not isinstance(result, Mapping):
        result = vars(result)
    if isinstance(result, Mapping):
        for key, entry in result.items():
            yield from named_outputs(entry, f"{name}.{key}" if name else str(key))


def could_mean_a_column(outputs: int, select: str | int | None) -> bool:
    """Whether it is the position of a model's only output, which there is no need to select."""
    return outputs == 1 and str(select).strip() in ("0", "-1")


def choose(names: Sequence[str], scores: Sequence[int], select: str | int | None) -> int:
    """The position of the selected output. `scores` are those that could be meant."""
    listed = ", ".join(map(repr, names))
    if not names:
        raise HyperstripError("the model returns no tensor")
    if select is None:
        if len(scores) == 1 or len(names) == 1:
            return scores[0] if scores else 0
        if not scores:
            raise HyperstripError(f"none of the model's outputs, {listed}, holds scores")
        raise HyperstripError(
            f"the model has several outputs, {listed}. Choose the one with the scores by its "
            "name or position, with select (--select)."
        )
    typed = str(select).strip()
    for spell in (str, str.casefold):
        found = [index for index, name in enumerate(names) if spell(name) == spell(typed)]
        if len(found) == 1:
            return found[0]
    if typed.removeprefix("-").isdecimal() and -len(names) <= int(typed) < len(names):
        return int(typed) % len(names)
    advice = f". {A_COLUMN}" if len(names) == 1 else ""
    raise HyperstripError(f"select is {select!r}, but the model's outputs are {listed}{advice}")
