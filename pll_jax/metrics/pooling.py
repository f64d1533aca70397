"""Weights for adding up models' scores, fitted to held-out candidate sets.

The fit maximises the likelihood of the whole sets, ``sum_y p(y | x) p(s | y)``. A model that lets a
common class absorb a rare one covers the candidates perfectly, but cannot explain why the rare
label turns up just where it does. Of the criteria without true labels, only this one sees that.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax

from pll_jax._base.evidence import candidates_in, posterior_of

_ROUNDS = 2
_PARTS = 5
# A class's table of wrong labels starts from this many rows' worth of the overall one.
_PRIOR_ROWS = 2.0
# In units of the scores' spread. The least keeps a lone model's order of the classes.
_LEAST_WEIGHT, _WEIGHT_PENALTY = 0.05, 0.01


class Pool(NamedTuple):
    weights: np.ndarray  # On each model's scores. A lone model's is its inverse temperature.
    shares: np.ndarray  # How much of the sum's spread each model gives.
    log_likelihood: float  # Of a candidate set, on average.


def fit_pool(logits: np.ndarray, evidence: np.ndarray) -> Pool:
    """From out-of-fold `logits`, ``[models, n, C]``, the most trusted model's being first."""
    rows = informative(evidence)
    logits, evidence = logits[:, rows], evidence[rows]
    centered = logits - logits.mean(axis=2, keepdims=True, dtype=float)
    spread = np.maximum(centered.std(axis=(1, 2)), 1e-12)
    scores = centered / spread[:, None, None]
    weights = _best_weights(scores, evidence, np.full(len(scores), 1 / len(scores)))
    refined = evidence
    # Evidence other than a plain set's is a model of the observation already.
    for _ in range(_ROUNDS if np.isin(evidence, (0, -np.inf)).all() else 0):
        posterior = posterior_of(np.tensordot(weights, scores, 1), refined)
        refined = set_log_likelihoods(posterior, evidence)
        weights = _best_weights(scores, refined, weights)
    joint = log_softmax(np.tensordot(weights, scores, 1), axis=1) + refined
    return Pool(weights / spread, weights / weights.sum(), float(logsumexp(joint, axis=1).mean()))


def set_likelihood(logits: np.ndarray, evidence: np.ndarray) -> float:
    """The criterion for one model's held-out logits."""
    return fit_pool(logits[None], evidence).log_likelihood


def informative(evidence: np.ndarray) -> np.ndarray:
    """The rows that favour some class over another; or all, if none does."""
    rows = evidence.min(axis=1) < evidence.max(axis=1)
    return rows if rows.any() else ~rows


def set_log_likelihoods(posterior: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """``log p(s | y)``, ``[n, C]``, if each class brings each wrong label at a rate of its own.

    The rates for a row are counted on other rows, weighted by their `posterior`.
    """
    sets, result = candidates_in(evidence).astype(float), np.empty(evidence.shape)
    for part in range(_PARTS):
        in_part = np.arange(len(sets)) % _PARTS == part
        true, seen = posterior[~in_part], sets[~in_part]
        overall = ((seen - true).sum(axis=0) + 0.5) / ((1 - true).sum(axis=0) + 1)
        rates = (true.T @ seen + _PRIOR_ROWS * overall) / (true.sum(axis=0)[:, None] + _PRIOR_ROWS)
        present, absent = np.log(rates), np.log1p(-rates)
        np.fill_diagonal(present, 0)
        result[in_part] = sets[in_part] @ present.T + (1 - sets[in_part]) @ absent.T
    return result + evidence


def _best_weights(scores: np.ndarray, evidence: np.ndarray, start: np.ndarray) -> np.ndarray:
    # NumPy sums over a few classes far faster if they are not on the last axis.
    scores, evidence = (np.ascontiguousarray(x.swapaxes(-1, -2)) for x in (scores, evidence))

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.einsum("m,mcn->cn", weights, scores)
        (prior, total), (posterior, explained) = map(_normalized, (logits, logits + evidence))
        loss = _WEIGHT_PENALTY * weights @ weights + np.sum(total - explained)
        gradient = 2 * _WEIGHT_PENALTY * weights + np.einsum("mcn,cn->m", scores, prior - posterior)
        return loss / len(total), gradient / len(total)

    bounds = [(_LEAST_WEIGHT, None)] + [(0, None)] * (len(scores) - 1)
    return minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds).x


def _normalized(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The softmax and the logsumexp over the first axis."""
    shares = softmax(logits, axis=0)
    return shares, logits.max(axis=0) - np.log(shares.max(axis=0))
