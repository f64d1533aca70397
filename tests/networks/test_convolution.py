import flax.linen as nn
import jax
import numpy as np
import pytest

from pll_jax.networks.convolution import convolve


@pytest.mark.parametrize(
    ("shape", "stride"), [((2, 7, 6, 3), 2), ((3, 4, 5, 1), 1), ((1, 1, 8, 2), 3)]
)
def test_values_and_gradients_equal_those_of_the_native_convolution(shape, stride):
    rng = np.random.default_rng(0)
    images, kernel = (rng.normal(size=s).astype("f4") for s in (shape, (3, 3, shape[-1], 4)))

    def results(**options):
        layer = nn.Conv(4, (3, 3), strides=stride, padding=1, use_bias=False, **options)
        output, pull_back = jax.vjp(
            lambda x, w: layer.apply({"params": {"kernel": w}}, x), images, kernel
        )
        return output, *pull_back(jax.numpy.sin(output))

    ours, native = jax.jit(lambda: (results(conv_general_dilated=convolve), results()))()
    for own, expected in zip(ours, native, strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-4)
