"""The stack of transformer blocks that DINOv2 and BERT share."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Tensors = Mapping[str, np.ndarray]  # By their names in a published safetensors file.


class Block(nn.Module):
    """Self-attention, then an MLP, each added to its input.

    With `norm_first`, as in DINOv2, a branch normalises its input and scales its output. Without,
    as in BERT, the sum is normalised.
    """

    heads: int
    mlp_width: int
    epsilon: float
    norm_first: bool

    @nn.compact
    def __call__(self, x: Array, is_token: Array | None) -> tuple[Array, None]:
        for name, branch in ("attention", lambda x: self._attend(x, is_token)), ("mlp", self._mlp):
            norm = layer_norm(self.epsilon, f"{name}_norm")
            if self.norm_first:
                scale = self.param(f"{name}_scale", nn.initializers.ones, x.shape[-1:])
                x += scale * branch(norm(x))
            else:
                x = norm(x + branch(x))
        return x, None

    def _attend(self, x: Array, is_token: Array | None) -> Array:
        rows, length, width = x.shape
        query, key, value = (
            nn.Dense(width, name=name)(x).reshape(rows, length, self.heads, -1).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        scores = (query * query.shape[-1] ** -0.5) @ key.swapaxes(2, 3)
        if is_token is not None:
            scores = jnp.where(is_token[:, None, None], scores, jnp.finfo(scores.dtype).min)
        mixed = nn.softmax(scores) @ value
        return nn.Dense(width, name="attention_output")(mixed.swapaxes(1, 2).reshape(x.shape))

    def _mlp(self, x: Array) -> Array:
        hidden = nn.Dense(self.mlp_width, name="mlp_hidden")(x)
        return nn.Dense(x.shape[-1], name="mlp_output")(_gelu(hidden))


def stacked_blocks(network: Any, *, norm_first: bool) -> nn.Module:
    """The network's blocks under a scan, so that only one is compiled."""
    scanned = nn.scan(
        Block,
        variable_axes={"params": 0},
        split_rngs={"params": True},
        in_axes=nn.broadcast,
        length=network.depth,
    )
    return scanned(network.heads, network.mlp_width, network.epsilon, norm_first, name="blocks")


def layer_norm(epsilon: float, name: str) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)


def read_layer(tensors: Tensors, name: str) -> Any:
    """The parameters of a dense layer, a layer norm or a lone vector, from PyTorch's layout."""
    if name in tensors:
        return tensors[name]
    weight, bias = tensors[f"{name}.weight"], tensors[f"{name}.bias"]
    return {"kernel" if weight.ndim == 2 else "scale": weight.T, "bias": bias}


def read_blocks(tensors: Tensors, depth: int, published_names: Mapping[str, str]) -> Any:
    """The parameters of `stacked_blocks`."""
    blocks = [
        {
            name: read_layer(tensors, f"encoder.layer.{number}.{published}")
            for name, published in published_names.items()
        }
        for number in range(depth)
    ]
    return jax.tree.map(lambda *layers: np.stack(layers), *blocks)


def _gelu(x: Array) -> Array:
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))  # Flax's uses erfc, which is slower on a CPU.
