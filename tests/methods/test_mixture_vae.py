import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import log_softmax, logsumexp

import pll_jax
from pll_jax.data.sources.factors import factor_data
from pll_jax.methods import Batch, Context, Task, mixture_vae
from pll_jax.networks.mixture_vae import MixtureVAE
from tests.methods.plain import KEY, batch_of, context_of, random_state

TASK = Task(input_shape=(24,), num_classes=10, pixels=False)
SMALL = {"latent_size": 2, "encoder_hidden": 32, "restarts": 3}


@pytest.fixture(scope="module")
def data():
    return factor_data(factors=2, rows=2000, q=0.3, seed=0)


def test_it_recovers_the_factors_classifies_and_meets_the_conditions(data):
    dataset, factors = data
    model = pll_jax.fit(dataset, "mixture_vae", settings=SMALL | {"min_steps": 2500})
    x = dataset.test.features
    codes, predictions = model.encode(x), model.predict(x)
    assert pll_jax.mcc(factors, codes["z2"]) > 0.95
    assert (
        np.mean(predictions == dataset.test.labels) > 0.5
    )  # The classes overlap in two dimensions.
    assert np.abs(model.decode(codes["z1"], predictions) - x).mean() < 0.1
    conditions = model.identifiability()
    assert [value for value in conditions.values() if isinstance(value, bool)] == [True] * 4


def test_the_model_is_the_restart_with_the_best_elbo():
    context = context_of(mixture_vae, restarts=3)
    state = random_state(mixture_vae, context)
    state["training_only"]["restarts"]["elbo"] = np.float32([0, 1e4, 0])
    state, _, _ = jax.jit(mixture_vae.step)(KEY, state, batch_of(mixture_vae, context), context)
    means = state["training_only"]["restarts"]["params"]["networks"]["means"]
    is_kept = (means == state["params"]["networks"]["means"]).all(axis=(1, 2))
    assert is_kept.tolist() == [False, True, False]


def test_the_kl_term_equals_a_plain_version(data):
    x, mask, key = data[0].features[:8], data[0].candidates[:8], jax.random.key(0)
    vae, config, rng = (
        MixtureVAE(24, 10, 2, (), ()),
        mixture_vae.Config(latent_size=2, encoder_hidden=(), decoder_hidden=()),
        np.random.default_rng(0),
    )
    shapes = jax.eval_shape(vae.init, key, x)["params"]
    nets = jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype("f4"), shapes)
    params = {"networks": nets, "noise_log_var": np.zeros(24)}
    batch, context = (
        Batch.of(np.arange(8), x, mask),
        Context(config=config, task=TASK, total_steps=1),
    )
    _, (_, _, terms) = jax.jit(mixture_vae.objective)(
        params, {"statistics": {}}, key, batch, context
    )

    layer = nets["encoder"]["output"]
    mean, raw = np.split(x @ layer["kernel"] + layer["bias"], 2, axis=1)
    scale = np.exp(4 * np.tanh(raw / 8))
    u = mean + scale * np.array(jax.random.normal(jax.random.split(key)[1], (8, 2)))
    (_, upper), (lower, _) = nets["triangles"]
    z = u @ np.array([[1, upper], [lower, 1 + lower * upper]]).T
    densities = stats.norm(
        10 * nets["means"], np.exp(4 * np.tanh(10 * nets["log_vars"] / 8))
    ).logpdf(z[:, None])
    log_prior = logsumexp(log_softmax(nets["class_logits"]) + densities.sum(2), axis=1, b=mask)
    expected = -stats.norm(mean, scale).entropy().sum(axis=1) - log_prior
    assert terms["kl"] == pytest.approx(expected.mean(), rel=1e-4)
