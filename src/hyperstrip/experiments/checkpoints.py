"""A run's state between two epochs, as bytes that can be stored or sent to a worker."""

import io
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from hyperstrip.errors import HyperstripError
from hyperstrip.experiments.records import NewerFormatError, Record
from hyperstrip.experiments.spec import RunSpec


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
