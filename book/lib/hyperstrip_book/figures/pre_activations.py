"""Where a trained layer's inputs fall, under the curve of its activation."""

from collections.abc import Mapping

import numpy as np
import torch
from matplotlib.axes import Axes

from hyperstrip.activations import LABELS, activation
from hyperstrip.plotting.style import GREY, HALO, colour
from hyperstrip_book.chapter.gaps import NOT_TESTED
from hyperstrip_book.figures.layout import finish, panels
from hyperstrip_book.pre_activations import TRAININGS, Histogram
from hyperstrip_book.trained import ACTIVATIONS

#: A column of panels shows at least all but this share of each network's inputs, at either end.
_CUT_OFF = 0.005


def plot_pre_activations(histograms: Mapping[tuple[str, str], Histogram | None]) -> None:
    """A figure with a row for each activation, and a column for each way of training."""
    layout = {"sharex": "col", "gridspec_kw": {"wspace": 0.1}}
    axes = panels(len(ACTIVATIONS), len(TRAININGS), 5.8, **layout).reshape(len(ACTIVATIONS), -1)
    for column, title in zip(axes.T, TRAININGS, strict=True):
        found = [histograms[name, title] for name in ACTIVATIONS]
        reach = max([3, *(_reach(histogram) for histogram in found if histogram)])
        for ax, name, histogram in zip(column, ACTIVATIONS, found, strict=True):
            _plot_one(ax, name, histogram, reach)
        column[0].annotate(title, (0.5, 1.25), xycoords="axes fraction", ha="center", weight="bold")
        column[-1].set_xlabel("a neuron's input")
    finish()


def _reach(histogram: Histogram) -> float:
    shares = np.cumsum(histogram.counts) / histogram.counts.sum()
    return abs(histogram.edges[np.searchsorted(shares, [_CUT_OFF, 1 - _CUT_OFF])]).max()


def _plot_one(ax: Axes, name: str, histogram: Histogram | None, reach: float) -> None:
    """The curve has the panel's upper half, and the histogram its lower half."""
    z = torch.linspace(-reach, reach, 1001)
    curve = activation(name)(z)
    ax.plot(z, 1.15 + (curve - curve.min()) / (curve.max() - curve.min()), color=colour(name))
    ax.set(xlim=(-reach, reach), ylim=(0, 2.2), yticks=[])
    ax.spines["left"].set_visible(False)
    label = "linear" if name == "identity" else LABELS[name]
    accuracy = f"accuracy {histogram.record.accuracy:.1%}" if histogram else NOT_TESTED
    ax.set_title(f"{label}: {accuracy}", loc="left")
    if not histogram:
        return
    heights = histogram.counts / histogram.counts.max()
    ax.stairs(heights, histogram.edges, fill=True, color=colour(name), alpha=0.4, linewidth=0)
    if name in ("relu", "cone"):
        bend = int(name == "cone")
        ax.axvline(bend, color=GREY, linewidth=0.8, linestyle="--")
        below = histogram.share_below(bend)
        note = f"{1 - below:.0%} pass\nthe peak" if bend else f"{below:.0%} are\ncut off"
        x, side = (0.99, "right") if bend else (0.01, "left")
        ax.text(x, 0.2, note, ha=side, transform=ax.transAxes, path_effects=HALO)
