"""Images to features, with DINOv2."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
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
from pll_jax.features.encoder_folders import read_network, read_params
from pll_jax.networks.dinov2 import Dinov2
from pll_jax.reading.formats.images import image_digest, read_image

# The preprocessing that DINOv2 was published with.
_SIDE, _SIDE_BEFORE_CROP = 224, 256
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_STD = np.array([0.229, 0.224, 0.225], np.float32)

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

    def encode(self, rows: Sequence[int], folder: Path) -> Iterator[tuple[list[int], np.ndarray]]:
        """Some of the rows at a time, with their features."""
        network = read_network(folder)
        params = read_params(folder, network)
        batches = [list(rows[at : at + _BATCH_SIZE]) for at in range(0, len(rows), _BATCH_SIZE)]
        with ThreadPoolExecutor(_DECODING_THREADS) as pool:
            decoding = pool.map(self._square, batches[0])
            for batch, next_batch in zip(batches, [*batches[1:], []], strict=True):
                pixels = np.zeros((_BATCH_SIZE, _SIDE, _SIDE, 3), np.uint8)
                pixels[: len(batch)] = list(decoding)
                decoding = pool.map(self._square, next_batch)
                yield batch, np.asarray(_features(network, params, pixels))[: len(batch)]

    def _square(self, row: int) -> np.ndarray:
        if self._are_files:
            return to_square(read_image(self._items[row], "RGB", _SIDE_BEFORE_CROP, self._white))
        return to_square(Image.fromarray(self._pixels(row)).convert("RGB"))

    def _pixels(self, row: int) -> np.ndarray:
        pixels = self._items[row]
        if pixels.dtype != np.uint8:
            pixels = np.round(pixels.clip(0, 1) * 255).astype(np.uint8)
        return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


def to_square(image: Image.Image) -> np.ndarray:
    """uint8 ``[224, 224, 3]``: the centre of a photo, or the whole of a smaller image."""
    if max(image.size) <= _SIDE:
        return np.asarray(image.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))
    short = min(image.size)
    # Enlarged whole, a thin strip could fill the memory.
    image = _centre(image, *(min(side, _MOST_ASPECT * short) for side in image.size))
    width, height = (_SIDE_BEFORE_CROP * side // short for side in image.size)
    resized = image.resize((width, height), Image.Resampling.BICUBIC)
    return np.asarray(_centre(resized, _SIDE, _SIDE))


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


@functools.partial(jax.jit, static_argnums=0)
@jax.default_matmul_precision("highest")  # So that a GPU gives the features that a CPU does.
def _features(network: Dinov2, params: Any, pixels: Array) -> Array:
    images = (pixels.astype(jnp.float32) / 255 - _MEAN) / _STD
    tokens: Any = network.apply({"params": params}, images)
    return jnp.concatenate([tokens[:, 0], tokens[:, 1:].mean(axis=1)], axis=-1)
