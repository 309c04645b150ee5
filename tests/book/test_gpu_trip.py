"""benchmarks/gpu.py and `make test-gpu`, rehearsed on the CPU."""

import json
import os
import re
import runpy
import subprocess
import sys
import tarfile
from types import SimpleNamespace

import pytest
import torch
from chapters import ROOT

from hyperstrip.experiments import origins

TRIP = ROOT / "benchmarks/gpu.py"
#: What only the site, the notebooks or a cluster need.
ABSENT = "myst_nb jupyter_book playwright distributed nbformat papermill IPython bokeh trimesh"


def test_the_gpu_tests_are_all_named_and_need_none_of_the_sites_packages():
    named = re.search(r"GPU_TESTS = (.+)", (ROOT / "Makefile").read_text())[1].split()
    takes_a_card = re.compile(r"def test_\w+\([^)]*\bdevice\b|@pytest\.mark\.gpu\b")
    marked = {path for path in ROOT.glob("tests/*/*.py") if takes_a_card.search(path.read_text())}
    assert {ROOT / name for name in named} == marked
    script = f"""
import sys, pytest
sys.modules.update(dict.fromkeys({ABSENT.split()}))
sys.exit(pytest.main(["--collect-only", "-q", "-m", "gpu", *{named}]))
"""
    alone = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert b"[cuda" in subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=alone)


def test_a_copy_without_git_names_the_commit_that_it_is_told(monkeypatch):
    monkeypatch.setattr(origins, "CHECKOUT", None)
    monkeypatch.setattr(origins, "_commit", origins._commit.__wrapped__)
    assert origins.provenance(torch.device("cpu"))["commit"] == "unknown"
    monkeypatch.setenv("HYPERSTRIP_COMMIT", "0123456789ab")
    assert origins.provenance(torch.device("cpu"))["commit"] == "0123456789ab"


def test_a_stopped_part_packs_its_records_and_goes_on(tmp_path, monkeypatch):
    trip = SimpleNamespace(**runpy.run_path(str(TRIP)))
    write = "import os; os.makedirs('{0}/checkpoints'); open('{0}/record.json', 'a').write('1')"
    steps = {"first": write.format(tmp_path / "gpu/tables"), "second": "exit(3)"}
    trip.main.__globals__["steps"] = lambda _: [
        (name, [sys.executable, "-c", script]) for name, script in steps.items()
    ]
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(os, "environ", os.environ | {"HYPERSTRIP_COMMIT": "0123456789ab"})
    monkeypatch.setattr(sys, "argv", ["gpu.py", "tables", "--output", str(tmp_path / "gpu")])
    with pytest.raises(SystemExit, match="failed or stopped: second"):
        trip.main()
    with tarfile.open(tmp_path / "gpu.tar.gz") as archive:
        names = archive.getnames()
    assert "gpu/tables/record.json" in names and "gpu/tables/checkpoints" not in names

    steps["second"] = "pass"
    trip.main()
    tries = json.loads((tmp_path / "gpu/steps.json").read_bytes())
    assert [[one["exit"] for one in each] for each in tries.values()] == [[0], [3, 0]]
    assert trip.run([sys.executable, "-c", "import time; time.sleep(600)"], 0.1) is None
