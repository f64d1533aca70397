"""Partial-label learning in JAX."""

import lazy_loader

from pll_jax._base import __version__ as __version__

# The names in __init__.pyi are imported on first use, so `import pll_jax.losses` stays light.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
