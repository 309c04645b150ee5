"""A run's result depends on its spec, its code and its data, and on nothing else."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import Event

import pandas as pd
import pytest
import torch
from comparisons import TEST, TRAIN, command, compare
from stored_files import RELEASED
from torch import nn

import hyperstrip as hs
from hyperstrip.experiments import sweep, training
from hyperstrip.experiments.own import code_digests
from hyperstrip.experiments.own.code import UserCode
from hyperstrip.experiments.own.shipping import pack, try_kinds
from hyperstrip.experiments.own.trials import try_out
from hyperstrip.experiments.spec import RunSpec
from hyperstrip.experiments.workers import local_workers

pytestmark = pytest.mark.usefixtures("users_folder")
STATEFUL = """
import itertools
import torch
from torch import nn

class Warming(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.steps, self.table, self.log = kind, 0, {"steps": 0}, []
        self.register_buffer("unsaved", torch.zeros(()), persistent=False)
        self.register_buffer("saved", torch.zeros(()))
        self.late = nn.Parameter(torch.zeros(()), requires_grad=False)
        self.counter = itertools.count()
        self.generator = (n for n in range(10**6))
        self.random = torch.Generator().manual_seed(0)

    def step(self):
        if self.kind == 0:
            self.steps += 1
            return self.steps
        if self.kind == 1:
            self.table["steps"] += 1
            return self.table["steps"]
        if self.kind == 2:
            self.log.append(None)
            return len(self.log)
        if self.kind == 3:
            return self.unsaved.add_(1).item()
        if self.kind == 4:
            return next(self.counter)
        if self.kind == 5:
            return next(self.generator)
        if self.kind == 6:
            return 30 * torch.rand((), generator=self.random)
        if self.kind == 7:
            self.late.requires_grad_(bool(self.saved >= 2))
        return self.saved.add_(1).item() + self.late

    def forward(self, z):
        return z.relu() + self.step() / 30 * z
"""
REFERRING = """
import argparse
import enum
import functools
import torch
from numpy.random import uniform
from scipy.special import erf as special
from torch import nn
import settings

WARM_UP, SHAPES, CURVE = 100, {"bell": [1.0], "unread": 8}, torch.sin
LOG, MEMO, ARGS = {"sizes": []}, {}, argparse.Namespace(height=7, jobs=1)
COLUMN = torch.ones(1, 2)[:, 0]

class Kind(enum.Enum):
    A, B = 1, 2

KIND = Kind.A

class Doubling(torch.autograd.Function):
    forward = staticmethod(lambda ctx, z: z + z)
    backward = staticmethod(lambda ctx, grad: 2 * grad)

double = Doubling.apply

def more(z):
    if z.shape[1] not in MEMO:
        MEMO[z.shape[1]] = torch.ones(z.shape[1])
    numbers = (Kind.A is KIND) + ARGS.height + float(special(0.5)) + uniform() + COLUMN
    return double(z) * MEMO[z.shape[1]] + numbers

def inner(z):
    return z * z

@functools.cache
def depth():
    return 0.25

def helper(z, *, gain=2.0):
    from settings import SHIFT
    return gain * torch.exp(-inner(z)) * SHAPES["bell"][0] + CURVE(z) * depth() + SHIFT

class Mine(nn.Module):
    FLOOR = 0.5
    height: float = 1.0

    def __init__(self):
        super().__init__()
        self.a = nn.Parameter(torch.zeros(()))

    @property
    def share(self):
        return self.a * 3 / WARM_UP

    def forward(self, z):
        LOG["sizes"].append(len(z))
        return z.relu() + self.share * (helper(z) + more(z) + self.FLOOR + settings.HEIGHT)
"""
ON_ANOTHER_PYTHON = """
import runpy, sys
from unittest.mock import MagicMock

torch = sys.modules["torch"] = MagicMock()
for owner, name in [(torch, "Tensor"), (torch, "dtype"), (torch.nn, "Module")]:
    setattr(owner, name, type(name, (), {}))
torch.jit.ScriptFunction = type("ScriptFunction", (), {})
for name in ("", ".experiments", ".experiments.seeding"):
    sys.modules["hyperstrip" + name] = MagicMock(GLOBAL_GENERATORS=())
digests_of = runpy.run_path(sys.argv[1])["digests_of"]
CODE = '''
SETTINGS = {"read": 2.0, "unread": 3.0, 0: 4.0}
class Outer:
    height: float = 1.0
def make():
    class Inner(Outer):
        def forward(self, z):
            return z * self.height * SETTINGS["read"] + SETTINGS[0]
    return Inner()
'''

def digest(code):
    exec(code, scope := {"__name__": "mine"})
    return digests_of(scope["make"]).variables[-1]

for edit in [("class O", "# A.\\nclass O"), ("def m", "# A.\\ndef m"), "38", "28", "18"]:
    print(digest(CODE.replace(*edit)) == digest(CODE))
"""
SETTINGS = "HEIGHT = 4.0\nSHIFT = 5.0\nUNUSED = 6.0\n"


@pytest.fixture(autouse=True)
def unloaded():
    yield
    sys.modules.pop("settings", None)


def stop_after(done, monkeypatch, **arguments):
    begin_epoch = training.Run.begin_epoch

    def stopping(run):
        if run.record and len(run.record.history) == done:
            raise KeyboardInterrupt
        return begin_epoch(run)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training.Run, "begin_epoch", stopping)
        patch.setattr("hyperstrip.experiments.workers._SECONDS_A_CHECKPOINT", 0)
        compare(**arguments)


@pytest.mark.parametrize("kind", range(9))
@pytest.mark.parametrize("says_so", [True, False], ids=["today's checkpoint", "an older one"])
def test_a_stop_changes_no_stateful_run(kind, says_so, monkeypatch):
    Path("mine.py").write_text(STATEFUL)
    arguments = {"activations": ["mine:Warming"], "options": {"kind": kind}, "epochs": 4}
    stop_after(2, monkeypatch, **arguments)
    (path,) = Path("runs/checkpoints").glob("*/*.pt")
    fields = torch.load(path)
    assert fields.pop("whole") == (kind == 8)
    if not says_so:
        torch.save(fields, path)
    assert compare(**arguments).runs().equals(compare(**arguments, runs_dir="whole").runs())


def test_the_jobs_change_no_stateful_run():
    Path("mine.py").write_text(STATEFUL)
    arguments = {
        "activations": ["mine:Warming"],
        "options": {"kind": 1},
        "seeds": "0-4",
        "epochs": 6,
    }
    alone, shared = (compare(**arguments, jobs=n, runs_dir=str(n)).runs() for n in (1, 2))
    assert alone.equals(shared)


STEPS = {"taken": 0}


class Sharing(nn.Module):
    def forward(self, z):
        STEPS["taken"] += not self.training
        return z.relu() * min(1, STEPS["taken"] / 100)


def test_state_that_all_runs_would_share_is_refused():
    with pytest.raises(hs.HyperstripError, match="own:Sharing changes STEPS as it runs"):
        compare([Sharing])


@pytest.mark.parametrize(
    ("old", "new", "noticed"),
    [
        ("z * z", "z.abs()", True),
        ("= 100", "= 200", True),
        ("[1.0]", "[1.5]", True),
        ("torch.sin", "torch.cos", True),
        ("0.25", "0.75", True),
        ("gain=2.0", "gain=2.5", True),
        ("FLOOR = 0.5", "FLOOR = 0.6", True),
        ("self.a * 3", "self.a * 4", True),
        ("HEIGHT = 4", "HEIGHT = 3", True),
        ("SHIFT = 5", "SHIFT = 3", True),
        ("KIND = Kind.A", "KIND = Kind.B", True),
        ("z + z", "z + z + z", True),
        ("erf as", "expit as", True),
        ("height=7", "height=8", True),
        ("jobs=1", "jobs=2", False),
        ('"unread": 8', '"unread": 9', False),
        ("class Mine(", "# A comment.\nclass Mine(", False),
        ("UNUSED = 6", "UNUSED = 3", False),
        ("def inner(z):", "def unused():\n    pass\n\n# A comment.\ndef inner(z):", False),
    ],
)
def test_an_edit_that_no_first_output_shows(old, new, noticed):
    Path("mine.py").write_text(REFERRING)
    Path("settings.py").write_text(SETTINGS)
    first = compare(["mine:Mine"]).runs()
    Path("mine.py").write_text(REFERRING.replace(old, new))
    Path("settings.py").write_text(SETTINGS.replace(old, new))
    del sys.modules["mine"], sys.modules["settings"]
    if noticed:
        with pytest.raises(hs.HyperstripError, match="the activation mine:Mine has changed"):
            compare(["mine:Mine"])
    else:
        assert compare(["mine:Mine"]).runs().equals(first)


@pytest.mark.slow
def test_python_3_14_tells_edits_from_comments(tmp_path):
    """Its instructions differ. The reader of them needs no more of torch than these few names."""
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    create = "micromamba create -q -y -c conda-forge python=3.14 numpy -p"
    subprocess.run([*create.split(), tmp_path / "env"], check=True)
    Path("script.py").write_text(ON_ANOTHER_PYTHON)
    command = [tmp_path / "env/bin/python", "script.py", code_digests.__file__]
    assert subprocess.check_output(command, text=True).split() == ["True"] * 3 + ["False"] * 2


def test_an_edit_of_a_class_that_is_found_by_its_name():
    by_name = "\ndef make():\n    return globals()['Mi' + 'ne']()\n"
    Path("settings.py").write_text(SETTINGS)
    Path("mine.py").write_text(REFERRING + by_name)
    compare(["mine:make"])
    Path("mine.py").write_text(REFERRING.replace("self.a * 3", "self.a * 4") + by_name)
    del sys.modules["mine"]
    with pytest.raises(hs.HyperstripError, match="mine:make has changed"):
        compare(["mine:make"])


def test_a_worker_takes_the_same_fingerprints_and_so_does_a_second_call():
    Path("mine.py").write_text(REFERRING)
    Path("settings.py").write_text(SETTINGS)
    spec = RunSpec("imagenette", "mine:Mine", 10, 0)
    user_code = UserCode.of([spec])
    with local_workers(1) as workers:
        there = workers.submit("0", try_kinds, pack(user_code), [spec], "cpu").result()
    assert there == [try_out(user_code, spec, "cpu")]
    try_out(user_code, replace(spec, width=3), "cpu")
    assert there == [try_out(user_code, spec, "cpu")]


def test_a_second_sweep_with_other_data_is_refused_and_the_first_goes_on(monkeypatch):
    started, go_on, run = Event(), Event(), sweep._Sweep.run

    def pausing(*arguments):
        started.set()
        assert go_on.wait(60)
        run(*arguments)

    monkeypatch.setattr(sweep._Sweep, "run", pausing)
    with ThreadPoolExecutor() as background:
        first = background.submit(compare)
        assert started.wait(60)
        try:
            with pytest.raises(hs.HyperstripError, match="running in runs has another version"):
                compare(data=(TEST, TRAIN), seeds=[1])
        finally:
            go_on.set()
        assert first.result().runs().equals(hs.read_runs("runs").runs())


def test_one_name_has_one_version_across_data_sets():
    compare({"mine": nn.PReLU}, name="first")
    with pytest.raises(hs.HyperstripError, match="own:mine has changed"):
        compare({"mine": nn.Softsign}, name="second")


def test_runs_that_a_user_stored_with_3105c9b_open_and_resume():
    shutil.copytree(RELEASED / "own", ".", dirs_exist_ok=True)
    assert len(hs.read_runs("runs").records) == 4
    settings = "--model mine:build --widths 6 --epochs 3 --learning-rate 0.01 --jobs 1"
    assert command(f"sweep mine:load --activations mine:Bump --seeds 0,1 {settings}") == 0
    (ended,) = hs.read_runs("ended").records
    (resumed,) = (record for record in hs.read_runs("runs").records if record.spec == ended.spec)
    assert resumed.provenance["commit"].startswith("3105c9b4bbb3 + ")
    ours, theirs = (pd.DataFrame(record.history) for record in (resumed, ended))
    # The bias before the batch norm gets only rounding error as its gradient, and Adam follows it.
    # That cancels in training, but between builds of torch it can turn one of the 30 test rows.
    right = [(30 * history.pop("test_accuracy")).round() for history in (ours, theirs)]
    assert (right[0] - right[1]).abs().max() <= 1
    assert ours.to_dict("records") == [
        pytest.approx(epoch, rel=1e-4) for epoch in theirs.to_dict("records")
    ]
    assert ours["train_loss"].tolist() == pytest.approx(theirs["train_loss"].tolist(), rel=2e-5)
