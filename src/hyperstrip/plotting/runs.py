"""What `Results.plot` draws."""

import itertools
import textwrap

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from scipy import stats

from hyperstrip.errors import HyperstripError
from hyperstrip.plotting.style import INK, LOOKS, WIDTH

#: For activations that have no colour in the book. From Paul Tol's muted palette.
_OTHER_COLOURS = ("#882255", "#999933", "#332288", "#CC6677", "#44AA99", "#AA4499", "#DDCC77")
_MOST_PANELS = 60


def draw_panels(runs: pd.DataFrame, settings: list[str], curves: bool, ax: Axes | None) -> Axes:
    """A panel for each combination of the settings that vary, unless all must share `ax`."""
    others = [name for name in runs["activation"].unique() if name not in LOOKS]
    colours = dict(zip(others, itertools.cycle(_OTHER_COLOURS)))
    colours |= {name: look[0] for name, look in LOOKS.items()}
    varying = [name for name in settings if runs[name].nunique() > 1]
    runs = runs.sort_values(varying, kind="stable")
    titles = runs.apply(lambda run: ", ".join(f"{name} {run[name]}" for name in varying), axis=1)
    labels = runs["activation"] + (", " + titles if ax and varying else "")
    if "from" in runs:
        theirs = runs["from"].eq("book").groupby(labels).transform("all")
        labels = labels.mask(theirs, labels + " (book)")
    runs = runs.assign(label=labels, colour=runs["activation"].map(colours))
    order, draw = list(labels.unique()), _draw_curves if curves else _draw_dots
    if ax:
        draw(runs, order, ax)
        return ax

    if (count := titles.nunique()) > _MOST_PANELS:
        raise HyperstripError(
            f"these runs have {count} combinations of settings, and a plot holds {_MOST_PANELS}"
        )
    columns = min(count, 2 if count == 4 else 3)
    rows = -(-count // columns)
    height = 2.6 if curves else 0.9 + 0.35 * len(order)
    size = max(WIDTH, 1.5 + 2.6 * columns), 0.4 + rows * height
    figure = plt.figure(figsize=size, layout="constrained")
    axes = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for panel, (title, group) in zip(axes, runs.groupby(titles, sort=False), strict=False):
        draw(group, order, panel)
        panel.set_title(textwrap.fill(title, 30), size=10, parse_math=False)
        panel.tick_params(labelbottom=True)
        if not panel.get_subplotspec().is_first_col():
            panel.set_ylabel("")
    for panel in axes[count:]:
        panel.remove()
    return axes[0]


def _draw_dots(runs: pd.DataFrame, order: list[str], ax: Axes) -> None:
    """A row of dots for each label, over their mean and its interval."""
    for label, group in runs.groupby("label"):
        place, look = order.index(label), {"color": group["colour"].iloc[0], "alpha": 0.7}
        for status, marker in (("finished", "o"), ("diverged", "x")):
            scores = group.loc[group["status"] == status, "test_accuracy"]
            heights = place - 0.05 - 0.07 * scores.groupby(scores).cumcount()  # ties stack up
            ax.scatter(scores, heights.clip(lower=place - 0.6), marker=marker, **look)
        scores = group["test_accuracy"]
        reach = stats.t.ppf(0.975, len(scores) - 1) * scores.std() / np.sqrt(len(scores))
        ax.errorbar(scores.mean(), place + 0.2, xerr=reach, color=INK, marker="|", linewidth=1.2)
    ax.set_yticks(range(len(order)), order, parse_math=False)
    ax.set(ylim=(len(order) - 0.4, -0.7), xlabel="test accuracy")
    ax.locator_params("x", nbins=5)
    ax.grid(axis="x", alpha=0.4)


def _draw_curves(runs: pd.DataFrame, order: list[str], ax: Axes) -> None:
    """A run that diverged keeps the accuracy at which it stopped, as in the tables."""
    lines, dashes = {}, {tint: itertools.cycle(["-", "--", ":", "-."]) for tint in runs["colour"]}
    for label, group in runs.groupby("label", sort=False):
        curves, tint = pd.DataFrame(list(group["curve"])).ffill(axis=1), group["colour"].iloc[0]
        epochs, marker = curves.columns + 1, "o" if curves.shape[1] == 1 else ""
        look = {"color": tint, "linestyle": next(dashes[tint]), "marker": marker}
        (lines[label],) = ax.plot(epochs, curves.mean(), **look)
        ax.fill_between(epochs, curves.min(), curves.max(), color=tint, alpha=0.18, linewidth=0)
    key = ax.legend(lines.values(), ["label"] * len(lines), fontsize=9, loc="lower right")
    for text, label in zip(key.get_texts(), lines, strict=True):
        text.set(text=label, parse_math=False)
    ax.set(xlabel="epoch", ylabel="test accuracy")
    ax.grid(axis="y", alpha=0.4)
