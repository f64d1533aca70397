"""The exponent of `losses.set_loss`, from the sizes of the candidate sets."""

import jax.numpy as jnp
from jax import Array


def set_exponent(shares: Array, typical_gap: Array | float) -> Array:
    """The exponent at which ``log p = -typical_gap`` gives the data's rate of wrong candidates.

    `shares` says in what share of the rows each class is a candidate.
    """
    rate = (shares.sum() - 1) / max(len(shares) - 1, 1)
    return -jnp.log(jnp.clip(rate, 1e-3, 0.999)) / typical_gap
