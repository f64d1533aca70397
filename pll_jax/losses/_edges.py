"""What makes all losses agree on narrow floats, empty sets and logits of minus infinity."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import jax
import jax.numpy as jnp
from jax import Array

Arguments = ParamSpec("Arguments")


def in_float32(loss: Callable[Arguments, Array]) -> Callable[Arguments, Array]:
    """Widens 16-bit floats, in which a small loss would round to 0."""

    def widen(array: Any) -> Any:
        is_narrow = getattr(array, "dtype", None) in (jnp.dtype("bfloat16"), jnp.dtype("float16"))
        return array.astype(jnp.float32) if is_narrow else array

    @functools.wraps(loss)
    def widened(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Array:
        return loss(*map(widen, args), **{name: widen(value) for name, value in kwargs.items()})

    return widened


def likelihoods(candidates: Array) -> Array:
    """Of a mask, soft or not. A row without a candidate is unlabelled, so every class is one."""
    mask = jnp.asarray(candidates)
    mask = mask if mask.dtype == bool else jnp.maximum(mask, 0).astype(jnp.float32)
    return jnp.where(jnp.any(mask, axis=-1, keepdims=True), mask, True)


def hard_set(candidates: Array) -> Array:
    """Boolean: the labels that explain the row at least half as well as the best one does."""
    mask = likelihoods(candidates)
    return mask if mask.dtype == bool else 2 * mask >= mask.max(axis=-1, keepdims=True)


def finite_log_softmax(logits: Array) -> Array:
    """Never minus infinity, which a weight of 0 would turn into NaN."""
    log_p = jax.nn.log_softmax(logits)
    return jnp.maximum(log_p, jnp.finfo(log_p.dtype).min)
