"""Each chapter has a cell that a reader can take away, and a new one needs only the steps given."""

import os
import re
import shutil
import subprocess
import sys

import nbformat
import numpy as np
import pytest
from chapters import CHAPTERS, ROOT, nbval, printed, read
from nbformat.v4 import new_code_cell, new_markdown_cell

from hyperstrip_book import toy

STUDIES = [
    name
    for name, path in CHAPTERS.items()
    if path.parent.name != "reference" and not name.startswith("your_own")
]
#: Runs before the cell. The book's package is then as absent as it may be for a reader.
WITHOUT_THE_BOOK = "import sys; sys.modules['hyperstrip_book'] = None\n"


@pytest.mark.parametrize("name", STUDIES)
def test_a_standalone_cell_prints_the_same_in_a_fresh_interpreter(name, tmp_path):
    cells = [cell for cell in read(CHAPTERS[name]).cells if cell.cell_type == "code"]
    (cell,) = (cell for cell in cells if "standalone" in cell.metadata.get("tags", []))
    assert cells.index(cell) <= 4 and len(cell.source.splitlines()) <= 28
    assert not re.search(r"from hyperstrip\.|import hyperstrip\.", cell.source)
    said = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_THE_BOOK + cell.source],
        cwd=tmp_path,
        env=os.environ | {"MPLBACKEND": "agg"},
        text=True,
    )
    assert said and said == "".join(output.get("text", "") for output in cell.outputs)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", STUDIES)
def test_a_chapter_has_at_most_five_conclusions(name):
    assert 1 <= len(re.findall(r"- \*\*", printed(read(CHAPTERS[name])))) <= 5


def test_each_class_of_a_new_toy_set_has_a_name():
    points, labels = np.eye(3)[:, :2], np.arange(3)
    data = toy.ToyData("rings", points, labels, points, labels, ((0, 1), (0, 1)))
    assert data.names == ["class 0", "class 1", "class 2"]


OPENING = """
from hyperstrip_book import figures
from hyperstrip_book.chapter import prose
from hyperstrip_book.chapter import verdicts

p = prose.start(globals())
prose.open_with("A ring is round.")
"""
FIGURE = "figures.panels()[0].plot([0, p.radius])\nfigures.finish()"
VERDICT = 'found = prose.judge(round=("It is round", verdicts.exact_verdict(p.radius > 0)))'
PAGE = "# Verdicts\n\n[Round](cone/rings.ipynb): **{glue:text}`cone/rings.ipynb::round:s`**\n"
CONTENTS = "format: jb-book\nroot: book/verdicts\nchapters:\n  - file: book/cone/rings\n"


@pytest.mark.slow
def test_a_new_chapter_needs_only_the_steps_of_contributing(tmp_path):
    """In a book of this one chapter, with a new parameter, and a figure that has no metadata."""
    for folder in ("_ext", "_static", "_templates", "lib"):
        shutil.copytree(ROOT / "book" / folder, tmp_path / "book" / folder)
    for name in ("_config.yml", "book/reference/references.bib"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "_toc.yml").write_text(CONTENTS)
    (tmp_path / "book/verdicts.md").write_text(PAGE)
    with (tmp_path / "book/lib/hyperstrip_book/chapter/parameters.py").open("a") as file:
        file.write('PARAMETERS["radius"] = parsing.positive, "of the ring"\n')

    notebook, path = read(CHAPTERS["xor"]), tmp_path / "book/cone/rings.ipynb"
    title, parameters, opening, *_ = notebook.cells
    title.source, parameters.source, opening.source = "# Rings", "radius = 2", OPENING
    caption = new_markdown_cell("*A line that rises.*", metadata={"tags": ["caption"]})
    verdict = new_code_cell(VERDICT, metadata={"tags": ["prose"]})
    notebook.cells[3:] = new_code_cell(FIGURE), caption, verdict
    path.parent.mkdir()
    nbformat.write(notebook, path)

    # As on a new machine, the kernels are yet to be compiled.
    env = os.environ | {
        "PYTHONPATH": str(tmp_path / "book/lib"),
        "NUMBA_CACHE_DIR": str(tmp_path / "kernels"),
    }

    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    def build(*options):
        main = "from jupyter_book.cli.main import main; main()"
        return python("-c", main, "build", "-W", "-n", ".", *options)

    python("-m", "hyperstrip_book.build.execution", path).check_returncode()
    assert (result := build()).returncode == 0, result.stdout + result.stderr
    site = tmp_path / "_build/html/book"
    assert 'alt="A line that rises."' in (site / "cone/rings.html").read_text()
    assert "verdict replicated" in (site / "verdicts.html").read_text()
    assert (result := build("--builder", "latex")).returncode == 0, result.stdout + result.stderr

    result = nbval(shutil.copy(CHAPTERS["reproduce"], tmp_path), env)
    assert result.returncode == 0, result.stdout

    notebook = read(path)
    notebook.cells.insert(-2, new_markdown_cell("Some words between a figure and its caption."))
    nbformat.write(notebook, path)
    assert re.search(r"rings\.ipynb: the caption .* must follow", build().stderr)
