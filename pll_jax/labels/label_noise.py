"""Candidate sets that may lack the true label."""

import dataclasses
import math
from collections.abc import Callable
from typing import Literal

import numpy as np
import scipy.optimize
from scipy.special import log_softmax, logsumexp

from pll_jax._base.evidence import evidence_of
from pll_jax.labels.annotations import Annotations
from pll_jax.labels.label_model import LabelFit
from pll_jax.metrics.pooling import informative

Noise = Literal["auto"] | float  # How often a candidate set lacks the true label.

_LEAST_NOISE, _MOST_NOISE = 1e-4, 0.6
# Sets count as noisy only if a classifier that is sure of itself keeps contradicting them.
_SUREST_SHARE, _LEAST_MISSES, _LEAST_GAIN = 0.25, 0.01, 4.0


@dataclasses.dataclass
class NoisySets:
    """A set lacks the true label at the rate `noise`. Estimating that takes a classifier."""

    noise: Noise = "auto"
    name = "sets"
    explanation = "All candidates of a row count the same."

    def fit(
        self, annotations: Annotations, candidates: np.ndarray, logits: np.ndarray | None = None
    ) -> LabelFit:
        """See `LabelModel`."""
        hard, is_certain = evidence_of(candidates), annotations.is_certain
        rate = 0.0 if self.noise == "auto" else self.noise
        if self.noise == "auto" and logits is not None:
            rows = informative(hard) & ~is_certain
            rate = _estimate_rate(candidates[rows], logits[rows]) if rows.any() else 0.0
        evidence = np.where(is_certain[:, None], hard, noisy_set_evidence(candidates, rate))
        evidence = evidence.astype(np.float32)
        if self.noise == "auto" and logits is not None and not rate:
            evidence = hard
        return LabelFit(evidence, evidence + (0.0 if logits is None else logits), rate)


def noisy_set_evidence(candidates: np.ndarray, rate: float) -> np.ndarray:
    """If a set of a given size lacks the true label at this rate, and is otherwise drawn evenly."""
    size, classes = candidates.sum(axis=1, keepdims=True), candidates.shape[1]
    with np.errstate(divide="ignore"):
        outside = np.log(rate * size / np.maximum(classes - size, 1))
    return np.where(candidates, np.log1p(-rate) * (size < classes), outside)


def _estimate_rate(mask: np.ndarray, logits: np.ndarray) -> float:
    rate, factor, likelihood = _most_likely(logits, lambda rate: noisy_set_evidence(mask, rate))
    gain = likelihood - _most_likely(logits, lambda _: evidence_of(mask))[2]
    surest = np.argsort(-log_softmax(factor * logits, axis=1).max(axis=1))
    surest = surest[: math.ceil(_SUREST_SHARE * len(surest))]
    misses = np.sum(~mask[surest, logits[surest].argmax(axis=1)])
    is_noisy = gain > _LEAST_GAIN and misses - 2 * math.sqrt(misses) > _LEAST_MISSES * len(surest)
    return rate if is_noisy else 0.0


def _most_likely(
    logits: np.ndarray, evidence_at: Callable[..., np.ndarray]
) -> tuple[float, float, float]:
    """The rate and the factor on the logits that explain the rows best, and that log-likelihood."""

    def loss(point: np.ndarray) -> float:
        log_p = log_softmax(point[1] * logits, axis=1)
        return -logsumexp(log_p + evidence_at(point[0]), axis=1).mean()

    # At the rate of pure chance, labels would say nothing, and beyond it they would be inverted.
    bounds = (_LEAST_NOISE, _MOST_NOISE * min(1, logits.shape[1] / 3)), (0.05, 20)
    best = scipy.optimize.minimize(loss, (0.02, 1.0), method="L-BFGS-B", bounds=bounds, tol=1e-6)
    return float(best.x[0]), float(best.x[1]), -best.fun * len(logits)
