"""One look for every figure, safe for colour-blind readers; and users' names as plain text."""

import textwrap
import unicodedata
from typing import Any

import matplotlib
import numpy as np
import shapely
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, to_rgb, to_rgba
from matplotlib.lines import Line2D
from matplotlib.text import Text

from hyperstrip.errors import HyperstripError
from hyperstrip.support.arrays import Floats

# Okabe and Ito's palette.
BLUE, SKY, VERMILION, GREEN = "#0072B2", "#56B4E9", "#D55E00", "#009E73"
ORANGE, PURPLE, YELLOW = "#E69F00", "#CC79A7", "#F0E442"
INK, GREY = "#222222", "#777777"

#: Each activation's colour and line.
LOOKS = {
    "relu": (BLUE, "-"),
    "leaky-relu": (SKY, "--"),
    "cone": (VERMILION, "-"),
    "parabolic-cone": (GREEN, "-."),
    "identity": (INK, ":"),
    "sigmoid": (PURPLE, "--"),
    "tanh": (ORANGE, ":"),
    "abs": (GREY, "-"),
}
_CLASSES = (SKY, ORANGE, PURPLE, GREEN, YELLOW, BLUE, VERMILION, GREY)

WIDTH = 6.4
#: The background is opaque, so that a figure also reads on a dark page.
STYLE: dict[Any, Any] = {
    "figure.figsize": (WIDTH, 3.6),
    "figure.dpi": 130,
    "figure.facecolor": "white",
    "figure.constrained_layout.use": True,
    "font.size": 11,
    "axes.titlesize": 11,
    "xtick.labelsize": 10,
    "ytick.labelsize": 10,
    "legend.fontsize": 10,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#E4E4E4",
    "lines.linewidth": 2,
    "agg.path.chunksize": 20_000,  # a skeleton is drawn as one long path
}


def colour(activation: str) -> str:
    return LOOKS.get(activation, (GREY,))[0]


def class_colour(label: int) -> Any:
    if label < len(_CLASSES):
        return _CLASSES[label]
    return matplotlib.colormaps["turbo"](label * 0.618 % 1)


HALO: list[Any] = [patheffects.withStroke(linewidth=2, foreground="white")]
LONGEST_LEGEND, _LONGEST_NAME, _LEGEND_ROWS = 23, 40, 12
_REMARK_WIDTH = 24  # letters


def _printable(text: str) -> str:
    """A control character would spoil an SVG."""
    return "".join(
        " " if unicodedata.category(c) == "Cc" or c in "\ufffe\uffff" else c for c in text
    )


def _fitted(name: str, whole: bool) -> str:
    """A long name is cut short, or if it must stay `whole`, wrapped."""
    name = _printable(name)
    if whole:
        return textwrap.fill(name, _REMARK_WIDTH)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def write(text: Text, name: str, whole: bool = False) -> None:
    """A user's $ is no formula."""
    text.set(text=_fitted(name, whole), parse_math=False, usetex=False)


#: The pen with which a key shows an area.
SWATCH: dict[str, Any] = {"linewidth": 9, "solid_capstyle": "butt", "markeredgewidth": 0.5}


class _Key(Line2D):
    """An entry of a map's key. It lies on the axes with no points, so ``ax.legend()`` finds it."""

    name = ""


def add_key(ax: Axes, name: str, **style: Any) -> None:
    # In a label, $ would start a formula, and a leading _ would hide the entry.
    text = _fitted(name, whole=style.get("gid") == "remark")
    label = "\N{ZERO WIDTH SPACE}" * name.startswith("_") + text.replace("$", r"\$")
    key = _Key([], [], label=label, **style)
    key.name = name
    key.set_in_layout(False)
    ax.add_line(key)


def add_remark(ax: Axes, text: str) -> None:
    """An entry of the key that has no symbol, unless the text is empty."""
    if text:
        add_key(ax, text, gid="remark", linestyle="none")


def legend(ax: Axes) -> None:
    """A map's key, beside the axes, with any remark and then its classes first."""
    keys = [line for line in ax.lines if isinstance(line, _Key)]
    ranks: dict[Any, int] = {"remark": 0, "class": 1}
    keys = sorted(keys, key=lambda key: ranks.get(key.get_gid(), 2))[: 3 * _LEGEND_ROWS]
    if keys:
        place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
        shown = ax.legend(keys, ["key"] * len(keys), ncols=-(-len(keys) // _LEGEND_ROWS), **place)
        for text, key in zip(shown.get_texts(), keys, strict=True):
            write(text, key.name, whole=key.get_gid() == "remark")


def roomiest(region: Any, name: str, sides: Any, upright: bool = False) -> tuple[Floats, float]:
    """The centre of the largest ellipse of a name's shape in a region, and half of its height.

    The height is a share of the box, whose sides are given.
    """
    length = 0.5 + 0.45 * min(len(name), _LONGEST_NAME)
    stretch = np.multiply(sides, [1, length] if upright else [length, 1])
    radius = shapely.maximum_inscribed_circle(shapely.transform(region, lambda xy: xy / stretch))
    return stretch * radius.coords[0], radius.length


def pale_colour(label: int) -> Any:
    return 0.55 + 0.45 * np.array(to_rgb(class_colour(label)))


def chosen_colours(colors: Any, classes: int) -> dict[int, Any]:
    """A user's colours by class, from a dict of positions, a list or a colour map."""
    try:
        if isinstance(colors, str | Colormap):
            scale = matplotlib.colormaps.get_cmap(colors)
            listed = classes <= scale.N <= 20
            colors = scale(range(scale.N) if listed else np.linspace(0, 1, classes))
        if colors is None or isinstance(colors, dict):
            return {label: to_rgba(colour) for label, colour in (colors or {}).items()}
        if len(colors) < classes:
            raise ValueError(f"the model has {classes} classes, not {len(colors)}")
        return dict(enumerate(map(to_rgba, colors)))
    except (ValueError, TypeError) as error:
        raise HyperstripError(f"colors: {str(error).partition(';')[0]}") from error
