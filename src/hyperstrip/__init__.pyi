from . import models as models
from . import reference as reference
from .activations import Cone as Cone
from .activations import GeneralizedCone as GeneralizedCone
from .activations import ParabolicCone as ParabolicCone
from .activations import ParameterizedCone as ParameterizedCone
from .activations import activation as activation
from .errors import HyperstripError as HyperstripError
from .experiments.comparing import compare as compare
from .experiments.results import Results as Results
from .experiments.results import book_runs as book_runs
from .experiments.results import read_runs as read_runs
from .geometry.boundex.decision import Decision as Decision
from .geometry.boundex.decision import boundex as boundex
from .geometry.boundex.surface import Surface as Surface
from .geometry.distil.distilling import distil as distil
from .geometry.domain import Plane as Plane
from .geometry.loading import load as load
from .geometry.skelex.line import LineSkeleton as LineSkeleton
from .geometry.skelex.line import skelex_line as skelex_line
from .geometry.skelex.linear_regions import Tessellation as Tessellation
from .geometry.skelex.skeleton import Skeleton as Skeleton
from .geometry.skelex.skeleton import skelex as skelex
from .geometry.skelex.solid import Solid as Solid

__version__: str
