"""Methods' and encoders' networks, in Flax Linen. Stored models refer to their layers' names."""

from pll_jax._base.versions import require_compatible_flax
from pll_jax.networks.backbones import ConvNet, NormalizedMLP, ResNet
from pll_jax.networks.bert import Bert
from pll_jax.networks.causal_vae import CausalVAE
from pll_jax.networks.content_style_vae import ContentStyleVAE
from pll_jax.networks.dinov2 import Dinov2
from pll_jax.networks.label_gan import Critics, Generators
from pll_jax.networks.mixture_vae import MixtureVAE
from pll_jax.networks.mlp import MLP
from pll_jax.networks.own import Pretrained

__all__ = [
    "MLP",
    "Bert",
    "CausalVAE",
    "ContentStyleVAE",
    "ConvNet",
    "Critics",
    "Dinov2",
    "Generators",
    "MixtureVAE",
    "NormalizedMLP",
    "Pretrained",
    "ResNet",
]

require_compatible_flax()  # Every built-in use of a Flax module imports this package first.
