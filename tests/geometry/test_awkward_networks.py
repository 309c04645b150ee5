"""Seeded families of degenerate networks."""

import numpy as np
import pytest
import rational
from networks import (
    CASES,
    SEEDS,
    UNIT,
    build,
    check_invariants,
    family,
    gaussian_layers,
    integer_layers,
    nearly_coinciding_layers,
)

import hyperstrip as hs


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_known_case(case):
    model = build([(layer["weight"], layer["bias"]) for layer in case["layers"]])
    skeleton = check_invariants(model, case["box"], 1e-6 if "far" in case["name"] else 1e-9)
    if "cells" in case:
        assert len(skeleton.cells) == case["cells"]
        assert len(skeleton.linear_regions()) == case["linear_regions"]


def check_against_rationals(layers, box, activation, rtol=1e-9):
    skeleton = check_invariants(build(layers, activation), box, rtol)
    exact = rational.cells(layers, box, activation)
    assert len(skeleton.cells) == len(exact)
    assert len(skeleton.linear_regions()) == rational.count_linear_regions(exact)
    assert len(skeleton.linear_regions(0)) == rational.count_linear_regions(exact, 0)
    areas = {label: shape.area for label, shape in hs.boundex(skeleton).polygons.items()}
    assert areas == pytest.approx(rational.class_areas(exact), abs=rtol)


@pytest.mark.parametrize("seed", SEEDS)
def test_integer_weights_match_rational_arithmetic(seed):
    rng, activation = family(seed)
    sizes = [2, *rng.integers(2, 6, rng.integers(1, 5)), rng.integers(2, 6)]
    check_against_rationals(integer_layers(rng, sizes, rng.integers(1, 4)), UNIT, activation)


@pytest.mark.parametrize("seed", sorted({*SEEDS, 84, 133}))  # in those two, errors nearly cancel
def test_integer_weights_in_a_far_box_match_rational_arithmetic(seed):
    rng, activation = family(seed)
    layers, far = integer_layers(rng, [2, 4, 3, 3]), 10.0 ** rng.integers(2, 7)
    layers[0][1][:] -= layers[0][0] @ [far, -far]
    check_against_rationals(layers, ((far - 1, far + 2), (-far - 1, 1 - far)), activation, 1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_dead_duplicate_and_zero_neurons_match_rational_arithmetic(seed):
    rng, activation = family(seed)
    layers = gaussian_layers(rng, [2, 5, 4, 3])
    for weight, bias in layers:
        a, b, c = rng.permutation(len(bias))[:3]
        factor = rng.choice([1, -1, 2])
        weight[a], bias[a] = factor * weight[b], factor * bias[b]
        weight[c] *= rng.integers(2)
        bias[c] = rng.choice([0, -100, bias[c]])
    check_against_rationals(layers, UNIT, activation)


@pytest.mark.parametrize("seed", sorted({*SEEDS, 211}))  # there, twins' errors cancel exactly
def test_rescaling_neurons_and_the_box_changes_no_count(seed):
    rng = np.random.default_rng(seed)
    layers = (integer_layers if seed % 2 else gaussian_layers)(rng, [2, 6, 5, 5, 3])
    before = hs.skelex(build(layers), UNIT)
    incoming = sides = 10.0 ** rng.integers(-30, 30, 2)
    rescaled = []
    for weight, bias in layers:
        outgoing = 10.0 ** rng.integers(-30, 30, len(bias) if bias is not layers[-1][1] else 1)
        rescaled.append((weight / incoming * outgoing[:, None], bias * outgoing))
        incoming = outgoing
    after = check_invariants(build(rescaled), [(-side, side) for side in sides])
    assert len(after.cells) == len(before.cells)
    assert len(after.linear_regions()) == len(before.linear_regions())


@pytest.mark.parametrize("seed", SEEDS)
def test_lines_that_nearly_coincide_keep_the_invariants(seed):
    rng, activation = family(seed)
    layers = nearly_coinciding_layers(rng)
    check_invariants(build(layers, activation), UNIT)


@pytest.mark.parametrize("seed", SEEDS)
def test_far_boxes_keep_the_invariants(seed):
    rng, activation = family(seed)
    layers, far = gaussian_layers(rng, [2, 16, 12, 3]), 10 ** rng.uniform(3, 10)
    layers[0][1][:] -= layers[0][0] @ [far, far]
    check_invariants(build(layers, activation), [(far - 1, far + 1)] * 2, rtol=1e-13 * far)


@pytest.mark.parametrize("seed", SEEDS[:5])
def test_a_deep_network_matches_rational_arithmetic(seed):
    rng = np.random.default_rng(seed)
    layers = [(w.round(1), b.round(1) / 4) for w, b in gaussian_layers(rng, [2, *[5] * 12, 2])]
    layers = [(np.round(w * 8) / 8, np.round(b * 64) / 64) for w, b in layers]
    check_against_rationals(layers, UNIT, "relu")
