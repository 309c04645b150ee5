"""The contract of `nearest`, against a grid of the model's own float32 forward passes."""

import copy
import itertools

import numpy as np
import pytest
import shapely
import torch
import wine
from models import Lambda
from networks import SEEDS, UNIT, build, family, gaussian_layers, integer_layers, sample
from scipy.spatial import KDTree
from sklearn.datasets import make_blobs, make_moons
from sklearn.linear_model import LogisticRegression
from torch import nn

import hyperstrip as hs

WIDE = ((-3, 3), (-3, 3))


def float32_classes(model, points):
    with torch.no_grad():
        scores = copy.deepcopy(model).float()(torch.tensor(points, dtype=torch.float32))
    squashed = isinstance(model, nn.Sequential) and isinstance(model[-1], nn.Sigmoid)
    return (scores.argmax(1) if scores.shape[1] > 1 else scores[:, 0] > squashed / 2).numpy()


def check_contract(model, decision, window, step, queries=200, scale=(1, 1)):
    """The queries and the grid lie in the window. `step` is what rounding may cost."""
    points = sample(window, queries)
    grid = np.stack(np.meshgrid(*(np.linspace(*side, 241) for side in window)), -1).reshape(-1, 2)
    on_map, current = decision.classify(grid), decision.classify(points)
    agreed = np.where(on_map == float32_classes(model, grid), on_map, -1)
    distances = {
        label: KDTree(grid[agreed == label] / scale).query(points / scale)[0]
        for label in np.unique(agreed[agreed >= 0]).tolist()
    }
    for target in [*distances, None] if len(distances) > 1 else distances:
        found = decision.nearest(points, target, scale)
        reached = float32_classes(model, found)
        assert (reached == decision.classify(found)).all()
        assert (reached != current if target is None else reached == target).all()
        others = [np.where(current == label, np.inf, far) for label, far in distances.items()]
        least = np.min(others, 0) if target is None else distances[target]
        assert (np.hypot(*((found - points) / scale).T) <= least + step).all()


def trained(points, labels, steps=150):
    torch.manual_seed(0)
    sizes = 2, 16, 16, int(labels.max()) + 1
    layers = [(nn.Linear(m, n), nn.ReLU()) for m, n in itertools.pairwise(sizes)]
    model = nn.Sequential(*itertools.chain(*layers))[:-1]
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(steps):
        optimizer.zero_grad()
        logits = model(torch.tensor(points, dtype=torch.float32))
        nn.functional.cross_entropy(logits, torch.tensor(labels)).backward()
        optimizer.step()
    return model.requires_grad_(False)


@pytest.fixture(params=["skeleton", "walk", "walk without cells", "loaded"])
def decide(request, tmp_path):
    def make(model, box):
        if request.param == "walk without cells":
            request.getfixturevalue("walking_only")
        if request.param.startswith("walk"):
            return hs.boundex(model, box, probes=64)
        decision = hs.boundex(hs.skelex(model, box))
        if request.param == "skeleton":
            return decision
        decision.save(tmp_path / "map.npz")
        return hs.load(tmp_path / "map.npz")

    return make


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("layers", "step"), [(gaussian_layers, 1e-3), (integer_layers, 2e-2)])
def test_random_networks_and_their_ties(seed, layers, step):
    rng, activation = family(seed)
    model = build(layers(rng, [2, *[[12, 12], [3, 3]][seed % 2], 1 + seed % 4]), activation)
    box = ((-3, 3), (-2, 4))
    check_contract(model, hs.boundex(hs.skelex(model, box)), box, step)


@pytest.mark.parametrize("seed", SEEDS[:8])
@pytest.mark.parametrize("last", [nn.Sigmoid(), nn.Softmax(1), nn.LogSigmoid()], ids=repr)
def test_saturated_outputs(seed, last):
    layers = gaussian_layers(np.random.default_rng(seed), [2, 8, 8, 1 + seed % 4])
    layers[-1] = (
        10 * layers[-1][0],
        layers[-1][1] + (12, 12, 80, -80)[seed // 2 % 4] * (seed % 4 > 0),
    )
    model = nn.Sequential(build(layers), last)
    if len(layers[-1][1]) > 1 or isinstance(last, nn.Sigmoid):
        check_contract(model, hs.boundex(hs.skelex(model, WIDE)), WIDE, 1e-2)


def test_a_trained_network_that_ends_in_sigmoids():
    points, labels = make_blobs(
        150, centers=[(-1, 0), (1, 0), (0, 1.5)], cluster_std=0.3, random_state=0
    )
    model = nn.Sequential(trained(points, labels), nn.Sigmoid())
    model[0][-1].bias += 12
    check_contract(model, hs.boundex(hs.skelex(model, WIDE)), WIDE, 1e-3)


@pytest.mark.parametrize("box", [((-1e4, 1e4),) * 2, ((-2, 1e4), (-1e6, 2))])
def test_the_step_does_not_grow_with_the_box(box, decide):
    model = trained(*make_moons(200, noise=0.1, random_state=0))
    check_contract(model, decide(model, box), ((-1.5, 2), (-1, 1.5)), 1e-3)


def test_one_cell_as_wide_as_the_box(decide):
    model = build([([[0.3, -0.7]], [0.1])])
    check_contract(model, decide(model, ((-1e6, 1e6),) * 2), UNIT, 1e-4)


@pytest.mark.parametrize("folded", [False, True])
def test_real_units(folded, decide):
    inner = trained(*make_moons(200, noise=0.1, random_state=0))
    mean, spread = torch.tensor([2001.3, 4e4]), torch.tensor([8.7, 2.9e4])
    scaler = build([(np.diag(1 / spread), -mean / spread)]).float()
    model = nn.Sequential(scaler if folded else Lambda(lambda x: (x - mean) / spread), inner)
    box = ((1990, 2020), (0, 1e5))
    check_contract(model, decide(model, box), box, 1e-3, queries=3000, scale=spread.numpy())


@pytest.mark.parametrize("decide", ["skeleton", "walk", "loaded"], indirect=True)
def test_a_class_that_wins_by_a_tie(decide):
    def scores(p):
        x, y = p.T
        return torch.stack([y + (-x - 0.5).relu(), y + x.relu()], 1)

    decision = decide(Lambda(scores), WIDE)
    assert decision.nearest([0.1, 1])[0] == pytest.approx([0, 1], abs=1e-4)
    check_contract(Lambda(scores), decision, WIDE, 1e-4)


@pytest.mark.parametrize("decide", ["walk without cells"], indirect=True)
@pytest.mark.parametrize(
    "model",
    [
        Lambda(lambda x: x[:, :1].relu()),
        nn.Sequential(nn.ReLU6(), build([([[1, -1], [-1, 2]], [15, 14.5])]), nn.Sigmoid()),
    ],
)
def test_without_cells_ties_and_saturation_are_refused(model, decide):
    with pytest.raises(hs.HyperstripError, match="less than float32's rounding"):
        decide(model, UNIT).nearest([0.5, 0])


def test_an_area_that_is_won_by_less_than_rounding_is_refused():
    prototypes = torch.tensor([[0.1, 0.2], [1.1, 1.2]])
    decision = hs.boundex(
        hs.skelex(Lambda(lambda x: -(x[:, None] - prototypes).abs().sum(2)), WIDE)
    )
    with pytest.raises(hs.HyperstripError, match="less than float32's rounding"):
        decision.nearest([2.5, -1], int(decision.classify([2.5, -1])[0]))


def test_a_tie_that_rounding_breaks_is_refused():
    hidden = [[0.3, 0.1], [0.3, 0.1], [1, 0]], [9, 9, 0]
    decision = hs.boundex(hs.skelex(build([hidden, ([[0.7, 0, 0], [0.3, 0.4, 1]], [0, 0])]), UNIT))
    assert decision.nearest([-0.5, 0])[0] == pytest.approx([0, 0], abs=1e-3)
    with pytest.raises(hs.HyperstripError, match="class 0 wins by less than float32's rounding"):
        decision.nearest([0.5, 0])


@pytest.mark.parametrize("target", [None, "barolo", 2])
def test_a_pipeline_changes_its_mind(target):
    decision, table = hs.boundex(wine.skeleton()), wine.X[["proline", "alcohol"]]
    points, units = table.to_numpy()[:, ::-1], wine.X.std()
    found = decision.nearest(table, target, scale=units)
    after = wine.pipeline().predict(wine.rows_at(found).astype("float32"))
    if target is None:
        assert (after != wine.pipeline().predict(wine.rows_at(points))).all()
        return
    label = 2 if target == 2 else decision.names.index(target)
    assert set(after) == {decision.names[label]}
    scale = units[["alcohol", "proline"]].to_numpy()
    region = shapely.transform(decision.polygons[label], lambda xy: xy / scale)
    least = shapely.distance(region, shapely.points(points / scale))
    assert np.hypot(*((found - points) / scale).T) == pytest.approx(least, abs=5e-3)
    assert (found == points)[least == 0].all()


def test_a_sliver_that_float32_cannot_see_is_passed_over():
    model = build([([[0, 0], [1, 0], [2, 0]], [1, 1, 1 - 1e-10])])
    decision = hs.boundex(hs.skelex(model, UNIT))
    assert list(decision.polygons) == [0, 1, 2]
    assert float32_classes(model, decision.nearest([-0.5, 0])) == [2]


def test_a_box_too_far_for_float32_is_refused():
    decision = hs.boundex(hs.skelex(nn.Identity(), ((1e8, 1e8 + 1), (1e8, 1e8 + 1))))
    with pytest.raises(hs.HyperstripError, match="less than float32's rounding"):
        decision.nearest([1e8 + 0.9, 1e8 + 0.1])


def test_no_answer_is_nan_and_bad_arguments_are_refused():
    decision = hs.boundex(hs.skelex(build([([[1, 0], [0, 1], [0, 0]], [0, 0, -9])]), UNIT))
    assert np.isnan(decision.nearest([[5, 0], [np.nan, 0]])).all()
    assert np.isnan(decision.nearest([0.5, 0], target=2)).all()
    assert decision.nearest([]).shape == (0, 2)
    for options in ({"target": 3}, {"target": "cat"}, {"scale": (1, 0)}, {"scale": (1, 2, 3)}):
        with pytest.raises(hs.HyperstripError, match=next(iter(options))):
            decision.nearest([0, 0], **options)


def test_a_number_that_is_both_a_name_and_a_position_is_refused():
    model = LogisticRegression().fit([[-1, 0], [0, 1], [1, 0]], [1, 2, 3])
    decision = hs.boundex(model, UNIT)
    with pytest.raises(hs.HyperstripError, match="as text: '2' or '3'"):
        decision.nearest([-1, 0], target=2)
    assert model.predict(decision.nearest([-1, 0], target="2")) == [2]
    assert model.predict(decision.nearest([-1, 0], target=3)) == [3]


def test_sigmoids_near_1_need_a_wider_gap():
    model = nn.Sequential(build([(np.eye(2), [12, 12])]), nn.Sigmoid())
    decision = hs.boundex(hs.skelex(model, UNIT))
    assert float32_classes(model, decision.nearest([0.5, -0.5])) == [1]
