"""Scores of a finished model against true labels."""

import numpy as np

from pll_jax.data.dataset import Dataset, candidates_of, labels_of
from pll_jax.model import Model


def accuracy(model: Model, dataset: Dataset) -> float:
    return float(np.mean(model.predict(dataset.features) == labels_of(dataset, "for accuracy")))


def labels_recovered(model: Model, dataset: Dataset) -> float:
    """The share of rows whose likeliest candidate is their true label."""
    guesses = model.predict(dataset.features, candidates=candidates_of(dataset))
    return float(np.mean(guesses == labels_of(dataset, "to score the recovered labels")))
