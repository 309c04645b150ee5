"""The book's style and panels."""

from typing import Any

from matplotlib import pyplot as plt

from hyperstrip.activations import LABELS
from hyperstrip.plotting.style import GREY, LOOKS, STYLE, WIDTH


def use_style() -> None:
    plt.rcParams.update(STYLE)


def look(activation: str) -> dict[str, Any]:
    """The arguments with which `plot` draws an activation's line, the same everywhere."""
    color, linestyle = LOOKS.get(activation, (GREY, "-"))
    width = 3.5 if activation == "relu" else 1.8  # the others often lie on top of it
    return {"color": color, "linestyle": linestyle, "linewidth": width, "label": LABELS[activation]}


def panels(rows: int = 1, columns: int = 1, height: float = 3.6, **options: Any) -> Any:
    """The axes of a new figure of the book's width, as a flat array."""
    _, axes = plt.subplots(rows, columns, figsize=(WIDTH, height), squeeze=False, **options)
    return axes.ravel()


def finish(columns: int = 4) -> None:
    """Show the current figure, under one legend for all of its panels."""
    figure = plt.gcf()
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
        if ax.get_subplotspec() and len(ax.get_shared_y_axes().get_siblings(ax)) > 1:
            ax.label_outer()
    if entries:
        figure.legend([*entries.values()], entries, loc="outside upper center", ncols=columns)
    plt.show()
