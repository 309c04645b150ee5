"""A user's activation, model and data. The records beside this file know it by its instructions."""

import torch
from torch import nn

HEIGHT = 1.5


def bell(z):
    return torch.exp(-z * z)


class Bump(nn.Module):
    def __init__(self):
        super().__init__()
        self.share = nn.Parameter(torch.zeros(()))

    def forward(self, z):
        return z.relu() + self.share * HEIGHT * bell(z)


def load():
    X = (torch.arange(450) * 37 % 101).view(90, 5) / 32 - 1.5
    y = X[:, :3].argmax(1)
    return (X[:60], y[:60]), (X[60:], y[60:])


def build(activation, width):
    layers = nn.Linear(5, width), nn.BatchNorm1d(width), activation(), nn.Dropout(0.1)
    return nn.Sequential(*layers, nn.Linear(width, 3))
