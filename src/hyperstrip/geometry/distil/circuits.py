"""A polygon as minima and maxima of its edges' half-planes, each used once; and those as a module.

The method is that of Dobkin, Guibas, Hershberger and Snoeyink (Algorithmica 10, 1993). Extend a
chain of edges to infinity at both ends, and split it at a corner of its convex hull. The two
halves' new extensions leave the hull, so they meet nothing. What lies left of the chain is then
the intersection of what lies left of the halves, if it turns left there, and their union if not.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from hyperstrip.support.arrays import Floats, Ints
from hyperstrip.support.compiling import compiled, inner

T = TypeVar("T")
#: A value of a circuit, by its number. None stands for no value.
Value = int | None
# Corners this near to a supporting line count as on it.
_FLAT = 1e-13


@dataclass(eq=False)
class Circuit:
    """Values are numbered: first the leaves, and then each minimum or maximum as it is made."""

    leaves: int
    gates: list[tuple[int, int, bool]] = field(default_factory=list)  # True for a maximum

    def gate(self, a: Value, b: Value, largest: bool) -> Value:
        if a is None or b is None:
            return b if a is None else a
        self.gates.append((a, b, largest))
        return self.leaves + len(self.gates) - 1

    def extreme(self, values: Sequence[Value], largest: bool) -> Value:
        return _in_pairs(list(values), partial(self.gate, largest=largest))

    def ring(self, corners: Floats, leaves: Ints) -> Value:
        """Positive to the left of a simple ring, whose edge i starts at corners[i].

        A leaf of -1 marks an edge of the box, whose half-plane holds everywhere.
        """
        first = int(np.lexsort(corners.T[::-1])[0])
        corners, rolled_leaves = np.roll(corners, -first, 0), np.roll(leaves, -first).tolist()
        splits = _splits(np.vstack([corners, corners[:1]]), int(np.lexsort(corners.T[::-1])[-1]))
        # For each chain: its innermost leaf, and the steps from there out, along its longer halves.
        paths: dict[tuple[int, int], tuple[int, list[tuple[Value, bool]]] | None] = {
            (i, i + 1): None if leaf < 0 else (leaf, []) for i, leaf in enumerate(rolled_leaves)
        }
        for start, middle, end, largest in splits[::-1].tolist():
            short, long = paths.pop((start, middle)), paths.pop((middle, end))
            if middle - start > end - middle:
                short, long = long, short
            if short is None or long is None:
                paths[start, end] = None if largest else short or long
            else:
                long[1].append((self._along(*short), bool(largest)))
                paths[start, end] = long
        whole = paths[0, len(rolled_leaves)]
        return None if whole is None else self._along(*whole)

    def _along(self, value: Value, steps: list[tuple[Value, bool]]) -> Value:
        """Apply the steps in turn, in logarithmic depth.

        Each is a clamp, x -> min(high, max(low, x)), and two clamps make one.
        """

        def compose(inside: tuple[Value, Value], outside: tuple[Value, Value]) -> Any:
            low, high = outside
            kept = None if inside[1] is None else self.gate(low, inside[1], True)
            return self.gate(low, inside[0], True), self.gate(high, kept, False)

        clamps: list[tuple[Value, Value]]
        clamps = [(other, None) if largest else (None, other) for other, largest in steps]
        for size in (2**power for power in range(len(clamps).bit_length())):
            if part := clamps[size - 1 : 2 * size - 1]:
                low, high = _in_pairs(part, compose)
                value = self.gate(high, self.gate(low, value, True), False)
        return value


def _in_pairs(items: list[T], join: Any) -> T:
    while len(items) > 1:
        items = [*map(join, items[::2], items[1::2]), *items[len(items) // 2 * 2 :]]
    return items[0]


@compiled
def _splits(corners: Any, opposite: int) -> Any:
    """Rows of (start, middle, end, turns right), parents first. The last corner is the first."""
    count = len(corners) - 1
    rows, made = np.empty((count - 1, 4), np.int64), 1
    xs, ys = corners[:, 0].copy(), corners[:, 1].copy()
    rows[0] = 0, opposite, count, int(_turn(xs, ys, count - 1, 0, 1) < 0)
    for row in range(count - 1):
        for start, end in ((rows[row, 0], rows[row, 1]), (rows[row, 1], rows[row, 2])):
            if end - start > 1:
                at = _hull_corner(xs, ys, start, end)
                rows[made] = start, at, end, int(_turn(xs, ys, at - 1, at, at + 1) < 0)
                made += 1
    return rows


@inner
def _turn(xs: Any, ys: Any, a: int, b: int, c: int) -> float:
    return (xs[b] - xs[a]) * (ys[c] - ys[b]) - (ys[b] - ys[a]) * (xs[c] - xs[b])


@inner
def _heading(xs: Any, ys: Any, a: int, b: int) -> tuple[float, float]:
    length = np.hypot(xs[b] - xs[a], ys[b] - ys[a])
    return (xs[b] - xs[a]) / length, (ys[b] - ys[a]) / length


@inner
def _hull_corner(xs: Any, ys: Any, start: int, end: int) -> int:
    """The inner corner that lies farthest in a direction from which both extensions lead away."""
    (ax, ay), (bx, by) = _heading(xs, ys, start + 1, start), _heading(xs, ys, end - 1, end)
    dx, dy = -ax - bx, -ay - by
    if ax * bx + ay * by < 0:  # their sum is short, so take the direction from their difference
        side = 1.0 if dx * (ay - by) + dy * (bx - ax) >= 0 else -1.0
        dx, dy = side * (ay - by), side * (bx - ax)
    top, at_start, at_end = 0.0, False, False
    for _ in range(2):
        top = -np.inf
        for k in range(start + 1, end):
            top = max(top, dx * xs[k] + dy * ys[k])
        top -= _FLAT
        at_start, at_end = (
            dx * xs[start] + dy * ys[start] >= top,
            dx * xs[end] + dy * ys[end] >= top,
        )
        if not (at_start and at_end and end - start > 2 and ax * bx + ay * by < 0):
            break
        dx, dy = -dx, -dy  # both extensions lie on this side of the hull, so it has no corner
    ex, ey = (-ax, -ay) if at_start else (-bx, -by) if at_end else (dy, -dx)
    best, reach = start + 1, -np.inf
    for k in range(start + 1, end):
        if dx * xs[k] + dy * ys[k] >= top and ex * xs[k] + ey * ys[k] > reach:
            best, reach = k, ex * xs[k] + ey * ys[k]
    return best


class Round(nn.Module):
    """Of the columns so far and some new affine ones: minima of pairs, maxima, and a few kept."""

    def __init__(self, leaves: Floats, minima: Ints, maxima: Ints, kept: Ints) -> None:
        super().__init__()
        self.leaves = linear(leaves) if len(leaves) else None
        for name, columns in {"minima": minima.T, "maxima": maxima.T, "kept": kept}.items():
            self.register_buffer(name, torch.tensor(np.ascontiguousarray(columns)))

    def forward(self, x: Tensor, earlier: list[Tensor]) -> list[Tensor]:
        pool = torch.cat([*earlier, self.leaves(x)] if self.leaves else earlier, -1)
        minima, maxima, kept = map(self.get_buffer, ("minima", "maxima", "kept"))
        parts = [
            choose(pool.index_select(-1, pairs[0]), pool.index_select(-1, pairs[1]))
            for choose, pairs in ((torch.minimum, minima), (torch.maximum, maxima))
            if pairs.numel()
        ]
        return [*parts, pool.index_select(-1, kept)] if len(kept) else parts

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={buffer.shape[-1]}" for name, buffer in self.named_buffers())


class MinMaxNetwork(nn.Module):
    def __init__(self, rounds: Sequence[Round], head: nn.Linear) -> None:
        super().__init__()
        self.rounds, self.head = nn.ModuleList(rounds), head

    def forward(self, x: Tensor) -> Tensor:
        x, columns = x.to(self.head.weight.dtype), list[Tensor]()
        for step in self.rounds:
            columns = step(x, columns)
        return self.head(torch.cat(columns, -1))


def linear(maps: Floats) -> nn.Linear:
    """maps is (outputs, inputs + 1), with the biases last."""
    layer = nn.Linear(maps.shape[1] - 1, len(maps), device="meta")
    layer.weight = nn.Parameter(torch.tensor(maps[:, :-1], dtype=torch.float64))
    layer.bias = nn.Parameter(torch.tensor(maps[:, -1], dtype=torch.float64))
    return layer


def module_of(circuit: Circuit, leaves: Floats, values: Sequence[int], head: Floats) -> nn.Module:
    """The affine map `head` of these values. leaves is (circuit.leaves, 3).

    Each gate is taken as late as it can be, so that few columns have to wait for their turn.
    """
    first, total = circuit.leaves, circuit.leaves + len(circuit.gates)
    before_end = [-1] * total
    for value in values:
        before_end[value] = 0
    for value, (a, b, _) in zip(range(total - 1, 0, -1), circuit.gates[::-1], strict=False):
        if before_end[value] >= 0:
            for source in (a, b):
                before_end[source] = max(before_end[source], before_end[value] + 1)
    turn, gates = np.array(before_end), np.zeros((total, 3), np.int64)
    gates[first:] = np.reshape(circuit.gates, (-1, 3))

    columns, plans = np.unique(values), list[tuple[Ints, ...]]()
    while len(columns):
        now = (columns >= first) & (turn[columns] == len(plans))
        minima, maxima = (columns[now & (gates[columns, 2] == kind)] for kind in (0, 1))
        sources = np.union1d(gates[columns[now], :2], columns[~now])
        plans.append((sources[sources < first], minima, maxima, columns[~now]))
        columns = sources[sources >= first]

    rounds, place = [], np.empty(total, np.int64)
    for new, minima, maxima, kept in plans[::-1]:
        place[new] = len(columns) + np.arange(len(new))
        pairs = place[gates[minima, :2]], place[gates[maxima, :2]]
        rounds.append(Round(leaves[new], *pairs, place[kept]))
        columns = np.concatenate([minima, maxima, kept])
        place[columns] = np.arange(len(columns))
    weight = head[:, :-1] @ np.eye(len(columns))[place[list(values)]]
    return MinMaxNetwork(rounds, linear(np.column_stack([weight, head[:, -1]])))
