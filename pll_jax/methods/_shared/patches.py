"""Describes images by their small patches, with filters that are learned without labels.

It follows Coates and Ng (2012): patches are normalised and whitened, K-means finds the filters, and
their responses are pooled over a grid.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pll_jax._base.cpu_tricks import eigh
from pll_jax.training.protocol import PRNGKey

_LONGEST_SIDE = 32  # Larger images are shrunk: the cost grows with the side's fourth power.
_LEAST_VARIANCE = 5e-5  # Fainter patches, a grey level or two, are not raised to full contrast.
_WHITENING_FLOOR = 0.1  # As a share of the mean eigenvalue.
_POOLING_WIDTH = 0.4  # The deviation of a cell's Gaussian window, in cells.
_SAMPLED_IMAGES, _SAMPLED_PATCHES, _ROUNDS = 500, 40_000, 6


@functools.partial(jax.jit, static_argnames=("count", "side"))
def learn_filters(key: PRNGKey, images: Array, count: int, side: int | None = None) -> Array:
    """``[patch values, count]``, from the first images. Responses to them have unit mean square."""
    by_image = jax.vmap(lambda image: normalized_patches(image, side))(images[:_SAMPLED_IMAGES])
    patches = jnp.concatenate(by_image)
    # Drawn by their contrast, so that a blank background gets no filter.
    chances = jnp.mean(patches**2, axis=1) + 1e-12
    patches = jax.random.choice(key, patches, (max(_SAMPLED_PATCHES, count),), p=chances)
    values, vectors = eigh(patches.T @ patches / len(patches))
    whiten = vectors * jax.lax.rsqrt(values + _WHITENING_FLOOR * values.mean() + 1e-12)
    white = patches @ whiten

    def move_centroids(_: Array, centroids: Array) -> Array:
        """A round of spherical K-means, in which a patch and its negative are alike."""
        responses = white @ centroids.T
        nearest = jax.nn.one_hot(jnp.argmax(jnp.abs(responses), axis=1), count)
        return unit_rows(centroids + (nearest * responses).T @ white)

    filters = whiten @ jax.lax.fori_loop(0, _ROUNDS, move_centroids, unit_rows(white[:count])).T
    return filters * jax.lax.rsqrt(jnp.mean((patches @ filters) ** 2, axis=0) + 1e-12)


def describe(images: Array, filters: Array, cells: int, side: int | None = None) -> Array:
    """For each cell and filter, the roots of the pooled positive and negative responses."""
    windows = np.kron(*(_windows(pixels, cells) for pixels in _shrunk(images.shape[1:3])))
    signed = jnp.concatenate([filters, -filters], axis=1)

    def describe_one(image: Array) -> Array:
        return jnp.sqrt(windows @ jax.nn.relu(normalized_patches(image, side) @ signed)).ravel()

    return jax.lax.map(describe_one, images)  # One image's responses stay in the CPU's cache.


def normalized_patches(image: Array, side: int | None = None) -> Array:
    """The patch around each pixel, without its brightness and contrast: ``[pixels, values]``."""
    height, width = _shrunk(image.shape[:2])
    image = jnp.atleast_3d(image)
    image = jax.image.resize(image, (height, width, image.shape[2]), "linear")
    side = side or max(min(height, width) // 4, 3)
    padded = jnp.pad(image, [(side // 2, side // 2)] * 2 + [(0, 0)])
    offsets = itertools.product(range(side), repeat=2)
    patches = jnp.concatenate([padded[i : i + height, j : j + width] for i, j in offsets], axis=2)
    patches = patches.reshape(height * width, -1)
    patches -= patches.mean(axis=1, keepdims=True)
    return patches * jax.lax.rsqrt(jnp.mean(patches**2, axis=1, keepdims=True) + _LEAST_VARIANCE)


def unit_rows(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.sum(x**2, axis=1, keepdims=True) + 1e-12)


def _shrunk(shape: tuple[int, ...]) -> list[int]:
    return [max(round(side * min(_LONGEST_SIDE / max(shape), 1)), 1) for side in shape]


def _windows(pixels: int, cells: int) -> np.ndarray:
    """``[cells, pixels]``: along one axis, the weights with which each cell pools."""
    cells = min(cells, pixels)
    offsets = (np.arange(pixels) + 0.5) * cells / pixels - (np.arange(cells)[:, None] + 0.5)
    weights = np.exp(-0.5 * (offsets / _POOLING_WIDTH) ** 2, dtype=np.float32)
    # Weights that small would be subnormal numbers, which slow a CPU down.
    return np.where(weights > 1e-9, weights / weights.sum(axis=1, keepdims=True), 0)
