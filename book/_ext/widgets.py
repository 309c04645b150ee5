"""The directive {widget}: a Bokeh figure that needs no kernel, and a picture of it for print."""

import base64
import io
import json
from pathlib import Path
from typing import Any

import matplotlib
import skeleton_widget
import xor_widget
from bokeh.embed import json_item
from bokeh.util.paths import static_path
from docutils import nodes
from matplotlib.figure import Figure
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective
from sphinx.util.fileutil import copy_asset_file

from hyperstrip.plotting.style import STYLE

_WIDGETS = {"xor": xor_widget, "skeleton": skeleton_widget}
_SCRIPTS = ("bokeh.min.js", "bokeh-widgets.min.js")


class Widget(SphinxDirective):
    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        name = self.arguments[0]
        module, buffer = _WIDGETS[name], io.BytesIO()
        self.env.note_dependency(module.__file__)
        with matplotlib.rc_context(STYLE):
            figure = Figure()
            module.draw_still(figure)
            figure.savefig(buffer, format="png")
        still = base64.b64encode(buffer.getvalue()).decode()
        item = json.dumps(json_item(module.build(), f"widget-{name}")).replace("<", r"\u003c")
        html = (
            f'<div class="widget" id="widget-{name}"></div>'
            f'<img class="widget-still" alt="{module.STILL}" src="data:image/png;base64,{still}">'
            f"<script>Bokeh.embed.embed_item({item})</script>"
        )
        return [nodes.raw("", html, format="html", classes=["has-widget"])]


def _add_scripts(app: Sphinx, page: str, template: str, context: Any, tree: Any) -> None:
    """Bokeh is over a megabyte, so only the pages with a widget load it."""
    if tree and any("has-widget" in node["classes"] for node in tree.findall(nodes.raw)):
        for script in _SCRIPTS:
            copy = Path(app.outdir, "_static", script)
            copy.parent.mkdir(exist_ok=True)
            copy_asset_file(static_path() / "js" / script, copy)
            app.add_js_file(script)


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_directive("widget", Widget)
    app.connect("html-page-context", _add_scripts)
    return {"parallel_read_safe": True}
