"""Fits a user's own rows, and finds their likely labels. The estimator and files share this."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from pll_jax._base.errors import InputError, name_rows
from pll_jax._base.evidence import evidence_of, posterior_of
from pll_jax.data.dataset import Dataset, candidates_of
from pll_jax.features.inputs import Inputs
from pll_jax.fitting.fit import run_on, whole_job
from pll_jax.fitting.jobs import fit_jobs
from pll_jax.fitting.plan import Plan
from pll_jax.labels.coverage import coverage_thresholds
from pll_jax.methods._shared.definition import MethodLike
from pll_jax.methods.registry import lookup
from pll_jax.metrics.criteria import covering_rate
from pll_jax.models.model import Model
from pll_jax.reading.examples import TrainingExamples


def encode_rows(
    inputs: Inputs, features: Any, mask: np.ndarray, *, progress: bool, **fields: Any
) -> Dataset:
    """The rows as numbers, without any true labels. `fields` are those of a `Dataset`."""
    if len(mask) != len(features):
        raise InputError(f"X has {len(features)} rows, but y has {len(mask)}.")
    if mask.shape[1] > 1 and mask.all() and not fields.get("annotations"):
        raise InputError("Every row of y has every class, so there is nothing to learn from.")
    numbers = inputs.apply(features, progress=progress)
    return Dataset(numbers, mask, name="y", allow_missing=True, **fields)


def settings_for(
    inputs: Inputs, method: MethodLike, settings: Mapping[str, Any] | None
) -> dict[str, Any]:
    """``auto`` has trials of its own for the features of an encoder."""
    is_told = inputs.encoders and hasattr(lookup(method).config, "embeddings")
    return ({"embeddings": True} if is_told else {}) | dict(settings or {})


def fit_with_posterior(
    plan: Plan,
    dataset: Dataset,
    *,
    seed: int,
    devices: int | None,
    progress: bool,
    folder: Path | None = None,
    **reading: Any,
) -> tuple[Model, np.ndarray]:
    """The model, and its training rows' logits, which are out of fold if it is an ensemble.

    A stopped fit goes on from `folder`. `reading` has the fields of the model's `Pipeline`.
    """
    mask = candidates_of(dataset)
    if lookup(plan.method).uses_true_labels:
        if rows := np.flatnonzero(mask.sum(axis=1) > 1).tolist():
            raise InputError(f"{plan.name} needs one label a row, unlike {name_rows(rows)}.")
        dataset = dataclasses.replace(dataset, labels=mask.argmax(axis=1))
    job = whole_job(plan, dataset, seed)
    run = run_on(dataset, folder, devices=devices, title=plan.name if progress else None)
    run = dataclasses.replace(run, length=len(dataset))
    (model,) = fit_jobs(run, plan.method, [job], portfolio=plan.portfolio)
    if (logits := model._rows.get("held_out_logits")) is None:
        logits = model.logits(dataset.features).astype(float)
    pipeline = dataclasses.replace(model._pipeline, **reading)
    posterior = posterior_of(logits, model._rows.get("evidence", job.evidence))
    return dataclasses.replace(model, _pipeline=pipeline, _posterior=posterior), logits


def calibrated_on(model: Model, logits: np.ndarray, labels: np.ndarray) -> Model:
    """With prediction sets from the held-out `logits` of the rows whose true label is known."""
    is_known = labels >= 0
    truth = labels[is_known, None] == np.arange(logits.shape[1])
    thresholds = coverage_thresholds(softmax(logits[is_known], axis=1), truth)
    return dataclasses.replace(model, _state={**model._state, "thresholds": thresholds})


def label_quality(
    examples: TrainingExamples, logits: np.ndarray, posterior: np.ndarray
) -> dict[str, float]:
    """Estimates that need no true labels; then, on the rows that have one, what they show."""
    labelled, predicted = ~examples.unlabelled, logits.argmax(axis=1)
    mask, confidence = examples.candidates[labelled], posterior.max(axis=1)
    metrics = {
        "covering_rate": covering_rate(logits[labelled], evidence_of(mask)),
        "constant_covering_rate": float(mask.mean(axis=0).max()),
        "approximated_accuracy": float(posterior[labelled, predicted[labelled]].mean()),
        "mean_confidence": float(confidence[labelled].mean()),
        "labels_outside_candidates": int(
            (~mask[range(len(mask)), posterior[labelled].argmax(axis=1)]).sum()
        ),
    }
    if examples.labels is None:
        return metrics
    is_known = examples.labels >= 0
    rows = is_known & labelled if (is_known & labelled).any() else is_known
    is_right = posterior.argmax(axis=1)[rows] == examples.labels[rows]
    doubtful = np.argsort(confidence[rows], kind="stable")[: -(-len(is_right) // 5)]
    return metrics | {
        "out_of_fold_accuracy": float(np.mean(predicted[rows] == examples.labels[rows])),
        "train_labels_recovered": float(is_right.mean()),
        "doubtful_labels_recovered": float(is_right[doubtful].mean()),
    }
