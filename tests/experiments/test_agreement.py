"""A user's runs beside the book's. The book's own runs stand in for honest reruns."""

import itertools
import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from comparisons import Bump, command, compare

import hyperstrip as hs
from hyperstrip.experiments import agreement
from hyperstrip.experiments.agreement import Row
from hyperstrip.experiments.records import find_records, write_record
from hyperstrip.experiments.spec import grid
from hyperstrip.support.files import BOOK_DATA

pytestmark = [
    pytest.mark.usefixtures("users_folder"),
    pytest.mark.filterwarnings("ignore:.*(near chance|one run)"),
]


@pytest.fixture(scope="module")
def book():
    return hs.book_runs()


def rerun(name, epochs, seeds=range(5), **really):
    """The book's runs with these settings, cut short, and passed off as runs at the defaults."""
    records = find_records(BOOK_DATA / "runs", grid("cifar10", [name], [10], seeds, **really))
    specs = grid("cifar10", [name], [10], seeds, epochs=epochs)
    return [
        replace(record, spec=spec, history=record.history[:epochs], provenance={})
        for record, spec in zip(records, specs, strict=True)
    ]


def outcomes(records):
    return agreement.outcomes(agreement.rows_of(records))["outcome"].tolist()


def moved(record, by):
    end = record.history[-1] | {"test_accuracy": record.accuracy + by}
    return replace(record, history=[*record.history[:-1], end])


def test_each_row_gets_one_of_four_outcomes():
    other = [replace(r, spec=replace(r.spec, batch_size=7)) for r in rerun("cone", 1)]
    nearly = [moved(record, 0.001) for record in rerun("relu", 3)]
    found = outcomes([*rerun("cone", 1, [2]), *nearly, *rerun("identity", 30, dropout=0), *other])
    assert found == ["identical", "agrees", "differs", agreement.NO_SUCH_RUNS]


def test_an_identical_run_stands_beside_the_same_number():
    (row,) = agreement.outcomes(agreement.rows_of(rerun("cone", 1, [2]))).to_dict("records")
    assert row["yours"] == row["the book's, same seeds"] != row["the book's, all seeds"]


@pytest.mark.parametrize("epochs", [1, 5, 30])
@pytest.mark.parametrize("seeds", [[0], range(5)])
def test_a_wrong_learning_rate_differs(epochs, seeds):
    assert outcomes(rerun("cone", epochs, seeds, learning_rate=1e-3)) == ["differs"]


def test_one_spoilt_record_differs_among_many_rows():
    honest = [moved(r, 1e-4) for name in ("relu", "identity") for r in rerun(name, 30)]
    first, *rest = rerun("cone", 30)
    assert outcomes([moved(first, -0.15), *rest, *honest]) == ["differs", "agrees", "agrees"]


@pytest.mark.parametrize("epoch", [1, 30])
@pytest.mark.parametrize("yours", [1, 5])
def test_honest_reruns_on_other_seeds_rarely_differ(book, epoch, yours):
    """Of each setting's seeds, five play the book's, or four if it has no more than five."""
    settings, random = defaultdict(list), np.random.default_rng(0)
    for record in (record for record in book.from_book if len(record.history) == 30):
        settings[replace(record.spec, seed=0)].append(record.history[epoch - 1]["test_accuracy"])
    enough = [seeds for seeds in settings.values() if len(seeds) >= yours + 4]
    found = []
    for seeds in itertools.islice(itertools.cycle(enough), 400):
        drawn = random.permutation(seeds).tolist()
        sides = (dict(enumerate(side)) for side in (drawn[:yours], drawn[yours:][:5]))
        found.append(agreement._p_value(Row(*sides, False), True) < 0.05)
    assert len(enough) > 30 and np.mean(found) < 0.07


def test_the_report_compares_only_the_runs_that_are_yours(capsys):
    for record in rerun("cone", 1):
        write_record(Path("runs"), record)
    shutil.copy(BOOK_DATA / "runs/cifar10/relu_width=10_seed=0.json", "runs/cifar10")
    assert command("report") == 0
    _, rows = capsys.readouterr().out.split("Your runs beside the book's")
    assert "cifar10/cone_width=10_epochs=1" in rows and "identical" in rows and "relu" not in rows


@pytest.mark.parametrize(("miss", "code", "word"), [(0, 0, "identical"), (0.3, 1, "differs")])
def test_the_check_retrains_an_epoch_of_two_runs(miss, code, word, monkeypatch, capsys):
    def sweep(specs, folder, **where):
        assert [(s.activation, s.epochs) for s in specs] == [("relu", 1), ("cone", 1)]
        whole = find_records(BOOK_DATA / "runs", [replace(spec, epochs=30) for spec in specs])
        short = (replace(r, spec=replace(r.spec, epochs=1), history=r.history[:1]) for r in whole)
        return [moved(record, miss) for record in short]

    monkeypatch.setattr("hyperstrip.commands.check.sweep", sweep)
    assert command("check") == code and capsys.readouterr().out.count(word) == 2


def test_the_books_runs_are_all_there_and_are_the_books(book):
    runs = book.runs()
    assert len(runs) == len(list(BOOK_DATA.glob("runs/*/*.json"))) and set(runs["from"]) == {"book"}
    assert set(runs["precision"]) >= {"float32", "bfloat16"} and runs["device"].notna().all()
    assert set(runs.loc[runs["activation"] == "leaky-relu slope=0.3", "slope"]) == {0.3}
    assert set(hs.read_runs(BOOK_DATA / "runs/cifar10").runs()["from"]) == {"book"}


def test_an_option_never_takes_the_place_of_another_column():
    runs = compare({"bump": lambda status: Bump(status)}, options={"status": 2}).runs()
    assert (runs["status"].item(), runs["status_option"].item()) == ("finished", 2)
