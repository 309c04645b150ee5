"""The project as others install it: in a new environment, outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest
from chapters import CHAPTERS, ROOT, quoted, read

pytestmark = pytest.mark.slow

USE = """
import importlib.util, torch, hyperstrip as hs
assert hs.Cone()(torch.tensor(3.0)) == -1
assert len(hs.skelex(torch.nn.ReLU(), ((-1, 1), (-1, 1))).cells) == 4
print([name for name in ("sphinx", "papermill", "sklearn") if importlib.util.find_spec(name)])
"""


def call(folder, *command):
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "MAKE"))}
    result = subprocess.run(command, cwd=folder, env=clean, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)  # an environment with torch takes gigabytes


def install_and_use(folder, source, data_dir):
    call(folder, sys.executable, "-m", "venv", "env")
    call(folder, "env/bin/pip", "install", "--no-compile", source)
    assert call(folder, "env/bin/python", "-c", USE) == "[]\n"

    model, box = ROOT / "data/networks/example.onnx", "0,26,0,26"
    call(folder, "env/bin/hyperstrip", "skeleton", model, "--box", box, "-o", "map.svg")
    assert "<svg" in (folder / "map.svg").read_text()
    short = ["--widths", "10", "--seeds", "0", "--epochs", "1", "--data-dir", data_dir]
    assert "4 records" in call(folder, "env/bin/hyperstrip", "sweep", "imagenette", *short)


def test_a_wheel_works_and_runs_a_downloaded_chapter(folder, data_dir):
    call(ROOT, sys.executable, "-m", "build", "--outdir", folder)
    (wheel,) = folder.glob("*.whl")
    install_and_use(folder, wheel, data_dir)

    call(folder, "env/bin/pip", "install", "--no-compile", f"{wheel}[book]")
    for name in ("cifar10", "cone_skeletons"):
        call(folder, "env/bin/papermill", shutil.copy(CHAPTERS[name], folder), "out.ipynb")
        assert quoted(read(folder / "out.ipynb")) == quoted(read(CHAPTERS[name]))


def test_a_git_url_works(folder, data_dir):
    install_and_use(folder, f"git+{ROOT.as_uri()}", data_dir)


@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba on the path")
def test_the_conda_environment_passes_the_tests(folder):
    call(folder, "git", "clone", ROOT, "clone")
    clone, prefix = folder / "clone", folder / "env"
    call(clone, "micromamba", "create", "--yes", "--prefix", prefix, "-f", "environment.yml")
    assert "passed" in call(clone, "micromamba", "run", "--prefix", prefix, "make", "test", "ENV=")
