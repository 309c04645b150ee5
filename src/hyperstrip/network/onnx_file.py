"""Open an ONNX file, and evaluate single nodes of it as ONNX's own runtime does."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
from google.protobuf.message import DecodeError
from onnx import external_data_helper, helper

from hyperstrip.errors import HyperstripError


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


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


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
