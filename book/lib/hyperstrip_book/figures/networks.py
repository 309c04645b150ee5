"""Figures of small networks: neurons, skeletons and decisions."""

from collections.abc import Iterable
from typing import Any

import matplotlib
import numpy as np
import shapely
import torch
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgb
from mpl_toolkits.mplot3d.art3d import Poly3DCollection

from hyperstrip.geometry.boundex.decision import Decision
from hyperstrip.geometry.skelex.linear_regions import Tessellation, pixels, plot_tiles
from hyperstrip.geometry.skelex.skeleton import Skeleton
from hyperstrip.plotting import solids
from hyperstrip.plotting.maps import (
    CLASSES,
    CREASES,
    draw_data,
    draw_lines,
    draw_segments,
    frame,
    gradient_colours,
)
from hyperstrip.plotting.style import (
    BLUE,
    INK,
    VERMILION,
    class_colour,
    pale_colour,
)
from hyperstrip.reference import NeuronSkeleton
from hyperstrip.support.arrays import Floats, Ints
from hyperstrip_book.figures.layout import panels
from hyperstrip_book.toy import ToyData

_MOST_POINTS = 700
# No class of the book's toy data is green.
_GREENS = ListedColormap(matplotlib.colormaps["Greens"](np.linspace(0, 0.85, 256)))


def plot_decision(
    decision: Decision,
    ax: Axes | None = None,
    *,
    tiles: Tessellation | None = None,
    data: ToyData | None = None,
) -> Axes:
    """`decision.plot` as one of several panels: with no key, and with any tiles' edges and data."""
    ax = decision.plot(ax=ax or plt.gca())
    ax.get_legend().remove()  # type: ignore[union-attr]
    for key in [line for line in ax.lines if line.get_gid() == "class"]:
        key.remove()
    if tiles is not None:
        draw_segments(ax, tiles.edges, alpha=0.45, zorder=CREASES)
    if data is not None:
        plot_data(data, ax)
    frame(ax, decision.box)
    return ax


@torch.no_grad()
def plot_sampled_decision(model: torch.nn.Module, data: ToyData, ax: Axes) -> None:
    """The sign of one logit on a grid, for a smooth model, which has no exact skeleton."""
    x, y = np.meshgrid(*(np.linspace(*side, 201) for side in data.box))
    logits = model(torch.tensor(np.stack([x, y], -1)))[..., 0].numpy()
    ax.contourf(
        x, y, logits, [-np.inf, 0, np.inf], colors=[pale_colour(0), pale_colour(1)], zorder=CLASSES
    )
    ax.contour(x, y, logits, [0], colors=INK, linewidths=1.2)
    plot_data(data, ax)


def plot_data(data: ToyData, ax: Axes) -> None:
    """Training points, thinned evenly where there are too many to see."""
    step = -(-len(data.points) // _MOST_POINTS)
    few = {"s": 70, "linewidths": 1, "zorder": 3}
    many = {"s": 5, "linewidths": 0.15, "zorder": CREASES}
    look = few if len(data.points) < 20 else many
    draw_data(ax, data.points[::step], data.labels[::step], {}, **look)
    frame(ax, data.box)


_HAIR = 1e-9  # of the box's size: far above rounding, far below anything visible


def _hair(decision: Decision) -> float:
    return _HAIR * float(np.ptp(decision.box, axis=1).max())


def crossed_tiles(tiles: Tessellation, decision: Decision) -> Any:
    """A mask of the tiles through whose inside the boundary runs."""
    inner = shapely.buffer(tiles.polygons, -_hair(decision), join_style="mitre")
    return shapely.intersects(decision.boundary, inner)


def plot_extraction(data: ToyData, skeleton: Skeleton, decision: Decision) -> None:
    """The data, each membership function, the decision polygons and the crossed tiles."""
    rows = (skeleton.outputs + 4) // 2
    axes = panels(rows, 2, 2.6 * rows)
    plot_data(data, axes[0])
    axes[0].set_title("data")
    reach = abs(skeleton.mesh.values[:, : skeleton.outputs]).max()
    for output, name in enumerate(data.names):
        tiles, ax = skeleton.linear_regions(output), axes[1 + output]
        shades = {"cmap": _GREENS, "vmin": -reach, "vmax": reach, "origin": "lower"}
        image = ax.imshow(pixels(tiles), extent=np.ravel(data.box), **shades)
        draw_segments(ax, tiles.edges, linewidth=0.3)
        frame(ax, data.box)
        ax.set_title(f"membership: {name}")
        axes[0].fill([], [], color=pale_colour(output), label=name)
    ax.figure.colorbar(image, ax=axes, label="membership", shrink=0.6)
    plot_decision(decision, axes[1 + skeleton.outputs]).set_title("decision polygons")

    plot_crossed(skeleton, decision, axes[2 + skeleton.outputs]).set_title("crossed tiles")
    for ax in axes[1::2]:
        ax.set_ylabel("")
    for ax in axes[: skeleton.outputs + 1]:
        ax.set_xlabel("")
    for spare in axes[3 + skeleton.outputs :]:
        spare.set_axis_off()


def plot_crossed(skeleton: Skeleton, decision: Decision, ax: Axes) -> Axes:
    """The tiles that the boundary crosses are dark, and the edges that it crosses white."""
    tiles = skeleton.linear_regions()
    plot_tiles(tiles, ax, np.where(crossed_tiles(tiles, decision), "#8F8F8F", "#EFEFEF"))
    edges = shapely.get_parts(shapely.line_merge(shapely.multilinestrings(tiles.edges)))
    cut = shapely.dwithin(decision.boundary, edges, _hair(decision))
    draw_lines(ax, edges[cut], color="white", linewidth=0.8)
    draw_lines(ax, decision.boundary, linewidth=1.6)
    return ax


_SIGNS = {1: ("positive", VERMILION, "^"), 0: ("zero", "white", "o"), -1: ("negative", BLUE, "v")}


def plot_skeleton(skeleton: NeuronSkeleton, ax: Axes, signs: bool = False) -> None:
    """A skeleton from above. With `signs`, each vertex shows the sign of the function there."""
    skeleton.plot(ax=ax)
    points, values = skeleton.vertices()
    for sign, (label, color, marker) in _SIGNS.items() if signs else ():
        x, y = points[np.sign(values.round(8)) == sign].T
        (dots,) = ax.plot(x, y, marker, color=color, markeredgecolor=INK, label=label)
        dots.set(clip_on=False, in_layout=False)


def plot_surface(skeleton: NeuronSkeleton, ax: Any) -> None:
    """A skeleton's function on 3-D axes. Its tiles must have no holes."""
    rings = (shapely.get_coordinates(polygon.exterior) for polygon in skeleton.polygons)
    faces = [
        np.column_stack([ring, ring @ affine[:2] + affine[2]])
        for ring, affine in zip(rings, skeleton.affine, strict=True)
    ]
    colours = gradient_colours(skeleton.affine[:, :2])
    ax.add_collection3d(Poly3DCollection(faces, facecolors=colours, edgecolors=INK, linewidths=0.7))
    ax.auto_scale_xyz(*np.vstack(faces).T)
    ax.set(xlabel="$x_1$", ylabel="$x_2$", zlabel="$f$")
    ax.set_box_aspect(None, zoom=0.85)
    ax.locator_params(nbins=3)
    ax.tick_params(pad=0)


def draw_strip(
    ax: Axes, weight: Any, bias: float, color: str = VERMILION, levels: Iterable[int] = (0, 1, 2)
) -> None:
    """A Cone neuron's edges, z = 0 and z = 2, dashed, and its peak, z = 1, dotted."""
    weight = np.asarray(weight)
    for level in levels:
        linestyle, label = (":", "peak") if level == 1 else ("--", "edge")
        point = (level - float(bias)) * weight / (weight @ weight)
        ends = tuple(point), tuple(point + [-weight[1], weight[0]])
        ax.axline(*ends, color=color, linestyle=linestyle, linewidth=1.5, label=f"strip's {label}")


def plot_shape(vertices: Floats, triangles: Ints, ax: Any) -> Any:
    """A mesh in [-1, 1]^3, with no axes around it."""
    cube, corners = ((-1, 1),) * 3, vertices[triangles]
    lit = solids.shaded(corners, np.array(to_rgb(class_colour(0))), cube)
    ax.add_collection3d(Poly3DCollection(corners, facecolors=lit, edgecolors=lit, linewidths=0.3))
    ax.set(xlim=(-1, 1), ylim=(-1, 1), zlim=(-1, 1))
    ax.set_box_aspect((1, 1, 1), zoom=1.75)
    ax.set_axis_off()
    return ax
