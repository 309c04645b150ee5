import numpy as np
import pandas as pd
import pytest
import skl2onnx
import wine
from matplotlib.figure import Figure
from networks import sample
from sklearn import decomposition, linear_model, preprocessing
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from sklearn.svm import SVC, LinearSVC
from torch import nn
from wine import BOX, PLANE, X, Y, mlp, rows_at

import hyperstrip as hs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
POINTS = sample(BOX)
STEPS = {
    "scalers": [preprocessing.RobustScaler(), MinMaxScaler(), preprocessing.MaxAbsScaler()],
    "pca": [SimpleImputer(), StandardScaler(), "passthrough", decomposition.PCA(5, whiten=True)],
    "selection": [make_pipeline(StandardScaler(), SelectKBest(k=6))],
    "union": [StandardScaler(), make_union(decomposition.TruncatedSVD(3), MinMaxScaler())],
    "columns": [
        make_column_transformer(
            (StandardScaler(), ["proline", "magnesium"]),
            (make_pipeline(MinMaxScaler(), decomposition.PCA(2)), slice(0, 4)),
            ("drop", ["hue"]),
            remainder="passthrough",
        ).set_output(transform="pandas")
    ],
}
HEADS = [
    mlp(),
    mlp(activation="identity"),
    linear_model.LogisticRegression(),
    linear_model.RidgeClassifier(),
    linear_model.SGDClassifier(random_state=0),
    LinearSVC(),
    LinearDiscriminantAnalysis(),
]


def check(model, decision):
    labels = np.array(decision.names)[decision.classify(POINTS)]
    assert (labels == model.predict(rows_at(POINTS)).astype(str)).all()
    assert len(decision.polygons) > 1


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_affine_steps(steps, dtype):
    model = make_pipeline(*STEPS[steps], mlp()).fit(X.astype(dtype), Y)
    check(model, hs.boundex(hs.skelex(model, BOX, plane=PLANE)))


@pytest.mark.parametrize("head", HEADS, ids=repr)
@pytest.mark.parametrize("labels", [Y, Y == "barolo"], ids=["three", "two"])
def test_heads(head, labels):
    model = make_pipeline(StandardScaler(), head).fit(X, labels)
    check(model, hs.boundex(hs.skelex(model, BOX, plane=PLANE)))
    check(model, hs.boundex(model, BOX, plane=PLANE))


def test_a_search_stands_for_its_best_model():
    model = make_pipeline(StandardScaler(), SVC(kernel="linear"))
    search = GridSearchCV(model, {"svc__C": [0.1, 1]}, cv=2).fit(X, Y == "barolo")
    check(search, hs.boundex(search, BOX, plane=PLANE))


def test_a_regressor_of_far_features_keeps_its_digits():
    table = X[["alcohol", "hue"]] + [1.7e9, 0]
    model = make_pipeline(StandardScaler(), MLPRegressor(max_iter=20, random_state=0))
    model.fit(table, X[["ash", "magnesium"]])
    skeleton = hs.skelex(model, ((1.7e9 + 11, 1.7e9 + 15), (0, 2)))
    assert skeleton.names is None and skeleton.plane.names == ("alcohol", "hue")
    assert skeleton.evaluate(table[["hue", "alcohol"]]) == pytest.approx(
        model.predict(table), abs=1e-5
    )


def test_features_go_by_name_whatever_their_order():
    row, expected = X.median(), wine.skeleton().evaluate(POINTS)
    for given, x, y in [
        (row[::-1], "alcohol", "proline"),
        (row.to_dict() | {"price": 3}, " Alcohol", "PROLINE"),
        (row.to_frame().T, "alcohol", "proline"),
        (row.to_numpy(), 0, -1),
    ]:
        skeleton = hs.skelex(wine.pipeline(), BOX, plane=hs.Plane.of_features(given, x, y))
        assert skeleton.plane.names == ("alcohol", "proline")
        assert skeleton.evaluate(POINTS) == pytest.approx(expected)
    assert PLANE.project(X[X.columns[::-1]]) == pytest.approx(X[["alcohol", "proline"]].to_numpy())


def test_lines_and_planes_through_named_rows():
    a, b, c = X.iloc[0][::-1], X.iloc[100], X.iloc[170]
    line = hs.skelex_line(wine.pipeline(), a, b)
    assert (line.names[line.first], line.names[line.changes[-1][2]]) == (Y[0], Y[100])
    plane = hs.Plane.through(a, b, c)
    decision = hs.boundex(wine.pipeline(), ((-10, 700), (-10, 30)), plane=plane)
    labels = decision.classify(plane.project([a, b, c]))
    assert [decision.names[label] for label in labels] == [Y[0], Y[100], Y[170]]


class Shifted(StandardScaler):
    def transform(self, X):
        return super().transform(X).round()


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([RandomForestClassifier(2)], "RandomForestClassifier cannot be mapped"),
        ([mlp(activation="tanh")], "applies tanh"),
        ([SVC()], "linear kernel"),
        ([SVC(kernel="linear")], "two classes"),
        ([MinMaxScaler(clip=True), mlp()], "MinMaxScaler with clip=True is not affine"),
        ([FunctionTransformer(np.log), mlp()], "FunctionTransformer with a function"),
        ([SimpleImputer(missing_values=0), mlp()], "SimpleImputer of 0"),
        ([make_column_transformer((preprocessing.Normalizer(), [0, 1])), mlp()], "Normalizer"),
        ([Shifted(), mlp()], "test_estimators.Shifted is not affine"),
    ],
)
def test_other_steps_are_refused_by_name(steps, message):
    with pytest.raises(hs.HyperstripError, match=message):
        hs.skelex(make_pipeline(*steps).fit(X, Y), BOX, plane=PLANE)


def test_other_refusals():
    priced = hs.Plane.of_features(X.iloc[0].to_dict() | {"price": 3}, "price", "hue")
    changed = linear_model.RidgeClassifier().fit(X, Y)
    changed.predict = lambda rows: np.array([Y[0]] * len(rows))
    for model, plane, message in [
        (MLPClassifier(), PLANE, "not fitted"),
        (mlp().fit(X, pd.get_dummies(Y)), PLANE, "several labels"),
        (linear_model.RidgeClassifier().fit(X, pd.get_dummies(Y)), PLANE, "several labels"),
        (changed, PLANE, "do not reproduce"),
        (wine.pipeline(), None, "takes 13 features, not 2.* and a plane"),
        (mlp().fit(X.to_numpy(), Y), None, "takes 13 features, not 2"),
        (wine.pipeline(), priced, "no feature 'price'"),
        (wine.pipeline(), hs.Plane.of_features(X.iloc[0][1:], "ash", "hue"), "lacks alcohol"),
    ]:
        with pytest.raises(hs.HyperstripError, match=message):
            hs.skelex(model, BOX, plane=plane)


@pytest.mark.parametrize(
    ("row", "x", "message"),
    [
        (X.iloc[0], "alchol", "'alchol'; choose from alcohol, malic_acid, ash"),
        (X.iloc[0], "hue", "not 'hue' twice"),
        (X, "ash", "one row"),
        (X.iloc[0].to_numpy(), "ash", "the row has no names"),
        ({"Ash": 1, "ASH": 1, "hue": 2}, "ash", "could be 'Ash' or 'ASH'"),
    ],
)
def test_a_wrong_feature_is_named(row, x, message):
    with pytest.raises(hs.HyperstripError, match=message):
        hs.Plane.of_features(row, x, "hue")


def test_numbers_as_column_names_are_names():
    table = X.set_axis(range(1, 14), axis=1)
    plane = hs.Plane.of_features(table.median(), 1, 13)
    assert plane.names == ("1", "13") and (plane.v == PLANE.v).all()
    with pytest.raises(hs.HyperstripError, match="unknown feature 0"):
        hs.Plane.of_features(table.median(), 0, 13)


def test_boxes_points_and_rows_go_by_name_in_every_container():
    swapped = X[["proline", "alcohol"]]
    ranges = swapped.agg(["min", "max"])
    for box in (ranges, ranges.T, ranges.to_dict("list")):
        decision = hs.boundex(wine.pipeline(), box, plane=PLANE)
        assert decision.box == ((11.03, 14.83), (278, 1680))
    two = swapped.iloc[[0, 100]]
    for points in (two, two.to_dict("list"), two.to_dict("records"), [two.iloc[0], two.iloc[1]]):
        assert [decision.names[c] for c in decision.classify(points)] == [Y[0], Y[100]]
    assert hs.skelex_line(wine.pipeline(), X.iloc[[0]], X.iloc[[100]]).changes


def test_a_scaler_that_works_in_place():
    model = make_pipeline(StandardScaler(copy=False), mlp()).fit(X.to_numpy(copy=True), Y)
    assert len(hs.boundex(model, BOX, plane=PLANE).polygons) > 1


@pytest.mark.parametrize("zipmap", [None, True, False], ids=["estimator", "zipmap", "plain"])
@pytest.mark.parametrize("head", [mlp(), linear_model.LogisticRegression()], ids=repr)
def test_labels_that_start_at_1_survive_renaming_and_export(head, zipmap, tmp_path):
    table = X[["alcohol", "hue"]].to_numpy("float32")
    model = source = make_pipeline(StandardScaler(), head).fit(table, wine.CODES + 1)
    if zipmap is not None:
        proto = skl2onnx.to_onnx(model, table[:1], options={id(head): {"zipmap": zipmap}})
        (source := tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    names = pd.Series({3: "c", 1: "a", 2: "b"})
    decision = hs.boundex(source, ((11, 15), (0.4, 1.8)), names=names)
    assert decision.names == ("a", "b", "c")
    for target in ("1", "a"):
        assert model.predict(decision.nearest([12, 1], target)) == [1]
    with pytest.warns(UserWarning, match="taken as labels"):
        decision.plot(table[:99], wine.CODES[:99] + 1, ax=Figure().subplots())


@pytest.mark.parametrize(
    "model",
    [
        Pipeline([("s", "passthrough"), ("c", LinearDiscriminantAnalysis())]),
        Pipeline([("s", None), ("c", LinearDiscriminantAnalysis())]),
        GridSearchCV(
            Pipeline([("s", StandardScaler()), ("c", LinearDiscriminantAnalysis())]),
            {"s": ["passthrough"]},
        ),
        make_pipeline(FeatureUnion([("a", "drop"), ("b", StandardScaler())]), mlp()),
        make_pipeline(FeatureUnion([("a", "passthrough"), ("b", StandardScaler())]), HEADS[-1]),
        make_pipeline(FeatureUnion([("a", "drop"), ("b", "passthrough")]), HEADS[-1]),
        make_pipeline(make_pipeline("passthrough"), make_pipeline(None, StandardScaler()), mlp()),
    ],
)
def test_columns_go_by_name_behind_steps_that_do_nothing(model):
    model, plane = (
        clone(model).fit(X, Y),
        hs.Plane.of_features(X.median().sort_index(), *PLANE.names),
    )
    check(model, hs.boundex(hs.skelex(model, BOX, plane=plane)))


def test_the_check_does_not_repeat_a_misreading_of_the_columns(monkeypatch):
    model = make_pipeline("passthrough", LinearDiscriminantAnalysis()).fit(X, Y)
    plane = hs.Plane.of_features(X.median().sort_index(), *PLANE.names)
    monkeypatch.setattr("hyperstrip.read.pipelines.feature_names", lambda model: None)
    with pytest.raises(hs.HyperstripError, match="feature names should match"):
        hs.skelex(model, BOX, plane=plane)


@pytest.mark.parametrize("features", [["alcohol", "hue"], ["alcohol", "hue", "ash"]])
def test_a_box_goes_by_the_models_names_without_a_plane(features):
    model = make_pipeline(StandardScaler(), mlp()).fit(X[features], Y)
    ranges = X[features].agg(["min", "max"])
    expected, swapped = tuple(map(tuple, ranges.T.to_numpy())), ranges[features[::-1]]
    for box in (swapped, swapped.T, swapped.to_dict("list")):
        assert hs.skelex(model, box).box == expected
    for box in (ranges, ranges.T):
        assert hs.skelex(nn.Identity(), box).box == expected
    with pytest.raises(hs.HyperstripError, match="its rows or its columns"):
        hs.skelex(nn.Identity(), X[features].quantile([0.1, 0.9]))
