"""Cone activations, and the exact linear regions and decision polygons of a network."""

import lazy_loader

__version__ = "0.5.0"

# The public names are in __init__.pyi. Each is imported on first use, so that training needs none
# of the geometry's packages, and the command is ready for Ctrl-C before torch loads.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
