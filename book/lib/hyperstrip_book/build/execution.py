"""python -m hyperstrip_book.build.execution NOTEBOOK...: execute chapters in place."""

import json
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import nbformat
import papermill
from loky import cpu_count
from traitlets.config import Config

from hyperstrip.errors import HyperstripError
from hyperstrip.support.files import write_atomically
from hyperstrip_book.chapter.prose import UNSUPPORTED

_KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}
#: A socket's whole path must fit in about 100 bytes, which a cluster's TMPDIR may use up.
_LONGEST_FOLDER = 70


def execute_chapter(path: Path, parameters: dict[str, Any] | None = None) -> None:
    """The chapter changes only if it runs to its end, and only where an output changed."""
    short = len(tempfile.gettempdir().encode()) <= _LONGEST_FOLDER
    with tempfile.TemporaryDirectory(dir=None if short else "/tmp") as folder:
        # Sockets in a private folder, where TCP would carry the code unencrypted.
        config = Config(KernelManager=Config(transport="ipc", ip=str(Path(folder, "kernel"))))
        # The interrupt that ends a kernel is now and then logged as an error.
        config.NotebookClient.extra_arguments = ["--log-level=CRITICAL"]
        notebook = papermill.execute_notebook(
            path, Path(folder, path.name), parameters, progress_bar=False, config=config
        )
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        if (text := output.get("data", {}).get("text/markdown", "")).startswith(UNSUPPORTED):
            raise HyperstripError(f"{path} no longer supports {text.removeprefix(UNSUPPORTED)}")
    notebook.metadata = {"kernelspec": _KERNEL, "language_info": {"name": "python"}}
    for cell in notebook.cells:
        _strip_timings(cell)
        _move_stderr_to_terminal(cell)
        _join_streams(cell)
    text = nbformat.writes(nbformat.from_dict(json.loads(json.dumps(notebook))))
    write_atomically(path, f"{text}\n".encode())


def _move_stderr_to_terminal(cell: Any) -> None:
    """Warnings and progress bars describe this machine, and do not belong in the book."""
    for output in list(cell.get("outputs", [])):
        if output.get("name") == "stderr":
            sys.stderr.write(output.text)
            cell.outputs.remove(output)


def _join_streams(cell: Any) -> None:
    """Where a kernel flushes its output depends on timing."""
    outputs = cell.get("outputs", [])
    for index in range(len(outputs) - 1, 0, -1):
        if outputs[index - 1].get("name") == outputs[index].get("name") == "stdout":
            outputs[index - 1].text += outputs.pop(index).text


def _strip_timings(cell: Any) -> None:
    for key in ("papermill", "execution"):
        cell.metadata.pop(key, None)
    if not cell.metadata.get("tags"):
        cell.metadata.pop("tags", None)


if __name__ == "__main__":
    paths = [Path(argument) for argument in sys.argv[1:]]
    jobs = min(cpu_count(), 4)
    # Torch's threads spin while they wait, so more of them than cores slow every chapter down.
    os.environ.setdefault("OMP_NUM_THREADS", str(cpu_count() // jobs))
    with ProcessPoolExecutor(jobs) as pool:
        for path, _ in zip(paths, pool.map(execute_chapter, paths), strict=True):
            print(f"executed {path}", flush=True)
