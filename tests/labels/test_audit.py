"""Audits, on synthetic votes and sets."""

import numpy as np
import pytest

from pll_jax.labels import Annotations, draw_review, infer_labels
from pll_jax.labels.audit import calibrate, estimate_right_labels, share_right
from tests.labels.synthetic import CLASSES, calibrated, reviewed, voter, votes_of


@pytest.fixture(scope="module")
def misled():
    """On a quarter of the rows all voters see another class, which no vote reveals."""
    _, truth, rng = calibrated(1200, 1, 0)
    seen = voter(truth, 0.75, rng)
    return votes_of([voter(seen, 0.85, rng) for _ in range(4)]), truth


def test_the_interval_is_clopper_and_pearsons():
    found = estimate_right_labels(np.arange(10.0) < 8)
    assert list(found.values()) == pytest.approx([0.8, 0.4439, 0.9748, 10], abs=1e-4)
    assert estimate_right_labels(np.ones(100))["low"] == pytest.approx(0.025**0.01)


def test_an_audit_reveals_a_shared_mistake(misled):
    votes, truth = misled
    assert infer_labels(votes).posterior.max(axis=1).mean() > 0.88
    found = infer_labels(**reviewed(votes, truth, range(300)))
    np.testing.assert_array_equal(found.posterior[:300], np.eye(CLASSES)[truth[:300]])
    right = share_right(found.posterior[300:], truth[300:]).mean()
    assert found.right_labels["low"] < right < found.right_labels["high"] < 0.82
    assert found.posterior[300:].max(axis=1).mean() == pytest.approx(right, abs=0.05)


def test_doubtful_rows_stay_out_of_the_estimate(misled):
    votes, truth = misled
    doubtful = np.argsort(infer_labels(votes).posterior.max(axis=1))[:200]
    assert infer_labels(**reviewed(votes, truth, [], doubtful)).right_labels is None
    alone, both = (infer_labels(**reviewed(votes, truth, range(100), d)) for d in ([], doubtful))
    assert both.right_labels == pytest.approx(alone.right_labels, abs=0.021)


def test_no_row_is_scored_by_a_fit_that_saw_its_answer():
    truth = np.arange(20)  # Only a row's own answer could favour its class.
    assert calibrate(np.zeros((2, 20, 20)), truth).right_labels["estimate"] == 0


def test_an_audit_may_choose_another_model():
    logits, truth, rng = calibrated(100, 3, 0)
    assert calibrate(np.stack([rng.normal(size=logits.shape), logits]), truth).choice == 1
    assert calibrate(np.stack([logits, 1.1 * logits]), truth).choice == 0


def test_audited_sets_are_scored_as_they_were_before():
    logits, truth, rng = calibrated(1000, 1, 0)
    sets = np.eye(CLASSES, dtype=bool)[[truth, voter(truth, 0, rng)]].any(axis=0)
    given = reviewed(Annotations.empty(*sets.shape), truth, range(400), sets=sets)
    found = infer_labels(**given, logits=logits)
    right = share_right(np.where(sets, logits, -np.inf), truth).mean()
    assert found.right_labels["estimate"] == pytest.approx(right, abs=0.05)


def test_random_rows_ignore_the_confidences_and_earlier_corrections():
    confidence, rows = np.linspace(0.5, 1, 10), np.arange(10)
    posterior = np.c_[confidence, 1 - confidence]
    options = {"audit": 2, "doubtful": 3, "is_certain": rows < 4, "is_audited": rows < 2}
    draws = [draw_review(posterior, seed=seed, **options) for seed in range(1000)]
    drawn = np.bincount(np.concatenate([audit for audit, _ in draws])) / 1000
    np.testing.assert_allclose(drawn, [0, 0, *[0.25] * 8], atol=0.04)
    for audit, doubtful in draws[:20]:
        assert doubtful.tolist() == [row for row in range(4, 10) if row not in audit][:3]
