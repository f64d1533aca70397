"""Every per-example loss against a plain NumPy version, and under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy import stats
from scipy.special import expit, logsumexp, rel_entr, softmax

from pll_jax import losses
from tests.helpers import run_python

R, B, C, K = 3, 7, 5, 4


def numpy_posterior(logits, candidates):
    weights = candidates * softmax(logits, axis=-1)
    return weights / weights.sum(axis=-1, keepdims=True)


def numpy_target(logits, candidates):
    weights = candidates * softmax(logits, axis=-1).prod(axis=0) ** (1 / len(logits))
    return weights / weights.sum(axis=-1, keepdims=True)


def numpy_mixture_kl(z, mean, log_var, prior_mean, prior_log_var):
    posterior = stats.norm.logpdf(z, mean, np.exp(log_var / 2)).sum(-1)
    parts = stats.norm.logpdf(z[:, None], prior_mean, np.exp(prior_log_var / 2)).sum(-1)
    return posterior - logsumexp(parts, axis=-1, b=1 / len(prior_mean))


def numpy_lws_confidences(logits, candidates):
    p = softmax(logits, axis=-1)
    inside, outside = ((p * part).sum(axis=-1, keepdims=True) for part in (candidates, ~candidates))
    return p / np.where(candidates, inside, outside)


def numpy_cavl_confidences(logits, candidates):
    return np.eye(C)[np.ma.array(logits * abs(1 - logits), mask=~candidates).argmax(axis=-1)]


def numpy_cross_entropy(logits, target):
    return -(target * np.log(softmax(logits, axis=-1))).sum(-1)


def numpy_lws(logits, candidates, weights, beta=1):
    terms = candidates * expit(-logits) + beta * ~candidates * expit(logits)
    return (weights * terms).sum(-1)


# Losses with confidences: how they are made, and the loss of given ones.
WEIGHTED = {
    "rc_loss": (numpy_posterior, lambda z, s, w: numpy_cross_entropy(z, s * w)),
    "cavl_loss": (numpy_cavl_confidences, lambda z, s, w: numpy_cross_entropy(z, s * w)),
    "lws_loss": (numpy_lws_confidences, numpy_lws),
}
REFERENCES = {
    **{
        name: (["logits", "mask"], lambda z, s, make=make, loss=loss: loss(z, s, make(z, s)))
        for name, (make, loss) in WEIGHTED.items()
    },
    "cc_loss": (["logits", "mask"], lambda z, s: -np.log((s * softmax(z, axis=-1)).sum(-1))),
    "lws_confidences": (["logits", "mask"], numpy_lws_confidences),
    "cavl_confidences": (["logits", "mask"], numpy_cavl_confidences),
    "candidate_posterior": (["logits", "mask"], numpy_posterior),
    "conformal_target": (["draws", "mask"], numpy_target),
    "non_candidate_loss": (
        ["logits", "mask"],
        lambda z, s: -((1 - s) * np.log(1 - softmax(z, axis=-1))).sum(-1),
    ),
    "consistency_loss": (
        ["draws", "target"],
        lambda z, t: rel_entr(t, softmax(z, axis=-1)).sum(axis=(0, -1)),
    ),
    "bernoulli_reconstruction_loss": (
        ["logits", "target"],
        lambda z, t: -(t * np.log(expit(z)) + (1 - t) * np.log(1 - expit(z))).sum(-1),
    ),
    "gaussian_reconstruction_loss": (
        ["logits", "real"],
        lambda mean, x: -stats.norm.logpdf(x, mean).sum(-1),
    ),
    "gaussian_kl": (
        ["logits", "real"],
        lambda mean, log_var: (-log_var / 2 + (np.exp(log_var) + mean**2) / 2 - 0.5).sum(-1),
    ),
    "mixture_kl": (["logits", "real", "real", "prior", "prior"], numpy_mixture_kl),
    "add_label_noise": (["noise", "target"], lambda a, b: np.where(a + b > 1, 1, a + b)),
    "remove_label_noise": (["target", "noise"], lambda a, b: np.where(a > b, a - b, 0)),
    "denoised_classification_loss": (
        ["logits", "mask", "noise"],
        lambda z, s, noise: ((softmax(z, axis=-1) - s * (1 - noise)) ** 2).mean(-1),
    ),
    "denoised_target": (
        ["logits", "mask", "noise"],
        lambda z, s, noise: numpy_posterior(z, s * (1.001 - noise)),
    ),
    "generation_loss": (["logits", "real"], lambda a, b: ((a - b) ** 2).mean(-1)),
    "auxiliary_classification_loss": (["logits", "target"], numpy_cross_entropy),
}
TARGETS = ["conformal_target", "denoised_target", "lws_confidences", "cavl_confidences"]


def make_inputs(kinds, seed, *, extreme=False, mask=None):
    rng = np.random.default_rng(seed)
    if mask is None:
        mask = (rng.random((B, C)) < 0.4) | np.eye(C, dtype=bool)[rng.integers(C, size=B)]

    def scores(*shape):
        return rng.choice([-1e4, 1e4], shape) if extreme else 2 * rng.normal(size=shape)

    makers = {
        "logits": lambda: scores(B, C),
        "draws": lambda: scores(R, B, C),
        "mask": lambda: mask,
        "target": lambda: numpy_posterior(rng.normal(size=(B, C)), mask),
        "noise": lambda: rng.random((B, C)),
        "real": lambda: rng.normal(size=(B, C)),
        "prior": lambda: rng.normal(size=(K, C)),
    }
    return [makers[kind]() for kind in kinds]


@pytest.mark.parametrize("name", REFERENCES)
def test_matches_numpy_eagerly_and_under_jit_and_vmap(name):
    kinds, reference = REFERENCES[name]
    loss, inputs = getattr(losses, name), make_inputs(kinds, 0)
    axes = [{"draws": 1, "prior": None}.get(kind, 0) for kind in kinds]
    for variant in (loss, jax.jit(loss), jax.jit(jax.vmap(loss, in_axes=axes))):
        np.testing.assert_allclose(variant(*inputs), reference(*inputs), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", sorted(REFERENCES.keys() - {*TARGETS, *WEIGHTED}))
def test_gradient_matches_finite_differences_of_numpy(name):
    kinds, reference = REFERENCES[name]
    first, *rest = make_inputs(kinds, 0)
    direction = np.random.default_rng(1).normal(size=first.shape)
    gradient = jax.grad(lambda x: jnp.sum(getattr(losses, name)(x, *rest) ** 2))(first)
    above, below = (np.sum(reference(first + h * direction, *rest) ** 2) for h in (1e-6, -1e-6))
    assert np.sum(gradient * direction) == pytest.approx((above - below) / 2e-6, rel=1e-3)


@pytest.mark.parametrize("name", WEIGHTED)
def test_confidences_can_be_given_and_pass_no_gradient(name):
    (make, reference), loss = WEIGHTED[name], getattr(losses, name)
    z, s, given, direction = make_inputs(["logits", "mask", "noise", "real"], 0)
    np.testing.assert_allclose(loss(z, s, confidences=given), reference(z, s, given), rtol=1e-5)
    gradient = jax.grad(lambda z: loss(z, s).sum())(z)
    above, below = (reference(z + h * direction, s, make(z, s)).sum() for h in (1e-6, -1e-6))
    assert np.sum(gradient * direction) == pytest.approx((above - below) / 2e-6, rel=1e-3)


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize(
    "mask",
    [np.eye(C, dtype=bool)[np.arange(B) % C], np.ones((B, C), bool), None],
    ids=["one candidate", "all candidates", "some candidates"],
)
def test_is_finite_at_extreme_logits(name, mask):
    kinds, _ = REFERENCES[name]
    inputs = make_inputs(kinds, 0, extreme=True, mask=mask)
    floats = [index for index, kind in enumerate(kinds) if kind != "mask"]
    total = jax.value_and_grad(lambda *x: getattr(losses, name)(*x).sum(), argnums=floats)
    for result in jax.tree.leaves(total(*inputs)):
        assert np.isfinite(result).all()


@pytest.mark.parametrize("dtype", [bool, int, np.float32])
def test_non_candidate_loss_is_exact_where_the_probability_rounds_to_one(dtype):
    logits, candidates = jnp.array([1e4, -1e4, -1e4]), np.array([0, 1, 1], dtype)
    value, gradient = jax.value_and_grad(losses.non_candidate_loss)(logits, candidates)
    assert value == pytest.approx(2e4 - np.log(2))
    np.testing.assert_allclose(gradient, [1, -0.5, -0.5], atol=1e-3)


@pytest.mark.parametrize("name", TARGETS)
def test_targets_have_no_gradient(name):
    logits, *rest = make_inputs(REFERENCES[name][0], 0)
    assert not jax.grad(lambda z: jnp.sum(getattr(losses, name)(z, *rest) ** 2))(logits).any()


def test_gaussian_reconstruction_takes_a_variance_for_each_feature():
    mean, x = make_inputs(["real", "real"], 0)
    log_var = np.linspace(-1, 1, C)
    expected = -stats.norm.logpdf(x, mean, np.exp(log_var / 2)).sum(-1)
    found = losses.gaussian_reconstruction_loss(mean, x, log_var=log_var)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_mixture_kl_averages_to_the_closed_form_for_a_standard_prior():
    mean, log_var = np.tile([1.0, -0.5], (20_000, 1)), np.tile([-1.0, 0.5], (20_000, 1))
    z = mean + np.exp(log_var / 2) * np.random.default_rng(0).normal(size=mean.shape)
    estimates = jax.jit(losses.mixture_kl)(z, mean, log_var, np.zeros((3, 2)), np.zeros((3, 2)))
    assert estimates.mean() == pytest.approx(
        float(losses.gaussian_kl(mean[0], log_var[0])), abs=0.03
    )


def test_mismatched_shapes_are_refused():
    with pytest.raises(AssertionError, match="shape"):
        losses.non_candidate_loss(jnp.zeros((2, 3)), jnp.ones((3,)))


def test_importing_the_losses_loads_nothing_heavy():
    stdout, _ = run_python("-c", "import sys, pll_jax.losses; print(*sys.modules)")
    loaded = {module.split(".")[0] for module in stdout.split()}
    assert "jax" in loaded
    assert not loaded & {"tensorflow_datasets", "orbax", "sklearn", "pandas", "matplotlib", "flax"}


def test_the_gradient_of_the_mixture_kl_is_that_of_its_value():
    rng = np.random.default_rng(0)
    arguments = [rng.normal(size=(rows, 3)).astype("f4") for rows in (5, 5, 5, 4, 4)]
    check_grads(jax.jit(losses.mixture_kl), arguments, order=1, eps=1e-3, atol=2e-2, rtol=2e-2)
