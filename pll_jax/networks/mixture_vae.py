"""A VAE whose prior has one diagonal Gaussian for each class."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from pll_jax.networks.mlp import MLP, Perturbation, bound_log_var, split_gaussian

# Adam moves every weight about equally far, and the components must keep up with a whole encoder.
_PRIOR_PACE = 10.0


class MixtureVAE(nn.Module):
    """The encoder and the decoder meet at a code u, and the factors are ``z = A u``.

    Without A, turning the latent axes would take a matched change in both networks, and training
    would stay in whichever rotation it first found. A^-1 is simply the decoder's first layer.
    """

    num_features: int
    num_classes: int
    latent_size: int
    encoder_hidden: tuple[int, ...]
    decoder_hidden: tuple[int, ...]

    def setup(self) -> None:
        size, zeros = self.latent_size, nn.initializers.zeros
        self.encoder = MLP(self.encoder_hidden, 2 * size)
        self.decoder = MLP(self.decoder_hidden, self.num_features)
        self.triangles = self.param("triangles", zeros, (size, size))
        self.class_logits = self.param("class_logits", zeros, (self.num_classes,))
        self.means = self.param("means", zeros, (self.num_classes, size))
        self.log_vars = self.param("log_vars", zeros, (self.num_classes, size))

    def __call__(self, features: Array) -> Array:
        """Runs every network once, which is all that `init` needs."""
        return self.decode(self.infer(features)[0])

    def infer(self, features: Array, perturb: Perturbation = lambda _, x: x) -> tuple[Array, Array]:
        """The mean and log-variance of q(u | x)."""
        return split_gaussian(self.encoder(features, perturb))

    def decode(self, u: Array) -> Array:
        """p(x | u): logits of pixels, or means of real-valued features."""
        return self.decoder(u)

    def unmixing(self) -> Array:
        """A: a product of unit triangles, so it keeps volumes and densities as they are."""
        one = jnp.eye(self.latent_size)
        return (one + jnp.tril(self.triangles, -1)) @ (one + jnp.triu(self.triangles, 1))

    def prior(self) -> tuple[Array, Array, Array]:
        """The log-weight, the means and the log-variances of each class's component."""
        log_weights = jax.nn.log_softmax(self.class_logits)
        return log_weights, _PRIOR_PACE * self.means, bound_log_var(_PRIOR_PACE * self.log_vars)
