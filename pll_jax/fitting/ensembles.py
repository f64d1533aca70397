"""The learner that adds up the best trials of a search, and learns how far to trust the labels."""

import dataclasses
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from pll_jax._base.errors import describe_failure
from pll_jax._base.evidence import posterior_of
from pll_jax._base.mapped import pick
from pll_jax._base.progress import with_progress
from pll_jax.features.scaling import Scaler
from pll_jax.fitting.folds import cross_fitting_splits
from pll_jax.fitting.record import describe
from pll_jax.fitting.search import FitJobs, Search, Trial
from pll_jax.labels.annotators import describe_annotators
from pll_jax.labels.coverage import coverage_thresholds
from pll_jax.labels.label_noise import LabelModel, learn_labels
from pll_jax.methods._shared.definition import Portfolio, Step
from pll_jax.methods.registry import configure, lookup
from pll_jax.metrics.criteria import covering_rate
from pll_jax.metrics.pooling import Pool, fit_pool, informative, set_likelihood
from pll_jax.training.config import changed
from pll_jax.training.learner import Fitted, Job, Run

_FINALISTS, _LEAST_SHARE = 3, 0.1
_MOST_EPOCHS = 200  # A few dozen rows are learned long before `min_steps`.
_LEAST_UNLABELLED = 0.05  # The share of such rows that is worth slow trials of its own.
# The most times that the chosen trials are fitted again, to what they revealed about the labels.
_REFITS = 2
_LEAST_CHANGE = 0.004  # In the training rows' posteriors, on average, that is worth it.


@dataclasses.dataclass(frozen=True, eq=False)
class Ensemble:
    """Its rows are those of `TrainingRows`. Its state has the members' ``"weights"`` and the
    ``"thresholds"`` of coverage."""

    portfolio: Portfolio
    fit: FitJobs

    def check(self, candidates: np.ndarray) -> tuple[str, ...]:
        return ()  # A trial that refuses the task is recorded, and the others go on.

    def bytes_in_parallel(self, run: Run, job: Job) -> int:
        return 0

    def learn(self, run: Run, jobs: Sequence[Job]) -> Iterator[Fitted]:
        is_alone = len(jobs) == 1
        for job in with_progress(jobs, None if is_alone else run.title, "search"):
            yield self._learn_one(run, job, progress=is_alone and bool(run.title))

    def _learn_one(self, run: Run, whole: Job, *, progress: bool) -> Fitted:
        is_used = informative(whole.evidence) | (not self.portfolio.skips_unlabelled)
        if whole.annotations:  # Votes say something even if they name every class.
            is_used[whole.annotations.rows] = True
        given, started = whole.take(is_used), time.monotonic()
        labels = learn_labels(given.evidence, given.annotations, self.portfolio.noise)
        search = Search(
            # With one length, the folds and the final fits share a compiled program.
            run=dataclasses.replace(
                run, length=len(given.row_ids), checkpoint_dir=None, title=None
            ),
            jobs=[dataclasses.replace(given, evidence=labels.evidence)],
            splits=[cross_fitting_splits(given, run.groups, self.portfolio.folds)],
            criterion=set_likelihood,
            fit=self.fit,
            unlabelled=None if is_used.all() else whole.take(~is_used),
            memory=run.checkpoint_dir,
        )
        title, annotations = "search" if progress else None, given.annotations
        has_votes = bool(annotations and len(annotations.votes))
        steps = self.portfolio.steps_for(
            votes=has_votes, unlabelled=bool(np.mean(~is_used) >= _LEAST_UNLABELLED)
        )
        records = _screen(search, with_progress(steps, title, "trial"), len(steps))
        finalists = _finalists(search, title and "cross-validating the best")
        for trial in finalists:
            records[trial]["final"] = float(trial.scores[0])
        shares = _pool(finalists, labels).shares
        chosen = [t for t, share in zip(finalists, shares, strict=True) if share >= _LEAST_SHARE]
        labels = self._refine(search, chosen, given, labels, title)

        pool, members = _pool(chosen, labels), []
        for trial, share in zip(chosen, pool.shares.tolist(), strict=True):
            records[trial]["share"] = share
            members += self.fit(search.run, trial.method, [search.job_of(trial, search.jobs[0])])
        held_out = _added(pool, chosen)
        posterior = posterior_of(held_out, labels.evidence)
        logits, evidence = np.empty(whole.evidence.shape), whole.evidence.copy()
        logits[is_used], evidence[is_used] = held_out, labels.evidence
        if search.unlabelled:
            others = pick(run.features, search.unlabelled.row_ids)
            logits[~is_used] = np.tensordot(pool.weights, [m.logits(others) for m in members], 1)
        for trial in search.trials:
            records[trial] |= {"error": describe_failure(trial.error)} if trial.error else {}
        record = describe(list(records.values()), pool.log_likelihood)
        screened = len(search.held_out(0, search.screening_folds))
        record |= {"folds": search.folds, "screening_rows": screened, "noise": labels.noise}
        rows = {"logits": logits, "posterior": posterior_of(logits, evidence), "annotators": []}
        if annotations and has_votes:
            rows["annotators"] = describe_annotators(annotations, posterior, run.class_names)
        thresholds = coverage_thresholds(softmax(held_out, axis=1), posterior)
        return Fitted(
            state={"weights": pool.weights.astype(np.float32), "thresholds": thresholds},
            scaler=Scaler.fit(run.features[:1], "none"),
            seconds=time.monotonic() - started,
            rows=rows,
            members=tuple(members),
            search=record,
        )

    def _refine(
        self, search: Search, chosen: list[Trial], given: Job, labels: LabelModel, title: str | None
    ) -> LabelModel:
        """Learns the labels' noise and the `chosen` trials in turn, until neither moves."""
        for refits in range(_REFITS + 1):
            logits, earlier = _added(_pool(chosen, labels), chosen), labels
            labels = learn_labels(given.evidence, given.annotations, self.portfolio.noise, logits)
            search.jobs = [dataclasses.replace(given, evidence=labels.evidence)]
            change = posterior_of(logits, labels.evidence) - posterior_of(logits, earlier.evidence)
            if refits == _REFITS or np.abs(change).sum(axis=1).mean() / 2 < _LEAST_CHANGE:
                break
            for trial in with_progress(chosen, title and "weighing the labels anew", "model"):
                trial.splits_done = 0
                search.advance(trial, search.folds)
                if trial.error:
                    raise trial.error
        return labels


def _screen(search: Search, steps: Iterable[Step], count: int) -> dict[Trial, dict[str, Any]]:
    """Each step changes its method's best settings so far. Returns each trial's record."""
    (job,), records = search.jobs, {}
    rows = search.held_out(0, search.screening_folds)
    rows = rows[informative(job.evidence[rows])]
    for method, changes in steps:
        earlier = [trial for trial in search.trials if trial.method == method]
        best = max(earlier, key=lambda trial: trial.scores[0]).settings if earlier else {}
        settings = best | dict(changes)
        config: Any = configure(method, settings, pixels=search.run.task.pixels)
        if hasattr(config, "min_steps") and "min_steps" not in settings:
            most_steps = _MOST_EPOCHS * math.ceil(len(job.row_ids) / config.batch_size)
            config = changed(config, {"min_steps": min(config.min_steps, most_steps)})
        if any(trial.config == config for trial in earlier):
            continue
        settings = {name: getattr(config, name) for name in settings}  # Of plain types.
        trial = search.screen(method, settings, config, of=count)
        records[trial] = {"method": lookup(method).name, "settings": settings, "share": 0.0}
        if not trial.error:
            covering = covering_rate(trial.logits[0][rows], job.evidence[rows])
            screening = float(trial.scores[0])
            records[trial] |= {"screening": screening, "covering_rate": covering, "final": None}
    return records


def _finalists(search: Search, title: str | None) -> list[Trial]:
    """The best few, through all folds, the best first. Alike ones add nothing to a pool."""
    best: dict[tuple[Any, ...], Trial] = {}
    for trial in search.ranked():
        kind = trial.method, trial.config.scaling, getattr(trial.config, "kernel", None)
        best.setdefault(kind, trial)
    few = list(best.values())[:_FINALISTS]
    for trial in with_progress(few, title, "model"):
        search.advance(trial, search.folds)
    finished = [trial for trial in search.ranked() if trial in few]
    return finished or _finalists(search, title)


def _pool(trials: Sequence[Trial], labels: LabelModel) -> Pool:
    return fit_pool(np.stack([trial.logits[0] for trial in trials]), labels.evidence)


def _added(pool: Pool, trials: Sequence[Trial]) -> np.ndarray:
    return np.tensordot(pool.weights, [trial.logits[0] for trial in trials], 1)
