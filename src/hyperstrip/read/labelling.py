"""The columns and the labels that a model from `Results.model` knows."""

from collections.abc import Sequence

from torch import nn

from hyperstrip.errors import HyperstripError
from hyperstrip.models import Inputs, Labels


def _in_a_row(model: nn.Module) -> list[nn.Module]:
    """The layers of nested Sequentials. Any other module's wiring is unknown."""
    if type(model) is not nn.Sequential:
        return [model]
    return [layer for child in model for layer in _in_a_row(child)]


def columns_of(model: nn.Module) -> tuple[str, ...] | None:
    first = next(iter(_in_a_row(model)), None)
    return first.columns if isinstance(first, Inputs) else None


def labels_of(model: nn.Module) -> tuple[str, ...] | None:
    layers = [x for x in _in_a_row(model) if not isinstance(x, nn.Softmax | nn.LogSoftmax)]
    return layers[-1].labels if layers and isinstance(layers[-1], Labels) else None


def check_inner_columns(model: nn.Module, features: Sequence[str] | None) -> None:
    """Inside another module, a model gets its inputs by position, so names could mislead."""
    if not features or columns_of(model):
        return
    for layer in model.modules():
        columns = (layer.columns or ()) if isinstance(layer, Inputs) else ()
        if set(columns) == set(features) and columns != tuple(features):
            raise HyperstripError(
                "the module holds a model whose columns are in another order than the row's. Put "
                f"the row in that order: {', '.join(columns)}."
            )
