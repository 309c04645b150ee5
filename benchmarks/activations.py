"""Time the cones beside torch's own activations: forward and backward, on one thread.

python benchmarks/activations.py --output data/results/activations.json
"""

import argparse
import os
from pathlib import Path

import numpy as np
import torch
from timing import alone, save, seconds

import hyperstrip as hs

NAMES = ("relu", "gelu", "cone", "parabolic-cone", "parameterized-cone", "generalized-cone")
#: Values in a tensor, and the timings of which we keep the median.
SIZES = {65_000: 301, 2_000_000: 31}


def microseconds(size: int) -> dict[str, float]:
    z, gradient = torch.randn(size, requires_grad=True), torch.randn(size)
    layers = [torch.nn.GELU() if name == "gelu" else hs.activation(name) for name in NAMES]
    calls = 20 if size < 10**6 else 1

    def passes(layer: torch.nn.Module) -> None:
        for _ in range(calls):
            torch.autograd.grad(layer(z), [z, *layer.parameters()], gradient)

    rounds = [[seconds(lambda f=f: passes(f)) for f in layers] for _ in range(SIZES[size])]
    return dict(zip(NAMES, (1e6 * np.median(rounds, 0) / calls).round(1).tolist(), strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="runs/results/activations.json")
    output = parser.parse_args().output
    # Or glibc hands large tensors back to the system, and its page faults drown the arithmetic.
    os.environ.update(MALLOC_TRIM_THRESHOLD_=str(2**30), MALLOC_MMAP_THRESHOLD_=str(2**25))
    timings = {str(size): alone(microseconds, size) for size in SIZES}
    save(output, {"microseconds": timings}, precision="float32", repeats=min(SIZES.values()))
