"""Dress a chapter for the site as it is read. The file itself is written for any notebook viewer.

| in the file | on the site |
| Markdown that a cell tagged `prose` displays | ordinary text; the opening box moves to the top |
| that cell's code | left out, or folded below if it is tagged `hide-input` |
| a cell tagged `caption` | the numbered caption, and the alt text, of the figure before it |
| a cell tagged `hide-cell` | numbers, folded away |
| `> **Title.** text` | an admonition |
| `[figure](chapter.ipynb#fig-name)` | the figure's number |
| a cell with the metadata `widget` | that widget |
| `![alt](chapter.ipynb#fig-name)`, in a Markdown page | that figure's picture |
| a verdict in bold | a coloured label |
"""

import base64
import re
from functools import partial
from pathlib import Path
from typing import Any

import nbformat
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.errors import SphinxError

_VERDICTS = {
    *("replicated", "partly replicated", "not replicated"),
    *("not replicated in our setup", "inconclusive", "not tested"),
}
#: What a folded cell with this tag holds.
_FOLDED = {"hide-cell": "the numbers", "parameters": "the settings", "opening": "the imports"}


def _text_of(cell: Any) -> str:
    if cell.cell_type == "markdown":
        return cell.source
    return "\n\n".join(output.get("data", {}).get("text/markdown", "") for output in cell.outputs)


def _admonition(quoted: re.Match[str]) -> str:
    kind = "" if quoted[1].startswith(("Claim", "Beyond", "What")) else ":class: warning\n"
    return f":::{{admonition}} {quoted[1]}\n{kind}{re.sub(r'(?m)^> ?', '', quoted[2])}\n:::"


def _prose(text: str) -> Any:
    text = re.sub(r"(?m)^> \*\*(.+?)\.\*\* (.*(?:\n>.*)*)", _admonition, text)
    return nbformat.v4.new_markdown_cell(re.sub(r"\[figure\]\(\S+#(\S+?)\)", r"{numref}`\1`", text))


def _picture(page: Path, link: re.Match[str]) -> str:
    (cell,) = (
        cell
        for cell in nbformat.read(page.parent / link[2], 4).cells
        if cell.metadata.get("mystnb", {}).get("figure", {}).get("name") == link[3]
    )
    (png,) = (
        output.data["image/png"] for output in cell.outputs if "image/png" in output.get("data", {})
    )
    return f'<img class="dark-light" alt="{link[1]}" src="data:image/png;base64,{png.strip()}">'


def _add_caption(cell: Any, caption: str, page: Path) -> None:
    if cell.cell_type != "code":
        raise SphinxError(f"{page}: the caption “{caption}” must follow the cell that draws")
    given = cell.metadata.get("mystnb", {})
    plain = re.sub(r"\[(.+?)\]\(\S+\)", r"\1", " ".join(caption.split()))
    figure = given.get("figure", {}) | {"caption": caption}
    cell.metadata.mystnb = {"image": {"alt": plain}} | given | {"figure": figure}


def _label_verdicts(app: Sphinx, tree: Any, name: str) -> None:
    for bold in tree.findall(nodes.strong):
        if bold.astext() in _VERDICTS:
            bold["classes"] += ["verdict", bold.astext().replace(" ", "-")]


def _dress(app: Sphinx, name: str, source: list[str]) -> None:
    if (page := Path(app.env.doc2path(name))).suffix != ".ipynb":
        source[0] = re.sub(r"!\[(.+?)\]\((\S+\.ipynb)#(\S+)\)", partial(_picture, page), source[0])
        return
    notebook, cells = nbformat.reads(source[0], 4), []
    for cell in notebook.cells:
        tags = cell.metadata.get("tags", [])
        for held in (_FOLDED[tag] for tag in tags if tag in _FOLDED):
            prompts = {"code_prompt_show": f"Show {held}", "code_prompt_hide": f"Hide {held}"}
            cell.metadata.mystnb = prompts | cell.metadata.get("mystnb", {})
        if "caption" in tags:
            _add_caption(cells[-1], _text_of(cell).strip().strip("*"), page)
        elif "opening" in tags:
            title, _, rest = cells[0].source.partition("\n")
            cells[0] = _prose(f"{title}\n\n{_text_of(cell)}\n{rest}")
            cells.append(nbformat.from_dict(cell | {"outputs": []}))
        elif "widget" in cell.metadata:
            cells.append(_prose(f"```{{widget}} {cell.metadata.widget}\n```"))
        elif "prose" in tags or cell.cell_type == "markdown":
            cells.append(_prose(_text_of(cell)))
            if "hide-input" in tags:
                cells.append(nbformat.from_dict(cell | {"outputs": []}))
            elif cell.cell_type == "code":  # it may quote something for the front page
                cells.append(nbformat.from_dict(cell | {"metadata": {"tags": ["remove-cell"]}}))
        else:
            cells.append(cell)
    notebook.cells = cells
    source[0] = nbformat.writes(notebook)


def _write_downloads(app: Sphinx, error: Exception | None) -> None:
    """From file:// a page cannot fetch its source, but it can load a script that holds it."""
    for path in Path(app.outdir, "_sources").rglob("*"):
        if path.suffix in (".ipynb", ".md"):
            content = base64.b64encode(path.read_bytes()).decode()
            Path(f"{path}.js").write_text(f'saveSource("{path.name}", "{content}")\n')


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("source-read", _dress)
    app.connect("doctree-resolved", _label_verdicts)
    app.connect("build-finished", _write_downloads)
    return {"parallel_read_safe": True}
