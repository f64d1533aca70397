"""Random perturbations for train steps."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array

from pll_jax.losses import candidate_posterior
from pll_jax.training.protocol import Context, PRNGKey


def dropout(key: PRNGKey, x: Array, rate: Array, context: Context) -> Array:
    """Inverted dropout on ``[rows, width]``, with the rate rounded down to a multiple of 1/256."""
    threshold = jnp.floor(rate * 256)
    is_kept = _random_bytes(key, x.shape, context) >= threshold
    return jnp.where(is_kept, x * (256 / (256 - threshold)), 0.0)


def uniform_noise(key: PRNGKey, shape: tuple[int, ...], context: Context) -> Array:
    """``[rows, width]`` values, spread evenly over 256 levels in (-1, 1)."""
    return (_random_bytes(key, shape, context).astype(jnp.float32) - 127.5) / 128


def draw_label(key: PRNGKey, logits: Array, candidates: Array, context: Context) -> Array:
    """A one-hot draw from the softmax over the candidates, with the Gumbel-softmax gradient."""
    gumbel = context.draw(jax.random.gumbel, key, logits.shape)
    soft = candidate_posterior(logits + gumbel, candidates)
    hard = jax.nn.one_hot(jnp.argmax(soft, axis=-1), logits.shape[-1])
    return hard + (soft - jax.lax.stop_gradient(soft))


def _random_bytes(key: PRNGKey, shape: tuple[int, ...], context: Context) -> Array:
    """Random bits are costly on a CPU, so each 32-bit word serves four values."""
    rows, width = shape
    sampler = functools.partial(jax.random.bits, dtype=jnp.uint32)
    words = context.draw(sampler, key, (rows, math.ceil(width / 4)))
    return jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(rows, -1)[:, :width]
