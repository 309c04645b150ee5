import io
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from networks import build
from PIL import Image

import hyperstrip as hs
from hyperstrip.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
BOX = "--box -1 1 -1 1"
NAMES = ["<script>alert(1)</script> & $x^$", "_naïve, really"]


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    """ReLU(x1) against ReLU(x2), with two inputs and with three, in the working directory."""
    monkeypatch.chdir(tmp_path)
    for inputs in (2, 3):
        model = build([(np.eye(2, inputs), [0, 0]), (np.eye(2), [0, 0])]).float()
        torch.onnx.export(model, (torch.zeros(1, inputs),), f"{inputs}.onnx", dynamo=False)


def skeleton(line, *more):
    return main(["skeleton", *line.split(), *more])


@pytest.mark.parametrize("box", [BOX, "--box -1,1,-1,1", "--box [-1e0, 1] [-1, 1]"])
def test_counts_and_a_png(box, capsys):
    assert skeleton(f"2.onnx {box} -o map.PNG") == 0
    assert capsys.readouterr().out.splitlines() == [
        "4 cells, 4 linear regions",
        "class 0: 62.50% of the box, 1 piece(s)",
        "class 1: 37.50% of the box, 1 piece(s)",
    ]
    assert Image.open("map.PNG").format == "PNG"


def test_names_stay_text():
    for output in ("map.svg", "map.geojson"):
        assert skeleton(f"2.onnx {BOX} -o {output} --names", '{},"{}"'.format(*NAMES)) == 0
    assert set(NAMES) <= {element.text for element in ElementTree.parse("map.svg").iter()}
    features = json.loads(Path("map.geojson").read_bytes())["features"]
    assert [feature["properties"]["name"] for feature in features] == NAMES


@pytest.mark.parametrize(
    "plane", ["--origin 0 0 5 --u 1,0,0 --v [0,1,0]", "--through a.npy 2,0,5 0,3,5"]
)
def test_planes(plane, capsys):
    np.save("a.npy", [0, 0, 5])
    assert skeleton(f"3.onnx {BOX} {plane}") == 0
    assert "class 1: 37.50%" in capsys.readouterr().out


@pytest.mark.parametrize("route", ["", "--boundary-only"])
def test_a_rule_and_levels_in_a_pdf_and_a_saved_map(route, capsys):
    assert skeleton(f"2.onnx --box 0 1 0 2 --rule LOWEST {route} -o map.pdf") == 0
    assert "class 0: 75.00%" in capsys.readouterr().out
    assert Path("map.pdf").read_bytes().startswith(b"%PDF")
    model = torch.nn.Sequential(build([([[1, 0]], [0])]).float(), torch.nn.Tanh())
    torch.onnx.export(model, (torch.zeros(1, 2),), "tanh.onnx", dynamo=False)
    assert skeleton(f"tanh.onnx {BOX} --levels -0.5,0.5 --axes a,b {route} -o map.npz") == 0
    assert f"-0.5 to 0.5: {np.arctanh(0.5):.2%}" in capsys.readouterr().out
    loaded = hs.load("map.npz")
    assert loaded.plane.names == ("a", "b") and loaded.classify([0.9, 0]).tolist() == [2]


@pytest.mark.parametrize("route", ["", "--boundary-only"])
def test_of_may_be_one_of_the_names(route, capsys):
    model = torch.nn.Sequential(build([([[1, 0], [0, 0]], [0, 0])]).float(), torch.nn.Softmax(1))
    torch.onnx.export(model, (torch.zeros(1, 2),), "loans.onnx", dynamo=False)
    line = f"loans.onnx {BOX} --names approve,deny --levels 0.7 {route}"
    assert skeleton(line, "--of", "approve") == 0
    assert f"approve: {(1 - np.log(7 / 3)) / 2:.2%}" in capsys.readouterr().out
    assert skeleton(line) == 1 and "of='approve' or of='deny'" in capsys.readouterr().err


def test_the_boundary_alone(capsys):
    assert skeleton(f"2.onnx {BOX} --boundary-only --probes 8 -o map.svg") == 0
    caveat, *classes = capsys.readouterr().out.splitlines()
    assert "island" in caveat and classes[1] == "class 1: 37.50% of the box, 1 piece(s)"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"absent.onnx {BOX}", "there is no file absent.onnx"),
        (f"cut.onnx {BOX}", "cut.onnx is not a whole ONNX file"),
        (f"empty.onnx {BOX}", "empty.onnx is not a whole ONNX file"),
        (f"model.pt {BOX}", "pickles are never opened"),
        (f"3.onnx {BOX}", "takes 3 inputs, not 2. Give a plane"),
        (f"3.onnx {BOX} --u 1,0,0", "origin and v missing"),
        ("2.onnx --box 1 -1 -1 1", "box is empty or reversed"),
        (f"2.onnx {BOX} --names a,b,c", "the model has 2 classes"),
        (f"2.onnx {BOX} --select logits", "select is 'logits'"),
        (f"2.onnx {BOX} --probes 8", "--probes needs --boundary-only"),
        (f"image.onnx {BOX} --through a.npy b.npy c.npy", "shape (3, 2), not (2, 3)"),
        (f"2.onnx {BOX} --max-cells 3", "max_cells"),
        (f"2.onnx {BOX} -o map.jpg", "choose from svg, png, pdf, geojson"),
        (f"2.onnx {BOX} --rule least", "choose from highest, lowest"),
        (f"2.onnx {BOX} --levels 0.5", "--of 0"),
        (f"2.onnx {BOX} --axes x", "two different names"),
    ],
)
def test_a_refusal_is_one_line_and_keeps_the_old_output(line, message, capsys):
    Path("cut.onnx").write_bytes(Path("2.onnx").read_bytes()[:99])
    Path("empty.onnx").touch()
    torch.onnx.export(torch.nn.ReLU(), (torch.zeros(1, 3, 2),), "image.onnx", dynamo=False)
    for name, image in zip("abc", np.eye(3, 6), strict=True):
        np.save(name, image.reshape(2, 3))
    torch.save(torch.nn.Linear(2, 2), "model.pt")
    Path("map.svg").write_text("old")
    assert skeleton(f"-o map.svg {line}") == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error and Path("map.svg").read_text() == "old"


def test_a_failure_while_drawing_keeps_the_old_output(monkeypatch):
    def fail_halfway(self, file, **_):
        file.write(b"<svg")
        raise OSError("out of memory")

    monkeypatch.setattr(Figure, "savefig", fail_halfway)
    Path("map.svg").write_text("old")
    assert skeleton(f"2.onnx {BOX} -o map.svg") == 1
    assert Path("map.svg").read_text() == "old"


def test_joiners_and_inner_quotes_survive():
    names = ["می\N{ZERO WIDTH NON-JOINER}رود", '"big" 猫']
    assert skeleton(f"2.onnx {BOX} -o map.svg --names", ",".join(names)) == 0
    assert set(names) <= {element.text for element in ElementTree.parse("map.svg").iter()}


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--names", "a,b,c"], "the model has 2 classes"),
        (["--names", "a,caf\udce9"], "is not UTF-8"),
        (["-o", "2.onnx/map.svg"], "Not a directory: '2.onnx/map.svg'"),
    ],
)
def test_what_can_be_refused_before_the_work_is(more, message, capsys, monkeypatch):
    monkeypatch.delattr("hyperstrip.geometry.skelex.cutting_job.activation_regions")
    assert skeleton(f"2.onnx {BOX}", *more) == 1
    assert message in capsys.readouterr().err


def test_a_name_that_a_pipe_cannot_encode_is_escaped(monkeypatch):
    monkeypatch.setattr("sys.stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert skeleton(f"2.onnx {BOX} --names é,猫") == 0
    pipe.seek(0)
    assert "é: 62.50%" in (text := pipe.read()) and r"\u732b: 37.50%" in text


@pytest.mark.parametrize("module", ["numpy", "torch", "numba"])
def test_ctrl_c_while_a_package_loads(module):
    script = f"""
import signal, sys
def interrupt(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
import hyperstrip.__main__
"""
    command = [sys.executable, "-c", script, "skeleton", "2.onnx", *BOX.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (130, "hyperstrip: interrupted\n")
