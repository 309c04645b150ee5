"""A comparison that was declared before its runs never changes. Only a new study adds to these."""

from pathlib import Path

from hyperstrip_book import declared
from hyperstrip_book.build import plans
from hyperstrip_book.studies import vgg


def test_every_family_has_the_contrasts_that_were_declared():
    families = {f"cifar10: {name}": each for name, each in plans.cifar10_comparisons().items()}
    families |= {f"resnet: {kind}": declared.imagenette_family(kind) for kind in declared.FEATURES}
    for optimizer in declared.RATES:
        families |= {f"gains: {optimizer} {g}": declared.gain_family(optimizer, g) for g in (4, 64)}
    for kind, divisor in vgg.DIVISORS.items():
        families |= {f"vgg: {kind} {k}": f for k, f in vgg.controls(divisor).items()}
    lines = [
        f"{name}:"
        + "".join(f" {w:+d} {run}" for run, w in sorted((r.name, w) for r, w in c.items()))
        for name, family in families.items()
        for c in family.values()
    ]
    pinned = Path(__file__).with_name("declared_contrasts.txt").read_text().splitlines()
    assert sorted(lines) == sorted(pinned)
