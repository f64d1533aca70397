"""Against published worked values."""

import numpy as np
import pytest
from sklearn.datasets import make_moons
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.svm import SVC

from pll_jax.metrics import significance
from pll_jax.report.ranks import alike_groups


def area_under_curve(model, x, y):
    scores = model.decision_function(x)
    return np.mean(scores[y == 1, None] > scores[y == 0])


def test_the_corrected_t_test_gives_the_values_of_scikit_learns_example():
    # "Statistical comparison of models using grid search" prints one-sided p-values.
    x, y = make_moons(noise=0.352, random_state=1, n_samples=100)
    folds = RepeatedStratifiedKFold(n_splits=10, n_repeats=10, random_state=0)
    splits = list(folds.split(x, y))
    rbf, linear = (
        [area_under_curve(SVC(kernel=kernel).fit(x[a], y[a]), x[b], y[b]) for a, b in splits]
        for kernel in ("rbf", "linear")
    )
    plain, corrected = (significance.paired_t_test(rbf, linear, folds=k) for k in (None, 10))
    assert (plain.outcome, corrected.outcome) == ("win", "tie")
    assert plain.p_value / 2 == pytest.approx(0.005, abs=5e-4)
    assert corrected.p_value / 2 == pytest.approx(0.227, abs=5e-4)
    assert significance.paired_t_test(linear, rbf).outcome == "loss"


def test_holm():
    assert significance.holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert significance.holm([0.9, 0.6]) == [1, 1]


def test_the_critical_difference_is_demsars():
    assert significance.critical_difference(datasets=14, methods=4) == pytest.approx(1.25, abs=5e-3)
    assert alike_groups(np.array([3.143, 2.0, 2.893, 1.964]), 1.12) == [
        (1.964, 2.893),
        (2.893, 3.143),
    ]


def test_ranks_and_tests_across_data_sets():
    scores = np.array([[0.9, 0.8, 0.7]]) - np.arange(6)[:, None] * [0.01, 0.02, 0.03]
    assert significance.average_ranks(scores).tolist() == [1, 2, 3]
    assert significance.average_ranks(np.array([[0.5, 0.5, 0.9]])).tolist() == [2.5, 2.5, 1]
    assert significance.friedman(scores) == pytest.approx(np.exp(-6))  # Chi-squared is 12.
    assert significance.wilcoxon(scores[:, 0], scores[:, 1]) == pytest.approx(2 / 2**6)
    assert (
        significance.wilcoxon(scores[:, 0], scores[:, 0]) == significance.friedman(0 * scores) == 1
    )
