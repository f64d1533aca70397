"""The one search: it tries settings on held-out training rows, and scores them without true labels.

A grid keeps its best trial, and an `Ensemble` adds up the best few.
"""

import contextlib
import dataclasses
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from pll_jax._base.errors import DivergenceError, InputError
from pll_jax._base.evidence import candidates_in
from pll_jax._base.files import read_array, write_array
from pll_jax._base.identity import digest
from pll_jax._base.mapped import pick
from pll_jax._base.threads import side_by_side
from pll_jax.fitting.folds import Split, hold_out_fifth
from pll_jax.methods._shared.definition import MethodLike
from pll_jax.methods.registry import Point, build_method, lookup
from pll_jax.metrics.criteria import HELD_OUT_CRITERIA
from pll_jax.models.model import Model
from pll_jax.training.config import BaseConfig, identifying
from pll_jax.training.learner import Job, Run

# MGPLL's own rule: the smallest classification loss in training, with no rows held out.
TRAINING_LOSS = "training_loss"
CRITERIA = (*HELD_OUT_CRITERIA, TRAINING_LOSS)
DEFAULT_CRITERION = "calibrated_loss"

# Trials are screened on as many folds as it takes to hold out this many rows.
_SCREENING_ROWS = 400

FitJobs = Callable[..., list[Model]]  # `fit_jobs`, which in turn runs the searches of ensembles.


@dataclasses.dataclass(eq=False)
class Trial:
    """One choice of settings. For each job, it has held-out logits as far as `splits_done`."""

    number: int
    method: MethodLike
    settings: Point
    config: BaseConfig
    logits: list[np.ndarray]
    scores: np.ndarray
    splits_done: int = 0
    error: Exception | None = None


@dataclasses.dataclass(kw_only=True, eq=False)
class Search:
    """Runs each trial for all `jobs` at once, so that the folds of a study train together."""

    run: Run
    jobs: Sequence[Job]
    splits: Sequence[Sequence[Split]]  # As many for each job.
    # Of held-out logits and their evidence; higher is better. None scores by the training loss.
    criterion: Callable[[np.ndarray, np.ndarray], float] | None
    fit: FitJobs
    memory: Path | None  # A folder for results, from which a stopped search goes on.
    unlabelled: Job | None = None  # Further training rows, for the methods that can use them.
    threads: int = 1  # How many fits may run at once.
    trials: list[Trial] = dataclasses.field(default_factory=list)

    @classmethod
    def on_a_fifth(cls, run: Run, jobs: Sequence[Job], criterion: str, fit: FitJobs) -> Self:
        splits = [[hold_out_fifth(job, run.groups)] for job in jobs]
        if criterion == TRAINING_LOSS:
            splits = [[Split(np.arange(len(job.row_ids)), np.arange(0))] for job in jobs]
        score, memory = HELD_OUT_CRITERIA.get(criterion), run.checkpoint_dir
        return cls(run=run, jobs=jobs, splits=splits, criterion=score, fit=fit, memory=memory)

    @property
    def folds(self) -> int:
        return len(self.splits[0])

    @property
    def screening_folds(self) -> int:
        sizes = np.cumsum([len(split.held_out) for split in self.splits[0]])
        return min(int((sizes < _SCREENING_ROWS).sum()) + 1, self.folds)

    def screen(
        self, number: int, method: MethodLike, settings: Point, config: BaseConfig, *, of: int
    ) -> Trial:
        """Adds a trial, one `of` that many, and gives it a first score."""
        logits = [np.zeros(job.evidence.shape, np.float32) for job in self.jobs]
        scores = np.full(len(self.jobs), -np.inf)
        trial = Trial(number, method, settings, config, logits, scores)
        self.advance(trial, self.screening_folds, f"selection {number + 1}/{of}")
        self.trials.append(trial)
        return trial

    def advance(self, trial: Trial, splits: int, title: str = "") -> None:
        """Scores a trial on that many splits. If it fails, it keeps the error and others go on."""
        first, run = trial.number * len(self.jobs), self.run.titled(title)

        def fit(jobs: Sequence[Job]) -> list[Model]:
            return self.fit(run, trial.method, jobs, stage="selection", first=first)

        try:
            # A method's limit on the rows must not wait for the final fit, which has the most.
            for job in self.jobs if lookup(trial.method).build else ():
                learner = build_method(trial.method, trial.config, run.task)
                learner.check(candidates_in(job.evidence))
            if self.folds == 1:  # No logits are needed later on, so the scores are enough to keep.
                name = f"selection-{first}-{first + len(self.jobs) - 1}"
                trial.scores = self._remembered(name, lambda: self._score(trial, 1, fit))
            else:
                trial.scores = self._score(trial, splits, fit)
        except (InputError, DivergenceError) as error:
            trial.error = error

    def ranked(self, job: int = 0) -> list[Trial]:
        """The trials that went well, the best first."""
        errors = [trial.error for trial in self.trials if trial.error]
        if len(errors) == len(self.trials):
            raise errors[0]
        return sorted((t for t in self.trials if not t.error), key=lambda t: -t.scores[job])

    def selection(self) -> dict[str, Any]:
        """Each job's best settings, and every trial's scores: None for one that failed."""
        best = [self.ranked(job)[0].settings for job in range(len(self.jobs))]
        failed = [trial for trial in self.trials if trial.error]
        self.run.announce(f"The trial of {t.settings} failed. {t.error}" for t in failed)
        scores = [None if trial.error else trial.scores.tolist() for trial in self.trials]
        return {"selected": best, "selection_scores": scores}

    def job_of(self, trial: Trial, job: Job) -> Job:
        job = dataclasses.replace(job, config=trial.config, annotations=None, observer=None)
        if not (self.unlabelled and lookup(trial.method).uses_unlabelled):
            return job
        row_ids = np.concatenate([job.row_ids, self.unlabelled.row_ids])
        evidence = np.concatenate([job.evidence, self.unlabelled.evidence])
        return dataclasses.replace(job, row_ids=row_ids, evidence=evidence)

    def held_out(self, job: int, splits: int) -> np.ndarray:
        return np.sort(np.concatenate([split.held_out for split in self.splits[job][:splits]]))

    def _score(self, trial: Trial, splits: int, fit: FitJobs) -> np.ndarray:
        def training_jobs(number: int) -> list[Job]:
            pairs = zip(self.jobs, self.splits, strict=True)
            return [self.job_of(trial, job.take(own[number].training)) for job, own in pairs]

        def predict_split(number: int) -> None:
            held = [own[number].held_out for own in self.splits]
            rows = [job.row_ids[at] for job, at in zip(self.jobs, held, strict=True)]
            results = self._held_out_logits(trial, training_jobs(number), rows, fit)
            for table, at, part in zip(trial.logits, held, results, strict=True):
                table[at] = part

        if not self.criterion:
            return -np.array([_training_loss(model) for model in fit(training_jobs(0))])
        list(side_by_side(predict_split, range(trial.splits_done, splits), threads=self.threads))
        trial.splits_done = splits
        scores = []
        for at, (job, logits) in enumerate(zip(self.jobs, trial.logits, strict=True)):
            held = self.held_out(at, splits)
            scores.append(self.criterion(logits[held].astype(float), job.evidence[held]))
        return np.array(scores)

    def _held_out_logits(
        self, trial: Trial, jobs: Sequence[Job], rows: Sequence[np.ndarray], fit: FitJobs
    ) -> list[np.ndarray]:
        def compute() -> np.ndarray:
            pairs = zip(fit(jobs), rows, strict=True)
            return np.concatenate([m.logits(pick(self.run.features, own)) for m, own in pairs])

        seen = [part for job in jobs for part in (job.seed, job.row_ids, job.evidence)]
        name = f"trial-{digest(trial.number, identifying(trial.config), *seen)}"
        logits = compute() if self.folds == 1 else self._remembered(name, compute)
        return np.split(logits, np.cumsum(list(map(len, rows)))[:-1])

    def _remembered(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        if not self.memory:
            return compute()
        with contextlib.suppress(InputError):  # Absent or damaged: compute it.
            return read_array(self.memory / f"{name}.npy")
        write_array(self.memory / f"{name}.npy", result := compute())
        for checkpoints in self.memory.glob("selection-*[0-9]"):
            shutil.rmtree(checkpoints, ignore_errors=True)
        return result


def _training_loss(model: Model) -> float:
    for term in ("classification", "loss"):
        if term in model.history:
            return model.history[term][-1]
    raise InputError(f"{model.method} logs no loss to select by. Choose another criterion.")
