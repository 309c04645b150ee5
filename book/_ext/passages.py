"""The book's sections and the API's entries as a script, for search.js.

Sphinx's own search ranks whole pages, and from file:// it cannot show what it found.
"""

import json
from collections.abc import Iterator
from pathlib import Path

from bs4 import BeautifulSoup
from sphinx.application import Sphinx


def _parts(page: BeautifulSoup) -> Iterator[tuple[str, str, str]]:
    """Each part's anchor, heading and text. An inner part is no longer in the one around it."""
    for unread in page.select(".headerlink, script, details.hide, .toctree-wrapper"):
        unread.decompose()
    for block in page.select("p, li, td, th, dt, dd, pre, figcaption"):
        block.append(" ")
    for part in page.select("article :is(section, dl.py:has(> dt[id]))")[::-1]:
        if part.name == "section":
            anchor, heading = part["id"], part.find(["h1", "h2", "h3"]).extract().get_text()
        else:
            anchor = part.dt["id"]
            heading = anchor.replace("hyperstrip.", "hs.", 1)
        yield anchor, heading, " ".join(part.extract().get_text().split())


def _write(app: Sphinx, error: Exception | None) -> None:
    if error or app.builder.format != "html":
        return
    passages = []
    for name in sorted(app.env.found_docs):
        page = BeautifulSoup(Path(app.outdir, f"{name}.html").read_bytes(), "html.parser")
        title = app.env.titles[name].astext()
        passages += [
            {"page": title, "heading": heading, "address": f"{name}.html#{anchor}", "text": text}
            for anchor, heading, text in _parts(page)
        ]
    Path(app.outdir, "_static", "passages.js").write_text(f"passages = {json.dumps(passages)}\n")


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("build-finished", _write)
    return {"parallel_read_safe": True}
