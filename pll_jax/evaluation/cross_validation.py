"""Shuffled k-fold cross-validation, with settings chosen inside each fold."""

import contextlib
import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import KFold

from pll_jax.data.dataset import Dataset
from pll_jax.data.validation import as_seed
from pll_jax.errors import InputError, require_choice
from pll_jax.evaluation import selection
from pll_jax.evaluation.metrics import fold_metrics
from pll_jax.evaluation.selection import Point
from pll_jax.evaluation.sweep import Sweep, chunk_name
from pll_jax.files import PathLike, write_array
from pll_jax.fitting import run_identity, supervision
from pll_jax.methods.registry import configure, lookup
from pll_jax.model import Model, load_model
from pll_jax.runs import CHECKPOINT_DIR, claim
from pll_jax.training.config import Config, Grid, changed
from pll_jax.training.members import Job

FOLDS_FILE = "folds.npy"


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class CrossValidation:
    """What `cross_validate` returns.

    Attributes:
        metrics: What docs/evaluation.md lists. Accuracies are there if the data has true labels.
        folds: The fold in which each row was tested, ``[n]``.
        logits: Each row's class scores from the model that did not train on it, ``[n, C]``.
        models: One for each fold.
    """

    metrics: dict[str, Any]
    folds: np.ndarray
    logits: np.ndarray
    models: list[Model]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """How to cross-validate, apart from the method and the seed."""

    folds: int
    grid: list[Point]
    criterion: str

    def require_fit(self, dataset: Dataset) -> None:
        require_choice("criterion", self.criterion, selection.CRITERIA)
        if not isinstance(self.folds, numbers.Integral) or not 2 <= self.folds <= len(dataset):
            raise InputError(
                f"folds must be from 2 to the number of rows, {len(dataset)}, not {self.folds}."
            )
        if len(self.grid) > 1 and len(dataset) * (self.folds - 1) < 2 * self.folds:
            raise InputError(f"{len(dataset)} rows are too few to select settings inside a fold.")


def cross_validate(
    dataset: Dataset,
    method: str,
    *,
    settings: Mapping[str, Any] | None = None,
    grid: Grid | None = None,
    criterion: str = selection.DEFAULT_CRITERION,
    folds: int = 10,
    seed: int = 0,
    output_dir: PathLike | None = None,
    devices: int | None = None,
    progress: bool = True,
) -> CrossValidation:
    """Tests every row once, on a model that has seen nothing of the row's fold.

    Args:
        dataset: The rows, with their candidate sets. Its test split is not used.
        method: A registered name, such as ``"mgpll"``.
        settings: Changes to the method's defaults. They are fixed, even if the grid names them.
        grid: The settings to choose among inside each fold: lists of values by name, tried in every
            combination, or a list of such tables. None means the method's own; ``{}``, no choice.
        criterion: What chooses: ``"calibrated_loss"``, ``"covering_rate"`` or
            ``"approximated_accuracy"`` on a fifth of the training rows, or ``"training_loss"``.
        folds: How many folds.
        seed: Draws the folds and the weights.
        output_dir: As in `fit`.
        devices: As in `fit`.
        progress: As in `fit`.
    """
    config, seed = configure(method, settings), as_seed(seed)
    points = selection.expand(
        lookup(method, settings).grid if grid is None else grid, config, settings or {}
    )
    plan = Plan(folds=folds, grid=points, criterion=criterion)
    plan.require_fit(dataset)
    identity = run_identity(dataset, method, config, seed) | dataclasses.asdict(plan)
    identity["folds"] = int(folds)
    with claim(output_dir, identity) if output_dir else contextlib.nullcontext() as folder:
        return run_folds(
            dataset,
            method,
            config,
            plan,
            seed=seed,
            folder=folder,
            devices=devices,
            progress=progress,
        )


def run_folds(
    dataset: Dataset,
    method: str,
    config: Config,
    plan: Plan,
    *,
    seed: int,
    folder: Path | None,
    devices: int | None,
    progress: bool,
    selected: Sequence[Point] | None = None,
    variant: Mapping[str, Any] | None = None,
) -> CrossValidation:
    """`cross_validate`, in a folder that the caller has claimed.

    `selected` gives each fold's settings in place of a search. `variant` changes the final models
    but not the search, as an ablation does.
    """
    fold_of, jobs = _split(supervision(dataset, method), config, plan.folds, seed)
    sweep = Sweep(
        dataset=dataset,
        method=method,
        length=max(len(job.row_ids) for job in jobs),
        most_jobs=plan.folds,
        devices=devices,
        progress=progress,
    )
    if folder:
        write_array(folder / FOLDS_FILE, fold_of)
    record: dict[str, Any] = {}
    if selected is None and len(plan.grid) > 1:
        scores = selection.score_grid(sweep, jobs, plan.grid, plan.criterion, folder)
        selected = [plan.grid[best] for best in scores.argmax(axis=0)]
        record["selection_scores"] = scores.tolist()
    selected = selected or plan.grid[:1] * plan.folds
    jobs = [
        dataclasses.replace(job, config=changed(config, {**point, **(variant or {})}))
        for job, point in zip(jobs, selected, strict=True)
    ]
    models = _fit_folds(sweep, jobs, folder)
    logits = np.empty((len(dataset), dataset.num_classes), np.float32)
    for fold, model in enumerate(models):
        logits[fold_of == fold] = model.logits(dataset.features[fold_of == fold])
    metrics = fold_metrics(dataset, fold_of, logits, models) | {"selected": list(selected)} | record
    return CrossValidation(metrics=metrics, folds=fold_of, logits=logits, models=models)


def _split(mask: np.ndarray, config: Config, folds: int, seed: int) -> tuple[np.ndarray, list[Job]]:
    """Folds are not stratified, since that would take true labels."""
    everything = Job(config=config, seed=seed, row_ids=np.arange(len(mask)), candidates=mask)
    seeds = np.random.SeedSequence(seed).generate_state(folds).tolist()
    fold_of, jobs = np.empty(len(mask), np.int32), []
    for fold, (training, test) in enumerate(
        KFold(folds, shuffle=True, random_state=seed).split(mask)
    ):
        fold_of[test] = fold
        jobs.append(dataclasses.replace(everything.take(training), seed=seeds[fold]))
    return fold_of, jobs


def _fit_folds(sweep: Sweep, jobs: Sequence[Job], folder: Path | None) -> list[Model]:
    paths = [folder / "models" / f"fold-{fold}.npz" for fold in range(len(jobs))] if folder else []
    if paths and all(path.exists() for path in paths):
        return [load_model(path) for path in paths]
    models: dict[int, Model] = {}
    for chunk in sweep.chunks(jobs):
        checkpoint_dir = folder / CHECKPOINT_DIR / chunk_name("folds", chunk) if folder else None
        fitted = sweep.fit([jobs[fold] for fold in chunk], f"{len(chunk)} folds", checkpoint_dir)
        models.update(zip(chunk, fitted, strict=True))
    for fold, path in enumerate(paths):
        if not path.exists():
            models[fold].save(path)
    return [models[fold] for fold in range(len(jobs))]
