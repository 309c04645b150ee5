"""Does the cones' lead on CIFAR-10 need the dropout, the strip or the slope, and does it spread?"""

from functools import partial

from hyperstrip.activations import LABELS
from hyperstrip_book.chapter.gaps import CONES
from hyperstrip_book.studies.study import (
    AMONG_CONTENDERS,
    Family,
    Study,
    lead_less_lead,
    less,
    pairs,
    run,
)

cifar = partial(run, "cifar10")
bare = partial(cifar, dropout=0)

_STRIP: Family = {}
for width in (10, 32, 64):
    over_linear = ((name, "identity") for name in CONES)
    _STRIP |= pairs(partial(cifar, width=width), *over_linear, at=width, words=f", width {width}")

STUDY = Study(
    "CIFAR-10: dropout, the strip, the slope, and cones everywhere",
    """
    We fixed these after the 60 runs of the tables, and the identity at width 10. Without dropout,
    we had seen three seeds of ReLU and Cone, and one of the identity. So the two comparisons with
    that identity are no fresh test, and those without dropout only partly are. The figure that
    collects the leads was chosen afterwards.
    """,
    {
        "dropout": pairs(bare, *AMONG_CONTENDERS)
        | {"dropout": lead_less_lead("Cone's lead with dropout − without", "cone", cifar, bare)},
        "strip": _STRIP,
        "slope": pairs(
            cifar, ("parabolic-cone", "halved-parabolic"), ("halved-parabolic", "identity")
        ),
        "everywhere": {
            (name, other): less(
                f"{LABELS[name]} everywhere − {words}",
                cifar(name, 64, trunk_activation=name),
                cifar(other, 64),
            )
            for name in CONES
            for other, words in (("relu", "ReLU everywhere"), (name, "in the dense layer alone"))
        },
    },
)
