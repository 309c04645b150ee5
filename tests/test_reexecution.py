"""With other parameters a chapter still reads whole, and says only what its run shows."""

import json
import os
import re
import subprocess

import pytest
from chapters import CHAPTERS, ROOT, quoted, read, run, shown

from hyperstrip_book.prose import sentences

#: Parameters, and a sentence of the book's that they make false.
OTHERS = {
    "activations": ({"betas": 3}, "beta = 0.5"),
    "xor": ({"trials": 1}, "The claim holds"),
    "two_strips": ({"trials": 1, "first_seed": 3}, "Two cones learn such a set"),
    "skeletons": ({"seed": 7}, "[[2, 2, 2], [7, 5, 7]"),
    "regions": ({"trials": 2, "first_seed": 5}, "10 of 10 networks"),
    "decision_boundaries": ({"trials": 1, "first_seed": 4, "points": 99}, "4,000,000"),
    "smallest_skeleton": ({"trials": 1, "first_seed": 2}, "of 72 networks"),
    "scaling": ({"widths": "4,8", "trials": 1, "first_seed": 9}, "60 networks"),
    "cone_skeletons": ({"widths": 3, "trials": 2}, "Cone can be hard to train"),
    "fewer_strips": ({"datasets": "Ann-Thyroid"}, "Of 18 tables"),
    "cnn_maps": ({"planes": 1, "lines": 2}, "of 9 maps"),
    "your_own_activation": ({"seeds": 0, "epochs": 1}, "'bump'): 5"),
}
EMPTY = {
    "cifar10": "The cones are more accurate",
    "imagenette": "leave little to win",
    "why_cone_wins": "likeliest cause",
}


def check(name, notebook, parameters, sentence):
    text = shown(notebook)
    assert sentence in shown(read(CHAPTERS[name])) and sentence not in text
    opening = next(cell for cell in notebook.cells if cell.get("outputs")).outputs[0]
    assert all(f"` {key} = " in opening.data["text/markdown"] for key in parameters)
    assert not re.search(r"\bnan\b|\{glue", text)


@pytest.mark.parametrize("name", OTHERS)
def test_other_parameters(name, tmp_path):
    parameters, sentence = OTHERS[name]
    check(name, run(name, tmp_path, **parameters), parameters, sentence)


@pytest.mark.parametrize("name", EMPTY)
def test_missing_runs_are_pending(name, tmp_path):
    notebook = run(name, tmp_path, runs_dir=".")
    check(name, notebook, ["runs_dir"], EMPTY[name])
    assert "**pending**" in shown(notebook)


def test_one_poor_epoch_supports_no_claim(tmp_path):
    (tmp_path / "cifar10").mkdir()
    for path in ROOT.glob("data/runs/cifar10/*_width=10_seed=?.json"):
        record = json.loads(path.read_text())
        record["spec"]["epochs"], record["history"] = 1, record["history"][:1]
        record["history"][0]["test_accuracy"] = 0.1 + record["spec"]["seed"] / 100
        (tmp_path / "cifar10" / f"{path.stem}_epochs=1.json").write_text(json.dumps(record))
    notebook = run("cifar10", tmp_path, runs_dir=".", widths=10, epochs=1)
    check("cifar10", notebook, ["widths", "epochs"], "The cones are more accurate")
    assert quoted(notebook)["accurate"] == "inconclusive" and "against ReLU, 64" not in shown(
        notebook
    )


def test_a_sentence_needs_its_check_and_leaves_formulas_alone():
    assert sentences("- $10^{-4}$", (False, "no"), (True, "yes"), "- b") == "- $10^{-4}$ yes\n- b"


def test_the_shells_env_is_not_taken_for_a_folder():
    plan = ["make", "--dry-run", "--always-make", "html"]
    clean = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
    for more, python in (([], ".venv/bin/jupyter-book"), (["ENV="], "\njupyter-book")):
        said = subprocess.check_output([*plan, *more], cwd=ROOT, env=clean | {"ENV": "/etc/rc"})
        assert python in f"\n{said.decode()}" and b"/etc/rc" not in said


@pytest.mark.slow
def test_a_site_from_a_users_runs(tmp_path):
    (runs := tmp_path / "my <runs>" / "cifar10").mkdir(parents=True)
    name = "cone_width=10_seed=0.json"
    (runs / name).write_bytes((ROOT / "data/runs/cifar10" / name).read_bytes())
    before = [path.read_bytes() for path in CHAPTERS.values()]
    subprocess.check_call(
        ["make", "book", f"RUNS={runs.parent}", f"YOURS={tmp_path}/site"], cwd=ROOT
    )
    front = (tmp_path / "site/_build/html/book/intro.html").read_text()
    assert "my &lt;runs&gt;" in front and "pending" in front and "both cones beat" not in front
    assert [path.read_bytes() for path in CHAPTERS.values()] == before
