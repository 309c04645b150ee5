"""A map says what it is of, and no label, name or column of it can be read two ways."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
import shapely
import skl2onnx
import torch
import trimesh
from comparisons import compare
from matplotlib.figure import Figure
from networks import UNIT, build, forward, gaussian_layers, sample
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import VarianceThreshold
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from stored_files import reopened
from torch import nn

import hyperstrip as hs
from hyperstrip.cli import main
from hyperstrip.data.ends import Labels

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"income": RANDOM.uniform(20, 120, 300), "loan": RANDOM.uniform(0, 60, 300)})
REPAID = 4 - 9 * X["loan"] / X["income"] > RANDOM.logistic(size=300)
LABELS = {"text": REPAID.map({True: "approve", False: "deny"}), "boolean": REPAID}
LABELS["numbers"] = REPAID.astype(int)
BOX, CUBE = ((20, 120), (0, 60)), ((-1, 1),) * 3
POLICY = {"levels": [0.3, 0.7], "names": ["refuse", "review", "accept"]}
DIAMOND = build([(np.eye(3), np.zeros(3)), ([[-1, -1, -1]], [0.5])], "abs")


@cache
def loans(labels="text"):
    return make_pipeline(StandardScaler(), LogisticRegression()).fit(X, LABELS[labels])


def approval(points):
    return loans().predict_proba(pd.DataFrame(points, columns=X.columns))[:, 0]


def drawn(result, *data, **options):
    solid = {"projection": "3d"} if isinstance(result, hs.Surface) else {}
    return result.plot(*data, ax=Figure().add_subplot(**solid), **options)


def key_of(ax):
    return [text.get_text().replace("\n", " ") for text in ax.get_legend().get_texts()]


def marked(ax):
    """The number of points under each entry of the key that has a marker."""
    entries = zip(key_of(ax), ax.get_legend().get_lines(), strict=True)
    names = [name for name, line in entries if line.get_marker() != "None"]
    counts = [len(dots.get_offsets()) for dots in ax.collections[-len(names) :]]
    return dict(zip(names, counts, strict=True))


@pytest.mark.parametrize(
    ("of", "chosen", "at_the_line"),
    [("deny", "deny", 0.3), ("approve", "approve", 0.7)],
)
def test_a_level_says_whose_probability_it_is(of, chosen, at_the_line, tmp_path):
    asked, points = {"levels": [0.7], "of": of}, sample(BOX)
    direct = hs.boundex(loans(), BOX, **asked)
    of_skeleton = hs.boundex(reopened(hs.skelex(loans(), BOX), tmp_path), **asked)
    for decision in (direct, of_skeleton, reopened(direct, tmp_path)):
        approved = np.take(decision.names, decision.classify(points)) == "approve"
        assert (approved == (approval(points) > at_the_line)).all()
        assert approval(decision.nearest([30, 55], "approve")) == pytest.approx(at_the_line, 1e-3)
        assert (decision.levels, decision.of, decision.rule) == ((0.7,), chosen, "highest")
        said = f"divided at P({chosen}) = 0.7"
        assert said in repr(decision) and said in key_of(drawn(decision))
        collection = json.loads(json.dumps(decision.to_geojson()))
        assert (collection["levels"], collection["of"]) == ([0.7], chosen)
        assert marked(drawn(decision, X, LABELS["text"]))["approve"] == REPAID.sum()


def network(outputs, *last):
    model = build(gaussian_layers(np.random.default_rng(3), [2, 12, 12, outputs]))
    model[-1].bias.data -= torch.tensor(np.median(forward(model, sample(UNIT)), 0))
    return nn.Sequential(*model, *last)


@pytest.mark.parametrize(
    ("model", "of", "quantity"),
    [
        (network(4), 0, "output 0"),
        (network(4), "2", "output 2"),
        (network(1), 0, "output"),
        (network(3, nn.Tanh()), 1, "output 1"),
        (network(3, nn.Sigmoid()), 0, "P(class 0)"),
        (network(2, nn.Softmax(1)), 0, "P(class 0)"),
        (network(2, nn.LogSoftmax(1)), 0, "log P(class 0)"),
    ],
)
@pytest.mark.parametrize("shares", [[0.6], [0.3, 0.8]])
def test_levels_of_any_column_on_a_plane_and_on_a_line(model, of, quantity, shares, tmp_path):
    t = np.linspace(0, 1, 500)
    points = np.outer(2 * t - 1, [0.9, 0.8])
    values = forward(model, points)[:, int(of)]
    asked = {"levels": np.quantile(values, shares).tolist(), "of": of}
    expected = np.searchsorted(asked["levels"], values)
    if len(shares) == 1 and isinstance(model[-1], nn.Softmax | nn.LogSoftmax):
        expected = 1 - expected  # the two classes keep their numbers
    decision = hs.boundex(model, UNIT, **asked)
    assert (decision.classify(points) == expected).all()

    plain = hs.skelex_line(model, points[0], points[-1])
    line = reopened(hs.skelex_line(model, points[0], points[-1], **asked), tmp_path)
    places, _, after = np.transpose(line.changes)
    assert (np.append(line.first, after)[np.searchsorted(places, t)] == expected).all()
    assert (line.values == plain.values).all() and line.logits_of == plain.logits_of
    for result in (decision, line):
        assert result.of == int(of) and f"divided at {quantity} = " in key_of(drawn(result))[0]


def test_the_rule_travels_with_every_kind_of_map(tmp_path):
    costs = nn.Sequential(nn.ReLU(), nn.Softmax(1))
    line = hs.skelex_line(costs, [3, -1], [-1, 3], rule="lowest")
    assert (line.first, line.changes) == (1, ((0.5, 1, 0),))
    for result in (line, *(hs.boundex(costs, box, rule="lowest") for box in (UNIT, CUBE))):
        loaded = reopened(result, tmp_path)
        assert (loaded.rule, loaded.levels, loaded.meaning.logits_of) == ("lowest", None, "softmax")
        assert "the lowest output wins" in repr(loaded) and "lowest" in key_of(drawn(loaded))[0]


def test_one_level_keeps_the_models_classes_and_takes_their_names_by_a_dict():
    model, asked = loans("numbers"), {"levels": [0.5], "of": 0}
    assert (hs.boundex(model, BOX, **asked).classify(X) == model.predict(X)).all()
    with pytest.raises(hs.HyperstripError, match="Give a dict, such as {'0': ..., '1': ...}"):
        hs.boundex(model, BOX, names=["unpaid", "repaid"], **asked)
    named = hs.boundex(model, BOX, names={"1": "repaid", "0": "unpaid"}, **asked)
    assert named.names[named.classify([120, 0])[0]] == "repaid"
    plain = hs.boundex(nn.Softmax(1), UNIT, levels=[0.7], of=0)
    assert plain.names[plain.classify([1, -1])[0]] == "above 0.7"


def every_route(model, box, folder, **options):
    """Calls that map the model with these options. The line is the box's diagonal."""
    return [
        lambda: hs.boundex(model, box, **options),
        lambda: hs.boundex(hs.skelex(model, box), **options),
        lambda: hs.boundex(reopened(hs.skelex(model, box), folder), **options),
        lambda: hs.skelex_line(model, *np.transpose(box), **options),
    ]


@pytest.mark.parametrize("levels", [[0.7], [0.3, 0.7]])
@pytest.mark.parametrize("labels", [("approve", "deny"), (1, 2), (-1, 0)])
@pytest.mark.parametrize("kind", [LogisticRegression, RidgeClassifier])
def test_levels_need_of_unless_the_labels_say_whose_they_are(kind, labels, levels, tmp_path):
    model = kind().fit(X, np.take(labels, 1 * REPAID))
    for call in every_route(model, BOX, tmp_path, levels=levels):
        with pytest.raises(hs.HyperstripError, match="of='{}' or of='{}'".format(*labels)):
            call()


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), (False, True), (0.0, 1.0), (-1.0, 1.0)])
def test_no_and_yes_need_no_of(labels):
    model = LogisticRegression().fit(X, np.take(labels, 1 * REPAID))
    decision = hs.boundex(model, BOX, levels=[0.7], names=["unpaid", "repaid"])
    assert (decision.classify(X) == (model.predict_proba(X)[:, 1] > 0.7)).all()


@pytest.mark.parametrize("names", [["approve", "deny"], {1: "deny", 0: "approve"}])
@pytest.mark.parametrize(("place", "of"), [(0, "approve"), (1, "deny")])
def test_of_may_be_one_of_the_names(place, of, names, tmp_path):
    model, points = network(2, nn.Softmax(1)), sample(UNIT)
    chances = forward(model, points)[:, place]
    level = float(np.quantile(chances, 0.7))
    asked = {"names": names, "levels": [level], "of": of}
    *decisions, line = (call() for call in every_route(model, UNIT, tmp_path, **asked))
    decisions.append(hs.boundex(hs.skelex(model, UNIT, names=names), **asked))
    for decision in decisions:
        assert (decision.names, decision.of) == (("approve", "deny"), of)
        assert ((decision.classify(points) == place) == (chances > level)).all()
    assert f"P({of})" in repr(line) and line.names == ("approve", "deny")
    assert (line.first == place) == (forward(model, -np.ones((1, 2)))[0, place] > level)
    bands = hs.boundex(model, UNIT, **asked | {"levels": [level, 0.999]})
    assert (bands.classify(points) == np.searchsorted(bands.levels, chances)).all()
    for call in every_route(model, UNIT, tmp_path, names=names, levels=[level]):
        with pytest.raises(hs.HyperstripError, match="of='approve' or of='deny'"):
            call()


@pytest.mark.parametrize("box", [UNIT, CUBE], ids=["plane", "solid"])
@pytest.mark.parametrize(("labels", "of"), [(("good", "poor"), "good"), (None, 0), (None, None)])
def test_the_librarys_own_classifier_has_levels_of_probability(labels, of, box, tmp_path):
    def shape(result):
        if isinstance(result, hs.LineSkeleton):
            return result.changes
        return result.volumes if box == CUBE else result.to_geojson()

    plain = build(gaussian_layers(np.random.default_rng(3), [len(box), 6, 2]))
    plain[-1].bias.data -= torch.tensor(np.median(forward(plain, sample(box)), 0))
    model = nn.Sequential(plain, Labels(labels))
    with_softmax = nn.Sequential(model, nn.Softmax(1))
    asked = {"levels": [0.45, 0.55], "of": of}
    routes = (every_route(form, box, tmp_path, **asked) for form in (model, with_softmax))
    for call, expected in zip(*routes, strict=True):
        result = call()
        assert shape(result) == shape(expected()) and len(shape(result)) > 1
        assert "divided at P(" in repr(result)
    assert hs.skelex(model, box).logits_of is None
    assert shape(hs.boundex(model, box, names=["a", "b"])) == shape(
        hs.boundex(plain, box, names=["a", "b"])
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [(network(3), "3 probabilities is a curved"), (network(2, nn.Sigmoid()), "carried back")],
)
def test_its_levels_are_refused_where_those_of_a_softmax_are(model, message, tmp_path):
    for call in every_route(nn.Sequential(model, Labels(None)), UNIT, tmp_path, levels=[0.7], of=0):
        with pytest.raises(hs.HyperstripError, match=message):
            call()


def test_a_trained_classifiers_level_is_at_that_probability(users_folder):
    data = (X[::2], LABELS["text"][::2]), (X[1::2], LABELS["text"][1::2])
    model = compare(data=data, epochs=30).model("relu")
    boundary = hs.boundex(model, BOX, levels=[0.7], of="approve").boundary
    chances = model(shapely.get_coordinates(boundary)).softmax(1)[:, 0]
    assert len(chances) and chances.tolist() == pytest.approx([0.7] * len(chances), abs=1e-4)


def test_the_name_of_a_band_is_no_class_of_the_model():
    with pytest.raises(hs.HyperstripError, match="the classes are 0, 1"):
        hs.boundex(network(2, nn.Softmax(1)), UNIT, of="accept", **POLICY)


def test_a_skeletons_names_follow_their_classes():
    model = network(1, nn.Sigmoid())
    skeleton, points = hs.skelex(model, UNIT, names=["ill", "well"]), sample(UNIT)
    decision = hs.boundex(skeleton, levels=[0.6], of="ill")
    ill = np.take(decision.names, decision.classify(points)) == "ill"
    assert (ill == (1 - forward(model, points)[:, 0] > 0.6)).all() and "P(ill)" in repr(decision)


def test_a_score_that_is_no_probability_can_be_of_either_class():
    model, points = RidgeClassifier().fit(X, LABELS["text"]), sample(BOX)
    decision = hs.boundex(model, BOX, levels=[0.2], of="approve")
    scores = -model.decision_function(pd.DataFrame(points, columns=X.columns))
    assert (decision.classify(points) == (scores < 0.2)).all()
    assert "score of approve = 0.2" in repr(decision)


@pytest.mark.parametrize("labels", [("1", "1.0"), ("0", "False"), ("1.0", "True"), ("A", "a")])
def test_labels_that_are_spelt_alike_stay_apart(labels):
    y = REPAID.map(dict(zip((True, False), labels, strict=True)))
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    for place, label in enumerate(labels):
        decision = hs.boundex(model, BOX, levels=[0.7], of=label)
        assert ((decision.classify(X) == place) == (model.predict_proba(X)[:, place] > 0.7)).all()
        assert decision.of == label and marked(drawn(decision, X, y))[label] == (y == label).sum()
        assert (decision.classify(decision.nearest(X[:5], label)) == place).all()
    assert hs.boundex(model, BOX, names={labels[1]: "y", labels[0]: "x"}).names == ("x", "y")
    with pytest.raises(hs.HyperstripError, match="to another class than the model does"):
        hs.boundex(model, BOX, names=labels[::-1])


def test_a_long_label_does_not_hide_its_level():
    model = LogisticRegression().fit(X, REPAID.map({True: "a", False: "very " * 20 + "late"}))
    decision = hs.boundex(model, BOX, levels=[0.7], of=model.classes_[1])
    assert key_of(drawn(decision))[0].endswith("late) = 0.7")


@pytest.mark.parametrize(
    "options",
    [
        {"names": ["deny", "approve"]},
        {"names": ["Deny", " Approve"], "levels": [0.7], "of": "deny"},
        {"names": ["deny", "fine"]},
        {"names": ["deny", "review", "approve"], "levels": [0.3, 0.7], "of": "deny"},
    ],
)
def test_the_models_labels_in_another_order_are_refused(options):
    with pytest.raises(hs.HyperstripError, match="to another class than the model does"):
        hs.boundex(loans(), BOX, **options)


def test_names_are_checked_wherever_they_are_given():
    decision, swapped = hs.boundex(loans(), BOX), {"names": ["deny", "approve"]}
    for call in (
        lambda: drawn(decision, **swapped),
        lambda: decision.to_geojson(**swapped),
        lambda: hs.skelex(loans(), BOX, **swapped),
        lambda: hs.skelex_line(loans(), X.iloc[0], X.iloc[1], **swapped),
        lambda: hs.boundex(loans("numbers"), BOX, names=[1, 0]),
    ):
        with pytest.raises(hs.HyperstripError, match="in that order"):
            call()
    assert hs.boundex(loans("numbers"), BOX, names=[1, 2]).names == ("1", "2")
    bands = {"levels": [0.3, 0.7], "names": ["deny", "review", "approve"], "of": "approve"}
    assert hs.boundex(loans(), BOX, **bands).classify([120, 0]) == [2]


@pytest.mark.parametrize(("kind", "good"), [("boolean", True), ("numbers", 1), ("text", "approve")])
def test_a_label_is_never_read_as_a_band(kind, good, tmp_path):
    decision = reopened(hs.boundex(loans(kind), BOX, of=good, **POLICY), tmp_path)
    counts = marked(drawn(decision, X, LABELS[kind]))
    assert counts[f"y = {good}"] == REPAID.sum() and not counts.keys() & set(POLICY["names"])
    bands = pd.Series(np.take(decision.names, decision.classify(X)))
    assert marked(drawn(decision, X, bands)) == bands.value_counts().to_dict()
    with pytest.raises(hs.HyperstripError, match="is a label of the model.*'accept'"):
        decision.nearest([30, 55], good)


def test_numbers_are_no_bands_of_a_model_without_labels():
    decision = hs.boundex(network(1, nn.Sigmoid()), UNIT, **POLICY)
    assert marked(drawn(decision, sample(UNIT, 3), [0, 1, 1])) == {"y = 0": 1, "y = 1": 2}


@pytest.mark.parametrize("form", ["unknown", "dropped", "in a union", "without names", "selected"])
def test_a_file_holds_no_value_that_the_model_never_read(form, tmp_path):
    table = X.assign(age=np.resize([31.5, 47], 300), name="Ada Byron", account=8675309.25)
    row, kept = table.iloc[[0]], ["income", "loan", "age"]
    first = make_column_transformer((StandardScaler(), kept[:2]), ("passthrough", ["age"]))
    if form == "unknown":
        table, first = table[kept], StandardScaler()
    elif form == "in a union":
        first = make_union(first, make_column_transformer((StandardScaler(), ["loan"])))
    elif form == "without names":
        table, row = table.to_numpy(), table.to_numpy()[0]
        first = make_column_transformer((StandardScaler(), [0, 1, 2]))
    elif form == "selected":
        table, first = (
            table.drop(columns="name"),
            make_pipeline(StandardScaler(), VarianceThreshold()),
        )
    model = make_pipeline(first, LogisticRegression()).fit(table, REPAID)
    plane = hs.Plane.of_features(row, 0, 1)
    for make in (hs.skelex, hs.boundex):
        loaded = reopened(make(model, BOX, plane=plane), tmp_path)
        arrays = dict(np.load(tmp_path / "result.map"))
        assert b"Ada" not in bytes(arrays["header"]) and 8675309.25 not in arrays["plane"]
        np.testing.assert_equal(loaded.plane.embed([50, 9]), [[50, 9, 31.5, np.nan, np.nan]])
    assert plane.embed([50, 9])[0, 3] == "Ada Byron"


def test_a_held_value_that_no_encoder_knows_is_named():
    table = X.assign(rooms=np.where(REPAID, 2, 3))
    text = FunctionTransformer(lambda columns: columns.astype(str))
    encoded = make_pipeline(text, OneHotEncoder(handle_unknown="ignore"))
    first = make_column_transformer((encoded, ["rooms"]), remainder=StandardScaler())
    model = make_pipeline(first, LogisticRegression()).fit(table, REPAID)
    for row in (table.median(), table.mean(), table.iloc[0]):
        with pytest.raises(hs.HyperstripError, match=r"'\d\.\d+' in 'rooms'.*X.iloc\[\[0\]\]"):
            hs.skelex(model, BOX, plane=hs.Plane.of_features(row, "income", "loan"))
    skeleton = hs.skelex(model, BOX, plane=hs.Plane.of_features(table.iloc[[0]], "income", "loan"))
    expected = model.decision_function(table.assign(rooms=table["rooms"][0]))
    assert skeleton.evaluate(X)[:, 0] == pytest.approx(expected)


@pytest.mark.parametrize("categories", ["auto", [[1.0, np.nan]]])
def test_every_real_row_is_known_or_meant_to_be_passed_over(categories):
    table = X.assign(rooms=np.resize([np.nan, 1, 2], 300))
    encoder = OneHotEncoder(categories=categories, handle_unknown="ignore")
    first = make_column_transformer((encoder, ["rooms"]), remainder=StandardScaler())
    model = make_pipeline(first, LogisticRegression()).fit(table, REPAID)
    for row in (table.iloc[[0]], table.iloc[[2]]):
        skeleton = hs.skelex(model, BOX, plane=hs.Plane.of_features(row, "income", "loan"))
        assert skeleton.evaluate(row[X.columns])[0] == pytest.approx(model.decision_function(row))


def test_an_exported_regressor_has_no_classes(tmp_path):
    rows, path = X.to_numpy("float32"), tmp_path / "model.onnx"
    model = MLPRegressor(hidden_layer_sizes=[4], max_iter=3).fit(rows, X["loan"])
    path.write_bytes(skl2onnx.to_onnx(model, rows[:1]).SerializeToString())
    with pytest.raises(hs.HyperstripError, match="a regressor has no classes"):
        hs.boundex(path, BOX)
    assert hs.boundex(path, BOX, levels=[1]).levels == (1,)


@pytest.mark.parametrize("count", [2, 3])
def test_an_exported_multi_label_classifier_is_refused(count, tmp_path):
    rows = X.to_numpy("float32")
    model = MLPClassifier([4], max_iter=3).fit(rows, RANDOM.integers(2, size=(300, count)))
    (tmp_path / "model.onnx").write_bytes(skl2onnx.to_onnx(model, rows[:1]).SerializeToString())
    for form in (model, tmp_path / "model.onnx"):
        with pytest.raises(hs.HyperstripError, match="several labels to a row"):
            hs.boundex(form, BOX)


def exported(surface, folder, **options):
    surface.export(folder / "shape.stl", **options)
    return trimesh.load(folder / "shape.stl")


@pytest.mark.parametrize("rule", ["highest", "lowest"])
def test_a_closed_mesh_faces_outward_whichever_class_is_inside(rule, tmp_path):
    surface, inner = hs.boundex(DIAMOND, CUBE, rule=rule), int(rule == "highest")
    for inside, volume in [(None, 1 / 6), (inner, 1 / 6), (1 - inner, -1 / 6)]:
        assert exported(surface, tmp_path, inside=inside).volume == pytest.approx(volume)


class Shaped(nn.Module):
    def __init__(self, scores):
        super().__init__()
        self.scores = scores

    def forward(self, x):
        return self.scores(0.5 - x.abs().sum(1, keepdim=True), x[:, :1])


def test_a_closed_piece_faces_outward_beside_a_sheet_or_when_two_classes_share_it(tmp_path):
    beside = Shaped(lambda depth, x: torch.maximum(depth, x - 0.8))
    (closed,) = exported(hs.boundex(beside, CUBE), tmp_path).split(repair=False)
    assert closed.volume == pytest.approx(1 / 6)
    halves = Shaped(lambda depth, x: torch.cat([0 * x, depth.minimum(x), depth.minimum(-x)], 1))
    # The wall between the halves runs through the origin, so it adds nothing to the volume.
    triangles = exported(hs.boundex(halves, CUBE), tmp_path).triangles
    assert np.linalg.det(triangles).sum() / 6 == pytest.approx(1 / 6)


def test_one_class_of_three_is_exported_with_all_its_sides(tmp_path):
    names = ["air", "shell", "core"]
    surface = hs.boundex(DIAMOND, CUBE, levels=[-0.25, 0.25], names=names)
    for label in (1, 2):
        mesh = exported(surface, tmp_path, inside=names[label])
        assert mesh.is_watertight and mesh.volume == pytest.approx(surface.volumes[label])
    assert all(part.volume > 0 for part in exported(surface, tmp_path).split())
    with pytest.raises(hs.HyperstripError, match="wins nowhere"):
        exported(hs.boundex(DIAMOND, CUBE, levels=[0, 9]), tmp_path, inside=2)


def test_data_shows_through_a_surface():
    points = sample(CUBE, 50)
    inside = forward(DIAMOND, points * [0.4])[:, 0] > 0
    ax = drawn(hs.boundex(DIAMOND, CUBE, names=["out", "in"]), points * 0.4, inside)
    *dots, faces = ax.collections
    assert [len(group.get_offsets()) for group in dots] == [(~inside).sum(), inside.sum()]
    assert key_of(ax) == ["out", "in", "out | in"] and faces.get_alpha() < 0.5


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_command_takes_of_and_inside(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shape = build([(np.eye(3), np.zeros(3)), ([[1, 0, 0], [1, 1, 1]], [0, 0])], "abs")
    torch.onnx.export(shape, (torch.zeros(1, 3).double(),), "shape.onnx", dynamo=False)
    command = "skeleton shape.onnx --box -1 1 -1 1 -1 1 --levels 0.5,1 --of 1 --inside 1 -o"
    assert main([*command.split(), "shell.ply"]) == 0
    assert "divided at output 1 = 0.5, 1" in capsys.readouterr().out
    assert trimesh.load("shell.ply").volume == pytest.approx(7 / 6)
    assert main([*command.split(), "shell.png"]) == 1 and "for a mesh" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["figure.png", "x.PLY", "model.onnx", "map.geojson", "a.csv"])
def test_a_map_does_not_replace_a_file_of_another_format(name, tmp_path):
    (path := tmp_path / name).write_text("theirs")
    with pytest.raises(hs.HyperstripError, match="end its name in .npz"):
        hs.boundex(DIAMOND, CUBE).save(path)
    assert path.read_text() == "theirs"


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.rnn = nn.RNN(1, 8, nonlinearity="relu", batch_first=True)

    def forward(self, x):
        return self.rnn(x[..., None])[0][:, -1]


class Staged(nn.Module):
    """Layers 0 to 2 read only the first two inputs. A step on its weights alone is no layer."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(-torch.ones(3))

    def forward(self, x):
        early = torch.cat([x[:, :2].clamp(min=0), x[:, :2]], 1).amax(1, keepdim=True)
        late = (x[:, 3:4] * self.weight.abs()[0] + early).relu()
        return (late + x[:, 4:] - 1).abs()


@pytest.mark.parametrize("model", [Recurrent(), Staged()], ids=type)
def test_layers_keep_their_numbers_on_every_plane(model):
    plane = hs.Plane.of_features(np.zeros(5), 3, 4)
    assert set(hs.skelex(model, ((-9, 9), (-9, 9)), plane=plane).edge_layers) == {3, 4}
    ends = plane.embed([[-9, -8], [9, 7]])
    assert set(hs.skelex_line(model, *ends).layers) == {-1, 3, 4}
