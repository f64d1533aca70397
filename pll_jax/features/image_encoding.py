"""Images to features, with DINOv2."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from pll_jax._base.errors import InputError
from pll_jax._base.progress import with_progress
from pll_jax._base.validation import as_features, as_pixels
from pll_jax.features.encoder_folders import Folder, ImageRecipe
from pll_jax.networks.dinov2 import Dinov2
from pll_jax.reading.formats.images import image_digest, read_image

_MOST_ASPECT = 16
_BATCH_SIZE = 8
_DECODING_THREADS = 4


class Images:
    """Paths of images, or an array of them. Only the batches at hand are ever decoded."""

    unit = "image"

    def __init__(self, items: Any, white: int) -> None:
        self._white = white
        self._are_files = getattr(items, "ndim", 1) == 1 or not len(items)
        self._items: Any = list(map(Path, items)) if self._are_files else _as_images(items)

    def digests(self, *, progress: bool) -> list[bytes]:
        if self._are_files:
            title = "Checking images" if progress else None
            return [image_digest(path) for path in with_progress(self._items, title, self.unit)]
        return [
            hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).digest()
            for pixels in map(self._pixels, range(len(self._items)))
        ]

    def encode(self, rows: Sequence[int], folder: Folder) -> Iterator[tuple[list[int], np.ndarray]]:
        """Some of the rows at a time, with their features."""
        network, params, recipe = folder.network(), folder.params(), folder.image_recipe()
        square = functools.partial(self._square, recipe)
        batches = [list(rows[at : at + _BATCH_SIZE]) for at in range(0, len(rows), _BATCH_SIZE)]
        with ThreadPoolExecutor(_DECODING_THREADS) as pool:
            decoding = pool.map(square, batches[0])
            for batch, next_batch in zip(batches, [*batches[1:], []], strict=True):
                pixels = np.zeros((_BATCH_SIZE, recipe.side, recipe.side, 3), np.uint8)
                pixels[: len(batch)] = list(decoding)
                decoding = pool.map(square, next_batch)
                yield batch, np.asarray(_features(network, recipe, params, pixels))[: len(batch)]

    def _square(self, recipe: ImageRecipe, row: int) -> np.ndarray:
        if not self._are_files:
            return to_square(Image.fromarray(self._pixels(row)).convert("RGB"), recipe)
        needed = recipe.before_crop or recipe.side
        return to_square(read_image(self._items[row], "RGB", needed, self._white), recipe)

    def _pixels(self, row: int) -> np.ndarray:
        pixels = self._items[row]
        if pixels.dtype != np.uint8:
            pixels = np.round(pixels.clip(0, 1) * 255).astype(np.uint8)
        return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


def to_square(image: Image.Image, recipe: ImageRecipe) -> np.ndarray:
    """uint8 ``[side, side, 3]``: the centre of a photo, or the whole of a smaller image."""
    if max(image.size) <= recipe.side or recipe.before_crop is None:
        return np.asarray(image.resize((recipe.side, recipe.side), recipe.resample))
    short = min(image.size)
    # Enlarged whole, a thin strip could fill the memory.
    image = _centre(image, *(min(side, _MOST_ASPECT * short) for side in image.size))
    width, height = (recipe.before_crop * side // short for side in image.size)
    resized = image.resize((width, height), recipe.resample)
    return np.asarray(_centre(resized, recipe.side, recipe.side))


def image_features(network: Callable[[Array], Any], recipe: ImageRecipe, pixels: Array) -> Array:
    """The CLS token beside the mean patch, from squares with values in [0, 1]."""
    tokens = network(recipe.normalized(pixels))
    return jnp.concatenate([tokens[:, 0], tokens[:, 1:].mean(axis=1)], axis=-1)


def _centre(image: Image.Image, width: int, height: int) -> Image.Image:
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))


def _as_images(items: Any) -> Any:
    if items.ndim < 3 or items.shape[3:] not in ((), (1,), (3,)):
        raise InputError(
            "Images must have shape [rows, height, width] or [rows, height, width, 3], not "
            f"{items.shape}."
        )
    return as_pixels(as_features(items))


@functools.partial(jax.jit, static_argnums=(0, 1))
@jax.default_matmul_precision("highest")  # So that a GPU gives the features that a CPU does.
def _features(network: Dinov2, recipe: ImageRecipe, params: Any, pixels: Array) -> Array:
    return image_features(network.bind({"params": params}), recipe, pixels / np.float32(255))
