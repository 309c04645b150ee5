"""Benchmark runs: their curves, their seeds, and the differences between them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from hyperstrip.activations import BENCHMARKED, LABELS
from hyperstrip.experiments.spec import WIDTHS
from hyperstrip.plotting.style import GREY, INK, PURPLE, colour
from hyperstrip_book.declared import FEATURES, GAINS
from hyperstrip_book.figures import look, panels
from hyperstrip_book.tables import row_names

_AXIS_LABELS = {
    "test_accuracy": "test accuracy",
    "train_loss": "training loss",
    "above_1": "share above the peak",
}


def plot_curves(runs: pd.DataFrame, ax: Axes, y: str = "test_accuracy", x: str = "epoch") -> None:
    """For each activation, the mean over seeds, in a band from the worst seed to the best."""
    for name, rows in runs.groupby("activation", sort=False):
        spread = rows.groupby(x)[y].agg(["mean", "min", "max"])
        ax.plot(spread["mean"], **look(name))
        band = spread.index, spread["min"], spread["max"]
        ax.fill_between(*band, color=colour(name), alpha=0.18, linewidth=0)
    ax.set(xlabel=x.replace("_", " "), ylabel=_AXIS_LABELS.get(y, y.replace("_", " ")))
    ax.grid(axis="y")


def plot_seeds(results: pd.DataFrame, ax: Axes, paper: pd.DataFrame | None = None) -> None:
    """Every run's result as a dot, by width and activation, and the paper's means as bars."""
    widths = sorted(set(results["width"])) or list(WIDTHS)
    layout = {
        "x": "width",
        "hue": "activation",
        "order": widths,
        "hue_order": BENCHMARKED,
        "palette": {name: colour(name) for name in BENCHMARKED},
        "dodge": True,
        "jitter": False,
        "legend": False,
        "ax": ax,
    }
    if len(results):
        sns.stripplot(results, y="test_accuracy", size=6, alpha=0.7, **layout)
    for name in BENCHMARKED:
        ax.scatter([], [], color=colour(name), label=LABELS[name])
    if paper is not None:
        sns.stripplot(paper.reset_index(), y="mean", marker="_", size=16, linewidth=2, **layout)
        ax.scatter([], [], s=150, color=INK, marker="_", label="paper's mean")
    ax.set(xlabel="width of the dense layer", ylabel=_AXIS_LABELS["test_accuracy"])
    ax.grid(axis="y")


def plot_rows(results: pd.DataFrame, ax: Axes, order: list[str]) -> None:
    """Every run's result as a dot, in one row for each value of the column `label`."""
    palette = {name: colour(name) for name in results["activation"]}
    dots = {"x": "test_accuracy", "y": "label", "hue": "activation", "size": 5, "alpha": 0.7}
    if len(results):
        sns.stripplot(
            results, **dots, order=order, palette=palette, jitter=False, legend=False, ax=ax
        )
    ax.set(xlabel=_AXIS_LABELS["test_accuracy"], ylabel="")
    ax.grid(axis="both")
    ax.locator_params("x", nbins=4)


def plot_gains(results: pd.DataFrame, y: str, label: str) -> None:
    """A panel for each optimizer and kind of features."""
    axes = panels(2, 2, 4.8, sharex=True, sharey="row").reshape(2, 2)
    for row, (kind, scale) in zip(axes, FEATURES.items(), strict=True):
        for ax, (optimizer, name) in zip(row, {"adam": "Adam", "sgd": "SGD"}.items(), strict=True):
            own = (results["feature_scale"] == scale) & (results["optimizer"] == optimizer)
            plot_curves(results[own], ax, y, "gain")
            ax.set(title=f"{name}, {kind} features", xscale="log", ylabel=label)
            ax.set_xticks(GAINS, [f"{gain:g}" for gain in GAINS])
            ax.minorticks_off()


def plot_differences(sources: Mapping[str, pd.DataFrame], ax: Axes) -> None:
    """The intervals of `compare`, in points of accuracy, for up to three sources."""
    looks = iter([(INK, "o"), (PURPLE, "s")])
    for place, (label, rows) in enumerate(sources.items()):
        color, marker = (GREY, "D") if label == "paper" else next(looks)
        y = np.arange(len(rows)) + 0.25 * (place - (len(sources) - 1) / 2)
        ax.hlines(y, 100 * rows["low"], 100 * rows["high"], color, linewidth=1.5)
        ax.scatter(100 * rows["difference"], y, color=color, marker=marker, label=label, zorder=3)
        ax.set_yticks(range(len(rows)), row_names(rows))
        ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.set_xlabel("points of test accuracy above ReLU")
    ax.grid(axis="x")
