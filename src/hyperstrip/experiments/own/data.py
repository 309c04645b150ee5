"""A user's data: checked, converted, and known again by its digest."""

import hashlib
import pickle
import random
import warnings
from collections import Counter
from collections.abc import Iterator, Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from hyperstrip.data.splits import Split
from hyperstrip.errors import HyperstripError
from hyperstrip.support.arrays import without_tensors
from hyperstrip.support.parsing import unless_positions

# A torch data set that is larger than this stays where it is.
_HELD_BYTES = 2**30
# So many rows are read twice, to see whether they change.
_SPOT_CHECKS = 200
# Numbers are a quantity, and no classes, if many differ and a quarter of those have few rows.
_MANY_LABELS, _FEW_ROWS = 10, 5
# Float32 blurs a column if it moves a value by this share of the column's deviation.
_MOST_BLUR = 0.01
BLURRED = (
    "a column is so far from 0, for its spread, that float32 loses the differences between its "
    "values. Subtract its mean first."
)
#: A set's inputs, its labels, and what the inputs were divided by.
_Part = tuple[Any, list[Any], int]


@dataclass(frozen=True)
class OwnData:
    train: Split
    test: Split
    classes: int
    digest: str
    #: What the user's inputs were divided by.
    divisor: int
    columns: tuple[str, ...] | None  # a table's
    labels: tuple[str, ...] | None  # in the order of the outputs, unless they are mere positions
    #: For each test row, the place of its input among the distinct ones.
    test_places: Tensor
    #: What was subtracted from each column, if float32 could not have held one as it was.
    offsets: Tensor | None


@dataclass(frozen=True)
class _Lazy:
    """The inputs of a torch data set that is large, or that transforms them at random."""

    dataset: Any
    device: Any = "cpu"

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        chosen = range(len(self.dataset))[rows] if isinstance(rows, slice) else rows.tolist()
        return torch.stack([_example(self.dataset, i, "the")[0] for i in chosen]).to(self.device)

    def to(self, device: Any) -> "_Lazy":
        return replace(self, device=device)


def read_data(data: Any) -> OwnData:
    """From (train, test), each a pair (X, y) or a torch data set of such pairs."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise HyperstripError(
            "data must be (train, test), such as ((X_train, y_train), (X_test, y_test))"
        )
    digest, parts = hashlib.sha256(), []
    columns = getattr(data[0][0], "columns", None) if isinstance(data[0], tuple | list) else None
    offsets = _offsets(data[0][0]) if isinstance(data[0], tuple | list) and data[0] else None
    for name, part in zip(("the training", "the test"), data, strict=True):
        if isinstance(part, Dataset) or not isinstance(part, tuple | list) and _is_indexed(part):
            parts.append(_from_dataset(part, name, digest))
        elif isinstance(part, tuple | list) and len(part) == 2:
            parts.append(_from_pair(part, columns, offsets, name, digest))
        else:
            raise HyperstripError(
                f"{name} set must be a pair (X, y) or a torch Dataset, not a {type(part).__name__}"
            )
    (train, train_labels, divisor), (test, test_labels, test_divisor) = parts
    if train[:1].shape != test[:1].shape:
        shapes = (tuple(inputs[:1].shape[1:]) for inputs in (train, test))
        raise HyperstripError("a training input has shape {}, and a test input {}".format(*shapes))
    _check_folders(*data)
    if divisor != test_divisor:
        raise HyperstripError(
            "only one set's images are bytes, which are divided by 255; give both one type"
        )
    if not _class_numbers(data[0]):
        _refuse_quantities(train_labels)
    labels, known = _as_positions(train_labels, test_labels)
    digest.update(str((len(train_labels), *train[:1].shape)).encode())
    for positions in labels:
        _add(digest, positions)
    splits = Split(train, labels[0]), Split(test, labels[1])
    if data[0] is data[1] or _repeats(train, test):
        warnings.warn(
            "most of the test inputs are in the training set too, so the test accuracy rewards "
            "memory. Hold some rows out, for example with train_test_split.",
            stacklevel=2,
        )
    names = tuple(map(str, () if columns is None else columns)) or None
    digested = digest.hexdigest()[:16]
    label_names, places = unless_positions(known), _places(splits[1])
    return OwnData(*splits, len(known), digested, divisor, names, label_names, places, offsets)


def _places(split: Split) -> Tensor:
    batches = torch.arange(len(split)).split(_SPOT_CHECKS)
    digests = [_digest_of(x) for rows in batches for x in split.inputs[rows]]
    places = {digest: place for place, digest in enumerate(dict.fromkeys(digests))}
    return torch.tensor([places[digest] for digest in digests])


def _offsets(table: Any) -> Tensor | None:
    """The mean of each column that float32 would blur, such as Unix times, and 0 for the others."""
    try:
        values = np.asarray(without_tensors(table))
        if values.ndim > 2 or values.dtype == np.float32:
            return None
        values = values.astype(np.float64).reshape(len(values), -1)
    except (TypeError, ValueError):  # `_as_inputs` says what is wrong with it
        return None
    with np.errstate(all="ignore"):
        spread, rounding = values.std(0), abs(values - values.astype(np.float32)).max(0, initial=0)
        blurred = (rounding > _MOST_BLUR * spread) & (np.ptp(values, 0) > 0) & np.isfinite(rounding)
    return torch.tensor(np.where(blurred, values.mean(0), 0)).float() if blurred.any() else None


def _repeats(train: Any, test: Any) -> bool:
    """Whether most of a sample of the test inputs are training inputs too."""
    if not (isinstance(train, Tensor) and isinstance(test, Tensor)):
        return False
    sample = [row.tobytes() for row in test[:: len(test) // _SPOT_CHECKS + 1].numpy()]
    seen = set(sample).intersection(row.tobytes() for row in train.numpy())
    return 2 * sum(row in seen for row in sample) > len(sample)


def _scaled(inputs: Tensor) -> tuple[Tensor, int]:
    """A batch whose bytes have become floats, and what it was divided by: 255 for images."""
    if inputs.dtype != torch.uint8:
        return inputs, 1
    divisor = 255 if inputs.dim() > 2 else 1
    return inputs / divisor, divisor


def _is_indexed(part: Any) -> bool:
    return isinstance(part, Sized) and hasattr(part, "__getitem__") and not hasattr(part, "shape")


def _from_pair(pair: Any, columns: Any, offsets: Tensor | None, name: str, digest: Any) -> _Part:
    X, y = pair
    if columns is not None and hasattr(X, "columns") and list(X.columns) != list(columns):
        if odd := set(X.columns) ^ set(columns):
            raise HyperstripError(f"only one of the two sets has the column {min(odd, key=str)!r}")
        X = X[list(columns)]
    shuffled = hasattr(X, "iloc") and hasattr(y, "iloc") and not X.index.equals(y.index)
    if shuffled and X.index.sort_values().equals(y.index.sort_values()):
        raise HyperstripError(f"{name} set's X and y have their rows in different orders")
    inputs, labels = _as_inputs(X, f"{name} inputs"), np.array(without_tensors(y), object)
    if inputs.dim() < 1 or labels.ndim < 1 or not inputs.numel():
        raise HyperstripError(f"{name} set is empty")
    if labels.size != len(labels):
        raise HyperstripError(f"{name} labels have shape {labels.shape}; give one for each input")
    if len(inputs) != len(labels):
        raise HyperstripError(f"{name} set has {len(inputs):,} inputs but {len(labels):,} labels")
    inputs, divisor = _scaled(inputs[:, None] if inputs.dim() == 1 else inputs)
    if offsets is not None and inputs.shape[1:] == offsets.shape:
        exact = torch.from_numpy(np.array(without_tensors(X), np.float64)).view(inputs.shape)
        inputs = (exact - offsets).float().contiguous()
    for row, column in (~inputs.flatten(1).isfinite()).nonzero()[:1].tolist():
        where = f", column {X.columns[column]!r}" if hasattr(X, "columns") else ""
        raise HyperstripError(f"{name} inputs hold NaN or infinity, in row {row}{where}")
    _add(digest, inputs)
    return inputs, labels.ravel().tolist(), divisor


def _from_dataset(dataset: Any, name: str, digest: Any) -> _Part:
    if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized) or not len(dataset):
        raise HyperstripError(f"{name} set is empty, or has no length")
    before, rows = _random_states(), range(0, len(dataset), -(-len(dataset) // _SPOT_CHECKS))
    first, again = ([_digest_of(_example(dataset, row, name)[0]) for row in rows] for _ in range(2))
    unseeded = first != again and _random_states() == before
    if _random_states() == before:  # or reading it again would change its later inputs
        _refuse_blurred(dataset, rows, name)
    if unseeded:
        warnings.warn(
            f"{name} set draws from a random generator of its own, so its runs cannot be repeated, "
            "and a change of its inputs is not noticed. Draw from torch's or numpy's global one.",
            stacklevel=2,
        )
    labels, held = [], None
    for row, (x, label) in enumerate(_examples(dataset, name)):
        if row == 0 and x.nbytes * len(dataset) <= _HELD_BYTES:
            held = x.new_empty(len(dataset), *x.shape)
        if held is not None:
            held[row] = x
        if not unseeded:
            _add(digest, x)
        labels.append(label)
    steady = first == again and _random_states() == before
    return (
        held if held is not None and steady else _Lazy(dataset),
        labels,
        _example(dataset, 0, name)[2],
    )


def _refuse_blurred(dataset: Any, rows: range, name: str) -> None:
    if _offsets([dataset[row][0] for row in rows]) is not None:
        raise HyperstripError(f"in {name} set, {BLURRED}")


def _digest_of(inputs: Tensor) -> bytes:
    _add(digest := hashlib.sha256(), inputs)
    return digest.digest()


def _random_states() -> Any:
    return torch.get_rng_state().tolist(), pickle.dumps(np.random.get_state()), random.getstate()


def _examples(dataset: Any, name: str) -> Iterator[tuple[Tensor, Any]]:
    shape = None
    for row in range(len(dataset)):
        x, label, _ = _example(dataset, row, name)
        if x.shape != (shape := shape or x.shape):
            raise HyperstripError(
                f"{name} set's input {row} has shape {tuple(x.shape)}, and its first "
                f"{tuple(shape)}. Give it a transform that resizes them."
            )
        if not x.isfinite().all():
            raise HyperstripError(f"{name} inputs hold NaN or infinity, in row {row}")
        yield x, label


def _example(dataset: Any, row: int, name: str) -> tuple[Tensor, Any, int]:
    """An input, its label, and what the model must divide the like of it by."""
    example = dataset[row]
    if not isinstance(example, tuple | list) or len(example) != 2:
        raise HyperstripError(f"{name} set must give (input, label) pairs")
    x = _as_inputs(example[0], f"{name} inputs")
    label = np.array(without_tensors(example[1]), object)
    if label.size != 1:
        raise HyperstripError(f"{name} labels have shape {label.shape}; give one for each input")
    if hasattr(example[0], "getbands"):  # a PIL image, which the model takes as ToTensor gives it
        x, _ = _scaled(x.reshape(*x.shape[:2], -1).permute(2, 0, 1))
    batch, divisor = _scaled(torch.atleast_1d(x)[None])
    return batch[0], label.item(), divisor


def _as_inputs(values: Any, name: str) -> Tensor:
    """Float32, but for bytes, and for tensors of integers, which an embedding may need."""
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        return values if values.dtype in (torch.uint8, torch.int32, torch.int64) else values.float()
    array = np.asarray(values.toarray() if hasattr(values, "toarray") else without_tensors(values))
    try:
        with np.errstate(over="ignore"):
            return torch.from_numpy(
                np.array(array, np.uint8 if array.dtype == "u1" else np.float32)
            )
    except (TypeError, ValueError) as error:
        for column in getattr(values, "columns", ()) if array.ndim > 1 else ():
            _as_inputs(values[column], f"{name}' column {column!r}")
        raise HyperstripError(f"{name} must hold numbers, with none missing: {error}") from None


def _add(digest: Any, inputs: Tensor) -> None:
    digest.update(inputs.contiguous().numpy())


def _class_numbers(dataset: Any) -> dict[str, int]:
    while not hasattr(dataset, "class_to_idx") and hasattr(dataset, "dataset"):
        dataset = dataset.dataset  # as in a Subset
    return getattr(dataset, "class_to_idx", None) or {}


def _refuse_quantities(labels: list[Any]) -> None:
    rows = Counter(label for label in labels if isinstance(label, int | float) and label == label)
    rare = sum(count < _FEW_ROWS for count in rows.values())
    if len(rows) > _MANY_LABELS and 4 * rare >= len(rows):
        raise HyperstripError(
            f"the training labels are {len(rows)} different numbers, and {rare} of them have fewer "
            f"than {_FEW_ROWS} rows. That is a regression target, and only classifiers are "
            "compared. Sort it into a few classes, or, if these are classes, give them as text."
        )


def _check_folders(train: Any, test: Any) -> None:
    """An ImageFolder numbers the folders that it finds, so one that is absent shifts the rest."""
    ours, theirs = _class_numbers(train), _class_numbers(test)
    for name in theirs if ours else ():
        if ours.get(name) != theirs[name]:
            raise HyperstripError(
                f"the test set's class {name!r} is number {theirs[name]}, but in the training set "
                f"it is {ours.get(name, 'missing')}. Give both the same folders."
            )


def _as_positions(train: list[Any], test: list[Any]) -> tuple[list[Tensor], list[Any]]:
    """The labels as positions among the training set's, and those in their sorted order."""
    for label in dict.fromkeys([*train, *test]):
        if not isinstance(label, str) and str(label) in ("None", "nan", "<NA>", "NaT"):
            raise HyperstripError(f"a label is missing: it is {label}")
        if isinstance(label, float) and not label.is_integer():
            raise HyperstripError(f"the label {label} is no class; only classifiers are compared")
    known = sorted(set(train), key=lambda label: (isinstance(label, str), label))
    places = {label: place for place, label in enumerate(known)}
    if len(known) < 2:
        raise HyperstripError(f"every training label is {known[0]!r}, so there is nothing to learn")
    if unseen := [label for label in test if label not in places]:
        raise HyperstripError(f"the test label {unseen[0]!r} is not among the training labels")
    return [torch.tensor([places[label] for label in given]) for given in (train, test)], known
