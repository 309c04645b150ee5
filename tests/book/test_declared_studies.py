"""The rules of the two studies whose runs are still owed, on cases with a known answer."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from hyperstrip.experiments.records import find_records
from hyperstrip.support.files import BOOK_DATA
from hyperstrip_book import vgg_protocol, width_protocol
from hyperstrip_book import width_second_round as second_round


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
    assert second_round.width_ratios(runs, ("cone", "relu")).to_dict() == {"a": log_ratio}


def test_a_table_that_a_linear_classifier_fits_has_no_ratio():
    runs = runs_with(identity=[0.9] * 4, relu=[0.5, 0.6, 0.7, 0.9])
    assert second_round.width_ratios(runs, second_round.CONTROL).empty


def test_the_first_rounds_runs_pass_the_control_and_crowd_the_highest_rate():
    runs = pd.read_csv(BOOK_DATA / "results/widths.csv")
    runs = runs[runs["table"].map(width_protocol.nonlinear_gain(runs) >= width_protocol.NONLINEAR)]
    ratios = second_round.width_ratios(runs, second_round.CONTROL)
    low = width_protocol.judge({second_round.CONTROL: ratios})["low"].item()
    assert 2**low > second_round.CONTROL_FLOOR
    assert second_round.crowded_ends(runs, width_protocol.PROTOCOL.rates) == [0.1]
    assert set(second_round.LARGE_TABLES) <= set(runs["table"])
    assert not set(second_round.PROTOCOL.splits) & set(runs["split"])


def test_the_detectable_saving_is_found_four_times_in_five():
    random = np.random.default_rng(0)
    ratios = pd.Series(random.normal(0, 0.5, 12))
    saving = second_round.detectable_saving(ratios, comparisons=2)
    studies = random.normal(math.log2(1 - saving), ratios.std(), (12, 4000))
    assert (stats.ttest_1samp(studies, 0).pvalue < 0.025).mean() == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("slope", [0.05, 0.11, 0.2])
def test_the_fit_of_the_image_scale_ends_near_the_papers_mean(slope):
    accuracies = {}
    while (divisor := vgg_protocol.next_divisor(accuracies)) not in accuracies:
        accuracies[divisor] = 0.9 - slope * math.log(divisor / 3)
    assert abs(accuracies[divisor] - vgg_protocol.GOAL) <= vgg_protocol.NEAR_ENOUGH
    assert len(accuracies) <= 3


def test_each_stored_trial_is_the_one_that_the_rule_chose():
    accuracies = {}
    for divisor in vgg_protocol.TRIALS:
        assert divisor == vgg_protocol.next_divisor(accuracies)
        records = find_records(BOOK_DATA / "runs", vgg_protocol.trial(divisor))
        accuracies[divisor] = np.mean([r.history[-1]["validation_accuracy"] for r in records])
        assert len(records) == 5
    assert vgg_protocol.next_divisor(accuracies) == vgg_protocol.FITTED
