"""The directive {widget}: a figure that moves with no kernel, and a picture of it for print."""

import base64
import io
import json
from pathlib import Path
from typing import Any

import front_picture
import matplotlib
import shape_widget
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

_WIDGETS = {"xor": xor_widget, "skeleton": skeleton_widget, "shape": shape_widget}
_WIDGETS["front"] = front_picture  # which is only a picture
_BOKEH = ("bokeh.min.js", "bokeh-widgets.min.js")


class Widget(SphinxDirective):
    """A widget's module has `draw_still`, and either `build` for Bokeh, or its own `html`."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        name, module = f"widget-{self.arguments[0]}", _WIDGETS[self.arguments[0]]
        self.env.note_dependency(module.__file__)
        buffer, html, needs = io.BytesIO(), "", []
        with matplotlib.rc_context(STYLE):
            figure = Figure()
            module.draw_still(figure)
            figure.savefig(buffer, format="png", dpi=200)
        if hasattr(module, "build"):
            item = json.dumps(json_item(module.build(), name)).replace("<", r"\u003c")
            html = f'<div class="widget" id="{name}"></div>'
            html, needs = f"{html}<script>Bokeh.embed.embed_item({item})</script>", [*_BOKEH]
        elif hasattr(module, "html"):
            html, needs = module.html(name), ["turning.js"]
        kind = "widget-still" if html else "dark-light"
        still = base64.b64encode(buffer.getvalue()).decode()
        html += f'<img class="{kind}" alt="{module.STILL}" src="data:image/png;base64,{still}">'
        return [nodes.raw("", html, format="html", scripts=needs)]


def _add_scripts(app: Sphinx, page: str, template: str, context: Any, tree: Any) -> None:
    """Bokeh is over a megabyte, so only the pages with a widget load it."""
    for node in tree.findall(nodes.raw) if tree else ():
        for script in node.get("scripts", ()):
            if script in _BOKEH:
                copy = Path(app.outdir, "_static", script)
                copy.parent.mkdir(exist_ok=True)
                copy_asset_file(static_path() / "js" / script, copy)
            app.add_js_file(script)


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_directive("widget", Widget)
    app.connect("html-page-context", _add_scripts)
    return {"parallel_read_safe": True}
