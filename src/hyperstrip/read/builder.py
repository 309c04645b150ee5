"""Grow a graph from sums, products and maxima of terms."""

from bisect import bisect_right
from collections import Counter
from dataclasses import replace

import numpy as np

from hyperstrip.errors import HyperstripError
from hyperstrip.network.graph import MASKED, Bend, Linear, Meaning, Network, Step
from hyperstrip.network.rounding import FOLDED
from hyperstrip.read import terms
from hyperstrip.read.terms import Terms, Unsupported
from hyperstrip.support.arrays import Floats, Ints

_NOT_FINITE = "gives NaN or infinity; check its weights and masks"
#: Reading takes about 2 kB of memory for each neuron.
MAX_NEURONS = 1_500_000


class Builder:
    def __init__(self, dimensions: int) -> None:
        self.dimensions = dimensions
        self.steps: list[Step] = []
        self.neurons = 0
        #: The number of the model's latest activation, or round of maxima; and each bend's.
        self.layer, self.layers = -1, dict[int, int]()
        self.starts = [1, 1 + dimensions]  # each node's first slot, and the next free one
        self.coordinates = terms.make(np.arange(*self.starts), 1, 0, 0)

    def product(self, x: Terms, reads: Ints, weight: Floats) -> Terms:
        """(rows, width): row p is ``x[reads[p]] @ weight[p % groups]``, where -1 reads a zero."""
        (groups, count, width), x = weight.shape, np.append(x, terms.of(0))
        require_finite(weight, x["scale"], x["shift"])
        rescaled = (x["slot"] != 0) & (x["scale"] != 1)
        own_weight = weight
        if rescaled.any() and len(reads) == groups:
            own_weight = weight * x["scale"][reads][..., None]
        elif rescaled.any():
            scales = terms.make(x["slot"], x["scale"], 0, 0)[rescaled]
            x["slot"][rescaled] = self._slots_of(self._copy(scales))

        result = np.zeros((len(reads) // groups, groups, width), terms.TERM)
        if x["bulk"].any():
            for field, factors in (("shift", weight), ("bulk", abs(weight))):
                rows = x[field][reads].reshape(-1, groups, count).swapaxes(0, 1)
                result[field] = (rows @ factors).swapaxes(0, 1)
        inputs, places = self._locate(x["slot"])
        read_places = places[reads].reshape(-1, groups, count)
        if (live := (read_places >= 0).any((1, 2))).any():
            zeros = np.zeros(live.sum() * groups * width)
            weights = own_weight.copy(order="K")  # the model may yet change its own
            node = self._add(
                Linear(inputs, read_places[live].reshape(-1, count), weights, zeros, zeros)
            )
            result["slot"][live] = self._slots_of(node).reshape(-1, groups, width)
            result["scale"][live] = 1
        return result.reshape(-1, width)

    def total(self, parts: Terms) -> Terms:
        """The sum over the last axis."""
        slots, count = parts["slot"], parts.shape[-1]
        highest = slots.max(-1)
        slot = np.where(highest > 0, highest, slots.min(-1))
        result = terms.make(slot, *(parts[field].sum(-1) for field in ("scale", "shift", "bulk")))
        several = ((slots != slot[..., None]) & (slots != 0)).any(-1)
        if several.any():
            # In the order of the slots that they read, which keeps a convolution's layout.
            order = np.argsort(highest[several], kind="stable")
            rows = parts[several][order]
            require_finite(rows["scale"])
            inputs, reads = self._locate(rows["slot"])
            weight, zeros = rows["scale"].reshape(-1, count, 1).copy(), np.zeros(len(rows))
            node = self._add(Linear(inputs, reads, weight, zeros, zeros))
            result["slot"][several] = self.starts[node] + np.argsort(order, kind="stable")
            result["scale"][several] = 1
        return terms.scaled(result, 1)  # x - x is a constant

    def add(self, a: Terms, b: Terms) -> Terms:
        return self.total(np.stack(np.broadcast_arrays(a, b), -1))

    def bend(self, z: Terms, breakpoints: list, slopes: list, intercepts: list) -> Terms:
        """A continuous function of each entry. Each coefficient is broadcast to z's shape."""
        self.layer += 1
        return self._bend(z, breakpoints, slopes, intercepts)

    def _bend(self, z: Terms, breakpoints: list, slopes: list, intercepts: list) -> Terms:
        rows = np.empty((len(breakpoints) + 2 * len(slopes), *z.shape))
        for index, coefficient in enumerate([*breakpoints, *slopes, *intercepts]):
            rows[index] = coefficient
        cuts = len(breakpoints), len(breakpoints) + len(slopes)
        require_finite(rows[cuts[0] :])
        result, live = np.zeros(z.shape, terms.TERM), z["slot"] != 0
        if not live.all():
            points, slope, intercept = np.split(rows[:, ~live], cuts)
            value = z["shift"][~live]
            piece = (value > points).sum(0), np.arange(len(value))
            result[~live] = terms.of(slope[piece] * value + intercept[piece])
        self.neurons += int(live.sum())
        if self.neurons > MAX_NEURONS:
            raise HyperstripError(
                f"the model has more than {MAX_NEURONS:,} neurons for an input of this size, which "
                "is too many to map. Give it smaller inputs, or map its last layers on features."
            )
        if live.any():
            node, order = self._whole_node(z[live])
            ordered = np.empty((len(rows), len(order)))
            ordered[:, order] = rows[:, live]
            node = self._add(
                Bend((node,), ordered[: cuts[0]], ordered[cuts[0] : cuts[1]], ordered[cuts[1] :])
            )
            result["slot"][live], result["scale"][live] = self.starts[node] + order, 1
            self.layers[node] = self.layer
        return result

    def maximum(self, a: Terms, b: Terms) -> Terms:
        a, b = np.broadcast_arrays(a, b)
        a, b = np.where(a["slot"] == 0, b, a), np.where(a["slot"] == 0, a, b)
        if np.isnan(b["shift"]).any() or np.isnan(a["shift"]).any():
            raise Unsupported(_NOT_FINITE)
        if not (np.isneginf(a["shift"]) | np.isneginf(b["shift"])).all():  # as in a one-sided clamp
            self.layer += 1
        related = (b["slot"] == 0) | (b["slot"] == a["slot"])
        settled = related & ((a["scale"] == b["scale"]) | np.isinf(b["shift"]))
        result = np.where(a["shift"] >= b["shift"], a, b)
        if (lines := related & ~settled).any():
            # b is a line in a, so one bend does it, and keeps a small a whole.
            slope = b["scale"][lines] / a["scale"][lines]
            intercept = b["shift"][lines] - slope * a["shift"][lines]
            flatter = slope < 1
            result[lines] = self._bend(
                a[lines],
                [intercept / (1 - slope)],
                [np.minimum(slope, 1), np.maximum(slope, 1)],
                [np.where(flatter, intercept, 0), np.where(flatter, 0, intercept)],
            )
        if not related.all():
            a, b = a[~related], b[~related]
            # b + relu(a - b) would round a away if b were far below it, as a mask makes it.
            a, b = (np.where(b["bulk"] > a["bulk"], *pair) for pair in ((b, a), (a, b)))
            lead = self._bend(self.add(a, terms.scaled(b, -1)), [0], [0, 1], [0, 0])
            result[~related] = self.add(b, lead)
        return result

    def largest(self, parts: Terms) -> Terms:
        """The maximum over the last axis, in rounds of pairs."""
        while (half := parts.shape[-1] // 2) > 0:
            winners = self.maximum(parts[..., :half], parts[..., half : 2 * half])
            parts = np.concatenate([winners, parts[..., 2 * half :]], -1)
        return parts[..., 0]

    def finish(self, outputs: Terms, last_steps: tuple[str, ...]) -> Network:
        """The steps that lead to these outputs."""
        masked = np.isneginf(outputs["shift"])
        if masked.all():
            raise Unsupported(_NOT_FINITE)
        first, hidden = next(iter(last_steps), None), tuple(np.flatnonzero(masked).tolist())
        meaning = Meaning(len(outputs), first, masked=hidden, last_steps=last_steps)
        last = self._copy(np.where(masked, terms.make(0, 0, MASKED, 0), outputs))
        steps: dict[int, Step] = {}
        readers = Counter([last])
        for node in range(last, 0, -1):
            if readers[node]:
                steps[node] = self.steps[node - 1]
                readers.update(steps[node].inputs)
        numbers = {0: 0}
        kept: list[Step] = []
        for node in sorted(steps):
            step = steps[node]
            inputs = tuple(numbers[source] for source in step.inputs)
            alone = len(inputs) == 1 and inputs[0] > 0 and readers[step.inputs[0]] == 1
            if alone and (both := _merged(kept[inputs[0] - 1], step)):
                kept[inputs[0] - 1], numbers[node] = both, inputs[0]
                continue
            kept.append(replace(step, inputs=inputs))  # type: ignore[arg-type]
            numbers[node] = len(kept)
        layers = tuple(layer for node, layer in self.layers.items() if node in steps)
        return Network(self.dimensions, tuple(kept), meaning, layers)

    def _add(self, step: Step) -> int:
        self.steps.append(step)
        self.starts.append(self.starts[-1] + step.size)
        return len(self.steps)

    def _slots_of(self, node: int) -> Ints:
        return np.arange(*self.starts[node : node + 2])

    def _locate(self, slots: Ints) -> tuple[tuple[int, ...], np.ndarray]:
        """The nodes that hold these slots, and each slot's place in them; -1 for a constant."""
        live = slots[slots != 0]
        if not live.size:
            return (0,), np.full(slots.shape, -1, np.int32)
        if (lowest := live.min()) < 0:
            raise Unsupported("reads a result that cannot be mapped")
        node = bisect_right(self.starts, lowest) - 1
        if live.max() < self.starts[node + 1]:
            return (node,), np.maximum(slots - self.starts[node], -1).astype(np.int32)
        starts = np.array(self.starts)
        owner = np.searchsorted(starts, slots, "right") - 1
        used = np.bincount(owner[owner >= 0], minlength=len(starts) - 1) > 0
        sizes = np.diff(starts) * used
        places = slots + (np.cumsum(sizes) - sizes - starts[:-1])[owner]
        return tuple(np.flatnonzero(used).tolist()), np.where(slots, places, -1).astype(np.int32)

    def _copy(self, x: Terms) -> int:
        """A new node that holds exactly these values."""
        require_finite(x["scale"], x["shift"])
        inputs, places = self._locate(x["slot"])
        weight, bias = x["scale"].reshape(-1, 1, 1).copy(), x["shift"].copy()
        return self._add(Linear(inputs, places[:, None].copy(), weight, bias, FOLDED * x["bulk"]))

    def _whole_node(self, x: Terms) -> tuple[int, Ints]:
        """A node of just these values, and the place of each in it."""
        (node, *others), places = self._locate(x["slot"])
        size = self.starts[node + 1] - self.starts[node]
        if others or len(x) != size or np.bincount(places).max() > 1:
            return self._copy(x), np.arange(len(x))
        if x["bulk"].any() or (x["scale"] != 1).any():
            node = self._copy(x[np.argsort(places)])
        return node, places


def _merged(first: Step, second: Step) -> Linear | None:
    """Both steps as one, if the second only scales and shifts the first one's channels."""
    if isinstance(first, Bend) or isinstance(second, Bend):
        return None
    if second.reads.shape != (first.size, 1) or second.weight.shape != (first.size, 1, 1):
        return None
    groups, _, width = first.weight.shape
    scale = second.weight.ravel()
    channels = scale.reshape(-1, groups, 1, width)
    if (second.reads[:, 0] != np.arange(first.size)).any() or (channels != channels[0]).any():
        return None
    return replace(
        first,
        weight=first.weight if (scale == 1).all() else first.weight * channels[0],
        bias=first.bias * scale + second.bias,
        blur=first.blur * abs(scale) + second.blur,
    )


def require_finite(*arrays: Floats) -> None:
    for array in arrays:
        if not np.isfinite(array).all():
            raise Unsupported(_NOT_FINITE)
