"""The field's usual short losses.

The published methods store each example's confidences between epochs, and pass them in. Without
them, a loss takes its confidences from the logits at hand. No gradient flows through confidences.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from pll_jax.losses._candidates import candidate_posterior
from pll_jax.losses._edges import finite_log_softmax, hard_set, in_float32, likelihoods
from pll_jax.losses._evidence import candidate_evidence, evidence_loss
from pll_jax.losses._variational import bernoulli_reconstruction_loss


def cc_loss(logits: Array, candidates: Array) -> Array:
    """The classifier-consistent loss of Feng et al. (2020): ``-log sum_c s_c p_c``.

    Args:
        logits: Class scores, ``[..., C]``.
        candidates: Mask of the labels that may be true, ``[..., C]``.

    Returns:
        The loss of each example, ``[...]``.

    Examples:
        >>> print(f"{cc_loss(jnp.zeros(4), jnp.array([1, 1, 0, 0])):.4f}")
        0.6931
    """
    return evidence_loss(logits, candidate_evidence(candidates))


@in_float32
def rc_loss(logits: Array, candidates: Array, *, confidences: Array | None = None) -> Array:
    """The risk-consistent loss of Feng et al. (2020): ``-sum_c s_c w_c log p_c``.

    Args:
        logits: Class scores, ``[..., C]``.
        candidates: Mask of the labels that may be true, ``[..., C]``.
        confidences: w, ``[..., C]``; by default `candidate_posterior` of these logits.

    Returns:
        The loss of each example, ``[...]``.

    Examples:
        >>> print(f"{rc_loss(jnp.zeros(4), jnp.array([1, 1, 0, 0])):.4f}")
        1.3863
    """
    if confidences is None:
        confidences = candidate_posterior(logits, candidates)
    chex.assert_equal_shape([logits, candidates, confidences])
    weights = jax.lax.stop_gradient(jnp.where(likelihoods(candidates), confidences, 0.0))
    return -jnp.sum(weights * finite_log_softmax(logits), axis=-1)


def proden_loss(logits: Array, candidates: Array, *, confidences: Array | None = None) -> Array:
    """PRODEN's loss (Lv et al., 2020): the cross-entropy to each example's confidences.

    It equals `rc_loss`. PRODEN stores the confidences between epochs, and renews them after each
    step with `candidate_posterior` of that step's logits.

    Examples:
        >>> mask, stored = jnp.array([1, 1, 0, 0]), jnp.array([0.75, 0.25, 0, 0])
        >>> print(f"{proden_loss(jnp.zeros(4), mask, confidences=stored):.4f}")
        1.3863
    """
    return rc_loss(logits, candidates, confidences=confidences)


@in_float32
def lws_loss(
    logits: Array,
    candidates: Array,
    *,
    confidences: Array | None = None,
    beta: Array | float = 1.0,
) -> Array:
    """The leveraged weighted sigmoid loss of Wen et al. (2021).

    ``sum_c s_c w_c sigmoid(-z_c) + beta sum_c (1 - s_c) w_c sigmoid(z_c)``

    Args:
        logits: Class scores z, ``[..., C]``.
        candidates: Mask of the labels that may be true, ``[..., C]``.
        confidences: w, ``[..., C]``; by default `lws_confidences` of these logits.
        beta: The leverage of the non-candidates; usually 1 or 2.

    Returns:
        The loss of each example, ``[...]``.

    Examples:
        >>> print(f"{lws_loss(jnp.zeros(3), jnp.array([1, 1, 0]), beta=2):.4f}")
        1.5000
    """
    if confidences is None:
        confidences = lws_confidences(logits, candidates)
    chex.assert_equal_shape([logits, candidates, confidences])
    candidates = hard_set(candidates)
    penalties = jnp.where(candidates, jax.nn.sigmoid(-logits), beta * jax.nn.sigmoid(logits))
    return jnp.sum(jax.lax.stop_gradient(confidences) * penalties, axis=-1)


@in_float32
def lws_confidences(logits: Array, candidates: Array) -> Array:
    """One softmax over the candidates and another over the rest, if there is a rest; ``[..., C]``.

    Examples:
        >>> lws_confidences(jnp.zeros(3), jnp.array([1, 1, 0])).tolist()
        [0.5, 0.5, 1.0]
    """
    inside = candidate_posterior(logits, candidates := hard_set(candidates))
    outside = jax.nn.softmax(jnp.where(candidates, jnp.finfo(inside.dtype).min, logits))
    return jax.lax.stop_gradient(jnp.where(candidates, inside, outside))


def cavl_loss(logits: Array, candidates: Array, *, confidences: Array | None = None) -> Array:
    """Class activation value learning, of Zhang et al. (2022): the cross-entropy to one candidate.

    Args:
        logits: Class scores, ``[..., C]``.
        candidates: Mask of the labels that may be true, ``[..., C]``.
        confidences: The target, ``[..., C]``; by default `cavl_confidences` of these logits.

    Returns:
        The loss of each example, ``[...]``.

    Examples:
        >>> print(f"{cavl_loss(jnp.zeros(4), jnp.array([1, 1, 0, 0])):.4f}")
        1.3863
    """
    if confidences is None:
        confidences = cavl_confidences(logits, candidates)
    return rc_loss(logits, candidates, confidences=confidences)


@in_float32
def cavl_confidences(logits: Array, candidates: Array) -> Array:
    """The one-hot vector of the candidate with the largest ``z_c |1 - z_c|``; ``[..., C]``.

    Examples:
        >>> cavl_confidences(jnp.array([0.5, 1.0, 9.0]), jnp.array([1, 1, 0])).tolist()
        [1.0, 0.0, 0.0]
    """
    chex.assert_equal_shape([logits, candidates])
    values = jnp.where(hard_set(candidates), logits * jnp.abs(1 - logits), -jnp.inf)
    return jax.nn.one_hot(jnp.argmax(values, axis=-1), logits.shape[-1], dtype=values.dtype)


@in_float32
def idgp_loss(logits: Array, candidates: Array, *, noise_logits: Array) -> Array:
    """Minus the log-likelihood of a set, as IDGP (Qiao, Xu and Geng, 2023) generates it.

    The true label j is drawn from p. Then each label k is a wrong candidate with probability
    ``z_k``, which gives ``-log sum_{j in s} p_j prod_{k in s - j} z_k prod_{k not in s - j} (1 -
    z_k)``.

    Args:
        logits: Class scores, ``[..., C]``.
        candidates: Mask of the labels that may be true, ``[..., C]``.
        noise_logits: Of z, ``[..., C]``.

    Returns:
        The loss of each example, ``[...]``.

    Examples:
        >>> print(f"{idgp_loss(jnp.zeros(2), jnp.array([1, 0]), noise_logits=jnp.zeros(2)):.4f}")
        2.0794
    """
    mask = hard_set(candidates)
    all_wrong = bernoulli_reconstruction_loss(noise_logits, mask)
    # Making j the true label turns its factor z_j into 1 - z_j.
    return all_wrong + evidence_loss(logits, candidate_evidence(mask) - noise_logits)
