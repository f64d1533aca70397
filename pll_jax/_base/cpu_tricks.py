"""Operations that XLA runs slowly on a CPU. Each has a version for the CPU, and a plain one.

The compiler picks by platform, so a GPU or a TPU gets the plain version. `eigh` is the one
that is slow on those.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# Makes ``sampler(key, shape)`` for the rows at hand, as `Context.draw` does.
Draw = Callable[[Callable[..., Array], Array, tuple[int, ...]], Array]

# From a shape this large on, Marsaglia and Tsang accept over 99.6% of their proposals.
_GAMMA_BOOST = 8
# Each place in a kernel adds to the compiled program, and each value of a patch to the memory.
_MOST_PLACES, _MOST_PATCH_VALUES = 49, 2**24
_THREEFRY_ROTATIONS, _THREEFRY_PARITY = ((17, 29, 16, 24), (13, 15, 26, 6)), 0x1BD11BDA


def eigh(matrix: Array) -> tuple[Array, Array]:
    """`jnp.linalg.eigh`. An accelerator leaves it to the host: a TPU compiles it very slowly."""
    if jax.default_backend() == "cpu":
        return jnp.linalg.eigh(matrix)
    return _on_host(np.linalg.eigh, matrix, matrix.shape[:1], matrix.shape)


def right_singular_vectors(matrix: Array) -> Array:
    """As rows. An accelerator leaves them to the host, like `eigh`."""
    if jax.default_backend() == "cpu":
        return jnp.linalg.svd(matrix, full_matrices=False)[2]
    shape = (min(matrix.shape), matrix.shape[1])
    return _on_host(lambda x: np.linalg.svd(x, full_matrices=False)[2:], matrix, shape)[0]


def _on_host(function: Callable[..., Any], matrix: Array, *shapes: tuple[int, ...]) -> Any:
    results = tuple(jax.ShapeDtypeStruct(shape, matrix.dtype) for shape in shapes)
    return jax.pure_callback(
        lambda x: tuple(function(np.asarray(x))), results, matrix, vmap_method="sequential"
    )


def hashes_positions() -> bool:
    """Whether a random word depends on the key and its position alone, as it does by default."""
    settings = jax.config.values
    is_threefry = settings["jax_default_prng_impl"] == "threefry2x32"
    return is_threefry and settings.get("jax_threefry_partitionable", True)


def random_bytes(key: Array, shape: tuple[int, ...], columns: slice = slice(None)) -> Array:
    """uint8, ``[rows, width]``, or just some `columns` of that draw."""
    return _by_platform(_bytes_from_words, _plain_bytes, key, shape=shape, columns=columns)


def _plain_bytes(key: Array, *, shape: tuple[int, ...], columns: slice) -> Array:
    return jax.random.bits(key, shape, jnp.uint8)[:, columns]


def _bytes_from_words(key: Array, *, shape: tuple[int, ...], columns: slice) -> Array:
    """Random bits are costly on a CPU, so each 32-bit word serves four values, and only the words
    of the `columns` are made. They are those of `jax.random.bits`."""
    (rows, width), (start, stop, _) = shape, columns.indices(shape[1])
    whole, needed = (rows, math.ceil(width / 4)), slice(start // 4, math.ceil(stop / 4))
    if hashes_positions():
        # Outside a loop, XLA would hash a word again for each of its uses.
        halves = 2, math.ceil(rows / 2), whole[1]
        positions = jnp.arange(math.prod(halves), dtype=jnp.uint32).reshape(halves)[..., needed]
        words = lax.map(functools.partial(_threefry, key), positions)
        words = jnp.concatenate(words)[:rows]
    else:
        words = jax.random.bits(key, whole, jnp.uint32)[:, needed]
    drawn = lax.bitcast_convert_type(words, jnp.uint8).reshape(rows, -1)
    return drawn[:, start % 4 :][:, : stop - start]


def _threefry(key: Array, positions: Array) -> Array:
    """The words of Threefry-2x32, in one pass. On a CPU, JAX's own makes ten over the memory."""
    first, second = jax.random.key_data(key)[:2]
    keys = first, second, first ^ second ^ _THREEFRY_PARITY
    high, low = first, positions + second
    for group in range(1, 6):
        for bits in _THREEFRY_ROTATIONS[group % 2]:
            high += low
            low = high ^ (low << bits | low >> 32 - bits)
        high, low = high + keys[group % 3], low + keys[(group + 1) % 3] + group
    return high ^ low


def log_gamma(key: Array, concentration: Array, draw: Draw) -> Array:
    """The logs of reparameterised Gamma draws, ``[rows, C]``. Their softmax is a Dirichlet draw."""
    return _by_platform(_log_gamma_without_loop, _plain_log_gamma, key, concentration, draw=draw)


def _plain_log_gamma(key: Array, concentration: Array, *, draw: Draw) -> Array:
    keys = draw(jax.random.split, key, concentration.shape[:1])
    return jax.vmap(jax.random.loggamma)(keys, concentration)


def _log_gamma_without_loop(key: Array, concentration: Array, *, draw: Draw) -> Array:
    """`jax.random.loggamma` loops over single elements on a CPU.

    This takes Marsaglia and Tsang's proposal at a raised shape, where it is nearly exact, and
    lowers the shape again with ``Gamma(a) = Gamma(a + 1) U^(1/a)``.
    """
    normal_key, exponential_key = jax.random.split(key)
    normal = draw(jax.random.normal, normal_key, concentration.shape)
    minus_log_u = draw(
        jax.random.exponential, exponential_key, (*concentration.shape, _GAMMA_BOOST)
    )
    scale = concentration + _GAMMA_BOOST - 1 / 3
    raised = jnp.log(scale) + 3 * jnp.log1p(normal / jnp.sqrt(9 * scale))
    shapes = concentration[..., None] + jnp.arange(_GAMMA_BOOST)
    return raised - jnp.sum(minus_log_u / shapes, axis=-1)


def pick_pixels(images: Array, ys: Array, xs: Array) -> Array:
    """``images[n, ys[n, i], xs[n, j]]``, and 0 where that lies outside the image."""
    return _by_platform(_pick_by_products, _plain_pick, images, ys, xs)


def _plain_pick(images: Array, ys: Array, xs: Array) -> Array:
    def pick(image: Array, positions: Array, axis: int) -> Array:
        outside = image.shape[axis]  # A negative position would count from the end.
        return image.take(jnp.where(positions < 0, outside, positions), axis, fill_value=0)

    return jax.vmap(lambda image, ys, xs: pick(pick(image, ys, 0), xs, 1))(images, ys, xs)


def _pick_by_products(images: Array, ys: Array, xs: Array) -> Array:
    by_row = ys[..., None] == jnp.arange(images.shape[1])
    by_column = xs[..., None] == jnp.arange(images.shape[2])
    return jnp.einsum("nyi,nij...,nxj->nyx...", by_row, images, by_column, precision="highest")


def convolve(
    images: Array, kernel: Array, strides: Sequence[int], padding: Any, **options: Any
) -> Array:
    """`lax.conv_general_dilated`, as `flax.linen.Conv` calls it.

    Inside `lax.scan`, XLA's own is over ten times slower on a CPU. There the patches are copied
    into a matrix and multiplied with the kernel, unless the layer has dilation or groups, or is
    very large.
    """
    plain: Callable[..., Array] = functools.partial(
        lax.conv_general_dilated, window_strides=strides, padding=padding, **options
    )
    factors = {*options["lhs_dilation"], *options["rhs_dilation"], options["feature_group_count"]}
    result = jax.eval_shape(plain, images, kernel).shape
    patch_values = math.prod(result[1:-1]) * math.prod(kernel.shape[:-1])  # Of one image.
    is_small = math.prod(kernel.shape[:-2]) <= _MOST_PLACES and patch_values <= _MOST_PATCH_VALUES
    if images.ndim not in (3, 4) or factors != {1} or not is_small or 0 in result + images.shape:
        return plain(images, kernel)
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(images.shape[1:-1], kernel.shape[:-2], strides, padding)

    def on_cpu(images: Array, kernel: Array) -> Array:
        rows, *sides, channels = images.shape
        sources = _patch_sources(sides, kernel.shape[:-2], strides, padding).ravel()
        matrix = kernel.reshape(-1, kernel.shape[-1])

        def multiply(pixels: Array) -> Array:
            return _patches(pixels, sources).reshape(-1, len(matrix)) @ matrix

        most = min(_MOST_PATCH_VALUES // patch_values, rows)
        size = max(size for size in range(1, most + 1) if rows % size == 0)
        parts = images.reshape(rows // size, size, -1, channels)
        if size == rows:
            return multiply(parts[0]).reshape(result)
        # The gradient makes each part's patches anew, so they never all lie in memory.
        return lax.map(jax.checkpoint(multiply, prevent_cse=False), parts).reshape(result)

    return _by_platform(on_cpu, plain, images, kernel)


def _patch_sources(
    sides: Sequence[int], window: Sequence[int], strides: Sequence[int], padding: Any
) -> np.ndarray:
    """The number of the pixel at each place of each patch, and -1 in the padding."""
    numbers = np.arange(math.prod(sides), dtype=np.int32).reshape(sides)
    padded = np.pad(numbers, np.maximum(padding, 0), constant_values=-1)
    cropped = padded[tuple(slice(max(-low, 0), min(high, 0) or None) for low, high in padding)]
    patches = np.lib.stride_tricks.sliding_window_view(cropped, tuple(window))
    return patches[tuple(slice(None, None, stride) for stride in strides)]


def _patches(pixels: Array, sources: np.ndarray) -> Array:
    """`_take`, with a gradient in which each pixel collects from its places.

    Autodiff would scatter, which is much slower. It finds the collecting as the transpose of this
    tangent, and unlike with a `custom_vjp`, forward mode works too.
    """
    table = _places_of(sources, pixels.shape[1])

    def collect(patches: Array) -> Array:
        return functools.reduce(jnp.add, (_take(patches, places) for places in table))

    take = jax.custom_jvp(functools.partial(_take, positions=sources))
    take.defjvps(lambda tangent, patches, _: jax.linear_transpose(collect, patches)(tangent)[0])
    return take(pixels)


def _places_of(sources: np.ndarray, size: int) -> np.ndarray:
    """Column i lists the places where `sources` is i, and is filled up with -1."""
    places = np.argsort(sources, kind="stable")[np.sum(sources < 0) :]
    pixels = sources[places]
    ranks = np.arange(len(places)) - np.searchsorted(pixels, pixels)
    table = np.full((ranks.max(initial=0) + 1, size), -1, np.int32)
    table[ranks, pixels] = places
    return table


def _take(array: Array, positions: np.ndarray) -> Array:
    """``array[:, positions]``, and 0 where a position is -1."""
    rows, size, channels = array.shape
    # A gather along the first axis needs no transposes.
    flat = (jnp.arange(rows)[:, None] * size + np.maximum(positions, 0)).ravel()
    taken = array.reshape(-1, channels).at[flat].get(mode="promise_in_bounds")
    return jnp.where(jnp.tile(positions >= 0, rows)[:, None], taken, 0).reshape(rows, -1, channels)


def _by_platform(
    on_cpu: Callable[..., Array], plain: Callable[..., Array], *arrays: Array, **static: Any
) -> Array:
    on_cpu, plain = (functools.partial(version, **static) for version in (on_cpu, plain))
    return lax.platform_dependent(*arrays, cpu=on_cpu, default=plain)
