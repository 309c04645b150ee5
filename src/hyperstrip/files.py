"""Where the package's data lives, and how files are written."""

import os
import uuid
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent

#: The clone that this package is imported from, or None for an installed wheel.
CHECKOUT = _PACKAGE.parents[1] if (_PACKAGE.parents[1] / "_toc.yml").is_file() else None

#: The book's records, tables and small networks. A wheel carries its own copy.
BOOK_DATA = CHECKOUT / "data" if CHECKOUT else _PACKAGE / "book_data"


def data_folder(chosen: str | Path | None = None) -> Path:
    """The folder for image data sets and cached features."""
    default = CHECKOUT / "data" / "raw" if CHECKOUT else "~/.cache/hyperstrip"
    return Path(chosen or os.environ.get("HYPERSTRIP_DATA_DIR") or default).expanduser()


def write_atomically(path: Path, content: bytes) -> None:
    """Leave either the old file or the whole new one, even if the machine loses power."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
