"""A researcher's own activation, model and data."""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from comparisons import MINE, SCALED, TEST, TRAIN, Bump, command, compare
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats
from torch import nn
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from wine import X, Y

import hyperstrip as hs
from hyperstrip.experiments import training
from hyperstrip.experiments.own.data import read_data
from hyperstrip.support.files import BOOK_DATA

pytestmark = pytest.mark.usefixtures("users_folder")
SWEEP = "sweep mine:load --activations relu,mine:Bump --model mine:build --widths 6 --epochs 2"


def test_tables_tests_and_plots_hold_the_users_activation():
    results = compare({"bump": Bump, "wedge": "Cone", "relu": nn.ReLU}, seeds="0-4", epochs=15)
    runs, table, gaps = results.runs(), results.table(), results.gaps()
    assert table.index.tolist() == [(10, "bump"), (10, "wedge"), (10, "relu")]
    bump, relu = (runs.query(f"activation == '{n}'")["test_accuracy"] for n in ("bump", "relu"))
    assert table.loc[(10, "bump"), "mean"] == pytest.approx(bump.mean()) and relu.mean() > 0.8
    of_seeds, gap = stats.ttest_rel(bump, relu), gaps.loc[(10, "bump")]
    assert gap["difference"] == pytest.approx(bump.mean() - relu.mean())
    assert gap["high"] - gap["low"] > 4 * gap["difference"] / of_seeds.statistic
    labels = results.plot(ax=Figure().subplots()).get_yticklabels()
    assert [label.get_text() for label in labels] == ["bump", "wedge", "relu"]
    assert set(hs.read_runs("runs").table().index.unique("activation")) == {"bump", "cone", "relu"}


def test_every_form_of_the_data_gives_the_same_run():
    codes = {name: code for code, name in enumerate(sorted(set(Y)))}
    arrays = [(x.to_numpy(), y.map(codes).to_numpy() + 7) for x, y in (TRAIN, TEST)]
    sets = [TensorDataset(*map(torch.tensor, pair)) for pair in arrays]
    first = compare().runs()
    for data in (arrays, sets, (TRAIN, (TEST[0].iloc[:, ::-1], list(TEST[1]))), lambda: arrays):
        assert compare(data=data).runs().equals(first)


def test_an_interrupted_run_resumes_to_the_same_numbers(monkeypatch):
    assert command(f"{SWEEP} --seeds 0 --jobs 1 --runs-dir whole") == 0
    begin_epoch = training.Run.begin_epoch

    def first_only(run):
        if run.record:
            raise KeyboardInterrupt
        return begin_epoch(run)

    with monkeypatch.context() as patch:
        patch.setattr(training.Run, "begin_epoch", first_only)
        assert command(f"{SWEEP} --seeds 0 --jobs 1") == 130
    assert command(f"{SWEEP} --seeds 0 --jobs 1") == 0
    assert hs.read_runs("runs").runs().equals(hs.read_runs("whole").runs())


def test_a_script_with_no_main_guard_runs_several_jobs():
    script = f"""{MINE}
import hyperstrip as hs
print("once")
runs = [hs.compare([Bump, "relu"], load(), build, seeds=2, epochs=2, jobs=n, runs_dir=str(n))
        for n in (1, 2)]
print(runs[0].runs().equals(runs[1].runs()))
"""
    Path("script.py").write_text(script)
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "once\nTrue\n"


def test_a_report_imports_nothing(capsys):
    assert command(f"{SWEEP} --seeds 0-4 --jobs 1") == 0
    Path("imported").unlink()
    assert command("report runs -o runs.png") == 0 and not Path("imported").exists()
    assert capsys.readouterr().out.count("mine:Bump") == 2 and Image.open("runs.png").width


@pytest.mark.parametrize(
    ("old", "new", "what"),
    [
        ("HEIGHT = 1.0", "HEIGHT = 1.01", "the activation mine:Bump"),
        ("-z * z)", "-z * z) + (z > 1e9)", "the activation mine:Bump"),
        ("Dropout(0.1)", "Dropout(0.2)", "the model mine:build"),
        ("manual_seed(1)", "manual_seed(2)", "the data set mine:load"),
        ("    def forward", "    # a comment\n\n    def forward", None),
    ],
)
def test_changed_code_or_data_is_never_mixed(old, new, what, capsys):
    assert command(f"{SWEEP} --seeds 0 --jobs 1") == 0
    Path("mine.py").write_text(MINE.replace(old, new))
    assert command(f"{SWEEP} --seeds 1 --jobs 1") == bool(what)
    if what:
        assert f"{what} has changed since" in capsys.readouterr().err
        assert command(f"{SWEEP} --seeds 1 --jobs 1 --runs-dir other") == 0
        shutil.copytree("other", "runs", dirs_exist_ok=True)
        with pytest.raises(hs.HyperstripError, match=f"different versions of {what}"):
            hs.read_runs("runs")


def test_a_changed_argument_is_noticed_in_a_checkpoint_too():
    compare({"bump": partial(Bump, 1)})
    shutil.rmtree("runs/own@data")
    with pytest.raises(hs.HyperstripError, match="own:bump has changed.*checkpoints"):
        compare({"bump": partial(Bump, 2)})


def silent(activation, width, rate=0.0, inner=64):
    """Its outputs start at zero, whatever its layers do."""
    layers = nn.Linear(13, inner), activation(), nn.Dropout(rate), nn.Linear(inner, 3, bias=False)
    nn.init.zeros_(layers[-1].weight)
    return nn.Sequential(*layers)


@pytest.mark.parametrize(
    "change",
    [
        {"model": partial(silent, rate=0.9)},
        {"model": partial(silent, rate=0.9), "widths": 7},
        {"activations": {"f": partial(nn.PReLU, 64, -1.0)}},
        {"data": ((SCALED[:150], Y[:150]), (SCALED[150:], Y[150:]))},
    ],
    ids=["argument", "other width", "activation", "split"],
)
def test_changes_that_no_output_shows(change):
    first = {"activations": {"f": partial(nn.PReLU, 64, 0.25)}, "model": partial(silent, rate=0.0)}
    first["data"] = (SCALED[:140], Y[:140]), (SCALED[140:], Y[140:])
    compare(**first)
    with pytest.raises(hs.HyperstripError, match="has changed"):
        compare(**first | change)


def test_editing_a_loaded_module_changes_nothing_until_it_is_loaded_again():
    first = compare(["mine:Bump"]).runs()
    Path("mine.py").write_text("# a comment\n\n" + MINE)
    assert compare(["mine:Bump"]).runs().equals(first)


class Noisy(TensorDataset):
    generator = np.random.default_rng(0)

    def __getitem__(self, row):
        x, label = super().__getitem__(row)
        return x + (self.generator.random() < 0.3), label


def test_what_cannot_be_repeated_gets_a_warning():
    with pytest.warns(UserWarning, match="generator of its own"):
        noisy = read_data([Noisy(torch.zeros(20, 2), torch.arange(20) % 2)] * 2)
    assert not torch.equal(noisy.train.inputs[:20], noisy.train.inputs[:20])


def test_a_users_names_come_first():
    data = [(SCALED, Y.replace("barolo", "None"))] * 2
    gaps = compare({"cone": Bump, "paper": "cone"}, data).gaps("cone")
    assert gaps.index.tolist() == [(10, "paper")]


def test_any_text_is_a_label():
    labels = ["Mine (ours)", "Mine [ours]", "../a/b: $x^$", " _padded ", "猫" * 90, "", "relu"]
    activations = {label: partial(Bump, height) for height, label in enumerate(labels)}
    found = compare(activations | {"relu": "relu"}, name="wine (scaled)")
    assert found.gaps("Mine (ours)").index.get_level_values("activation").tolist() == labels[1:]
    assert len(list(Path("runs").glob("*/*.json"))) == len(labels)
    assert found.model("").activation.height > 4
    for curves in (False, True):
        found.plot(curves=curves, ax=Figure().subplots()).figure.savefig("runs.svg")


class WithoutCudnn(nn.Module):
    def forward(self, z):
        with torch.backends.cudnn.flags(enabled=False):
            return z.relu()


def test_a_layer_may_set_cudnns_flags():
    ours, relu = compare([WithoutCudnn, "relu"]).records
    assert ours.history == relu.history and torch.backends.cudnn.allow_tf32


def test_the_books_runs_are_not_trained_again():
    results = hs.compare(["relu", hs.Cone], "CIFAR-10", data_dir="no data")
    assert results.gaps().loc[(10, "Cone"), "difference"] == pytest.approx(0.065, abs=0.001)

    record = json.loads((BOOK_DATA / "runs/cifar10/cone_width=10_seed=0.json").read_text())
    record["spec"]["activation"] = "gone:Bump"
    Path("runs/cifar10").mkdir(parents=True)
    Path("runs/cifar10/gone@bump_width=10_seed=0.json").write_text(json.dumps(record))
    table = hs.read_runs("runs").table().loc[10]
    assert table.loc["relu", ["runs", "from"]].tolist() == [5, "book"]
    assert hs.read_runs("runs").gaps().loc[(10, "gone:Bump"), "outcome"] == "pending"
    assert len(hs.read_runs("runs/cifar10", book=False).table()) == 1


def image_folders(train="ab", test="ab", transform=None):
    rng = np.random.default_rng(0)
    for split, names in {"train": train, "test": test}.items():
        for index, name in enumerate(names * 4):
            Path(split, name).mkdir(parents=True, exist_ok=True)
            pixels = rng.integers(256, size=(12, 14, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(f"{split}/{name}/{index}.png")
    return ImageFolder("train", transform), ImageFolder("test", transform)


def test_image_folders_get_convolutions_and_keep_their_augmentation():
    plain = compare([Bump], image_folders(), trunk_activation=Bump).runs()
    tensors = image_folders(transform=transforms.ToTensor())
    assert compare([Bump], tensors, trunk_activation=Bump).runs().equals(plain)
    compare([Bump], tensors)
    assert set(hs.read_runs("runs").runs()["activation"]) == {"Bump", "Bump trunk=Bump"}

    flipped = image_folders(transform=transforms.RandomHorizontalFlip())
    inputs = read_data(flipped).train.inputs
    assert len({bytes(inputs[:8].numpy()) for _ in range(9)}) > 1
    first, again = (compare(data=flipped, runs_dir=name).runs() for name in "12")
    assert first.equals(again)

    shutil.rmtree("test/a")
    with pytest.raises(hs.HyperstripError, match="class 'b' is number 0"):
        compare(data=(flipped[0], Subset(ImageFolder("test"), [0])))


class Step(nn.Module):
    def forward(self, z):
        return (z > 0).float()


SHARED, FROZEN = Bump(), nn.BatchNorm1d(13).requires_grad_(False)
BYTES = np.zeros((2, 3, 3), np.uint8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": ((TRAIN[0].assign(hue=np.nan), TRAIN[1]), TEST)}, "NaN.*row 0, column 'hue'"),
        ({"data": (TRAIN, (TEST[0].assign(hue="red"), TEST[1]))}, "column 'hue' must hold numbers"),
        ({"data": (TRAIN, (TEST[0], TEST[1][1:]))}, "test set has 89 inputs but 88 labels"),
        ({"data": (TRAIN, (TEST[0], TEST[1][::-1]))}, "rows in different orders"),
        ({"data": (TRAIN, (TEST[0], ["rioja"] * 89))}, "'rioja' is not among the training labels"),
        ({"data": (TRAIN, (TEST[0], [None] * 89))}, "a label is missing"),
        ({"data": (TRAIN, (TEST[0].drop(columns="ash"), TEST[1]))}, "the column 'ash'"),
        ({"data": [(SCALED, X["hue"])] * 2}, "only classifiers"),
        ({"data": [(SCALED, X["magnesium"])] * 2}, "53 different numbers.*regression target"),
        ({"data": ((TRAIN[0], X["proline"][::2]), (TEST[0], X["proline"][1::2]))}, "regression"),
        ({"data": TRAIN}, r"training set must be a pair \(X, y\)"),
        ({"activations": {"f": torch.sin}}, "own:f must make a torch module"),
        ({"activations": {"f": lambda: 3}}, "own:f makes a int"),
        ({"activations": {"f": lambda: SHARED}}, "own:f must make a new module each time"),
        ({"activations": [nn.GLU]}, "own:GLU changes the shape"),
        ({"activations": [Step]}, "own:Step has no gradient"),
        ({"activations": ["mine:a/b"]}, "a name may hold"),
        ({"model": lambda f, w: nn.Linear(13, 3)}, "never uses"),
        ({"model": lambda f, w: nn.Sequential(nn.Linear(13, 2), f())}, r"logits of shape \(4, 3\)"),
        ({"model": lambda f, w: nn.Sequential(nn.Linear(5, 3), f())}, r"batch of shape \(4, 13\)"),
        ({"model": lambda f, w: nn.Sequential(FROZEN, f(), nn.Linear(13, 3))}, "copy.deepcopy"),
        ({"data": ((BYTES, [0, 1]), (BYTES * 1.0, [0, 1]))}, "give both one type"),
        ({"model": nn.Linear(13, 3)}, "must make a new module"),
        ({"model": "mine:build", "batch_size": 8}, r"batch of shape \(1, 13\)"),
        ({"model": "mine:build", "dropout": 0}, "dropout is a part of the book's model"),
    ],
)
def test_bad_input_is_refused_before_training(arguments, message):
    with pytest.raises(hs.HyperstripError, match=message):
        compare(**arguments)
    assert not Path("runs").exists()


def test_without_training_missing_runs_are_pending():
    compare(["relu"])
    results = compare(["relu", "cone"], seeds=[0, 1], train=False)
    assert results.table()["runs"].tolist() == [1, 0] and len(results.runs()) == 1
    assert results.gaps()["outcome"].tolist() == ["pending"]
    assert len(list(Path("runs").glob("*/*.json"))) == 1


def test_a_model_that_ends_in_a_softmax_is_refused():
    def build(activation, width):
        return nn.Sequential(nn.Linear(13, width), activation(), nn.Linear(width, 3), nn.Softmax(1))

    with pytest.raises(hs.HyperstripError, match="returns probabilities"):
        compare(model=build)


def test_a_model_that_ignores_its_width_fills_only_one_row():
    def build(activation, width):
        return nn.Sequential(nn.LazyLinear(8), activation(), nn.Linear(8, 3))

    assert len(compare(model=build).records) == 1
    with pytest.raises(hs.HyperstripError, match="same network at the widths 10 and 32"):
        compare(model=build, widths=[10, 32])


def test_an_error_names_the_shape_that_the_model_was_given():
    with pytest.raises(hs.HyperstripError, match=r"batch of shape \(4, 3, 32, 32\)"):
        compare(data="cifar10", model=lambda activation, width: nn.Linear(width, 10))
