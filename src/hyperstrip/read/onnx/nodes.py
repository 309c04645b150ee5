"""One node of an ONNX graph, run in torch where it depends on the input, and else by onnxruntime.

Tensors depend on the input, and numpy arrays do not.
"""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
import torch
from onnx import helper
from torch import Tensor

from hyperstrip.errors import HyperstripError
from hyperstrip.read import windows
from hyperstrip.read.onnx.torch_calls import MOVES, OPERATORS, RESAMPLES
from hyperstrip.support.arrays import Floats


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


class Reference:
    """One node as a model of its own, for inputs of the types that it is first given."""

    def __init__(self, node: onnx.NodeProto, opset: int, feed: Mapping[str, np.ndarray]) -> None:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
            for name, x in feed.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        self.model = helper.make_model(
            helper.make_graph([node], "node", inputs, outputs),
            opset_imports=[helper.make_opsetid(node.domain, opset)],
            ir_version=10,
        )

    @cached_property
    def _runner(self) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            content = self.model.SerializeToString()
            return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception:  # its errors share no base; it lacks old opsets and many float64 kernels
            from onnx.reference import ReferenceEvaluator

            return ReferenceEvaluator(self.model)

    def __call__(self, feed: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        return [np.asarray(result) for result in self._runner.run(None, dict(feed))]


Value = Tensor | np.ndarray | None
#: Operator -> the input of which it reads only the shape or the type.
_GLANCES = {"Shape": 0, "Size": 0, "EyeLike": 0, "CastLike": 1}
#: The largest weight that is checked in float32, and how far onnxruntime may then differ from us,
#: as a share of the node's largest result.
_FITS_FLOAT32, _FLOAT32_MISS = 1e20, 1e-3
_RANDOM = ("Random", "Bernoulli", "Multinomial")


def _is_float(array: np.ndarray) -> bool:
    return "float" in array.dtype.name  # bfloat16 is not of numpy's kind "f"


def as_tensor(value: Value) -> Any:
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.astype(np.float64 if _is_float(value) else value.dtype))
    return value


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.strings:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class Node:
    def __init__(self, proto: onnx.NodeProto, opsets: Mapping[str, int], dtype: np.dtype) -> None:
        self.proto, self.dtype = copy.deepcopy(proto), dtype
        self.proto.domain = domain = "" if proto.domain == "ai.onnx" else proto.domain
        self.kind = f"{domain}.{proto.op_type}" if domain else proto.op_type
        self.label = f"{proto.op_type} node {proto.name or proto.output[0]!r}"
        self.opset = opsets.get(domain, 1)
        self.attributes = {entry.name: _attribute(entry) for entry in proto.attribute}
        if self.kind.endswith("Softmax") and self.opset < 13:
            self.attributes["flatten_from"] = self.attributes.pop("axis", 1)
        if self.kind == "BatchNormalization" and any(proto.output[1:]):
            self.attributes["training_mode"] = 1  # how opsets before 14 say so
        self.example: list[Any] = []  # the inputs of its last run in torch; of a tensor, its shape

    def __call__(self, inputs: list[Value]) -> Sequence[Value]:
        live = [isinstance(value, Tensor) for value in inputs]
        glanced = _GLANCES.get(self.kind)
        if glanced is not None and isinstance(x := inputs[glanced], Tensor):
            inputs[glanced], live[glanced] = np.zeros(x.shape, self.dtype), False
        if self.kind.startswith(_RANDOM):
            raise HyperstripError(f"{self.label} is random")
        if not any(live) and not any(entry.HasField("g") for entry in self.proto.attribute):
            return self._constants(inputs)
        if self.kind in MOVES:
            return self._move(inputs)
        if self.kind not in OPERATORS and self.kind not in RESAMPLES:
            raise HyperstripError(f"{self.label} is not a supported piecewise-linear step")
        results = self._compute(inputs)
        self.example = [x.shape if isinstance(x, Tensor) else x for x in inputs]
        return results

    def _feed(self, inputs: Sequence[Any]) -> tuple[onnx.NodeProto, dict[str, np.ndarray]]:
        """The node with a name of its own for each input, and those inputs."""
        proto = copy.deepcopy(self.proto)
        proto.input[:] = ["" if x is None else f"input {i}" for i, x in enumerate(inputs)]
        return proto, {name: x for name, x in zip(proto.input, inputs, strict=True) if name}

    def _reference(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        proto, feed = self._feed(inputs)
        return Reference(proto, self.opset, feed)(feed)

    def _constants(self, inputs: list[Value]) -> Sequence[Value]:
        if self.kind == "Constant" and "value" in self.attributes:
            return [onnx.numpy_helper.to_array(self.attributes["value"])]
        if self.kind == "Identity":
            return inputs
        return self._reference(inputs)

    def _compute(self, inputs: list[Value]) -> Sequence[Value]:
        if self.kind in RESAMPLES:
            return [self._resample(inputs)]
        try:
            result = OPERATORS[self.kind](*map(as_tensor, inputs), **self.attributes)
        except (TypeError, NotImplementedError) as error:
            raise HyperstripError(f"{self.label} has an unsupported setting: {error}") from error
        return result if isinstance(result, tuple) else [result]

    def _move(self, inputs: list[Value]) -> Sequence[Value]:
        """Run the node on the numbers of its entries, and pick those. 0 stands for padding."""
        if self.attributes.get("reduction", "none") != "none":
            raise HyperstripError(f"{self.label} has an unsupported setting: reduction")
        parts = [torch.tensor([self.attributes.get("value", 0.0)], dtype=torch.float64)]
        numbered = list(inputs)
        for position in range(len(inputs))[MOVES[self.kind]]:
            if inputs[position] is not None:
                part, first = as_tensor(inputs[position]), sum(map(len, parts))
                numbered[position] = np.arange(first, first + part.numel(), 1.0).reshape(part.shape)
                parts.append(part.flatten())
        if any(isinstance(value, Tensor) for value in numbered):
            raise HyperstripError(f"{self.label} picks places that depend on the input")
        proto, feed = self._feed(numbered)
        for attribute in proto.attribute:
            if attribute.name == "value":
                attribute.f = 0
        entries, numbers = torch.cat(parts), Reference(proto, self.opset, feed)(feed)
        return [entries.take(torch.from_numpy(places.astype(np.int64))) for places in numbers]

    def _resample(self, inputs: list[Value]) -> Tensor:
        x, *settings = inputs
        if not isinstance(x, Tensor) or any(isinstance(value, Tensor) for value in settings):
            raise HyperstripError(f"{self.label} has a size that depends on the input")
        proto, feed = self._feed([np.zeros(x.shape, np.float32), *settings])
        reference = Reference(proto, self.opset, feed)

        def apply(batch: Floats) -> Floats:
            feeds = (feed | {proto.input[0]: one} for one in batch.astype(np.float32))
            return np.stack([reference(feed)[0] for feed in feeds]).astype(np.float64)

        for axis, matrix in enumerate(windows.axis_matrices(apply, x.shape)):
            if not np.array_equal(matrix, np.eye(x.shape[axis])):
                x = (x.movedim(axis, -1) @ torch.from_numpy(matrix.T.copy())).movedim(-1, axis)
        return x

    def check(self) -> None:
        """Compare our reading with onnxruntime's, on random inputs of the shapes that it had."""
        if not self.example:
            return
        rng, low = (
            np.random.default_rng(0),
            0.1 if self.kind.endswith(("Log", "Normalizer")) else -4,
        )
        example = self.example[: 1 if self.kind == "Dropout" else None]
        arrays = [
            rng.uniform(low, 4, x).astype(np.float32) if isinstance(x, tuple) else x
            for x in example
        ]
        # Float32 has every kernel, but a float64 file may hold weights beyond its range.
        floats = [x for x in arrays if x is not None and _is_float(x)]
        largest = [float(abs(x[np.isfinite(x)]).max(initial=0)) for x in floats if x.itemsize == 8]
        dtype = (
            np.float32
            if all(not n or 1 / _FITS_FLOAT32 < n < _FITS_FLOAT32 for n in largest)
            else np.float64
        )
        arrays = [x.astype(dtype) if x is not None and _is_float(x) else x for x in arrays]
        try:
            expected = self._reference(arrays)
        except Exception as error:  # onnxruntime's errors share no base
            raise HyperstripError(
                f"{self.label} fails in onnxruntime: {first_line(error)}"
            ) from error
        given = zip(example, arrays, strict=True)
        ours = self._compute([as_tensor(x) if isinstance(was, tuple) else x for was, x in given])
        for mine, theirs in zip(ours, expected, strict=False):
            if isinstance(mine, Tensor) and mine.is_floating_point():
                theirs = theirs.astype(np.float64)
                noise = _FLOAT32_MISS * abs(theirs[np.isfinite(theirs)]).max(
                    initial=1 / _FITS_FLOAT32
                )
                if mine.shape != theirs.shape or not np.allclose(mine.double(), theirs, 0, noise):
                    raise HyperstripError(f"{self.label} does not match onnxruntime's result")
