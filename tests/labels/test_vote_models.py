"""The models of votes, on synthetic people, rules and voters who share their mistakes."""

import dataclasses
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy.special import softmax

from pll_jax import InputError
from pll_jax.labels import Annotations, describe_annotators, infer_labels
from pll_jax.labels.audit import share_right
from pll_jax.labels.vote_weights import VoteWeights
from tests.labels.synthetic import CLASSES, calibrated, reviewed, voter, votes_of


def crowd(truth, rng):
    swaps = np.where(truth == 1, 2, voter(truth, 0.9, rng))
    newcomer = np.where(np.arange(len(truth)) < 5, (truth + 1) % CLASSES, -1)
    return votes_of([*(voter(truth, skill, rng) for skill in (0.95, 0.6, 0.3)), swaps, newcomer])


def right(scores, truth):
    return share_right(scores, truth).mean()


def test_the_package_needs_no_jax():
    code = "import sys, pll_jax.labels; sys.exit('jax' in sys.modules or 'pandas' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_with_certain_labels_the_matrices_are_plain_counts():
    _, truth, rng = calibrated(4000, 1, 0)
    votes = crowd(truth, rng)
    table = infer_labels(**reviewed(votes, truth, [], range(4000))).weights.table
    for at in range(3):
        cast = votes.voters == at
        counts = votes.votes[cast].T @ np.eye(CLASSES)[truth[votes.rows[cast]]]
        np.testing.assert_allclose(table[5 * at : 5 * at + 5], counts / counts.sum(0), atol=0.01)


@pytest.mark.parametrize("has_classifier", [False, True])
def test_people_are_told_apart_and_the_confidence_is_honest(has_classifier):
    logits, truth, rng = calibrated(1500, 1.5, 0)
    votes = crowd(truth, rng)
    found = infer_labels(votes, logits=logits if has_classifier else None)
    assert (found.model, found.right_labels) == ("people", None)
    assert right(found.posterior, truth) > right(votes.counts(), truth) + 0.05
    assert found.posterior.max(1).mean() == pytest.approx(right(found.posterior, truth), abs=0.06)
    *skilled, swaps, newcomer = describe_annotators(votes, found.posterior, "abcde")
    assert [one["accuracy"] for one in skilled] == pytest.approx([0.95, 0.6, 0.3], abs=0.08)
    assert swaps["usual_confusion"] == "b as c"
    assert newcomer["accuracy_low"] < 0.25 < 0.5 < newcomer["accuracy_high"]  # Of five votes.


def test_voters_who_share_mistakes_are_less_sure_than_independent_ones():
    _, truth, rng = calibrated(800, 1, 0)
    lure = voter(truth, 0, rng)
    difficulty = rng.beta(0.5, 1, 800)
    misled = [np.where(rng.random(800) < difficulty, lure, truth) for _ in range(12)]
    shared = infer_labels(votes_of(misled))
    apart = infer_labels(votes_of([voter(truth, 2 / 3, rng) for _ in range(12)]))
    assert (shared.model, apart.model) == ("correlated", "people")
    assert shared.posterior.max(axis=1).mean() < 0.94 < 0.97 < apart.posterior.max(axis=1).mean()


def test_a_rule_that_fires_on_most_rows_gives_way_to_narrow_ones():
    _, truth, rng = calibrated(1000, 1, 0)
    narrow = [np.where((truth == c) & (rng.random(1000) < 0.6), c, -1) for c in range(CLASSES)]
    votes = votes_of([*narrow, np.where(rng.random(1000) < 0.8, 0, -1)])
    found, is_covered = infer_labels(votes), np.max(narrow, axis=0) >= 0
    assert found.model == "rules"
    assert right(found.posterior[is_covered], truth[is_covered]) == 1
    assert found.posterior[~is_covered].max() < 0.3


def test_people_who_rarely_see_a_second_class_are_no_rules():
    rng = np.random.default_rng(0)
    truth, slots = (rng.random(300) < 0.05).astype(int), rng.integers(0, 100, (3, 300))
    columns = [np.where((slots == at).any(axis=0), truth, -1) for at in range(100)]
    assert infer_labels(votes_of(columns, 2)).model == "people"


def test_the_majority_keeps_its_ties():
    found = infer_labels(votes_of([[0, 0], [1, 0], [-1, 2]], 3), model="majority")
    assert share_right(found.posterior, np.array([1, 0])).tolist() == [0.5, 1]


@pytest.mark.parametrize("voters", [1, 3])
@pytest.mark.parametrize("strength", [0, 1])
def test_a_weak_classifier_does_not_overrule_good_voters(voters, strength):
    logits, truth, rng = calibrated(600, strength + 1e-9, 0)
    votes = votes_of([voter(truth, 0.97, rng) for _ in range(voters)])
    overconfident = 4 * logits + (1 - strength) * rng.normal(size=logits.shape)
    alone, beside = (infer_labels(votes, logits=one).posterior for one in (None, overconfident))
    assert right(beside, truth) > right(alone, truth) - 0.02


def test_rows_without_votes_get_their_candidates_or_the_classifier():
    logits, truth, rng = calibrated(200, 2, 0)
    votes = votes_of([np.r_[-1, -1, voter(truth[2:], 0.8, rng)] for _ in range(3)])
    sets = votes.sets()
    sets[1, 2:] = False
    posterior = infer_labels(votes, candidates=sets, logits=logits).posterior
    np.testing.assert_allclose(posterior[0], softmax(logits[0]))
    np.testing.assert_allclose(posterior[1], [*softmax(logits[1, :2]), 0, 0, 0])


def test_a_vote_for_several_labels_supports_each():
    _, truth, rng = calibrated(600, 1, 0)
    votes = votes_of([truth] * 3)
    votes.votes[range(1800), voter(truth[votes.rows], 0, rng)] = True
    is_decided = (votes.counts() == 1.5).sum(axis=1) == 1
    assert infer_labels(votes).posterior[is_decided, truth[is_decided]].min() > 0.6


def test_without_noise_the_label_is_one_of_the_votes():
    logits, truth, rng = calibrated(300, 3, 0)
    votes = crowd(truth, rng)
    assert (np.isfinite(infer_labels(votes, logits=logits, noise=0).evidence) == votes.sets()).all()


def test_new_votes_are_weighed_as_in_the_fit_and_by_name():
    logits, truth, rng = calibrated(2000, 1, 0)
    votes = crowd(truth, rng)
    found = infer_labels(votes, logits=logits)
    shared, personal = found.weights.arrays()
    shuffled = dataclasses.replace(
        votes, annotators=votes.annotators[::-1], voters=4 - votes.voters
    )

    def distance(arrays):
        scores = VoteWeights.restore(arrays).weigh(shuffled, votes.sets(), logits)
        return np.abs(softmax(scores, axis=1) - found.posterior).mean()

    assert distance(shared | personal) < 0.002 < 0.02 < distance(shared)


def test_memory_follows_the_votes():
    rng = np.random.default_rng(0)
    truth, rows = rng.integers(0, 200, 2000), np.repeat(np.arange(2000), 3)
    votes = dataclasses.replace(
        Annotations.empty(2000, 200),
        annotators=tuple(map(str, range(2000))),
        rows=rows,
        voters=rng.permutation(rows),
        votes=np.eye(200, dtype=bool)[voter(truth[rows], 0.8, rng, 200)],
    )
    tracemalloc.start()
    posterior, peak = infer_labels(votes).posterior, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6  # One matrix for each annotator would take 640e6.
    assert right(posterior, truth) > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "crowd"}, "model"),
        ({"logits": np.zeros((3, 2))}, r"shape \(2, 2\)"),
        ({"logits": np.full((2, 2), np.nan)}, "NaN"),
        ({"candidates": np.zeros((2, 2))}, "no candidate"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        infer_labels(votes_of([[0, 1]], 2), **options)
