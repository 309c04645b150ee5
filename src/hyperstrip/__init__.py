"""Cone activations, and the exact linear regions and decision polygons of a network."""

from hyperstrip.activations import (
    Cone,
    GeneralizedCone,
    ParabolicCone,
    ParameterizedCone,
    activation,
)
from hyperstrip.errors import HyperstripError

__all__ = [
    "Cone",
    "GeneralizedCone",
    "HyperstripError",
    "ParabolicCone",
    "ParameterizedCone",
    "activation",
]
