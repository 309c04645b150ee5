"""An ONNX file as a torch module, one child for each node, so that it can be traced."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError
from onnx.reference import ReferenceEvaluator
from torch import Tensor, nn

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry.network import Floats
from hyperstrip.geometry.onnx_operators import OPERATORS


def _tensor(proto: onnx.TensorProto) -> Tensor:
    array = onnx.numpy_helper.to_array(proto)
    return torch.tensor(array if array.dtype.kind in "iub" else array.astype(np.float64))


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return _tensor(value)
    return value.decode() if isinstance(value, bytes) else value


class _Node(nn.Module):
    def __init__(self, node: onnx.NodeProto, opset: int) -> None:
        super().__init__()
        self.node, self.onnx_name = node, f"{node.op_type} node {node.name or node.output[0]!r}"
        if node.op_type not in OPERATORS or node.domain not in ("", "ai.onnx"):
            raise HyperstripError(f"{self.onnx_name} is not a supported piecewise-linear step")
        self.attributes = {entry.name: _attribute(entry) for entry in node.attribute}
        if "Softmax" in node.op_type and opset < 13:
            self.attributes["flatten_from"] = self.attributes.pop("axis", 1)
        if node.op_type == "BatchNormalization" and len(node.output) > 1:
            self.attributes["training_mode"] = 1  # how opsets before 14 say so
        # onnx's evaluator gives old batch norms the batch's statistics, misplaces a pool's last
        # window in ceil mode, and applies dropout. The tests compare these with torch instead.
        self.has_reference = not (
            (node.op_type == "BatchNormalization" and opset < 14)
            or self.attributes.get("ceil_mode")
            or node.op_type == "Dropout"
        )

    def forward(self, *inputs: Tensor | None) -> Tensor:
        try:
            return OPERATORS[self.node.op_type](*inputs, **self.attributes)
        except (TypeError, NotImplementedError) as error:
            raise HyperstripError(
                f"{self.onnx_name} has an unsupported setting: {error}"
            ) from error


class OnnxModel(nn.Module):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self.proto = path, _read(path)
        graph = self.proto.graph
        self.constants = {entry.name: _tensor(entry) for entry in graph.initializer}
        inputs = [entry for entry in graph.input if entry.name not in self.constants]
        if len(inputs) != 1 or len(graph.output) != 1:
            raise HyperstripError(
                f"{path} has {len(inputs)} inputs and {len(graph.output)} outputs, not one each"
            )
        self.input = inputs[0]
        kind = self.input.type.tensor_type
        if (
            "FLOAT" not in (name := onnx.TensorProto.DataType.Name(kind.elem_type))
            and name != "DOUBLE"
        ):
            raise HyperstripError(f"{path} takes {name} inputs, and only floats can be mapped")
        self.shape = [max(0, dim.dim_value) for dim in kind.shape.dim]  # 0 for a dynamic axis
        #: A file exported for a fixed batch of several gets copies of our one input.
        self.copies = max(1, self.shape[0]) if len(self.shape) > 1 else 1
        opset = max(e.version for e in self.proto.opset_import if e.domain in ("", "ai.onnx"))
        self.steps = [_Node(node, opset) for node in graph.node]
        self.nodes = nn.ModuleList(self.steps)

    def _batch(self, x: Tensor) -> Tensor:
        given = [*[1] * len(self.shape), *x.shape]  # a dynamic axis takes the plane's size
        shape = [size or given[axis] for axis, size in enumerate(self.shape, -len(self.shape))]
        if len(shape) > 1:
            shape[0] = self.copies
        if (size := int(np.prod(shape)) // self.copies) != x.numel():
            cure = "Give a plane" if x.numel() == 2 else "Give the plane vectors of that size"
            raise HyperstripError(f"{self.path} takes {size} inputs, not {x.numel()}. {cure}.")
        return x.reshape(1, -1).expand(self.copies, -1).reshape(shape)

    def forward(self, x: Tensor) -> Tensor:
        values: dict[str, Any] = {"": None, **self.constants, self.input.name: self._batch(x)}
        for child in self.steps:
            values[child.node.output[0]] = child(*(values[name] for name in child.node.input))
        return values[self.proto.graph.output[0].name].reshape(self.copies, -1)[0]

    def check_against_reference(self, inputs: Floats) -> None:
        """Compare with onnx's own evaluator, which runs in the file's precision."""
        dtype = onnx.helper.tensor_dtype_to_np_dtype(self.input.type.tensor_type.elem_type)
        evaluator = ReferenceEvaluator(self.proto)
        for x in inputs.astype(dtype):
            exact = torch.tensor(x.astype(np.float64))
            feed = {self.input.name: self._batch(exact).numpy().astype(dtype)}
            with np.errstate(all="ignore"):
                theirs: Any = evaluator.run(None, feed, intermediate=True)
            self._check_nodes(theirs)

    def _check_nodes(self, theirs: dict[str, Any]) -> None:
        """Node by node from the evaluator's inputs, so that its rounding does not add up."""
        for child in self.steps:
            node = child.node
            arrays = [
                None if theirs[name] is None else np.asarray(theirs[name]) for name in node.input
            ]
            floats = [a for a in arrays if a is not None and a.dtype.kind == "f" and a.size]
            ours = child(
                *(a if a is None else _tensor(onnx.numpy_helper.from_array(a)) for a in arrays)
            )
            expected = np.asarray(theirs[node.output[0]])
            if not child.has_reference or not floats or not np.isfinite(expected).all():
                continue
            scale = max(abs(expected).max(initial=0), abs(floats[0]).max())
            noise = np.finfo(floats[0].dtype).eps ** 0.5 * scale
            if ours.shape != expected.shape or (abs(ours.numpy() - expected) > noise).any():
                raise HyperstripError(
                    f"{child.onnx_name} does not match onnx's own evaluation of it"
                )


def _read(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise HyperstripError(f"there is no file {path}")
    try:
        proto = onnx.load(path, format="protobuf")
        onnx.checker.check_model(proto)
        for weights in proto.graph.initializer:
            onnx.numpy_helper.to_array(weights)  # the checker lets surplus bytes pass
    except (DecodeError, onnx.checker.ValidationError, OSError, ValueError) as error:
        cure = "Export the model with torch.onnx.export; pickles are never opened."
        cause = str(error).partition("\n")[0].rstrip(".")
        raise HyperstripError(f"{path} is not a whole ONNX file ({cause}). {cure}") from error
    return proto
