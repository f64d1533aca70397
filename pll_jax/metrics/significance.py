"""Tests of whether methods differ: on one data set, and across several (Demšar, 2006)."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

LEVEL = 0.05
OUTCOMES = ("win", "tie", "loss")


class Verdict(NamedTuple):
    outcome: Literal["win", "tie", "loss"]  # For the first of the two.
    p_value: float


def paired_t_test(
    first: Sequence[float], second: Sequence[float], *, folds: int | None = None
) -> Verdict:
    """Two-sided, on the scores of two methods in the same two or more folds or seeds.

    With `folds` it is the corrected resampled test of Nadeau and Bengio (2003), which allows for
    the training rows that the folds share.
    """
    differences = np.subtract(first, second)
    if np.ptp(differences) < 1e-12:  # The statistic would be 0 / 0, or infinite.
        p_value = float(abs(differences[0]) < 1e-12)
    else:
        plain, count = stats.ttest_rel(first, second).statistic, len(differences)
        statistic = plain / np.sqrt(1 + count / (folds - 1)) if folds else plain
        p_value = float(2 * stats.t.sf(abs(statistic), count - 1))
    if p_value >= LEVEL:
        return Verdict("tie", p_value)
    return Verdict("win" if differences.mean() > 0 else "loss", p_value)


def tally(outcomes: Sequence[str]) -> str:
    """Wins, ties and losses, such as ``3/1/0``."""
    return "/".join(str(outcomes.count(outcome)) for outcome in OUTCOMES)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them stays within the level."""
    order = np.argsort(p_values)
    scaled = np.take(p_values, order) * np.arange(len(order), 0, -1)
    return np.minimum(np.maximum.accumulate(scaled), 1)[np.argsort(order)].tolist()


def wilcoxon(first: np.ndarray, second: np.ndarray) -> float:
    """The two-sided p-value, from each data set's score. Ties count half for each side."""
    differences = np.round(first - second, 9)
    if not differences.any():
        return 1.0
    return float(stats.wilcoxon(differences, zero_method="zsplit").pvalue)


def average_ranks(scores: np.ndarray) -> np.ndarray:
    """From ``[data sets, methods]``. The best has rank 1, and tied methods share their ranks."""
    return stats.rankdata(-scores.round(6), axis=1).mean(axis=0)


def friedman(scores: np.ndarray) -> float:
    """The p-value that three or more methods rank alike, from ``[data sets, methods]``."""
    scores = scores.round(6)
    return float(stats.friedmanchisquare(*scores.T).pvalue) if np.ptp(scores, axis=1).any() else 1.0


def critical_difference(datasets: int, methods: int) -> float:
    """Nemenyi's: average ranks that lie further apart differ significantly."""
    q = stats.studentized_range.ppf(1 - LEVEL, methods, np.inf) / np.sqrt(2)
    return float(q * np.sqrt(methods * (methods + 1) / (6 * datasets)))
