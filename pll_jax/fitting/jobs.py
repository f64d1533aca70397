"""From jobs to models: together where the learner can, in as many chunks as memory asks for."""

import dataclasses
import logging
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from pll_jax._base.evidence import candidates_in
from pll_jax._base.text import counted
from pll_jax.features.task import Task
from pll_jax.fitting.ensembles import Ensemble
from pll_jax.methods._shared.definition import MethodLike, Portfolio
from pll_jax.methods.registry import build_method, lookup
from pll_jax.models.loading import keep_model, reusable_model
from pll_jax.models.model import Model
from pll_jax.training.config import BaseConfig, static_part
from pll_jax.training.learner import Job, Learner, Run

# What the jobs of one chunk may take together.
CHUNK_BYTES = 2**30
# The host's copies, the gradients and the updates make a job take a few times its arrays' size.
_WORKING_COPIES = 5

_log = logging.getLogger(__name__)


def fit_jobs(
    run: Run,
    method: MethodLike,
    jobs: Sequence[Job],
    *,
    portfolio: Portfolio | None = None,
    paths: Sequence[Path] = (),
    stage: str | None = None,
    first: int = 0,
) -> list[Model]:
    """Fits a model for each job.

    Args:
        run: What the jobs share.
        method: Their method.
        jobs: The models to fit.
        portfolio: Trials of that method. If it is given, each model is an ensemble of them.
        paths: Where each model is stored. Those that are there already are reused.
        stage: Names the checkpoints of the chunks. Without it, the jobs are not split.
        first: The number of the first job in those names.
    """
    found = (reusable_model(path, method, jobs[at].config) for at, path in enumerate(paths))
    models = {at: model for at, model in enumerate(found) if model}
    if models:
        _log.warning("Reused %s from %s.", counted(len(models), "finished model"), paths[0].parent)
    for positions in _by_program(jobs) if len(models) < len(jobs) else ():
        learner = learner_of(method, jobs[positions[0]].config, run.task, portfolio)
        size = learner.bytes_in_parallel(run, jobs[positions[0]]) if positions[1:] else 0
        for chunk in _chunks(positions, size if stage else 0):
            missing = [at for at in chunk if at not in models]
            # Jobs that train together share a checkpoint, so they resume together.
            todo, part = chunk if size and missing else missing, run
            if stage and run.checkpoint_dir:
                name = f"{stage}-{first + chunk[0]}-{first + chunk[-1]}"
                part = dataclasses.replace(run, checkpoint_dir=run.checkpoint_dir / name)
            for at in todo:
                run.announce(learner.check(candidates_in(jobs[at].evidence)))
            results = learner.learn(part, [jobs[at] for at in todo]) if todo else ()
            for at, fitted in zip(todo, results, strict=True):
                if at not in models:
                    models[at] = Model.of(fitted, method, jobs[at].config, run)
                    if paths:
                        keep_model(paths[at], models[at])
    return [models[at] for at in range(len(jobs))]


def learner_of(
    method: MethodLike, config: BaseConfig, task: Task, portfolio: Portfolio | None = None
) -> Learner:
    if list_trials := lookup(method).portfolio:
        portfolio = list_trials(config, task.pixels)
    return Ensemble(portfolio, fit_jobs) if portfolio else build_method(method, config, task)


def _by_program(jobs: Sequence[Job]) -> Iterable[list[int]]:
    groups: dict[BaseConfig, list[int]] = {}
    for position, job in enumerate(jobs):
        groups.setdefault(static_part(job.config), []).append(position)
    return groups.values()


def _chunks(positions: list[int], job_bytes: int) -> list[list[int]]:
    fitting = max(CHUNK_BYTES // (_WORKING_COPIES * job_bytes), 1) if job_bytes else len(positions)
    size = math.ceil(len(positions) / math.ceil(len(positions) / fitting))
    return [positions[start : start + size] for start in range(0, len(positions), size)]
