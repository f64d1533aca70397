"""How Flax's layers compute in training, in our networks and in a user's own."""

import contextlib
from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from pll_jax._base.cpu_tricks import convolve
from pll_jax.training.config import Config


def training_layers(config: Config) -> contextlib.AbstractContextManager[Any]:
    """In this block `nn.Conv` is fast on a CPU, and mixed precision holds if the config asks."""

    def intercept(call: Any, args: Any, kwargs: Any, site: Any) -> Any:
        layer = site.module
        if not isinstance(layer, nn.Dense | nn.Conv) or site.method_name != "__call__":
            return call(*args, **kwargs)
        if isinstance(layer, nn.Conv) and layer.conv_general_dilated is None:
            object.__setattr__(layer, "conv_general_dilated", convolve)
        if config.precision != "mixed":
            return call(*args, **kwargs)
        object.__setattr__(layer, "dtype", jnp.bfloat16)
        return call(*args, **kwargs).astype(jnp.float32)

    return nn.intercept_methods(intercept)
