"""The reconstruction and KL terms of a variational autoencoder."""

import math

import chex
import jax
import jax.numpy as jnp
from jax import Array

from pll_jax.losses._edges import in_float32

_LOG_2PI = math.log(2 * math.pi)


@in_float32
def bernoulli_reconstruction_loss(logits: Array, targets: Array) -> Array:
    """Binary cross-entropy, summed over the last axis: ``-sum_d t log p + (1 - t) log(1 - p)``.

    This is both BCE(x, x^) and BCE(s, s^) of Eq. 7 in CausalPLL, with ``p = sigmoid(logits)``.

    Args:
        logits: The decoder's output before the sigmoid, ``[..., D]``.
        targets: Flattened pixels in [0, 1], or a candidate mask, ``[..., D]``.

    Returns:
        The loss of each example, ``[...]``.

    Examples:
        >>> print(f"{bernoulli_reconstruction_loss(jnp.zeros(2), jnp.array([1, 0])):.4f}")
        1.3863
    """
    chex.assert_equal_shape([logits, targets])
    return jnp.sum(_softplus(logits) - targets * logits, axis=-1)


@in_float32
def gaussian_reconstruction_loss(
    mean: Array, targets: Array, *, log_var: Array | float = 0.0
) -> Array:
    """``-log N(targets; mean, exp(log_var))``: the reconstruction term for real-valued features.

    Args:
        mean: The decoder's output, ``[..., D]``.
        targets: The features, ``[..., D]``.
        log_var: Log-variance of the observation noise; anything that broadcasts to ``[..., D]``.

    Returns:
        The loss of each example, ``[...]``.

    Examples:
        >>> print(f"{gaussian_reconstruction_loss(jnp.zeros(1), jnp.ones(1)):.4f}")
        1.4189
    """
    chex.assert_equal_shape([mean, targets])
    return -_log_density(targets, mean, log_var)


@in_float32
def gaussian_kl(mean: Array, log_var: Array) -> Array:
    """``KL(N(mean, exp(log_var)) || N(0, I)) = sum_m (mean^2 + var - 1 - log_var) / 2``.

    Args:
        mean: Means of a diagonal Gaussian, ``[..., M]``.
        log_var: Its log-variances, ``[..., M]``.

    Returns:
        The divergence of each example, ``[...]``.

    Examples:
        >>> float(gaussian_kl(jnp.array([1.0, 2.0]), jnp.zeros(2)))
        2.5
    """
    chex.assert_equal_shape([mean, log_var])
    return 0.5 * jnp.sum(jnp.square(mean) + jnp.expm1(log_var) - log_var, axis=-1)


@in_float32
def class_prior_kl(
    mean: Array, log_var: Array, prior_mean: Array, prior_log_var: Array, *, confidences: Array
) -> Array:
    """``sum_c w_c KL(q || p_c)``, where each class c has a diagonal Gaussian prior.

    This is the content's KL in CausalPLL+. It is an upper bound on the KL to the mixture of the
    priors, and equals it for one-hot confidences w.

    Args:
        mean: Means of q, ``[..., M]``.
        log_var: Log-variances of q, ``[..., M]``.
        prior_mean: Means of the classes' priors, ``[C, M]``.
        prior_log_var: Their log-variances, ``[C, M]``.
        confidences: w, ``[..., C]``.

    Returns:
        The divergence of each example, ``[...]``.

    Examples:
        >>> zero, means, w = jnp.zeros(1), jnp.array([[0.0], [2.0]]), jnp.array([0.75, 0.25])
        >>> float(class_prior_kl(zero, zero, means, 0 * means, confidences=w))
        0.5
    """
    offsets = (mean[..., None, :] - prior_mean) * jnp.exp(-prior_log_var / 2)
    return jnp.sum(confidences * gaussian_kl(offsets, log_var[..., None, :] - prior_log_var), -1)


@in_float32
def mixture_kl(
    sample: Array, mean: Array, log_var: Array, prior_mean: Array, prior_log_var: Array
) -> Array:
    """``log q(z) - log p(z)`` at a draw z from q: an unbiased estimate of ``KL(q || p)``.

    q is a diagonal Gaussian, and p an even mixture of K of them, such as a VampPrior (Tomczak and
    Welling, 2018). That KL has no closed form. A single estimate can be negative.

    Args:
        sample: A reparameterised draw from q, ``[..., M]``.
        mean: Means of q, ``[..., M]``.
        log_var: Log-variances of q, ``[..., M]``.
        prior_mean: Means of the prior's components, ``[K, M]``.
        prior_log_var: Their log-variances, ``[K, M]``.

    Returns:
        The estimate for each example, ``[...]``.

    Examples:
        >>> zero = jnp.zeros(1)
        >>> print(f"{mixture_kl(zero, zero, zero, jnp.array([[2.0]]), jnp.zeros((1, 1))):.4f}")
        2.0000
    """
    chex.assert_equal_shape([sample, mean, log_var])
    chex.assert_equal_shape([prior_mean, prior_log_var])
    chex.assert_shape(prior_mean, (None, sample.shape[-1]))
    components = _component_log_densities(sample, prior_mean, prior_log_var)
    log_prior = jax.nn.logsumexp(components, axis=-1) - math.log(len(prior_mean))
    return _log_density(sample, mean, log_var) - log_prior


@jax.custom_jvp
def _softplus(x: Array) -> Array:
    """A sum of `jax.nn.softplus` takes a CPU three times as long. The slope holds at 0 too."""
    return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-1.0 * jnp.abs(x)))


_softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


def _component_log_densities(value: Array, means: Array, log_vars: Array) -> Array:
    """``[..., K]``. Expanding the square is much faster but cancels digits, so it gives only the
    gradient."""
    exact = _log_density(value[..., None, :], means, log_vars)
    precisions = jnp.exp(-log_vars)
    powers = jnp.concatenate([jnp.square(value), -2 * value], axis=-1)
    weights = jnp.concatenate([precisions, precisions * means], axis=-1)
    constant = jnp.sum(precisions * jnp.square(means) + log_vars, axis=-1)
    expanded = -0.5 * (jnp.matmul(powers, weights.T, precision="highest") + constant)
    return jax.lax.stop_gradient(exact) + (expanded - jax.lax.stop_gradient(expanded))


def _log_density(value: Array, mean: Array, log_var: Array | float) -> Array:
    squared_distance = jnp.square(value - mean) * jnp.exp(-log_var)
    return -0.5 * jnp.sum(squared_distance + log_var + _LOG_2PI, axis=-1)
