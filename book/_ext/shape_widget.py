"""The exact surface of the book's ring, which the reader can turn. See _static/turning.js."""

import json
from functools import cache

from matplotlib.figure import Figure

import hyperstrip as hs
from hyperstrip_book import figures, store, toy, trained

STILL = "The exact surface of a network that has learned a ring, from above and from the side."


@cache
def _surface() -> hs.Surface:
    ring = toy.torus()
    (model,) = store.load_first_network(ring, [24, 24], "relu", trained.SHAPE_RECIPE)
    return hs.boundex(model, ring.box)


def html(name: str) -> str:
    surface = _surface()
    mesh = {"vertices": surface.vertices.round(4).tolist(), "triangles": surface.triangles.tolist()}
    return (
        f'<div class="widget" id="{name}"><canvas width="900" height="760" tabindex="0" role="img" '
        'aria-label="The exact surface of the ring. The arrow keys turn it."></canvas>'
        "<p>The exact surface. Drag it sideways, or use the arrow keys, to turn it.</p></div>"
        f'<script>turnable(document.querySelector("#{name} canvas"), {json.dumps(mesh)})</script>'
    )


def draw_still(still: Figure) -> None:
    surface = _surface()
    still.set_figheight(2.8)
    for ax, height in zip(
        still.subplots(1, 2, subplot_kw={"projection": "3d"}), (65, 15), strict=True
    ):
        figures.plot_shape(surface.vertices, surface.triangles, ax).view_init(elev=height)
