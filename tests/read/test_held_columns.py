"""Tables with text, categories and gaps in the columns that a plane holds still."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from networks import sample
from sklearn import preprocessing
from sklearn.compose import make_column_transformer as columns
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from torch import nn
from wine import BOX, X, Y, mlp

import hyperstrip as hs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
TABLE = X[["alcohol", "hue", "proline"]].assign(
    hue=X["hue"].mask(X.index % 5 == 1),
    cask=np.resize(np.array(["oak", "steel", np.nan], object), len(X)),
    code=pd.Categorical(np.where(X["ash"] > 2.4, "007", "12")),
    year=2000 + X.index % 4,
    old=X["flavanoids"] > 2,
)
NUMBERS, KINDS = ["alcohol", "hue", "proline"], ["cask", "code", "year", "old"]
FILLED = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
STEPS = {
    "one-hot": [columns((FILLED, NUMBERS), (OneHotEncoder(handle_unknown="ignore"), KINDS))],
    "sparse": [columns((FILLED, NUMBERS), (OneHotEncoder(), KINDS), sparse_threshold=1)],
    "any step": [
        columns(
            (StandardScaler(), ["alcohol", "proline"]),
            (
                make_pipeline(KNNImputer(), preprocessing.QuantileTransformer(n_quantiles=9)),
                ["hue"],
            ),
            (CountVectorizer(), "code"),
            (FunctionTransformer(np.log), ["year"]),
        ),
        StandardScaler(),
    ],
    "two in a row": [
        columns((FILLED, NUMBERS), (SimpleImputer(strategy="most_frequent"), ["cask", "code"])),
        columns((OneHotEncoder(), [4, 5]), remainder="passthrough"),
    ],
}


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("index", [0, 1, 2], ids=["whole", "no hue", "no cask"])
def test_held_columns_may_be_anything(steps, index, tmp_path):
    model, points = make_pipeline(*STEPS[steps], mlp()).fit(TABLE, Y), sample(BOX)
    rows = TABLE.iloc[[index] * len(points)].assign(alcohol=points[:, 0], proline=points[:, 1])
    for row in (TABLE.iloc[index], TABLE.iloc[[index]], TABLE.iloc[index][::-1].to_dict()):
        decision = hs.boundex(model, BOX, plane=hs.Plane.of_features(row, "alcohol", "proline"))
        assert (np.take(decision.names, decision.classify(points)) == model.predict(rows)).all()
    assert len(decision.polygons) > 1
    decision.save(tmp_path / "map.npz")
    plane = hs.load(tmp_path / "map.npz").plane
    again = pd.DataFrame(plane.embed(points), columns=plane.features)[TABLE.columns]
    kept = rows.assign(cask=np.nan) if steps == "any step" else rows  # which never reads it
    assert (again.map(str).to_numpy() == kept.astype(object).map(str).to_numpy())[:, :5].all()
    assert plane.project(rows) == pytest.approx(points)
    decision.plot(TABLE, Y, ax=Figure().subplots())


def test_a_table_without_names():
    table = TABLE.to_numpy()
    model = make_pipeline(columns((FILLED, [0, 1, 2]), (OneHotEncoder(), [4])), mlp()).fit(table, Y)
    plane = hs.Plane.of_features(table[1], 0, 2)
    decision, points = hs.boundex(model, BOX, plane=plane), sample(BOX)
    assert (
        np.take(decision.names, decision.classify(points)) == model.predict(plane.embed(points))
    ).all()
    decision.plot(table, Y, ax=Figure().subplots())


def test_refusals_name_the_step_or_the_feature():
    encoded = make_pipeline(*STEPS["one-hot"], mlp()).fit(TABLE, Y)
    bare = make_pipeline(StandardScaler(), mlp()).fit(X[NUMBERS], Y)
    for model, row, x, message in [
        (encoded, TABLE.iloc[0], "year", "OneHotEncoder is not affine, and it reads a feature"),
        (bare, TABLE[NUMBERS].iloc[1], "alcohol", "feature 'hue' of the row is nan, and no step"),
        (nn.Linear(7, 2), TABLE.iloc[0], "alcohol", "feature 'cask' of the row is 'oak'"),
    ]:
        with pytest.raises(hs.HyperstripError, match=message):
            hs.skelex(model, BOX, plane=hs.Plane.of_features(row, x, "proline"))


def test_names_of_axes_are_not_mistaken_for_features():
    row = X[NUMBERS].median()
    plane = hs.Plane(row, [2, 0, 0], [0, 0, 100], names=["alcohol", "proline"])
    ax = hs.boundex(nn.Linear(3, 2), ((-1, 1), (-5, 9)), plane=plane).plot(
        X, ax=Figure().subplots()
    )
    assert (ax.get_xlabel(), ax.get_ylabel()) == plane.names == ("alcohol", "proline")
    assert np.asarray(ax.collections[-1].get_offsets()) == pytest.approx(plane.project(X))
    for names in (["a"], ["a", "a"], 3, {"a", "b"}):
        with pytest.raises(hs.HyperstripError, match="two different names"):
            hs.Plane([0, 0], [1, 0], [0, 1], names)
    with pytest.raises(hs.HyperstripError, match="box lacks the feature 'alcohol'"):
        hs.skelex(nn.Linear(3, 2), {"proline": (0, 1), "Alcohol": (0, 2)}, plane=plane)


@pytest.mark.parametrize("kinds", [np.array([2001, 2002]), np.float32([0.1, 0.7])], ids=repr)
def test_a_table_of_numbers_keeps_each_columns_type(kinds):
    table = X[["alcohol", "proline"]].assign(kind=kinds[1 * (Y == "barolo")])
    text = make_pipeline(FunctionTransformer(lambda d: d.astype(str)), OneHotEncoder())
    model = make_pipeline(columns((text, ["kind"]), remainder=StandardScaler()), mlp()).fit(
        table, Y
    )
    plane, points = hs.Plane.of_features(table.iloc[[0]], "alcohol", "proline"), sample(BOX)
    rows = table.iloc[[0] * len(points)].assign(alcohol=points[:, 0], proline=points[:, 1])
    assert (
        hs.skelex(model, BOX, plane=plane).evaluate(points).argmax(1)
        == model.predict_proba(rows).argmax(1)
    ).all()
