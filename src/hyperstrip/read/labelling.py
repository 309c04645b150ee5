"""What a model from `Results.model` knows: its columns, its labels, and that it gives logits."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import nn

from hyperstrip.data.ends import Inputs, Labels
from hyperstrip.errors import HyperstripError
from hyperstrip.network.graph import Meaning
from hyperstrip.read.frame import Frame, spread
from hyperstrip.support.parsing import unless_positions


def _in_a_row(model: nn.Module) -> list[nn.Module]:
    """The layers of nested Sequentials. Any other module's wiring is unknown."""
    if type(model) is not nn.Sequential:
        return [model]
    return [layer for child in model for layer in _in_a_row(child)]


def _inputs_of(model: nn.Module) -> Inputs | None:
    first = next(iter(_in_a_row(model)), None)
    return first if isinstance(first, Inputs) else None


def columns_of(model: nn.Module) -> tuple[str, ...] | None:
    return getattr(_inputs_of(model), "columns", None)


def check_scale(model: nn.Module, frame: Frame) -> None:
    """The model cannot look at its inputs' values while it is traced, so it is shown some now."""
    if inputs := _inputs_of(model):
        inputs.check_values(torch.tensor(frame.embed(spread(4, len(frame.axes)))))


def meaning_of(model: nn.Module, traced: Meaning) -> Meaning:
    """A model that ends in `Labels` was trained on the softmax of what it returns."""
    layers = [x for x in _in_a_row(model) if not isinstance(x, nn.Softmax | nn.LogSoftmax)]
    if not layers or not isinstance(layers[-1], Labels):
        return traced
    steps = traced.last_steps if traced.has_softmax else (*traced.last_steps, "softmax")
    return replace(traced, labels=layers[-1].labels, last_steps=steps)


def in_the_models_order(model: nn.Module, frame: Frame) -> tuple[Frame, Sequence[int]]:
    """The frame with the model's columns alone, and the place that each of them had."""
    columns, given, places = columns_of(model), frame.features, range(frame.origin.size)
    if columns is None:
        _check_inner_columns(model, given or ())
        return frame, places
    named = unless_positions(columns)
    numbered = set(columns) == set(map(str, range(len(columns))))
    if given is None and named and numbered:
        raise HyperstripError(
            f"the model's columns are numbered {', '.join(columns)}, so a row that counts up from "
            "0 could go by those numbers or by position. Give it as X.iloc[[0]] has it."
        )
    if given is None or not (named or set(given) & set(columns)):
        return frame, places
    return frame.in_order(columns), [given.index(name) for name in columns]


def _check_inner_columns(model: nn.Module, features: Sequence[str]) -> None:
    """Inside another module, a model gets its inputs by position, so names could mislead."""
    for layer in model.modules():
        columns = (layer.columns or ()) if isinstance(layer, Inputs) else ()
        if set(columns) == set(features) and columns != tuple(features):
            raise HyperstripError(
                "the module holds a model whose columns are in another order than the row's. Put "
                f"the row in that order: {', '.join(columns)}."
            )
