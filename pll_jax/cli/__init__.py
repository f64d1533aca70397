"""The commands. These names make an experiment's script: flags in, cells run, text out."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
