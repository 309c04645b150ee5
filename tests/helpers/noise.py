"""Images that stand in for CIFAR-10 where only the machinery is tested."""

import torch

from hyperstrip.data.splits import Split


def noise_images(count, seed):
    """Random pixels, brighter in higher classes. For testing the machinery only."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(10, (count,), generator=generator)
    pixels = torch.randint(100, (count, 32, 32, 3), generator=generator)
    return Split((pixels + 15 * labels.view(-1, 1, 1, 1)).to(torch.uint8), labels)
