"""The book's sections as a script, for search.js.

Sphinx's own search ranks whole pages, and from file:// it cannot show what it found.
"""

import json
import re
from pathlib import Path

from bs4 import BeautifulSoup
from sphinx.application import Sphinx


def _spelt_out(heading: str) -> str:
    """Whoever seeks Table 6 wants "Tables 5 to 7"."""
    span = re.search(r"(\w+)s (\d+) to (\d+)", heading)
    return (
        ", ".join(f"{span[1]} {n}" for n in range(int(span[2]), int(span[3]) + 1)) if span else ""
    )


def _write(app: Sphinx, error: Exception | None) -> None:
    passages = []
    for name in [] if error else sorted(app.env.found_docs):
        page = BeautifulSoup(Path(app.outdir, f"{name}.html").read_bytes(), "html.parser")
        for unread in page.select(".headerlink, script, details.hide, .toctree-wrapper"):
            unread.decompose()
        title = app.env.titles[name].astext()
        for section in page.select("article section")[::-1]:  # inner ones first
            heading = section.find(["h1", "h2", "h3"]).extract().get_text()
            text = " ".join(section.get_text(" ").split())
            address = f"{name}.html#{section['id']}"
            passage = {"page": title, "heading": heading, "address": address, "text": text}
            passages.append(passage | {"also": _spelt_out(heading)})
            section.decompose()
    Path(app.outdir, "_static", "passages.js").write_text(f"passages = {json.dumps(passages)}\n")


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("build-finished", _write)
    return {"parallel_read_safe": True}
