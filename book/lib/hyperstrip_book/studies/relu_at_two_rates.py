"""Without dropout, does a cone beat ReLU at the better of two learning rates?

ReLU's best before these runs was without dropout at 1e-4, so its best of all is at one of the two.

well-trained ReLU: `beats_relu` reads it. The identity is read likewise, as the linear control.

strip: it helps at the higher rate if a cone beats the identity. It gains nothing if the identity
beats the cone, or comes within MARGIN of it.
"""

from functools import partial

from hyperstrip.activations import LABELS
from hyperstrip_book.chapter.gaps import CONES, NOT_TESTED, Gaps
from hyperstrip_book.studies.cifar10_controls import bare
from hyperstrip_book.studies.study import Study, less, pairs

#: The paper's learning rate, and ten times that.
RATES = {"1e-4": 1e-4, "1e-3": 1e-3}

STUDY = Study(
    "CIFAR-10: the higher rate without dropout",
    """
    We fixed these comparisons, the five seeds and the rule for a well-trained ReLU after reading
    the tables and all other controls on those seeds, and before any run at this setting. The rule
    reuses the runs at the paper's rate. We counted ReLU's dead neurons afterwards.
    """,
    {
        "well-trained ReLU": {
            (name, rate, relus): less(
                f"{LABELS[name]} at {rate} − ReLU at {relus}",
                bare(name, learning_rate=RATES[rate]),
                bare("relu", learning_rate=RATES[relus]),
            )
            for name in (*CONES, "identity")
            for rate in RATES
            for relus in RATES
        },
        "strip": pairs(
            partial(bare, learning_rate=RATES["1e-3"]),
            *((name, "identity") for name in CONES),
            words=", at 1e-3 without dropout",
        ),
    },
)


def beats_relu(gaps: Gaps, name: str) -> str:
    """Yes if, at one of its rates, it beats ReLU at both rates.

    No if, at each of its rates, ReLU at some rate beats it or comes within MARGIN of it.
    """
    at_each_rate = [[gaps[name, rate, relus] for relus in RATES] for rate in RATES]
    if any(gap.outcome == "pending" for both in at_each_rate for gap in both):
        return NOT_TESTED
    if any(all(gap.higher for gap in both) for both in at_each_rate):
        return "yes"
    if all(any(gap.lower or gap.equivalent for gap in both) for both in at_each_rate):
        return "no"
    return "undecided"
