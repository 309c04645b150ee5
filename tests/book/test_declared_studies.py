"""The rules of the declared studies, on cases with a known answer."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from hyperstrip.experiments.records import find_records
from hyperstrip.support.files import BOOK_DATA
from hyperstrip_book.chapter.gaps import Gap
from hyperstrip_book.studies import needed_widths, relu_at_two_rates, vgg


def runs_with(**curves):
    return pd.DataFrame(
        {"table": "a", "activation": name, "width": width, "test_accuracy": accuracy}
        for name, curve in curves.items()
        for width, accuracy in zip((1, 2, 4, 8), curve, strict=True)
    )


@pytest.mark.parametrize(
    ("cone", "log_ratio"),
    [
        ([0.5, 0.6, 0.7, 0.9], 0),
        ([0.6, 0.7, 0.9, 0.9], -1),
        ([0.6, 0.7, 0.9, 0.1], -1),  # a wider network may do worse
        ([0.5, 0.5, 0.6, 0.7], 1),  # it never reaches the upper levels
    ],
)
def test_a_curve_that_is_shifted_by_a_doubling_has_that_ratio(cone, log_ratio):
    runs = runs_with(identity=[0.5] * 4, relu=[0.5, 0.6, 0.7, 0.9], cone=cone)
    assert needed_widths.width_ratios(runs, ("cone", "relu")).to_dict() == {"a": log_ratio}


def test_a_table_that_a_linear_classifier_fits_has_no_ratio():
    runs = runs_with(identity=[0.9] * 4, relu=[0.5, 0.6, 0.7, 0.9])
    assert needed_widths.width_ratios(runs, needed_widths.CONTROL).empty


def test_the_gap_in_accuracy_is_the_mean_over_the_widths():
    runs = runs_with(cone=[0.5, 0.6, 0.8, 0.9], relu=[0.5, 0.6, 0.7, 0.8])
    assert needed_widths.accuracy_gaps(runs, ("cone", "relu"))["a"] == pytest.approx(0.05)


@pytest.mark.parametrize(("at_the_top", "crowded"), [(1, []), (2, [3])])
def test_an_end_is_crowded_if_over_a_tenth_of_one_activations_runs_choose_it(at_the_top, crowded):
    chosen = {"cone": [3] * at_the_top + [2] * (10 - at_the_top), "relu": [2] * 90, "identity": [1]}
    runs = pd.DataFrame({"activation": name, "rate": r} for name in chosen for r in chosen[name])
    assert needed_widths.crowded_ends(runs, (1, 2, 3)) == crowded


def test_the_detectable_saving_is_found_four_times_in_five():
    random = np.random.default_rng(0)
    ratios = pd.Series(random.normal(0, 0.5, 12))
    saving = needed_widths.detectable_saving(ratios, comparisons=2)
    studies = random.normal(math.log2(1 - saving), ratios.std(), (12, 4000))
    assert (stats.ttest_1samp(studies, 0).pvalue < 0.025).mean() == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("slope", [0.05, 0.11, 0.2])
def test_the_fit_of_the_image_scale_ends_near_the_papers_mean(slope):
    accuracies = {}
    while (divisor := vgg.next_divisor(accuracies)) not in accuracies:
        accuracies[divisor] = 0.9 - slope * math.log(divisor / 3)
    assert abs(accuracies[divisor] - vgg.GOAL) <= vgg.NEAR_ENOUGH
    assert len(accuracies) <= 3


def test_each_stored_trial_is_the_one_that_the_rule_chose():
    accuracies = {}
    for divisor in vgg.TRIALS:
        assert divisor == vgg.next_divisor(accuracies)
        accuracies[divisor] = vgg.held_out_accuracy(divisor)
        assert len(find_records(BOOK_DATA / "runs", vgg.trial(divisor))) == 5
    assert vgg.next_divisor(accuracies) == vgg.FITTED


@pytest.mark.parametrize(
    ("runs", "mean", "std", "expected"),
    [
        (15, 0.809, 0.005, ["met", "met"]),
        (15, 0.812, 0.005, ["open", "met"]),
        (15, 0.83, 0.005, ["missed", "met"]),
        (15, 0.77, 0.005, ["missed", "met"]),
        # F(14, 4) has 2.5% of its mass below 0.257, and 2.5% above 8.68.
        (15, 0.8, 0.005 * 0.25**0.5, ["met", "missed"]),
        (15, 0.8, 0.005 * 0.27**0.5, ["met", "met"]),
        (15, 0.8, 0.005 * 8.6**0.5, ["met", "met"]),
        (15, 0.8, 0.005 * 8.8**0.5, ["met", "missed"]),
        (2, 0.8, 0.005, ["not tested", "not tested"]),
    ],
)
def test_a_prediction_is_read_as_declared(runs, mean, std, expected):
    index = pd.MultiIndex.from_tuples([(10, "cone"), vgg.FITTED_ROW])
    ours = pd.DataFrame({"runs": runs, "mean": mean, "std": std}, index)
    theirs = pd.DataFrame({"runs": 5, "mean": 0.8, "std": 0.005}, index)
    rows = vgg.predictions(ours, theirs)
    assert rows[["mean", "deviation"]].to_numpy().tolist() == [expected]


@pytest.mark.parametrize(
    ("slow_cone", "fast_cone", "expected"),
    [  # Each holds the outcomes against ReLU at the lower rate, and at the higher.
        ("lower lower", "higher higher", "yes"),
        ("higher higher", "undecided lower", "yes"),
        ("higher lower", "higher within", "no"),
        ("higher lower", "lower higher", "no"),
        ("higher lower", "higher undecided", "undecided"),
        ("higher undecided", "undecided higher", "undecided"),
        ("higher higher", "pending pending", "not tested"),
    ],
)
def test_a_cone_beats_a_well_trained_relu_as_declared(slow_cone, fast_cone, expected):
    keys = relu_at_two_rates.STUDY.families["well-trained ReLU"]
    outcomes = f"{slow_cone} {fast_cone}".split() + ["higher"] * 8
    gaps = {
        key: Gap("", 5, 0, 0, 0, 0, outcome.replace("within", "undecided"), outcome == "within")
        for key, outcome in zip(keys, outcomes, strict=True)
    }
    assert relu_at_two_rates.beats_relu(gaps, "cone") == expected
    assert relu_at_two_rates.beats_relu(gaps, "parabolic-cone") == "yes"
