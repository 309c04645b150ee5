"""One neuron on XOR, with sliders for its weights and a choice of activation."""

import numpy as np
import torch
from bokeh.layouts import column
from bokeh.models import Column, ColumnDataSource, CustomJS, Div, LinearColorMapper, Select, Slider
from bokeh.plotting import figure
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from torch import nn

import hyperstrip as hs
from hyperstrip.activations import LABELS
from hyperstrip.plotting.style import INK, class_colour, pale_colour
from hyperstrip_book.figures import plot_decision
from hyperstrip_book.toy import xor

STILL = "The same neuron on XOR with Cone and with ReLU."
_NAMES = ("cone", "parabolic-cone", "relu", "leaky-relu", "tanh", "gelu")
_START, _SOLUTION = {"weight w₁": 1.0, "weight w₂": 1.0, "bias b": 0.5}, (2.0, 2.0, -1.0)
_PIXELS = 300

# The browser looks each sign up in a table made here, so no formula stands twice.
_UPDATE = """
const [w1, w2, b] = sliders.map((slider) => slider.value)
const table = signs[choice.value], middle = (table.length - 1) / 2
const positive = (x, y) => Number(table[middle + Math.round(100 * (w1 * x + w2 * y + b))])
const image = plane.data.image[0], at = (i) => -0.5 + (2 * (i + 0.5)) / pixels
for (let i = 0; i < image.length; i++) image[i] = positive(at(i % pixels), at((i / pixels) | 0))
plane.change.emit()
const right = points.filter(([x, y], i) => positive(x, y) == labels[i]).length
score.text = `${right} of 4 points right. The neuron is positive on the orange part.`
for (const slider of sliders) {
  const handle = Bokeh.index.find_one(slider)?.shadow_el.querySelector("[role=slider]")
  handle?.setAttribute("aria-label", slider.title)
}
"""
# Large enough for a finger.
_HANDLES = """
:host { margin-block: 10px 20px; }
.noUi-target { margin-inline: 18px; width: auto; }
.noUi-horizontal .noUi-handle { width: 36px; height: 36px; top: -14px; right: -18px; }
"""


def build() -> Column:
    data, z = xor(), torch.arange(-1600, 1601, dtype=torch.float64) / 100
    signs = {
        LABELS[name]: "".join(map(str, (hs.activation(name)(z) > 0).int().tolist()))
        for name in _NAMES
    }
    plane = ColumnDataSource({"image": [np.zeros((_PIXELS, _PIXELS), np.uint8)]}, name="plane")
    plot = figure(x_range=data.box[0], y_range=data.box[1], x_axis_label="x₁", y_axis_label="x₂")
    plot.update(tools=[], toolbar_location=None, sizing_mode="scale_width", aspect_ratio=1)
    colours = LinearColorMapper([to_hex(pale_colour(label)) for label in (0, 1)], low=0, high=1)
    plot.image("image", x=-0.5, y=-0.5, dw=2, dh=2, color_mapper=colours, source=plane)
    for label, marker in enumerate(["circle", "triangle"]):
        x, y = data.points[data.labels == label].T
        plot.scatter(x, y, size=16, marker=marker, color=class_colour(label), line_color=INK)
    plot.grid.visible = False

    choice = Select(title="activation", options=list(signs), value=LABELS["cone"])
    choice.stylesheets = ["select, option { color: #222; background-color: white; }"]
    sliders = [Slider(title=t, value=v, start=-4, end=4, step=0.1) for t, v in _START.items()]
    for slider in sliders:
        slider.stylesheets = [_HANDLES]
    score = Div()
    known = {"points": data.points.tolist(), "labels": data.labels.tolist(), "pixels": _PIXELS}
    models = {"sliders": sliders, "choice": choice, "plane": plane, "score": score}
    update = CustomJS(args={"signs": signs} | known | models, code=_UPDATE)
    for control in (choice, *sliders):
        control.js_on_change("value", update)
    for part in (choice, *sliders, score):
        part.sizing_mode = "stretch_width"
    plot.js_on_change("inner_width", update)  # draws the first state, once the plot has a size
    return column(choice, *sliders, score, plot, sizing_mode="stretch_width")


def draw_still(still: Figure) -> None:
    *weight, bias = _SOLUTION
    layer, data = nn.Linear(2, 1), xor()
    layer.load_state_dict({"weight": torch.tensor([weight]), "bias": torch.tensor([bias])})
    for ax, name in zip(still.subplots(1, 2), ("cone", "relu"), strict=True):
        skeleton = hs.skelex(nn.Sequential(layer, hs.activation(name)), data.box)
        plot_decision(hs.boundex(skeleton), ax, data=data).set_title(LABELS[name])
