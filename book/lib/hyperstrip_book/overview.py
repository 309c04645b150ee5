"""The cones' leads under each control, side by side. This is a summary, and no further test."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import pandas as pd

from hyperstrip.activations import LABELS
from hyperstrip.experiments.spec import RunSpec
from hyperstrip_book import declared, plans, stored, verdicts


def _contrasts(name: str) -> declared.Family:
    def lead(rival: str = "relu", width: int = 10, **settings: Any) -> declared.Contrast:
        cone = RunSpec("cifar10", name, width, 0, **settings)
        return {cone: 1, replace(cone, activation=rival, trunk_activation="relu"): -1}

    family = {
        "CIFAR-10": lead(),
        "… with 64 neurons": lead(width=64),
        "… without dropout": lead(dropout=0),
        "… over a linear layer": lead("identity"),
        "… in every layer, with 64 neurons": lead(width=64, trunk_activation=name),
    }
    clean, small = map(declared.imagenette_family, declared.FEATURES)
    pair = f"{LABELS[name]} − ReLU"
    family |= {"Imagenette": clean[pair], "… with inputs shrunk": small[pair]}
    tuned = small.get(f"{pair}, at tuned rates")
    return family | ({"… with inputs shrunk, and rates tuned": tuned} if tuned else {})


def leads(p: SimpleNamespace) -> dict[str, pd.DataFrame]:
    """For each cone, a row for each control. Each is judged alone, with no correction."""
    found = {}
    for name in verdicts.CONES:
        rows = []
        for label, contrast in _contrasts(name).items():
            seeds = p.seeds if next(iter(contrast)).dataset == "cifar10" else p.fresh_seeds
            records = stored.load_records(plans.runs_of({label: contrast}, seeds), p)
            rows.append(verdicts.judge({label: contrast}, records, seeds))
        found[LABELS[name]] = pd.concat(rows)
    return found
