"""A model from `hs.compare` knows its columns and its labels."""

import numpy as np
import pytest
import torch
from comparisons import compare
from matplotlib.figure import Figure
from torch import nn
from wine import BOX, CODES, X, Y

import hyperstrip as hs

pytestmark = pytest.mark.usefixtures("users_folder")


def trained(labels=Y, table=X):
    data = (table[::2], labels[::2]), (table[1::2], labels[1::2])
    return compare(data=data, epochs=8).model("relu")


def mapped(model, row, **options):
    return hs.boundex(model, BOX, plane=hs.Plane.of_features(row, "alcohol", "proline"), **options)


def test_a_row_in_any_order_gives_one_map(tmp_path):
    model, row = trained(), X.median()
    decision = mapped(model, row)
    assert len(decision.polygons) > 1 and decision.names == ("barbera", "barolo", "grignolino")
    for other in (row.sort_index(), {"owner": "Ada"} | row[::-1].to_dict()):
        for form in (model, nn.Sequential(model, nn.Softmax(1))):
            again = mapped(form, other)
            assert again.to_geojson() == decision.to_geojson()
    again.save(tmp_path / "map.npz")
    assert b"Ada" not in bytes(np.load(tmp_path / "map.npz")["header"])
    lines = (hs.skelex_line(model, table.iloc[0], X.iloc[170]) for table in (X, X.iloc[:, ::-1]))
    assert len({line.changes for line in lines}) == 1
    with pytest.raises(hs.HyperstripError, match="the row lacks hue"):
        mapped(model, row.drop("hue"))


def test_a_box_goes_by_the_models_columns():
    model = trained(table=X[["alcohol", "proline"]])
    decision = hs.boundex(model, {"proline": BOX[1], "alcohol": BOX[0]})
    assert (decision.box, decision.plane.names) == (BOX, ("alcohol", "proline"))


class Doubled(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return 2 * self.model(x)


def test_inside_another_module_a_reordered_row_is_refused():
    model = trained()
    with pytest.raises(hs.HyperstripError, match="in that order: alcohol, malic_acid"):
        mapped(Doubled(model), X.median().sort_index())
    assert (
        mapped(Doubled(model), X.median()).polygons.keys()
        == mapped(model, X.median()).polygons.keys()
    )


@pytest.mark.filterwarnings("ignore:y could be labels or positions")
@pytest.mark.parametrize(
    ("labels", "label"), [(Y, "barolo"), (CODES + 1, 1)], ids=["text", "from 1"]
)
def test_markers_show_the_models_labels(labels, label):
    rows = labels == label
    ax = mapped(trained(labels), X.median()).plot(X[rows], labels[rows], ax=Figure().subplots())
    marked = [line.get_label() for line in ax.lines if line.get_marker() != "None"]
    assert marked == [str(label)]


def test_it_takes_a_table_as_it_was_given():
    model = trained()
    expected = model(torch.tensor(X.to_numpy()).float())
    for table in (
        X,
        X.iloc[:, ::-1].assign(note="text"),
        X.to_numpy()[::-1].copy()[::-1],
        X.to_dict("list"),
    ):
        torch.testing.assert_close(model(table), expected)
    torch.testing.assert_close(model(X.iloc[3]), expected[3:4])
    with pytest.raises(hs.HyperstripError, match="needs one column 'ash', and has 0"):
        model(X.drop(columns="ash"))


def test_numbered_columns_go_by_their_numbers_or_are_refused():
    def polygons(model, row):
        return hs.boundex(model, BOX, plane=hs.Plane.of_features(row, 0, 12)).polygons

    table = X.set_axis(range(13), axis=1)
    model = trained(table=table)
    assert polygons(model, table.median()[::-1]) == polygons(model, table.median())
    backwards = table.iloc[:, ::-1]
    model = compare(data=((backwards[::2], Y[::2]), (backwards[1::2], Y[1::2])), name="b").model(
        "relu"
    )
    with pytest.raises(hs.HyperstripError, match="by those numbers or by position"):
        polygons(model, table.median())
    assert polygons(model, backwards.iloc[[0]])


def test_two_columns_of_one_name_are_refused():
    table = X.rename(columns={"ash": "hue"})
    with pytest.raises(hs.HyperstripError, match="one column 'hue', and has 2"):
        trained(table=table)(table)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_it_can_be_scripted_and_traced():
    model, x = trained(), torch.tensor(X.to_numpy()).float()
    for convert in (torch.jit.script, torch.fx.symbolic_trace):
        torch.testing.assert_close(convert(model)(x), model(x))
