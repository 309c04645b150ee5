"""The fair defaults for a user's data: the search over rates, its tables, models and plots."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from comparisons import Bump, command
from matplotlib import pyplot as plt
from scipy import stats
from wine import BOX, PLANE, X, Y

import hyperstrip as hs
from hyperstrip.experiments import tuning
from hyperstrip.experiments.records import Record
from hyperstrip.experiments.spec import RunSpec

DATA = (X[::2], Y[::2]), (X[1::2], Y[1::2])
QUICK = {"seeds": [0], "epochs": 5, "learning_rate": 0.03, "progress": False}
pytestmark = [
    pytest.mark.usefixtures("users_folder"),
    pytest.mark.filterwarnings("ignore:.*(near chance|best learning rate)"),
]


def compare(activations=("relu",), data=DATA, **settings):
    return hs.compare(activations, data, **QUICK | settings)


def made_up(accuracy):
    """Trains nothing. The test accuracy prefers the rates that validation does not."""

    def record(spec):
        score = accuracy(spec) + spec.seed / 1000
        end = {"validation_accuracy": score, "validation_loss": 1, "test_accuracy": 1.5 - score}
        return Record(spec, "finished", [end], {}, {}, majority=0.5)

    return lambda specs, request: [record(spec) for spec in specs]


def peaking_at(**best):
    return made_up(
        lambda spec: 0.9 - abs(np.log10(spec.learning_rate / best[spec.activation])) / 20
    )


def search(train, dataset="own:data", **choices):
    return tuning.run_grid(train, dataset, activations=["relu", "cone"], widths=[4], **choices)


def test_under_the_defaults_a_gain_wins_nothing_and_raw_columns_are_learned():
    eightfold = {"relu": "relu", "8 relu": lambda: hs.activation("relu", gain=8)}
    results = hs.compare(eightfold, DATA, epochs=4, progress=False)
    assert (results.table()["mean"] > 0.9).all() and results.table()["runs"].tolist() == [5, 5]
    gap = results.gaps().iloc[0]
    assert gap["outcome"] == "undecided" and gap["difference"] == 0
    assert set(results.runs()["dropout"]) == {0}
    assert hs.read_runs("runs").table()["rate"].to_dict() == results.table()["rate"].to_dict()


def test_the_range_widens_for_all_until_each_best_rate_is_inside():
    specs, records = search(peaking_at(relu=3e-4, cone=0.1))
    for name in ("relu", "cone"):
        rates = {spec.learning_rate for spec in specs if spec.activation == name}
        assert sorted(rates) == [1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3]
    assert hs.Results(tuple(records)).table()["rate"].tolist() == [3e-4, 0.1]


def test_the_range_widens_if_no_rate_learns():
    _, records = search(made_up(lambda s: 0.9 if s.learning_rate == 3e-5 else 0.5))
    assert [search.rate for search in tuning.searches(records)] == [3e-5] * 2


@pytest.mark.parametrize("rates", [[1e-2, 1e-3], "1e-3,0.01", "[0.001, 0.01]", ["1/1000", "1E-2"]])
def test_a_list_of_rates_is_obeyed_and_its_end_is_reported(rates):
    specs, records = search(peaking_at(relu=1, cone=1), "cifar10", learning_rate=rates)
    settings = {(s.learning_rate, s.dropout, s.validation_fraction) for s in specs}
    assert settings == {(1e-3, 0.5, 0.2), (1e-2, 0.5, 0.2)}
    with pytest.warns(UserWarning, match="highest that was tried, for relu at width 4, cone"):
        tuning.warn_of_weak_runs(records)


def test_given_settings_and_the_papers_data_keep_their_runs():
    train = peaking_at(relu=1, cone=1)
    assert search(train, "cifar10")[0][0] == RunSpec("cifar10", "relu", 4, 0)
    earlier = {"dropout": 0.5, "standardise": "False", "learning_rate": 1e-4}
    assert search(train, **earlier)[0][0].name == "relu_width=4_seed=0"
    with pytest.raises(hs.HyperstripError, match="validation_fraction above 0"):
        search(train, validation_fraction=0)


def test_runs_that_were_no_search_stay_apart():
    _, records = search(peaking_at(relu=1, cone=1), learning_rate=[0.1, 0.2])
    plain = [replace(record, spec=replace(record.spec, tuned=False)) for record in records]
    assert hs.Results(tuple(plain)).table().index.unique("learning_rate").tolist() == [0.1, 0.2]
    both = hs.Results((*plain, *records)).gaps()
    assert both.index.unique("learning_rate").tolist() == ["0.1", "0.2", "tuned"]


def test_gaps_pair_the_seeds_of_the_chosen_rates():
    results = compare(["relu", "cone"], seeds="0-4", epochs=2, learning_rate=[1e-4, 0.01])
    chosen = results.runs().query("chosen").pivot(index="seed", columns="activation")
    test = stats.ttest_rel(*(chosen["test_accuracy", name] for name in ("cone", "relu")))
    gap = results.gaps().loc[10, "cone"]
    assert gap[["low", "high", "rate"]].tolist() == pytest.approx(
        [*test.confidence_interval(), 0.01]
    )


def test_always_naming_the_commonest_class_is_chance():
    with pytest.warns(UserWarning, match="1 of 1 runs end near chance, of relu at width 10"):
        compare(data=[(np.zeros((40, 2)), np.arange(40) < 4)] * 2)


def test_the_command_searches_and_reports_the_rate(capsys):
    sweep = "sweep mine:load --activations relu,mine:Bump --widths 6,8 --epochs 2 --seeds 0"
    assert command(f"{sweep} --jobs 1 --learning-rate 1e-5,0.03") == 0
    assert command("report runs --curves -o runs.PDF") == 0
    assert capsys.readouterr().out.count("0.03") >= 6
    assert Path("runs.PDF").read_bytes().startswith(b"%PDF")
    assert hs.read_runs("runs/mine@load").model("mine:Bump", width=8)(torch.ones(2, 5)).shape == (
        2,
        3,
    )


def test_a_trained_model_takes_raw_inputs_and_can_be_mapped():
    results = compare({"wedge": "cone"}, learning_rate=[1e-4, 0.03])
    model, inputs = results.model("wedge"), torch.tensor(DATA[1][0].to_numpy()).float()
    labels = np.array(sorted(set(Y)))[model(inputs).argmax(1)]
    assert (labels == DATA[1][1]).mean() == pytest.approx(results.table()["mean"].item(), abs=1e-5)
    points = np.random.default_rng(0).uniform(*np.transpose(BOX), (50, 2))
    plane = hs.Plane(PLANE.origin, PLANE.u, PLANE.v)
    logits = model(torch.tensor(plane.embed(points)).float())
    assert np.allclose(hs.skelex(model, BOX, plane=plane).evaluate(points), logits, atol=1e-3)


@pytest.mark.parametrize("side", [4, 12])
def test_a_model_of_byte_images_takes_bytes(side):
    images = np.random.default_rng(0).integers(256, size=(20, side, side, 3), dtype=np.uint8)
    labels = torch.arange(20) % 2
    results = compare(data=[(images, labels)] * 2, epochs=1, learning_rate=1e-3)
    loss = torch.nn.functional.cross_entropy(results.model("relu")(torch.tensor(images)), labels)
    assert loss.item() == pytest.approx(results.runs()["test_loss"].item(), rel=1e-4)


def test_a_model_is_never_guessed():
    results = compare([Bump], widths=[3, 4])
    for arguments, message in {(0, None): "Give the width", (1, 3): "no run of Bump"}.items():
        with pytest.raises(hs.HyperstripError, match=message):
            results.model("Bump", *arguments)
    with pytest.raises(hs.HyperstripError, match="Call compare as before"):
        hs.read_runs("runs").model("Bump", width=3)
    shutil.rmtree("runs/checkpoints")
    with pytest.raises(hs.HyperstripError, match="final weights"):
        results.model("Bump", width=3)


def test_a_grid_is_drawn_as_panels_and_each_activation_has_its_colour():
    for dropout in (0, 0.5):
        compare({"a": Bump, "b": torch.nn.Softsign, "relu": "relu"}, widths=[3, 4], dropout=dropout)
    results = hs.read_runs("runs")
    axes = results.plot().figure.axes
    assert [ax.get_title() for ax in axes][::3] == ["dropout 0.0, width 3", "dropout 0.5, width 4"]
    lines = results.plot(curves=True).lines
    assert len({line.get_color() for line in lines}) == 3
    ends = results.table().loc[(0, 3), "mean"]
    assert [line.get_ydata()[-1] for line in lines] == ends.tolist()
    plt.close("all")
