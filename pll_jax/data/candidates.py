"""Generators of synthetic candidate sets. The true label is always a candidate."""

import math
from typing import Any

import numpy as np

from pll_jax.data.validation import as_labels, as_seed
from pll_jax.errors import InputError


def temperature_candidates(logits: Any, labels: Any, *, tau: float, seed: int = 0) -> np.ndarray:
    """CausalPLL, Eq. 8: c is a candidate with probability ``exp((z_c - max z) / tau)``.

    Args:
        logits: Scores z of a network trained on clean labels, ``[n, C]``. Their scale sets the
            difficulty as much as `tau` does; `pll_jax.reference_logits` gives the standard ones.
        labels: True class indices, ``[n]``.
        tau: The temperature. Higher values give larger sets.
        seed: Draws the sets.

    Returns:
        A boolean mask, ``[n, C]``.
    """
    require_parameters(tau=tau)
    logits, is_true = _logits_and_truth(logits, labels)
    return _draw(np.exp((logits - logits.max(axis=1, keepdims=True)) / tau), is_true, seed)


def valen_candidates(logits: Any, labels: Any, *, seed: int = 0) -> np.ndarray:
    """VALEN's generator: c is a candidate with probability ``p_c`` over the largest wrong ``p``.

    The likeliest wrong label is therefore always a candidate. Arguments and result are those of
    `temperature_candidates`.
    """
    logits, is_true = _logits_and_truth(logits, labels)
    wrong = np.where(is_true, logits.min(), logits)
    return _draw(np.exp(wrong - wrong.max(axis=1, keepdims=True)), is_true, seed)


def uniform_candidates(labels: Any, num_classes: int, *, q: float, seed: int = 0) -> np.ndarray:
    """Makes each wrong label a candidate with probability `q`. Returns a mask, ``[n, C]``."""
    require_parameters(q=q)
    return _draw(q, one_hot(as_labels(labels, None, num_classes), num_classes), seed)


def one_hot(labels: np.ndarray, num_classes: int) -> np.ndarray:
    return labels[:, None] == np.arange(num_classes)


def require_parameters(*, tau: float = 1.0, **probabilities: float) -> None:
    """Checks those parameters of the generators that do not depend on the data."""
    if not 0 < tau < math.inf:
        raise InputError(f"tau must be a finite number above 0, such as 16, not {tau:g}.")
    for name, value in probabilities.items():
        if not 0 <= value <= 1:
            raise InputError(f"{name} is a probability and must lie from 0 to 1, not {value:g}.")


def _logits_and_truth(logits: Any, labels: Any) -> tuple[np.ndarray, np.ndarray]:
    logits = np.asarray(logits, dtype=float)
    if logits.ndim != 2:
        raise InputError(f"logits must have shape (rows, classes), not {logits.shape}.")
    if not np.isfinite(logits).all():
        raise InputError("logits must be finite.")
    return logits, one_hot(as_labels(labels, *logits.shape), logits.shape[1])


def _draw(probabilities: np.ndarray | float, is_true: np.ndarray, seed: int) -> np.ndarray:
    return is_true | (np.random.default_rng(as_seed(seed)).random(is_true.shape) < probabilities)
