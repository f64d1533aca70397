"""Optax's update rules, with their state under names of our own so that stored files outlive it."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pll_jax.training.protocol import State


def adam_init(params: State) -> State:
    return {"first_moment": _zeros(params), "second_moment": _zeros(params)}


def adam_update(
    params: State,
    grads: State,
    moments: State,
    *,
    step: Array,
    learning_rate: Array,
    weight_decay: Array | float = 0.0,
) -> tuple[State, State]:
    """One step of Adam, with decoupled decay of the kernels. Returns parameters and moments."""
    state = optax.ScaleByAdamState(step, moments["first_moment"], moments["second_moment"])
    updates, state = optax.scale_by_adam().update(grads, state)
    updates = add_kernel_decay(updates, params, weight_decay)
    moments = {"first_moment": state.mu, "second_moment": state.nu}
    return _descend(params, updates, learning_rate), moments


def rmsprop_init(params: State) -> State:
    return {"second_moment": _zeros(params)}


def rmsprop_update(
    params: State, grads: State, moments: State, *, learning_rate: Array
) -> tuple[State, State]:
    """One step of RMSProp. Returns parameters and moments."""
    # With epsilon under the root, the tiny gradients of clipped critics would barely move them.
    rule = optax.scale_by_rms(decay=0.9, eps=1e-8, eps_in_sqrt=False)
    updates, state = rule.update(grads, optax.ScaleByRmsState(moments["second_moment"]))
    return _descend(params, updates, learning_rate), {"second_moment": state.nu}


def sgd_init(params: State) -> State:
    return {"velocity": _zeros(params)}


def sgd_update(
    params: State,
    grads: State,
    moments: State,
    *,
    learning_rate: Array,
    weight_decay: Array | float = 0.0,
) -> tuple[State, State]:
    """One step of SGD with momentum 0.9, and decay as in `adam_update`."""
    updates, state = optax.trace(decay=0.9).update(grads, optax.TraceState(moments["velocity"]))
    updates = add_kernel_decay(updates, params, weight_decay)
    return _descend(params, updates, learning_rate), {"velocity": state.trace}


def cosine_decay(progress: Array) -> Array:
    """The factor on a learning rate, from 1 at the start of training to 0 at its end."""
    return 0.5 * (1 + jnp.cos(jnp.pi * progress))


def linear_ramp(progress: Array, share: Array) -> Array:
    """The factor on a term's weight, from 0 to 1 over the first `share` of training."""
    return jnp.minimum(progress / (share + 1e-9), 1)


def add_kernel_decay(updates: Any, params: State, strength: Array | float) -> Any:
    """Adds ``strength * w`` for every weight matrix w, and nothing for biases and the like."""

    def decay(path: Any, update: Array, param: Array) -> Array:
        return update + strength * param if path[-1].key == "kernel" else update

    return jax.tree_util.tree_map_with_path(decay, updates, params)


def _descend(params: State, updates: Any, learning_rate: Array) -> Any:
    return jax.tree.map(lambda param, update: param - learning_rate * update, params, updates)


def _zeros(params: State) -> Any:
    return jax.tree.map(jnp.zeros_like, params)
