"""The cones' leads under each control, side by side. This is a summary, and no further test."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import pandas as pd

from hyperstrip.activations import LABELS
from hyperstrip.experiments.spec import RunSpec
from hyperstrip_book import declared, store
from hyperstrip_book.build import plans
from hyperstrip_book.chapter import verdicts
from hyperstrip_book.studies import vgg


def _contrasts(name: str) -> declared.Family:
    def lead(
        rival: str = "relu", width: int = 10, gain: float = 1, **settings: Any
    ) -> declared.Contrast:
        """The gain is the rival's."""
        cone = RunSpec("cifar10", name, width, 0, **settings)
        other = replace(cone, activation=rival, options={"gain": gain}, trunk_activation="relu")
        return {cone: 1, other: -1}

    slope = 1 if name == "cone" else 2
    clean, small = map(declared.imagenette_family, declared.FEATURES)
    faint, ordinary = (vgg.controls(d)["leads"] for d in vgg.DIVISORS.values())
    pair = f"{LABELS[name]} − ReLU"
    family = {
        "CIFAR-10": lead(),
        "… with 64 neurons": lead(width=64),
        "… at 10 × the learning rate": lead(learning_rate=1e-3) if name == "cone" else None,
        "… without dropout": lead(dropout=0),
        "… without dropout, at 10 × the learning rate": lead(dropout=0, learning_rate=1e-3),
        "… over a linear layer": lead("identity"),
        "… over a linear layer, with the cone's slope": lead("identity", gain=slope),
        "… in every layer, with 64 neurons": lead(width=64, trunk_activation=name),
        "Imagenette, on a VGG": ordinary[pair],
        "… with faint images": faint[pair],
        "Imagenette, on a ResNet": clean[pair],
        "… with rates tuned": clean.get(f"{pair}, at tuned rates"),
        "… with small features": small[pair],
        "… with small features, and rates tuned": small.get(f"{pair}, at tuned rates"),
    }
    return {label: contrast for label, contrast in family.items() if contrast}


def leads(p: SimpleNamespace) -> dict[str, pd.DataFrame]:
    """For each cone, a row for each control that was run. Each is judged with no correction."""

    def seeds_of(contrast: declared.Contrast) -> list[int]:
        return p.seeds if next(iter(contrast)).dataset == "cifar10" else p.fresh_seeds

    found = {}
    for name in verdicts.CONES:
        rows = [({label: row}, seeds_of(row)) for label, row in _contrasts(name).items()]
        specs = [spec for row, seeds in rows for spec in plans.runs_of(row, seeds)]
        records = store.load_records(specs, p)
        found[LABELS[name]] = pd.concat(verdicts.judge(row, records, seeds) for row, seeds in rows)
    return found
