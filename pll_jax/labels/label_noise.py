"""How far the given labels can be trusted: from votes or candidate sets to their evidence.

It is learned from the held-out logits of a classifier, which in turn learns from the evidence.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import scipy.optimize
from scipy.special import log_softmax, logsumexp

from pll_jax._base.evidence import candidates_in, posterior_of
from pll_jax.labels.annotations import Annotations
from pll_jax.labels.annotators import first_crowd, refine_crowd
from pll_jax.metrics.pooling import informative

Noise = Literal["auto"] | float  # How often a candidate set lacks the true label.

_ROUNDS = 8
_LEAST_NOISE, _MOST_NOISE = 1e-4, 0.6
# Sets count as noisy only if a classifier that is sure of itself keeps contradicting them.
_SUREST_SHARE, _LEAST_MISSES, _LEAST_GAIN = 0.25, 0.01, 4.0


class LabelModel(NamedTuple):
    evidence: np.ndarray
    noise: float  # How often a set lacks the true label, or all of a row's voters are misled.


def learn_labels(
    hard: np.ndarray,
    annotations: Annotations | None,
    noise: Noise,
    logits: np.ndarray | None = None,
) -> LabelModel:
    """From the `hard` evidence of the sets. Without `logits`, this is a first guess."""
    annotations = annotations or Annotations.empty(*hard.shape)
    if len(annotations.votes):
        model = _from_votes(hard, annotations, noise, logits)
    else:
        model = _from_sets(hard, annotations.is_certain, noise, logits)
    return model._replace(evidence=model.evidence.astype(np.float32))


def noisy_set_evidence(candidates: np.ndarray, rate: float) -> np.ndarray:
    """If a set of a given size lacks the true label at this rate, and is otherwise drawn evenly."""
    size, classes = candidates.sum(axis=1, keepdims=True), candidates.shape[1]
    with np.errstate(divide="ignore"):
        outside = np.log(rate * size / np.maximum(classes - size, 1))
    return np.where(candidates, np.log1p(-rate) * (size < classes), outside)


def _from_sets(
    hard: np.ndarray, is_certain: np.ndarray, noise: Noise, logits: np.ndarray | None
) -> LabelModel:
    mask = candidates_in(hard)

    def evidence_at(rate: float) -> np.ndarray:
        return np.where(is_certain[:, None], hard, noisy_set_evidence(mask, rate))

    if noise != "auto" or logits is None:
        rate = 0.0 if noise == "auto" else noise
        return LabelModel(evidence_at(rate), rate)
    rows = informative(hard) & ~is_certain
    rate, factor, likelihood = _most_likely(logits[rows], lambda rate: evidence_at(rate)[rows])
    gain = likelihood - _most_likely(logits[rows], lambda _: hard[rows])[2]
    surest = np.argsort(-log_softmax(factor * logits[rows], axis=1).max(axis=1))
    surest = surest[: math.ceil(_SUREST_SHARE * len(surest))]
    misses = np.sum(~mask[rows][surest, logits[rows][surest].argmax(axis=1)])
    is_noisy = gain > _LEAST_GAIN and misses - 2 * math.sqrt(misses) > _LEAST_MISSES * len(surest)
    return LabelModel(evidence_at(rate), rate) if is_noisy else LabelModel(hard, 0.0)


def _from_votes(
    hard: np.ndarray, annotations: Annotations, noise: Noise, logits: np.ndarray | None
) -> LabelModel:
    """Annotators often err together: at some rate, a row looks like another class to them all."""
    crowd, rate = first_crowd(annotations), 0.0 if noise == "auto" else noise
    is_voted = np.bincount(annotations.rows, minlength=len(hard)) > 0
    keeps_set, log_p = (annotations.is_certain | ~is_voted)[:, None], np.zeros(hard.shape)
    allowed = hard if noise == 0 else 0  # Without noise, somebody has voted for the true label.

    def evidence_at(rate: float) -> np.ndarray:
        return np.where(keeps_set, hard, _misled(crowd.evidence, rate) + allowed)

    for _ in range(_ROUNDS if logits is not None else 3):
        if logits is not None:
            rate = _LEAST_NOISE if noise == "auto" else noise
            _, factor, likelihood = _most_likely(logits, lambda _, at=rate: evidence_at(at))
            # A classifier that knows nothing would explain the votes at any rate.
            if (
                noise == "auto"
                and (free := _most_likely(logits, evidence_at))[2] > likelihood + _LEAST_GAIN
            ):
                rate, factor, _ = free
            log_p = factor * logits
        perceived = _misled(np.where(keeps_set, hard, log_softmax(log_p, axis=1)), rate)
        crowd = refine_crowd(crowd, annotations, posterior_of(perceived, crowd.evidence))
    return LabelModel(evidence_at(rate), rate)


def _misled(log_values: np.ndarray, rate: float) -> np.ndarray:
    """Mixes each class's value with the mean of the others', at this rate."""
    top = log_values.max(axis=1, keepdims=True)
    values = np.exp(log_values - top)
    others = (values.sum(axis=1, keepdims=True) - values) / (values.shape[1] - 1)
    return top + np.log((1 - rate) * values + rate * others + 1e-30)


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
