"""Scores of finished models. Only here are their predictions held against true labels."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from pll_jax._base.evidence import evidence_of
from pll_jax.data.dataset import Dataset, candidates_of, labels_of
from pll_jax.metrics.criteria import approximated_accuracy, calibrated_log_coverage, covering_rate
from pll_jax.metrics.pooling import informative
from pll_jax.models.model import Model

Metrics = dict[str, Any]

# Accuracies for ordered classes, with the most classes that a prediction may be away.
TOLERANCES = {"mae3": 2, "mae5": 4, "within3": 3, "within5": 5}


def accuracy(model: Model, dataset: Dataset) -> float:
    return float(np.mean(model.predict(dataset.features) == labels_of(dataset, "for accuracy")))


def labels_recovered(model: Model, dataset: Dataset) -> float:
    """The share of rows whose likeliest candidate is their true label."""
    guesses = model.predict(dataset.features, candidates=candidates_of(dataset))
    return float(np.mean(guesses == labels_of(dataset, "to score the recovered labels")))


def split_metrics(dataset: Dataset, model: Model, logits: np.ndarray) -> Metrics:
    """Scores a model that was trained on `dataset`, from its logits for the test split."""
    assert dataset.test is not None
    is_right = logits.argmax(axis=1) == labels_of(dataset.test, "for accuracy")
    metrics = {"test_accuracy": float(is_right.mean()), "train_seconds": model.train_seconds}
    if dataset.labels is not None:
        metrics["train_labels_recovered"] = labels_recovered(model, dataset)
    return metrics


def fold_metrics(
    dataset: Dataset, fold_of: np.ndarray, logits: np.ndarray, models: Sequence[Model]
) -> Metrics:
    """Scores a cross-validation from its out-of-fold logits."""
    metrics: Metrics = {"train_seconds": sum(model.train_seconds for model in models)}
    if dataset.candidates is not None:
        # Any prediction covers an unlabelled row, so such rows only help to train.
        rows = informative(evidence_of(dataset.candidates))
        scores, evidence = logits[rows], evidence_of(dataset.candidates[rows])
        folds = [fold_of[rows] == fold for fold in np.unique(fold_of[rows])]
        metrics |= {
            "covering_rate": covering_rate(scores, evidence),
            "fold_covering_rates": [covering_rate(scores[f], evidence[f]) for f in folds],
            "approximated_accuracy": approximated_accuracy(scores, evidence),
            "calibrated_loss": -calibrated_log_coverage(scores, evidence),
        }
    if dataset.labels is None:
        return metrics

    distance = np.abs(logits.argmax(axis=1) - dataset.labels)
    for name, most in ({"test_accuracy": 0} | (TOLERANCES if dataset.ordered else {})).items():
        shares = np.bincount(fold_of, distance <= most) / np.bincount(fold_of)
        metrics |= {name: float(shares.mean()), f"{name}_std": float(shares.std(ddof=1))}
        metrics[f"fold_{name}" if most else "fold_accuracies"] = shares.tolist()
    if dataset.candidates is not None:
        recovered = [labels_recovered(m, dataset.take(fold_of != k)) for k, m in enumerate(models)]
        metrics["train_labels_recovered"] = float(np.mean(recovered))
    return metrics


def paired_scores(metrics: Metrics) -> list[float]:
    """The scores that can be paired with another method's: of each fold, else of each seed.

    They are accuracies, or covering rates if the data has no true labels.
    """
    for name in ("fold_accuracies", "fold_covering_rates", "seed_accuracies"):
        if name in metrics:
            return metrics[name]
    return [metrics["test_accuracy"]]


def mean_of(scores: Sequence[Metrics]) -> Metrics:
    """Of each figure, over folds or seeds. A single count stays a whole number."""
    return {name: statistics.mean(each[name] for each in scores) for name in scores[0]}


def over_seeds(runs: Sequence[Metrics]) -> Metrics:
    """What the seeds' metrics share, the mean of each figure, and how the test accuracy varies."""
    if len(runs) == 1:
        return dict(runs[0])
    means: Metrics = {"seeds": [run["seed"] for run in runs]}
    for name in (name for name in runs[0] if all(name in run for run in runs)):
        values = [run[name] for run in runs]
        if name.startswith("fold_"):
            means[name] = [share for shares in values for share in shares]
        elif all(value == values[0] for value in values):
            means[name] = values[0]
        elif isinstance(values[0], float):
            means[name] = float(np.mean(values))
        elif name == "latents":
            means[name] = mean_of(values)
    if "test_accuracy" in means:
        means["seed_accuracies"] = [run["test_accuracy"] for run in runs]
        means["seed_accuracy_std"] = float(np.std(means["seed_accuracies"], ddof=1))
    return means
