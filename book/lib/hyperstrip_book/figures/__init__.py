"""The book's figures. A module is imported on first use, so a chapter loads only what it draws."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
