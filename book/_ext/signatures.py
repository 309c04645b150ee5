"""Short names, on the API page, for the types that Python expands at length."""

import typing
from typing import Any

from numpy.typing import ArrayLike
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util.typing import stringify_annotation

from hyperstrip.read.importing import Fitted
from hyperstrip.support.arrays import Floats, Ints

_SHORT = {
    ArrayLike: "ArrayLike",
    Floats: "numpy.ndarray",
    Ints: "numpy.ndarray",
    Fitted: "sklearn.base.BaseEstimator",
    typing.Any: "object",
}


def _shorten(text: str | None) -> str | None:
    for kind, name in _SHORT.items():
        text = text and text.replace(stringify_annotation(kind, "smart"), name)
    return text


def _in_signature(app: Sphinx, *arguments: Any) -> tuple[str | None, str | None]:
    return _shorten(arguments[-2]), _shorten(arguments[-1])


def _in_attributes(app: Sphinx, tree: Any) -> None:
    for annotation in tree.findall(addnodes.desc_annotation):
        if annotation.astext().startswith(": ndarray["):
            annotation.children[3:] = []


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("autodoc-process-signature", _in_signature)
    app.connect("doctree-read", _in_attributes)
    return {"parallel_read_safe": True}
