"""Supervision by evidence: ``log p(observation | y)`` for each class y, ``[..., C]``."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from pll_jax.losses._edges import in_float32, likelihoods


def candidate_evidence(candidates: Array) -> Array:
    """The evidence of candidate sets: 0 on the candidates, and minus infinity elsewhere.

    A soft mask gives its logarithm.

    Examples:
        >>> candidate_evidence(jnp.array([1, 1, 0])).tolist()
        [0.0, 0.0, -inf]
    """
    mask = likelihoods(candidates)
    logarithm = 0.0 if mask.dtype == bool else jnp.log(jnp.where(mask, mask, 1))
    return jnp.where(mask, logarithm, -jnp.inf)


@in_float32
def evidence_posterior(logits: Array, evidence: Array) -> Array:
    """Bayes' rule, ``softmax(logits + evidence)``: the probability that each label is true.

    Examples:
        >>> print(f"{evidence_posterior(jnp.zeros(2), jnp.log(jnp.array([0.3, 0.1])))[0]:.2f}")
        0.75
    """
    return jax.nn.softmax(_joint(logits, evidence))


@in_float32
def evidence_loss(logits: Array, evidence: Array) -> Array:
    """Minus the log-likelihood of each observation: ``-log sum_c p_c exp(evidence_c)``.

    Examples:
        >>> print(f"{evidence_loss(jnp.zeros(2), jnp.log(jnp.array([0.9, 0.1]))):.4f}")
        0.6931
    """
    return -jax.nn.logsumexp(_joint(jax.nn.log_softmax(logits), evidence), axis=-1)


def _joint(logits: Array, evidence: Array) -> Array:
    """A label that is ruled out stays so, even if its logit is not finite."""
    chex.assert_equal_shape([logits, evidence])
    return jnp.where(evidence == -jnp.inf, -jnp.inf, logits + evidence)
