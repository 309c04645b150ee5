"""On a user's data, a verdict allows for the test rows as well as the seeds."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from comparisons import TEST, TRAIN, compare
from stored_files import RELEASED

import hyperstrip as hs
from hyperstrip.experiments import results, statistics
from hyperstrip.experiments.records import Record, Tallies
from hyperstrip.experiments.spec import RunSpec

pytestmark = pytest.mark.usefixtures("users_folder")
SPECS = [RunSpec("own:data", "relu", 10, seed, epochs=6) for seed in range(5)]


def simulated(random, rows, taste, lead, target):
    """Five seeds' results of two activations.

    An answer is right if a sum is positive: the row's ease, the activation's taste for that row,
    the seed's luck, and noise. It grows with the epochs. With no lead, the two are equally good.
    """
    ease, groups, sides = random.normal(0, 1, rows), min(rows, 40), []
    for better in (lead, 0):
        sums = better + ease + random.normal(0, taste, rows) + random.normal(0, 0.05, (5, 1))
        sums = (sums + random.normal(0, 0.3, (5, rows)))[:, None] + np.linspace(0, 1.2, 6)[:, None]
        seeds = []
        for right in (sums > 0).reshape(5, 6, groups, -1).sum(3):
            history = [{"test_accuracy": counts.sum() / rows} for counts in right]
            tallies = Tallies([rows // groups] * groups, right.tolist())
            spec = SPECS[len(seeds)]
            seeds.append(Record(spec, "finished", history, {}, {}, 3, tallies=tallies))
        sides.append(results.by_seed(seeds, target))
    return sides


def told_apart(rows, taste, lead=0, target=None, trials=400):
    """The share of tests that find a difference; and the same if they ignore the rows."""
    random = np.random.default_rng(0)
    tests = (simulated(random, rows, taste, lead, target) for _ in range(trials))
    p = [
        [statistics.paired_gap(one, other)[4] for one in (first, first._replace(groups=0))]
        for first, other in tests
    ]
    return (np.array(p) < 0.05).mean(0)


@pytest.mark.parametrize("rows", [20, 2000])
@pytest.mark.parametrize("taste", [0, 0.8])
def test_equally_good_activations_are_told_apart_about_one_time_in_twenty(rows, taste):
    share, by_seeds_alone = told_apart(rows, taste)
    assert 0.02 < share < 0.075
    assert (by_seeds_alone > 0.15) == bool(taste)


@pytest.mark.parametrize("rows", [20, 2000])
def test_the_epochs_to_a_target_allow_for_the_rows_too(rows):
    share, by_seeds_alone = told_apart(rows, 0.8, target=0.72, trials=200)
    assert share < 0.08 and by_seeds_alone > 2 * share


def test_a_real_lead_is_still_found():
    assert told_apart(2000, 0.8, lead=0.3, trials=50)[0] > 0.85


def test_gaps_counts_the_rows_and_widens_for_them():
    few = TEST[0][::4], TEST[1][::4]
    found = compare(["relu", "cone"], (TRAIN, few), seeds="0-4", widths=2)
    (gap,) = found.gaps().itertuples()
    assert (gap.covers, gap.test_rows) == ("seeds and test rows", 23)
    assert (found.gaps(target=0.5)["covers"] == gap.covers).all()
    assert hs.read_runs("runs").gaps().equals(found.gaps())

    # With a row in each group, the resamples come to the analysis of variance of seeds by rows.
    x, y = torch.tensor(few[0].to_numpy()).float(), np.unique(few[1], return_inverse=True)[1]
    right = [
        [found.model(a, s)(x).argmax(1).numpy() == y for s in range(5)] for a in ("cone", "relu")
    ]
    lead = np.subtract(*np.array(right, float))
    of_rows = np.cov(lead)[~np.eye(5, dtype=bool)].mean() / 23
    error = np.sqrt(lead.mean(1).var(ddof=1) / 5 + of_rows)
    assert of_rows > 0 and gap.difference == pytest.approx(lead.mean(), abs=1e-5)
    assert 2 * error < gap.high - gap.difference < 2.8 * error  # t, for 4 to 26 degrees


def test_the_books_data_keeps_the_papers_protocol():
    gaps = hs.compare(["relu", "cone"], "cifar10", train=False).gaps()
    assert gaps["covers"].tolist() == ["seeds alone"] and "test_rows" not in gaps


def test_damaged_tallies_are_refused():
    compare()
    (path,) = Path("runs").glob("*/*.json")
    fields = json.loads(path.read_text())
    fields["tallies"]["right"][-1][0] += 1
    path.write_text(json.dumps(fields))
    with pytest.raises(hs.HyperstripError, match="damaged .its tallies"):
        hs.read_runs("runs")


@pytest.mark.filterwarnings("ignore:the best learning rate")
def test_a_search_that_d260bbe_stored_opens_and_says_what_it_covers():
    shutil.copytree(RELEASED / "search", "runs")
    shutil.copy(RELEASED / "own/mine.py", ".")
    found = compare(["relu", "cone"], "mine:load", widths=3, seeds="0-4", learning_rate=[0.01, 0.1])
    assert {record.provenance["commit"][:7] for record in found.records} == {"d260bbe"}
    (gap,) = found.gaps().itertuples()
    assert (gap.covers, gap.rate) == ("seeds alone", 0.1)
    assert (gap.low, gap.high) == pytest.approx((-0.041951, 0.148617), abs=1e-6)
    row = (torch.arange(300, 305) * 37 % 101) / 32 - 1.5
    assert found.model("cone")(row[None])[0] == pytest.approx([0.4151, -0.5640, -0.4717], abs=1e-4)


def test_the_training_set_as_the_test_set_gets_a_warning(recwarn):
    compare()
    assert not [warning for warning in recwarn if "training set too" in str(warning.message)]
    for name, test in {"same": TRAIN, "part": (TRAIN[0][::-3].copy(), TRAIN[1][::-3])}.items():
        with pytest.warns(UserWarning, match="test inputs are in the training set too"):
            compare(data=(TRAIN, test), name=name)


def test_repeating_the_test_rows_gives_no_more_evidence():
    repeated = [part.iloc[np.tile(range(len(part)), 5)] for part in TEST]
    once, five_times = (
        compare(["relu", "cone"], (TRAIN, test), seeds="0-4", widths=2, name=name).gaps()
        for name, test in {"once": TEST, "five times": repeated}.items()
    )
    pd.testing.assert_frame_equal(once, five_times)
    assert once["covers"].item() == "seeds and test rows"
