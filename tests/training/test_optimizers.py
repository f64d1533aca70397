import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pll_jax.methods import Context, cc
from pll_jax.training.optimizers import init_moments, update_params

PARAMS = {"kernel": jnp.array([1.0, -2.0]), "bias": jnp.array([0.5])}


def gradient(params):
    return jax.tree.map(jnp.sin, params)


def follow(optimizer):
    params, state = PARAMS, optimizer.init(PARAMS)
    for _ in range(4):
        updates, state = jax.jit(optimizer.update)(gradient(params), state, params)
        params = optax.apply_updates(params, updates)
    return params


def descend(optimizer, params, gradient, steps, **decay):
    context = Context(config=cc.Config(optimizer=optimizer), task=None, total_steps=steps)
    moments = init_moments(params, context)
    update = jax.jit(functools.partial(update_params, learning_rate=0.1, **decay))
    for step in range(steps):
        params, moments = update(params, gradient(params), moments, context.at(step))
    return params


def test_adam_is_optaxs_adamw_with_decay_on_kernels_only():
    params = descend("adam", PARAMS, gradient, 4, weight_decay=0.3)
    expected = follow(optax.adamw(0.1, weight_decay=0.3, mask={"kernel": True, "bias": False}))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), params, expected)


def test_rmsprop_is_optaxs():
    params = descend("rmsprop", PARAMS, gradient, 4)
    expected = follow(optax.rmsprop(0.1, eps_in_sqrt=False))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), params, expected)


def test_sgd_has_momentum_and_decays_kernels_alone():
    params, grads = {"kernel": 1.0, "bias": 1.0}, {"kernel": 2.0, "bias": 2.0}
    params = descend("sgd", params, lambda _: grads, 2, weight_decay=1.0)
    np.testing.assert_allclose([params["bias"], params["kernel"]], [0.42, 0.25], rtol=1e-5)
