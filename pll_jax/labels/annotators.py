"""What papers report of an annotation: each annotator's accuracy, and their agreement."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import betaincinv

from pll_jax.labels.annotations import Annotations
from pll_jax.labels.vote_models import SKILL_PRIOR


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
        right = len(cast) - missed.sum() + SKILL_PRIOR * crowd_accuracy
        wrong = len(cast) + SKILL_PRIOR - right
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
