import re
import subprocess
import sys

import nbformat
import pytest
import torch
import wine
from chapters import CHAPTERS, ROOT, outputs, printed, quoted, read, run, shown
from papermill import PapermillExecutionError

from hyperstrip import HyperstripError
from hyperstrip.experiments.records import read_record
from hyperstrip.experiments.spec import grid
from hyperstrip_book.declared import cifar10_families
from hyperstrip_book.execution import execute_chapter
from hyperstrip_book.parameters import PARAMETERS, changed_parameters, read_parameters
from hyperstrip_book.plans import book_plan, runs_of


@pytest.mark.parametrize("name", CHAPTERS)
def test_a_stored_chapter_ran_cleanly_from_top_to_bottom(name):
    notebook = read(CHAPTERS[name])
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not [o for o in outputs(notebook) if "stderr" in o.values() or "traceback" in o]

    defaults = {}
    assert "parameters" in cells[0].metadata.tags
    exec(cells[0].source, {}, defaults)
    assert set(defaults) <= set(PARAMETERS)
    assert not changed_parameters(defaults | {"In": [cells[0].source, "# Parameters\n"]})
    assert not re.search(r"\{(glue|cite|numref|widget)|:::", shown(notebook))
    for cell in cells:
        assert sum(output.output_type == "stream" for output in cell.outputs) <= 1


def test_the_stored_records_open_and_hold_every_run_that_a_chapter_reads():
    read_so_far = {*grid("cifar10"), *book_plan("imagenette")}
    read_so_far |= {run for family in cifar10_families().values() for run in runs_of(family)}
    for dataset in ("cifar10", "imagenette"):
        specs = {read_record(path).spec for path in ROOT.glob(f"data/runs/{dataset}/*.json")}
        assert {spec for spec in read_so_far if spec.dataset == dataset} <= specs
        assert specs <= set(book_plan(dataset))


def test_the_readme_repeats_the_front_page():
    front = (ROOT / "book/intro.md").read_text()
    rows = re.findall(r"^\| \[(.+?)\]\(.+?\) \| \*\*{glue:text}`(.+?)::(.+?):s`", front, re.M)
    verdicts = {claim: quoted(read(ROOT / "book" / path))[key] for claim, path, key in rows}
    findings = (ROOT / "README.md").read_text().split("## Findings")[1].split("##")[0]
    repeated = re.findall(r"^\| (.+?) \| (.+?) \|", findings, re.M)[1:]
    assert repeated and repeated == [(claim, verdicts[claim]) for claim, _ in repeated]

    controls = quoted(read(CHAPTERS["why_cone_wins"]))
    strip = [f"strip: {name} − Identity, width 10" for name in ("Cone", "Parabolic-Cone")]
    bare = [f"dropout: {name} − ReLU" for name in ("Cone", "Parabolic-Cone")]
    leads = [controls[key].split()[0] for key in ("lead", *bare, *strip)]
    assert re.findall(r"[+−]\d+\.\d", findings) == leads
    assert controls["bare_seeds"] == "5 of 5" and "5 seeds cannot tell from zero" in findings
    assert re.search(r"\(−\S+ to \+", controls["dropout: Cone − ReLU"])
    assert "Parabolic-Cone, though, keeps a lead" in controls["dropout_finding"]
    assert "loses that lead when its output is halved" in controls["strip_finding"]
    assert "neither can replace ReLU throughout. But Cone is ahead" in shown(
        read(CHAPTERS["why_cone_wins"])
    )


def test_the_readmes_examples_run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"MyActivation": torch.nn.Tanh, "pipeline": wine.pipeline(), "box": wine.BOX}
    names |= dict.fromkeys(("X", "X_train", "X_test"), wine.X)
    names |= dict.fromkeys(("y", "y_train", "y_test"), wine.Y)
    for source in re.findall(r"```python\n(.+?)```", (ROOT / "README.md").read_text(), re.S):
        exec(source, names)
    assert re.search(r"outcome.*mine.*\n\d+ \[[012]\]\n$", capsys.readouterr().out, re.S)


def test_parameters_are_read_as_people_type_them():
    typed = read_parameters({"widths": "[10, 32]", "retrain": "FALSE", "device": " CPU"})
    assert typed == read_parameters({"widths": "10,32", "retrain": False, "device": "cpu"})
    assert (typed.widths, typed.retrain) == ([10, 32], False)
    with pytest.raises(HyperstripError, match="cuda:99 was asked for"):
        read_parameters({"device": "cuda:99"})


def test_an_unknown_parameter_is_refused_by_name(tmp_path):
    with pytest.raises(PapermillExecutionError, match="unknown parameter widht; .* box"):
        run("your_own_network", tmp_path, widht=3)


def test_each_section_of_your_own_network_gives_its_output_when_copied(
    capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    sections = []
    for cell in read(CHAPTERS["your_own_network"]).cells:
        sections += [[]] if "\n## " in cell.source else []
        if cell.cell_type == "code" and "remove-cell" not in cell.metadata.get("tags", []):
            sections[-1].append(cell)
    assert len(sections) == 4
    for cells in sections:
        source = "\n".join(cell.source for cell in cells)
        assert not re.search(r"hyperstrip[._]|from hyperstrip|IPython", source)
        exec(source, {})
        assert capsys.readouterr().out == "".join(
            o.get("text", "") for c in cells for o in c.outputs
        )


def test_your_own_network_takes_its_parameters_as_text(tmp_path):
    path, plane = ROOT / "data/networks/example.onnx", {"origin": "9,9", "u": "0,1", "v": "[1, 0]"}
    notebook = run(
        "your_own_network",
        tmp_path,
        model=str(path),
        box="0,9,0,9",
        names="a,b,c",
        point="8,1",
        **plane,
    )
    assert "(8, 1) is in class 'b'" in printed(notebook)


def test_retraining_xor_from_another_folder_supports_the_claim(tmp_path):
    notebook = run("xor", tmp_path, retrain="true", trials="8")
    assert quoted(notebook)["verdict"] == "replicated"
    assert list(tmp_path.glob("runs/networks/xor/cone_*"))


def test_retraining_a_table_chapter_uses_only_the_new_runs(tmp_path, data_dir):
    settings = {"widths": "10", "seeds": "[0, 1]", "epochs": 2, "data_dir": str(data_dir)}
    notebook = run("imagenette", tmp_path, retrain=True, **settings)
    assert "small features: 8 of 8 runs" in printed(notebook)
    assert quoted(notebook)["small_verdict"] == "pending"
    assert len(list(tmp_path.glob("runs/imagenette/*.json"))) == 16


def test_nbval_fails_on_a_changed_number(tmp_path):
    notebook = read(CHAPTERS["your_own_network"])
    counts = next(o for o in outputs(notebook) if "linear regions;" in o.get("text", ""))
    counts.text = f"1{counts.text}"
    nbformat.write(notebook, tmp_path / "changed.ipynb")
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "changed.ipynb"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "Cell outputs differ" in result.stdout and " 1 failed" in result.stdout


def test_a_chapter_that_fails_is_left_as_it_was(tmp_path):
    notebook, path = read(CHAPTERS["xor"]), tmp_path / "broken.ipynb"
    notebook.cells = [nbformat.v4.new_code_cell("1 / 0")]
    nbformat.write(notebook, path)
    before = path.read_bytes()
    with pytest.raises(PapermillExecutionError):
        execute_chapter(path)
    assert path.read_bytes() == before


def test_a_warning_goes_to_the_terminal_and_not_into_the_book(tmp_path, capsys):
    notebook, path = read(CHAPTERS["xor"]), tmp_path / "noisy.ipynb"
    notebook.cells = [nbformat.v4.new_code_cell("import warnings; warnings.warn('hm'); print(1)")]
    nbformat.write(notebook, path)
    execute_chapter(path)
    assert printed(read(path)) == "1\n"
    assert "UserWarning: hm" in capsys.readouterr().err
