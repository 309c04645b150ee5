"""Pictures as files, and as what Jupyter shows. A failure leaves an existing file as it was."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import pyplot as plt
from matplotlib.figure import Figure

from hyperstrip.plotting.maps import CREASES, draw_segments
from hyperstrip.plotting.style import STYLE
from hyperstrip.support.arrays import Floats
from hyperstrip.support.files import write_atomically

#: Draws on the axes that it is given as `ax`, and returns them.
Plot = Callable[..., Any]


def save_map(path: Path, kind: str, plot: Plot, creases: Floats | None, solid: bool) -> None:
    buffer = io.BytesIO()
    settings: dict[Any, Any] = STYLE | {"svg.fonttype": "none", "path.simplify": False}
    settings["pdf.fonttype"] = 42  # publishers refuse the default, Type 3
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        # An SVG's text is drawn by its viewer, with the viewer's fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(7.5, 6))
        ax = plot(ax=figure.add_subplot(projection="3d" if solid else None))
        if creases is not None:
            draw_segments(ax, creases, alpha=0.45, zorder=CREASES, rasterized=False)
        figure.savefig(buffer, format=kind, dpi=200, bbox_inches="tight")
    write_atomically(path, buffer.getvalue())


def save_runs(path: Path, kind: str, plot: Plot) -> None:
    plt.switch_backend("agg")
    buffer, figure = io.BytesIO(), plot().figure
    plt.close(figure)
    figure.savefig(buffer, format=kind, dpi=min(200, 30_000 / figure.get_figheight()))
    write_atomically(path, buffer.getvalue())


def preview(plot: Plot, solid: bool = False) -> bytes:
    """A PNG, made without pyplot, which would show it a second time."""
    buffer, figure = io.BytesIO(), Figure(figsize=(6, 4.2), layout="constrained")
    plot(ax=figure.add_subplot(projection="3d" if solid else None))
    figure.savefig(buffer, format="png", dpi=100, bbox_inches="tight", facecolor="white")
    return buffer.getvalue()
