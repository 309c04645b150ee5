"""One folder of runs holds one version of each of a user's names, even under several sweeps."""

import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from hyperstrip.errors import HyperstripError
from hyperstrip.experiments.own.fingerprints import Fingerprints, changed
from hyperstrip.experiments.records import (
    Record,
    read_record,
)
from hyperstrip.support.files import locked, write_atomically

_CURE = "Choose another runs_dir (--runs-dir), or give the new version another name."


def refuse_changes(records: Iterable[Record], now: Fingerprints, folder: Path) -> None:
    for record in records:
        if what := changed(now, record.fingerprints):
            run = f"{record.spec.folder}/{record.spec.name}"
            raise HyperstripError(f"{what} has changed since the run {run} in {folder}. {_CURE}")


def check_records(runs_dir: Path, now: Fingerprints) -> None:
    paths = sorted(runs_dir.glob("*/[!.]*_width=*.json")) if now else []
    of_user_code = (read_record(path) for path in paths if "@" in path.parent.name + path.name)
    refuse_changes(of_user_code, now, runs_dir)


@contextmanager
def claiming(runs_dir: Path, now: Fingerprints) -> Iterator[None]:
    """Show other sweeps what these names stand for. A claim counts while its lock is held."""
    folder = runs_dir / "checkpoints" / ".sweeps"
    claim = folder / f"{uuid.uuid4().hex}.json"
    with FileLock(claim.with_suffix(".lock")):
        with locked(folder / "turn.lock"):
            for other in filter(_is_running, folder.glob("*.json")):
                if what := changed(now, json.loads(other.read_bytes())):
                    raise HyperstripError(
                        f"a sweep that is running in {runs_dir} has another version of {what}. "
                        f"{_CURE} If no sweep is running, delete {other.with_suffix('.lock')}."
                    )
            check_records(runs_dir, now)  # one may have ended just now
            write_atomically(claim, json.dumps(now).encode())
        yield


def _is_running(claim: Path) -> bool:
    """Whether its sweep is. If not, the claim is removed."""
    try:
        with FileLock(claim.with_suffix(".lock"), timeout=0):
            claim.unlink()
    except Timeout:
        return True
    claim.with_suffix(".lock").unlink(missing_ok=True)
    return False
