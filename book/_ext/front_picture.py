"""The front page's picture: what a cone is, and what a skeleton is."""

import torch
from matplotlib.figure import Figure
from torch import nn

import hyperstrip as hs
from hyperstrip_book import figures, store, toy, trained

STILL = (
    "Three squares. A ReLU neuron is positive on one side of a line, and a Cone neuron in a strip. "
    "The skeleton of a trained network is a web of straight creases, over a spiral of two classes."
)


def draw_still(still: Figure) -> None:
    still.set_size_inches(6.4, 2.6)
    still.set_layout_engine("compressed", h_pad=0.1)
    *neurons, last = axes = still.subplots(1, 3)
    layer = nn.Linear(2, 1)
    layer.load_state_dict({"weight": torch.tensor([[1.0, 2.0]]), "bias": torch.tensor([1.0])})
    for ax, name in zip(neurons, ("ReLU", "Cone"), strict=True):
        decision = hs.boundex(nn.Sequential(layer, hs.activation(name)), ((-2, 2), (-2, 2)))
        figures.plot_decision(decision, ax).set_title(f"one {name}", size=15)
        places = {"ReLU": [(0.4, 0.7), (-0.8, -1.3)], "Cone": [(0, 0), (-0.8, -1.3), (0.8, 1.3)]}
        for (x, y), word in zip(places[name], ("positive", "not", "not"), strict=False):
            ax.text(x, y, word, size=13, ha="center", va="center", rotation=-26.6)

    (model,) = store.load_first_network(toy.spiral(), [10, 10], "relu", trained.SKELEX_RECIPE)
    skeleton = hs.skelex(model, ((-1, 1), (-1, 1)))
    figures.plot_decision(hs.boundex(skeleton), last, tiles=skeleton.cells)
    last.set_title("a skeleton", size=15)
    for ax in axes:
        ax.set(xticks=[], yticks=[], xlabel="", ylabel="")
