"""The five networks of CausalPLL (Figure 1 of the paper)."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from pll_jax.networks.mlp import MLP, Perturbation, join, split_gaussian


class CausalVAE(nn.Module):
    """Features x are flat, and labels y one-hot. Encoder I reads what the backbone extracts."""

    num_features: int
    num_classes: int
    z1_size: int
    z2_size: int
    encoder_1_hidden: tuple[int, ...]
    encoder_2_hidden: tuple[int, ...]
    classifier_hidden: tuple[int, ...]
    decoder_hidden: tuple[int, ...]
    transition_hidden: tuple[int, ...]
    z2_decoder_hidden: tuple[int, ...] | None = None  # The paper has no such network.

    def setup(self) -> None:
        self.encoder_1 = MLP(self.encoder_1_hidden, 2 * self.z2_size)
        self.encoder_2 = MLP(self.encoder_2_hidden, 2 * self.z1_size)
        self.classifier = MLP(self.classifier_hidden, self.num_classes)
        self.decoder = MLP(self.decoder_hidden, self.num_features)
        self.transition = MLP(self.transition_hidden, self.num_classes)
        if self.z2_decoder_hidden is not None:
            self.z2_decoder = MLP(self.z2_decoder_hidden, self.num_features)

    def __call__(self, x: Array, extracted: Array) -> tuple[Array, Array]:
        """Runs every network once, along the means, which is all that `init` needs."""
        z2, _ = self.infer_z2(extracted)
        y = jnp.zeros_like(self.classify(z2))
        z1, _ = self.infer_z1(z2, y)
        if self.z2_decoder_hidden is not None:
            self.decode_z2(z2)
        return self.decode(z1, y), self.predict_candidates(x, y)

    def infer_z2(self, x: Array, perturb: Perturbation = lambda _, x: x) -> tuple[Array, Array]:
        """Encoder I: the mean and log-variance of q(z2 | x)."""
        return split_gaussian(self.encoder_1(x, perturb))

    def infer_z1(self, z2: Array, y: Array) -> tuple[Array, Array]:
        """Encoder II: the mean and log-variance of q(z1 | z2, y)."""
        return split_gaussian(self.encoder_2(join(z2, y)))

    def classify(self, z2: Array) -> Array:
        """The logits of q(y | z2)."""
        return self.classifier(z2)

    def decode(self, z1: Array, y: Array) -> Array:
        """p(x | z1, y): logits of pixels, or means of real-valued features."""
        return self.decoder(join(z1, y))

    def predict_candidates(self, x: Array, y: Array) -> Array:
        """The label-transition network: the logits of p(s | x, y)."""
        return self.transition(join(x, y))

    def decode_z2(self, z2: Array) -> Array:
        """The outputs for p(x | z2), from a second decoder."""
        return self.z2_decoder(z2)
