"""The pure functions, as a researcher calls them in a loop of their own."""

import dataclasses
import operator

import jax
import numpy as np
import pytest

import pll_jax
from pll_jax import methods
from pll_jax.methods import cc
from pll_jax.methods.registry import BUILT_IN, lookup
from tests.methods.plain import (
    IMAGES,
    KEY,
    X,
    assert_trees_close,
    batch_of,
    context_of,
    random_state,
    summary_of,
)

# Tandem's settings are those of a loop too, but it has two stages, and its student is CC.
GRADIENT_METHODS = [
    name
    for name in BUILT_IN
    if isinstance(lookup(name).config, pll_jax.Config) and name != "tandem"
]


def shapes(tree):
    return jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), tree)


@pytest.mark.parametrize("name", GRADIENT_METHODS)
def test_a_step_is_pure(name):
    method = getattr(methods, name)
    assert {"Config", "init", "objective", "step", "logits"} <= {*method.__all__} <= {*dir(method)}
    # On pixels CausalPLL's step also clips, and in phase 1 VALEN has all its terms.
    context = dataclasses.replace(context_of(method, IMAGES), phase=1)

    def check(state, batch, context):
        # Tracing hands over copies of the dicts, so a change to them shows only in here.
        leaves, structure = jax.tree.flatten((state, batch))
        after, rows, info = method.step(KEY, state, batch, context)
        assert jax.tree.structure((state, batch)) == structure
        assert all(map(operator.is_, jax.tree.leaves((state, batch)), leaves))
        assert shapes((after, rows)) == shapes((state, batch.rows))
        assert info["loss"].shape == ()

    jax.eval_shape(check, random_state(method, context), batch_of(method, context), context)


# The other methods have the `logits` of CC.
@pytest.mark.parametrize(
    "name", ["cc", "causalpll", "causalpll_plus", "mgpll", "valen", "mixture_vae"]
)
def test_the_logits_are_adjusted_by_the_classes_shares(name):
    method, strength = getattr(methods, name), 2
    context = context_of(method, logit_adjustment=strength)
    state, shares = random_state(method, context), np.float32([0.1, 0.2, 0.3, 0.4])
    logits, unadjusted = (
        jax.jit(method.logits)(state | {"class_shares": tracked}, X, context)
        for tracked in ({"predicted": shares, "listed": x} for x in (shares, 0 * shares))
    )
    np.testing.assert_allclose(logits, unadjusted - strength * np.log(shares), atol=0.01)
    assert logits.shape == (5, 4)


def test_vmap_over_seeds_and_learning_rates_equals_separate_runs():
    def train(seed, rate):
        context, key = context_of(cc, learning_rate=rate), jax.random.key(seed)
        state, batch = cc.init(key, summary_of(context), context), batch_of(cc, context)
        state, _, _ = cc.step(key, state, batch, context)
        return cc.logits(state, batch.features, context)

    seeds, rates = np.array([0, 1, 1]), np.array([0.1, 0.1, 0.3], np.float32)
    together = np.array(jax.jit(jax.vmap(train))(seeds, rates))
    assert_trees_close(together, np.array(list(map(jax.jit(train), seeds, rates))))
    assert (np.abs(np.diff(together, axis=0)).max(axis=(1, 2)) > 0.1).all()


def test_the_options_of_the_config_act_in_the_public_step():
    def step(**options):
        context = context_of(cc, IMAGES, input_noise=0, learning_rate=0.1, **options).at(40)
        before = random_state(cc, context)
        after, _, info = jax.jit(cc.step)(KEY, before, batch_of(cc, context), context)
        return before, jax.device_get(after), float(info["loss"])

    before, plain, loss = step()
    assert abs(step(shift=1)[2] / loss - 1) > 0.01
    assert 1e-5 < abs(step(precision="mixed")[2] / loss - 1) < 0.01
    _, averaged, _ = step(averaging=0.75)
    assert_trees_close(averaged["training_only"]["live"]["params"], plain["params"])
    assert_trees_close(averaged["optimizer"], plain["optimizer"])
    expected = jax.tree.map(lambda a, b: 0.75 * a + 0.25 * b, before["params"], plain["params"])
    assert_trees_close(averaged["params"], expected)
