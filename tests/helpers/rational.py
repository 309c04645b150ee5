"""A slow extraction in exact rational arithmetic, for comparison."""

import itertools
from collections import Counter
from fractions import Fraction

import numpy as np

#: name -> (breakpoints, (slope, intercept) of each piece)
PIECES = {
    "relu": ([0], [(0, 0), (1, 0)]),
    "leaky": ([0], [(Fraction(1, 4), 0), (1, 0)]),
    "cone": ([1], [(1, 0), (-1, 2)]),
    "abs": ([0], [(-1, 0), (1, 0)]),
    "hardtanh": ([-1, 1], [(0, -1), (1, 0), (0, 1)]),
}
exact = np.vectorize(lambda value: Fraction(float(value)), otypes=[object])


def value(line, point):
    return line[0] * point[0] + line[1] * point[1] + line[2]


def edges(ring):
    return zip(ring, ring[1:] + ring[:1], strict=True)


def clip(ring, line):
    """The part of a convex ring where the line is not negative."""
    kept = []
    for p, q in edges(ring):
        a, b = value(line, p), value(line, q)
        kept += [p] * (a >= 0)
        if a * b < 0:
            kept.append(tuple(s + a / (a - b) * (t - s) for s, t in zip(p, q, strict=True)))
    return kept


def split(ring, line):
    values = [value(line, point) for point in ring]
    return [clip(ring, line), clip(ring, -line)] if min(values) < 0 < max(values) else [ring]


def cells(layers, box, activation="relu"):
    """A list of (ring, maps), with maps of shape (outputs, 3)."""
    breakpoints, pieces = PIECES[activation]
    (x0, x1), (y0, y1) = exact(box)
    result = [([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], exact(np.eye(2, 3)))]
    for depth, (weight, bias) in enumerate(layers, 1):
        weight, offset = exact(weight), np.outer(exact(bias), [0, 0, 1])
        result = [(ring, weight @ maps + offset) for ring, maps in result]
        if depth == len(layers):
            return result
        previous, result = result, []
        for whole, maps in previous:
            rings = [whole]
            for line, point in itertools.product(maps, breakpoints):
                rings = [part for ring in rings for part in split(ring, line - [0, 0, point])]
            for ring in rings:
                inside = np.array(ring).sum(0) / len(ring)
                active = [pieces[sum(value(m, inside) > b for b in breakpoints)] for m in maps]
                rows = [m * s + [0, 0, c] for m, (s, c) in zip(maps, active, strict=True)]
                result.append((ring, np.array(rows)))


class _Crossing(Exception):
    """Two functions cross inside the ring."""


def graph_cells(function, box):
    """The same for any function of `maximum`, which takes two arrays of affine maps."""
    (x0, x1), (y0, y1) = exact(box)
    waiting, result = [[(x0, y0), (x1, y0), (x1, y1), (x0, y1)]], []
    while waiting:
        ring = waiting.pop()

        def maximum(these, those, ring=ring):
            for line in these - those:
                if len(parts := split(ring, line)) > 1:
                    raise _Crossing(*parts)
            inside = np.array(ring).sum(0) / len(ring)
            pairs = zip(these, those, strict=True)
            return np.array([max(pair, key=lambda line: value(line, inside)) for pair in pairs])

        try:
            result.append((ring, function(maximum)))
        except _Crossing as crossing:
            waiting += crossing.args
    return result


def count_linear_regions(found, outputs=slice(None)):
    leader, owner = list(range(len(found))), {}

    def root(i):
        return i if leader[i] == i else root(leader[i])

    for i, (ring, maps) in enumerate(found):
        for p, q in edges(ring):
            owner[p, q] = i
            if (q, p) in owner and (found[owner[q, p]][1][outputs] == maps[outputs]).all():
                leader[root(owner[q, p])] = root(i)
    return len({root(i) for i in range(len(found))})


def class_areas(found):
    areas = Counter()
    for whole, maps in found:
        for i, mine in enumerate(maps):
            ring = [] if any((mine == earlier).all() for earlier in maps[:i]) else whole
            for rival in maps:
                ring = clip(ring, mine - rival)
            areas[i] += sum(p[0] * q[1] - p[1] * q[0] for p, q in edges(ring)) / 2
    return {label: float(area) for label, area in areas.items() if area > 0}
