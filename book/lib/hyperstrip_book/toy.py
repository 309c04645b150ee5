"""The small data sets of both papers, two in three dimensions, and random networks."""

import hashlib
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

Points = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class ToyData:
    name: str
    points: Points  # (n, inputs), for training
    labels: NDArray[np.int64]
    test_points: Points
    test_labels: NDArray[np.int64]
    box: tuple[tuple[float, float], ...]

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def names(self) -> list[str]:
        known = {"balance": ["tips left", "tips right", "balances"], "blobs": ["inner", "outer"]}
        names = known.get(self.name.split()[0], [])[: self.classes]
        return names + [f"class {label}" for label in range(len(names), self.classes)]

    @property
    def digest(self) -> str:
        """Of the points and labels as training sees them."""
        content = np.column_stack([self.points, self.labels]).astype(np.float32)
        return hashlib.sha256(content.tobytes()).hexdigest()[:12]

    @property
    def title(self) -> str:
        return re.sub(r"balance scale (\d)", r"Balance Scale, \1 classes", self.name)


def xor() -> ToyData:
    points, labels = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
    return ToyData("xor", points, labels, points, labels, ((-0.5, 1.5), (-0.5, 1.5)))


def parity() -> ToyData:
    """The corners of a cube. Class 1 has an odd number of ones."""
    points = np.array([*itertools.product([0.0, 1], repeat=3)])
    labels = points.sum(1).astype(np.int64) % 2
    return ToyData("parity", points, labels, points, labels, ((-0.25, 1.25),) * 3)


def torus() -> ToyData:
    """Uniform points. Class 1 lies within 0.25 of a circle of radius 0.6."""
    points = np.random.default_rng(0).uniform(-1, 1, (30_000, 3))
    x, y, z = points.T
    labels = (np.hypot(np.hypot(x, y) - 0.6, z) < 0.25).astype(np.int64)
    (train, test), (train_labels, test_labels) = (
        np.split(array, [20_000]) for array in (points, labels)
    )
    return ToyData("torus", train, train_labels, test, test_labels, ((-1.0, 1.0),) * 3)


# Each shape is where a function of (x, y) is positive, scaled to be about a distance.
_STRIP_SHAPES: dict[str, Callable[[Points, Points], Points]] = {
    "parallelogram": lambda x, y: np.minimum(0.5 - abs(y), (0.55 - abs(x - 0.6 * y)) / 1.17),
    "hourglass": lambda x, y: (abs(y) - abs(x) + 0.15) / 1.41,
    "crossing strips": lambda x, y: 0.25 - np.minimum(abs(x - y), abs(x + y)) / 1.41,
    "parallel strips": lambda x, y: 0.2 - abs(abs(x + y) / 1.41 - 0.45),
}
STRIP_SHAPES = tuple(_STRIP_SHAPES)


def two_strips(shape: str = "parallelogram") -> ToyData:
    """Four readings of the Cone paper's Fig. 4: uniform points, less a margin of 0.04."""
    points = np.random.default_rng(0).uniform(-1, 1, (4000, 2))
    side = _STRIP_SHAPES[shape](*points.T)
    clear = np.flatnonzero(abs(side) > 0.04)[:2600]
    points, labels = points[clear], (side[clear] > 0).astype(np.int64)
    box = ((-1.0, 1.0), (-1.0, 1.0))
    return ToyData(shape, points[:600], labels[:600], points[600:], labels[600:], box)


def spiral() -> ToyData:
    """Two arms, with 3,000 training and 1,000 test points each."""
    rng = np.random.default_rng(0)

    def arms(size: int) -> tuple[Points, NDArray[np.int64]]:
        radius, arm = np.tile(np.linspace(0, 1, size), 2), np.repeat([0, 1], size)
        angle = 4 * arm + 10 * radius + rng.normal(0, 0.2, 2 * size)
        return np.column_stack([radius * np.sin(angle), radius * np.cos(angle)]), arm

    return _padded("spiral", *arms(3000), *arms(1000))


def blobs() -> ToyData:
    """Five overlapping Gaussians inside a ring of eight; 3,000 and 1,000 points a class."""
    rng = np.random.default_rng(0)
    inner = np.array([(0, 0), *itertools.product((-1, 1), repeat=2)])
    outer = 7.5 * np.array([p for p in itertools.product((-1, 0, 1), repeat=2) if any(p)])

    def draw(size: int) -> tuple[Points, NDArray[np.int64]]:
        centres = np.vstack([group[np.arange(size) % len(group)] for group in (inner, outer)])
        return centres + rng.normal(size=centres.shape), np.repeat([0, 1], size)

    return _padded("blobs", *draw(3000), *draw(1000))


def balance_scale(classes: int = 3) -> ToyData:
    """Siegler's Balance Scale as its two torques: tips left (0), right (1) or balances (2).

    The UCI file lists every weight and distance from 1 to 5, so it can be generated.
    With two classes the 49 balanced rows are left out. A fifth of the rows are for testing.
    """
    rows = np.array(list(itertools.product(range(1, 6), repeat=4)), dtype=np.float64)
    points = np.random.default_rng(0).permutation(rows[:, ::2] * rows[:, 1::2])
    left, right = points.T
    labels = np.select([left > right, left < right], [0, 1], 2)
    points, labels = points[labels < classes], labels[labels < classes]
    cut = len(points) * 4 // 5
    name = f"balance scale {classes}"
    return _padded(name, points[:cut], labels[:cut], points[cut:], labels[cut:])


def _padded(
    name: str,
    points: Points,
    labels: NDArray[np.int64],
    test_points: Points,
    test_labels: NDArray[np.int64],
) -> ToyData:
    """The box is the data's extent made 50% larger, rounded to two decimals."""
    low, high = points.min(0), points.max(0)
    (x0, y0), (x1, y1) = np.round([low - (high - low) / 4, high + (high - low) / 4], 2).tolist()
    return ToyData(name, points, labels, test_points, test_labels, ((x0, x1), (y0, y1)))


def random_network(
    hidden: Sequence[int], seed: int = 0, classes: int = 3, inputs: int = 2
) -> nn.Sequential:
    """A ReLU network with He weights and biases of deviation 0.5.

    Each output is centred on [-1, 1]^inputs, so that all classes appear there.
    """
    rng = np.random.default_rng(seed)
    modules: list[nn.Module] = []
    for fan_in, fan_out in itertools.pairwise([inputs, *hidden, classes]):
        layer = nn.Linear(fan_in, fan_out, device="meta")
        weight = torch.tensor(rng.normal(0, np.sqrt(2 / fan_in), (fan_out, fan_in)))
        bias = torch.tensor(rng.normal(0, 0.5, fan_out))
        layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)
        modules += [layer, nn.ReLU()]
    model = nn.Sequential(*modules[:-1]).requires_grad_(False)
    ticks = torch.linspace(-1, 1, 41, dtype=torch.float64)
    layer.bias.sub_(model(torch.cartesian_prod(*[ticks] * inputs).view(-1, inputs)).mean(0))
    return model
