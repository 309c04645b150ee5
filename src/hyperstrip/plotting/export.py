"""Pictures as files, and as what Jupyter shows."""

import io
import json
import warnings
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from hyperstrip.geometry.boundex.decision import Decision
from hyperstrip.geometry.skelex.linear_regions import Tessellation
from hyperstrip.plotting.maps import draw_segments, plot_tiles
from hyperstrip.plotting.style import STYLE
from hyperstrip.support import parsing
from hyperstrip.support.files import write_atomically


def file_format(path: Path) -> str:
    return parsing.choice(path.suffix[1:], "file ending", ("svg", "png", "geojson"))


def save_map(path: Path, decision: Decision, tiles: Tessellation | None) -> None:
    """Write the format that the ending names. A failure leaves an existing file as it was."""
    if (kind := file_format(path)) == "geojson":
        write_atomically(path, json.dumps(decision.to_geojson(), ensure_ascii=False).encode())
        return
    buffer = io.BytesIO()
    settings: dict[Any, Any] = STYLE | {"svg.fonttype": "none", "path.simplify": False}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        # An SVG's text is drawn by its viewer, with the viewer's fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|no installed font")
        figure = Figure(figsize=(7.5, 6))
        ax = decision.plot(ax=figure.subplots())
        if tiles is not None:
            draw_segments(ax, tiles.edges, alpha=0.45, zorder=1.5, rasterized=False)
        figure.savefig(buffer, format=kind, dpi=200, bbox_inches="tight")
    write_atomically(path, buffer.getvalue())


def save_runs(path: Path, kind: str, results: Any, rows: int) -> None:
    buffer, figure = io.BytesIO(), Figure(figsize=(7, 1.3 + 0.35 * rows), layout="constrained")
    results.plot(ax=figure.subplots())
    figure.savefig(buffer, format=kind, dpi=min(200, 30_000 / figure.get_figheight()))
    write_atomically(path, buffer.getvalue())


def preview(result: Any) -> bytes:
    """A PNG, made without pyplot, which would show it a second time."""
    buffer, figure = io.BytesIO(), Figure(figsize=(6, 4.2), layout="constrained")
    if isinstance(result, Tessellation):
        plot_tiles(result, figure.subplots())
    else:
        result.plot(ax=figure.subplots())
    figure.savefig(buffer, format="png", dpi=100, bbox_inches="tight", facecolor="white")
    return buffer.getvalue()
