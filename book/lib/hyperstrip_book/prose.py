"""A chapter's sentences about results. They are outputs, so they follow a re-execution.

They are plain Markdown, which any notebook viewer shows. book/_ext/notebooks.py dresses them for
the site.
"""

import re
from types import SimpleNamespace
from typing import Any

from IPython.display import DisplayHandle, Markdown, display

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.plane import as_points, plane_from
from hyperstrip_book.figures import use_style
from hyperstrip_book.parameters import changed_parameters, read_parameters

#: A sentence, or a check and the sentence that it vouches for.
Part = str | tuple[Any, str]

_chapter = SimpleNamespace(quotes={}, note="", box=None)


def start(namespace: dict[str, Any]) -> SimpleNamespace:
    """Read the parameters, and keep a place at the top for what `open_with` will say."""
    p = read_parameters(namespace)
    use_style()
    _chapter.quotes, _chapter.note, _chapter.box = {}, note_on(namespace), DisplayHandle()
    _chapter.box.display(Markdown(_chapter.note))
    return p


def note_on(namespace: dict[str, Any]) -> str:
    changed = changed_parameters(namespace)
    listed = ", ".join(_code(f"{name} = {value}") for name, value in changed.items())
    return f"> **Not the book's parameters.** This was executed with {listed}." if listed else ""


def _code(text: str) -> str:
    """A user's text as a code span, whatever it holds."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {' '.join(text.split())} {fence}"


def quote(**texts: object) -> None:
    """Name texts for `say`, and for the front page's {glue:text}. nbval checks them as outputs."""
    for name, text in texts.items():
        _chapter.quotes[name] = str(text)
        # What myst_nb.glue would display, without importing Sphinx.
        prefix = "application/papermill.record/"
        about = {"scrapbook": {"name": name, "mime_prefix": prefix}}
        display({f"{prefix}text/plain": repr(str(text))}, metadata=about, raw=True)


def sentences(*parts: Part) -> str:
    """The parts whose checks hold, with each {name} replaced by its quote.

    A part that starts with "- " is a bullet, and one that starts with a line break a paragraph.
    """
    text = ""
    for part in parts:
        holds, own = part if isinstance(part, tuple) else (True, part)
        if holds:
            text += ("\n" if own.startswith(("- ", "\n")) else " ") + own
    return re.sub(r"(?<![\w^}]){([^{}]+)}", lambda name: _chapter.quotes[name[1]], text.strip())


def say(*parts: Part) -> None:
    display(Markdown(sentences(*parts)))


def open_with(title: str, *parts: Part) -> None:
    """Fill the box at the top of the chapter."""
    _chapter.box.update(Markdown(f"{_chapter.note}\n\n> **{title}.** {sentences(*parts)}".strip()))


def start_own_network(namespace: dict[str, Any]) -> None:
    """Turn the parameters of "Your own network" into the plain values that its cells use."""
    p = read_parameters(namespace)
    if note := note_on(namespace):
        display(Markdown(note))
    plane_from(p.origin, p.u, p.v)
    if p.point and not Box.of(p.box).contains(as_points(p.point)).all():
        raise HyperstripError(f"the point {p.point} lies outside the box {p.box}")
    namespace.update(vars(p))
