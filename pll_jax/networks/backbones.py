"""Feature extractors, which stand between a method's input and its dense layers."""

import flax.linen as nn
from jax import Array

from pll_jax.networks.convolution import convolve
from pll_jax.networks.mlp import flatten


class NormalizedMLP(nn.Module):
    """Dense layers without bias, each with batch norm and ReLU, as in PRODEN's own network."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Array, *, train: bool) -> Array:
        x = flatten(x)
        for layer, width in enumerate(self.widths):
            x = _activate(nn.Dense(width, use_bias=False, name=f"dense_{layer}")(x), layer, train)
        return x


class ConvNet(nn.Module):
    """3 x 3 convolutions, each with batch norm and ReLU. Strides shrink the image, not pooling."""

    widths: tuple[int, ...]
    strides: tuple[int, ...]

    @nn.compact
    def __call__(self, images: Array, *, train: bool) -> Array:
        x = images if images.ndim == 4 else images[..., None]
        for layer, (width, stride) in enumerate(zip(self.widths, self.strides, strict=True)):
            convolution = nn.Conv(
                width,
                (3, 3),
                strides=stride,
                padding=1,
                use_bias=False,
                conv_general_dilated=convolve,
                name=f"conv_{layer}",
            )
            x = _activate(convolution(x), layer, train)
        return x


def _activate(x: Array, layer: int, train: bool) -> Array:
    norm = nn.BatchNorm(use_running_average=not train, momentum=0.9, name=f"norm_{layer}")
    return nn.relu(norm(x.reshape(-1, x.shape[-1]))).reshape(x.shape)
