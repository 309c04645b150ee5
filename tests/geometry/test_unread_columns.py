"""A saved map does not depend on the values in a column that the model never reads."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from networks import build, gaussian_layers, sample
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from stored_files import reopened
from torch import nn

import hyperstrip as hs
from hyperstrip.data.ends import Inputs, Labels

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
READ, BOX = ["age", "dose", "weight"], ((-2, 2), (-2, 2))
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)), columns=["patient_id", *READ])
ILL = TABLE[READ].sum(axis=1) > 0
NETWORK = build(gaussian_layers(np.random.default_rng(0), [3, 6, 2]))


class Sliced(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = NETWORK

    def forward(self, x):
        return self.network(x[:, 1:])


def named_inputs(columns):
    return Inputs(torch.zeros(len(columns)), any_size=False, columns=columns)


def fitted(*steps, table=TABLE):
    return make_pipeline(*steps, LogisticRegression()).fit(table, ILL)


def keeping(columns):
    return make_column_transformer((StandardScaler(), columns))


def exported(folder):
    torch.onnx.export(Sliced(), (torch.zeros(1, 4).double(),), folder / "m.onnx", dynamo=False)
    return folder / "m.onnx"


MODELS = {
    "dropped": lambda _: fitted(keeping(READ)),
    "by position": lambda _: fitted(keeping([1, 2, 3]), table=TABLE.to_numpy()),
    "in a union": lambda _: fitted(make_union(keeping(READ[:2]), keeping(READ[1:]))),
    "selected": lambda _: fitted(StandardScaler(), SelectKBest(k=3)),
    "imputed first": lambda _: fitted(SimpleImputer(), keeping([1, 2, 3])),
    "a module": lambda _: Sliced(),
    "an ONNX file": exported,
    "named, and sliced": lambda _: nn.Sequential(named_inputs(tuple(TABLE)), Sliced()),
}
#: They refuse to map a plane or a line that moves in a column which they do not know.
STRANGERS = {
    "never fitted on": lambda _: fitted(StandardScaler(), table=TABLE[READ]),
    "the library's": lambda _: nn.Sequential(
        named_inputs(tuple(READ[::-1])), NETWORK, Labels(None)
    ),
}
PLANES = {
    "of features": lambda a, b, c: hs.Plane.of_features(a, "age", "dose"),
    "of vectors": lambda a, b, c: hs.Plane(a, b - a, c - a),
    "through": hs.Plane.through,
}


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    return cache(lambda kind: (MODELS | STRANGERS)[kind](tmp_path_factory.mktemp("model")))


def rows(*ids):
    return [row for _, row in TABLE[:3].assign(patient_id=ids).iterrows()]


def contents(result, folder):
    result.save(folder / "map.npz")
    return dict(np.load(folder / "map.npz"))


@pytest.mark.parametrize("make", [hs.skelex, hs.boundex])
@pytest.mark.parametrize("shape", PLANES)
@pytest.mark.parametrize("kind", MODELS | STRANGERS)
def test_other_ids_give_the_same_file(kind, shape, make, model_of, tmp_path):
    files = []
    for number in (70431, 0):
        plane = PLANES[shape](*rows(number, number, number))
        result = make(model_of(kind), BOX, plane=plane)
        files.append(contents(result, tmp_path))
    np.testing.assert_equal(*files)
    loaded, points = hs.load(tmp_path / "map.npz").plane, sample(BOX, 5)
    inputs = plane.embed(points)
    assert np.isfinite(result.plane.embed(points)).all()
    assert np.isnan(loaded.embed(points)[:, 0]).all()
    assert (loaded.embed(points)[:, 1:] == inputs[:, 1:]).all()
    assert loaded.project(inputs) == pytest.approx(points)


@pytest.mark.parametrize("make", [hs.skelex, hs.boundex])
@pytest.mark.parametrize("shape", ["of vectors", "through"])
@pytest.mark.parametrize("kind", MODELS | STRANGERS)
def test_a_plane_that_moves_from_id_to_id_is_never_saved(kind, shape, make, model_of, tmp_path):
    plane = PLANES[shape](*rows(70431, 18, 5529))
    with pytest.raises(hs.HyperstripError, match="patient_id"):
        make(model_of(kind), BOX, plane=plane).save(tmp_path / "map.npz")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", MODELS)
def test_a_line_holds_no_id(kind, model_of, tmp_path):
    lines = (hs.skelex_line(model_of(kind), *rows(*ids)[:2]) for ids in [(70431, 18, 0), (1, 1, 1)])
    np.testing.assert_equal(*(contents(line, tmp_path) for line in lines))


@pytest.mark.parametrize("make", [hs.skelex, hs.boundex])
def test_a_solid_holds_no_id_that_its_model_was_fitted_on(make, tmp_path):
    tables = (TABLE.iloc[:, :3].assign(patient_id=first + TABLE.index) for first in (0, 70431))
    solids = (make(fitted(keeping(READ[:2]), table=table), [(-2, 2)] * 3) for table in tables)
    np.testing.assert_equal(*(contents(solid, tmp_path) for solid in solids))


@pytest.mark.parametrize("kind", MODELS)
def test_an_unread_feature_may_be_an_axis(kind, model_of, tmp_path):
    planes = (
        hs.Plane.of_features(row, "patient_id", "age")
        for row in (rows(7, 0, 0)[0], rows(9, 0, 0)[0])
    )
    first, second = (hs.boundex(model_of(kind), BOX, plane=plane) for plane in planes)
    np.testing.assert_equal(contents(first, tmp_path), contents(second, tmp_path))
    assert reopened(first, tmp_path).plane.embed([1, 2])[0, :2].tolist() == [1, 2]


def test_samples_that_differ_only_in_an_id_are_mapped_but_not_saved(tmp_path):
    plane = hs.Plane.through([0, 0, 0, 0], [70431, 0, 0, 0], [0, 1, 0, 0])
    skeleton = hs.skelex(Sliced(), BOX, plane=plane)
    with pytest.raises(hs.HyperstripError, match=r"moves in the columns \[0\]"):
        skeleton.save(tmp_path / "map.npz")


class Gated(nn.Module):
    """It reads every column: one as an index, one if it is there, and one behind a dead neuron."""

    def forward(self, x):
        kind = torch.tensor([0.5, 2]).double()[x[:, 2].long()]
        return x[:, 0] * kind + x[:, 1] + x[:, 3].nan_to_num() + (x[:, 4] - 100).relu()


def test_a_column_that_is_read_stays(tmp_path):
    plane = hs.Plane.of_features([0, 0, 1, 7, 9], 0, 1)
    loaded = reopened(hs.skelex(Gated(), BOX, plane=plane), tmp_path)
    assert loaded.plane.embed([0, 0]).tolist() == [[0, 0, 1, 7, 9]]
