"""A user's optax optimiser as the setting "optimizer"."""

import shutil

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pll_jax
from pll_jax import InputError, PartialLabelClassifier, methods
from pll_jax.training import loop
from pll_jax.training.checkpoints import Checkpoints
from tests.helpers import assert_trees_equal, blobs
from tests.methods.plain import (
    KEY,
    assert_trees_close,
    batch_of,
    context_of,
    random_state,
    tiny,
)

DATA = blobs(16)
# Where each method keeps what it trains.
WEIGHTS = {
    "proden": ["params"],
    "mgpll": ["critics", "generators"],
    "plsvm": ["weights"],
}
# These two join the gradient, whatever the optimiser.
UNPENALISED = {"proden": {"l2_penalty": 0}, "mgpll": {"weight_decay": 0, "clip": 1e3}}


def adamw(rate):
    # The large epsilon keeps rounding errors in gradients of zero from becoming whole steps.
    return optax.adamw(rate, eps=0.01, weight_decay=0.3)


def weights_of(name, state):
    return {part: state[part] for part in WEIGHTS[name]}


def gradient_of(name, state, after, batch, context):
    method, weights = getattr(methods, name), weights_of(name, state)

    def gradient(objective, *arguments):
        return jax.grad(objective, has_aux=True)(*arguments, context)[0]

    if name == "plsvm":
        return gradient(method.objective, weights, state, KEY, batch)
    if name != "mgpll":
        return {"params": gradient(method.objective, state["params"], state, KEY, batch)}
    draws, faced = method.sample(KEY, state, batch, context), state | {"critics": after["critics"]}
    return {
        "critics": gradient(method.critic_objective, state["critics"], state, draws),
        "generators": gradient(method.stable_objective, state["generators"], faced, KEY, draws),
    }


@pytest.mark.parametrize("name", WEIGHTS)
def test_steps_equal_optax_updates_made_by_hand(name):
    method = getattr(methods, name)

    def context_at(rate):
        return context_of(method, optimizer=adamw(rate), **UNPENALISED.get(name, {}))

    @jax.jit
    def both(rate, state, by_hand):
        context, weights = context_at(rate), weights_of(name, state)
        batch = batch_of(method, context)
        after, _, _ = method.step(KEY, state, batch, context)
        grads = gradient_of(name, state, after, batch, context)
        updates, by_hand = adamw(rate).update(grads, by_hand, weights)
        return after, by_hand, optax.apply_updates(weights, updates)

    state = random_state(method, context_at(0.1))
    first = jax.eval_shape(adamw(0.1).init, weights_of(name, state))
    state["optimizer"], by_hand = jax.tree.map(
        lambda leaf: np.zeros(leaf.shape, leaf.dtype), (state["optimizer"], first)
    )
    assert_trees_equal(weights_of(name, both(0.0, state, by_hand)[0]), weights_of(name, state))
    for _ in range(2):  # The second step needs the optimiser's state.
        state, by_hand, expected = both(0.1, state, by_hand)
        assert_trees_close(weights_of(name, state), expected)


def fit(name, optimizer, folder):
    settings = tiny(getattr(methods, name)) | {"optimizer": optimizer, "epochs": 3, "batch_size": 8}
    return pll_jax.fit(DATA, name, settings=settings, output_dir=folder)


def scheduled(rate=0.1, steps=4):
    """It stands still in the third epoch."""
    return adamw(optax.linear_schedule(rate, 0, steps))


# Stored moments are numbered alike in every method, and MGPLL has two sets of them.
@pytest.mark.parametrize("name", ["mgpll", "plsvm"])
def test_fit_follows_it_resumes_and_loads_without_it(name, tmp_path, monkeypatch, capsys):
    whole, stopped, save, by_epoch = tmp_path / "whole", tmp_path / "stopped", Checkpoints.save, []

    def record(checkpoints, snapshot):
        by_epoch.append(weights_of(name, snapshot.carry["state"]))
        if snapshot.epoch == 1:
            save(checkpoints, snapshot)
            shutil.copytree(whole, stopped)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Checkpoints, "save", record)
    optimizer = scheduled()
    unbroken = fit(name, optimizer, whole)
    first, second, third = by_epoch
    assert not jax.tree.all(jax.tree.map(np.array_equal, first, second))
    assert_trees_equal(second, third)

    # An equal optimiser made anew resumes too. It is traced anew, which is slow for MGPLL.
    resumed = fit(name, optimizer if name == "mgpll" else scheduled(), stopped)
    assert "resuming after epoch 1" in capsys.readouterr().err
    assert_trees_equal((resumed._state, resumed.history), (unbroken._state, unbroken.history))
    assert_trees_equal(fit(name, scheduled(), whole).history, unbroken.history)
    logits = pll_jax.load_model(stopped).logits(DATA.features)
    np.testing.assert_array_equal(logits, resumed.logits(DATA.features))


class Scale(nn.Module):
    @nn.compact
    def __call__(self, x):
        return x * self.param("scale", lambda _: jnp.ones(x.shape[1:]))


def test_the_estimator_trains_a_users_backbone_with_it_and_comes_back(tmp_path):
    def fitted(optimizer):
        settings = {"backbone": Scale(), "optimizer": optimizer, "hidden": (), "epochs": 30}
        return PartialLabelClassifier("cc", settings=settings).fit(DATA.features, DATA.candidates)

    trained = fitted(adamw(0.1))
    assert (trained.model_._state["params"]["backbone"]["scale"] != 1).all()

    trained.save(tmp_path / "model.npz")
    loaded = PartialLabelClassifier.load(tmp_path / "model.npz", backbone=Scale())
    np.testing.assert_array_equal(*(c.predict_proba(DATA.features) for c in (loaded, trained)))
    with pytest.raises(InputError, match="Pass that object"):
        loaded.fit(DATA.features, DATA.candidates)
