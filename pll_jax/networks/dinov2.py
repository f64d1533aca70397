"""DINOv2, the vision transformer of Oquab et al. (2024), arXiv:2304.07193."""

from collections.abc import Mapping
from typing import Any, Self

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from pll_jax.networks import transformer

_PUBLISHED_NAMES = {
    "attention_norm": "norm1",
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "attention_output": "attention.output.dense",
    "attention_scale": "layer_scale1.lambda1",
    "mlp_norm": "norm2",
    "mlp_hidden": "mlp.fc1",
    "mlp_output": "mlp.fc2",
    "mlp_scale": "layer_scale2.lambda1",
}


class Dinov2(nn.Module):
    """Normalised images ``[n, h, w, 3]`` to tokens ``[n, 1 + patches, width]``, CLS first."""

    width: int
    depth: int
    heads: int
    mlp_width: int
    patch_size: int
    grid: int  # Patches along a side of the images that the positions were learned for.
    epsilon: float

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """The network of a published ``config.json``."""
        return cls(
            width=config["hidden_size"],
            depth=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            mlp_width=int(config["hidden_size"] * config["mlp_ratio"]),
            patch_size=config["patch_size"],
            grid=config["image_size"] // config["patch_size"],
            epsilon=config["layer_norm_eps"],
        )

    @nn.nowrap
    def read_params(self, tensors: transformer.Tensors) -> dict[str, Any]:
        """The parameters, from the tensors of a published ``model.safetensors``."""
        projection = "embeddings.patch_embeddings.projection"
        kernel = tensors[f"{projection}.weight"].transpose(2, 3, 1, 0).reshape(-1, self.width)
        return {
            "patches": {"kernel": kernel, "bias": tensors[f"{projection}.bias"]},
            "cls": tensors["embeddings.cls_token"][0, 0],
            "positions": tensors["embeddings.position_embeddings"][0],
            "blocks": transformer.read_blocks(tensors, self.depth, _PUBLISHED_NAMES),
            "norm": transformer.read_layer(tensors, "layernorm"),
        }

    @nn.compact
    def __call__(self, images: Array) -> Array:
        count, side = len(images), self.patch_size
        rows, columns = images.shape[1] // side, images.shape[2] // side
        patches = images[:, : rows * side, : columns * side]
        patches = patches.reshape(count, rows, side, columns, side, -1).swapaxes(2, 3)
        x = nn.Dense(self.width, name="patches")(patches.reshape(count, rows * columns, -1))

        initializer = nn.initializers.normal(0.02)
        positions = self.param("positions", initializer, (1 + self.grid**2, self.width))
        cls = self.param("cls", initializer, (self.width,)) + positions[0]
        x += jnp.einsum(
            "ri,cj,ijw->rcw",
            _bicubic_weights(rows, self.grid),
            _bicubic_weights(columns, self.grid),
            positions[1:].reshape(self.grid, self.grid, -1),
        ).reshape(rows * columns, -1)
        x = jnp.concatenate([jnp.broadcast_to(cls, (count, 1, self.width)), x], axis=1)

        x, _ = transformer.stacked_blocks(self, norm_first=True)(x, None)
        return transformer.layer_norm(self.epsilon, "norm")(x)


def _bicubic_weights(new: int, old: int) -> np.ndarray:
    """``[new, old]``. PyTorch's kernel, with a = -0.75; `jax.image.resize` has -0.5."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d, a = np.abs(taps - centres), -0.75
    kernel = np.where(d <= 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d - 1) * (d - 2) ** 2)
    return np.einsum("nt,nto->no", kernel, np.eye(old)[taps.clip(0, old - 1)]).astype(np.float32)
