"""Random graphs, as torch modules and as exact functions of a cell's affine maps."""

import numpy as np
import torch
from rational import exact
from torch import nn
from torch.nn import functional

import hyperstrip as hs


def draw(rng, integer, *shape):
    values = rng.integers(-2, 3, shape) if integer else rng.normal(0, 0.6, shape)
    return torch.tensor(values, dtype=torch.float32)


class DenseGraph(nn.Module):
    """Each step reads the last one and any other. All have the same small width."""

    KINDS = ("relu", "add", "max", "min", "concat", "maxout", "pool")

    def __init__(self, rng, integer, width=3):
        super().__init__()
        self.plan = [(str(rng.choice(self.KINDS)), int(rng.integers(n + 1))) for n in range(3)]
        sizes = [(2, width), *[(width, width)] * len(self.plan), (width, 3)]
        self.layers = nn.ModuleList(nn.Linear(*size) for size in sizes)
        for weights in self.parameters():
            weights.data = draw(rng, integer, *weights.shape)

    def run(self, x, linear, maximum, join):
        """x holds one neuron in each row."""
        values = [linear(self.layers[0], x)]
        for (kind, other), layer in zip(self.plan, self.layers[1:], strict=False):
            a, b = linear(layer, values[-1]), values[other]
            steps = {
                "relu": lambda a, b: maximum(a, 0 * a),
                "add": lambda a, b: maximum(a, 0 * a) + b,
                "max": maximum,
                "min": lambda a, b: -maximum(-a, -b),
                "concat": lambda a, b: join([maximum(a[:1], -a[:1]), b[1:]]),
                "maxout": lambda a, b: maximum(a, a[[1, 2, 0]]),
                "pool": lambda a, b: maximum(
                    *[maximum(a, 0 * a)[i] for i in ([0, 1, 1], [1, 2, 0])]
                ),
            }
            values.append(steps[kind](a, b))
        return linear(self.layers[-1], values[-1])

    def forward(self, x):
        return self.run(x.t(), lambda layer, h: layer(h.t()).t(), torch.maximum, torch.cat).t()

    def exact_maps(self, maximum):
        def linear(layer, maps):
            weight, bias = exact(layer.weight.detach()), exact(layer.bias.detach())
            return weight @ maps + np.outer(bias, [0, 0, 1])

        return self.run(exact(np.eye(2, 3)), linear, maximum, np.concatenate)


class ImageGraph(nn.Module):
    """Two branches of convolutions and pools with random options, on (n, 2, 5, 4)."""

    def __init__(self, rng, integer):
        super().__init__()
        self.stem = nn.Conv2d(2, 2, 3, padding=1, groups=int(rng.integers(1, 3)))
        self.branches = nn.ModuleList(self.branch(rng) for _ in range(2))
        self.skip = bool(rng.integers(2))
        self.head = nn.Linear(self.features(torch.zeros(1, 2, 5, 4)).shape[1], 3)
        for weights in self.parameters():
            weights.data = draw(rng, integer, *weights.shape)

    @staticmethod
    def branch(rng):
        kernel, stride = rng.integers(1, 4, (2, 2)).tolist()
        padding = [int(rng.integers(k // 2 + 1)) for k in kernel]
        ceil, count = (rng.random(2) < 0.5).tolist()
        pools = [
            nn.MaxPool2d(kernel, stride, padding, [int(rng.integers(1, 3)), 1], ceil_mode=ceil),
            nn.MaxPool2d(kernel, stride, padding, ceil_mode=ceil),
            nn.AvgPool2d(kernel, stride, padding, ceil, count),
            nn.AdaptiveMaxPool2d((1, 2)),
        ]
        bends = [nn.ReLU(), nn.Hardtanh(), nn.LeakyReLU(0.25), nn.Identity()]
        steps = [pools[rng.integers(4)], bends[rng.integers(4)]]
        return nn.Sequential(*(steps if rng.integers(2) else reversed(steps)), nn.Flatten())

    def features(self, x):
        h = functional.relu(self.stem(x)) + x if self.skip else self.stem(x)
        return torch.cat([branch(h) for branch in self.branches], 1)

    def forward(self, x):
        return self.head(self.features(x))


def image_graph(seed):
    """Odd seeds have integer weights and inputs, with many ties."""
    rng, integer = np.random.default_rng(seed), seed % 2
    origin, u, v = draw(rng, integer, 3, 2, 5, 4)
    return ImageGraph(rng, integer), hs.Plane(origin, u / 4, v / 4)
