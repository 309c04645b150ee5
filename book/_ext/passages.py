"""The book's sections as a script, for search.js.

Sphinx's own search ranks whole pages, and from file:// it cannot show what it found.
"""

import json
from pathlib import Path

from bs4 import BeautifulSoup
from sphinx.application import Sphinx


def _write(app: Sphinx, error: Exception | None) -> None:
    if error or app.builder.format != "html":
        return
    passages = []
    for name in sorted(app.env.found_docs):
        page = BeautifulSoup(Path(app.outdir, f"{name}.html").read_bytes(), "html.parser")
        for unread in page.select(".headerlink, script, details.hide, .toctree-wrapper"):
            unread.decompose()
        title = app.env.titles[name].astext()
        for section in page.select("article section")[::-1]:  # inner ones first
            heading = section.find(["h1", "h2", "h3"]).extract().get_text()
            text = " ".join(section.get_text(" ").split())
            address = f"{name}.html#{section['id']}"
            passages.append({"page": title, "heading": heading, "address": address, "text": text})
            section.decompose()
    Path(app.outdir, "_static", "passages.js").write_text(f"passages = {json.dumps(passages)}\n")


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("build-finished", _write)
    return {"parallel_read_safe": True}
