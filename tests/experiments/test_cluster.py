"""A sweep on a real Dask scheduler, with two workers on this machine."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from comparisons import MINE
from distributed import LocalCluster

import hyperstrip as hs
from hyperstrip.experiments.spec import grid
from hyperstrip.experiments.sweep import sweep

pytestmark = pytest.mark.slow


def test_killing_a_worker_loses_nothing_and_repeats_nothing(tmp_path, data_dir):
    specs = grid("imagenette", widths=[10], seeds=[0], epochs=60, batch_size=4)
    where, folder = {"data_dir": data_dir, "progress": False}, tmp_path / "cluster"
    local = {"host": "127.0.0.1", "dashboard_address": None, "processes": True}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        victim = cluster.workers[0]
        victim.auto_restart = False
        with ThreadPoolExecutor() as background:
            work = background.submit(
                sweep, specs, folder, scheduler=cluster.scheduler_address, **where
            )
            busy = cluster.scheduler.workers[victim.worker_address]
            while not work.done() and not (len(checkpoints(folder)) >= 2 and busy.processing):
                time.sleep(0.01)
            assert not work.done(), work.result()
            os.kill(victim.pid, signal.SIGKILL)
            records = work.result(timeout=600)
        assert busy.address not in cluster.scheduler.workers

    alone = sweep(specs, tmp_path / "alone", **where)
    assert [record.history for record in records] == [record.history for record in alone]
    assert len(list(folder.glob("imagenette/*.json"))) == len(specs)


def test_a_users_module_and_data_travel_to_the_workers(tmp_path, monkeypatch):
    local = {"host": "127.0.0.1", "dashboard_address": None, "processes": True}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        monkeypatch.chdir(tmp_path)  # which the workers cannot import from
        Path("faraway.py").write_text(MINE)
        arguments = ["faraway:Bump", "relu"], "faraway:load", "faraway:build"
        settings = {"seeds": [0, 1], "epochs": 3, "progress": False}
        there = hs.compare(*arguments, scheduler=cluster.scheduler_address, **settings)
    assert there.runs().equals(hs.compare(*arguments, runs_dir="here", **settings).runs())


def checkpoints(folder):
    return [path for path in folder.glob("checkpoints/*/[!.]*") if path.suffix != ".lock"]
