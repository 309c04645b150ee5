"""SkelEx on a line: every crease and every change of class between two inputs."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry import checks, rules, work
from hyperstrip.geometry.classes import class_names, names_for
from hyperstrip.geometry.domain import frame_between
from hyperstrip.geometry.features import as_floats
from hyperstrip.geometry.skelex import layerwise, walking
from hyperstrip.geometry.skelex.walkers import Walkers
from hyperstrip.geometry.skelex.walking import CLASS, DISTANCE, SCORES, SWITCHING_LAYER
from hyperstrip.geometry.storage import Classified, Contents, setting_of
from hyperstrip.geometry.work import MAX_MINUTES, MAX_PIECES, Count, Effort, too_many
from hyperstrip.network.graph import Meaning, Network
from hyperstrip.network.incremental import Cell, Program, compile_network, new_cell
from hyperstrip.network.stages import stages
from hyperstrip.read.frame import spread
from hyperstrip.read.importing import Imported, Model, import_network
from hyperstrip.support.arrays import Floats, Ints

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# A line is walked in stretches of about this many neurons' worth, whatever the threads.
_NEURONS_A_STRETCH, _MOST_STRETCHES = 1024, 128
# A network of more multiplications goes a layer at a time, if a switch reaches this share of them.
_LARGE, _FAR_REACHING = 50_000, 0.2
# An estimate looks at this many spots, each long enough for 8 pieces if every neuron makes one.
_SPOTS, _SPOT_PIECES = 12, 8
_CURE = "Choose inputs that lie closer together"


def skelex_line(
    model: Model,
    a: ArrayLike,
    b: ArrayLike,
    *,
    select: str | int | None = None,
    names: Sequence[str] | None = None,
    rule: str = "highest",
    levels: Sequence[float] | None = None,
    of: str | int | None = None,
    max_pieces: int = MAX_PIECES,
    max_minutes: float = MAX_MINUTES,
    threads: int | None = None,
    progress: bool = True,
) -> "LineSkeleton":
    """Find every crease and every change of class on the way from one input to another.

    It takes the models that :func:`skelex` takes, and those with one input, and is checked in
    the same way. ``rule``, ``levels`` and ``of`` decide the classes, as in :func:`boundex`.

    :param a: the input at t = 0, without a batch dimension.
    :param b: the input at t = 1. In between, t stands for ``a + t (b - a)``.
    :param max_pieces: stop with an error beyond this many pieces.

    >>> import hyperstrip as hs
    >>> from torch import nn
    >>> line = hs.skelex_line(nn.ReLU(), [3, -1], [-1, 3])
    >>> line.knots.tolist()
    [0.0, 0.25, 0.75, 1.0]
    >>> line.changes
    ((0.5, 0, 1),)
    """
    asked = rules.parse(rule, levels, of)
    effort = Effort.parse(threads, progress, max_minutes, max_pieces=max_pieces)
    imported = import_network(model, frame_between(a, b), select, effort.progress)
    meaning = imported.network.meaning
    if meaning.regressor and asked.levels is None and asked.rule == "highest":
        known = names_for(names, meaning)
        return replace(_checked_line(imported, effort), changes=(), first=None, names=known)
    step, known = rules.rule_and_names(meaning, imported.samples, asked, names)
    line = _checked_line(imported, effort, passes=2 if step else 1)
    if step:  # the values stay the model's own, and a second pass over the scores finds the classes
        scored = _checked_line(step.on_network(imported), effort)
        line = replace(line, changes=scored.changes, first=scored.first, meaning=step.meaning)
    return replace(line, names=known)


def _checked_line(imported: Imported, effort: Effort, passes: int = 1) -> "LineSkeleton":
    """`passes` is how often the line is still to be walked, for the estimate of its work."""
    network, samples = imported.network, imported.samples
    checks.check_gaps(samples)
    at = (samples.points[:, 0] + 1) / 2
    for rows in _attempts(imported, effort, passes):
        labels = rows[np.searchsorted(rows[:, DISTANCE], at) - 1, CLASS].astype(np.int64)
        if not (wrong := checks.wrong_classes(labels, samples)).any():
            line, errors = _line_of(rows, network)
            if len(line.knots) - 1 > effort.max_pieces:
                raise _too_many(effort.max_pieces)
            checks.check_values(line.evaluate(at), _interpolate(at, line.knots, errors), samples)
            return replace(line, values=network.meaning.unmask(line.values))
    raise checks.disagreement(wrong)


def _line_of(rows: Floats, network: Network) -> tuple["LineSkeleton", Floats]:
    """The result, and the errors of its values."""
    t, layers, labels = (
        rows[:, DISTANCE],
        rows[:, SWITCHING_LAYER].astype(np.int64),
        rows[:, CLASS].astype(np.int64),
    )
    layers[[0, -1]] = -1
    knots = np.union1d(np.flatnonzero(layers >= 0), [0, len(t) - 1])
    knots = knots[np.diff(t[knots], prepend=-1) > 0]
    values, errors = (part[knots, -network.sizes[-1] :] for part in np.hsplit(rows[:, SCORES:], 2))
    turns = np.flatnonzero(np.diff(labels[:-1])) + 1
    changes = zip(
        t[turns].tolist(), labels[turns - 1].tolist(), labels[turns].tolist(), strict=True
    )
    layers, meaning = layers[knots], network.meaning
    layers[layers >= 0] = network.layers_of(layers[layers >= 0])
    line = LineSkeleton(
        t[knots], values, layers, tuple(changes), meaning.logits_of, int(labels[0]), meaning
    )
    return line, errors


def _too_many(limit: int) -> HyperstripError:
    return too_many(limit, "line", _CURE)


def _attempts(imported: Imported, effort: Effort, passes: int) -> Iterator[Floats]:
    """The whole line's rows, by the quickest way first, and then with ever finer ties."""
    network, bounds = imported.network, imported.tight_bounds()
    price = passes * work.seconds_a_step(network)
    if network.cost > _LARGE and bounds and network.share_reached > _FAR_REACHING:
        route = stages(network)

        def cut(_: None, task: tuple[float, float, int], tally: Ints) -> Floats:
            return layerwise.cut_line(route, bounds, *task[:2], tally)

        rows = layerwise.with_classes(_in_stretches(network, cut, lambda: None, price / 2, effort))
        if rows is not None:
            yield rows
    whole = compile_network(network)
    for share in checks.TIE_SHARES:
        program = whole._replace(tie_share=share)
        yield _in_stretches(
            network, partial(_walk, program), partial(new_cell, program), price, effort
        )


def _walk(program: Program, cell: Cell, task: tuple[float, float, int], tally: Ints) -> Floats:
    start, length, steps = task
    return walking.line(program, cell, (start, 0.0, 1.0, 0.0), length, steps, tally)


def _in_stretches(
    network: Network,
    stretch: Callable[..., Floats],
    new_state: Callable[[], Any],
    price: float,
    effort: Effort,
) -> Floats:
    """Rows as `walking.line` gives them, with t in place of the distance.

    `stretch` makes those of one task: a start, a length, and the most steps that it may take.
    `price` is the seconds of a step.
    """
    count = int(np.clip(network.neurons // _NEURONS_A_STRETCH, 1, _MOST_STRETCHES))
    ends, limit = np.linspace(-1, 1, count + 1), effort.max_pieces
    ends[1:-1] += spread(count + 3, 1)[4:, 0] / (8 * count)  # so that no crease lies on one
    most = 2 * limit + network.meaning.classes + count  # a change of class is a step too

    with Walkers(new_state, min(effort.threads, count), effort.progress) as walkers:

        def watch(before: int = 0) -> None:
            if walkers.steps - before > most:
                raise _too_many(limit)

        pieces = Count(network.neurons)
        if pieces.mean * price > work.QUICK:
            share = min(_SPOT_PIECES / network.neurons, 1 / _SPOTS)
            starts = spread(_SPOTS + 4, 1)[4:, 0] * (1 - 2 * share)
            seen = walkers.map(stretch, [(s, 2 * share, 8 * _SPOT_PIECES) for s in starts], watch)
            pieces = Count.of([(len(rows) - 2) / share for rows in seen])
        effort.allow(pieces.mean * price, "this line", _CURE)
        if pieces.fewest > limit:
            raise _too_many(limit)
        walkers.expect(pieces.mean)
        tasks = [(start, end - start, most + 1) for start, end in itertools.pairwise(ends)]
        parts = walkers.map(stretch, tasks, partial(watch, walkers.steps))
    for rows, (start, length, _) in zip(parts, tasks, strict=True):
        if rows[-1, DISTANCE] != length:
            raise checks.beyond_float64("its creases lie closer together than floats do")
        rows[:, DISTANCE] = (start + 1 + rows[:, DISTANCE]) / 2
    parts[-1][-1, DISTANCE] = 1
    return np.concatenate([*(rows[:-1] for rows in parts), parts[-1][-1:]])


def _interpolate(t: Floats, knots: Floats, values: Floats) -> Floats:
    return np.column_stack([np.interp(t, knots, column, np.nan, np.nan) for column in values.T])


@dataclass(frozen=True, eq=False, repr=False)
class LineSkeleton(Classified):
    """What :func:`skelex_line` returns."""

    #: Increasing values of t: 0, each place where a neuron changes its piece, and 1.
    knots: Floats
    #: Shape (knots, outputs). Between two knots the outputs are affine.
    values: Floats
    #: For each knot, the first layer that switches there, numbered as in
    #: :attr:`Skeleton.edge_layers`; -1 at both ends.
    layers: Ints
    #: ``(t, class before, class after)`` for each change. Classes are as in :func:`boundex`.
    changes: tuple[tuple[float, int, int], ...]
    #: The name of the final softmax, sigmoid or tanh that was left off, if there was one.
    logits_of: str | None
    #: The class up to the first change. Without levels, a regressor has None, and no changes.
    first: int | None
    meaning: Meaning  # of the classes
    #: The classes' names, if they are known.
    names: tuple[str, ...] | None = None

    def __repr__(self) -> str:
        creases, changes = len(self.knots) - 2, len(self.changes)
        return self._described(
            f"LineSkeleton with {creases:,} crease(s) and {changes:,} change(s) of class"
        )

    def evaluate(self, t: ArrayLike) -> Floats:
        """Shape (n, outputs), read off the knots with no forward pass; NaN outside [0, 1]."""
        return _interpolate(as_floats(t, "t").ravel(), self.knots, self.values)

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the outputs against t, over the winning class's colour."""
        from hyperstrip.plotting import maps, style  # matplotlib is slow to import

        ax, outputs = maps.axes(ax), self.values.shape[1]
        if self.first is None:
            winners, names = {}, self.names or [f"output {index}" for index in range(outputs)]
        else:
            winners = {0.0: self.first} | {t: after for t, _, after in self.changes}
            names = class_names(self.names, self.meaning.classes)
        style.add_remark(ax, self.meaning.reading)
        maps.draw_line(ax, self.knots, self.values, winners, names, banded=bool(self.levels))
        ax.set_ylabel("logit" if self.logits_of else "output")
        return ax

    def _contents(self) -> Contents:
        header, arrays = setting_of(self.meaning, None, None, self.names)
        header |= {"changes": self.changes, "first": self.first}
        header["values_are_logits_of"] = self.logits_of
        return header, arrays | {"knots": self.knots, "values": self.values, "layers": self.layers}
