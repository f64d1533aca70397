"""Prediction sets by conformal calibration: the labels whose probability reaches a threshold."""

import logging
import math

import numpy as np

from pll_jax._base.errors import InputError

_LEVELS = 1000

_log = logging.getLogger(__name__)


def coverage_thresholds(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each coverage in steps of 0.001, the highest threshold that reaches it on n + 1 rows.

    `probabilities` come from models that did not train on their row. `labels` has each row's true
    label as a one-hot vector, or else the probability that each label is the true one.
    """
    scores, weights = probabilities[labels > 0], labels[labels > 0]
    order = np.argsort(-scores, kind="stable")
    needed = np.arange(_LEVELS + 1) * (len(labels) + 1) / _LEVELS
    ranks = np.searchsorted(np.cumsum(weights[order], dtype=float), needed - 1e-9)
    return np.append(scores[order], 0)[ranks].astype(np.float32)  # Too few rows give every label.


def audited_thresholds(
    probabilities: np.ndarray, labels: np.ndarray, estimated: np.ndarray
) -> np.ndarray:
    """Those of the audited rows. Beyond the coverage that so few can show, the `estimated` ones."""
    thresholds = coverage_thresholds(probabilities, labels)
    return np.minimum.accumulate(np.where(thresholds > 0, thresholds, estimated))


def prediction_sets(
    probabilities: np.ndarray, thresholds: np.ndarray, coverage: float
) -> np.ndarray:
    """A mask, ``[n, C]``. The likeliest label is always in the set."""
    if not 0 < coverage < 1:
        raise InputError(f"coverage is a probability between 0 and 1, such as 0.9, not {coverage}.")
    threshold = thresholds[math.ceil(round(coverage * _LEVELS, 6))]
    if threshold == 0 and len(probabilities):
        _log.warning("Warning: too few rows calibrated this model, so each set has every label.")
    return probabilities >= np.minimum(threshold, probabilities.max(axis=1, keepdims=True))
