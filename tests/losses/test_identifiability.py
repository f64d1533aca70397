import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pll_jax.losses import variance_ratio_regularizer

KEY = jax.random.key(0)
LOG_VAR = 0.5 * np.random.default_rng(0).normal(size=(6, 4))
both_forms = pytest.mark.parametrize("form", ["bounded", "paper"])


def plain_loops(log_var, form):
    penalties = []
    for earlier, later in itertools.combinations(log_var, 2):
        pairs = list(itertools.combinations(later - earlier, 2))
        if form == "paper":
            penalties.append(-sum((np.exp(a) - np.exp(b)) ** 2 for a, b in pairs))
        else:
            penalties.append(np.mean([np.exp(-((a - b) ** 2)) for a, b in pairs]))
    return np.mean(penalties)


@both_forms
def test_uses_every_pair_when_there_are_few(form):
    penalty = functools.partial(variance_ratio_regularizer, KEY, form=form)
    expected = pytest.approx(plain_loops(LOG_VAR, form), rel=1e-5)
    assert jax.jit(penalty)(LOG_VAR) == expected
    assert jax.jit(jax.vmap(penalty))(np.stack([LOG_VAR, 2 * LOG_VAR]))[0] == expected


@both_forms
def test_sampled_pairs_are_unbiased(form):
    penalty = functools.partial(variance_ratio_regularizer, num_pairs=3, form=form)
    draws = jax.jit(jax.vmap(penalty, in_axes=(0, None)))(jax.random.split(KEY, 20_000), LOG_VAR)
    assert draws.std() > 0
    assert abs(draws.mean() - plain_loops(LOG_VAR, form)) < 4 * draws.std() / len(draws) ** 0.5


@both_forms
def test_gradient_matches_finite_differences(form):
    direction = np.random.default_rng(1).normal(size=LOG_VAR.shape)
    gradient = jax.jit(jax.grad(lambda x: variance_ratio_regularizer(KEY, x, form=form)))(LOG_VAR)
    above, below = (plain_loops(LOG_VAR + h * direction, form) for h in (1e-6, -1e-6))
    assert np.sum(gradient * direction) == pytest.approx((above - below) / 2e-6, rel=1e-3)


def test_bounded_form_runs_from_one_to_zero():
    assert jax.jit(variance_ratio_regularizer)(KEY, jnp.zeros((3, 4))) == pytest.approx(1)
    far_apart = jnp.array([[0.0, 0.0, 0.0], [-1e4, 0.0, 1e4]])
    value, gradient = jax.jit(jax.value_and_grad(variance_ratio_regularizer, 1))(KEY, far_apart)
    assert value == 0
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("shape", [(1, 4), (4, 1)])
def test_is_zero_without_pairs(shape):
    assert variance_ratio_regularizer(KEY, jnp.ones(shape)) == 0


@pytest.mark.parametrize("option", [{"form": "printed"}, {"num_pairs": 0}])
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        variance_ratio_regularizer(KEY, LOG_VAR, **option)
