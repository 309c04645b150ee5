"""From a user's model to a Network, checked against the model's own forward pass."""

import copy
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry.domain import Box, Plane
from hyperstrip.geometry.network import Floats, Network
from hyperstrip.geometry.tracing import Float64Logits, Tracer, only_output, tensors_in

_WHOLE_INPUT = Plane([0, 0], [1, 0], [0, 1])
# One point near each corner of the box and one inside, none on a line of symmetry.
_CHECKPOINTS = np.array([[-0.93, -0.81], [0.87, -0.95], [0.97, 0.79], [-0.83, 0.91], [0.13, -0.21]])


def import_network(model: Any, box: Box, plane: Plane | None) -> Network:
    if not isinstance(plane, Plane | None):
        raise HyperstripError(f"plane must be a Plane(origin, u, v), not {type(plane).__name__}")
    plane = plane or _WHOLE_INPUT
    points = box.from_unit(_CHECKPOINTS)
    inputs = plane.embed(points)
    with torch.inference_mode(False), torch.enable_grad():
        if isinstance(model, str | os.PathLike):
            from hyperstrip.geometry.onnx_model import OnnxModel  # onnx is slow to import

            module: nn.Module = OnnxModel(Path(model).expanduser())
        else:
            module = _frozen_copy(model)
        network = _trace(module, plane)
        with Float64Logits():
            batches = (torch.tensor(x[None], requires_grad=True).clone() for x in inputs)
            outputs = [only_output(module(batch)) for batch in batches]
    expected = np.stack([output.detach().numpy().ravel() for output in outputs])
    _compare(network(points), expected, 1e-9 * _size_of_terms(network, points, box))
    if not isinstance(model, nn.Module):
        module.check_against_reference(inputs)  # type: ignore[operator]
    return network


def _frozen_copy(model: Any) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise HyperstripError(
            f"model must be a torch.nn.Module or an ONNX file's path, not {type(model).__name__}"
        )
    model = getattr(model, "_orig_mod", model)  # the module inside torch.compile's wrapper
    for path, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            raise HyperstripError(
                f"layer '{path or 'model'}' is TorchScript, whose steps cannot be seen. Pass the "
                "original module, or export it to ONNX."
            )
    # deepcopy refuses computed tensors, such as a pruned weight or remembered activations.
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in tensors_in(vars(module))
        if value.requires_grad and not isinstance(value, nn.Parameter)
    }
    frozen = copy.deepcopy(model, computed).to("cpu", torch.float64).requires_grad_(False)
    frozen.eval()  # not chained: a model's own train() may return nothing
    return frozen


def _trace(module: nn.Module, plane: Plane) -> Network:
    tracer = Tracer(module)
    axes = torch.tensor(np.stack([plane.u, plane.v])).flatten(1)
    try:
        return tracer.trace(torch.tensor(plane.origin[None]), axes)
    except HyperstripError:
        raise
    except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
        cure = (
            "A model that does not take two inputs needs a plane."
            if plane is _WHOLE_INPUT
            else "The plane's vectors need the shape of one input, without the batch dimension."
        )
        raise HyperstripError(
            f"{tracer.place} fails on an input of shape {(1, *plane.origin.shape)}: "
            f"{str(error).partition(chr(10))[0].rstrip('.')}. {cure}"
        ) from error


def _size_of_terms(network: Network, points: Floats, box: Box) -> Floats:
    """For each output, the size of the numbers that went into it; rounding scales with that."""
    h, size = points, np.maximum(abs(box.low), abs(box.high))
    for layer in network.layers:
        inherited = abs(layer.weight).T * size
        largest = (
            inherited.max(1) if isinstance(inherited, np.ndarray) else inherited.max(1).toarray()
        )
        size = np.maximum(largest.ravel(), abs(h).max(0) @ abs(layer.weight) + abs(layer.bias))
        h = layer.activation(h @ layer.weight + layer.bias)
    return size


def _compare(ours: Floats, expected: Floats, tolerance: Floats) -> None:
    if ours.shape != expected.shape or (abs(ours - expected) > tolerance).any():
        raise HyperstripError(
            "the layers that were traced do not reproduce the model's own forward pass. It may be "
            "random, keep state between calls, or compute outside torch."
        )
