"""Many small networks of one shape, trained side by side. They share no weight or gradient."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from hyperstrip.experiments import arithmetic
from hyperstrip.experiments.fast import Adam


@dataclass(frozen=True, eq=False)
class Stack:
    """A network for each seed, activation and learning rate. A seed's all see the same rows."""

    activations: Sequence[nn.Module]
    #: Weights and biases in turn, each (seeds, activations, rates, out, in). A bias has one column.
    layers: list[Tensor]

    def logits(self, x: Tensor) -> Tensor:
        """From (seeds, rows, inputs) to (seeds, activations * rates, outputs, rows)."""
        weights, biases = self.layers[::2], self.layers[1::2]
        # All of a seed's first layers read the same rows, so they make one product.
        z = torch.baddbmm(biases[0].flatten(1, 3), weights[0].flatten(1, 3), x.mT)
        z = z.unflatten(1, weights[0].shape[1:4])
        for weight, bias in zip(weights[1:], biases[1:], strict=True):
            pairs = zip(self.activations, z.unbind(1), strict=True)
            hidden = torch.stack([activation(part) for activation, part in pairs], 1)
            z = torch.baddbmm(*(tensor.flatten(0, 2) for tensor in (bias, weight, hidden)))
            z = z.unflatten(0, weight.shape[:3])
        return z.flatten(1, 2)

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Each network's cross-entropy, summed over the rows. The labels are (seeds, rows)."""
        if logits.shape[2] == 1:
            return functional.softplus(logits[:, :, 0] * (1 - 2 * labels[:, None])).sum(2)
        right = functional.one_hot(labels, logits.shape[2]).mT[:, None].to(logits.dtype)
        return -torch.einsum("snkr,sokr->sn", logits.log_softmax(2), right)

    def of_seed(self, place: int) -> "Stack":
        return Stack(self.activations, [layer[place, None] for layer in self.layers])


def train(
    starts: Iterable[Sequence[Tensor]],
    activations: Sequence[nn.Module],
    rates: Sequence[float],
    batches: Iterable[tuple[Tensor, Tensor]],
    device: torch.device,
    *,
    stops: Sequence[int],
    cosine: bool = False,
    weight_decay: float = 0.0,
    train_last_layer: bool = True,
) -> list[Stack]:
    """Adam on the cross-entropy. Returns the networks as they are after each of `stops` steps.

    starts holds each seed's first weights and biases. With `cosine`, the rates fall to zero.
    """
    first = [torch.stack(layer).to(device) for layer in zip(*starts, strict=True)]
    by_rate = [[layer[:, None].repeat(1, len(activations), 1, 1) for layer in first] for _ in rates]
    groups = [
        {
            "lr": rate,
            "params": [t.requires_grad_() for t in (layers if train_last_layer else layers[:-2])],
        }
        for rate, layers in zip(rates, by_rate, strict=True)
    ]
    optimizer = Adam(groups, weight_decay=weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, stops[-1]) if cosine else None

    def current() -> Stack:
        return Stack(activations, [torch.stack(layer, 2) for layer in zip(*by_rate, strict=True)])

    kept, batches, steps = [], iter(batches), 0
    with arithmetic.repeatable():
        for stop in stops:
            for x, labels in itertools.islice(batches, stop - steps):
                stack = current()
                optimizer.zero_grad()
                (stack.losses(stack.logits(x), labels).sum() / labels.shape[1]).backward()
                optimizer.step()
                if schedule:
                    schedule.step()
            steps = stop
            with torch.no_grad():
                kept.append(current())
    return kept
