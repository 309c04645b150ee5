"""`rule` and `levels`, on every route to a decision."""

import numpy as np
import pytest
import skl2onnx
import torch
from networks import UNIT, build, forward, gaussian_layers, sample
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from wine import BOX, PLANE, X, Y, mlp, rows_at

import hyperstrip as hs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
POINTS, ROWS = sample(UNIT), rows_at(sample(BOX))


def network(outputs, *last):
    """Each output is about zero in the middle, so that several classes appear."""
    model = build(gaussian_layers(np.random.default_rng(3), [2, 12, 12, outputs]))
    model[-1].bias.data -= torch.tensor(np.median(forward(model, POINTS), 0))
    return nn.Sequential(*model, *last)


@pytest.fixture(params=["skeleton", "saved skeleton", "model", "proof"])
def decide(request, tmp_path):
    def decide(model, box=UNIT, plane=None, **options):
        if request.param == "proof":
            request.getfixturevalue("walking_only")
        if "skeleton" not in request.param:
            return hs.boundex(model, box, plane=plane, **options)
        skeleton = hs.skelex(model, box, plane=plane)
        if "saved" in request.param:
            skeleton.save(tmp_path / "map.npz")
            skeleton = hs.load(tmp_path / "map.npz")
        return hs.boundex(skeleton, **options)

    return decide


def test_the_lowest_output_wins(decide):
    model = network(4)
    decision = decide(model, rule=" Lowest")
    assert (decision.classify(POINTS) == forward(model, POINTS).argmin(1)).all()
    assert (
        decide(network(1), rule="lowest").classify(POINTS)
        == (forward(network(1), POINTS) < 0).ravel()
    ).all()
    moved = decision.nearest(POINTS[:40]).astype("float32")
    assert (forward(model.float(), moved).argmin(1) != decision.classify(POINTS[:40])).all()


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    "last",
    [
        (1,),
        (1, nn.Sigmoid()),
        (1, nn.Tanh()),
        (1, nn.LogSigmoid()),
        (2, nn.Softmax(1)),
        (2, nn.LogSoftmax(1)),
    ],
    ids=repr,
)
def test_levels_are_in_the_models_own_units(last, count, decide):
    model = network(*last)
    values = forward(model, POINTS)[:, -1]
    levels = np.quantile(values, [0.7, 0.2, 0.9][:count]).round(4)
    levels.sort()
    decision = decide(model, levels=levels)
    labels = decision.classify(POINTS)
    assert (labels == np.searchsorted(levels, values)).all()
    assert len(decision.names) == len(decision.polygons) == count + 1
    moved = decision.nearest(POINTS[:40])
    assert abs(forward(model, moved)[:, -1:] - levels).min(1).max() < 1e-3
    after = forward(model.float(), moved.astype("float32"))[:, -1]
    assert (np.searchsorted(levels.astype("float32"), after) != labels[:40]).all()


def test_a_plateau_on_a_level_and_a_level_far_out(decide):
    ramp = build([([[1, 0]], [0]), ([[1]], [0.25])])
    decision = decide(ramp, levels="-1e15, 0.25, 1/2")
    areas = {label: polygon.area for label, polygon in decision.polygons.items()}
    assert areas == pytest.approx({1: 2, 2: 0.5, 3: 1.5}, abs=1e-9)
    assert decision.names == ("up to -1e+15", "-1e+15 to 0.25", "0.25 to 0.5", "above 0.5")


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (network(1), {"rule": "least"}, "choose from highest, lowest"),
        (network(1), {"levels": [0.7, 0.3]}, "must increase"),
        (network(1), {"levels": []}, "at least one"),
        (network(1), {"levels": range(101)}, "at most 100"),
        (network(1), {"levels": 0, "rule": "lowest"}, "leave the rule out"),
        (network(1, nn.Sigmoid()), {"levels": 70}, "between 0 and 1"),
        (network(1, nn.Tanh(), nn.Sigmoid()), {"levels": 0.6}, "tanh and sigmoid"),
        (network(2), {"levels": 0.7}, "of=0"),
        (network(2, nn.Sigmoid()), {"levels": 0.7}, "of=0"),
        (network(3, nn.Softmax(1)), {"levels": 0.7}, "3 probabilities is a curved boundary"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(hs.HyperstripError, match=message):
        hs.boundex(model, UNIT, **options)


def test_nearest_refuses_where_saturation_could_undo_the_order():
    for last, rule in [(nn.Tanh(), "highest"), (nn.Softmax(1), "lowest")]:
        with pytest.raises(hs.HyperstripError, match="Use distance"):
            hs.boundex(network(3, last), UNIT, rule=rule).nearest([0, 0])


@pytest.mark.parametrize(
    "head", [mlp(), LogisticRegression(), SGDClassifier("log_loss", random_state=0)], ids=repr
)
def test_a_classifiers_levels_are_probabilities(head, tmp_path):
    model = make_pipeline(StandardScaler(), head).fit(X, Y == "barolo")
    decision = hs.boundex(model, BOX, plane=PLANE, levels=[0.9])
    assert (decision.classify(sample(BOX)) == (model.predict_proba(ROWS)[:, 1] > 0.9)).all()
    assert decision.names == ("False", "True") and len(decision.polygons) == 2
    proto = skl2onnx.to_onnx(model, X.to_numpy("float32")[:1])
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    exported = hs.boundex(tmp_path / "model.onnx", BOX, plane=PLANE, levels=[0.9])
    assert exported.polygons[1].area == pytest.approx(decision.polygons[1].area, rel=1e-4)


def test_a_probability_that_is_no_sigmoid_is_refused():
    model = make_pipeline(StandardScaler(), SGDClassifier("modified_huber")).fit(X, Y == "barolo")
    with pytest.raises(hs.HyperstripError, match="predict_proba"):
        hs.boundex(model, BOX, plane=PLANE, levels=[0.7])
    with pytest.raises(hs.HyperstripError, match="is a sigmoid"):
        hs.boundex(FixedThresholdClassifier(model, threshold=0.7), BOX, plane=PLANE)


def scaled(head):
    return make_pipeline(StandardScaler(), head)


@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(scaled(mlp()), threshold=0.99),
        FixedThresholdClassifier(scaled(LogisticRegression()), threshold=0.9, pos_label="no"),
        FixedThresholdClassifier(scaled(RidgeClassifier()), threshold=0.4, pos_label="no"),
        scaled(
            FixedThresholdClassifier(
                LogisticRegression(), threshold=0.9, response_method="decision_function"
            )
        ),
        TunedThresholdClassifierCV(scaled(LogisticRegression(C=0.01)), cv=2),
    ],
)
def test_a_classifiers_own_threshold_is_kept(model, decide):
    model.fit(X, np.where(Y == "barolo", "yes", "no"))
    decision = decide(model, BOX, PLANE)
    assert (np.take(decision.names, decision.classify(sample(BOX))) == model.predict(ROWS)).all()
    line = hs.skelex_line(model, X.iloc[0], X.iloc[170])
    t = line.changes[0][0] + np.array([[-1e-6], [1e-6]])
    assert model.predict(X.iloc[[0, 0]] * (1 - t) + X.iloc[[170, 170]].to_numpy() * t).tolist() == [
        "yes",
        "no",
    ]


def test_a_regressor_needs_levels(decide):
    model = scaled(
        MLPRegressor(hidden_layer_sizes=(8,), solver="lbfgs", max_iter=30, random_state=0)
    ).fit(X, X["ash"])
    with pytest.raises(hs.HyperstripError, match="a regressor has no classes.*levels"):
        decide(model, BOX, PLANE)
    level = np.median(model.predict(ROWS))
    decision = decide(model, BOX, PLANE, levels=[level])
    assert (decision.classify(sample(BOX)) == (model.predict(ROWS) > level)).all()


def test_nearest_allows_for_the_rounding_of_a_complement():
    class Complement(nn.Module):
        def forward(self, x):
            return 1 - (10 * x[:, :1] + 3 * x[:, 1:]).sigmoid()

    decision = hs.boundex(Complement(), UNIT, levels=[1e-3])
    after = forward(Complement(), decision.nearest(POINTS).astype("float32"))[:, 0] > 1e-3
    assert (after != decision.classify(POINTS)).all()
