"""Annotators, noisy sets and coverage, on synthetic votes whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from pll_jax import InputError
from pll_jax._base.evidence import evidence_of, posterior_of
from pll_jax.labels.annotators import describe_annotators, first_crowd, refine_crowd
from pll_jax.labels.coverage import coverage_thresholds, prediction_sets
from pll_jax.labels.label_noise import learn_labels, noisy_set_evidence
from pll_jax.reading.vote_frame import votes_of_columns

CLASSES = 5


def calibrated(rows, strength, seed):
    """Logits, and true labels that are drawn from them."""
    rng = np.random.default_rng(seed)
    logits = strength * rng.normal(size=(rows, CLASSES))
    return logits, np.argmax(logits + rng.gumbel(size=logits.shape), axis=1), rng


def crowd(truth, rng):
    def voter(accuracy):
        wrong = (truth + rng.integers(1, CLASSES, len(truth))) % CLASSES
        return np.where(rng.random(len(truth)) < accuracy, truth, wrong)

    votes = pd.DataFrame({"good": voter(0.95), "fair": voter(0.6), "poor": voter(0.3)})
    votes["swaps"] = np.where(truth == 1, 2, voter(0.9))
    votes["newcomer"] = pd.Series((truth[:5] + 1) % CLASSES)
    return votes_of_columns(votes, range(CLASSES))[1:]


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
    found = learn_labels(evidence_of(mask), None, "auto", logits)
    assert found.noise == pytest.approx(rate, abs=0.03 if rate else 0)
    assert np.isfinite(found.evidence).all() == (rate > 0)


def test_a_round_of_counting_agrees_with_plain_counts():
    _, truth, rng = calibrated(4000, 1, 0)
    _, votes = crowd(truth, rng)
    found = refine_crowd(first_crowd(votes), votes, np.eye(CLASSES)[truth]).confusions
    for voter in range(4):
        cast = votes.voters == voter
        counts = np.eye(CLASSES)[truth[votes.rows[cast]]].T @ votes.votes[cast]
        np.testing.assert_allclose(found[voter], counts / counts.sum(1, keepdims=True), atol=0.04)


@pytest.mark.parametrize("seed", range(3))
def test_annotators_are_told_apart_and_the_confidence_is_honest(seed):
    logits, truth, rng = calibrated(1500, 1.5, seed)
    mask, votes = crowd(truth, rng)
    posterior = posterior_of(
        logits, learn_labels(evidence_of(mask), votes, "auto", logits).evidence
    )
    counts = np.zeros(mask.shape)
    np.add.at(counts, votes.rows, votes.votes)
    right = np.mean(posterior.argmax(axis=1) == truth)
    assert right > np.mean(counts.argmax(axis=1) == truth) + 0.03
    assert posterior.max(axis=1).mean() == pytest.approx(right, abs=0.025)
    good, fair, poor, swaps, newcomer = describe_annotators(votes, posterior, "abcde")
    assert [one["accuracy"] for one in (good, fair, poor)] == pytest.approx(
        [0.95, 0.6, 0.3], abs=0.05
    )
    assert swaps["usual_confusion"] == "b as c"
    assert newcomer["votes"] == 5
    assert 0.25 < newcomer["accuracy"] < 0.5  # Five wrong votes prove little.


@pytest.mark.parametrize("seed", range(8))
def test_a_classifier_that_knows_nothing_does_not_overrule_two_class_votes(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 2, 56)
    mask, votes = votes_of_columns(
        pd.DataFrame(truth[:, None] ^ (rng.random((56, 3)) < 0.05)), None
    )[1:]
    logits = rng.normal(size=(56, 2))
    posterior = posterior_of(
        0.1 * logits, learn_labels(evidence_of(mask), votes, "auto", logits).evidence
    )
    assert np.mean(posterior.argmax(axis=1) == truth) > 0.94
    assert posterior.max(axis=1).mean() > 0.9


def test_too_few_rows_give_every_label_with_a_warning(caplog):
    thresholds = coverage_thresholds(np.eye(2), np.eye(2))
    assert prediction_sets(np.eye(2), thresholds, 0.9).all()
    assert "too few rows" in caplog.text


def test_without_noise_the_label_is_one_of_the_votes():
    logits, truth, rng = calibrated(300, 3, 0)
    mask, votes = crowd(truth, rng)
    assert (np.isfinite(learn_labels(evidence_of(mask), votes, 0.0, logits).evidence) == mask).all()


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
