"""Mixed precision, for any method whose networks are Flax modules."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from pll_jax.training.protocol import Method


def with_mixed_precision(method: Method) -> Method:
    """In training, dense layers and convolutions compute in bfloat16, and all else in float32."""

    def step(*arguments: Any) -> Any:
        with nn.intercept_methods(_in_bfloat16):
            return method.step(*arguments)

    return dataclasses.replace(method, step=step)


def _in_bfloat16(call: Any, args: Any, kwargs: Any, site: Any) -> Any:
    if not isinstance(site.module, nn.Dense | nn.Conv) or site.method_name != "__call__":
        return call(*args, **kwargs)
    object.__setattr__(site.module, "dtype", jnp.bfloat16)
    return call(*args, **kwargs).astype(jnp.float32)
