"""python -m hyperstrip_book.build.site RUNS COPY: the book's sources, from a user's runs."""

import html
import re
import shutil
import sys
from pathlib import Path

import nbformat
import yaml
from papermill import PapermillExecutionError

from hyperstrip.support.files import CHECKOUT
from hyperstrip_book.build.execution import execute_chapter

# These can do without some runs. The others need all of their networks or timings.
_READ_RECORDS = (
    *("cifar10", "imagenette", "why_cone_wins", "imagenette_controls", "when_to_try_cone"),
    *("larger_derivatives", "reproduce"),
)


def copy_with_runs(runs: Path, copy: Path) -> None:
    if CHECKOUT is None or not runs.is_dir():
        sys.exit(f"this needs a clone of the project, and a folder of runs; {runs} is none")
    shutil.rmtree(copy / "book", ignore_errors=True)
    shutil.copytree(CHECKOUT / "book", copy / "book")
    shutil.copy(CHECKOUT / "_toc.yml", copy)
    more = any((runs / name).is_dir() for name in ("networks", "results"))
    for path in sorted(copy.glob("book/*/*.ipynb")):
        cells = nbformat.read(path, 4).cells
        takes = any(
            "runs_dir" in c.source and "parameters" in c.metadata.get("tags", ()) for c in cells
        )
        if path.stem in _READ_RECORDS or more and takes:
            try:
                execute_chapter(path, {"runs_dir": str(runs)})
                print(f"executed {path.stem} with {runs}", flush=True)
            except PapermillExecutionError as error:
                if path.stem in _READ_RECORDS or "does not hold" not in error.evalue:
                    sys.exit(f"{path.stem}: {error.evalue}")

    _leave_out_findings(copy / "book")
    config = yaml.safe_load((CHECKOUT / "_config.yml").read_bytes())
    config["title"] += ", with your runs"
    config["sphinx"]["config"]["html_theme_options"]["announcement"] = (
        f"<span>Built from your runs in {html.escape(str(runs))}. A chapter that does not open by "
        "naming that folder shows the book's results.</span>"
    )
    (copy / "_config.yml").write_text(yaml.safe_dump(config))


def _leave_out_findings(book: Path) -> None:
    """The front page, and the last column of verdicts, tell of the book's own runs."""
    front = "# Strips and skeletons\n\nSee [the verdicts](verdicts.md) from your runs.\n"
    (book / "intro.md").write_text(front)
    page = book / "verdicts.md"
    page.write_text(re.sub(r"(?m)^((?:\|[^|\n]+){2}\|)[^|\n]+\|$", r"\1", page.read_text()))


if __name__ == "__main__":
    copy_with_runs(*(Path(argument).expanduser() for argument in sys.argv[1:3]))
