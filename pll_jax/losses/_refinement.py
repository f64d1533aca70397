"""Rules that refine what is believed about a row's label. No gradient flows through any of them."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from pll_jax.losses._candidates import candidate_posterior
from pll_jax.losses._edges import finite_log_softmax, hard_set, in_float32


@in_float32
def pico_confidences(
    similarities: Array, candidates: Array, *, confidences: Array, momentum: Array | float
) -> Array:
    """Moves confidences towards the candidate with the nearest prototype (Wang et al., 2022).

    Args:
        similarities: Of each example to each class's prototype, ``[..., C]``.
        candidates: Mask of the labels that may be true, ``[..., C]``.
        confidences: The earlier ones, ``[..., C]``.
        momentum: The share of them that stays.

    Examples:
        >>> even, mask = jnp.array([0.5, 0.5, 0]), jnp.array([1, 1, 0])
        >>> pico_confidences(jnp.arange(3.0), mask, confidences=even, momentum=0.5).tolist()
        [0.25, 0.75, 0.0]
    """
    chex.assert_equal_shape([similarities, candidates, confidences])
    nearest = jnp.argmax(jnp.where(hard_set(candidates), similarities, -jnp.inf), axis=-1)
    moved = momentum * confidences + (1 - momentum) * jax.nn.one_hot(nearest, candidates.shape[-1])
    return jax.lax.stop_gradient(moved)


@in_float32
def purified_candidates(
    confidences: Array, candidates: Array, *, threshold: Array | float
) -> Array:
    """The candidates with at least `threshold` times the best one's confidence (Xu et al., 2023).

    Examples:
        >>> purified_candidates(jnp.array([0.7, 0.2, 0.1]), jnp.ones(3), threshold=0.2).tolist()
        [True, True, False]
    """
    chex.assert_equal_shape([confidences, candidates])
    mask = hard_set(candidates)
    best = jnp.max(confidences, axis=-1, keepdims=True, where=mask, initial=0)
    return mask & (confidences >= threshold * best)


@in_float32
def dirk_confidences(logits: Array, candidates: Array) -> Array:
    """A teacher's prediction p, rectified as in DIRK (Wu, Wang and Zhang, 2024); ``[..., C]``.

    The proportions among the candidates stay, and so do those among the other labels. The two
    groups are scaled so that the weakest candidate has ``1 / sum_c s_c p_c`` times the confidence
    of the strongest other label.

    Examples:
        >>> [round(w, 2) for w in dirk_confidences(jnp.zeros(4), jnp.array([1, 1, 0, 0])).tolist()]
        [0.33, 0.33, 0.17, 0.17]
    """
    chex.assert_equal_shape([logits, candidates])
    mask, log_p = hard_set(candidates), finite_log_softmax(logits)
    weakest = jnp.min(log_p, axis=-1, keepdims=True, where=mask, initial=0)
    lowest = jnp.finfo(log_p.dtype).min
    strongest = jnp.max(log_p, axis=-1, keepdims=True, where=~mask, initial=lowest)
    covered = jax.nn.logsumexp(jnp.where(mask, log_p, -jnp.inf), axis=-1, keepdims=True)
    others = jnp.where(log_p > lowest, log_p - strongest + covered, -jnp.inf)
    return jax.lax.stop_gradient(jax.nn.softmax(jnp.where(mask, log_p - weakest, others)))


@in_float32
def alim_confidences(logits: Array, candidates: Array, *, importance: Array | float) -> Array:
    """``norm((s + importance (1 - s)) p)``, for sets that may lack the truth (Xu et al., 2023).

    Examples:
        >>> alim_confidences(jnp.zeros(3), jnp.array([1, 0, 0]), importance=0.5).tolist()
        [0.5, 0.25, 0.25]
    """
    weights = jnp.where(hard_set(candidates), 1.0, importance)
    return jax.lax.stop_gradient(candidate_posterior(logits + jnp.log(weights), weights > 0))
