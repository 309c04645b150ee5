import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.weightstats import DescrStatsW

import hyperstrip as hs
from hyperstrip.activations import BENCHMARKED
from hyperstrip.experiments import statistics
from hyperstrip.experiments.records import Record
from hyperstrip.experiments.results import STATISTICS
from hyperstrip.experiments.spec import RunSpec
from hyperstrip_book import paper
from hyperstrip_book.chapter import gaps, verdicts
from hyperstrip_book.chapter.tables import interval, span, table
from hyperstrip_book.paper import audit_row

RELU, CONE = [0.60, 0.61, 0.63, 0.64, 0.70], [0.70, 0.71, 0.72, 0.725, 0.76]


def record(activation, seed, accuracies, **settings):
    spec = RunSpec("cifar10", activation, 10, seed, epochs=len(accuracies), **settings)
    return Record(spec, "finished", [{"test_accuracy": a} for a in accuracies], {}, {})


def results_of(**results):
    records = [
        record(name, seed, [0.99, last])
        for name, accuracies in results.items()
        for seed, last in enumerate(accuracies)
    ]
    planned = [record(name, 0, [0, 0]).spec for name in BENCHMARKED if name not in results]
    return hs.Results(tuple(records), missing=tuple(planned))


def test_the_five_statistics_use_the_last_epoch_and_n_minus_1():
    row = results_of(relu=RELU).table().loc[10, "relu"]
    assert row.tolist() == pytest.approx([5, 0.636, 0.63, np.std(RELU, ddof=1), 0.70, 0.60, 0])


def test_runs_with_different_specs_are_never_averaged():
    records = [record("relu", 0, [0.5]), record("relu", 1, [0.6], dropout=0)]
    assert hs.Results(tuple(records)).table()["mean"].to_dict() == {
        (0, 10, "relu"): 0.6,
        (0.5, 10, "relu"): 0.5,
    }


def test_a_comparison_is_welchs_test_corrected_for_pending_pairs_too():
    found = results_of(relu=RELU, cone=CONE).gaps()
    welch = stats.ttest_ind(CONE, RELU, equal_var=False)
    row = found.loc[10, "cone"]
    assert [row["low"], row["high"]] == pytest.approx(list(welch.confidence_interval()))
    assert row["p"] == pytest.approx(3 * welch.pvalue)
    assert found["outcome"].tolist() == ["higher", "pending", "pending"]


def test_four_runs_decide_nothing():
    found = results_of(relu=RELU[:4], cone=CONE).gaps()
    assert found.loc[(10, "cone"), "outcome"] == "pending"


@pytest.mark.parametrize(
    ("outcomes", "same_setup", "expected"),
    [
        (["higher", "higher"], True, "replicated"),
        (["higher", "undecided"], True, "partly replicated"),
        (["higher", "lower"], True, "partly replicated"),
        (["lower", "undecided"], True, "not replicated"),
        (["lower", "undecided"], False, "not replicated in our setup"),
        (["undecided"], True, "inconclusive"),
        (["higher", "pending"], True, "not tested"),
        ([], True, "not tested"),
    ],
)
def test_the_verdict_rule(outcomes, same_setup, expected):
    assert verdicts.verdict(outcomes, same_setup=same_setup) == expected


@pytest.mark.parametrize("same_setup", [True, False])
def test_variants_together_get_the_verdict_of_all_their_comparisons(same_setup):
    outcomes = ("higher", "lower", "undecided", "pending")
    for both in itertools.product(itertools.product(outcomes, repeat=2), repeat=2):
        each = [verdicts.verdict(variant, same_setup=same_setup) for variant in both]
        assert verdicts.together(each) == verdicts.verdict(sum(both, ()), same_setup=same_setup)


@pytest.mark.parametrize(("target", "epochs"), [(0.2, 0.5), (0.45, 1.75), (0.5, 2), (0.6, 4)])
def test_epochs_to_a_target(target, epochs):
    results = hs.Results((record("relu", 0, [0.3, 0.5, 0.4]),))
    assert results.table(target)["mean"].item() == pytest.approx(epochs)
    assert results.epochs()["test_accuracy"].tolist() == [0.3, 0.5, 0.4]


def test_the_audit_flags_exactly_two_printed_rows():
    rows = paper.printed_rows().to_dict("records")
    assert len(rows) == 24
    flagged = {(row["table"], row["activation"]) for row in rows if audit_row(row)}
    assert flagged == {(2, "cone"), (3, "relu")}


@pytest.mark.parametrize("seed", range(10))
def test_the_audit_accepts_real_runs_and_rejects_a_shifted_mean(seed):
    runs = pd.Series(np.random.default_rng(seed).integers(3200, 3300, 5) / 3925)
    figures = runs.agg(["mean", "median", "std", "max", "min"]).map("{:.6f}".format)
    row = dict(zip(STATISTICS, figures, strict=True)) | {"dataset": "imagenette"}
    assert audit_row(row) is None
    assert audit_row(row | {"mean": f"{runs.mean() + 1e-4:.6f}"})


def test_the_paired_test_and_the_equivalence_test_agree_with_statsmodels():
    close, far = [0.001, -0.002, 0.003, 0.0, 0.002], np.subtract(CONE, RELU)
    samples = {"close": close, "far": far, "same": [0] * 5, "few": [0, 0.001], "none": []}
    found = statistics.paired(samples, margin=0.01, needed=5)
    assert found["outcome"].tolist() == ["undecided", "higher", "undecided", "pending", "pending"]
    assert found["equivalent"].tolist() == [True, False, True, False, False]
    assert found.loc["far", "p"] == pytest.approx(5 * stats.ttest_rel(CONE, RELU).pvalue)
    assert found.loc["close", "p_margin"] == pytest.approx(
        DescrStatsW(close).ttost_mean(-0.01, 0.01)[0]
    )


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ((-0.019, -0.024, -0.013), "−0.019 (−0.024 to −0.013)"),
        ((0.02, -0.3, 0.34), "+0.0 (−0.3 to +0.3)"),
        ((0.0, np.nan, np.nan), "+0.0 (no spread)"),
    ],
)
def test_a_tiny_interval_is_not_rounded_to_nothing(values, shown):
    row = pd.Series(dict(zip(("difference", "low", "high"), values, strict=True)) | {"runs": 5})
    assert interval(row, unit=1) == shown


@pytest.mark.parametrize("noise", [-1e-14, 0, 1e-14])
def test_the_last_bit_does_not_decide_a_printed_digit(noise):
    row = pd.Series({"difference": -0.0075, "low": -0.015, "high": 0, "runs": 5}) + noise
    assert interval(row, unit=1) == "−0.007 (−0.015 to +0.000)"
    assert span([0.125 + noise], ".0%") == "12%"
    shown = table([{"mean": 0.125 + noise, "error": 3e-15}], {"mean": ".2f", "error": ".0e"})
    assert shown.text.endswith("| 0.12 | 3e-15 |")


def test_a_claims_comparisons_are_corrected_apart_from_the_others():
    found = gaps.against_relu(results_of(relu=RELU, cone=CONE).table())
    welch = stats.ttest_ind(CONE, RELU, equal_var=False)
    assert found[10, "cone"].p == pytest.approx(2 * welch.pvalue)
    assert [name for _, name in found] == ["cone", "leaky-relu", "parabolic-cone"]


def test_two_rows_with_one_interval_are_one_result():
    samples = {"identity": CONE, "cone": CONE, "relu": RELU}
    rows = statistics.paired(samples, margin=0.01, needed=5)
    assert [gap.label for gap in gaps.distinct(gaps.gaps_of(rows).values())] == ["identity", "relu"]
