"""Each trick for the CPU against the plain version that accelerators get."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from pll_jax._base import cpu_tricks


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 7, 6, 3), {"kernel_size": (3, 3), "strides": 2, "padding": 1}),
        ((3, 4, 5, 1), {"kernel_size": (2, 3), "padding": "VALID"}),
        ((1, 1, 8, 2), {"kernel_size": (3, 3), "strides": 3}),
        ((2, 6, 5, 2), {"kernel_size": (3, 2), "padding": ((-1, 2), (0, -1))}),
        ((2, 5, 5, 2), {"kernel_size": (1, 1), "strides": 2}),
        ((2, 2, 2, 1), {"kernel_size": (3, 3), "padding": "VALID"}),
        ((2, 60, 1), {"kernel_size": 51}),
        ((6, 8, 8, 2), {"kernel_size": (3, 3)}),  # In three parts.
        ((2, 9, 2), {"kernel_size": 3, "strides": 2, "padding": "CAUSAL"}),
        ((2, 6, 6, 2), {"kernel_size": (3, 3), "kernel_dilation": 2}),
        ((2, 4, 4, 2), {"kernel_size": (3, 3), "feature_group_count": 2}),
    ],
    ids=str,
)
def test_a_convolution_has_the_native_values_and_gradients(shape, options, monkeypatch):
    monkeypatch.setattr(cpu_tricks, "_MOST_PATCH_VALUES", 2500)
    images = np.random.default_rng(0).normal(size=shape).astype("f4")

    def results(**trick):
        layer = nn.Conv(4, **options, **trick)
        inputs = layer.init(jax.random.key(0), images), jnp.asarray(images)
        output, pull_back = jax.vjp(layer.apply, *inputs)
        return output, *pull_back(jnp.sin(output)), jax.jvp(layer.apply, inputs, inputs)

    both = jax.jit(lambda: (results(conv_general_dilated=cpu_tricks.convolve), results()))()
    jax.tree.map(lambda own, native: np.testing.assert_allclose(own, native, atol=1e-4), *both)


def test_a_large_convolution_needs_far_less_memory_than_its_patches():
    layer = nn.Conv(16, (7, 7), conv_general_dilated=cpu_tricks.convolve)
    images = jax.ShapeDtypeStruct((256, 64, 64, 16), np.float32)
    params = jax.eval_shape(layer.init, jax.random.key(0), images)
    gradient = jax.jit(jax.grad(lambda params, x: jnp.sin(layer.apply(params, x)).sum()))
    memory = gradient.lower(params, images).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 49 * 4 * images.size / 5


@pytest.mark.parametrize("pick", [cpu_tricks._pick_by_products, cpu_tricks._plain_pick])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_pixels_outside_the_image_are_black(pick, channels):
    rng = np.random.default_rng(0)
    images = rng.random((3, 4, 5, *channels), np.float32)
    ys, xs = rng.integers(-2, 6, (3, 4)), rng.integers(-2, 7, (3, 5))
    padded = np.pad(images, [(0, 0), (2, 2), (2, 2), *[(0, 0)] * len(channels)])
    expected = [image[y + 2][:, x + 2] for image, y, x in zip(padded, ys, xs, strict=True)]
    np.testing.assert_array_equal(jax.jit(pick)(images, ys, xs), expected)


@pytest.mark.parametrize("sampler", [cpu_tricks._bytes_from_words, cpu_tricks._plain_bytes])
def test_random_bytes_are_even_and_independent(sampler):
    drawn = np.array(sampler(jax.random.key(0), shape=(20_000, 5), columns=slice(None)))
    assert (drawn.dtype, drawn.shape) == (np.uint8, (20_000, 5))
    assert stats.chisquare(np.bincount(drawn.ravel(), minlength=256)).pvalue > 0.001
    np.testing.assert_allclose(np.corrcoef(drawn.T), np.eye(5), atol=0.03)


@pytest.mark.parametrize(
    "columns", [slice(None), slice(3), slice(6, 13), slice(13, 13), slice(4, 4)], ids=str
)
def test_the_bytes_of_some_columns_are_those_of_jaxs_words(columns):
    words = np.array(jax.random.bits(jax.random.key(1), (3, 4), np.uint32))
    drawn = cpu_tricks._bytes_from_words(jax.random.key(1), shape=(3, 13), columns=columns)
    np.testing.assert_array_equal(drawn, words.view(np.uint8)[:, :13][:, columns])


@pytest.mark.parametrize(
    "sampler", [cpu_tricks._log_gamma_without_loop, cpu_tricks._plain_log_gamma]
)
def test_gamma_draws_have_the_right_law_and_gradient(sampler):
    shapes = np.array([0.02, 0.3, 1.0], np.float32)

    def share_of_second(shapes):
        rows = jnp.tile(shapes, (30_000, 1))
        logs = sampler(jax.random.key(0), rows, draw=lambda sample, *where: sample(*where))
        return jax.nn.softmax(logs)[:, 1].mean(), logs

    (share, logs), gradient = jax.jit(jax.value_and_grad(share_of_second, has_aux=True))(shapes)
    for own, shape in zip(np.array(logs, float).T, shapes, strict=True):
        assert stats.kstest(own, stats.loggamma(shape).cdf).statistic < 0.012
    # The mean of a Dirichlet is shapes / sum(shapes), and so is known with its gradient.
    assert share == pytest.approx(0.3 / 1.32, abs=0.005)
    assert gradient[1:] == pytest.approx(np.array([1.02, -0.3]) / 1.32**2, rel=0.05)


def test_an_accelerator_gets_the_same_factors_from_the_host(monkeypatch):
    x = np.random.default_rng(0).normal(size=(7, 4)).astype("f4")

    def factors(x):
        return *cpu_tricks.eigh(x.T @ x), cpu_tricks.right_singular_vectors(x)

    expected = factors(x)
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert str(jax.make_jaxpr(factors)(x)).count("pure_callback") == 2
    for found, plain in zip(jax.jit(factors)(x), expected, strict=True):
        np.testing.assert_allclose(np.abs(found), np.abs(plain), atol=1e-4)
