"""Optax's update rules, with their state under names of our own so that stored files outlive it."""

from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pll_jax.networks.own import Pretrained
from pll_jax.training.protocol import Context, State
from pll_jax.training.user_objects import user_object

Optimizer: TypeAlias = Literal["adam", "sgd", "rmsprop"] | optax.GradientTransformation

_PRETRAINED_RATE = 0.01
_MOMENTS = {
    "adam": ("first_moment", "second_moment"),
    "sgd": ("velocity",),
    "rmsprop": ("second_moment",),
}


def init_moments(params: State, context: Context) -> State:
    """The first state of the config's `optimizer`."""
    if optimizer := user_object(context.config.optimizer):
        return _numbered(optimizer.init(params))
    names = _MOMENTS[context.config.optimizer]
    return {name: jax.tree.map(jnp.zeros_like, params) for name in names}


def update_params(
    params: State,
    grads: State,
    moments: State,
    context: Context,
    *,
    l2_penalty: Array | None = None,
    weight_decay: Array | float | None = None,
    learning_rate: Array | None = None,
) -> tuple[State, State]:
    """One step of the config's `optimizer`, on the gradient's mean over the devices.

    `l2_penalty` joins the gradient, and `weight_decay` the update. The learning rate is by default
    the config's, with cosine decay. A user's optimiser has its own rate and its own weight decay.
    The updates of ``params["backbone"]`` are multiplied by the `backbone_rate`.
    """
    rate, plain = backbone_rate(context.config), context.mean(grads)
    grads = add_kernel_decay(plain, params, l2_penalty)
    if is_slowed := rate != 1 and "backbone" in params:
        # Adam would let the penalty erase every given weight that the data says little about.
        grads = grads | {"backbone": plain["backbone"]}

    def slowed(updates: State) -> State:
        if not is_slowed:
            return updates
        return updates | {"backbone": jax.tree.map(lambda x: rate * x, updates["backbone"])}

    if optimizer := user_object(context.config.optimizer):
        leaves, structure = jax.tree.flatten(jax.eval_shape(optimizer.init, params))
        state = jax.tree.unflatten(structure, [moments[str(index)] for index in range(len(leaves))])
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, slowed(updates)), _numbered(state)
    updates, moments = _direction(context.config.optimizer, grads, moments, context.step)
    updates = slowed(add_kernel_decay(updates, params, weight_decay))
    if learning_rate is None:
        cosine_decay = 0.5 * (1 + jnp.cos(jnp.pi * context.progress))
        learning_rate = context.config.learning_rate * cosine_decay
    return jax.tree.map(lambda w, update: w - learning_rate * update, params, updates), moments


def backbone_rate(config: Any) -> float:
    """The setting, or else a rate that does not wipe out what the backbone has learned."""
    if (rate := getattr(config, "backbone_rate", None)) is not None:
        return rate
    is_pretrained = isinstance(user_object(getattr(config, "backbone", "")), Pretrained)
    return _PRETRAINED_RATE if is_pretrained else 1


def linear_ramp(progress: Array, share: Array) -> Array:
    """The factor on a term's weight, from 0 to 1 over the first `share` of training."""
    return jnp.minimum(progress / (share + 1e-9), 1)


def add_kernel_decay(updates: Any, params: State, strength: Any) -> Any:
    """Adds ``strength * w`` for every weight matrix w, and nothing for biases and the like."""

    def decay(path: Any, update: Array, param: Array) -> Array:
        return update + strength * param if path[-1].key == "kernel" else update

    return updates if strength is None else jax.tree_util.tree_map_with_path(decay, updates, params)


def _direction(rule: str, grads: State, moments: State, step: Array) -> tuple[Any, State]:
    earlier = [moments[name] for name in _MOMENTS[rule]]
    if rule == "adam":
        state = optax.ScaleByAdamState(jnp.asarray(step), *earlier)
        updates, (_, *renewed) = optax.scale_by_adam().update(grads, state)
    elif rule == "sgd":
        updates, renewed = optax.trace(decay=0.9).update(grads, optax.TraceState(*earlier))
    else:
        # With epsilon under the root, the tiny gradients of clipped critics would barely move them.
        rmsprop = optax.scale_by_rms(decay=0.9, eps=1e-8, eps_in_sqrt=False)
        updates, renewed = rmsprop.update(grads, optax.ScaleByRmsState(*earlier))
    return updates, dict(zip(_MOMENTS[rule], renewed, strict=True))


def _numbered(state: Any) -> State:
    return {str(index): leaf for index, leaf in enumerate(jax.tree.leaves(state))}
