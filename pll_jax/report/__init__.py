"""Figures, tables and pages. These are the ones that a script of your own can draw."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
