"""The pretrained encoders as backbones, so that training can fine-tune them."""

from collections.abc import Iterable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pll_jax._base.errors import InputError
from pll_jax.features.encoder_folders import ImageRecipe, TextRecipe
from pll_jax.features.encoders import named_encoder
from pll_jax.features.image_encoding import image_features
from pll_jax.features.text_encoding import PADDING, Texts, text_features
from pll_jax.networks.bert import Bert
from pll_jax.networks.dinov2 import Dinov2
from pll_jax.networks.own import Pretrained


def encoder_backbone(encoder: str, *, side: int | None = None) -> Pretrained:
    """A pretrained encoder as the `backbone` of a deep method.

    One for images takes pixels. One for text takes the rows that `encoder_tokens` gives.

    Args:
        encoder: A name such as ``"dinov2-small"`` or ``"all-MiniLM-L6-v2"``, or a folder.
        side: Images are resized to a square of this side. The default is the encoder's own, which
            is 224 for DINOv2; half of that is four times as fast.
    """
    folder = named_encoder(encoder).folder()
    module: nn.Module
    if isinstance(network := folder.network(), Bert):
        module = _OnTokens(network, folder.text_recipe())
    else:
        recipe = folder.image_recipe()
        if side is not None and side < network.patch_size:
            raise InputError(f"side must be at least {network.patch_size}, the size of a patch.")
        module = _OnPixels(network, recipe._replace(side=side or recipe.side))
    return Pretrained(module, {"params": {"network": folder.params()}})


def encoder_tokens(encoder: str, texts: Iterable[str], *, length: int = 64) -> np.ndarray:
    """Texts as the features for a text encoder's backbone: ``[n, length]``, cut or padded."""
    folder = named_encoder(encoder).folder()
    if not isinstance(network := folder.network(), Bert):
        raise InputError(f"{encoder} encodes images, which need no tokens.")
    items = Texts([texts] if isinstance(texts, str) else texts)
    tokens = items.tokens(range(len(items)), folder, length)
    rows = np.full((len(tokens), min(length, network.most_tokens)), PADDING, np.float32)
    for row, ids in tokens.items():
        rows[row, : len(ids)] = ids
    return rows


class _OnPixels(nn.Module):
    network: Dinov2
    recipe: ImageRecipe

    reads = "pixels"

    def __call__(self, images: Array) -> Array:
        images, side = images if images.ndim == 4 else images[..., None], self.recipe.side
        images = jax.image.resize(images, (len(images), side, side, images.shape[3]), "bicubic")
        return image_features(self.network, self.recipe, images)


class _OnTokens(nn.Module):
    network: Bert
    recipe: TextRecipe

    reads = "tokens"

    def __call__(self, ids: Any) -> Array:
        unit = text_features(self.network, self.recipe._replace(normalize=True), ids.astype(int))
        return unit * jnp.sqrt(unit.shape[1])  # The methods' noise is made for values near 1.
