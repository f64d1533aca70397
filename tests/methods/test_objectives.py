"""Whole objectives against NumPy versions of the papers' equations. MGPLL's are with its step."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp, rel_entr, softmax

from pll_jax.methods import Batch, causalpll, cc, plcr, proden
from pll_jax.methods._shared.augmentation import augment
from pll_jax.methods.registry import build_method
from pll_jax.training.learner import Job, Run
from tests.methods.plain import (
    IMAGES,
    KEY,
    MASK,
    TABLE,
    X,
    assert_trees_close,
    batch_of,
    context_of,
    mlp,
    random_state,
)

WEIGHTS = {
    "reconstruction": 2,
    "candidate_reconstruction": 3,
    "kl_z1": 5,
    "kl_z2": 7,
    "non_candidate": 11,
    "consistency": 13,
    "variance_ratio": 17,
    "set": 19,
    "z2_reconstruction": 23,
}
# Each label off the set explains a row less than half as well as the best one does.
LIKELIHOOD = np.where(MASK, [0.9, 0.6, 0.8, 0.7], [0.05, 0.2, 0.1, 0.25]).astype("f4")


def norm(values):
    return values / values.sum(axis=-1, keepdims=True)


def deviation(log_var):
    return np.exp(8 * np.tanh(log_var / 8) / 2)


def gaussian(network, *inputs):
    mean, log_var = np.split(mlp(network, *inputs), 2, axis=1)
    return mean, deviation(log_var)


def bce(target, p):
    return -np.sum(target * np.log(p) + (1 - target) * np.log(1 - p), axis=1)


def non_candidate(h):
    return -np.sum(~MASK * np.log(1 - h), axis=-1)


def conformal(h):
    return norm(MASK * np.prod(h, axis=0) ** (1 / len(h)))


def omega(variances, form):
    """Eq. 2 or its bounded form, as the mean over the pairs of components."""
    penalties = []
    for earlier, later in itertools.combinations(variances, 2):
        r_i, r_j = np.transpose(list(itertools.combinations(later / earlier, 2)))
        bounded = np.mean(np.exp(-((np.log(r_i) - np.log(r_j)) ** 2)))
        penalties.append(bounded if form == "bounded" else -np.sum((r_i - r_j) ** 2))
    return np.mean(penalties)


def equation_7(params, epsilon_2, gumbel, epsilon_1, *, pixels, form):
    """CausalPLL's terms for each row, and ours. Only the first of the R draws enters the ELBO."""

    def likelihood(decoded, noise):
        if pixels:
            return bce(X, expit(decoded))
        return -stats.norm(decoded, deviation(noise["noise_log_var"])).logpdf(X).sum(1)

    nets = params["networks"]
    mean_2, deviation_2 = gaussian(nets["encoder_1"], X)
    draws = mean_2 + deviation_2 * epsilon_2.swapaxes(0, 1)
    z2, h = draws[0], softmax(mlp(nets["classifier"], draws), axis=-1)
    y = np.eye(4)[np.argmax(MASK * h[0] * np.exp(gumbel), axis=1)]
    mean_1, deviation_1 = gaussian(nets["encoder_2"], z2, y)
    decoded = mlp(nets["decoder"], mean_1 + deviation_1 * epsilon_1, y)
    classmates = (y @ y.T) * (1 - np.eye(len(y)))
    class_means = classmates @ mean_1 / classmates.sum(axis=1, keepdims=True).clip(min=1)
    chances = h[0] ** (-np.log((MASK.sum(axis=1).mean() - 1) / 3) / 5) * np.exp(-1e-4)
    means, deviations = gaussian(nets["encoder_1"], params["pseudo_inputs"])
    by_component = stats.norm(means, deviations).logpdf(z2[:, None]).sum(axis=2)
    log_prior = logsumexp(by_component, axis=1) - np.log(len(means))
    return {
        "reconstruction": likelihood(decoded, params),
        "z2_reconstruction": likelihood(mlp(nets["z2_decoder"], z2), params.get("z2_noise")),
        "class_in_z1": np.sum(mean_1 * class_means, axis=1) / 2,
        "set": bce(MASK, chances),
        "candidate_reconstruction": bce(MASK, expit(mlp(nets["transition"], X, y))),
        "kl_z1": np.sum((deviation_1**2 + mean_1**2 - 1) / 2 - np.log(deviation_1), axis=1),
        "kl_z2": stats.norm(mean_2, deviation_2).logpdf(z2).sum(axis=1) - log_prior,
        "non_candidate": non_candidate(h).mean(axis=0),
        "consistency": rel_entr(conformal(h), h).sum(axis=(0, 2)),
        "variance_ratio": omega(deviations**2, form),
    }


@pytest.mark.parametrize(
    ("task", "form"), [(IMAGES, "bounded"), (TABLE, "paper")], ids=["pixels", "real values"]
)
def test_causalplls_objective_is_equation_7(task, form):
    settings = {f"{name}_weight": weight for name, weight in WEIGHTS.items()}
    settings |= {"input_dropout": 0, "hidden_dropout": 0, "variance_ratio_form": form}
    settings["reconstruction_size"] = 4 * X.shape[1]
    context = context_of(causalpll, task, encoder_1_hidden=5, decoder_hidden=6, **settings)
    state, batch = random_state(causalpll, context), batch_of(causalpll, context)
    _, z2_key, y_key, z1_key, _ = jax.random.split(KEY, 5)
    draws = (
        np.array(jax.random.normal(z2_key, (5, 4, 3))),
        np.array(jax.random.gumbel(y_key, (5, 4))),
        np.array(jax.random.normal(z1_key, (5, 2))),
    )
    terms = equation_7(state["params"], *draws, pixels=task.pixels, form=form)
    terms, objective = jax.tree.map(np.mean, terms), jax.jit(causalpll.objective)

    for step, ramp in ((10, 0.2), (80, 1)):
        loss, (_, _, info) = objective(state["params"], state, KEY, batch, context.at(step))
        weights = WEIGHTS | {"consistency": ramp * WEIGHTS["consistency"]}
        weights |= {"reconstruction": 4 * 2, "class_in_z1": 5 * (4 * 2 - 1)}
        total = sum(weights[name] * term for name, term in terms.items())
        assert_trees_close((loss, info), (total, {"loss": total, **terms}))


def test_plcrs_terms_and_new_confidences():
    context = context_of(plcr, IMAGES, input_noise=0, cutout=2, consistency_weight=3)
    state, stored = random_state(plcr, context), norm(MASK * LIKELIHOOD)
    batch = dataclasses.replace(batch_of(plcr, context), rows={"confidences": stored})
    copies, key = batch.features.repeat(3, axis=0), jax.random.split(KEY)[0]
    views = np.array(jax.jit(lambda: augment(key, copies, context))())
    views = views.reshape(5, 3, 6).swapaxes(0, 1)
    assert (views == 0).any(axis=2).all()
    views[0] = X  # The weak view has no cut-out.
    p, objective = softmax(mlp(state["params"], views), axis=-1), jax.jit(plcr.objective)
    terms = {"non_candidate": non_candidate(p[0]).mean()}
    terms["consistency"] = rel_entr(stored, p).sum(axis=(0, 2)).mean()

    for step, ramp in ((10, 0.2), (80, 1)):
        loss, (_, rows, info) = objective(state["params"], state, KEY, batch, context.at(step))
        total = terms["non_candidate"] + ramp * 3 * terms["consistency"]
        assert_trees_close((loss, info), (total, {"loss": total, **terms}))
        assert_trees_close(rows, {"confidences": conformal(p)})


def test_soft_evidence_in_a_batch_enters_by_bayes_rule():
    context, stored = context_of(proden, input_noise=0), {"confidences": norm(LIKELIHOOD)}
    batch = Batch(features=X, evidence=np.log(LIKELIHOOD), ids=np.arange(5), rows=stored)
    state = random_state(proden, context)
    p, arguments = softmax(mlp(state["params"], X), axis=1), (state, KEY, batch, context)

    loss, _ = jax.jit(cc.objective)(state["params"], *arguments)
    assert_trees_close(loss, -np.log((p * LIKELIHOOD).sum(axis=1)).mean())
    loss, (_, rows, _) = jax.jit(proden.objective)(state["params"], *arguments)
    assert_trees_close(loss, -(norm(LIKELIHOOD) * np.log(p)).sum(axis=1).mean())
    assert_trees_close(rows, {"confidences": norm(p * LIKELIHOOD)})
    np.testing.assert_array_equal(batch.candidates, MASK)


def test_soft_evidence_in_a_job_reaches_the_step():
    config = context_of(proden, input_noise=0, learning_rate=0, epochs=2, scaling="none").config
    job = Job(config=config, seed=0, row_ids=np.arange(5), evidence=np.log(LIKELIHOOD))
    (fitted,) = build_method("proden", config, TABLE).learn(Run(task=TABLE, features=X), [job])
    p = softmax(mlp(fitted.state["params"], X), axis=1)
    posterior = norm(p * LIKELIHOOD)
    assert_trees_close(fitted.rows["confidences"], posterior)
    assert_trees_close(fitted.history["loss"][1], -(posterior * np.log(p)).sum(axis=1).mean())
