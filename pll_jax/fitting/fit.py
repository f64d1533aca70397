"""From a data set and a method to fitted models."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pll_jax._base.evidence import candidates_in, evidence_of
from pll_jax._base.files import PathLike
from pll_jax._base.identity import digest
from pll_jax._base.validation import as_seed
from pll_jax.data.candidates import one_hot
from pll_jax.data.dataset import Dataset, candidates_of, labels_of
from pll_jax.features.task import task_of
from pll_jax.fitting.folders import CHECKPOINT_DIR, claim
from pll_jax.fitting.jobs import fit_jobs, learner_of
from pll_jax.fitting.plan import Plan
from pll_jax.fitting.record import chosen_trials
from pll_jax.fitting.search import DEFAULT_CRITERION, choose_settings
from pll_jax.methods._shared.definition import MethodLike
from pll_jax.methods.registry import Point, lookup
from pll_jax.models.migrations import migrate_checkpoint
from pll_jax.models.model import Model
from pll_jax.training.config import Grid
from pll_jax.training.learner import Fitted, Job, Run


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Epoch:
    """What an ``on_epoch`` callback gets. It is a copy, so the callback cannot steer training.

    Attributes:
        number: The epoch that has just ended, counted from 1.
        model: The model as it then is. Its ``history`` has the logged terms so far.
        fold: In a cross-validation, the fold that the model will be tested on; else 0.
        run: In a study, a name for the cell that can serve as a folder's.
    """

    number: int
    model: Model
    fold: int = 0
    run: str = ""


OnEpoch = Callable[[Epoch], object]


def fit(
    dataset: Dataset,
    method: MethodLike,
    *,
    settings: Mapping[str, Any] | None = None,
    grid: Grid | None = (),
    criterion: str = DEFAULT_CRITERION,
    budget: int | None = None,
    seed: int = 0,
    output_dir: PathLike | None = None,
    devices: int | None = None,
    progress: bool = True,
    on_epoch: OnEpoch | None = None,
) -> Model:
    """Trains a method on all rows of a data set.

    Args:
        dataset: The training rows, with their candidate sets.
        method: A registered name, such as ``"causalpll"``, or a `MethodDefinition`.
        settings: Changes to the method's defaults, such as ``{"epochs": 10}``. ``"backbone"`` may
            be a Flax module, and ``"optimizer"`` an optax optimiser.
        grid: The settings to choose among: lists of values by name, tried in every combination, or
            a list of such tables. None means the method's own. By default nothing is chosen.
        criterion: What chooses: ``"calibrated_loss"``, ``"covering_rate"`` or
            ``"approximated_accuracy"`` on a fifth of the training rows, or ``"training_loss"``.
        budget: Searches as ``pll-jax fit`` does: it tries that many points of the grid, by default
            the method's own, in five folds, and adds up the best few models.
        seed: Draws the first weights, the batches and all noise.
        output_dir: A folder for checkpoints and the model. The same call again resumes from it, or
            returns the finished model and says so.
        devices: The most devices to use, over all hosts; all by default.
        progress: Whether to show progress on standard error.
        on_epoch: Is called with an `Epoch` after each epoch of the final model. Solvers and
            ensembles have none.

    Raises:
        InputError: The data or the settings cannot be used, or the folder holds another run.
        DivergenceError: A loss became non-finite.
    """
    search: Any = {"grid": None if budget and grid == () else grid, "criterion": criterion}
    plan = Plan.make(method, settings, pixels=task_of(dataset).pixels, budget=budget, **search)
    job = whole_job(plan, dataset, as_seed(seed))
    identity = (
        plan.identity(seed=job.seed, data=training_digest(plan, dataset)) if output_dir else {}
    )
    with claim(output_dir or None, identity) as folder:
        options: Any = {"devices": devices, "progress": progress, "on_epoch": on_epoch}
        (model,), _ = follow_plan(plan, dataset, [job], folder, **options)
    return model


def follow_plan(
    plan: Plan,
    dataset: Dataset,
    jobs: Sequence[Job],
    folder: Path | None,
    *,
    devices: int | None,
    progress: bool,
    selected: Sequence[Point] | None = None,
    on_epoch: OnEpoch | None = None,
) -> tuple[list[Model], dict[str, Any]]:
    """Each job's model, in a folder that the caller has claimed, and the record of the search.

    `selected` gives each job's settings in place of a search.
    """
    run = run_on(dataset, folder, devices=devices, title=plan.name if progress else None)
    run = dataclasses.replace(run, length=max(len(job.row_ids) for job in jobs))
    record: dict[str, Any] = {"selected": list(selected or plan.grid[:1] * len(jobs))}
    if selected is None and len(plan.grid) > 1:
        learner = learner_of(plan.method, plan.config_at(plan.grid[0]), run.task)
        for job in jobs:  # A refusal must come before the search, whose jobs are smaller.
            run.announce(learner.check(candidates_in(job.evidence)))
        record = choose_settings(run, plan.method, jobs, plan.grid, plan.criterion, fit_jobs)
    jobs = [
        dataclasses.replace(job, config=plan.config_at(point))
        for job, point in zip(jobs, record["selected"], strict=True)
    ]

    def observe(fold: int, number: int, fitted: Fitted) -> None:
        model = Model._of(fitted, plan.method, jobs[fold].config, run)
        assert on_epoch
        on_epoch(Epoch(number=number, model=model, fold=fold))

    if on_epoch:
        jobs = [
            dataclasses.replace(j, observer=functools.partial(observe, k))
            for k, j in enumerate(jobs)
        ]
    run, stage = (run.titled(f"{plan.folds} folds"), "folds") if plan.folds else (run, None)
    paths = plan.model_paths(folder)
    models = fit_jobs(run, plan.method, jobs, portfolio=plan.portfolio, paths=paths, stage=stage)
    if plan.portfolio:
        record["selected"] = [chosen_trials(m.search["trials"])[0]["settings"] for m in models]
    return models, record


def run_on(dataset: Dataset, folder: Path | None, *, devices: int | None, title: str | None) -> Run:
    return Run(
        task=task_of(dataset),
        features=dataset.features,
        groups=dataset.groups,
        class_names=dataset.class_names,
        devices=devices,
        checkpoint_dir=folder / CHECKPOINT_DIR if folder else None,
        migrate_checkpoint=migrate_checkpoint,
        title=title,
    )


def whole_job(plan: Plan, dataset: Dataset, seed: int) -> Job:
    return Job(
        config=plan.config,
        seed=seed,
        row_ids=np.arange(len(dataset)),
        evidence=evidence_of(_supervision(plan, dataset)),
        annotations=None if lookup(plan.method).uses_true_labels else dataset.annotations,
    )


def training_digest(plan: Plan, dataset: Dataset) -> str:
    """Of all that a fit sees of the data."""
    groups = [] if dataset.groups is None else [dataset.groups]
    votes = vars(dataset.annotations).values() if dataset.annotations else ()
    return digest(
        dataset.features, _supervision(plan, dataset), dataset.class_names, *groups, *votes
    )


def _supervision(plan: Plan, dataset: Dataset) -> np.ndarray:
    """The mask that a method learns from. Only here can true labels reach one."""
    if lookup(plan.method).uses_true_labels:
        return one_hot(labels_of(dataset, f"to train {plan.name}"), dataset.num_classes)
    return candidates_of(dataset)
