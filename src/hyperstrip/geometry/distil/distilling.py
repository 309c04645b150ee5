"""A network with a decision's polygons, and about one tile for each edge of their boundary."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import shapely
import torch
from torch import nn

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry.boundex.decision import Decision
from hyperstrip.geometry.boundex.nearest import segments_of
from hyperstrip.geometry.checks import as_scores
from hyperstrip.geometry.distil.circuits import Circuit, Value, module_of
from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.skelex.skeleton import skelex
from hyperstrip.read.frame import spread
from hyperstrip.support import parsing
from hyperstrip.support.arrays import Floats, Mask
from hyperstrip.support.defaults import new_tensors_on_cpu

# Up to this many edges, tiles are quick to count.
_COUNTABLE = 150
# The strip that a cap leaves along an edge: on the unit square, and in spacings of floats.
_THINNEST_STRIP, _THINNEST_IN_FLOATS = 1e-8, 1e4
# How near the boundary the two networks may disagree, likewise.
_BLUR, _BLUR_IN_FLOATS = 1e-9, 64
# A smaller angle is no turn, in radians; and a smaller slope is that of a tie, on the unit square.
_NO_TURN, _NO_SLOPE = 1e-12, 1e-9
_CHECKED_VALUES, _BATCH_VALUES = 2 * 10**8, 2**22

#: From the middles of edges to how fast the gap between the two best classes opens across them.
Slopes = Callable[[Floats], Floats]


def distil(decision: Decision, *, keep_edges: bool = False) -> nn.Module:
    """Build a small float64 network that has the same decision polygons on the box.

    It takes (n, 2) coordinates, has as many outputs as the model, and is made of linear layers,
    minima and maxima. Its values are not the model's; only the winning class is. Its highest output
    wins, whatever ``rule`` made the decision, and with ``levels`` it has outputs for their classes.

    Between two classes it has about one linear region for each straight edge of the boundary, and
    among more, about two. The chapter "The smallest skeleton" has the bounds.
    Its cells grow as the square of the edges, so beyond a few hundred, map it with
    ``boundex(small, box)`` and not with :func:`skelex`.

    :param keep_edges: give each edge the model's own slope, so that the creases which cross the
        boundary are the model's. That tends to cost a few more regions.

    >>> import torch
    >>> import hyperstrip as hs
    >>> from torch import nn
    >>> model = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 1)).requires_grad_(False)
    >>> model[0].weight[:], model[0].bias[:] = torch.eye(2), 0
    >>> model[2].weight[:], model[2].bias[:] = 1, -1
    >>> box = ((-2, 2), (-2, 2))
    >>> small = hs.distil(hs.boundex(hs.skelex(model, box)))
    >>> [len(hs.skelex(own, box).linear_regions()) for own in (model, small)]
    [4, 3]
    """
    if not isinstance(decision, Decision):
        raise HyperstripError(
            "distil is for maps of a plane. It takes the Decision that boundex returns for a box "
            f"of two sides, not a {type(decision).__name__}."
        )
    keeps_edges = parsing.flag(keep_edges, "keep_edges")
    faces = faces_of(decision)
    edges, module = edges_of(faces), None
    plan = _Plan(decision, faces, _model_slopes(decision) if keeps_edges and edges else None)
    with new_tensors_on_cpu():
        if edges <= _COUNTABLE:
            bound = 1.1 * edges + 3 if len(plan.winners) < 3 else 2 * edges + len(faces)
            with suppress(HyperstripError):
                plain = plan.build(caps=False)
                if len(skelex(plain, decision.box, progress=False).linear_regions()) <= bound:
                    module = plain
        module = module or plan.build(caps=True)
        _check(module, decision, faces)
    return module.eval()


# On the unit square, a corner this near to the line between its neighbours is no bend.
_STRAIGHT = 2e-13


@dataclass(frozen=True, eq=False)
class Ring:
    """On the unit square. Edge i starts at corner i, and its face lies on its left."""

    corners: Floats

    @property
    def steps(self) -> Floats:
        return np.roll(self.corners, -1, 0) - self.corners

    @property
    def inner(self) -> Mask:
        """Which edges are the boundary's, and not the box's."""
        return ~((self.steps == 0) & (abs(self.corners) == 1)).any(1)


@dataclass(frozen=True, eq=False)
class Face:
    label: int
    rings: tuple[Ring, ...]  # the shell, and then any holes

    @property
    def edges(self) -> int:
        return sum(int(ring.inner.sum()) for ring in self.rings)

    @property
    def convex(self) -> bool:
        steps = self.rings[0].steps.view(np.complex128)
        return len(self.rings) == 1 and bool(((np.roll(steps, -1) / steps).imag > -_NO_TURN).all())


def edges_of(faces: Iterable[Face]) -> int:
    """The number of straight edges between these faces, which must be all."""
    return sum(face.edges for face in faces) // 2


def to_unit(points: Floats, box: Box) -> Floats:
    unit = (points - box.centre) / box.half
    return np.where(points == box.low, -1, np.where(points == box.high, 1, unit))


def straight_lines(decision: Decision) -> shapely.MultiLineString:
    """The boundary on the unit square, with each run of collinear edges as one."""
    box = Box.of(decision.box)
    lines = shapely.transform(decision.boundary, lambda points: to_unit(points, box))
    tolerance = _STRAIGHT + 2 * (box.spacing / box.half).max()
    return shapely.multilinestrings(shapely.simplify(shapely.get_parts(lines), tolerance))


def faces_of(decision: Decision) -> list[Face]:
    box, faces = Box.of(decision.box), []
    bends = set(shapely.get_coordinates(straight_lines(decision)).view(np.complex128).flat)
    bends |= {1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j}
    for label, polygons in decision.polygons.items():
        for polygon in shapely.get_parts(shapely.orient_polygons(polygons)):
            rings = []
            for ring in shapely.get_rings(polygon):
                points = to_unit(shapely.get_coordinates(ring), box).view(np.complex128).ravel()
                points = points[:-1][np.diff(points) != 0]
                kept = points[[point in bends for point in points]]
                rings.append(Ring(kept.view(np.float64).reshape(-1, 2)))
            if len(rings[0].corners) > 2:
                faces.append(Face(label, tuple(ring for ring in rings if len(ring.corners) > 2)))
    return faces


@dataclass(frozen=True, eq=False)
class _Plan:
    decision: Decision
    faces: Sequence[Face]
    slopes: Slopes | None

    @property
    def winners(self) -> list[int]:
        return sorted({face.label for face in self.faces})

    def build(self, caps: bool) -> nn.Module:
        """Each face has a formula that is positive on it alone.

        Far from its edge a tile can come up again, as a second tile. A cap hides those: it is a
        minimum with a small constant, which leaves a strip along each edge, and one flat tile.
        """
        winners, box = self.winners, Box.of(self.decision.box)
        capped = self._worth_a_cap() if caps else set()
        one_sided = len(winners) == 2 and not caps
        faces = [face for face in self.faces if not one_sided or face.label == winners[1]]
        count = 1 + sum(1 + sum(len(ring.corners) for ring in face.rings) for face in faces)
        circuit, leaves, made = Circuit(count), np.zeros((count, 3)), 1  # leaf 0 is zero
        formulas: dict[int, list[Value]] = {face.label: [] for face in faces}
        for face in faces:
            parts, first = [], made
            for ring in face.rings:
                numbers = made + np.arange(len(ring.corners))
                parts.append(circuit.ring(ring.corners, np.where(ring.inner, numbers, -1)))
                made += len(numbers)
            leaves[first:made], leaves[made, 2] = self._half_planes(face)
            value = circuit.extreme(parts, largest=False)
            if face.edges and not one_sided:
                # Before the cap, or rounding would part this crease from the neighbour's.
                value = circuit.gate(value, 0, largest=True)
            if not face.edges or face in capped:
                value = circuit.gate(value, made, largest=False)
            formulas[face.label].append(value)
            made += 1
        values = [circuit.extreme(formula, largest=True) or 0 for formula in formulas.values()]
        leaves[:, :2] /= box.half
        leaves[:, 2] -= leaves[:, :2] @ box.centre
        return module_of(circuit, leaves, values, self._head(one_sided))

    def _worth_a_cap(self) -> set[Face]:
        """A convex face needs none. Between two classes, the largest get what 10% allows."""
        faces = sorted((face for face in self.faces if not face.convex), key=lambda f: -f.edges)
        allowed = 2 + edges_of(self.faces) // 12
        return set(faces if len(self.winners) > 2 else faces[:allowed])

    def _half_planes(self, face: Face) -> tuple[Floats, float]:
        """Each edge's affine map, and a height for the cap."""
        steps = np.concatenate([ring.steps for ring in face.rings])
        middles = np.concatenate([(r.corners + np.roll(r.corners, -1, 0)) / 2 for r in face.rings])
        lengths = np.hypot(*steps.T)
        normals = steps @ [[0, 1], [-1, 0]] / lengths[:, None]
        slopes = self.slopes(middles) if self.slopes else np.ones(len(steps))
        maps = slopes[:, None] * np.column_stack([normals, -(normals * middles).sum(1)])
        box = Box.of(self.decision.box)
        least = np.median(slopes) * max(
            _THINNEST_STRIP, _THINNEST_IN_FLOATS * (box.spacing / box.half).max()
        )
        return maps, max(least, np.quantile(slopes * lengths, 0.1) / 256) if face.edges else 1

    def _head(self, one_sided: bool) -> Floats:
        """From the winners' values to the outputs. A class that wins nowhere gets -1."""
        winners, outputs = self.winners, self.decision.meaning.outputs
        head = np.zeros((max(2, outputs), len(winners) - one_sided + 1))
        head[:, -1] = -1
        if len(winners) == 2:  # no output has a crease along the boundary
            gap = np.array([1, 0] if one_sided else [-1, 1, 0])
            head[winners] = -gap / 2, gap / 2
        else:
            head[winners] = np.eye(len(winners), len(winners) + 1)
        return head if outputs > 1 else head[1:] - head[:1]


def _model_slopes(decision: Decision) -> Slopes:
    box = Box.of(decision.box)
    tree = shapely.STRtree(shapely.linestrings(to_unit(segments_of(decision.boundary), box)))
    slopes = decision.margins.slopes
    return lambda middles: np.where(slopes > _NO_SLOPE, slopes, 1)[
        tree.nearest(shapely.points(middles))
    ]


@torch.no_grad()
def _check(module: nn.Module, decision: Decision, faces: Sequence[Face]) -> None:
    """Compare classes all over the box, and on both sides of as many edges as is quick."""
    box, rings = Box.of(decision.box), [ring for face in faces for ring in face.rings]
    beside = np.concatenate([r.corners + r.steps @ [[0.5, 0.01], [-0.01, 0.5]] for r in rings])
    width = len(beside)
    stride = 1 + width * width // _CHECKED_VALUES
    points = box.from_unit(np.concatenate([spread(256, 2), beside[::stride]]))
    batches = torch.tensor(points).split(max(1, _BATCH_VALUES // width))
    labels = as_scores(torch.cat([module(batch) for batch in batches]).numpy()).argmax(1)
    wrong = points[labels != decision.classify(points)]
    blur = _BLUR * box.half.max() + _BLUR_IN_FLOATS * box.spacing.max()
    if not shapely.dwithin(decision.boundary, shapely.points(wrong), blur).all():
        raise HyperstripError(
            "rounding spoils the distilled network on this box; try a smaller one"
        )
