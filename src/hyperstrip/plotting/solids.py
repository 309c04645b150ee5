"""Solids and surfaces on matplotlib's 3-D axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.colors import to_rgb
from mpl_toolkits.mplot3d import Axes3D
from mpl_toolkits.mplot3d.art3d import Poly3DCollection

from hyperstrip.errors import HyperstripError
from hyperstrip.plotting.maps import draw_data
from hyperstrip.plotting.style import INK, SWATCH, add_key, class_colour, legend, write
from hyperstrip.support.arrays import Floats, Ints

_LIGHT = np.array([0.2, -0.6, 0.775])
_MANY_FACES = 20_000  # with more, files hold a raster of them


def axes(ax: Any) -> Any:
    """The user's axes, or those of a new figure."""
    if ax is not None and not isinstance(ax, Axes3D):
        raise HyperstripError('ax must be 3-D, as from plt.figure().add_subplot(projection="3d")')
    return ax or plt.figure(layout="constrained").add_subplot(projection="3d")


def frame(ax: Any, box: Any, features: Sequence[str] | None) -> Any:
    """Fit the axes to the box: to scale, unless its sides are features or far from equal."""
    ax.set(xlim=box[0], ylim=box[1], zlim=box[2])
    sides = np.ptp(box, axis=1)
    ax.set_box_aspect((1, 1, 1) if features or sides.max() > 3 * sides.min() else sides, zoom=0.85)
    ax.locator_params(nbins=3)
    for axis, name in zip((ax.xaxis, ax.yaxis, ax.zaxis), features or "xyz", strict=True):
        write(axis.label, name)
    legend(ax)
    return ax


def draw_walls(ax: Any, faces: Sequence[Floats]) -> None:
    """The faces of cells on a box's walls. Each wall has its own tint."""
    tints = np.take(
        ["#BFD7EA", "#E3EEF7", "#FFFFFF"], [np.ptp(face, axis=0).argmin() for face in faces]
    )
    pen = {"edgecolors": INK, "linewidths": min(0.8, 16 / np.sqrt(len(faces)))}
    ax.add_collection3d(
        Poly3DCollection(faces, facecolors=tints, rasterized=len(faces) > _MANY_FACES, **pen)
    )


def shaded(triangles: Floats, colours: Any, box: Any) -> Floats:
    """The colours of these (n, 3, 3) triangles, lit alike from both sides."""
    normals = np.cross(*(np.diff(triangles, axis=1) / np.ptp(box, axis=1)).swapaxes(0, 1))
    lengths = np.maximum(np.linalg.norm(normals, axis=1), np.finfo(float).tiny)
    return colours * (0.55 + 0.45 * abs(normals @ _LIGHT) / lengths)[:, None].clip(0, 1)


def draw_surface(
    ax: Any,
    triangles: Floats,
    sides: Ints,
    names: Sequence[str],
    box: Any,
    data: tuple[Floats, Ints],
) -> None:
    """data is points and their classes, or -1 for none."""
    points, labels = data
    for label, marker in draw_data(ax, points, labels, {}, depthshade=False).items():
        if label >= 0:
            add_key(ax, names[label], linestyle="none", **marker)
    if not len(triangles):
        return
    pairs, kind = np.unique(sides @ [len(names), 1], return_inverse=True)
    first = labels.max(initial=-1) + 1  # of the colours that no marker has
    colours = np.array([to_rgb(class_colour(first + index)) for index in range(len(pairs))])
    lit, many = shaded(triangles, colours[kind], box), len(triangles) > _MANY_FACES
    # Without an edge of their own colour, opaque neighbours would show a pale seam.
    look = (
        {"alpha": 0.3, "linewidths": 0} if len(points) else {"edgecolors": lit, "linewidths": 0.3}
    )
    ax.add_collection3d(Poly3DCollection(triangles, facecolors=lit, rasterized=many, **look))
    for pair, colour in zip(pairs, colours, strict=True):
        low, high = divmod(pair, len(names))
        add_key(
            ax, f"{names[low]} | {names[high]}", color=colour, alpha=look.get("alpha"), **SWATCH
        )
