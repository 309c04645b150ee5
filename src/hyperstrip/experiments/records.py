"""The files of a run: a JSON record once it has ended, and a checkpoint while it trains."""

import io
import json
import math
import pickle
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from hyperstrip.errors import HyperstripError
from hyperstrip.experiments.spec import RunSpec
from hyperstrip.support.files import write_atomically

FORMAT = 1
_SHARES = ("train_accuracy", "test_accuracy", "below_0", "above_1", "above_2")
METRICS = (*_SHARES, "train_loss", "test_loss", "never_positive")

Epoch = dict[str, Any]


@dataclass(frozen=True)
class Tallies:
    """A run's right answers in groups of test rows. They show how much those rows matter."""

    rows: list[int]  # in each group
    right: list[list[int]]  # (epochs, groups); a run that an older release began lacks its first
    #: How many different inputs there are. Equal ones share a group, unless this is None.
    distinct: int | None = None


@dataclass(frozen=True)
class Request:
    """The search over learning rates that a run was trained for. It shows which runs are owed."""

    activations: list[str]
    widths: list[int]
    seeds: list[int]
    learning_rate: list[float] | None  # None for the default rates, which may widen


@dataclass(frozen=True)
class Record:
    spec: RunSpec
    status: str  # finished or diverged; in a checkpoint also running
    history: list[Epoch]
    learned: dict[str, float | None]  # a learnable activation's last coefficients
    provenance: dict[str, Any]
    classes: int = 10
    fingerprints: dict[str, Any] = field(default_factory=dict)  # of a user's code and data
    majority: float | None = None  # the commonest class's share of the training set
    tallies: Tallies | None = None  # for a user's data
    request: Request | None = None

    @property
    def accuracy(self) -> float:
        """The run's result: test accuracy after its last epoch, never its best."""
        return self.history[-1]["test_accuracy"]

    def to_json(self) -> str:
        """One line for each field and each epoch, which keeps a record small and readable."""
        fields: dict[str, Any] = {"format": FORMAT} | asdict(self)
        epochs = ",\n".join(f"  {json.dumps(e, allow_nan=False)}" for e in fields.pop("history"))
        lines = "".join(f' "{key}": {json.dumps(value)},\n' for key, value in fields.items())
        return f'{{\n{lines} "history": [\n{epochs}\n ]\n}}\n'

    @staticmethod
    def from_json(text: str | bytes) -> "Record":
        fields = json.loads(text)
        if fields["format"] != FORMAT:
            raise NewerFormatError(
                f"has format {fields['format']}, and this release reads {FORMAT}. Upgrade "
                "hyperstrip, or use the copy that wrote it."
            )
        try:
            spec = RunSpec(**fields["spec"])
        except (HyperstripError, TypeError) as error:
            cause = str(error).replace("RunSpec.__init__()", "it")
            raise NewerFormatError(
                f"has a field in its spec that cannot be read: {cause}. Correct that field, or use "
                "the copy of hyperstrip that wrote it."
            ) from None
        return Record(
            spec,
            fields["status"],
            fields["history"],
            fields.get("learned", {}),
            fields["provenance"],
            fields.get("classes", 10),
            dict(fields.get("fingerprints", {})),
            fields.get("majority"),
            Tallies(**fields["tallies"]) if fields.get("tallies") else None,
            Request(**fields["request"]) if fields.get("request") else None,
        )


class NewerFormatError(Exception):
    """The file is whole, but this release cannot read it."""


def as_recorded(value: float) -> float | None:
    """A measurement as a record holds it: six digits, and None if it is not finite."""
    return float(f"{value:.6g}") if math.isfinite(value) else None


def record_path(runs_dir: Path, spec: RunSpec) -> Path:
    return runs_dir / spec.folder / f"{spec.name}.json"


def write_record(runs_dir: Path, record: Record) -> None:
    write_atomically(record_path(runs_dir, record.spec), record.to_json().encode())


def read_record(path: Path) -> Record:
    try:
        record = Record.from_json(path.read_bytes())
        _check_history(record)
    except NewerFormatError as error:
        raise HyperstripError(f"the record {path} {error}") from None
    except (ValueError, KeyError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise HyperstripError(
            f"the record {path} is damaged ({cause}). Restore it, or delete it and run the "
            "sweep again."
        ) from error
    if path.stem != record.spec.name:
        raise HyperstripError(
            f"the record {path} holds another run, {record.spec.name}. Give it that name, or "
            "delete it if it is a copy."
        )
    return record


def _check_history(record: Record) -> None:
    least = {"finished": record.spec.epochs, "diverged": 1}.get(record.status, math.inf)
    if not least <= len(record.history) <= record.spec.epochs:
        raise ValueError(f"status {record.status!r} after {len(record.history)} epochs")
    for epoch in record.history:
        for name in METRICS:
            value = epoch[name]
            if not (0 <= value <= 1 if name in _SHARES else value is None or value >= 0):
                raise ValueError(f"{name} is {value!r}")
    if tallies := record.tallies:
        shares = [sum(counts) / max(sum(tallies.rows), 1) for counts in tallies.right]
        ragged = {len(counts) for counts in tallies.right} != {len(tallies.rows)}
        if ragged or not math.isclose(shares[-1], record.accuracy, abs_tol=1e-5):
            raise ValueError("its tallies do not give its test accuracy")


def find_records(runs_dir: Path, specs: list[RunSpec]) -> list[Record]:
    """The records that exist of these runs, in the same order."""
    records = []
    for spec in specs:
        if (path := record_path(runs_dir, spec)).exists():
            records.append(read_record(path))
            if records[-1].spec != spec:
                raise HyperstripError(
                    f"the record {path} is of another run: two of your names differ only in case"
                )
    return records


@dataclass(frozen=True)
class Checkpoint:
    record: Record
    model: dict[str, torch.Tensor]
    optimizer: dict[str, Any] | None  # None once the run has ended
    #: False if the model has changed something outside its state_dict, so it cannot be resumed.
    whole: bool = True

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        torch.save(vars(self) | {"record": self.record.to_json()}, buffer)
        return buffer.getvalue()

    @staticmethod
    def from_bytes(content: bytes) -> "Checkpoint":
        fields = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        record, whole = Record.from_json(fields["record"]), fields.get("whole", True)
        return Checkpoint(record, fields["model"], fields["optimizer"], whole)


def checkpoint_path(runs_dir: Path, spec: RunSpec) -> Path:
    """Where the run's latest state is kept; after its last epoch, the final weights."""
    return runs_dir / "checkpoints" / spec.folder / f"{spec.name}.pt"


def read_checkpoint(runs_dir: Path, spec: RunSpec) -> Checkpoint | None:
    path = checkpoint_path(runs_dir, spec)
    if not path.exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load alone ignores the checksums
            if archive.testzip():
                raise ValueError("a checksum fails")
        checkpoint = Checkpoint.from_bytes(path.read_bytes())
        if checkpoint.record.spec != spec:
            raise ValueError(f"it holds another run, {checkpoint.record.spec.name}")
    except NewerFormatError as error:
        raise HyperstripError(f"the checkpoint {path} {error}") from None
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, ValueError, KeyError) as e:
        raise HyperstripError(
            f"the checkpoint {path} is damaged ({str(e).splitlines()[0]}). Delete it, and the "
            "sweep starts that run again."
        ) from e
    return checkpoint
