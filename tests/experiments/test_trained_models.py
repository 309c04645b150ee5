"""A model from `hs.compare` knows its columns and its labels."""

import numpy as np
import pandas as pd
import pytest
import torch
from comparisons import compare
from matplotlib.figure import Figure
from torch import nn
from torch.utils.data import TensorDataset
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


def test_it_takes_one_row_and_any_floats():
    model, x = trained(), torch.tensor(X.to_numpy())
    expected = model(x.float())
    torch.testing.assert_close(model(x), expected)
    for row in (x[3], x[3].tolist(), x[3].numpy()):
        torch.testing.assert_close(model(row), expected[3:4])
    torch.testing.assert_close(torch.vmap(model)(x[:5, None])[:, 0], expected[:5])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table.to_numpy()[:, :1], r"shape \(n, 2\), not \(178, 1\)"),
        (lambda table: torch.ones(4, 3), r"shape \(n, 2\), not \(4, 3\)"),
        (lambda table: table.assign(hue=table["hue"].shift(-1)), "in row 177, column 'hue'"),
        (lambda table: torch.full((2, 2), torch.inf), "NaN or infinity, in row 0"),
        (lambda table: table.assign(hue="red"), "column 'hue' must hold numbers"),
        (lambda table: [["red", 1]], "must be numbers"),
    ],
)
def test_it_checks_its_input_as_training_does(spoil, message):
    table = X[["ash", "hue"]]
    with pytest.raises(hs.HyperstripError, match=message):
        trained(table=table)(spoil(table))


def test_a_line_through_too_few_columns_is_refused():
    with pytest.raises(hs.HyperstripError, match=r"shape \(n, 2\)"):
        hs.skelex_line(trained(table=X[["ash", "hue"]].to_numpy()), [0], [1])


def test_a_model_of_cifar10_refuses_images_of_another_scale_or_order(images, monkeypatch):
    monkeypatch.setattr("hyperstrip.experiments.workers.load_data", lambda *_: images)
    model, pixels = compare(data="cifar10", epochs=1).model("relu"), images[1].inputs[:4]
    torch.testing.assert_close(model(pixels.numpy().astype(float)), model(pixels))
    assert model(pixels * 0).shape == (4, 10)
    for scaled in (pixels / 255, (pixels / 255 - 0.5) / 0.25):
        with pytest.raises(hs.HyperstripError, match="from 0 to 255, and these look scaled"):
            model(scaled)
    with pytest.raises(hs.HyperstripError, match="look scaled"):
        hs.skelex_line(model, *(pixels[:2] / 255))
    with pytest.raises(hs.HyperstripError, match=r"shape \(n, 32, 32, 3\)"):
        model(pixels.permute(0, 3, 1, 2))


def test_a_model_of_scaled_images_refuses_bytes(images):
    pixels, labels = images[0].inputs[:8, :4, :4], torch.arange(8) % 2
    model = compare(data=[(pixels / 255, labels)] * 2).model("relu")
    with pytest.raises(hs.HyperstripError, match="these images are bytes"):
        model(pixels.numpy())


def timed(start):
    """The class follows from the seconds alone."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"time": start + random.integers(60, size=300), "noise": random.random(300)}
    )
    late = table["time"] > start + 29
    return (table[:200], late[:200]), (table[200:], late[200:])


@pytest.mark.parametrize("form", [pd.DataFrame, np.array, lambda X: torch.tensor(X.to_numpy())])
def test_a_column_of_unix_times_is_learned_as_without_its_offset(form):
    start, found = 1_700_000_000, {}
    for offset in (0, start):
        data = [(form(table), labels) for table, labels in timed(offset)]
        results = compare(data=data, name=str(offset), epochs=20)
        found[offset] = results.model("relu")(data[1][0])
    torch.testing.assert_close(found[start], found[0], atol=1e-3, rtol=0)
    assert results.table()["mean"].item() > 0.9
    line = hs.skelex_line(results.model("relu"), [start, 0.5], [start + 59, 0.5])
    assert [t for t, *_ in line.changes] == pytest.approx([0.5], abs=0.06)


def test_such_a_column_is_refused_where_nothing_standardises_it():
    data = timed(1_700_000_000)
    sets = [TensorDataset(*(torch.tensor(part.to_numpy()) for part in pair)) for pair in data]
    for arguments in ({"data": data, "standardise": False}, {"data": sets}):
        with pytest.raises(hs.HyperstripError, match="Subtract its mean first"):
            compare(**arguments)
