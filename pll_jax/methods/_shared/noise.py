"""Random perturbations for train steps."""

import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from pll_jax._base.cpu_tricks import random_bytes
from pll_jax.losses import evidence_posterior
from pll_jax.networks.mlp import Perturbation
from pll_jax.training.protocol import Context, PRNGKey

UNIFORM_TO_UNIT_VARIANCE = 3**0.5


def layer_dropout(key: PRNGKey, context: Context) -> Perturbation:
    """For an `MLP`: dropout at the traced rates `input_dropout` and `hidden_dropout`."""

    def drop(layer: int, inputs: Array) -> Array:
        levels = context.draw(random_bytes, jax.random.fold_in(key, layer), inputs.shape)
        return _drop(inputs, levels, _rate(layer, context))

    return drop


def input_noise_and_dropout(
    key: PRNGKey, rows: int, widths: Sequence[int], context: Context
) -> Perturbation:
    """`layer_dropout` after `input_noise`, for layers with inputs of these widths.

    All noise is cut from one draw, whose parts are made only if their rates are above 0.
    """
    config, shape = context.config, (rows, widths[0] + sum(widths))

    def part(start: int, stop: int, rate: Array) -> Array:
        sampler = functools.partial(random_bytes, columns=slice(start, stop))
        return jax.lax.cond(
            rate > 0,
            lambda: context.draw(sampler, key, shape),
            lambda: jnp.zeros((rows, stop - start), jnp.uint8),
        )

    inputs, ends = 2 * widths[0], list(itertools.accumulate(widths[1:-1]))
    jitter, first = jnp.split(part(0, inputs, config.input_noise + config.input_dropout), 2, 1)
    by_layer = [first, *jnp.split(part(inputs, shape[1], config.hidden_dropout), ends, 1)]
    noise = config.input_noise * UNIFORM_TO_UNIT_VARIANCE * _centered(jitter)

    def perturb(layer: int, inputs: Array) -> Array:
        return _drop(inputs if layer else inputs + noise, by_layer[layer], _rate(layer, context))

    return perturb


def draw_gaussian(key: PRNGKey, mean: Array, log_var: Array, context: Context) -> Array:
    return mean + jnp.exp(log_var / 2) * context.draw(jax.random.normal, key, mean.shape)


def uniform_noise(key: PRNGKey, shape: tuple[int, ...], context: Context) -> Array:
    """``[rows, width]`` values, spread evenly over 256 levels in (-1, 1)."""
    return _centered(context.draw(random_bytes, key, shape))


def draw_label(key: PRNGKey, logits: Array, evidence: Array, context: Context) -> Array:
    """A one-hot draw from the posterior, with the Gumbel-softmax gradient."""
    gumbel = context.draw(jax.random.gumbel, key, logits.shape)
    soft = evidence_posterior(logits + gumbel, evidence)
    hard = jax.nn.one_hot(jnp.argmax(soft, axis=-1), logits.shape[-1])
    return hard + (soft - jax.lax.stop_gradient(soft))


def _rate(layer: int, context: Context) -> Array:
    return context.config.hidden_dropout if layer else context.config.input_dropout


def _drop(x: Array, levels: Array, rate: Array) -> Array:
    """Inverted dropout, with the rate rounded down to a multiple of 1/256."""
    threshold = jnp.floor(rate * 256)
    return jnp.where(levels >= threshold, x * (256 / (256 - threshold)), 0.0)


def _centered(levels: Array) -> Array:
    return (levels.astype(jnp.float32) - 127.5) / 128
