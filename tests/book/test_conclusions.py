"""Each sentence of a conclusion has its own check, which fails if its data are spoilt."""

import ast
import itertools
import json
import re
import shutil
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from chapters import CHAPTERS, ROOT, printed, read, run
from matplotlib import pyplot as plt

from hyperstrip_book.chapter import prose
from hyperstrip_book.chapter.gaps import Gap
from hyperstrip_book.chapter.prose import check

SOURCES = {
    name: [cell.source for cell in read(path).cells if cell.cell_type == "code"]
    for name, path in CHAPTERS.items()
}
CONCLUDING = {
    name: source for name in SOURCES for source in SOURCES[name] if "prose.conclude(" in source
}


def template(source, function="prose.conclude"):
    """The text of the conclusions, with ✓ for each check; and those checks."""
    calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    (text,) = (call.args[0] for call in calls if ast.unparse(call.func) == function)
    checks = [call for call in calls if ast.unparse(call.func) == "check"]
    parts = (
        part.value if isinstance(part, ast.Constant) else "✓" if part.value in checks else "0"
        for part in text.values
    )
    return " ".join("".join(parts).split()), checks


@pytest.mark.parametrize("name", CONCLUDING)
def test_each_headline_has_a_check_and_no_result_is_found_by_its_place(name):
    text, checks = template(CONCLUDING[name])
    for conclusion in text.split(" - **")[1:]:
        assert re.match(r"[^*]+(\.\*\*|,\*\*[^.]+\.) ✓", conclusion), conclusion
    for node in (node for call in checks for node in ast.walk(call)):
        assert not isinstance(getattr(node, "op", None), ast.And), ast.unparse(node)
    assert not re.search(
        r"\.iloc\[|\.filter\(|\.startswith\(| − ", CONCLUDING[name].split('f"""')[0]
    )


@pytest.mark.parametrize("name", CONCLUDING)
def test_a_result_is_one_checked_sentence_under_its_heading(name):
    cells = read(CHAPTERS[name]).cells
    pairs = [(a, b) for a, b in itertools.pairwise(cells) if "prose.result(" in b.source]
    assert pairs
    for before, cell in pairs:
        assert before.source.splitlines()[-1].startswith("##"), cell.source
        text, _ = template(cell.source, "prose.result")
        assert re.fullmatch(r"([^.]|\.\d)+\.( ✓)+", text), text
        assert printed(SimpleNamespace(cells=[cell])).startswith("**")


@pytest.mark.parametrize("nothing", [[], pd.Series(dtype=bool), iter(()), np.array([], bool)])
def test_a_check_over_nothing_fails(nothing):
    assert check(nothing) == check(False) == check([True, False]) == check(True, False) != ""
    assert check(True, [True], pd.Series([True])) == ""


def test_a_check_takes_only_truth_values():
    with pytest.raises(TypeError):
        check(["lower"])


@pytest.fixture
def said(monkeypatch):
    said = []
    monkeypatch.setattr(prose, "display", lambda shown: said.append(getattr(shown, "data", shown)))
    return said


def test_the_sentence_that_fails_is_named_and_withholds_the_books_conclusions(said, monkeypatch):
    monkeypatch.setattr(prose._chapter, "changed", {})
    prose.conclude(f"""Summary.
        - **Holds.** {check(True)} Yes.
        - **So does this.** {check(True)} It is 0.5 points, and so small. {check(False)} More.""")
    assert said == [f"{prose.UNSUPPORTED} “It is 0.5 points, and so small.”"]


@pytest.mark.parametrize(
    ("changed", "instead"),
    [({}, f"{prose.UNSUPPORTED} “It leads.”"), ({"retrain": True}, prose.OTHER_RESULT)],
)
def test_a_result_that_fails_its_check_is_never_stated(changed, instead, said, monkeypatch):
    monkeypatch.setattr(prose._chapter, "changed", changed)
    for holds in (True, False):
        prose.result(f"It leads. {check(holds)}")
    assert said == ["**It leads.**", instead]


def test_on_a_readers_runs_each_conclusion_says_whether_it_holds(said, monkeypatch):
    monkeypatch.setattr(prose._chapter, "changed", {"retrain": True})
    prose.conclude(f"""Summary.
        - **One.** {check(True)} Yes.
        - **Two.** {check(True)} Fine. {check(True)} Wrong, {check(False)} but true. {check(True)}
        - **Three,** in part. {check(False)}
        - **Four.** {check(False)} {prose.needs(False)}""")
    assert said[0].text.splitlines()[2:] == [
        "| One. | **holds** |",
        "| Two. | **holds in part.** These do not: “Wrong,” |",
        "| Three | **does not hold** |",
        "| Four. | **not tested**: it rests on runs that are not here |",
    ]


def test_a_reader_whose_cones_mostly_pass_their_peak_is_told_so(tmp_path):
    shutil.copytree(ROOT / "data/runs/cifar10", tmp_path / "cifar10")
    for path in tmp_path.glob("cifar10/cone_width=10_seed=?.json"):
        record = json.loads(path.read_text())
        record["history"][-1]["above_1"] = 0.95
        path.write_text(json.dumps(record))
    text = printed(run("why_cone_wins", tmp_path, runs_dir="."))
    assert "These do not: “Only 95% of Cone's inputs pass" in text
    assert text.count(prose.OTHER_RESULT) == 1
    assert text.count("| **holds** |") == 4
    assert re.search(r"\| cifar10/cone._width=10 \| 5 \| (\S+) \| \1 \| \1 \| agrees \|", text)


class Spoiler(np.random.Generator):
    #: Of the truth values in one trial, this share becomes true.
    share = 0.5


def spoilt(value, random):
    """Its numbers are scaled and shifted, and its truth values and outcomes drawn anew."""
    if isinstance(value, Gap):
        difference, low, high, p = spoilt(
            [value.difference, value.low, value.high, value.p], random
        )
        outcome = random.choice(["higher", "lower", "undecided"])
        return Gap(
            value.label, value.runs, difference, low, high, p, outcome, random.random() < 0.5
        )
    if isinstance(value, pd.DataFrame):
        measured = [c for c in value if c not in ("width", "seed", "epoch", "learning_rate")]
        return value.assign(**{c: spoilt(value[c], random) for c in measured if isinstance(c, str)})
    if isinstance(value, pd.Series):
        return pd.Series(spoilt(value.to_numpy(), random), value.index)
    if isinstance(value, dict):
        return {key: spoilt(each, random) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(spoilt(each, random) for each in value)
    if isinstance(value, torch.Tensor) and value.dtype == torch.bool:
        return torch.from_numpy(spoilt(value.numpy(), random))
    if hasattr(value, "history"):
        return replace(value, history=spoilt(value.history, random))
    if not isinstance(value, np.ndarray | np.generic | int | float):
        return value
    array = np.asarray(value)
    if array.dtype == bool:
        return random.random(array.shape) < random.share
    if array.dtype.kind not in "if":
        return np.where(random.random(array.shape) < random.share / 4, "other", array)
    scaled = array * random.choice([-1, 0, 0.01, 3, 1000]) * random.lognormal(size=array.shape)
    return (scaled + random.choice([0, 1])).astype(array.dtype)[()]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CONCLUDING)
def test_spoilt_data_fail_each_conclusion(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    names, cell = {}, CONCLUDING[name]
    for source in SOURCES[name][: SOURCES[name].index(cell)]:
        exec(source, names)
    plt.close("all")
    results, failed = [], set()
    names["check"] = lambda *conditions: results.append(check(*conditions)) or ""
    sound, random = dict(names), Spoiler(np.random.PCG64(0))
    used = sorted({"solved"}.union(re.findall(r"\w+", cell)) & sound.keys())
    conclusions = template(cell)[0].split(" - **")[1:]
    owners = [number for number, text in enumerate(conclusions) for _ in range(text.count("✓"))]
    for _ in range(300):
        random.share = random.choice([0, 0.5, 1])
        names |= sound | {key: spoilt(sound[key], random) for key in used if random.random() < 0.3}
        results.clear()
        with suppress(Exception):  # a cell may also fail on such data, before any check
            exec(cell, names)
        failed |= {owner for owner, mark in zip(owners, results, strict=False) if mark}
        if len(failed) == len(conclusions):
            break
    assert [text for number, text in enumerate(conclusions) if number not in failed] == []
