import io
from functools import partial

import matplotlib
import numpy as np
import pytest
import wine
from matplotlib import pyplot as plt
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from networks import UNIT, build
from PIL import Image
from sklearn.neural_network import MLPRegressor
from torch import nn
from wine import X, Y

import hyperstrip as hs
from hyperstrip.plotting import maps


@pytest.fixture(autouse=True)
def settings_stay_and_figures_close():
    plt.switch_backend("agg")
    before = dict(matplotlib.rcParams)
    yield
    plt.close("all")
    assert dict(matplotlib.rcParams) == before


def picture(ax):
    ax.figure.canvas.draw()
    return np.array(ax.figure.canvas.buffer_rgba())


def colour_at(ax, point):
    image = picture(ax)
    x, y = ax.transData.transform(point).astype(int)
    return image[-y, x] / 255


def key(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def prototypes(count, **options):
    """The class of the nearest of some points on a circle."""
    centres = np.exp(2j * np.pi * np.arange(count) / count).view(float).reshape(-1, 2)
    return hs.boundex(hs.skelex(build([(centres, np.zeros(count))]), UNIT, **options))


def test_every_form_of_the_data_gives_one_picture():
    decision = hs.boundex(wine.skeleton())
    ax = decision.plot(X, Y)
    assert (ax.get_xlabel(), ax.get_ylabel(), key(ax)) == ("alcohol", "proline", sorted(set(Y)))
    codes = Y.map(decision.names.index)
    for points, labels in [
        (X[X.columns[::-1]].assign(name="text"), Y.astype("category")),
        (X[["proline", "alcohol"]], list(Y)),
        (X.to_numpy(), codes.to_numpy(float)),
        (X[["alcohol", "proline"]].to_numpy(), codes.to_frame()),
    ]:
        assert (picture(decision.plot(points, labels)) == picture(ax)).all()


def test_a_class_keeps_its_colour_when_another_is_absent():
    model = build([([[-1, 0], [0, 0], [1, 0]], [0, 0.5, 0])])
    whole, part = (hs.boundex(model, ((x, 1), (0, 1))).plot() for x in (-1, 0))
    assert key(part) == ["class 1", "class 2"]
    assert (colour_at(whole, (0.8, 0.5)) == colour_at(part, (0.8, 0.5))).all()


@pytest.mark.parametrize("colors", [["red", "#00f"], {"b": "blue"}, {1: (0, 0, 1)}, "winter_r"])
def test_the_users_colours_and_axes(colors):
    _, ax = plt.subplots()
    assert hs.boundex(nn.Identity(), UNIT).plot(ax=ax, names=["a", "b"], colors=colors) is ax
    assert tuple(colour_at(ax, (-0.5, 0.5))) == to_rgba("blue") and key(ax) == ["a", "b"]


def test_many_classes_are_named_where_they_lie():
    assert not prototypes(7).plot().texts
    decision = prototypes(10, names=list("abcdefgh$_"))
    places = {text.get_text(): text.xy for text in decision.plot().texts}
    assert decision.classify([places[name] for name in decision.names]).tolist() == [*range(10)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X, "y": Y[:5]}, "178 points, but y has 5"),
        ({"X": X, "y": Y.replace("barolo", "rioja")}, "y holds rioja, but the classes are barbera"),
        ({"X": X.drop(columns="proline")}, "lacks the feature 'proline'"),
        ({"X": X.to_numpy()[:, :5]}, "13 numbers, not 5"),
        ({"y": Y}, "y needs X"),
        ({"colors": ["red"]}, "3 classes, not 1"),
        ({"colors": ["red", "gren", "blue"]}, "gren"),
        ({"names": "abc"}, "a name for each class"),
    ],
)
def test_bad_arguments_are_refused_before_a_figure_opens(arguments, message):
    with pytest.raises(hs.HyperstripError, match=message):
        hs.boundex(wine.skeleton()).plot(**arguments)
    assert not plt.get_fignums()


def test_skeletons_and_lines():
    skeleton = wine.skeleton()
    assert skeleton.plot("barolo").figure.axes[1].get_ylabel() == "logit of barolo"
    assert key(skeleton.plot()) == [f"{len(skeleton.linear_regions())} linear regions"]
    assert key(skeleton.plot(by="Layer")) == ["1st layer", "2nd layer"]
    assert skeleton.plot(0, by="slope").images[0].get_clim() == pytest.approx(
        (0, skeleton.lipschitz()[0])
    )
    with pytest.raises(hs.HyperstripError, match="one of the 3 outputs"):
        skeleton.plot(by="slope")
    line = hs.skelex_line(nn.Identity(), [1, 0], [0, 1], names=["x", "y"])
    ax = line.plot(ax=Figure().subplots())
    assert key(ax) == ["x", "y"] and [span.get_x() for span in ax.patches] == [0, 0.5]


def test_neighbours_never_share_a_tint():
    tiles = wine.skeleton().linear_regions()
    tint, other = np.array(maps.tints(len(tiles), tiles.neighbours))[tiles.neighbours]
    assert (tint != other).all()


def test_values_are_white_at_zero_and_their_bar_reaches_the_extremes():
    ax = hs.skelex(build([([[1, 0]], [0])]), ((-1, 3), (0, 4))).plot()
    assert ax.images[0].colorbar.ax.get_ylim() == (-1, 3)
    assert colour_at(ax, (0.1, 2)).min() > 0.9 and colour_at(ax, (0, 2))[:3].max() < 0.5
    assert colour_at(ax, (-0.8, 2))[:3].argmax() == 2 and colour_at(ax, (2, 2))[:3].argmax() == 0


@pytest.mark.parametrize("options", [{}, {"output": 0}, {"by": "layer"}])
def test_a_skeleton_and_a_decision_share_axes_in_either_order(options):
    plots = (
        partial(wine.skeleton().plot, **options),
        partial(hs.boundex(wine.skeleton()).plot, X, Y),
    )
    one, other = (second(ax=first(ax=plt.subplots()[1])) for first, second in (plots, plots[::-1]))
    assert (picture(one) == picture(other)).all() and key(one)[:3] == sorted(set(Y))
    assert (picture(one) != picture(plots[1](ax=plt.subplots()[1]))).any()


def test_a_users_marker_lies_on_top_and_their_legend_keeps_the_classes():
    ax = hs.boundex(nn.Identity(), UNIT, names=["_a", "$x^$"]).plot([[0.5, 0]], [0])
    ax.scatter(0.5, 0, 200, "red", label="mine")
    ax.legend()
    assert tuple(colour_at(ax, (0.5, 0))) == to_rgba("red")
    assert key(ax) == ["\N{ZERO WIDTH SPACE}_a", r"\$x^\$", "mine"]


def test_the_samples_of_a_plane_are_labelled_in_a_loaded_map_too(tmp_path):
    plane = hs.Plane.through([0, 0, 0], [0, 3, 0], [0, 1, 2])
    hs.boundex(nn.Identity(), ((-1, 4), (-1, 4)), plane=plane).save(tmp_path / "map.npz")
    places = {text.get_text(): text.xy for text in hs.load(tmp_path / "map.npz").plot().texts}
    assert places == {"sample 1": (0, 0), "sample 2": (3, 0), "sample 3": (1, 2)}


def test_a_regressors_line_has_no_classes():
    model = MLPRegressor(hidden_layer_sizes=(4,), solver="lbfgs", random_state=0).fit(
        [[-1], [1]], [-1, 1]
    )
    line = hs.skelex_line(model, -1, 1)
    ax = line.plot()
    assert (line.first, line.changes, len(ax.patches), ax.get_legend()) == (None, (), 0, None)


def test_results_show_themselves_in_jupyter():
    skeleton, line = wine.skeleton(), hs.skelex_line(nn.ReLU(), -1, 1)
    for result in (skeleton, skeleton.cells, hs.boundex(skeleton), line):
        assert Image.open(io.BytesIO(result._repr_png_())).width > 300
    assert not plt.get_fignums()


def test_a_letter_that_the_font_lacks_is_named():
    decision = hs.boundex(nn.Identity(), UNIT, names=["a", "猫"])
    with pytest.warns(UserWarning, match=f"Glyph {ord('猫')}"):
        decision._repr_png_()
