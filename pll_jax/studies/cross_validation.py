"""Shuffled k-fold cross-validation, with settings chosen inside each fold."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pll_jax._base.files import PathLike, write_array
from pll_jax._base.mapped import pick
from pll_jax._base.validation import as_seed
from pll_jax.data.dataset import Dataset
from pll_jax.features.task import task_of
from pll_jax.fitting.fit import OnEpoch, follow_plan, training_digest, whole_job
from pll_jax.fitting.folders import claim
from pll_jax.fitting.folds import assign_folds
from pll_jax.fitting.plan import Plan
from pll_jax.fitting.search import DEFAULT_CRITERION
from pll_jax.methods._shared.definition import MethodLike
from pll_jax.models.model import Model
from pll_jax.studies.scores import fold_metrics
from pll_jax.training.config import Grid

FOLDS_FILE = "folds.npy"


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class CrossValidation:
    """What `cross_validate` returns.

    Attributes:
        metrics: The scores by name. Accuracies are there if the data has true labels.
        folds: The fold in which each row was tested, ``[n]``.
        logits: Each row's class scores from the model that did not train on it, ``[n, C]``.
        models: One for each fold.
    """

    metrics: dict[str, Any]
    folds: np.ndarray
    logits: np.ndarray
    models: list[Model]


def cross_validate(
    dataset: Dataset,
    method: MethodLike,
    *,
    settings: Mapping[str, Any] | None = None,
    grid: Grid | None = None,
    criterion: str = DEFAULT_CRITERION,
    budget: int | None = None,
    folds: int = 10,
    seed: int = 0,
    output_dir: PathLike | None = None,
    devices: int | None = None,
    progress: bool = True,
    on_epoch: OnEpoch | None = None,
) -> CrossValidation:
    """Tests every row once, on a model that has seen nothing of the row's fold.

    In each fold it does what `fit` does with the same arguments, except that `grid` is by default
    the method's own; ``{}`` chooses nothing. The seed also draws the `folds`. The data's groups
    stay whole, and its test split is not used.
    """
    search: Any = {"grid": grid, "criterion": criterion, "budget": budget}
    plan = Plan.make(method, settings, pixels=task_of(dataset).pixels, folds=folds or 0, **search)
    plan.require_fit(dataset)
    identity = plan.identity(seed=as_seed(seed), data=training_digest(plan, dataset))
    with claim(output_dir or None, identity) as folder:
        options: Any = {"devices": devices, "progress": progress, "on_epoch": on_epoch}
        return run_folds(plan, dataset, int(seed), folder, **options)


def run_folds(
    plan: Plan, dataset: Dataset, seed: int, folder: Path | None, **options: Any
) -> CrossValidation:
    """`cross_validate`, in a folder that the caller has claimed. `options` are `follow_plan`'s."""
    assert plan.folds
    fold_of = assign_folds(len(dataset), plan.folds, seed, dataset.groups)
    if folder:
        write_array(folder / FOLDS_FILE, fold_of)
    whole, seeds = whole_job(plan, dataset, seed), np.random.SeedSequence(seed)
    jobs = [
        dataclasses.replace(whole.take(fold_of != fold), seed=fold_seed)
        for fold, fold_seed in enumerate(seeds.generate_state(plan.folds).tolist())
    ]
    models, record = follow_plan(plan, dataset, jobs, folder, **options)
    logits = np.empty((len(dataset), dataset.num_classes), np.float32)
    for fold, model in enumerate(models):
        logits[fold_of == fold] = model.logits(pick(dataset.features, fold_of == fold))
    metrics = fold_metrics(dataset, fold_of, logits, models) | record
    return CrossValidation(metrics=metrics, folds=fold_of, logits=logits, models=models)
