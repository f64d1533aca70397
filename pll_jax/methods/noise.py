"""Random perturbations for train steps."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array

from pll_jax.losses import candidate_posterior
from pll_jax.training.protocol import Context, PRNGKey


def dropout(key: PRNGKey, x: Array, rate: Array, context: Context) -> Array:
    """Inverted dropout on ``[rows, width]``, with the rate rounded down to a multiple of 1/256.

    Random bits are costly on a CPU, so each 32-bit word decides four units.
    """
    rows, width = x.shape
    sampler = functools.partial(jax.random.bits, dtype=jnp.uint32)
    words = context.draw(sampler, key, (rows, math.ceil(width / 4)))
    levels = jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(rows, -1)[:, :width]
    threshold = jnp.floor(rate * 256)
    return jnp.where(levels >= threshold, x * (256 / (256 - threshold)), 0.0)


def draw_label(key: PRNGKey, logits: Array, candidates: Array, context: Context) -> Array:
    """A one-hot draw from the softmax over the candidates, with the Gumbel-softmax gradient."""
    gumbel = context.draw(jax.random.gumbel, key, logits.shape)
    soft = candidate_posterior(logits + gumbel, candidates)
    hard = jax.nn.one_hot(jnp.argmax(soft, axis=-1), logits.shape[-1])
    return hard + (soft - jax.lax.stop_gradient(soft))
