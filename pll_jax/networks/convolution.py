"""A convolution that is fast on every platform.

Inside `lax.scan`, XLA's own is over ten times slower on a CPU. There the patches are copied into a
matrix and multiplied with the kernel. GPUs and TPUs get the native operation.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def convolve(
    images: Array, kernel: Array, strides: Sequence[int], padding: Any, **options: Any
) -> Array:
    """`lax.conv_general_dilated` as `flax.linen.Conv` calls it, without dilation or groups."""

    def on_cpu(images: Array, kernel: Array) -> Array:
        return _as_product(jnp.pad(images, ((0, 0), *padding, (0, 0))), kernel, strides)

    native = functools.partial(
        lax.conv_general_dilated, window_strides=strides, padding=padding, **options
    )
    return lax.platform_dependent(images, kernel, cpu=on_cpu, default=native)


def _as_product(images: Array, kernel: Array, strides: Sequence[int]) -> Array:
    rows, height, width, channels = shape = images.shape
    (tall, wide, _, outputs), (row_step, column_step) = kernel.shape, strides
    tops, lefts = range(0, height - tall + 1, row_step), range(0, width - wide + 1, column_step)

    def forward(images: Array, matrix: Array) -> tuple[Array, tuple[Array, Array]]:
        parts = [
            lax.slice(
                images,
                (0, i, j, 0),
                (rows, i + tops.stop, j + lefts.stop, channels),
                (1, row_step, column_step, 1),
            )
            for i, j in itertools.product(range(tall), range(wide))
        ]
        patches = jnp.concatenate(parts, axis=-1).reshape(-1, len(matrix))
        return patches @ matrix, (patches, matrix)

    def backward(kept: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
        patches, matrix = kept
        # The barrier has the transpose made once, and not again in every tile of the product.
        by_patch = gradient @ lax.optimization_barrier(matrix.T)
        # One scatter is several times faster than the sum of paddings that autodiff would make.
        lines = jnp.arange(rows)[:, None] * height + jnp.array(tops)
        starts = (lines[..., None] * width + jnp.array(lefts))[..., None] + jnp.arange(tall) * width
        by_pixel = lax.scatter_add(
            jnp.zeros((rows * height * width, channels), by_patch.dtype),
            starts.reshape(-1, 1),
            by_patch.reshape(-1, wide, channels),
            lax.ScatterDimensionNumbers((1, 2), (), (0,)),
            mode="promise_in_bounds",
        )
        return by_pixel.reshape(shape), patches.T @ gradient

    product = jax.custom_vjp(lambda images, matrix: forward(images, matrix)[0])
    product.defvjp(forward, backward)
    return product(images, kernel.reshape(-1, outputs)).reshape(rows, len(tops), len(lefts), -1)
