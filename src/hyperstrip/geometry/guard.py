"""The last check of a result: against the model's own forward pass, at points all over the box."""

import numpy as np

from hyperstrip.arrays import Floats, Ints
from hyperstrip.errors import HyperstripError
from hyperstrip.network.importing import Samples

_CURE = "Try a smaller box, or rescale the model."


def beyond_float64(why: str) -> HyperstripError:
    return HyperstripError(f"this network is beyond float64 on this box: {why}. {_CURE}")


def check_values(values: Floats, errors: Floats, samples: Samples) -> None:
    """values and their errors are a result's, at the samples' points."""
    misses = abs(values - samples.outputs)
    explained = 4 * (errors + samples.errors)
    # Rounding can explain any miss in a steep enough network, but that makes no map of it.
    typical = np.sort(samples.errors, 0)[len(values) // 2]
    small = 1e-6 * np.ptp(samples.outputs, axis=0) + 4 * typical
    if not (misses <= np.minimum(explained, small)).all():
        raise beyond_float64(f"its map misses its forward pass by up to {misses.max():.2g}")


def _scores(samples: Samples) -> tuple[Floats, Floats]:
    """Each class's score and its error. A single output is class 1's, against zero."""
    if samples.outputs.shape[1] > 1:
        return samples.outputs, samples.errors
    return np.insert(samples.outputs, 0, 0, axis=1), np.insert(samples.errors, 0, 0, axis=1)


def check_gaps(samples: Samples) -> None:
    scores, errors = _scores(samples)
    typical = np.sort(errors[np.arange(len(scores)), scores.argmax(1)])[len(scores) // 2]
    if (gap := np.ptp(scores, axis=1).max()) > 0 and np.ptp(scores) < 1e3 * typical:
        raise beyond_float64(
            f"its logits differ by {gap:.2g} at most, and rounding may move them by {typical:.2g}"
        )


def wrong_classes(labels: Ints, samples: Samples) -> int:
    """How many of these labels, one for each of the samples' points, are not the model's."""
    scores, errors = _scores(samples)
    rows, winners = np.arange(len(scores)), scores.argmax(1)
    tolerance = errors[rows, winners] + errors[rows, labels]
    excuse = np.maximum(tolerance, np.sort(tolerance)[len(rows) // 2]) / 8
    return int(((scores[rows, winners] - scores[rows, labels] > excuse) | (labels < 0)).sum())


def disagreement(wrong: int, samples: Samples) -> HyperstripError:
    share = f"{wrong} of {len(samples.points)}"
    return beyond_float64(f"its polygons disagree with its forward pass at {share} points")
