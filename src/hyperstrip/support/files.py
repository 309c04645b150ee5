"""Where the package's data lives, and how files are written."""

import errno
import os
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path
from tarfile import TarError

from filelock import FileLock, Timeout

from hyperstrip.errors import HyperstripError

_PACKAGE = Path(__file__).resolve().parents[1]

#: The clone that this package is imported from, or None for an installed wheel.
CHECKOUT = _PACKAGE.parents[1] if (_PACKAGE.parents[1] / "_toc.yml").is_file() else None

#: The book's records, tables and small networks. A wheel carries its own copy.
BOOK_DATA = CHECKOUT / "data" if CHECKOUT else _PACKAGE / "book_data"

_SECONDS_IN_SILENCE = 10  # of waiting for a lock


def data_folder(chosen: str | Path | None = None) -> Path:
    """The folder for image data sets and cached features."""
    default = CHECKOUT / "data" / "raw" if CHECKOUT else "~/.cache/hyperstrip"
    return Path(chosen or os.environ.get("HYPERSTRIP_DATA_DIR") or default).expanduser()


def write_atomically(path: Path, content: bytes) -> None:
    """Leave either the old file or the whole new one, even if the machine loses power.

    As in a plain write, a link is followed, and a file keeps its group and its mode.
    """
    if path.is_fifo() or path.is_char_device():
        path.write_bytes(content)
        return
    with _draft_of(path) as (draft, target):
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


def check_writable(path: Path) -> None:
    """Fail now, and not after the work, if this file could not be written."""
    with _draft_of(path):
        pass


@contextmanager
def _draft_of(path: Path) -> Iterator[tuple[Path, Path]]:
    """An empty file beside the one that the path leads to, and that one. Errors name the path."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        if target.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if not target.parent.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(target):
            _create_like(draft, target)
        else:
            draft.touch()
        yield draft, target
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _create_like(draft: Path, target: Path) -> None:
    """The draft is never open to anyone who may not read the target."""
    old = target.stat()
    if not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    draft.touch(0o600)
    if draft.stat().st_gid != old.st_gid:
        os.chown(draft, -1, old.st_gid)
    draft.chmod(old.st_mode)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold this lock. A long wait for it is explained."""
    lock = FileLock(path)
    try:
        held = lock.acquire(timeout=_SECONDS_IN_SILENCE)
    except Timeout:
        say_who_holds([path])
        held = lock.acquire()
    with held:
        yield


def say_who_holds(locks: Sequence[Path]) -> None:
    """In a folder without flock, a lock is a plain file, which outlives a killed process."""
    warnings.warn(
        f"waiting for another process, which holds {', '.join(map(str, locks))}. If none is "
        "running on any machine, as after a cluster has requeued a job, delete each lock that is "
        "named here, and this one goes on.",
        stacklevel=2,
    )


@contextmanager
def fetching(name: str, inner: str, folder: Path, download: bool) -> Iterator[None]:
    """`inner` is the folder that the data set's archive unpacks to."""
    try:
        yield
    except (RuntimeError, OSError, HTTPException, TarError, EOFError) as error:
        cause = f"is missing or damaged in {folder}. Fetch it with --download (-p download True)"
        if download:
            cause = f"could not be downloaded to {folder} ({error}). Try again"
        raise HyperstripError(
            f"{name} {cause}, or point --data-dir (-p data_dir) at the folder that holds {inner}."
        ) from error
