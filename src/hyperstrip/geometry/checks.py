"""Refusals of a result that misses the model's own forward pass."""

import numpy as np

from hyperstrip.errors import HyperstripError
from hyperstrip.network.rounding import MARGIN
from hyperstrip.read.importing import Samples
from hyperstrip.support.arrays import Floats, Ints, Mask

#: Errors are allowed for generously, which can take two close classes for tied ones. So if the
#: classes come out wrong, they are compared again within these shares of their errors.
TIE_SHARES = (1.0, 2**-6, 2**-12)
#: How far a map may miss an output: as shares of that output's range, of the range of all outputs,
#: and of the largest of them.
_OF_ITS_RANGE, _OF_ALL_RANGES, _OF_THE_LARGEST = 1e-6, 1e-4, 1e-12
_LEAST_GAP_IN_ERRORS = 1e3
_OF_THE_VOLUME = 1e-9  # how far the sum of all volumes may be off
_CURE = "Try a smaller box, or rescale the model."


class BeyondFloat64(HyperstripError):
    """Rounding has spoilt a result."""


def beyond_float64(why: str) -> HyperstripError:
    return BeyondFloat64(f"this network is beyond float64 on this box: {why}. {_CURE}")


def check_values(values: Floats, errors: Floats, samples: Samples) -> None:
    """values and their errors are a result's, at the samples' points."""
    misses = abs(values - samples.outputs)
    explained = MARGIN * (errors + samples.errors)
    # Rounding can explain any miss in a steep enough network, but that makes no map of it.
    typical = np.sort(samples.errors, 0)[len(values) // 2]
    small = _OF_ITS_RANGE * np.ptp(samples.outputs, axis=0) + 4 * typical
    if whole := np.ptp(samples.outputs):
        small = np.minimum(small, _OF_ALL_RANGES * whole)
    small += _OF_THE_LARGEST * abs(samples.outputs).max(initial=1)
    if not (misses <= np.minimum(explained, small)).all():
        raise beyond_float64(f"its map misses its forward pass by up to {misses.max():.2g}")


def check_volumes(volumes: Floats) -> None:
    """They are those of the parts of the unit cube. One that is inside out would count twice."""
    if not abs(abs(volumes).sum() / 8 - 1) < _OF_THE_VOLUME:
        raise beyond_float64("its cells do not fill the box")


def as_scores(outputs: Floats) -> Floats:
    """A column for each class. A single output is class 1's, against zero."""
    return outputs if outputs.shape[1] > 1 else np.insert(outputs, 0, 0, axis=1)


def _scores(samples: Samples) -> tuple[Floats, Floats]:
    return as_scores(samples.outputs), as_scores(samples.errors)


def check_gaps(samples: Samples) -> None:
    scores, errors = _scores(samples)
    typical = np.sort(errors[np.arange(len(scores)), scores.argmax(1)])[len(scores) // 2]
    if (gap := np.ptp(scores, axis=1).max()) > 0 and np.ptp(
        scores
    ) < _LEAST_GAP_IN_ERRORS * typical:
        raise beyond_float64(
            f"its logits differ by {gap:.2g} at most, and rounding may move them by {typical:.2g}"
        )


def wrong_classes(labels: Ints, samples: Samples) -> Mask:
    """Which of these labels, one for each of the samples' points, are not the model's."""
    scores, errors = _scores(samples)
    rows, winners = np.arange(len(scores)), scores.argmax(1)
    tolerance = errors[rows, winners] + errors[rows, labels]
    excuse = np.maximum(tolerance, np.sort(tolerance)[len(rows) // 2]) / 8
    return (scores[rows, winners] - scores[rows, labels] > excuse) | (labels < 0)


def disagreement(wrong: Mask) -> HyperstripError:
    share = f"{wrong.sum()} of {len(wrong)}"
    return beyond_float64(f"its polygons disagree with its forward pass at {share} points")


def lost_boundary() -> HyperstripError:
    return beyond_float64("rounding hides where its boundary runs")
