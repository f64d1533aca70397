"""The losses agree on 16-bit logits, logits of minus infinity and empty rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pll_jax import losses

NOISE = jnp.array([0.1, 0.4, 0.0])
OF_A_MASK = {
    **{
        name: getattr(losses, name)
        for name in (
            *("cc_loss", "rc_loss", "cavl_loss", "lws_loss", "non_candidate_loss"),
            *("candidate_posterior", "cavl_confidences", "lws_confidences", "dirk_confidences"),
        )
    },
    "conformal_target": lambda z, s: losses.conformal_target(z[None], s),
    "consistency_loss": lambda z, s: losses.consistency_loss(
        z[None], losses.conformal_target(z[None], s)
    ),
    "denoised_target": lambda z, s: losses.denoised_target(z, s, NOISE),
    "denoised_loss": lambda z, s: losses.denoised_classification_loss(z, s, NOISE),
    "idgp": lambda z, s: losses.idgp_loss(z, s, noise_logits=NOISE),
    "alim": lambda z, s: losses.alim_confidences(z, s, importance=0.5),
    "pico": lambda z, s: losses.pico_confidences(z, s, confidences=NOISE, momentum=0.5),
    "refined_error": lambda z, s: losses.refined_error_loss(z, losses.candidate_posterior(z, s)),
    "contrastive": lambda z, _: losses.contrastive_loss(z, jnp.array([1.0, 0, 0])),
    "auxiliary": lambda z, _: losses.auxiliary_classification_loss(z, jnp.array([1, 0, 0])),
}
every_loss = pytest.mark.parametrize("loss", OF_A_MASK.values(), ids=OF_A_MASK)


def value_and_gradient(loss, logits, mask):
    logits, mask = jnp.array(logits), jnp.array(mask)
    return np.r_[loss(logits, mask).ravel(), jax.grad(lambda z: loss(z, mask).ravel()[0])(logits)]


def test_a_small_loss_of_bfloat16_logits_is_not_rounded_away():
    found = losses.cc_loss(jnp.array([8, 0, 0], jnp.bfloat16), jnp.array([1, 0, 0]))
    assert found == pytest.approx(np.log1p(2 * np.exp(-8)), rel=1e-3)


@every_loss
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_narrow_logits_are_computed_in_float32(loss, dtype):
    logits, mask = jnp.array([8.0, 0.5, 0.0]), jnp.array([1, 1, 0])
    narrow = loss(logits.astype(dtype), mask)
    assert narrow.dtype == jnp.float32
    np.testing.assert_array_equal(narrow, loss(logits, mask))


@every_loss
def test_minus_infinity_off_the_candidates_is_the_limit_of_low_logits(loss):
    found, expected = (
        value_and_gradient(loss, [1.0, low, 0.5], [1, 0, 0]) for low in (-np.inf, -1e3)
    )
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found, expected, atol=1e-7)


@every_loss
def test_an_empty_row_counts_as_unlabelled(loss):
    empty, full = (value_and_gradient(loss, [1.0, 2.0, 0.5], [fill] * 3) for fill in (0, 1))
    assert np.isfinite(empty).all()
    np.testing.assert_array_equal(empty, full)


def test_soft_evidence_on_worked_values():
    logits, evidence = jnp.log(jnp.array([0.5, 0.3, 0.2])), jnp.log(jnp.array([0.2, 1.0, 0.0]))
    np.testing.assert_allclose(losses.evidence_posterior(logits, evidence), [0.25, 0.75, 0], 1e-6)
    assert losses.evidence_loss(logits, evidence) == pytest.approx(-np.log(0.4))


def test_noise_evidence_is_the_likelihood_of_each_set():
    logits = np.random.default_rng(0).normal(size=(4, 4)).astype("f4")
    masks = (np.arange(1, 16)[:, None] >> np.arange(4)) % 2 > 0
    chances = np.where(masks[:, None], 1 / (1 + np.exp(-logits)), 1 / (1 + np.exp(logits)))
    expected = masks * np.where(np.eye(4), 1, chances).prod(axis=2)
    likelihoods = np.exp(losses.noise_evidence(masks, logits))
    np.testing.assert_allclose(likelihoods, expected, rtol=1e-5)
    np.testing.assert_allclose(likelihoods.sum(axis=0), 1, rtol=1e-5)


def test_a_soft_mask_is_a_likelihood():
    logits, mask = jnp.log(jnp.array([0.2, 0.6, 0.2])), jnp.array([0.9, 0.1, 0])
    assert losses.cc_loss(logits, mask) == pytest.approx(-np.log(0.24))
    np.testing.assert_allclose(losses.candidate_posterior(logits, mask), [0.75, 0.25, 0], 1e-6)
    np.testing.assert_allclose(
        jax.grad(losses.cc_loss, 1)(logits, mask)[:2], [-0.2 / 0.24, -2.5], 1e-5
    )
    assert np.isfinite(jax.grad(losses.cc_loss, 1)(logits, mask)).all()
    expected = -0.75 * np.log(0.2) - 0.25 * np.log(0.6)
    assert losses.proden_loss(logits, mask) == pytest.approx(expected)


@every_loss
def test_no_loss_takes_an_unlikely_label_for_a_full_candidate(loss):
    masks = [0.9, 1e-9, 0], [0.9, 0, 0]
    np.testing.assert_allclose(*(loss(jnp.arange(3.0), jnp.array(m)) for m in masks), atol=1e-6)
