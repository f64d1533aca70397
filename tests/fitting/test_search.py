import dataclasses
import threading
import types

import flax.linen as nn
import jax
import numpy as np
import pytest

import pll_jax
from pll_jax import DivergenceError, InputError
from pll_jax._base.evidence import evidence_of
from pll_jax.features.task import Task
from pll_jax.fitting import ensembles
from pll_jax.fitting.ensembles import Ensemble
from pll_jax.fitting.folds import assign_folds
from pll_jax.methods import auto
from pll_jax.methods._shared.definition import Portfolio
from pll_jax.methods.registry import configure, lookup
from pll_jax.metrics.criteria import covering_rate
from pll_jax.metrics.pooling import fit_pool, set_log_likelihoods
from pll_jax.training import parallel
from pll_jax.training.learner import Job, Run
from tests.helpers import blobs

RNG = np.random.default_rng(0)
LABELS = RNG.integers(4, size=600)
MASK = pll_jax.data.uniform_candidates(LABELS, 4, q=0.3)
EVIDENCE = evidence_of(MASK)


def noisy_logits(labels, strength, seed):
    """Gaussian noise makes ``strength`` times these the true log-odds."""
    return strength * np.eye(4)[labels] + np.random.default_rng(seed).normal(size=(len(labels), 4))


def test_set_likelihoods_match_a_plain_loop():
    mask, posterior = MASK[:20], MASK[:20] / MASK[:20].sum(axis=1, keepdims=True)
    expected = np.full(mask.shape, -np.inf)
    for row, true in zip(*np.nonzero(mask), strict=True):
        others, expected[row, true] = [i for i in range(20) if i % 5 != row % 5], 0
        for c in set(range(4)) - {true}:
            wrong = sum(mask[i, c] - posterior[i, c] for i in others)
            overall = (wrong + 0.5) / (sum(1 - posterior[i, c] for i in others) + 1)
            together = sum(posterior[i, true] * mask[i, c] for i in others)
            rate = (together + 2 * overall) / (posterior[others, true].sum() + 2)
            expected[row, true] += np.log(rate if mask[row, c] else 1 - rate)
    np.testing.assert_allclose(set_log_likelihoods(posterior, evidence_of(mask)), expected)


def test_the_pool_calibrates_and_ignores_noise():
    logits = [
        10 * noisy_logits(LABELS, 2, 1),
        noisy_logits(LABELS, 1, 2),
        noisy_logits(LABELS, 0, 3),
    ]
    pool = fit_pool(np.stack(logits), EVIDENCE)
    np.testing.assert_allclose(pool.weights * [10, 1, 1], [2, 1, 0], atol=0.35)


def test_the_likelihood_sees_an_absorbed_class_and_the_covering_rate_does_not():
    mask = pll_jax.data.uniform_candidates(LABELS, 4, q=0.1)
    mask[LABELS == 3, 0] = True
    right, absorbed = noisy_logits(LABELS, 3, 1), noisy_logits(LABELS % 3, 3, 1) - [0, 0, 0, 9]
    evidence = evidence_of(mask)
    assert covering_rate(absorbed, evidence) > covering_rate(right, evidence)
    assert (
        fit_pool(right[None], evidence).log_likelihood
        > fit_pool(absorbed[None], evidence).log_likelihood + 0.1
    )


@pytest.mark.parametrize("pixels", [False, True])
def test_no_budget_reaches_true_labels_or_an_unknown_setting(pixels):
    assert len(auto.portfolio(auto.Config(budget=3), pixels).steps) == 3
    steps = auto.portfolio(auto.Config(budget=1000), pixels).steps
    assert len({method for method, _ in steps}) >= 10
    for method, changes in steps:
        assert not lookup(method).uses_true_labels
        configure(method, changes, pixels=pixels)


def search(steps, groups=None):
    """Stand-in models know the labels as well as `neighbours` says, and note the rows they see."""
    seen = []

    def fit(_run, _method, jobs, **_):
        (job,) = jobs
        if job.config.neighbours == 9:
            raise DivergenceError("It blew up.")
        table = noisy_logits(LABELS, job.config.neighbours / 2, job.config.neighbours)

        def logits(features):
            seen.append((job.row_ids, rows := features[:, 0].astype(int)))
            return table[rows]

        return [types.SimpleNamespace(logits=logits, job=job)]

    run = Run(task=Task(input_shape=(1,), num_classes=4), features=np.c_[:600], groups=groups)
    job = Job(config=auto.Config(), seed=0, row_ids=np.r_[100:600], evidence=EVIDENCE[100:])
    (fitted,) = Ensemble(Portfolio([("plknn", step) for step in steps]), fit).learn(run, [job])
    return fitted, seen


def test_a_search_builds_on_its_best_survives_a_failure_and_pools():
    steps = [{"neighbours": n} for n in (1, 4, 9, 2)] + [
        {"scaling": "root"},
        {"scaling": "none", "neighbours": 3},
    ]
    outcome, _ = search(steps)
    trials = outcome.search["trials"]
    assert trials[2]["error"] == "It blew up."
    assert trials[4]["settings"] == {"neighbours": 4, "scaling": "root"}
    assert {member.job.config.neighbours for member in outcome.members} == {3, 4}
    assert all(len(member.job.row_ids) == 500 for member in outcome.members)
    assert "Chose a blend" in outcome.search["explanation"]
    with pytest.raises(DivergenceError, match="blew up"):
        search([{"neighbours": 9}])


def test_no_row_is_scored_by_a_model_that_saw_its_group():
    groups = np.arange(600) // 7
    _, seen = search([{}], groups)
    assert sorted(np.concatenate([rows for _, rows in seen])) == list(range(100, 600))
    for training, held_out in seen:
        assert training.min() >= 100
        assert not set(groups[training]) & set(groups[held_out])


def test_folds_by_group_are_even_and_follow_the_seed():
    groups = np.r_[np.zeros(20), np.arange(40) // 2 + 1]
    first, second = (assign_folds(60, 3, seed, groups) for seed in (0, 1))
    assert np.bincount(first).tolist() == [20, 20, 20]
    assert (first != second).any()
    dataset = pll_jax.Dataset(np.zeros((60, 1)), MASK[:60], groups=groups)
    with pytest.raises(InputError, match="number of groups, 21"):
        pll_jax.cross_validate(dataset, "plknn", folds=22)


def test_auto_learns_and_comes_back_from_a_file(tmp_path):
    training, test = blobs(100), blobs(100, seed=1)
    training = dataclasses.replace(training, labels=None)
    model = pll_jax.fit(training, "auto", settings={"budget": 3, "folds": 2}, output_dir=tmp_path)
    assert np.mean(model.predict(test.features) == test.labels) > 0.9
    assert [t["method"] for t in model.search["trials"]] == ["balanced_cc", "sure", "balanced_cc"]
    loaded = pll_jax.load_model(tmp_path)
    np.testing.assert_array_equal(loaded.logits(test.features), model.logits(test.features))
    assert loaded.search == model.search


def test_threads_do_not_change_the_search(monkeypatch):
    def fit(threads):
        monkeypatch.setattr(ensembles, "threads_for_fits", lambda _: threads)
        return pll_jax.fit(blobs(300), "auto", settings={"budget": 8, "folds": 2}, progress=False)

    alone, together = fit(1), fit(4)
    assert together.search == alone.search
    np.testing.assert_array_equal(
        together.logits(blobs(9).features), alone.logits(blobs(9).features)
    )


def test_a_users_backbone_stays_in_the_main_thread(monkeypatch):
    monkeypatch.setattr(ensembles, "threads_for_fits", lambda _: 4)
    threads = set()

    class Watched(nn.Module):
        def __call__(self, x):
            threads.add(threading.current_thread())
            return x

    pll_jax.fit(blobs(60), "cc", settings={"backbone": Watched(), "epochs": 1}, budget=2)
    assert threads == {threading.main_thread()}


def test_jax_settings_of_one_thread_keep_the_fits_in_it(monkeypatch):
    monkeypatch.setattr(parallel, "count_cores", lambda: 4)
    monkeypatch.setattr(parallel, "separate_devices", lambda _: 1)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    assert parallel.threads_for_fits(None) == 4
    with jax.default_matmul_precision("highest"):
        assert parallel.threads_for_fits(None) == 1


def test_gaps_get_the_median_of_the_training_rows_alone():
    features = np.array([[1, np.nan], [np.nan, np.nan], [2, np.nan], [9, np.nan], [50, 1], [70, 2]])
    dataset = pll_jax.Dataset(features, MASK[:6], groups=[0, 0, 0, 0, 1, 1], allow_missing=True)
    result = pll_jax.cross_validate(dataset, "plknn", grid={}, folds=2, progress=False)
    assert [model._pipeline.scaler.medians.tolist() for model in result.models] == [
        [60, 1.5],
        [2, 0],
    ]


def test_auto_tries_unlabelled_rows_within_its_budget():
    def steps(budget, *, unlabelled):
        portfolio = auto.portfolio(auto.Config(budget=budget), pixels=False)
        return portfolio.steps_for(votes=False, unlabelled=unlabelled)

    assert steps(None, unlabelled=False) == list(auto.ON_TABLES)
    assert {method for method, _ in steps(None, unlabelled=True)[6:8]} == {"logistic"}
    assert steps(7, unlabelled=True) == steps(None, unlabelled=True)[:7]
