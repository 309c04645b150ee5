import numpy as np
import pytest
import torch
from networks import UNIT, build, forward, gaussian_layers, sample
from stored_files import SAVED, reopened
from torch import nn

import hyperstrip as hs
from hyperstrip.geometry.skelex import cutting_job


class Branches(nn.Module):
    """Its first bend never switches on the box, and its next two run side by side."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.left, self.right, self.join = nn.Linear(500, 5), nn.Linear(2, 5), nn.Linear(5, 5)
        self.wide = nn.Linear(2, 500)
        self.double()

    def bends(self, x):
        first = self.wide(x) + 9
        left, right = self.left(first.relu() - 9), self.right(x)
        return first, left, right, self.join(left.relu() - right.abs()) + left

    def forward(self, x):
        return self.bends(x)[-1].relu()[:, :3] - x[:, :1]


@pytest.mark.parametrize("restricted", [False, True])
def test_each_edge_is_a_crease_of_its_layer(restricted, monkeypatch, tmp_path):
    if restricted:
        monkeypatch.setattr(cutting_job, "_LARGE", 0)
    model, box = Branches(), ((-0.5, 0.5), (-0.4, 0.6))
    skeleton = hs.skelex(model, box)
    assert (0 not in skeleton.maps.network.layers) == restricted
    with torch.no_grad():
        inputs = model.bends(torch.tensor(skeleton.cells.edges.mean(1)))
    creased = np.column_stack([abs(z.numpy()).min(1) < 1e-10 for z in inputs])
    assert (skeleton.edge_layers == creased.argmax(1)).all()
    assert set(skeleton.edge_layers) == {1, 2, 3}
    assert (reopened(skeleton, tmp_path).edge_layers == skeleton.edge_layers).all()


def test_layers_of_a_deep_chain_that_is_cut_in_many_batches():
    model = build(gaussian_layers(np.random.default_rng(0), [2, 64, 64, 64, 2]))
    skeleton = hs.skelex(model, UNIT)
    middles = skeleton.cells.edges.mean(1)
    creased = [abs(forward(model[: 2 * k + 1], middles)).min(1) < 1e-11 for k in range(3)]
    assert (skeleton.edge_layers == np.argmax(creased, 0)).all()


def test_layers_of_released_files():
    assert hs.load(SAVED / "format_1/skeleton.npz").edge_layers.tolist() == [0] * 4
    with pytest.raises(hs.HyperstripError, match="saved without its layers"):
        _ = hs.load(SAVED / "format_2/skeleton.npz").edge_layers


def test_extremes_and_slopes_of_a_pyramid():
    pyramid = build([([[3, 0], [0, 4]], [-0.3, 0]), ([[-1, -1], [0, 0]], [2, 7])], "abs")
    skeleton = hs.skelex(pyramid, ((-1, 1), (-10, 2)))
    assert skeleton.extremes() == pytest.approx(np.array([[-41.3, 2], [7, 7]]))
    assert skeleton.lipschitz() == pytest.approx([5, 0])


def test_extremes_and_slopes_of_a_graph_bound_its_samples(tmp_path):
    model, points = Branches(), torch.tensor(sample(UNIT, 40_000), requires_grad=True)
    skeleton, values = reopened(hs.skelex(model, UNIT), tmp_path), model(points)
    gradients = [
        torch.autograd.grad(column.sum(), points, retain_graph=True)[0] for column in values.T
    ]
    assert skeleton.lipschitz() == pytest.approx(
        [gradient.norm(dim=1).max().item() for gradient in gradients]
    )
    beyond = (skeleton.extremes() - np.transpose(values.detach().aminmax(dim=0))) * [-1, 1]
    assert (beyond > -1e-12).all() and (beyond < 0.03).all()
