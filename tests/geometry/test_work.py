"""One estimate of work chooses a route, and one limit refuses."""

import os
import re
import tracemalloc

import numpy as np
import pytest
import torch
from models import books_cnn, pixels, public_network, random_plane
from networks import UNIT, build, forward, gaussian_layers, sample
from torch import nn

import hyperstrip as hs
from hyperstrip.cli import main
from hyperstrip.geometry import rules, work
from hyperstrip.geometry.boundex import proof, seeds
from hyperstrip.geometry.domain import box_for, frame_of
from hyperstrip.geometry.skelex import cutting_job
from hyperstrip.network.incremental import compile_network
from hyperstrip.read.importing import import_network
from hyperstrip.support.files import BOOK_DATA
from hyperstrip_book.toy import random_network

CUBE = ((-1, 1),) * 3
FLAT = random_network([32] * 3)


def solid(width):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, width), nn.ReLU(), nn.Linear(width, 2))


JOBS = {
    "cells": lambda **limit: hs.skelex(FLAT, UNIT, **limit),
    "a solid": lambda **limit: hs.skelex(solid(12), CUBE, **limit),
    "a decision": lambda **limit: hs.boundex(FLAT, UNIT, **limit),
    "a proof": lambda **limit: hs.boundex(random_network([1000]), UNIT, **limit),
    "a surface": lambda **limit: hs.boundex(solid(12), CUBE, **limit),
    "a line": lambda **limit: hs.skelex_line(FLAT, [-1, -1], [1, 1], **limit),
    "a line with levels": lambda **limit: hs.skelex_line(
        FLAT, [-1, -1], [1, 1], levels=[0], of=0, **limit
    ),
    "a walk": lambda **limit: hs.boundex(FLAT, UNIT, probes=16, **limit),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_refusal_names_the_limit_that_allows_the_job(job):
    with pytest.raises(hs.HyperstripError, match="would take about .* on two cores") as refusal:
        JOBS[job](max_minutes=1e-9)
    enough = re.search(r"max_minutes=([\d.]+) ", str(refusal.value))[1]
    assert repr(JOBS[job](max_minutes=enough)) == repr(JOBS[job]())


@pytest.mark.parametrize("value", [0, -1, "soon", float("nan"), None])
def test_the_limit_is_a_positive_number(value):
    with pytest.raises(hs.HyperstripError, match="max_minutes"):
        hs.skelex(FLAT, UNIT, max_minutes=value)


def test_the_command_takes_the_limit(tmp_path, capsys):
    command = [
        "skeleton",
        str(BOOK_DATA / "networks" / "example.onnx"),
        "--box",
        "0",
        "9",
        "0",
        "9",
    ]
    command += ["-o", str(tmp_path / "map.geojson"), "--max-minutes"]
    assert main([*command, "1e-9"]) != 0 and "--max-minutes" in capsys.readouterr().err
    assert main([*command, "1"]) == 0


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_threads_follow_the_cores_that_we_may_use(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert work.Effort.parse(None, False, 1).threads == 1
        assert work.Effort.parse(3, False, 1).threads == 3
    finally:
        os.sched_setaffinity(0, cores)


def read(model, box):
    return import_network(model, frame_of(box_for(model, box, None), None))


@pytest.mark.parametrize(
    ("model", "box"),
    [(random_network([100] * 3), UNIT), (random_network([400]), UNIT), (solid(100), CUBE)],
)
def test_the_count_of_cells_is_right_within_a_factor_of_two(model, box, monkeypatch):
    monkeypatch.setattr(work, "QUICK", 0)
    estimate, cells = (
        cutting_job.size_up(read(model, box), False).cells,
        len(hs.skelex(model, box).cells),
    )
    assert estimate.fewest <= cells and cells / 2 < estimate.mean < 2 * cells


def estimate_of(*arguments, **options):
    """In seconds of one core."""
    with pytest.raises(hs.HyperstripError, match="would take about") as refusal:
        hs.boundex(*arguments, max_minutes=1e-9, **options)
    return work.A_MINUTE * float(re.search(r"max_minutes=([\d.]+) ", str(refusal.value))[1])


@pytest.mark.parametrize(
    ("sizes", "options", "seconds"),
    [
        ([3, 64, 64, 1], {}, 2.8),
        ([3, 64, 64, 1000], {}, 1.8),
        ([2, 256, 256, 256, 1], {}, 2.2),
        ([2, 256, 256, 256, 1], {"probes": 32}, 1.5),
        ([2, 128, 128, 128, 1000], {}, 2.6),
    ],
)
def test_the_estimate_counts_levels_and_classes(sizes, options, seconds):
    """The seconds were measured once, on one core. A single output gets 100 levels."""
    model, box = build(gaussian_layers(np.random.default_rng(0), sizes)), CUBE[: sizes[0]]
    if sizes[-1] == 1:
        values = forward(model, sample(box))
        options = options | {"levels": np.linspace(values.min(), values.max(), 100)}
    assert seconds / 2 < estimate_of(model, box, **options) < 2 * seconds


def test_the_count_of_tiles_is_right_within_a_factor_of_two():
    imported = read(random_network([100] * 3), UNIT)
    prover = proof.Prover(imported, compile_network(imported.network), work.Effort(2, False))
    part, whole = prover.estimate(enough=0), prover.estimate()
    tiles = whole / work.seconds_a_tile(imported.network)
    assert part < whole and 0.5 < tiles / len(prover.prove().tiles) < 2


@pytest.mark.parametrize(("hidden", "proved"), [([64] * 4, False), ([1500], True)])
def test_the_cheaper_route_is_taken_whatever_the_neurons(hidden, proved):
    assert (hs.boundex(random_network(hidden), UNIT).proof is not None) == proved


def test_few_cells_of_a_costly_network_are_refused_by_their_work(monkeypatch):
    monkeypatch.setattr(cutting_job.Cutting, "limit", lambda *_: 10**12)
    with pytest.raises(hs.HyperstripError, match="hours on two cores"):
        hs.skelex(books_cnn(), UNIT, plane=pixels(40))


def test_a_window_of_resnet20_that_would_take_hours_is_refused():
    plane = random_plane(3, 32, 32, size=0.02)
    with pytest.raises(hs.HyperstripError, match="would take about"):
        hs.boundex(public_network("resnet20.onnx"), UNIT, plane=plane)


def test_a_lattice_that_would_take_too_long_is_refused():
    with pytest.raises(hs.HyperstripError, match="fewer probes"):
        hs.boundex(books_cnn(), UNIT, plane=pixels(40), probes=1024, max_minutes=5)


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (lambda: hs.skelex(random_network([128] * 4), UNIT), "cutting"),
        (lambda: hs.boundex(solid(100), CUBE), "bounding the classes"),
        (JOBS["a walk"], "walking"),
        (JOBS["a line"], "walking"),
    ],
)
def test_accepted_work_shows_the_time_that_is_left(job, words, monkeypatch, capsys):
    monkeypatch.setattr("hyperstrip.support.progress._SECONDS_A_LINE", 0)
    job()
    assert re.search(rf"{words}: +\d+%.* \d\d:\d\d left", capsys.readouterr().err)


def test_levels_are_scored_a_batch_at_a_time(monkeypatch):
    skeleton = hs.skelex(random_network([100] * 3), UNIT)
    levels = np.arange(100) + skeleton.evaluate([0, 0])[0, 0]  # only a few are reached
    whole = hs.boundex(skeleton, levels=levels, of=0)
    monkeypatch.setattr(rules, "_SCORES_AT_A_TIME", 50_000)
    tracemalloc.start()
    parts = hs.boundex(skeleton, levels=levels, of=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * len(levels) * len(skeleton.mesh.points)  # all the scores, with their errors
    assert parts.boundary.equals(whole.boundary)
    assert np.allclose(*(map_.nearest([[0.5, 0.5]]) for map_ in (parts, whole)))


def test_the_witnesses_are_asked_a_few_times_however_many_islands(walking_only, monkeypatch):
    class Peaks(nn.Module):
        def forward(self, x):
            for _ in range(5):
                x = 2 * x.abs() - 1
            return -x.sum(1, keepdim=True) - 1.6

    asked, between = [], seeds.between
    monkeypatch.setattr(seeds, "between", lambda *a: asked.append(1) or between(*a))
    assert len(hs.boundex(Peaks(), UNIT).polygons[1].geoms) == 16**2 and len(asked) <= 7
