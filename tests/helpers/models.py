"""Models as users write them, and the checks of their maps."""

import copy
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import shapely
import torch
from networks import UNIT, sample
from torch import nn

import hyperstrip as hs
from hyperstrip.experiments.building import Builder
from hyperstrip.experiments.spec import RunSpec
from hyperstrip.support.files import CHECKOUT


class Custom(nn.Module):
    """Two linear layers, joined by any function."""

    def __init__(self, function):
        super().__init__()
        self.first, self.last, self.function = nn.Linear(2, 6), nn.Linear(6, 3, False), function
        self.register_buffer("mean", torch.tensor([0.3, -0.2]))

    def forward(self, x):
        return self.last(self.function(self.first((x - self.mean) / 0.25).view(x.size(0), -1)))


def between(*modules):
    return nn.Sequential(nn.Linear(2, 6), *modules, nn.Linear(6, 3))


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def random_plane(*shape, size=1.0):
    origin, u, v = torch.randn(3, *shape, generator=torch.Generator().manual_seed(1))
    return hs.Plane(origin, size * u, size * v)


def inputs_on(plane, count=400):
    points = sample(UNIT, count)
    return points, points if plane is None else plane.embed(points)


def check(skeleton, model, plane=None, tolerance=1e-10, count=400, bent=True):
    """Compare the skeleton's values and its cells' maps with the model's forward pass."""
    points, inputs = inputs_on(plane, count)
    with torch.no_grad():
        expected = copy.deepcopy(model).double().eval()(torch.tensor(inputs)).reshape(count, -1)
    assert len(skeleton.cells) > 1 or not bent
    np.testing.assert_allclose(skeleton.evaluate(points), expected, atol=tolerance)
    tiles = skeleton.linear_regions()
    point, tile = shapely.STRtree(tiles.polygons).query(shapely.points(points), "intersects")
    values = tiles.affine[tile] @ np.column_stack([points, np.ones(count)])[point, :, None]
    np.testing.assert_allclose(values[..., 0], expected[point], atol=tolerance)


def without_shapes(path):
    """Before opset 22, ONNX infers a wrong shape for some pools that onnxruntime runs rightly."""
    proto = onnx.load(path)
    pools = [node for node in proto.graph.node if node.op_type.endswith("Pool")]
    if any(a.name == "ceil_mode" and a.i for node in pools for a in node.attribute):
        proto.graph.input[0].type.tensor_type.ClearField("shape")
        proto.graph.ClearField("value_info")
    return proto.SerializeToString()


def check_file(path, plane=None, squash=lambda z: z, output=0, count=40, **options):
    """Map an ONNX file, and compare with onnxruntime's results for one input at a time."""
    skeleton = hs.skelex(path, UNIT, plane=plane, **options)
    session = onnxruntime.InferenceSession(without_shapes(path))
    (entry,), (points, inputs) = session.get_inputs(), inputs_on(plane, count)
    declared = next(x for x in onnx.load(path).graph.input if x.name == entry.name)
    shape = [max(1, dim.dim_value) for dim in declared.type.tensor_type.shape.dim]
    batches = (np.resize(x, shape).astype(np.float32) for x in inputs)
    results = [session.run(None, {entry.name: batch})[output] for batch in batches]
    expected = np.array([np.ravel(result)[: skeleton.outputs] for result in results])
    ours = squash(torch.tensor(skeleton.evaluate(points)))
    np.testing.assert_allclose(ours, expected, atol=2e-5 * abs(expected).max())
    return skeleton


def export(model, shape, path, dynamo=False, **settings):
    torch.onnx.export(model.eval(), (torch.zeros(shape),), path, dynamo=dynamo, **settings)
    return path


def public_network(name):
    folder = Path(os.environ.get("HYPERSTRIP_NETWORKS_DIR", CHECKOUT / "data" / "raw"))
    if not (folder / name).exists():
        pytest.skip(f"put {name} in data/raw, or set HYPERSTRIP_NETWORKS_DIR")
    return folder / name


def books_cnn():
    model = Builder().model(RunSpec("cifar10", "cone", 10, 0), (32, 32, 3), torch.device("cpu"))
    model.trunk.bf16 = False
    return model.eval()


def pixels(size):
    plane = random_plane(32, 32, 3, size=size)
    return hs.Plane(128 + 40 * plane.origin, plane.u, plane.v)


def plain_cnn():
    """The same in float64."""
    model = books_cnn().double()
    return nn.Sequential(model.trunk, model.dense, model.activation, model.output)
