"""Supervision of a classifier by candidate sets."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from pll_jax.losses._edges import finite_log_softmax, hard_set, in_float32
from pll_jax.losses._evidence import candidate_evidence, evidence_posterior


def candidate_posterior(logits: Array, candidates: Array) -> Array:
    """The softmax over the candidates alone: ``s_c p_c / sum_k s_k p_k``.

    Args:
        logits: Class scores, ``[..., C]``.
        candidates: Mask of the labels that may be true, ``[..., C]``.

    Returns:
        Probabilities that are zero off the candidates, ``[..., C]``.

    Examples:
        >>> candidate_posterior(jnp.array([0.0, 0.0, 9.0]), jnp.array([1, 1, 0])).tolist()
        [0.5, 0.5, 0.0]
    """
    return evidence_posterior(logits, candidate_evidence(candidates))


@in_float32
def non_candidate_loss(logits: Array, candidates: Array) -> Array:
    """Penalises probability on the labels known to be wrong: ``-sum_c (1 - s_c) log(1 - p_c)``.

    This is L of Eq. 6 in CausalPLL (Wang, Zhang and Zhang), with its missing minus sign.

    Args:
        logits: Class scores, ``[..., C]``.
        candidates: Mask of the labels that may be true, ``[..., C]``.

    Returns:
        The loss of each example, ``[...]``.

    Examples:
        >>> print(f"{non_candidate_loss(jnp.zeros(2), jnp.array([1, 0])):.4f}")
        0.6931
    """
    chex.assert_equal_shape([logits, candidates])
    return -jnp.sum(jnp.where(hard_set(candidates), 0.0, _log_complement(logits)), axis=-1)


@in_float32
def refined_error_loss(logits: Array, confidences: Array) -> Array:
    """`non_candidate_loss` under soft sets w: ``-sum_c (1 - w_c) log(1 - p_c)``.

    This is L_err of CausalPLL+ (Wang, Zhang and Zhang, 2025), with its missing minus sign. For
    confidences that sum to 1, it is least where p equals them. No gradient flows through them.

    Args:
        logits: Class scores, ``[..., C]``.
        confidences: w, ``[..., C]``.

    Returns:
        The loss of each example, ``[...]``.

    Examples:
        >>> print(f"{refined_error_loss(jnp.zeros(2), jnp.array([0.75, 0.25])):.4f}")
        0.6931
    """
    chex.assert_equal_shape([logits, confidences])
    return -jnp.sum((1 - jax.lax.stop_gradient(confidences)) * _log_complement(logits), axis=-1)


@in_float32
def conformal_target(logits: Array, candidates: Array) -> Array:
    """The target p*: the geometric mean of R predictions, normalised over the candidates.

    See section 6.2 of CausalPLL, which normalises over all classes. No gradient flows through p*.

    Args:
        logits: Class scores of R perturbations of each example, ``[R, ..., C]``.
        candidates: Mask of the labels that may be true, ``[..., C]``.

    Returns:
        Probabilities that are zero off the candidates, ``[..., C]``.

    Examples:
        >>> logits = jnp.array([[2.0, 0.0, 5.0], [0.0, 2.0, 5.0]])
        >>> conformal_target(logits, jnp.array([1, 1, 0])).tolist()
        [0.5, 0.5, 0.0]
    """
    chex.assert_shape(logits, (None, *candidates.shape))
    # The softmax cancels each draw's normaliser, so mean logits serve as mean log-probabilities.
    return jax.lax.stop_gradient(candidate_posterior(jnp.mean(logits, axis=0), candidates))


@in_float32
def consistency_loss(logits: Array, target: Array) -> Array:
    """Pulls R predictions towards one target: ``sum_r KL(target || softmax(logits[r]))``.

    This is Psi of Eq. 6 in CausalPLL.

    Args:
        logits: Class scores of R perturbations of each example, ``[R, ..., C]``.
        target: Probabilities, usually from `conformal_target`, ``[..., C]``.

    Returns:
        The loss of each example, ``[...]``.

    Examples:
        >>> print(f"{consistency_loss(jnp.zeros((3, 2)), jnp.array([1.0, 0.0])):.4f}")
        2.0794
    """
    chex.assert_shape(logits, (None, *target.shape))
    log_target = jnp.log(jnp.where(target > 0, target, 1.0))

    def divergence(draw: Array) -> Array:
        return jnp.sum(target * (log_target - finite_log_softmax(draw)), axis=-1)

    return jnp.sum(jax.vmap(divergence)(logits), axis=0)


@in_float32
def set_loss(logits: Array, candidates: Array, *, exponent: Array | float) -> Array:
    """Minus the log-probability of the set, if label c enters it with probability ``p_c^exponent``.

    Where likelier labels are candidates more often, each label that is absent tells how far the
    example is from that class. Where wrong labels are random, this loss misleads.

    Args:
        logits: Class scores, ``[..., C]``.
        candidates: Mask of the labels that may be true, ``[..., C]``.
        exponent: Above 0. The smaller it is, the larger the sets that the model expects.

    Returns:
        The loss of each example, ``[...]``.

    Examples:
        >>> print(f"{set_loss(jnp.zeros(2), jnp.array([1, 0]), exponent=1.0):.3f}")
        1.386
    """
    chex.assert_equal_shape([logits, candidates])
    log_chance = exponent * finite_log_softmax(logits) - 1e-4  # Never certain, so always finite.
    absent = jnp.log(-jnp.expm1(log_chance))
    return -jnp.sum(jnp.where(hard_set(candidates), log_chance, absent), axis=-1)


def _log_complement(logits: Array) -> Array:
    """``log(1 - softmax(logits))``, accurate even where a probability rounds to 1."""
    log_p = jax.nn.log_softmax(logits)
    # Only the largest probability can pass 1/2. Its complement is the sum of the others.
    is_top = jax.nn.one_hot(jnp.argmax(logits, axis=-1), logits.shape[-1], dtype=bool)
    others = jnp.where(is_top, jnp.finfo(log_p.dtype).min, log_p)
    top_complement = jax.nn.logsumexp(others, axis=-1, keepdims=True)
    return jnp.where(is_top, top_complement, jnp.log1p(-jnp.exp(others)))
