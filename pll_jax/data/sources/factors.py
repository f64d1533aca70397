"""Synthetic data whose latent factors are known."""

import itertools
from typing import NamedTuple

import numpy as np

from pll_jax.data.candidates import require_parameters, uniform_candidates
from pll_jax.data.dataset import Dataset

NUM_CLASSES = 10
_EXPANSIONS = (1, 4, 12)
_SLOPE, _NOISE = 0.2, 0.05


class FactorData(NamedTuple):
    dataset: Dataset  # With a test split of a tenth as many rows.
    test_factors: np.ndarray


def factor_data(*, factors: int, rows: int, q: float, seed: int) -> FactorData:
    """Factors from a Gaussian for each class, mixed by two orthonormal layers with leaky ReLU.

    Returns the `Dataset`, with uniform candidates at the rate `q`, and its test rows' factors.
    """
    require_parameters(q=q)
    rng, tested = np.random.default_rng([seed, factors]), max(rows // 10, 2)
    means = rng.normal(0, 1.5, (NUM_CLASSES, factors))
    deviations = np.exp(rng.uniform(np.log(0.3), np.log(1.5), means.shape))
    labels = rng.integers(NUM_CLASSES, size=rows + tested)
    x = z = means[labels] + deviations[labels] * rng.normal(size=(len(labels), factors))
    for narrow, wide in itertools.pairwise(_EXPANSIONS):
        x = x @ np.linalg.qr(rng.normal(size=(wide * factors, narrow * factors)))[0].T
        x = np.maximum(x, _SLOPE * x)
    x = (x - x[:rows].mean(axis=0)) / x[:rows].std(axis=0) + _NOISE * rng.normal(size=x.shape)
    mask = uniform_candidates(labels[:rows], NUM_CLASSES, q=q, seed=seed)
    test = Dataset(x[rows:], labels=labels[rows:], class_names=range(NUM_CLASSES))
    dataset = Dataset(x[:rows], mask, labels=labels[:rows], name="factors", test=test)
    return FactorData(dataset, z[rows:])
