"""The learner that adds up the best trials of a search, and learns how far to trust the labels."""

import dataclasses
import time
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import softmax

from pll_jax._base.evidence import posterior_of
from pll_jax._base.mapped import pick
from pll_jax._base.progress import with_progress
from pll_jax.features.scaling import Scaler
from pll_jax.fitting.folds import cross_fitting_splits
from pll_jax.fitting.record import describe
from pll_jax.fitting.search import FitJobs, Search, Trial
from pll_jax.fitting.trials import Trials
from pll_jax.labels.annotators import describe_annotators
from pll_jax.labels.coverage import coverage_thresholds
from pll_jax.labels.label_noise import LabelModel, learn_labels
from pll_jax.methods._shared.definition import Portfolio
from pll_jax.metrics.pooling import Pool, fit_pool, informative, set_likelihood
from pll_jax.training.learner import Fitted, Job, Run

_LEAST_SHARE = 0.1
_LEAST_UNLABELLED = 0.05  # The share of such rows that is worth slow trials of its own.
# The most times that the chosen trials are fitted again, to what they revealed about the labels.
_REFITS = 2
_LEAST_CHANGE = 0.004  # In the training rows' posteriors, on average, that is worth it.


@dataclasses.dataclass(frozen=True, eq=False)
class Ensemble:
    """For each row it gives the ``"evidence"``, and ``"held_out_logits"`` from models that did not
    train on it. Its state has the members' ``"weights"`` and the ``"thresholds"`` of coverage."""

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
        trials, title = Trials(search), "search" if progress else None
        has_votes = bool(given.annotations and len(given.annotations.votes))
        steps = self.portfolio.steps_for(
            votes=has_votes, unlabelled=bool(np.mean(~is_used) >= _LEAST_UNLABELLED)
        )
        for step in with_progress(steps, title, "trial"):
            trials.screen(*step)
        finalists = trials.finalists(title and "cross-validating the best")
        shares = _pool(finalists, labels).shares
        chosen = [t for t, share in zip(finalists, shares, strict=True) if share >= _LEAST_SHARE]
        search, labels = self._refine(search, chosen, given, labels, title)

        pool, members = _pool(chosen, labels), []
        for trial, share in zip(chosen, pool.shares.tolist(), strict=True):
            trials.records[trial]["share"] = share
            members += self.fit(search.run, trial.method, [search.job_of(trial, search.jobs[0])])
        held_out = _added(pool, chosen)
        posterior = posterior_of(held_out, labels.evidence)
        logits, evidence = np.empty(whole.evidence.shape), whole.evidence.copy()
        logits[is_used], evidence[is_used] = held_out, labels.evidence
        if search.unlabelled:
            others = pick(run.features, search.unlabelled.row_ids)
            logits[~is_used] = np.tensordot(pool.weights, [m.logits(others) for m in members], 1)
        record = describe(list(trials.records.values()), pool.log_likelihood)
        record |= {"folds": trials.folds, "screening_rows": trials.screening_rows}
        record["noise"] = labels.noise
        if given.annotations and has_votes:
            record["annotators"] = describe_annotators(
                given.annotations, posterior, run.class_names
            )
        thresholds = coverage_thresholds(softmax(held_out, axis=1), posterior)
        return Fitted(
            state={"weights": pool.weights.astype(np.float32), "thresholds": thresholds},
            scaler=Scaler.fit(run.features[:1], "none"),
            seconds=time.monotonic() - started,
            rows={"held_out_logits": logits, "evidence": evidence},
            members=tuple(members),
            search=record,
        )

    def _refine(
        self, search: Search, chosen: list[Trial], given: Job, labels: LabelModel, title: str | None
    ) -> tuple[Search, LabelModel]:
        """Learns the labels' noise and the `chosen` trials in turn, until neither moves."""
        for refits in range(_REFITS + 1):
            logits, earlier = _added(_pool(chosen, labels), chosen), labels
            labels = learn_labels(given.evidence, given.annotations, self.portfolio.noise, logits)
            search = dataclasses.replace(
                search, jobs=[dataclasses.replace(given, evidence=labels.evidence)]
            )
            change = posterior_of(logits, labels.evidence) - posterior_of(logits, earlier.evidence)
            if refits == _REFITS or np.abs(change).sum(axis=1).mean() / 2 < _LEAST_CHANGE:
                break
            for trial in with_progress(chosen, title and "weighing the labels anew", "model"):
                trial.splits_done = 0
                search.advance(trial, len(search.splits[0]))
        return search, labels


def _pool(trials: Sequence[Trial], labels: LabelModel) -> Pool:
    return fit_pool(np.stack([trial.logits[0] for trial in trials]), labels.evidence)


def _added(pool: Pool, trials: Sequence[Trial]) -> np.ndarray:
    return np.tensordot(pool.weights, [trial.logits[0] for trial in trials], 1)
