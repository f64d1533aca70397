"""Shuffled k-fold cross-validation, with settings chosen inside each fold."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pll_jax._base.errors import InputError
from pll_jax._base.files import PathLike, write_array
from pll_jax._base.mapped import pick
from pll_jax.data.dataset import Dataset, labels_of
from pll_jax.features.task import task_of
from pll_jax.fitting.fit import fit_identity, fit_models
from pll_jax.fitting.folders import as_begun, claim
from pll_jax.fitting.folds import assign_folds, count_units
from pll_jax.fitting.options import OnEpoch, Options, Plan
from pll_jax.fitting.search import DEFAULT_CRITERION
from pll_jax.labels.label_noise import Noise
from pll_jax.methods._shared.definition import MethodLike
from pll_jax.methods.registry import Point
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
    search_folds: int | None = None,
    noise: Noise | None = None,
    folds: int = 10,
    seed: int = 0,
    output_dir: PathLike | None = None,
    devices: int | None = None,
    progress: bool = True,
    on_epoch: OnEpoch | None = None,
) -> CrossValidation:
    """Tests every row once, on a model that has seen nothing of the row's fold.

    In each fold it does what `fit` does with the same arguments, except that `grid` is by default
    the method's own, and that `search_folds` is its `folds`. The seed also draws the `folds`. The
    data's groups stay whole, and its test split is not used.
    """
    options = Options(
        method=method,
        settings=settings,
        grid=grid,
        criterion=criterion,
        budget=budget,
        folds=search_folds,
        noise=noise,
        seed=seed,
        devices=devices,
        progress=progress,
        on_epoch=on_epoch,
    )
    plan = Plan(as_begun(options, output_dir), pixels=task_of(dataset).pixels)
    require_testable(plan, dataset, folds or 0)
    identity = fit_identity(plan, dataset, int(folds)) if output_dir else {}
    with claim(output_dir or None, identity, files=dataset.files) as folder:
        result = run_folds(plan, dataset, folds, folder)
    if folder:
        result.models[0].warn_of_kept_rows(folder)
    return result


def run_folds(
    plan: Plan,
    dataset: Dataset,
    folds: int,
    folder: Path | None,
    selected: Sequence[Point] | None = None,
) -> CrossValidation:
    """`cross_validate`, in a folder that the caller has claimed."""
    fold_of = assign_folds(len(dataset), folds, plan.options.seed, dataset.groups)
    if folder:
        write_array(folder / FOLDS_FILE, fold_of)
    models, selection = fit_models(plan, dataset, folder, test_folds=fold_of, selected=selected)
    logits = np.empty((len(dataset), dataset.num_classes), np.float32)
    for fold, model in enumerate(models):
        logits[fold_of == fold] = model.logits(pick(dataset.features, fold_of == fold))
    metrics = fold_metrics(dataset, fold_of, logits, models) | selection
    return CrossValidation(metrics=metrics, folds=fold_of, logits=logits, models=models)


def require_testable(plan: Plan, dataset: Dataset, folds: int | None) -> None:
    """Refuses data that lacks the rows for that many folds, or for None a labelled test split."""
    training_rows, most = len(dataset), count_units(len(dataset), dataset.groups)
    if folds is None:
        if dataset.test is None:
            raise InputError(f"{dataset.name} has no test split. Give a number of folds.")
        labels_of(dataset.test, "to score on its test split")
    elif isinstance(folds, numbers.Integral) and 2 <= folds <= most:
        training_rows = len(dataset) * (folds - 1) // folds
    else:
        units = "rows" if dataset.groups is None else "groups"
        raise InputError(f"folds must be from 2 to the number of {units}, {most}, not {folds}.")
    if len(plan.grid) > 1 and training_rows < 2:
        raise InputError(f"{len(dataset)} rows are too few to select settings inside a fold.")
