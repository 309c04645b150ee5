"""Evaluate a network from one bend to the next.

Between two stages, a point's state is one row of columns: first the next bend's input, and
then every other node that a later step reads, such as the input of a residual block.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from hyperstrip.arrays import Floats, Ints
from hyperstrip.network import kernels
from hyperstrip.network.graph import Bend, Linear, Network

_NONE = np.empty((0, 0))
#: Is shown each node's number and new values, which it may change.
Visitor = Callable[[int, Floats], None]


@dataclass(frozen=True, eq=False)
class Stage:
    """A bend, except in the first stage, and the linear steps after it."""

    network: Network
    nodes: range  # those that it makes
    carried: dict[int, slice]  # the columns of the earlier state that it reads or hands on
    state: tuple[int, ...]  # the nodes of the state that it makes
    next_bend: Bend | None

    @cached_property
    def width(self) -> int:
        return sum(self.network.sizes[node] for node in self.state)

    @cached_property
    def _fused(self) -> Bend | None:
        """The stage's bend, if only a dense step reads it, which can then apply it on the way."""
        if len(self.nodes) < 2:
            return None
        own, (bend, dense, *rest) = self.nodes[0], (self.network.steps[n - 1] for n in self.nodes)
        if not isinstance(bend, Bend) or not isinstance(dense, Linear):
            return None
        shared = own in self.state or any(own in step.inputs for step in rest)
        whole = dense.inputs == (own,) and np.array_equal(dense.reads, [np.arange(bend.size)])
        return bend if whole and not shared and dense.size > 1 == len(bend.breakpoints) else None

    def advance(
        self,
        before: Floats,
        rows: Ints,
        *,
        out: Floats | None = None,
        places: Floats | None = None,
        visit: Visitor | None = None,
    ) -> Floats:
        """The next state of before[rows]; both are (points, channels, columns).

        With places, the channels are affine maps: see `kernels.bend`.
        """
        shape = len(rows), before.shape[1]
        out = np.empty((*shape, self.width)) if out is None else out
        values = {node: before[rows, :, columns] for node, columns in self.carried.items()}
        fused = self._fused if shape[1] == 1 and not visit else None
        for node in self.nodes[1 if fused else 0 :]:
            step = self.network.steps[node - 1]
            result = out if self.state == (node,) else np.empty((*shape, step.size))
            if isinstance(step, Bend):
                kernels.bend(
                    before, rows, step.function, _NONE if places is None else places, result
                )
            elif fused and node == self.nodes[1]:
                kernels.linear(
                    before, step.reads, step.packed, step.bias, result, rows, fused.function
                )
            else:
                x = _join([values[source] for source in step.inputs])
                kernels.linear(
                    x, step.reads, step.packed, step.bias, result, rows[:0], (_NONE,) * 3
                )
            if visit:
                visit(node, result)
            values[node] = result
        if values[self.state[0]] is not out:
            np.concatenate([values[node] for node in self.state], 2, out)
        return out


def _join(parts: list[Floats]) -> Floats:
    return np.ascontiguousarray(parts[0] if len(parts) == 1 else np.concatenate(parts, 2))


def stages(network: Network) -> list[Stage]:
    steps, end = network.steps, len(network.sizes)
    last_read = {source: node for node, step in enumerate(steps, 1) for source in step.inputs}
    bends = {node: step for node, step in enumerate(steps, 1) if isinstance(step, Bend)}
    result: list[Stage] = []
    before: tuple[int, ...] = (0,)
    for start, stop in pairwise([1, *bends, end]):
        first = bends[stop].inputs[0] if stop < end else end - 1
        waiting = [n for n in (*before, *range(start, stop)) if last_read.get(n, 0) >= stop]
        state = tuple(dict.fromkeys([first, *waiting]))
        linear = [step for step in steps[start - 1 : stop - 1] if isinstance(step, Linear)]
        used = {*state, *(source for step in linear for source in step.inputs)}
        edges = pairwise(accumulate((network.sizes[node] for node in before), initial=0))
        carried = {n: slice(*edge) for n, edge in zip(before, edges, strict=True) if n in used}
        result.append(Stage(network, range(start, stop), carried, state, bends.get(stop)))
        before = state
    return result
