"""Unfinished work never gives a verdict, and a run that diverged is never hidden."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from comparisons import command, compare
from stored_files import RELEASED
from torch import nn

import hyperstrip as hs
from hyperstrip.experiments import sweep, tuning
from hyperstrip.experiments.records import METRICS, Record

pytestmark = [
    pytest.mark.usefixtures("users_folder"),
    pytest.mark.filterwarnings("ignore:.*(near chance|best learning rate|not complete|one run)"),
]


def made_up(luck):
    """A search on made-up runs, whose best rates differ between activations and seeds."""
    records = {}

    def train(specs, request):
        for spec in (spec for spec in specs if spec not in records):
            place, name = tuning.RATES.index(spec.learning_rate), len(spec.activation)
            noise = np.random.default_rng([luck, place, name, spec.seed]).normal(0, 0.03, 2)
            validation, test = 0.8 - 0.02 * abs(place - luck % 7 - name / 2) + noise
            end = dict.fromkeys(METRICS, test) | {"validation_accuracy": validation}
            end["validation_loss"] = 1
            records[spec] = Record(spec, "finished", [end], {}, {}, request=request)
        return [records[spec] for spec in specs]

    def search(seeds):
        choices = {"activations": ["relu", "cone", "identity"], "widths": [4], "seeds": seeds}
        return tuning.run_grid(train, "own:data", **choices)[1]

    return search, records


def gaps_of(records):
    return hs.Results(tuple(records), missing=tuple(tuning.owed(records))).gaps()


@pytest.mark.parametrize("luck", range(6))
def test_any_part_of_a_search_is_pending_or_what_its_seeds_give_alone(luck):
    search, trained = made_up(luck)
    first, random = search(range(5)), np.random.default_rng(luck)
    search(range(7))
    records = list(trained.values())
    assert "pending" not in set(gaps_of(records)["outcome"])

    last = records[-1].spec
    parts = [first, first[:-1], records[: len(first) + 1], records[:-1]]
    parts += [[r for r in records if random.random() < share] for share in (0.5, 0.97)]
    for name in ("seed", "learning_rate", "activation"):
        parts.append([r for r in records if getattr(r.spec, name) != getattr(last, name)])
    judged = 0
    for part in parts:
        gaps = gaps_of(part).query("outcome != 'pending'")
        if judged := judged + len(gaps):
            alone = gaps_of(made_up(luck)[0](sorted({r.spec.seed for r in part})))
            assert gaps.equals(alone.loc[gaps.index])
    assert judged >= 2


def test_rates_are_compared_on_the_seeds_that_they_share():
    search, _ = made_up(1)
    records = [r for r in search(range(5)) if r.spec.activation == "cone"]
    (before,) = tuning.searches(records)
    other = next(r for r in records if r.spec.learning_rate != before.rate)
    lucky = [other.history[0] | {"validation_accuracy": 9}]
    (after,) = tuning.searches(
        [*records, replace(other, spec=replace(other.spec, seed=5), history=lucky)]
    )
    assert after.rate == before.rate


def test_a_stopped_search_is_pending_until_it_is_finished(monkeypatch, capsys):
    start = "sweep mine:load --activations relu,cone --widths 3 --epochs 1 --jobs 1 --seeds"
    assert command(f"{start} 0-4") == 0
    before, write = hs.read_runs().gaps(), sweep.write_record
    assert before["outcome"].item() != "pending"

    def write_one(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(sweep, "write_record", write_one)
        assert command(f"{start} 0-5") == 130
    with pytest.warns(UserWarning, match="not complete.*gaps of cone at width 3"):
        assert command("report") == 0
    assert "pending" in capsys.readouterr().out
    settings = {"widths": 3, "epochs": 1, "train": False}
    five, six = (
        hs.compare(["relu", "cone"], "mine:load", seeds=range(n), **settings) for n in (5, 6)
    )
    assert five.gaps().equals(before) and six.gaps()["outcome"].item() == "pending"
    assert command(f"{start} 0-5") == 0
    assert hs.read_runs().gaps()[["runs", "p"]].dropna()["runs"].item() == 6


def test_an_older_search_that_lacks_a_run_is_pending():
    shutil.copytree(RELEASED / "search", "runs")
    assert hs.read_runs().gaps()["outcome"].item() == "undecided"
    next(Path("runs").glob("*/cone*seed=4*rate=0.01*.json")).unlink()
    assert hs.read_runs().gaps()["outcome"].item() == "pending"


def test_a_damaged_request_is_named():
    compare(learning_rate=[0.1, 0.2])
    path = next(Path("runs").glob("*/*.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"request": {"seeds": [0]}}))
    with pytest.raises(hs.HyperstripError, match="is damaged"):
        hs.read_runs()


def test_one_seed_gives_no_p_and_says_that_a_number_is_one_seed():
    with pytest.warns(UserWarning, match="seeds=5, is that one seed"):
        (gap,) = compare(["relu", "cone"], seeds=5).gaps().itertuples()
    assert (gap.runs, gap.outcome) == (1, "pending") and np.isnan(gap.p)


class Root(nn.Module):
    def forward(self, z):
        return torch.where(z > 0, z.sqrt(), 0.1 * z)


class Overflowing(nn.Module):
    def forward(self, z):
        return (4 * z).exp()


def test_a_gradient_of_nan_is_refused_before_any_training():
    with pytest.raises(hs.HyperstripError, match="Root has a finite loss, but its gradient is NaN"):
        compare(["relu", Root])
    assert not list(Path("runs").glob("*/*.json"))


@pytest.mark.parametrize("against", ["relu", "Overflowing"])
def test_gaps_counts_the_runs_that_diverged_on_either_side(against):
    with pytest.warns(UserWarning) as said:
        results = compare(["relu", Overflowing], seeds="0-4", learning_rate=100, epochs=3)
    assert any("5 of 10 runs diverged, of Overflowing" in str(w.message) for w in said)
    assert not any("near chance, of Overflowing" in str(w.message) for w in said)
    assert results.gaps(against)["diverged"].tolist() == [5]
