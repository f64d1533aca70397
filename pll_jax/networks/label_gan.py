"""The five networks of MGPLL (section 4.3 of the paper)."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from pll_jax.networks.mlp import MLP, join

# Averages a batch statistic over the devices that share the batch.
DeviceMean = Callable[[Array], Array]

# G_n starts out adding few labels: each with probability sigmoid(-2) = 0.12.
_NOISE_OFFSET = -2.0


class BatchNorm(nn.Module):
    """Normalises over the rows, the last axis but one. It is for networks that only train."""

    @nn.compact
    def __call__(self, x: Array, device_mean: DeviceMean) -> Array:
        centered = x - device_mean(jnp.mean(x, axis=-2, keepdims=True))
        variance = device_mean(jnp.mean(jnp.square(centered), axis=-2, keepdims=True))
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        return centered * jax.lax.rsqrt(variance + 1e-5) * scale + bias


class FeatureGenerator(nn.Module):
    """Five layers, with batch norm in the middle three and tanh at the end."""

    width: int
    outputs: int

    @nn.compact
    def __call__(self, x: Array, device_mean: DeviceMean) -> Array:
        x = nn.leaky_relu(nn.Dense(self.width, name="hidden_0")(x))
        for layer in (1, 2, 3):
            x = nn.Dense(self.width, use_bias=False, name=f"hidden_{layer}")(x)
            x = nn.leaky_relu(BatchNorm(name=f"norm_{layer}")(x, device_mean))
        return jnp.tanh(nn.Dense(self.outputs, name="output")(x))


class Generators(nn.Module):
    """G_n, G_x and the predictor F: the minimising side of Eq. 7."""

    num_features: int
    num_classes: int
    predictor_hidden: tuple[int, ...]
    width: int
    conditional: bool

    def setup(self) -> None:
        self.predictor = MLP(self.predictor_hidden, self.num_classes)
        self.noise_generator = MLP((self.width,) * 3, self.num_classes)
        self.feature_generator = FeatureGenerator(self.width, self.num_features)

    def __call__(self, z: Array, epsilon: Array, extracted: Array) -> tuple[Array, ...]:
        """Runs every network once, which is all that `init` needs."""
        generated = self.generate(z, epsilon, lambda x: x)
        return self.noise_logits(z, epsilon), generated, self.predict(extracted)

    def predict(self, x: Array) -> Array:
        """F(x) before the softmax, from what the backbone extracts."""
        return self.predictor(x)

    def noise_logits(self, z: Array, epsilon: Array) -> Array:
        """G_n(z, epsilon), or the unconditional G_n(epsilon), before the sigmoid."""
        inputs = join(z, epsilon) if self.conditional else epsilon
        return self.noise_generator(inputs) + _NOISE_OFFSET

    def generate(self, z: Array, epsilon: Array, device_mean: DeviceMean) -> Array:
        """G_x(z, epsilon), in [-1, 1]."""
        return self.feature_generator(join(z, epsilon), device_mean)


class Critics(nn.Module):
    """D_n and D_x: the maximising side of Eq. 7."""

    width: int

    def setup(self) -> None:
        self.label_critic = MLP((self.width,) * 2, 1)
        self.feature_critic = MLP((self.width,) * 2, 1)

    def __call__(self, candidates: Array, x: Array) -> tuple[Array, Array]:
        return self.label_critic(candidates)[..., 0], self.feature_critic(x)[..., 0]
