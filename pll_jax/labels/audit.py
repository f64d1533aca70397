"""Audits: the true labels of rows that were drawn at random."""

import numpy as np
from scipy.special import betaincinv


def draw_review(
    posterior: np.ndarray,
    *,
    audit: int,
    doubtful: int,
    seed: int,
    is_certain: np.ndarray,
    is_audited: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows for a reviewer: at most `audit` random ones, and `doubtful` others.

    The random rows are uniform among those not yet audited, the certain ones included: to leave
    out rows that were settled for being doubtful would flatter the estimate. The others are the
    least confident of the rows that are not certain, the least first.
    """
    shuffled = np.random.default_rng(seed).permutation(len(posterior))
    audit_rows = shuffled[~is_audited[shuffled]][:audit]
    others = shuffled[~(is_certain | is_audited)[shuffled] & ~np.isin(shuffled, audit_rows)]
    return audit_rows, others[np.argsort(posterior[others].max(axis=1), kind="stable")[:doubtful]]


def share_right(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """For each row, whether its best class is the true one. Ties count by their share."""
    is_best = scores >= scores.max(axis=1, keepdims=True) - 1e-9
    return is_best[np.arange(len(truth)), truth] / is_best.sum(axis=1)


def estimate_right_labels(is_right: np.ndarray) -> dict[str, float]:
    """With Clopper and Pearson's 95% interval."""
    right, wrong = is_right.sum(), np.sum(1 - is_right)
    return {
        "estimate": float(is_right.mean()),
        "low": float(betaincinv(right, wrong + 1, 0.025)) if right else 0.0,
        "high": float(betaincinv(right + 1, wrong, 0.975)) if wrong else 1.0,
        "audited": len(is_right),
    }
