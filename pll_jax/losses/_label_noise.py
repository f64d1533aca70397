"""Learning with a model of the wrong labels: the terms of MGPLL (Yan and Guo)."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from pll_jax.losses._candidates import candidate_posterior
from pll_jax.losses._edges import finite_log_softmax, hard_set, in_float32

# Even a candidate that the noise model is sure of keeps this much weight.
_LEAST_KEPT = 1e-3


def add_label_noise(labels: Array, noise: Array) -> Array:
    """The operator ⊕ of section 3.1, ``min(labels + noise, 1)``, on arrays of shape ``[..., C]``.

    Examples:
        >>> add_label_noise(jnp.array([1.0, 0.0]), jnp.array([0.5, 0.25])).tolist()
        [1.0, 0.25]
    """
    chex.assert_equal_shape([labels, noise])
    return jnp.minimum(jnp.add(labels, 1.0 * noise), 1)


def remove_label_noise(candidates: Array, noise: Array) -> Array:
    """The operator ⊖ of Eq. 2, ``max(candidates - noise, 0)``, on arrays of shape ``[..., C]``.

    Examples:
        >>> remove_label_noise(jnp.array([1, 0]), jnp.array([0.25, 0.5])).tolist()
        [0.75, 0.0]
    """
    chex.assert_equal_shape([candidates, noise])
    return jnp.maximum(jnp.subtract(candidates, 1.0 * noise), 0)


@in_float32
def denoised_classification_loss(logits: Array, candidates: Array, noise: Array) -> Array:
    """L_c as Eq. 3 prints it: ``mean_c (p_c - (s ⊖ noise)_c)^2``.

    A learned `noise` can bring this to 0 whatever p is. `denoised_target` has no such way out.

    Args:
        logits: Class scores, ``[..., C]``.
        candidates: Mask of the labels that may be true, ``[..., C]``.
        noise: The probability that each label is a wrong candidate, ``[..., C]``.

    Returns:
        The loss of each example, ``[...]``.

    Examples:
        >>> float(denoised_classification_loss(jnp.zeros(2), jnp.array([1, 0]), jnp.zeros(2)))
        0.25
    """
    denoised = remove_label_noise(hard_set(candidates), noise)
    return generation_loss(jax.nn.softmax(logits), denoised)


@in_float32
def denoised_target(logits: Array, candidates: Array, noise: Array) -> Array:
    """A target that cannot collapse: ``norm((s ⊖ noise + 0.001 s) * p)``, without gradient.

    Arguments are as in `denoised_classification_loss`.

    Returns:
        Probabilities that are zero off the candidates, ``[..., C]``.

    Examples:
        >>> noise = jnp.array([0.0, 0.75, 0.0])
        >>> target = denoised_target(jnp.zeros(3), jnp.array([1, 1, 0]), noise)
        >>> [round(share, 2) for share in target.tolist()]
        [0.8, 0.2, 0.0]
    """
    kept = remove_label_noise(candidates := hard_set(candidates), noise) + _LEAST_KEPT
    return jax.lax.stop_gradient(candidate_posterior(logits + jnp.log(kept), candidates))


@in_float32
def noise_evidence(candidates: Array, noise_logits: Array) -> Array:
    """``log p(s | y)`` for every class y, if each class attracts its wrong labels independently.

    Args:
        candidates: Mask of the labels that may be true, ``[..., C]``.
        noise_logits: ``[C, C]``. With class i true, the log-odds that j is a wrong candidate.

    Returns:
        Evidence for `evidence_posterior`, which is minus infinity off the candidates, ``[..., C]``.

    Examples:
        >>> evidence = noise_evidence(jnp.array([1, 1, 0]), jnp.zeros((3, 3)))
        >>> [round(chance, 2) for chance in jnp.exp(evidence).tolist()]
        [0.25, 0.25, 0.0]
    """
    mask, others = hard_set(candidates), 1 - jnp.eye(len(noise_logits))
    chex.assert_shape(noise_logits, mask.shape[-1:] * 2)
    none_drawn = jnp.sum(others * jax.nn.log_sigmoid(-noise_logits), axis=-1)
    return jnp.where(mask, none_drawn + mask @ (others * noise_logits).T, -jnp.inf)


@in_float32
def generation_loss(generated: Array, features: Array) -> Array:
    """L_g of Eq. 4: the mean squared error over the last axis, ``[..., D]`` to ``[...]``.

    Examples:
        >>> float(generation_loss(jnp.array([1.0, 2.0]), jnp.zeros(2)))
        2.5
    """
    chex.assert_equal_shape([generated, features])
    return jnp.mean(jnp.square(generated - features), axis=-1)


@in_float32
def auxiliary_classification_loss(logits: Array, labels: Array) -> Array:
    """L_c' of Eq. 6: the cross-entropy ``-sum_c z_c log p_c``.

    Args:
        logits: Class scores of generated examples, ``[..., C]``.
        labels: The one-hot labels z that they were generated from, ``[..., C]``.

    Returns:
        The loss of each example, ``[...]``.

    Examples:
        >>> print(f"{auxiliary_classification_loss(jnp.zeros(2), jnp.array([1, 0])):.4f}")
        0.6931
    """
    chex.assert_equal_shape([logits, labels])
    return -jnp.sum(labels * finite_log_softmax(logits), axis=-1)
