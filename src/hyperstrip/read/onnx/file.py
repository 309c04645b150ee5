"""An ONNX file as a function of a torch batch, so that it can be traced."""

import graphlib
import math
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import external_data_helper
from torch import Tensor

from hyperstrip.errors import HyperstripError
from hyperstrip.read.onnx.nodes import Node, Value, as_tensor, first_line
from hyperstrip.read.outputs import choose, could_mean_a_column
from hyperstrip.support.parsing import unless_positions


def read(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise HyperstripError(f"there is no file {path}")
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
        if not proto.graph.output or not proto.opset_import:
            raise ValueError("it holds no graph")
        attributes = (entry for node in proto.graph.node for entry in node.attribute)
        for tensor in [*proto.graph.initializer, *(a.t for a in attributes if a.HasField("t"))]:
            if external_data_helper.uses_external_data(tensor):
                _load_data(tensor, path)
            onnx.numpy_helper.to_array(tensor)  # fails unless the bytes fit the shape
        return onnx.inliner.inline_local_functions(proto) if proto.functions else proto
    except HyperstripError:
        raise
    except (DecodeError, OSError, ValueError, TypeError) as error:
        raise damaged(path, first_line(error)) from error


def damaged(path: Path, cause: str) -> HyperstripError:
    cure = "Export the model with torch.onnx.export; pickles are never opened."
    return HyperstripError(f"{path} is not a whole ONNX file ({cause}). {cure}")


def _load_data(tensor: onnx.TensorProto, path: Path) -> None:
    data = path.parent / {e.key: e.value for e in tensor.external_data}.get("location", "")
    keeps = f"{path} keeps its weights in {data}, which"
    if data.is_symlink():
        raise HyperstripError(
            f"{keeps} is a symbolic link. ONNX does not follow links: copy the model and its data "
            "to one folder, for example with cp -L."
        )
    if not data.exists():
        raise HyperstripError(f"{keeps} is missing")
    try:
        external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
        tensor.data_location = onnx.TensorProto.DEFAULT
        onnx.numpy_helper.to_array(tensor)
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise HyperstripError(
            f"{keeps} is cut short or cannot be read ({first_line(error)})"
        ) from error


_SQUASHES = ("Softmax", "LogSoftmax", "Sigmoid", "Tanh", "Identity")


class OnnxModel:
    def __init__(self, path: Path, shape: tuple[int, ...], select: str | int | None) -> None:
        """shape is that of the inputs that it will be given, without their batch axis."""
        self.path, proto = path, read(path)
        graph = proto.graph
        self.constants: dict[str, Value] = {"": None}
        self.constants |= {t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer}
        inputs = [entry for entry in graph.input if entry.name not in self.constants]
        if len(inputs) != 1:
            raise HyperstripError(f"{path} has {len(inputs)} inputs, and only one can be mapped")
        self.input, kind = inputs[0].name, inputs[0].type.tensor_type
        if not _holds_floats(inputs[0]) or not kind.elem_type:
            name = onnx.TensorProto.DataType.Name(kind.elem_type)
            raise HyperstripError(f"{path} takes {name} inputs, and only floats can be mapped")
        declared = [max(0, dim.dim_value) for dim in kind.shape.dim]  # 0 for a dynamic axis
        self.batch, self.shape = self._fit(
            declared if kind.HasField("shape") else [0, *shape], shape
        )

        self.makers = {name: node for node in graph.node for name in node.output if name}
        self.output = self._choose(graph.output, select)
        #: What is left of `select` for the reader, which refuses a position meant for a column.
        self.select = select if could_mean_a_column(len(graph.output), select) else None
        if self._cuts_each_sigmoid(graph):
            raise HyperstripError(f"the classifier in {path} gives several labels to a row")
        opsets = {
            entry.domain.removesuffix("ai.onnx"): entry.version for entry in proto.opset_import
        }
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        self.nodes = [Node(node, opsets, dtype) for node in self._needed()]
        self.labels = {id(node): node.label for node in self.nodes}
        self.classes = self._classes(graph)
        #: That is what skl2onnx calls the output of a model without classes.
        self.regressor = proto.producer_name == "skl2onnx" and graph.output[0].name == "variable"

    def _cuts_each_sigmoid(self, graph: onnx.GraphProto) -> bool:
        """That is how skl2onnx finds the labels of a multi-label classifier."""
        cut = {name for node in graph.node if node.op_type == "Binarizer" for name in node.input}
        return any(self.makers[name].op_type == "Sigmoid" for name in cut & self.makers.keys())

    def _classes(self, graph: onnx.GraphProto) -> tuple[str, ...]:
        """The labels that skl2onnx keeps, unless they are mere positions."""
        found: list[Any] = [
            onnx.helper.get_attribute_value(attribute)
            for node in graph.node
            for attribute in node.attribute
            if attribute.name.startswith("classlabels_")
        ]
        found += [
            self.constants.get("classes", ())
            for node in graph.node
            if node.op_type == "ArrayFeatureExtractor" and node.input[0] == "classes"
        ]
        labels = next(iter(found), ())
        texts = (x.decode(errors="replace") if isinstance(x, bytes) else x for x in labels)
        return unless_positions(texts) or ()

    def _fit(self, declared: list[int], given: tuple[int, ...]) -> tuple[int | None, list[int]]:
        """The fixed batch size, if any, and the shape that a batch is to have in the file."""
        padded = [*[1] * len(declared), *given]  # a dynamic axis takes the given size
        full = [size or padded[axis] for axis, size in enumerate(declared, -len(declared))]
        batched = len(full) > 1 and (declared[0] < 2 or math.prod(full) != math.prod(given))
        one = full[batched:]
        if (size := math.prod(one)) != math.prod(given):
            cure = (
                "Give a plane, with a box of two sides"
                if given in [(2,), (3,)]
                else "Give vectors of that size"
            )
            raise HyperstripError(
                f"{self.path} takes {size} inputs, not {math.prod(given)}. {cure}."
            )
        theirs, ours = ([n for n in sizes if n > 1] for sizes in (one, given))
        if theirs != ours and min(len(theirs), len(ours)) > 1:
            raise HyperstripError(
                f"{self.path} takes inputs of shape {tuple(one)}, not {given}. Put the axes of "
                "your vectors in that order."
            )
        return (declared[0] or None, [-1, *one]) if batched else (1, one)

    def _choose(self, outputs: list[onnx.ValueInfoProto], select: str | int | None) -> str:
        distinct: dict[str, int] = {}  # logits and their softmax count as one
        for index, entry in enumerate(outputs):
            if _holds_floats(entry):
                distinct.setdefault(self._before(entry.name, _SQUASHES), index)
        chosen = outputs[choose([e.name for e in outputs], list(distinct.values()), select)]
        if not _holds_floats(chosen):
            raise HyperstripError(f"the output {chosen.name!r} holds labels, not scores")
        return self._before(chosen.name, ("ZipMap", "Identity"))

    def _before(self, name: str, kinds: tuple[str, ...]) -> str:
        for _ in self.makers:
            if name not in self.makers or self.makers[name].op_type not in kinds:
                break
            name = self.makers[name].input[0]
        return name

    def _needed(self) -> list[onnx.NodeProto]:
        """The nodes that lead to the output, in an order in which they can run."""
        needs: dict[str, list[str]] = {}
        waiting = [self.output]
        while waiting:
            if (name := waiting.pop()) in needs or name in self.constants or name == self.input:
                continue
            if name not in self.makers:
                raise damaged(self.path, f"nothing computes {name!r}")
            needs[name] = list(self.makers[name].input)
            waiting += needs[name]
        try:
            order = list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError:
            raise damaged(self.path, "its nodes form a cycle") from None
        return list({id(self.makers[n]): self.makers[n] for n in order if n in needs}.values())

    def __call__(self, x: Tensor) -> Tensor:
        values = self.constants | {self.input: x.reshape(self.shape)}
        for node in self.nodes:
            if missing := [name for name in node.proto.input if name not in values]:
                raise self._no_value(missing[0])
            results = node([values[name] for name in node.proto.input])
            pairs = zip(node.proto.output, results, strict=False)
            values |= {name: value for name, value in pairs if name and value is not None}
        if self.output not in values:
            raise self._no_value(self.output)
        return as_tensor(values[self.output])

    def _no_value(self, name: str) -> HyperstripError:
        kind = self.makers[name].op_type
        return HyperstripError(f"the output {name!r} of a {kind} node is not piecewise linear")

    def check_nodes(self) -> None:
        for node in self.nodes:
            node.check()


def _holds_floats(value: onnx.ValueInfoProto) -> bool:
    """Whether it may: a type that is not declared counts, and so do ZipMap's tables."""
    name = onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type)
    return "FLOAT" in name or name in ("DOUBLE", "UNDEFINED")
