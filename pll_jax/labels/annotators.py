"""How each annotator confuses the classes: Dawid and Skene's model (1979), with shrinkage.

An annotator's matrix starts from the crowd's, adjusted for their overall skill, and leaves it only
as far as their own votes bear out. A vote for several labels is one of them, we do not know which.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv, expit, logit

from pll_jax._base.limits import MOST_VALUES, require_at_most
from pll_jax.labels.annotations import Annotations

# The votes that a prior is worth: for an annotator's skill, and a choice for a matrix's row.
_SKILL_PRIOR, _ROW_PRIORS = 5.0, (2.0, 6.0, 20.0, 60.0, 200.0)
_FIRST_ACCURACY = 0.75


class Crowd(NamedTuple):
    confusions: np.ndarray  # [annotators, C, C]: the probability of each vote, by true class.
    evidence: np.ndarray  # [n, C]: the log-likelihood of each row's votes.


def first_crowd(annotations: Annotations) -> Crowd:
    """Before anything is learned, all annotators are alike, and right more often than not."""
    annotators, classes = len(annotations.annotators), annotations.votes.shape[1]
    require_at_most("The annotators' table", annotators * classes**2, MOST_VALUES // 10, "entries")
    matrix = np.where(np.eye(classes), _FIRST_ACCURACY, (1 - _FIRST_ACCURACY) / (classes - 1))
    evidence = _by_row(np.log(annotations.votes @ matrix.T), annotations)
    return Crowd(np.tile(matrix, (annotators, 1, 1)), evidence)


def refine_crowd(crowd: Crowd, annotations: Annotations, posterior: np.ndarray) -> Crowd:
    """One round of EM. Each vote is weighed by a matrix that was counted without it, so that an
    annotator with few votes cannot confirm their own."""
    vote, label = np.nonzero(annotations.votes)
    voter, truth = annotations.voters[vote], posterior[annotations.rows[vote]]
    starts = np.searchsorted(vote, np.arange(len(annotations.votes)))
    chances = crowd.confusions[voter, :, label]
    # For each label of each vote: the probability that it was the one meant, with each true class.
    meant = truth * chances / np.add.reduceat(chances, starts)[vote]
    counts = np.zeros(crowd.confusions.shape)
    np.add.at(counts.transpose(0, 2, 1), (voter, label), meant)
    totals, prior = counts.sum(axis=2), _prior(counts)

    def likelihoods(strength: float) -> np.ndarray:
        others = np.maximum(counts[voter, :, label] - meant, 0) + strength * prior[voter, :, label]
        return np.add.reduceat(others / (totals[voter] - truth + strength), starts)

    def score(strength: float) -> float:
        return np.sum(truth[starts] * np.log(likelihoods(strength)))

    strength = max(_ROW_PRIORS, key=score)
    confusions = (counts + strength * prior) / (totals[..., None] + strength)
    return Crowd(confusions, _by_row(np.log(likelihoods(strength)), annotations))


def describe_annotators(
    annotations: Annotations, posterior: np.ndarray, class_names: Sequence[str]
) -> list[dict[str, Any]]:
    """A row of annotators.csv for each annotator. A vote is right if it names the true label."""
    truth, records = posterior[annotations.rows], []
    crowd_accuracy = np.mean(np.sum(truth * annotations.votes, axis=1))
    order, sizes = np.argsort(annotations.voters, kind="stable"), np.bincount(annotations.voters)
    for name, cast in zip(annotations.annotators, np.split(order, sizes.cumsum()), strict=False):
        if not len(cast):
            continue
        votes, missed = annotations.votes[cast], truth[cast] * ~annotations.votes[cast]
        mistakes = missed.T @ (votes / votes.sum(axis=1, keepdims=True))
        true, given = np.unravel_index(mistakes.argmax(), mistakes.shape)
        right = len(cast) - missed.sum() + _SKILL_PRIOR * crowd_accuracy
        wrong = len(cast) + _SKILL_PRIOR - right
        low, high = betaincinv(right + 0.5, wrong + 0.5, [0.025, 0.975]).tolist()
        accuracy = float(right / (right + wrong))
        usual = f"{class_names[true]} as {class_names[given]}"
        is_seen = mistakes[true, given] >= 1
        records.append(
            {
                "annotator": name,
                "votes": len(cast),
                "accuracy": accuracy,
                "accuracy_low": min(low, accuracy),
                "accuracy_high": max(high, accuracy),
                "usual_confusion": usual if is_seen else None,
                "confusion_rate": float(mistakes[true, given] / truth[cast, true].sum())
                if is_seen
                else None,
            }
        )
    return records


def agreement(annotations: Annotations, class_names: Sequence[str]) -> dict[str, Any]:
    """How far the annotators agree, on the rows that have at least two votes.

    Returns:
        ``krippendorff_alpha`` for nominal labels; ``fleiss_kappa``, if all rows with votes have
        equally many, each for one label; and ``by_class``: where one vote names a class, how often
        another vote on that row does too. What is undefined is None.
    """
    counts, (vote, label, share) = annotations.counts(), annotations.entries()
    sizes = np.bincount(annotations.rows, minlength=len(counts))
    weights = (sizes > 1) / np.maximum(sizes - 1, 1)
    with_itself = np.bincount(label, share**2 * weights[annotations.rows[vote]], len(class_names))
    matches, totals = weights @ counts**2 - with_itself, (sizes > 1) @ counts
    alpha = kappa = None
    if np.count_nonzero(totals) > 1:
        total = totals.sum()
        disagreement = (1 - matches.sum() / total) / (1 - totals @ totals / total**2)
        alpha = float(1 - disagreement * (total - 1) / total)
        if np.ptp(sizes[sizes > 0]) == 0 and np.all(share == 1):
            kappa = float(1 - disagreement)
    by_class = {
        name: float(match / total) if total else None
        for name, match, total in zip(class_names, matches, totals, strict=True)
    }
    return {"krippendorff_alpha": alpha, "fleiss_kappa": kappa, "by_class": by_class}


def _prior(counts: np.ndarray) -> np.ndarray:
    """For each annotator, the crowd's matrix with the odds of a right vote moved to their skill."""
    classes, pooled = counts.shape[1], counts.sum(axis=0)
    eye, average = np.eye(classes), (np.trace(pooled) + 1) / (pooled.sum() + 2)
    pooled = pooled + classes * np.where(eye, average, (1 - average) / (classes - 1))
    right = np.trace(counts, axis1=1, axis2=2) + _SKILL_PRIOR * average
    skill = logit(right / (counts.sum(axis=(1, 2)) + _SKILL_PRIOR)) - logit(average)
    diagonal = expit(logit(pooled.diagonal() / pooled.sum(axis=1)) + skill[:, None])[..., None]
    wrong = pooled * (1 - eye)
    return diagonal * eye + (1 - diagonal) * wrong / wrong.sum(axis=1, keepdims=True)


def _by_row(by_vote: np.ndarray, annotations: Annotations) -> np.ndarray:
    evidence = np.zeros((len(annotations.is_certain), by_vote.shape[1]))
    np.add.at(evidence, annotations.rows, by_vote)
    return evidence
