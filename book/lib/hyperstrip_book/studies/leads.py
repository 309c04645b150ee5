"""The cones' leads under each control, side by side. This is a summary, and no further test."""

from types import SimpleNamespace
from typing import Any

from hyperstrip.activations import LABELS
from hyperstrip_book import store
from hyperstrip_book.chapter.gaps import CONES, Gaps
from hyperstrip_book.studies import resnet_controls, vgg
from hyperstrip_book.studies.cifar10_controls import cifar
from hyperstrip_book.studies.study import Contrast, less, paired_gaps, runs_of


def _contrasts(name: str) -> dict[str, Contrast | None]:
    def lead(rival: str = "relu", trunk: str = "relu", **settings: Any) -> Contrast:
        return less("", cifar(name, trunk_activation=trunk, **settings), cifar(rival, **settings))

    clean, small = (resnet_controls.STUDY.families[kind] for kind in ("clean", "small"))
    faint, ordinary = (vgg.STUDY.families[kind, "leads"] for kind in ("faint", "ordinary"))
    as_steep = "identity" if name == "cone" else "doubled-identity"
    return {
        "CIFAR-10": lead(),
        "… with 64 neurons": lead(width=64),
        "… at 10 × the learning rate": lead(learning_rate=1e-3) if name == "cone" else None,
        "… without dropout": lead(dropout=0),
        "… without dropout, at 10 × the learning rate": lead(dropout=0, learning_rate=1e-3),
        "… over a linear layer": lead("identity"),
        "… over a linear layer, with the cone's slope": lead(as_steep),
        "… in every layer, with 64 neurons": lead(width=64, trunk=name),
        "Imagenette, on a VGG": ordinary[name, "relu"],
        "… with faint images": faint[name, "relu"],
        "Imagenette, on a ResNet": clean[name, "relu"],
        "… with rates tuned": clean.get((name, "relu", "tuned")),
        "… with small features": small[name, "relu"],
        "… with small features, and rates tuned": small.get((name, "relu", "tuned")),
    }


def of_each_cone(p: SimpleNamespace) -> dict[str, Gaps]:
    """A gap for each control that was run. Each is judged with no correction."""
    found: dict[str, Gaps] = {LABELS[name]: {} for name in CONES}
    for name in CONES:
        for label, contrast in _contrasts(name).items():
            if contrast:
                family = {label: contrast._replace(label=label)}
                seeds = (
                    p.seeds if next(iter(contrast.weights)).dataset == "cifar10" else p.fresh_seeds
                )
                records = store.load_records(runs_of([family], seeds), p)
                found[LABELS[name]] |= paired_gaps(family, records, seeds)
    return found
