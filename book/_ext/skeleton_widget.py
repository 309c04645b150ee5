"""A skeleton to step through, layer by layer, which shows the affine map of a tile."""

import numpy as np
import shapely
from bokeh.layouts import column
from bokeh.models import (
    Button,
    Column,
    ColumnDataSource,
    CustomJS,
    Div,
    HoverTool,
    RadioButtonGroup,
    TapTool,
)
from bokeh.plotting import figure
from matplotlib.figure import Figure

import hyperstrip as hs
from hyperstrip.geometry.skelex.linear_regions import plot_tiles
from hyperstrip.plotting.maps import tints
from hyperstrip.plotting.style import INK, YELLOW
from hyperstrip_book.toy import random_network

STILL = "The tiles of a random network after each of its three hidden layers, and at its outputs."
_TITLE = "A random network with three hidden layers of five ReLUs, and three outputs."
_BOX = ((-1, 1), (-1, 1))
_STEP = """
tiles.selected.indices = []
tiles.data = steps[choice.active]
readout.text = `${tiles.data.map.length} tiles. Hover over one or tap it.`
"""
# The readout is always the yellow tile's: a hover selects, just as a tap does. A finger that
# passes over is scrolling; book.js notes what is pointing.
_HOVER = """
const [tile] = cb_data.index.indices
const touching = document.documentElement.dataset.pointer == "touch"
if (tile != null && !touching) tiles.selected.indices = [tile]
"""
_NEXT = """
const [tile = -1] = tiles.selected.indices
tiles.selected.indices = [(tile + 1) % tiles.data.map.length]
"""
_SHOW = """
const [tile] = tiles.selected.indices
readout.text = tiles.data.map[tile] ?? `${tiles.data.map.length} tiles. Hover over one or tap it.`
"""


def _steps() -> dict[str, hs.Tessellation]:
    model = random_network([5, 5, 5], seed=2)
    parts = {f"layer {depth}": model[: 2 * depth] for depth in (1, 2, 3)} | {"outputs": model}
    return {name: hs.skelex(part, _BOX).cells for name, part in parts.items()}


def _formulas(affine: np.ndarray, symbol: str) -> str:
    lines = (
        f"{symbol}<sub>{i}</sub> = "
        + (f"{a:.2f} x₁ {b:+.2f} x₂ {c:+.2f}" if any((a, b, c)) else "0 (off)")
        for i, (a, b, c) in enumerate(affine, 1)
    )
    return "<br>".join(lines).replace(" +", " + ").replace("₁ -", "₁ − ").replace("₂ -", "₂ − ")


def _columns(name: str, tiles: hs.Tessellation) -> dict[str, list]:
    rings = [shapely.get_coordinates(polygon).round(4) for polygon in tiles.polygons]
    return {
        "xs": [ring[:, 0].tolist() for ring in rings],
        "ys": [ring[:, 1].tolist() for ring in rings],
        "colour": tints(len(tiles), tiles.neighbours),
        "map": [_formulas(affine, "f" if name == "outputs" else "h") for affine in tiles.affine],
    }


def build() -> Column:
    steps = {name: _columns(name, tiles) for name, tiles in _steps().items()}
    tiles = ColumnDataSource(steps["layer 1"], name="tiles")
    plot = figure(
        x_range=_BOX[0],
        y_range=_BOX[1],
        x_axis_label="x₁",
        y_axis_label="x₂",
        tools=[TapTool(mode="replace")],
    )
    plot.update(toolbar_location=None, sizing_mode="scale_width", aspect_ratio=1)
    marked = {"selection_fill_color": YELLOW, "nonselection_alpha": 1}
    plot.patches("xs", "ys", source=tiles, fill_color="colour", line_color=INK, **marked)

    choice = RadioButtonGroup(labels=list(steps), active=0, sizing_mode="stretch_width")
    readout = Div(
        text="Hover over a tile or tap it.", name="readout", height=110, sizing_mode="stretch_width"
    )
    shared = {"tiles": tiles, "readout": readout}
    step = CustomJS(args=shared | {"steps": list(steps.values()), "choice": choice}, code=_STEP)
    choice.js_on_change("active", step)
    hover = CustomJS(args=shared, code=_HOVER)
    plot.add_tools(HoverTool(tooltips=None, callback=hover))
    tiles.selected.js_on_change("indices", CustomJS(args=shared, code=_SHOW))
    onward = Button(label="next tile")
    onward.js_on_click(CustomJS(args=shared, code=_NEXT))
    title = Div(text=_TITLE, sizing_mode="stretch_width")
    return column(title, choice, plot, onward, readout, sizing_mode="stretch_width")


def draw_still(still: Figure) -> None:
    still.set_figheight(2.2)
    for ax, (name, tiles) in zip(still.subplots(1, 4, sharey=True), _steps().items(), strict=True):
        plot_tiles(tiles, ax).set_title(name)
        ax.label_outer()
