"""What causes the cones' lead on CIFAR-10? Each family is read as follows.

curve: Parabolic-Cone's slope at 0 is 2. Its lead is its curve if it beats the doubled identity, and
its slope if the doubled identity beats the identity and comes within MARGIN of it.

head start: Cone's lead is only a head start if it shrinks at ten times the rate, and Cone is then
no longer ahead.

negative values: they are a cause if the steep Leaky ReLU beats ReLU, and the whole cause if it
comes within MARGIN of Cone. Its slope explains our miss of the paper's Leaky ReLU if it beats slope
0.01, and Welch's test cannot tell it from the paper's row at width 10.

strip at a higher rate: Cone's lead over ReLU is largest there. The strip helps if Cone beats the
identity. It gains nothing if the identity beats Cone, or comes within MARGIN of it.
"""

from functools import partial

from hyperstrip_book.studies.cifar10_controls import bare, cifar
from hyperstrip_book.studies.study import Study, lead_less_lead, less, pairs

_fast = partial(cifar, learning_rate=1e-3)
_DOUBLING = ("parabolic-cone", "doubled-identity"), ("doubled-identity", "identity")

STUDY = Study(
    "CIFAR-10: the doubled identity, a higher rate, and a steeper leak",
    """
    We fixed these after reading the tables and the controls on dropout, the strip and the slope.
    We added the identity at the higher rate after reading the others. Each comparison, and how to
    read it, was committed before its new runs were read, but each reuses runs that we had seen.
    """,
    {
        "curve": pairs(cifar, *_DOUBLING, at="dropout", words=", with dropout")
        | pairs(bare, *_DOUBLING, at="no dropout", words=", without dropout"),
        "head start": pairs(_fast, ("cone", "relu"), words=", both at 1e-3")
        | {
            "shrinking": lead_less_lead("Cone's lead at 1e-4 − at 1e-3", "cone", cifar, _fast),
            "catching up": less("Cone at 1e-4 − ReLU at 1e-3", cifar("cone"), _fast("relu")),
        },
        "negative values": pairs(cifar, ("steep-leak", "relu"))
        | {
            ("steep-leak", "leaky-relu"): less(
                "Leaky ReLU, slope 0.3 − slope 0.01", cifar("steep-leak"), cifar("leaky-relu")
            )
        }
        | pairs(cifar, ("cone", "steep-leak")),
        "strip at a higher rate": pairs(
            _fast, ("cone", "identity"), at="1e-3", words=", both at 1e-3"
        ),
    },
)
