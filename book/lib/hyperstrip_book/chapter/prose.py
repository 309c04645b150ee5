"""A chapter's sentences about results. They are outputs, in Markdown that any viewer shows.

A conclusion is written whole, for the book's own runs, with one check beside it. With other
parameters a chapter shows the reader's tables, figures and verdicts, and leaves its conclusions
out. book/_ext/notebooks.py dresses all this for the site.
"""

import os
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from IPython import get_ipython
from IPython.display import DisplayHandle, Markdown, display

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.plane import as_points, plane_from
from hyperstrip.support.files import check_writable
from hyperstrip_book.chapter.parameters import changed_parameters, read_parameters
from hyperstrip_book.chapter.tables import table
from hyperstrip_book.figures import use_style

LEFT_OUT = "*The book's conclusions are left out, since these are not its parameters.*"
#: `make book` fails on this. A reader who edits the parameters by hand only sees it.
UNSUPPORTED = "*The book's conclusions are left out, since this run does not support one:*"

_chapter = SimpleNamespace(note="", claim="", box=None)


def start(namespace: dict[str, Any]) -> SimpleNamespace:
    """Read the parameters, and keep a place at the top for the opening box."""
    p = read_parameters(namespace)
    if getattr(p, "retrain", False):
        check_writable((p.runs_dir or Path("runs")) / "a record")
    _draw_inline()
    use_style()
    _chapter.note, _chapter.box = note_on(namespace), DisplayHandle()
    _chapter.box.display(Markdown(_chapter.note))
    return p


def _draw_inline() -> None:
    """A shell that names a backend, such as Agg, would leave the chapter without its figures."""
    if "inline" not in os.environ.get("MPLBACKEND", "inline") and (shell := get_ipython()):
        shell.run_line_magic("matplotlib", "inline")


def note_on(namespace: dict[str, Any]) -> str:
    changed = changed_parameters(namespace)
    listed = ", ".join(_code(f"{name} = {value}") for name, value in changed.items())
    return f"> **Not the book's parameters.** This was executed with {listed}." if listed else ""


def _code(text: str) -> str:
    """A user's text as a code span, whatever it holds."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {' '.join(text.split())} {fence}"


def _line(text: str) -> str:
    return " ".join(text.split())


def quote(**texts: object) -> None:
    """Name texts for the {glue:text} of the front page and of the page of verdicts."""
    for name, text in texts.items():
        # What myst_nb.glue would display, without importing Sphinx.
        prefix = "application/papermill.record/"
        about = {"scrapbook": {"name": name, "mime_prefix": prefix}}
        display({f"{prefix}text/plain": repr(str(text))}, metadata=about, raw=True)


def say(text: str) -> None:
    """A paragraph that holds numbers, and is true whatever they are."""
    display(Markdown(_line(text)))


def open_with(claim: str, title: str = "Claim and verdict") -> None:
    """Begin the box at the top of the chapter. `judge` or `conclude` ends it."""
    _chapter.claim = f"> **{title}.** {_line(claim)}"
    _end_opening("")


def _end_opening(text: str) -> None:
    _chapter.box.update(Markdown(f"{_chapter.note}\n\n{_chapter.claim} {_line(text)}".strip()))


def judge(**claims: tuple[str, str]) -> SimpleNamespace:
    """Show each claim with its verdict, and return the verdicts by these names."""
    verdicts = {name: verdict for name, (_, verdict) in claims.items()}
    quote(**verdicts)
    rows = [
        {"the paper's claim": claim, "verdict": f"**{verdict}**"}
        for claim, verdict in claims.values()
    ]
    display(table(rows, markdown=rows[0]))
    _end_opening("".join(f"\n{claim}: **{verdict}**." for claim, verdict in claims.values()))
    return SimpleNamespace(**verdicts)


def has_conclusions() -> bool:
    """Whether the chapter ran with the book's parameters. If not, it says so."""
    if _chapter.note:
        display(Markdown(LEFT_OUT))
    return not _chapter.note


def conclude(summary: str, *conclusions: tuple[Any, str]) -> None:
    """Each conclusion comes after its check. The summary, which ends the opening, rests on all."""
    if failed := [text for holds, text in conclusions if not holds]:
        display(Markdown(f"{UNSUPPORTED} “{_line(failed[0]).split('**')[1]}”"))
        return
    display(Markdown("\n".join(f"- {_line(text)}" for _, text in conclusions)))
    _end_opening(summary)


def start_own_network(namespace: dict[str, Any]) -> None:
    """Turn the parameters of "Your own network" into the plain values that its cells use."""
    p = read_parameters(namespace)
    _draw_inline()
    if note := note_on(namespace):
        display(Markdown(note))
    plane_from(p.origin, p.u, p.v)
    if p.point and not Box.of(p.box).contains(as_points(p.point)).all():
        raise HyperstripError(f"the point {p.point} lies outside the box {p.box}")
    namespace.update(vars(p))
