"""Finding, running and reading the book's chapters."""

import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import papermill

ROOT = Path(__file__).parents[2]
CHAPTERS = {path.stem: path for path in sorted(ROOT.glob("book/*/*.ipynb"))}


def read(path):
    return nbformat.read(path, as_version=4)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def quoted(notebook):
    """The texts that a chapter hands to its prose, by name."""
    scraps = (output for output in outputs(notebook) if "scrapbook" in output.get("metadata", {}))
    return {s.metadata.scrapbook.name: next(iter(s.data.values()))[1:-1] for s in scraps}


def printed(notebook):
    return "".join(o.get("text") or o.data.get("text/markdown", "") for o in outputs(notebook))


def shown(notebook):
    """All the text that a reader sees in a notebook viewer, but for the code."""
    prose = [cell.source for cell in notebook.cells if cell.cell_type == "markdown"]
    return "\n".join([*prose, printed(notebook)])


def run(name, folder, **parameters):
    """Execute a chapter as a user would, from another folder."""
    return papermill.execute_notebook(
        CHAPTERS[name], folder / "out.ipynb", parameters, cwd=folder, progress_bar=False
    )


def nbval(path, env=None):
    """Check a notebook outside the book as `make test` does, which leaves stderr uncompared."""
    folder = Path(path).parent
    shutil.copy(ROOT / "book/conftest.py", folder)
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", path]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
