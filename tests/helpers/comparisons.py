"""A user's code and data, and a quick comparison in an empty folder."""

import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from wine import X, Y

import hyperstrip as hs
from hyperstrip.cli import main

MINE = """
import torch
from torch import nn

HEIGHT = 1.0
open("imported", "w").close()

class Bump(nn.Module):
    def forward(self, z):
        return HEIGHT * torch.exp(-z * z)

def load():
    X = torch.randn(90, 5, generator=torch.Generator().manual_seed(1))
    y = X[:, :3].argmax(1)
    return (X[:60], y[:60]), (X[60:], y[60:])

def build(activation, width):
    layers = nn.LazyLinear(width), nn.BatchNorm1d(width), activation(), nn.Dropout(0.1)
    return nn.Sequential(*layers, nn.Linear(width, 3))
"""
SCALED = (X - X.mean()) / X.std()
TRAIN, TEST = (SCALED[::2], Y[::2]), (SCALED[1::2], Y[1::2])
QUICK = {"seeds": [0], "epochs": 2, "learning_rate": 0.01, "progress": False}


class Bump(nn.Module):
    def __init__(self, height=1.0):
        super().__init__()
        self.height = nn.Parameter(height + 0.1 * torch.rand(()))

    def forward(self, z):
        return self.height * torch.exp(-z * z)


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("mine.py").write_text(MINE)
    yield
    sys.modules.pop("mine", None)


def command(line):
    sys.modules.pop("mine", None)
    return main(line.split())


def compare(activations=("relu",), data=(TRAIN, TEST), **settings):
    return hs.compare(activations, data, **QUICK | settings)
