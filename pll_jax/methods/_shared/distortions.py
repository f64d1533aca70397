"""RandAugment (Cubuk et al., 2020) as array operations, with magnitudes drawn as in FixMatch.

Every image passes through every operation, in one order. Those that it did not draw have strength
0 and change nothing, so no image needs a branch of its own.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.ndimage import map_coordinates

from pll_jax.training.protocol import Context, PRNGKey

OPERATIONS = (
    *("identity", "autocontrast", "posterize", "solarize"),
    *("brightness", "colour", "contrast", "sharpness"),
    *("rotate", "shear_x", "shear_y", "translate_x", "translate_y"),
)

_MOST_BLEND, _MOST_ANGLE, _MOST_SHEAR, _MOST_TRANSLATION = 0.9, jnp.pi / 6, 0.3, 0.3


def draw_strengths(key: PRNGKey, rows: int, context: Context) -> Array:
    """``[rows, operations]`` in [-1, 1]. Each row draws the config's number of `distortions`."""
    drawn = context.draw(jax.random.uniform, key, (rows, context.config.distortions, 2))
    chosen = jax.nn.one_hot((drawn[..., 0] * len(OPERATIONS)).astype(int), len(OPERATIONS))
    return jnp.sum(chosen * (2 * drawn[..., 1:] - 1), axis=1).clip(-1, 1)


def distort(image: Array, strengths: Array) -> Array:
    by_name = dict(zip(OPERATIONS, strengths, strict=True))
    return _warp(_recolour(jnp.atleast_3d(image), by_name), by_name).reshape(image.shape)


def _recolour(x: Array, strengths: dict[str, Array]) -> Array:
    def away_from(base: Array | float, name: str) -> Array:
        return jnp.clip(x + _MOST_BLEND * strengths[name] * (x - base), 0, 1)

    low, spread = x.min(axis=(0, 1)), jnp.ptp(x, axis=(0, 1))
    x = jnp.where((strengths["autocontrast"] != 0) & (spread > 0), (x - low) / spread.clip(1e-6), x)
    step = 2 ** jnp.ceil(4 * jnp.abs(strengths["posterize"]))  # It drops 1 to 4 of the 8 bits.
    x = jnp.where(step > 1, jnp.round(255 * x) // step * step / 255, x)
    x = jnp.where((strengths["solarize"] != 0) & (x > 1 - jnp.abs(strengths["solarize"])), 1 - x, x)
    x = away_from(0.0, "brightness")
    x = away_from(x.mean(axis=2, keepdims=True), "colour")
    x = away_from(x.mean(), "contrast")
    padded = jnp.pad(x, ((1, 1), (1, 1), (0, 0)), mode="edge")
    columns = padded[:-2] + padded[1:-1] + padded[2:]
    smoothed = (columns[:, :-2] + columns[:, 1:-1] + columns[:, 2:] + 4 * x) / 13
    return away_from(smoothed, "sharpness")


def _warp(x: Array, strengths: dict[str, Array]) -> Array:
    """The five geometric operations make one map, so the image is resampled once."""
    (height, width), angle = x.shape[:2], _MOST_ANGLE * strengths["rotate"]
    middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
    ys, xs = jnp.arange(height)[:, None] - middle_y, jnp.arange(width) - middle_x
    ys, xs = jnp.cos(angle) * ys - jnp.sin(angle) * xs, jnp.sin(angle) * ys + jnp.cos(angle) * xs
    sources = [
        along + middle + _MOST_SHEAR * shear * across + _MOST_TRANSLATION * size * translation
        for along, across, middle, size, shear, translation in (
            (ys, xs, middle_y, height, strengths["shear_y"], strengths["translate_y"]),
            (xs, ys, middle_x, width, strengths["shear_x"], strengths["translate_x"]),
        )
    ]
    return jax.vmap(lambda channel: map_coordinates(channel, sources, order=1), 2, 2)(x)
