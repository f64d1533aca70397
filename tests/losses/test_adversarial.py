import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pll_jax import losses

REAL, FAKE, WEIGHTS = np.random.default_rng(0).random((3, 2, 9))


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
@pytest.mark.parametrize("weights", [None, WEIGHTS, WEIGHTS > 0.5])
def test_match_numpy(transform, weights):
    real, fake = (np.average(scores, weights=weights) for scores in (REAL, FAKE))
    critic = transform(losses.wasserstein_critic_loss)(REAL, FAKE, weights=weights)
    assert critic == pytest.approx(fake - real, abs=1e-6)
    generator = transform(losses.wasserstein_generator_loss)(FAKE, weights=weights)
    assert generator == pytest.approx(-fake)


def test_a_score_without_weight_has_no_effect():
    scores, weights = jnp.array([2.0, jnp.inf, jnp.nan]), jnp.array([0.5, 0, 0])
    value, gradient = jax.value_and_grad(losses.wasserstein_generator_loss)(scores, weights=weights)
    assert (value, gradient.tolist()) == (-2, [-1, 0, 0])
    assert losses.wasserstein_generator_loss(scores, weights=jnp.zeros(3)) == 0


def test_clips_every_leaf():
    clipped = losses.clip_weights({"a": [jnp.array([-3.0, 0.5])], "b": jnp.array(2.0)}, 1.0)
    assert jax.tree.map(lambda x: x.tolist(), clipped) == {"a": [[-1, 0.5]], "b": 1}
