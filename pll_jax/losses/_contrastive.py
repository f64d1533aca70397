"""Contrastive learning from candidate sets. The methods differ in which keys count as positives."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from pll_jax.losses._edges import finite_log_softmax, hard_set, in_float32


@in_float32
def contrastive_loss(similarities: Array, weights: Array, *, usable: Array | bool = True) -> Array:
    """``-sum_k w_k log softmax(similarities)_k``, which pulls an anchor towards its positives.

    With even weights on the keys of the anchor's class, this is the supervised contrastive loss of
    Khosla et al. (2020) that PiCO uses. No gradient flows through the weights.

    Args:
        similarities: Of each anchor to K keys, divided by the temperature, ``[..., K]``.
        weights: How far each key is a positive, ``[..., K]``.
        usable: Mask of the keys that take part. It leaves out the anchor itself.

    Returns:
        The loss of each anchor, ``[...]``.

    Examples:
        >>> print(f"{contrastive_loss(jnp.zeros(4), jnp.array([0.5, 0.5, 0, 0])):.4f}")
        1.3863
    """
    chex.assert_equal_shape([similarities, weights])
    log_p = finite_log_softmax(jnp.where(usable, similarities, jnp.finfo(similarities.dtype).min))
    return -jnp.sum(jax.lax.stop_gradient(weights) * jnp.where(usable, log_p, 0), axis=-1)


@in_float32
def class_positives(confidences: Array, key_labels: Array, *, usable: Array | bool = True) -> Array:
    """Weights for `contrastive_loss`: each class's confidence, shared evenly among its keys.

    These are the ambiguity-induced positives of ABLE (Xia et al., 2022). One-hot confidences give
    the positives of PiCO.

    Args:
        confidences: Of each anchor, ``[..., C]``.
        key_labels: The predicted class index of each key, ``[K]``.
        usable: As in `contrastive_loss`.

    Returns:
        The weights, ``[..., K]``.

    Examples:
        >>> class_positives(jnp.array([0.5, 0.5]), jnp.array([0, 1, 1])).tolist()
        [0.5, 0.25, 0.25]
    """
    members = jax.nn.one_hot(key_labels, confidences.shape[-1], dtype=confidences.dtype)
    is_used = jnp.broadcast_to(usable, (*confidences.shape[:-1], len(key_labels)))
    shares = confidences / jnp.maximum(is_used.astype(members.dtype) @ members, 1)
    return is_used * jnp.matmul(shares, members.T, precision="highest")


@in_float32
def dirk_positives(
    confidences: Array,
    key_confidences: Array,
    *,
    temperature: Array | float,
    usable: Array | bool = True,
) -> Array:
    """Weights for `contrastive_loss`, from the refinement of DIRK (Wu, Wang and Zhang, 2024).

    The positives are the keys with the anchor's likeliest class. They are weighted by a softmax of
    the cosine between their confidences and the anchor's.

    Args:
        confidences: Of each anchor, ``[..., C]``.
        key_confidences: Of each key, ``[K, C]``.
        temperature: Divides the cosines.
        usable: As in `contrastive_loss`.

    Returns:
        The weights, ``[..., K]``. They are all 0 for an anchor without a positive.

    Examples:
        >>> keys = jnp.array([[0.9, 0.1], [0.2, 0.8]])
        >>> dirk_positives(jnp.array([0.6, 0.4]), keys, temperature=0.4).tolist()
        [1.0, 0.0]
    """
    anchors, keys = (
        table * jax.lax.rsqrt(jnp.sum(table**2, axis=-1, keepdims=True) + 1e-12)
        for table in (confidences, key_confidences)
    )
    is_positive = usable & (anchors.argmax(axis=-1)[..., None] == keys.argmax(axis=-1))
    scores = jnp.matmul(anchors, keys.T, precision="highest") / temperature
    return is_positive * jax.nn.softmax(jnp.where(hard_set(is_positive), scores, -jnp.inf))
