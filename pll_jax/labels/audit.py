"""Audits: the true labels of rows that were drawn at random."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import betaincinv, log_softmax, softmax

_FOLDS = 5
_LEAST_LOG_PROBABILITY = -7.0  # One answer that a model ruled out must not decide everything.
_SHIFT_SPREAD, _SCALE_SPREAD = 0.5, 0.5  # Of the Gaussian priors on the corrections.
_LEAST_GAIN = 2.0  # In log-likelihood, for another model to replace the first.
_PRIOR_ROWS = 10  # The audited rows that the confidences are worth as they were.


class Calibration(NamedTuple):
    """The posterior is ``softmax(sharpness * (scores[choice] + shift))``."""

    choice: int
    shift: np.ndarray
    sharpness: float
    right_labels: dict[str, float]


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


def calibrate(scores: np.ndarray, truth: np.ndarray) -> Calibration:
    """Chooses among models by their `scores` of the audited rows, ``[models, n, C]``.

    The first model is preferred. For `right_labels`, each row is scored by the choice and the
    shift that the other folds gave.
    """
    scores, is_right = log_softmax(scores, axis=2), np.empty(len(truth))
    fold_of = np.arange(len(truth)) % _FOLDS
    for fold in np.unique(fold_of):
        held = fold_of == fold
        choice, shift = _choose(scores[:, ~held], truth[~held])
        is_right[held] = share_right(scores[choice, held] + shift, truth[held])
    choice, shift = _choose(scores, truth)

    def confidence(log_sharpness: float) -> float:
        return softmax(np.exp(log_sharpness) * (scores[choice] + shift), axis=1).max(axis=1).mean()

    target = (is_right.sum() + _PRIOR_ROWS * confidence(0)) / (len(truth) + _PRIOR_ROWS)
    # The second term decides where the confidences cannot move, as with one candidate a row.
    best = minimize_scalar(lambda x: (confidence(x) - target) ** 2 + 1e-5 * x**2, bounds=(-4, 2))
    return Calibration(choice, shift, float(np.exp(best.x)), estimate_right_labels(is_right))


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


def _choose(scores: np.ndarray, truth: np.ndarray) -> tuple[int, np.ndarray]:
    fits = [_fit_shift(np.maximum(one, _LEAST_LOG_PROBABILITY), truth) for one in scores]
    choice = min(range(len(fits)), key=lambda at: fits[at][0] + _LEAST_GAIN * (at > 0))
    return choice, fits[choice][1]


def _fit_shift(scores: np.ndarray, truth: np.ndarray) -> tuple[float, np.ndarray]:
    """A logistic regression on the scores, with one scale: its loss, and each class's shift."""
    is_true = truth[:, None] == np.arange(scores.shape[1])
    spreads = np.append(_SCALE_SPREAD, np.full(scores.shape[1], _SHIFT_SPREAD))

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        scale, shifted = np.exp(point[0]), scores + point[1:]
        odds = np.exp(scale * (shifted - shifted.max(axis=1, keepdims=True)))
        shares = odds / odds.sum(axis=1, keepdims=True)
        surplus = scale * (shares - is_true)
        loss = np.sum((point / spreads) ** 2) / 2 - np.log(shares[is_true] + 1e-300).sum()
        return loss, np.append(np.sum(surplus * shifted), surplus.sum(axis=0)) + point / spreads**2

    bounds = [(-10, 10)] * len(spreads)  # A line search must not overflow.
    best = minimize(loss_and_gradient, 0 * spreads, jac=True, bounds=bounds, tol=1e-4)
    return best.fun, best.x[1:]
