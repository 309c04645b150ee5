"""The API page: short types, and examples that run when they are copied."""

import doctest
import re
import typing
from typing import Any

from docutils import nodes
from numpy.typing import ArrayLike
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.pycode import ModuleAnalyzer
from sphinx.util.typing import stringify_annotation

import hyperstrip as hs
from hyperstrip.read.importing import Model
from hyperstrip.support.arrays import Floats, Ints

_SHORT: dict[Any, str] = {
    ArrayLike: "ArrayLike",
    Floats: "ndarray",
    Ints: "ndarray",
    Model: "Model",
}
_SHORT[dict[str, Any]] = "dict"


def _shorten(text: str | None) -> str | None:
    """A parameter that takes many kinds of value is better described in words."""
    for kind, name in _SHORT.items():
        text = text and text.replace(stringify_annotation(kind, "smart"), name)
    anything = re.escape(stringify_annotation(typing.Any, "smart"))
    return text and re.sub(rf"^{anything}$|: (?:{anything}|object)(?=[,)]| =)", "", text)


def _in_signature(app: Sphinx, *arguments: Any) -> tuple[str | None, str | None]:
    return _shorten(arguments[-2]), _shorten(arguments[-1])


def _in_attributes(app: Sphinx, tree: Any) -> None:
    for annotation in tree.findall(addnodes.desc_annotation):
        if re.match(r": [\w.]*ndarray", annotation.astext()):
            annotation.children[:] = [nodes.Text(": ndarray")]
        elif re.fullmatch(r": [\w.]*Any", annotation.astext()):
            annotation.children.clear()


def _as_programs(app: Sphinx, *arguments: Any) -> None:
    """A docstring's examples come last. They become one block, with each result in a comment."""
    lines = arguments[-1]
    if examples := doctest.DocTestParser().get_examples("\n".join(lines)):
        program = []
        for example in examples:
            source, result = example.source.rstrip(), example.want.strip()
            source = "print({}){}{}".format(*source.partition("  #")) if result else source
            program += [*source.split("\n"), *(f"# {line}" for line in result.splitlines())]
        lines[examples[0].lineno :] = [
            ".. code-block:: python",
            "",
            *(f"   {n}" for n in program),
            "",
        ]


def _without_overloads(app: Sphinx) -> None:
    """They are for type checkers, and would take the place of the whole signature."""
    for function in (hs.skelex, hs.boundex):
        analyzer = ModuleAnalyzer.for_module(function.__module__)
        analyzer.analyze()
        analyzer.overloads.clear()


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("builder-inited", _without_overloads)
    app.connect("autodoc-process-signature", _in_signature)
    app.connect("autodoc-process-docstring", _as_programs)
    app.connect("doctree-read", _in_attributes)
    return {"parallel_read_safe": True}
