"""The objectives of the methods since 2022, against loops that follow their papers row by row."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax

from pll_jax.methods import able, alim, causalpll_plus, dirk, idgp, lws, pico, pop
from tests.methods.plain import (
    IMAGES,
    KEY,
    MASK,
    X,
    assert_trees_close,
    batch_of,
    context_of,
    mlp,
    random_state,
)

RNG = np.random.default_rng(1)


def norm(values):
    return values / values.sum(axis=-1, keepdims=True)


def unit(values):
    return values / np.linalg.norm(values, axis=-1, keepdims=True)


STORED = norm(MASK * RNG.uniform(0.1, 1, MASK.shape)).astype("f4")
QUEUE = unit(RNG.normal(size=(7, 3))).astype("f4")
IS_FILLED = np.arange(7) < 6


def evaluate(method, state, context, rows, steps=(50,)):
    batch, objective = batch_of(method, context), jax.jit(method.objective)
    batch = dataclasses.replace(batch, rows=rows)
    results = [objective(state["params"], state, KEY, batch, context.at(step)) for step in steps]
    return [(loss, *others) for loss, others in jax.device_get(results)]


def setting_of(method, **settings):
    context = context_of(method, input_noise=0, **settings)
    return random_state(method, context), context


def cross_entropy(target, p):
    return -np.sum(target * np.log(p), axis=1).mean()


def embedded(params):
    return unit(mlp(params["projection"], X))


def blend(slow, fast, momentum):
    return jax.tree.map(lambda old, new: momentum * old + (1 - momentum) * new, slow, fast)


def info_nce(anchor, positive, pool, temperature=0.5):
    return -np.log(
        np.exp(anchor @ positive / temperature) / np.exp(pool @ anchor / temperature).sum()
    )


def test_pico():
    settings = {"embedding_size": 3, "queue_size": 7, "temperature": 0.5, "key_momentum": 0.75}
    state, context = setting_of(pico, **settings, contrastive_weight=3)
    params, prototypes = state["params"], unit(RNG.normal(size=(4, 3))).astype("f4")
    slow, queued = jax.tree.map(np.flip, params), np.array([0, 1, 2, 3, 0, 1, 2], "i4")
    queue = {"embedding": QUEUE, "label": queued, "is_filled": IS_FILLED}
    state["training_only"] = {"key_encoder": slow, "queue": queue, "prototypes": prototypes}
    early, late = evaluate(pico, state, context, {"confidences": STORED}, steps=(0, 50))

    p, q, k = softmax(mlp(params, X), axis=1), embedded(params), embedded(blend(slow, params, 0.75))
    labels = np.argmax(MASK * p, axis=1)
    pool, pool_labels = np.r_[q, k, QUEUE[:6]], np.r_[labels, labels, queued[:6]]
    by_class, by_own_key = [], []
    for i in range(5):
        others, their_labels = np.delete(pool, i, axis=0), np.delete(pool_labels, i)
        by_class.append(
            np.mean([info_nce(q[i], x, others) for x in others[their_labels == labels[i]]])
        )
        by_own_key.append(info_nce(q[i], k[i], others))
    nearest = np.eye(4)[np.argmax(MASK * np.exp(q @ prototypes.T), axis=1)]
    confidences = 0.875 * STORED + 0.125 * nearest  # Halfway from 0.95 to 0.8.
    assert_trees_close(early[0], cross_entropy(STORED, p) + 3 * np.mean(by_own_key))
    assert_trees_close(late[0], cross_entropy(confidences, p) + 3 * np.mean(by_class))
    assert_trees_close(late[2], {"confidences": confidences})

    memory = late[1]["training_only"]
    assert_trees_close(memory["queue"]["embedding"], np.r_[k, QUEUE[:2]])
    for label in set(labels):
        for _ in range(np.sum(labels == label)):
            prototypes[label] = 0.99 * prototypes[label] + 0.01 * q[labels == label].mean(axis=0)
    assert_trees_close(memory["prototypes"], unit(prototypes))


def test_able():
    state, context = setting_of(able, embedding_size=3, temperature=0.5, contrastive_weight=3)
    ((loss, _, rows, _),) = evaluate(able, state, context, {"confidences": STORED})
    p, z = softmax(mlp(state["params"], X), axis=1), np.tile(embedded(state["params"]), (2, 1))
    labels, total = np.tile(np.argmax(MASK * p, axis=1), 2), 0
    for i in range(10):
        others, their_labels = np.delete(z, i, axis=0), np.delete(labels, i)
        for label in set(np.flatnonzero(MASK[i % 5])) & set(their_labels):
            terms = [info_nce(z[i], x, others) for x in others[their_labels == label]]
            total += STORED[i % 5, label] * np.mean(terms)
    assert_trees_close(loss, cross_entropy(STORED, p) + 3 * total / 10)
    assert_trees_close(rows, {"confidences": norm(MASK * p)})


def rectified(p, mask):
    if mask.all():
        return p
    inside, outside, margin = norm(p * mask), norm(p * ~mask), 1 / p[mask].sum()
    share = margin * outside.max() / (margin * outside.max() + inside[mask].min())
    return share * inside + (1 - share) * outside


@pytest.mark.parametrize("weight", [0, 3])
def test_dirk(weight):
    settings = {"embedding_size": 3, "queue_size": 7, "temperature": 0.5, "teacher_momentum": 0.75}
    state, context = setting_of(dirk, **settings, refinement_weight=weight)
    params, queued = state["params"], RNG.dirichlet(np.ones(4), 7).astype("f4")
    memory = state["training_only"] = {"teacher": jax.tree.map(np.flip, params)}
    memory["queue"] = {"embedding": QUEUE, "confidences": queued, "is_filled": IS_FILLED}
    ((loss, after, _, _),) = evaluate(dirk, state, context, {})

    teacher = blend(memory["teacher"], params, 0.75)
    targets = np.array(list(map(rectified, softmax(mlp(teacher, X), axis=1), MASK)))
    expected = cross_entropy(targets, softmax(mlp(params, X), axis=1))
    for i in range(5 if weight else 0):
        pool, confidences = np.r_[embedded(teacher), QUEUE[:6]], np.r_[targets, queued[:6]]
        is_positive = confidences.argmax(axis=1) == targets[i].argmax()
        shares = softmax(unit(confidences[is_positive]) @ unit(targets[i]) / 0.4)
        terms = [info_nce(embedded(params)[i], x, pool) for x in pool[is_positive]]
        expected += weight * shares @ terms / 5
    assert_trees_close((loss, after["training_only"]["teacher"]), (expected, teacher))


def test_pico_and_able_classify_the_weak_view_and_dirk_and_its_teacher_the_strong_one():
    for method in (pico, able, dirk):  # A cut-out this large leaves nothing of the strong view.
        context = context_of(method, IMAGES, input_noise=0, cutout=9)
        state = random_state(method, context)
        ((_, _, _, info),) = evaluate(method, state, context, {"confidences": STORED}, steps=(0,))
        weak, strong = (softmax(mlp(state["params"], x), axis=1) for x in (X, 0 * X))
        if method is dirk:
            targets = np.array(list(map(rectified, strong, MASK)))
            assert_trees_close(info["distillation"], cross_entropy(targets, strong))
        else:
            assert_trees_close(info["classification"], cross_entropy(STORED, weak))


def test_pop():
    state, context = setting_of(pop, window=2, first_threshold=0.4, last_threshold=0.9)
    rows = {"confidences": STORED, "mean": STORED, "left": MASK}
    early, late = evaluate(pop, state, context, rows, steps=(19, 60))
    p = softmax(mlp(state["params"], X), axis=1)
    mean = (STORED + norm(MASK * p)) / 2
    left = mean >= 0.6 * mean.max(axis=1, keepdims=True)  # Halfway from 0.4 to 0.9, by ratio.
    assert 5 <= left.sum() < MASK.sum()
    assert_trees_close(early[2], {"confidences": norm(MASK * p), "mean": mean, "left": MASK})
    assert_trees_close(late[2], {"confidences": norm(left * p), "mean": mean, "left": left})
    assert_trees_close(late[0], cross_entropy(STORED, p))


def test_idgp():
    state, context = setting_of(idgp, prior_weight=3)
    params, wrongness = state["params"], MASK * (1 - STORED)
    params["noise_network"] = jax.tree.map(np.flip, params["noise_network"])
    rows = {"confidences": STORED, "wrongness": wrongness}
    early, late = evaluate(idgp, state, context, rows, steps=(19, 21))
    theta, z = softmax(mlp(params, X), axis=1), expit(mlp(params["noise_network"], X))
    likelihoods = np.zeros(5)
    for i, j in zip(*np.nonzero(MASK), strict=True):
        is_wrong = MASK[i] & (np.arange(4) != j)
        likelihoods[i] += theta[i, j] * z[i, is_wrong].prod() * (1 - z[i, ~is_wrong]).prod()
    priors = cross_entropy(STORED, theta) + cross_entropy(
        np.c_[wrongness, 1 - wrongness], np.c_[z, 1 - z]
    )
    assert_trees_close((early[0], late[0]), (priors, -np.log(likelihoods).mean() + 3 * priors))
    assert_trees_close(late[2]["wrongness"], MASK * (1 - norm(MASK * theta)))


def test_alim():
    state, context = setting_of(alim, noise_rate=0.3, mixup_weight=3)
    state["log_importance"] = np.float32(np.log(0.5))
    early, late = evaluate(alim, state, context, {"confidences": STORED}, steps=(19, 21))
    share = np.sort(jax.random.uniform(jax.random.split(KEY)[0], (7,)))[3]
    x, target = (share * rows + (1 - share) * np.roll(rows, 1, axis=0) for rows in (X, STORED))
    p, mixed = (softmax(mlp(state["params"], rows), axis=1) for rows in (X, x))
    assert_trees_close(late[0], cross_entropy(STORED, p) + 3 * cross_entropy(target, mixed))
    leaving = np.mean((MASK * p).max(axis=1) < 0.5 * (~MASK * p).max(axis=1))
    importance = 0.5 * np.exp((0.3 * 4 / 5 - leaving) / 2)  # One of the five rows is unlabelled.
    assert_trees_close(late[2], {"confidences": norm((MASK + importance * ~MASK) * p)})
    assert_trees_close(early[2], {"confidences": norm(MASK * p)})


def test_lws_with_the_cross_entropy():
    state, context = setting_of(lws, surrogate="cross_entropy", beta=2)
    weights = RNG.random(MASK.shape, np.float32)
    ((loss, *_),) = evaluate(lws, state, context, {"confidences": weights})
    p = softmax(mlp(state["params"], X), axis=1)
    expected = cross_entropy(weights * MASK, p) + 2 * cross_entropy(weights * ~MASK, 1 - p)
    assert_trees_close(loss, expected)


def test_causalpll_plus():
    weights = {"elbo_weight": 2, "contrastive_weight": 3, "likelihood_weight": 5, "error_weight": 7}
    refinement = {
        "contrastive_temperature": 4,
        "refinement_temperature": 0.5,
        "refinement_rate": 0.25,
    }
    state, context = setting_of(causalpll_plus, **weights, **refinement)
    gamma = RNG.normal(size=MASK.shape).astype("f4")
    ((loss, _, rows, _),) = evaluate(causalpll_plus, state, context, {"mean_logits": gamma})

    def deviation(log_var):
        return np.exp(4 * np.tanh(log_var / 8))

    def kl(mean, spread, prior_mean, prior_spread):
        ratio, offset = spread / prior_spread, (mean - prior_mean) / prior_spread
        return np.sum((ratio**2 + offset**2 - 1) / 2 - np.log(ratio), axis=1)

    nets, (_, content_key, style_key) = state["params"]["networks"], jax.random.split(KEY, 3)
    mean_c, log_var_c, mean_e, log_var_e = np.split(mlp(nets["encoder"], X), [3, 6, 8], axis=1)
    z_c = mean_c + deviation(log_var_c) * np.array(jax.random.normal(content_key, (5, 3)))
    z_e = mean_e + deviation(log_var_e) * np.array(jax.random.normal(style_key, (5, 2)))
    scores = z_c @ nets["means"].T + nets["biases"]
    h, refined = softmax(scores, axis=1), norm(MASK * np.exp(gamma / 0.5))
    decoder = stats.norm(
        mlp(nets["decoder"], z_c, z_e), deviation(state["params"]["noise_log_var"])
    )
    elbo = decoder.logpdf(X).sum(axis=1) - kl(mean_e, deviation(log_var_e), 0, 1)
    for weight, a, b in zip(refined.T, nets["means"], nets["log_vars"], strict=True):
        elbo -= weight * kl(mean_c, deviation(log_var_c), a, deviation(b))
    contrastive = cross_entropy(norm(MASK), softmax(scores / 4, axis=1))
    error = cross_entropy(1 - refined, 1 - h)
    expected = 7 * error - 2 * elbo.mean() + 3 * contrastive - 5 * np.log((MASK * h).sum(1)).mean()
    assert_trees_close(loss, expected)
    assert_trees_close(
        rows, {"mean_logits": 0.75 * gamma + 0.25 * (mean_c @ nets["means"].T + nets["biases"])}
    )
