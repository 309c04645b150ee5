"""ONNX files as other tools write them. Onnxruntime is the judge."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from models import Lambda, between, check, check_file, export, public_network, random_plane
from networks import UNIT, sample
from onnx import helper, numpy_helper
from onnx.helper import make_node as node
from skl2onnx import to_onnx
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import hyperstrip as hs
from hyperstrip.read.onnx.torch_calls import OPERATORS
from hyperstrip.support.files import CHECKOUT

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
IMAGE = (1, 2, 4, 5)
_RNG = np.random.default_rng(0)
CONSTANTS = {
    "kernel": _RNG.normal(size=(2, 2, 3, 2)).astype(np.float32),
    "two": np.float32([0.5, 2]),
    "square": np.float32([[1, 2], [-3, 0.5]]),
    "half": np.float32(0.5),
    "scales": np.float32([1, 1, 1.5, 0.7]),
    "pads": np.int64([1, 0, 2, 1]),
    "axes": np.int64([-1, 2]),
    "last": np.int64(-1),
    "sizes": np.int64([2, 3]),
}


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model.onnx"


def write(path, nodes, opset=19, shape=IMAGE, outputs="y"):
    """A file from input x to output y, whose nodes may start from h = |x|."""
    graph = helper.make_graph(
        [node("Abs", ["x"], ["h"]), *nodes],
        "test",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in CONSTANTS.items()],
        value_info=[onnx.ValueInfoProto(name="h")],
    )
    imports = [helper.make_opsetid("", opset)]
    onnx.save(helper.make_model(graph, opset_imports=imports, ir_version=9), path)
    return path


def one(kind, *inputs, **attributes):
    return [node(kind, ["h", *inputs], ["y"], **attributes)]


POOL = {"kernel_shape": [3, 2], "strides": [2, 2]}
GRAPHS = [
    (19, one("ConvTranspose", "kernel", "two", strides=[2, 1], pads=[1, 0, 0, 1])),
    (19, one("ConvTranspose", "kernel", strides=[2, 2], output_padding=[1, 0])),
    (19, one("ConvTranspose", "kernel", strides=[2, 1], auto_pad="SAME_UPPER")),
    (19, one("ConvTranspose", "kernel", strides=[2, 2], output_shape=[8, 9])),
    (19, one("Conv", "kernel", auto_pad="VALID")),
    (19, one("Conv", "kernel", auto_pad="SAME_LOWER", strides=[1, 2])),
    (19, [node("Split", ["h", "sizes"], ["a", "y"], axis=3)]),
    (11, [node("Split", ["h"], ["a", "b"], axis=1), node("Max", ["a", "b"], ["y"])]),
    (19, one("Sum", "x", "half")),
    (19, one("Resize", "", "scales")),
    (19, one("Resize", "", "scales", mode="linear", coordinate_transformation_mode="asymmetric")),
    (19, one("Resize", "", "scales", mode="cubic")),
    (7, one("Upsample", scales=[1.0, 1.0, 2.0, 1.5])),
    (19, one("Pad", "pads", "half", "axes")),
    (19, one("Pad", "pads", "", "axes", mode="reflect")),
    (10, one("Pad", pads=[0, 1, 0, 0, 0, 0, 1, 0], value=1.5)),
    (19, [node("Erf", ["half"], ["c"]), node("Mul", ["h", "c"], ["y"])]),
    (19, [node("Neg", ["a"], ["y"]), node("Sub", ["h", "x"], ["a"])]),
    (7, one("BatchNormalization", *["two"] * 4, spatial=1)),
    (19, one("AveragePool", **POOL, ceil_mode=1, auto_pad="SAME_UPPER")),
    (19, one("AveragePool", **POOL, ceil_mode=1, auto_pad="VALID")),
    (19, one("AveragePool", **POOL, ceil_mode=1, pads=[1, 1, 1, 1], count_include_pad=1)),
    (19, one("AveragePool", kernel_shape=[2, 2], dilations=[2, 1])),
    (19, one("MaxPool", **POOL, ceil_mode=1, auto_pad="SAME_LOWER")),
    (19, one("MaxPool", **POOL, ceil_mode=1, pads=[2, 0, 0, 1], dilations=[1, 2])),
    (19, one("GlobalMaxPool")),
    (19, one("CumSum", "last", reverse=1, exclusive=1)),
    (13, one("ReduceMin", axes=[1], keepdims=0)),
    (19, one("HardSigmoid", alpha=0.7)),
]


@pytest.mark.parametrize(("opset", "nodes"), GRAPHS, ids=[g[1][0].op_type for g in GRAPHS])
def test_operators(opset, nodes, path):
    check_file(write(path, nodes, opset), random_plane(*IMAGE[1:]))


def test_a_softmax_of_opset_11_runs_over_all_later_axes(path):
    write(path, one("Softmax"), 11)
    check_file(path, random_plane(*IMAGE[1:]), lambda z: z.softmax(1))


def test_channels_last_as_keras_exports_it(path):
    nodes = [
        node("Transpose", ["x"], ["a"], perm=[0, 3, 1, 2]),
        node("Conv", ["a", "kernel", "two"], ["b"], auto_pad="SAME_UPPER"),
        node("Relu", ["b"], ["c"]),
        node("MaxPool", ["c"], ["d"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Transpose", ["d"], ["e"], perm=[0, 2, 3, 1]),
        node("Flatten", ["e"], ["f"]),
        node("Softmax", ["f"], ["y"]),
    ]
    write(path, nodes, shape=("n", 4, 4, 2))
    for plane in (random_plane(4, 4, 2), random_plane(32)):
        check_file(path, plane, lambda z: z.softmax(1))
    with pytest.raises(hs.HyperstripError, match=r"shape \(4, 4, 2\), not \(2, 4, 4\)"):
        hs.skelex(path, UNIT, plane=random_plane(2, 4, 4))


@pytest.mark.parametrize(
    ("steps", "settings"),
    [
        ([nn.BatchNorm2d(2).eval()], {"opset_version": 11}),
        ([nn.AvgPool2d(3, 2, 1, ceil_mode=True)], {}),
        ([nn.AvgPool2d(2, 2, 1, ceil_mode=True), nn.ReLU(), nn.AdaptiveAvgPool2d(1)], {}),
        ([nn.Conv2d(2, 2, 3, padding="valid")], {}),
        ([nn.Conv2d(2, 2, 3)], {"input_names": ["x"], "dynamic_axes": {"x": [0, 2, 3]}}),
    ],
)
def test_less_usual_exports(steps, settings, path):
    model, plane = nn.Sequential(*steps, nn.ReLU(), nn.Flatten()), random_plane(2, 5, 5)
    export(model, (1, 2, 5, 5), path, **settings)
    check(hs.skelex(path, UNIT, plane=plane), model, plane, 1e-5)


def test_dropout_in_training_mode_is_left_out_and_named(path):
    model = between(nn.Dropout(), nn.ReLU())
    settings = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    with pytest.warns(UserWarning, match="Dropout node .* stays on"):
        check(hs.skelex(export(model, (1, 2), path, **settings), UNIT), model, tolerance=1e-5)


def test_a_float64_file_keeps_its_precision(path):
    model = nn.Sequential(nn.Conv1d(1, 3, 2), nn.ReLU(), nn.AvgPool1d(2), nn.Flatten()).double()
    torch.onnx.export(model, (torch.zeros(1, 1, 3).double(),), path, dynamo=False)
    check(hs.skelex(path, UNIT, plane=random_plane(1, 3)), model, random_plane(1, 3), 1e-13)


@pytest.mark.parametrize("reshape", [nn.Identity(), Lambda(lambda h: h.view(1000, 6))])
def test_a_fixed_batch_makes_no_larger_network(reshape, path):
    model = between(nn.ReLU(), reshape)
    assert check_file(export(model, (1000, 2), path)).maps.network.sizes == (2, 6, 6, 3)


@pytest.mark.parametrize("settings", [{}, {"input_names": ["x"], "dynamic_axes": {"x": [0]}}])
def test_a_file_that_mixes_rows_is_refused(settings, path):
    export(between(Lambda(lambda h: h - h.mean(0))), (4, 2), path, **settings)
    with pytest.raises(hs.HyperstripError, match="mixes the rows"):
        hs.skelex(path, UNIT)


def test_a_wrong_reading_of_an_operator_is_caught(path, monkeypatch):
    monkeypatch.setitem(OPERATORS, "Abs", torch.relu)
    with pytest.raises(hs.HyperstripError, match="Abs node 'h' does not match onnxruntime"):
        hs.skelex(write(path, one("Neg"), shape=(1, 2)), UNIT)


def test_two_outputs(path):
    write(path, [*one("Neg"), node("Erf", ["x"], ["z"])], shape=(1, 2), outputs="zy")
    for select in ("y", 1, "1"):
        check_file(path, output=1, select=select)
    for select, message in [(None, "'z', 'y'.*--select"), ("z", "Erf node")]:
        with pytest.raises(hs.HyperstripError, match=message):
            hs.skelex(path, UNIT, select=select)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("estimator", [LogisticRegression(), MLPClassifier(8, random_state=0)])
def test_files_from_skl2onnx(estimator, classes, path):
    points = sample(UNIT).astype(np.float32)
    labels = (points.sum(1) > 0.2) * 1 + (classes == 3) * (points[:, 0] > 0.5)
    onnx.save(to_onnx(make_pipeline(StandardScaler(), estimator).fit(points, labels), points), path)
    expected, _ = onnxruntime.InferenceSession(path).run(None, {"X": points})
    assert len(set(expected)) == classes
    assert (hs.boundex(hs.skelex(path, UNIT)).classify(points) == expected).all()


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (one("Erf"), "Erf node 'y' is not a supported"),
        (one("Mul", "x"), "Mul node 'y' multiplies"),
        (one("Pow", "half"), "Pow node 'y' applies a power"),
        ([node("Cast", ["h"], ["i"], to=7), node("Cast", ["i"], ["y"], to=1)], "Cast node 'i'"),
        ([node("RandomNormal", [], ["r"], shape=[1]), *one("Add", "r")], "is random"),
        (one("Add", "nowhere"), "nothing computes 'nowhere'"),
        (one("Add", "y"), "cycle"),
    ],
)
def test_refusals_name_the_node(nodes, message, path):
    with pytest.raises(hs.HyperstripError, match=message):
        hs.skelex(write(path, nodes, shape=(1, 2)), UNIT)


def test_surplus_bytes_and_integer_inputs_are_refused(path):
    surplus, integers = (onnx.load(CHECKOUT / "data/networks/example.onnx") for _ in range(2))
    surplus.graph.initializer[0].raw_data += b"abcd"
    integers.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    for proto, message in [(surplus, "not a whole ONNX file"), (integers, "takes INT64 inputs")]:
        onnx.save(proto, path)
        with pytest.raises(hs.HyperstripError, match=message):
            hs.skelex(path, UNIT)


def test_external_data(path):
    proto, data = onnx.load(CHECKOUT / "data/networks/example.onnx"), path.with_name("w.bin")
    onnx.save(proto, path, save_as_external_data=True, location=data.name, size_threshold=0)
    assert len(hs.skelex(path, ((0, 26), (0, 26))).cells) == 71
    whole = data.rename(data.with_name("blob"))
    for damage, message in [
        (lambda: None, "w.bin, which is missing"),
        (lambda: data.symlink_to(whole), "w.bin, which is a symbolic link"),
        (lambda: data.write_bytes(whole.read_bytes()[:-4]), "w.bin, which is cut short"),
    ]:
        data.unlink(missing_ok=True)
        damage()
        with pytest.raises(hs.HyperstripError, match=message):
            hs.skelex(path, UNIT)


@pytest.mark.parametrize(("network", "cells"), [("1_1", 25_037), ("2_9", 27_297)])
def test_acas_xu(network, cells):
    path = public_network(f"ACASXU_run2a_{network}_batch_2000.onnx")
    plane = hs.Plane((0.15, 0, 0, 0.1, 0.1), (0.45, 0, 0, 0, 0), (0, 0.5, 0, 0, 0))
    skeleton, points = hs.skelex(path, UNIT, plane=plane), sample(UNIT, 100)
    assert len(skeleton.cells) == cells
    session, inputs = onnxruntime.InferenceSession(path), plane.embed(points).astype(np.float32)
    advice = [session.run(None, {"input": x[None, None, None]})[0].argmin() for x in inputs]
    assert hs.boundex(skeleton, rule="lowest").classify(points).tolist() == advice


@pytest.mark.parametrize("transposed", [0, 1])
def test_gemm_of_rank_3(path, transposed):
    write(path, one("Gemm", "square", transA=transposed), opset=29, shape=(1, 2, 2))
    plane, points = random_plane(2, 2), sample(UNIT)
    inputs = abs(plane.embed(points))
    expected = (inputs.mT if transposed else inputs) @ CONSTANTS["square"]
    ours = hs.skelex(path, UNIT, plane=plane).evaluate(points)
    np.testing.assert_allclose(ours, expected.reshape(len(points), -1), atol=1e-12)


def test_reduce_l1_over_no_axes(path):
    nodes = [node("ReduceL1", ["x"], ["y"], noop_with_empty_axes=1)]
    assert len(check_file(write(path, nodes, shape=(1, 2))).cells) == 4


def test_an_imputer_is_mapped_unless_it_replaces_a_number(path):
    table = sample(UNIT).astype(np.float32)
    model = make_pipeline(SimpleImputer(), LogisticRegression())
    proto = to_onnx(model.fit(table, table[:, 0] > table[:, 1]), table[:1])
    onnx.save(proto, path)
    assert (hs.boundex(path, UNIT).classify(table) == model.predict(table)).all()
    (imputer,) = (node for node in proto.graph.node if node.op_type == "Imputer")
    next(
        attribute for attribute in imputer.attribute if attribute.name == "replaced_value_float"
    ).f = 0
    onnx.save(proto, path)
    with pytest.raises(hs.HyperstripError, match="replaces the value 0"):
        hs.skelex(path, UNIT)
