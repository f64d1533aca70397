"""Noisy sets and coverage, on synthetic rows whose truth is known."""

import numpy as np
import pytest
from scipy.special import softmax

from pll_jax import InputError
from pll_jax.labels import Annotations, infer_labels
from pll_jax.labels.coverage import audited_thresholds, coverage_thresholds, prediction_sets
from pll_jax.labels.label_noise import noisy_set_evidence
from tests.labels.synthetic import CLASSES, calibrated


def test_the_evidence_of_a_noisy_set_is_a_worked_value():
    evidence = noisy_set_evidence(np.array([[1, 1, 0, 0, 0], [1, 1, 1, 1, 1]], bool), 0.3)
    # 0.7 over the 4 pairs with the label, against 0.3 over the 6 without it.
    np.testing.assert_allclose(np.exp(evidence[0] - evidence[0, 0]), [1, 1, *[2 / 7] * 3])
    assert not evidence[1].any()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rate", [0, 0.1, 0.3])
def test_the_rate_of_sets_without_the_truth_is_found(rate, seed):
    logits, truth, rng = calibrated(3000, 4, seed)
    others = (
        truth[:, None] + rng.permuted(np.tile(range(1, CLASSES), (3000, 1)), axis=1)
    ) % CLASSES
    first = np.where(rng.random(3000) < rate, others[:, 1], truth)
    mask = np.eye(CLASSES, dtype=bool)[first] | np.eye(CLASSES, dtype=bool)[others[:, 0]]
    found = infer_labels(Annotations.empty(*mask.shape), candidates=mask, logits=logits)
    assert found.noise == pytest.approx(rate, abs=0.03 if rate else 0)
    assert np.isfinite(found.evidence).all() == (rate > 0)


def test_too_few_rows_give_every_label_with_a_warning(caplog):
    thresholds = coverage_thresholds(np.eye(2), np.eye(2))
    assert prediction_sets(np.eye(2), thresholds, 0.9).all()
    assert "too few rows" in caplog.text


def test_a_threshold_is_the_conformal_quantile():
    scores = np.arange(1, 10) / 10
    probabilities, labels = np.c_[scores, 1 - scores], np.tile([1, 0], (9, 1))
    thresholds = coverage_thresholds(probabilities, labels)
    np.testing.assert_allclose(thresholds[[500, 800, 900, 901]], [0.5, 0.2, 0.1, 0])


@pytest.mark.parametrize("coverage", [0.8, 0.95])
@pytest.mark.parametrize("has_truth", [True, False])
def test_sets_reach_their_coverage(coverage, has_truth):
    logits, truth, _ = calibrated(8000, 1.5, 0)
    labels = np.eye(CLASSES)[truth] if has_truth else softmax(logits, axis=1)
    overconfident = softmax(2 * logits, axis=1)
    thresholds = coverage_thresholds(overconfident[:4000], labels[:4000])
    sets = prediction_sets(overconfident[4000:], thresholds, coverage)
    assert sets[range(4000), truth[4000:]].mean() == pytest.approx(coverage, abs=0.02)


def test_a_percentage_is_no_coverage():
    with pytest.raises(InputError, match=r"such as 0\.9, not 90"):
        prediction_sets(np.ones((1, 2)), np.zeros(1001), 90)


def test_an_audit_sets_the_thresholds_as_far_as_its_rows_reach():
    scores = np.arange(1, 10) / 10
    probabilities, labels = np.c_[scores, 1 - scores], np.tile([1, 0], (9, 1))
    thresholds = audited_thresholds(probabilities, labels, np.linspace(4, 0, 1001))
    np.testing.assert_allclose(thresholds[[500, 900, 950, 990]], [0.5, 0.1, 0.1, 0.04], 1e-6)
