"""From a user's model to a Network, checked against the model's own forward pass."""

import inspect
import os
import traceback
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn

from hyperstrip.errors import HyperstripError
from hyperstrip.network import rounding
from hyperstrip.network.graph import MASKED, Network
from hyperstrip.read import terms
from hyperstrip.read.builder import Builder
from hyperstrip.read.frame import WRAPPING, Frame, check_resolution, spread
from hyperstrip.read.labelling import check_scale, columns_of, in_the_models_order, meaning_of
from hyperstrip.read.modes import Float64
from hyperstrip.read.outputs import A_COLUMN, choose, could_mean_a_column, named_outputs
from hyperstrip.read.sources import Source, lend
from hyperstrip.read.terms import Terms, Unsupported
from hyperstrip.read.tracing import Scores, Tracer, place_of
from hyperstrip.support.arrays import Floats
from hyperstrip.support.defaults import new_tensors_on_cpu
from hyperstrip.support.parsing import unless_positions
from hyperstrip.support.progress import busy


@runtime_checkable
class Fitted(Protocol):
    """A scikit-learn estimator."""

    def get_params(self) -> dict[str, Any]: ...


Model = nn.Module | str | os.PathLike[str] | Fitted

# The forward pass is sampled at the most points that this many multiplications allow.
_BUDGET, _FEWEST_POINTS, _MOST_POINTS = 2e9, 16, 64
# One error for the whole box will do, if it is at most this many times the smallest one.
_LOOSEST = 1e4
# A longer row is taken for an image, and is not searched for columns that the model never reads.
_MOST_COLUMNS = 500
_ONLY_PIPELINES = "and only a scikit-learn pipeline can read that"


@dataclass(frozen=True, eq=False)
class Samples:
    """The model's own float64 outputs, for checking whatever is made of its network."""

    points: Floats  # (n, dimensions), in [-1, 1]
    outputs: Floats  # (n, outputs)
    errors: Floats  # how far rounding may have moved them


@dataclass(frozen=True, eq=False)
class Imported:
    network: Network
    samples: Samples
    bounds: list[Floats]  # see rounding.Measurement
    features: tuple[str, ...] | None = None  # the names of the model's inputs, if it knows them
    unread: tuple[int, ...] = ()  # the places of the frame's columns that it never reads

    def tight_bounds(self) -> list[Floats] | None:
        """The bounds, if one error for the whole box will do in place of each point's own."""
        return self.bounds if (self.bounds[-1] <= _LOOSEST * self.samples.errors).all() else None


def import_network(
    model: Model, frame: Frame, select: str | int | None = None, progress: bool = False
) -> Imported:
    with (
        busy("reading the model", progress),
        torch.inference_mode(False),
        torch.no_grad(),
        new_tensors_on_cpu(),
    ):
        if isinstance(model, nn.Module):
            return _read_module(model, frame, select)
        if isinstance(model, str | os.PathLike):
            return _read_file(Path(model).expanduser(), frame, select)
        if isinstance(model, Fitted) and not isinstance(model, type):
            return _read_estimator(model, frame, select)
    raise HyperstripError(
        "model must be a torch.nn.Module, an ONNX file's path or a scikit-learn model, not "
        f"{type(model).__name__}"
    )


def features_of(model: Any) -> tuple[str, ...] | None:
    """The names of its inputs, if it knows them."""
    if isinstance(model, nn.Module):
        return unless_positions(columns_of(model) or ())
    if not type(model).__module__.startswith("sklearn."):
        return None
    from hyperstrip.read.pipelines import feature_names

    return feature_names(model)


def _read_module(model: nn.Module, given: Frame, select: str | int | None) -> Imported:
    frame, places = in_the_models_order(model, given)
    frame.require_numbers(_ONLY_PIPELINES)
    check_scale(model, frame)
    # A plane cannot vary three inputs, or feed a forward method that takes several tensors.
    if len(frame.axes) == 3 or _takes_several(model):
        frame = replace(frame, cure=WRAPPING)
    with lend(model) as source:
        imported = _read(source, frame, select)
    unread = given.places_but(set(np.delete(places, imported.unread)))
    network = replace(imported.network, meaning=meaning_of(model, imported.network.meaning))
    return replace(imported, network=network, features=features_of(model), unread=unread)


def _takes_several(model: nn.Module) -> bool:
    with suppress(ValueError):  # TorchScript has no signature, and is refused later
        arguments = inspect.signature(model.forward).parameters.values()
        return (
            sum(a.default is a.empty and a.kind is a.POSITIONAL_OR_KEYWORD for a in arguments) > 1
        )
    return False


def _read_file(path: Path, frame: Frame, select: str | int | None) -> Imported:
    from hyperstrip.read.onnx.file import OnnxModel

    frame.require_numbers(_ONLY_PIPELINES)
    file = OnnxModel(path, frame.origin.shape, select)
    imported = _read(Source(file, file.labels, file.batch), frame, file.select)
    file.check_nodes()
    labels = file.classes if len(file.classes) == imported.network.meaning.classes else None
    return _with_meaning(imported, labels=labels, regressor=file.regressor)


def _read_estimator(model: Fitted, frame: Frame, select: str | int | None) -> Imported:
    try:
        from hyperstrip.read.estimators import Estimator
    except ModuleNotFoundError as error:
        raise HyperstripError(
            f"mapping a {type(model).__name__} needs {error.name}: install hyperstrip[sklearn]"
        ) from error
    estimator = Estimator(model, frame)
    imported = import_network(*estimator.split(), select)
    samples = imported.samples
    estimator.check(samples.points, samples.outputs, rounding.MARGIN * samples.errors)
    imported = _with_meaning(imported, **estimator.about)
    return replace(imported, features=estimator.features, unread=estimator.unread())


def _with_meaning(imported: Imported, **changes: Any) -> Imported:
    meaning = replace(imported.network.meaning, **changes)
    return replace(imported, network=replace(imported.network, meaning=meaning))


def _read(source: Source, frame: Frame, select: str | int | None) -> Imported:
    """A batch of one is quickest. Some models need their own size, or two rows, or a second run."""
    with suppress(HyperstripError):
        return _Reader(source, frame, 1).read(select)
    return _Reader(source, frame, source.batch or 2).read(select)


@dataclass(frozen=True, eq=False)
class _Reader:
    """One reading of a model. It follows the first row of a batch; the others are constant."""

    source: Source
    frame: Frame
    batch: int

    def read(self, select: str | int | None) -> Imported:
        graph = Builder(len(self.frame.axes))
        tracer = Tracer(self.source, graph)
        x = torch.tensor(self._alone(self.frame.embed(np.zeros((1, graph.dimensions)))))
        tracer.assign(x[0], self.frame.terms(graph))
        outputs = dict(named_outputs(self._run(tracer, x)))
        if tracer.refusal:
            raise tracer.refusal
        name, scores = self._choose(tracer, outputs, select)
        try:
            network = graph.finish(scores.logits, scores.last_steps)
        except Unsupported as error:
            raise HyperstripError(f"the model {error}") from None

        count = int(np.clip(_BUDGET / network.cost, _FEWEST_POINTS, _MOST_POINTS))
        points = spread(count, graph.dimensions)
        ours = rounding.measure(network, points)
        # Now and then a random error is small by chance, so none counts as far below the usual.
        errors = np.maximum(ours.errors, np.sort(ours.errors, 0)[count // 2] / 4)
        errors += rounding.FOLDED * np.abs(scores.offset)
        unread = self._unread(name, scores) if self.frame.stored else ()
        expected = self._check(self.frame.embed(points), name, scores, ours.outputs, errors)
        check_resolution(network, self.frame, ours.errors)
        tracer.warn()
        return Imported(network, Samples(points, expected, errors), ours.bounds, unread=unread)

    def _unread(self, name: str, scores: Scores) -> tuple[int, ...]:
        """The columns in which NaN changes nothing. Even a weight of zero would pass it on."""

        def output(row: Floats) -> Tensor:
            mode = Float64(self.source.copies, scores.left_off)
            return dict(named_outputs(self._run(mode, torch.tensor(self._alone(row)))))[name]

        if self.frame.origin.ndim > 1 or self.frame.origin.size > _MOST_COLUMNS:
            return ()
        row = self.frame.embed(spread(4, 2)[:1])
        usual, unread = output(row), []
        for place in range(row.size):
            with suppress(HyperstripError):  # a model that fails on the NaN has read it
                if output(np.where(np.arange(row.size) == place, np.nan, row)).equal(usual):
                    unread.append(place)
        return tuple(unread)

    def _alone(self, first: Floats) -> Floats:
        return np.concatenate([first, *[self.frame.origin[None]] * (self.batch - 1)])

    def _run(self, mode: Float64, x: Tensor) -> object:
        try:
            return self.source.run(mode, x)
        except (HyperstripError, MemoryError):
            raise
        except Exception as error:
            place = place_of(reversed([*traceback.walk_tb(error.__traceback__)]), self.source)
            cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
            raise HyperstripError(
                f"{place} fails on a batch of shape {tuple(x.shape)}: {cause}. {self.frame.cure}"
            ) from error

    def _choose(
        self, tracer: Tracer, outputs: dict[str, Tensor], select: str | int | None
    ) -> tuple[str, Scores]:
        def first_row(tensor: Tensor) -> Terms:
            traced = tracer.terms_of(tensor)
            flat = (terms.of(tensor) if traced is None else traced).ravel()
            return flat[: len(flat) // self.batch]

        distinct: dict[bytes | int, int] = {}  # logits and their softmax count as one
        for index, tensor in enumerate(outputs.values() if len(outputs) > 1 else ()):
            if tensor.is_floating_point() and tracer.terms_of(tensor) is not None:
                try:
                    distinct.setdefault(tracer.scores(first_row(tensor)).logits.tobytes(), index)
                except HyperstripError:
                    distinct[index] = index
        name = list(outputs)[choose(list(outputs), list(distinct.values()), select)]
        if not len(row := first_row(outputs[name])):
            raise HyperstripError("the model gives no output for each input")
        if len(row) > 1 and could_mean_a_column(len(outputs), select):
            raise HyperstripError(
                f"select chooses among the tensors that a model returns, and this one returns one, "
                f"of {len(row)} columns. If those are its classes, leave select out. {A_COLUMN}"
            )
        return name, tracer.scores(row)

    def _check(
        self, inputs: Floats, name: str, scores: Scores, ours: Floats, errors: Floats
    ) -> Floats:
        """The model's own logits at these inputs, which must be ours."""

        def forward(batch: Floats) -> Floats:
            result = self._run(Float64(self.source.copies, scores.left_off), torch.tensor(batch))
            output = dict(named_outputs(result)).get(name, torch.empty(0))
            if output.numel() != len(batch) * ours.shape[1]:
                raise HyperstripError(
                    "the number of the model's outputs does not follow the batch size"
                )
            logits = output.detach().numpy().reshape(len(batch), -1) - scores.offset
            return np.where(np.isneginf(logits), MASKED, logits)

        def in_batches(size: int) -> Floats:
            filled = np.resize(inputs, (-(-len(inputs) // size), size, *inputs.shape[1:]))
            return np.concatenate([forward(batch) for batch in filled])[: len(inputs)]

        def agrees(expected: Floats) -> bool:
            return bool((abs(ours - expected) <= rounding.MARGIN * errors).all())

        try:
            expected = in_batches(self.source.batch or len(inputs))
        except HyperstripError:
            expected = in_batches(self.source.batch or self.batch)
        if agrees(expected):
            return expected
        if self.batch == 1 and agrees(columns := expected.reshape(-1, len(inputs)).T):
            return columns  # the model gives each input a column
        if agrees(np.stack([forward(self._alone(x[None]))[0] for x in inputs])):
            raise HyperstripError(
                "the model mixes the rows of a batch: its outputs for one input depend on the "
                "others, so it has no single map"
            )
        raise HyperstripError(
            "the layers that were traced do not reproduce the model's own forward pass. It may be "
            "random, keep state between calls, or compute outside torch."
        )
