"""Cone activations, and the exact linear regions and decision polygons of a network."""

import importlib
from typing import TYPE_CHECKING, Any

from hyperstrip.activations import (
    Cone,
    GeneralizedCone,
    ParabolicCone,
    ParameterizedCone,
    activation,
)
from hyperstrip.errors import HyperstripError

if TYPE_CHECKING:
    from hyperstrip.geometry.decision import Decision
    from hyperstrip.geometry.domain import Plane
    from hyperstrip.geometry.extraction import boundex
    from hyperstrip.geometry.line import LineSkeleton, skelex_line
    from hyperstrip.geometry.skeleton import Skeleton, skelex
    from hyperstrip.geometry.tessellation import Tessellation

__all__ = [
    "Cone",
    "Decision",
    "GeneralizedCone",
    "HyperstripError",
    "LineSkeleton",
    "ParabolicCone",
    "ParameterizedCone",
    "Plane",
    "Skeleton",
    "Tessellation",
    "activation",
    "boundex",
    "skelex",
    "skelex_line",
]

# Imported on first use, so that training needs none of the geometry's packages.
_GEOMETRY = {
    "Decision": "decision",
    "boundex": "extraction",
    "Plane": "domain",
    "LineSkeleton": "line",
    "skelex_line": "line",
    "Skeleton": "skeleton",
    "skelex": "skeleton",
    "Tessellation": "tessellation",
}


def __getattr__(name: str) -> Any:
    if name not in _GEOMETRY:
        raise AttributeError(f"module 'hyperstrip' has no attribute {name!r}")
    return getattr(importlib.import_module(f"hyperstrip.geometry.{_GEOMETRY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
