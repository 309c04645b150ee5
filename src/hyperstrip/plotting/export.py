"""A decision map as a file."""

import io
import json
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from hyperstrip import parsing
from hyperstrip.files import write_atomically
from hyperstrip.geometry.decision import Decision
from hyperstrip.geometry.tessellation import Tessellation
from hyperstrip.plotting.maps import add_class_legend, plot_decision
from hyperstrip.plotting.style import STYLE


def file_format(path: Path) -> str:
    return parsing.choice(path.suffix[1:], "file ending", ("svg", "png", "geojson"))


def save_map(
    path: Path,
    decision: Decision,
    tiles: Tessellation | None,
    names: Sequence[str] | None,
    axis_labels: Sequence[str],
) -> None:
    """Write the format that the ending names. A failure leaves an existing file as it was."""
    if (kind := file_format(path)) == "geojson":
        write_atomically(path, json.dumps(decision.to_geojson(names), ensure_ascii=False).encode())
        return
    buffer = io.BytesIO()
    with matplotlib.rc_context(STYLE | {"svg.fonttype": "none", "path.simplify": False}):
        figure = Figure(figsize=(7.5, 6))
        ax = plot_decision(decision, figure.subplots(), tiles=tiles)
        ax.set(xlabel=axis_labels[0], ylabel=axis_labels[1])
        add_class_legend(ax, decision, names)
        figure.savefig(buffer, format=kind, dpi=200, bbox_inches="tight")
    write_atomically(path, buffer.getvalue())
