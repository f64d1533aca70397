"""The one fit: from a data set and options to models."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pll_jax._base.evidence import evidence_of
from pll_jax._base.files import PathLike
from pll_jax._base.identity import Identity, digest
from pll_jax.data.candidates import one_hot
from pll_jax.data.dataset import Dataset, candidates_of, labels_of
from pll_jax.features.task import task_of
from pll_jax.fitting.folders import CHECKPOINT_DIR, as_begun, claim
from pll_jax.fitting.identity import run_identity
from pll_jax.fitting.jobs import fit_jobs
from pll_jax.fitting.options import Epoch, OnEpoch, Options, Plan
from pll_jax.fitting.record import chosen_trials
from pll_jax.fitting.search import DEFAULT_CRITERION, Search
from pll_jax.labels.label_noise import Noise
from pll_jax.methods._shared.definition import MethodLike
from pll_jax.methods.registry import Point, lookup
from pll_jax.models import migrations
from pll_jax.models.model import Model
from pll_jax.models.model_file import MODEL_FILE
from pll_jax.training.config import Grid, changed
from pll_jax.training.learner import Fitted, Job, Run


class Fit(NamedTuple):
    models: list[Model]
    selection: dict[str, Any]  # The "selected" settings of each, and a grid's "selection_scores".


def fit(
    dataset: Dataset,
    method: MethodLike,
    *,
    settings: Mapping[str, Any] | None = None,
    grid: Grid | None = (),
    criterion: str = DEFAULT_CRITERION,
    budget: int | None = None,
    folds: int | None = None,
    noise: Noise | None = None,
    seed: int = 0,
    output_dir: PathLike | None = None,
    devices: int | None = None,
    progress: bool = True,
    on_epoch: OnEpoch | None = None,
) -> Model:
    """Trains a method on all rows of a data set. `Options` explains the arguments not listed here.

    Args:
        dataset: The training rows, with their candidate sets.
        output_dir: A folder for checkpoints and the model. The same call again resumes from it, or
            returns the finished model and says so.

    Raises:
        InputError: The data or the settings cannot be used, or the folder holds another run.
        DivergenceError: A loss became non-finite.
    """
    options = Options(
        method=method,
        settings=settings,
        grid=grid,
        criterion=criterion,
        budget=budget,
        folds=folds,
        noise=noise,
        seed=seed,
        devices=devices,
        progress=progress,
        on_epoch=on_epoch,
    )
    plan = Plan(as_begun(options, output_dir), pixels=task_of(dataset).pixels)
    identity = fit_identity(plan, dataset) if output_dir else {}
    with claim(output_dir or None, identity, files=dataset.files) as folder:
        (model,), _ = fit_models(plan, dataset, folder)
    if folder:
        model.warn_of_kept_rows(folder / MODEL_FILE)
    return model


def fit_models(
    plan: Plan,
    dataset: Dataset,
    folder: Path | None = None,
    *,
    test_folds: np.ndarray | None = None,
    selected: Sequence[Point] | None = None,
    keeps_models: bool = True,
) -> Fit:
    """Every fit and every evaluation goes through here, so what is evaluated is what ships.

    Args:
        plan: What to fit.
        dataset: The training rows.
        folder: Where a stopped fit goes on from. The caller has claimed it.
        test_folds: Each row's fold. If it is given, each fold gets a model of the other rows.
        selected: Each model's settings, in place of a search.
        keeps_models: Whether the folder gets the models too, and not only checkpoints.
    """
    options, jobs = plan.options, [whole_job(plan, dataset)]
    folds = None if test_folds is None else int(test_folds.max()) + 1
    if folds:
        seeds = np.random.SeedSequence(options.seed).generate_state(folds).tolist()
        jobs = [
            dataclasses.replace(jobs[0].take(np.asarray(test_folds) != fold), seed=seed)
            for fold, seed in enumerate(seeds)
        ]
    run = run_on(plan, dataset, folder, length=max(len(job.row_ids) for job in jobs))
    selection: dict[str, Any] = {"selected": list(selected or plan.grid[:1] * len(jobs))}
    if selected is None and len(plan.grid) > 1:
        search = Search.on_a_fifth(run, jobs, options.criterion, fit_jobs)
        for number, point in enumerate(plan.grid):
            config = changed(plan.config, point)
            search.screen(number, options.method, point, config, of=len(plan.grid))
        selection = search.selection()

    def observe(fold: int, on_epoch: OnEpoch, number: int, fitted: Fitted) -> None:
        model = Model.of(fitted, options.method, jobs[fold].config, run)
        on_epoch(Epoch(number=number, model=model, fold=fold))

    for fold, point in enumerate(selection["selected"]):
        observer = functools.partial(observe, fold, options.on_epoch) if options.on_epoch else None
        config = plan.final_config(point)
        jobs[fold] = dataclasses.replace(jobs[fold], config=config, observer=observer)
    models = fit_jobs(
        run.titled(f"{folds} folds") if folds else run,
        options.method,
        jobs,
        portfolio=plan.portfolio,
        paths=model_paths(folder, folds) if folder and keeps_models else (),
        stage="folds" if folds else None,
    )
    if plan.portfolio:
        selection["selected"] = [chosen_trials(m.search["trials"])[0]["settings"] for m in models]
    return Fit(models, selection)


def model_paths(folder: Path, test_folds: int | None) -> list[Path]:
    names = [f"models/fold-{fold}.npz" for fold in range(test_folds or 0)] or [MODEL_FILE]
    return [folder / name for name in names]


def run_on(plan: Plan, dataset: Dataset, folder: Path | None, *, length: int) -> Run:
    return Run(
        task=task_of(dataset),
        features=dataset.features,
        groups=dataset.groups,
        class_names=dataset.class_names,
        length=length,
        devices=plan.options.devices,
        checkpoint_dir=folder / CHECKPOINT_DIR if folder else None,
        migrate_checkpoint=migrations.checkpoint,
        title=plan.name if plan.options.progress else None,
    )


def whole_job(plan: Plan, dataset: Dataset) -> Job:
    return Job(
        config=plan.config,
        seed=plan.options.seed,
        row_ids=np.arange(len(dataset)),
        evidence=evidence_of(_supervision(plan, dataset)),
        annotations=None if lookup(plan.options.method).uses_true_labels else dataset.annotations,
    )


def fit_identity(plan: Plan, dataset: Dataset, test_folds: int | None = None) -> Identity:
    """Of the data, it has all that a fit sees."""
    groups = [] if dataset.groups is None else [dataset.groups]
    votes = dataset.annotations.contents() if dataset.annotations else ()
    labels = _supervision(plan, dataset), dataset.class_names
    data, task = {"data": digest(dataset.features, *labels, *groups, *votes)}, task_of(dataset)
    return run_identity(
        plan, task, data=data, annotations=dataset.annotations, test_folds=test_folds
    )


def _supervision(plan: Plan, dataset: Dataset) -> np.ndarray:
    """The mask that a method learns from. Only here can true labels reach one."""
    if lookup(plan.options.method).uses_true_labels:
        return one_hot(labels_of(dataset, f"to train {plan.name}"), dataset.num_classes)
    return candidates_of(dataset)
