"""What `Results.plot` draws."""

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from scipy import stats

from hyperstrip.plotting.style import INK, PURPLE, colour, fonts_for


def draw_runs(runs: pd.DataFrame, table: pd.DataFrame, ax: Axes | None) -> Axes:
    """A row of dots for each row of the table."""
    ax = ax or plt.subplots(figsize=(6.4, 1.3 + 0.35 * len(table)), layout="constrained")[1]
    levels = list(table.index.names)
    groups, labels = runs.groupby(levels), []
    shown = [name for name in levels[:-1] if runs[name].nunique() > 1]
    for place, (key, row) in enumerate(table.iterrows()):
        own, settings = groups.get_group(key), dict(zip(levels, key, strict=True))
        tint = colour(settings["activation"], otherwise=PURPLE)
        for status, marker in (("finished", "o"), ("diverged", "x")):
            scores = own.loc[own["status"] == status, "test_accuracy"]
            heights = place - 0.05 - 0.07 * scores.groupby(scores).cumcount()  # ties stack up
            ax.scatter(
                scores, heights.clip(lower=place - 0.6), color=tint, marker=marker, alpha=0.7
            )
        reach = stats.t.ppf(0.975, row["runs"] - 1) * row["std"] / np.sqrt(row["runs"])
        ax.errorbar(row["mean"], place + 0.2, xerr=reach, color=INK, marker="|", linewidth=1.2)
        parts = [settings["activation"], *(f"{name} {settings[name]}" for name in shown)]
        labels.append(", ".join(parts) + " (book)" * (row.get("from") == "book"))
    ax.set_yticks(range(len(table)), labels, fontfamily=fonts_for("".join(labels))[0])
    ax.set(ylim=(len(table) - 0.4, -0.7), xlabel="test accuracy, with the mean's 95% interval")
    ax.grid(axis="x", alpha=0.4)
    return ax
