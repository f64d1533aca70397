"""The learner that adds up the best trials of a search, and learns how far to trust the labels."""

import dataclasses
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from pll_jax._base.errors import describe_failure
from pll_jax._base.evidence import candidates_in, evidence_of, posterior_of
from pll_jax._base.mapped import pick
from pll_jax._base.progress import Progress, with_progress
from pll_jax._base.threads import side_by_side
from pll_jax.features.scaling import Scaler
from pll_jax.fitting.folds import cross_fitting_splits
from pll_jax.fitting.record import describe
from pll_jax.fitting.search import FitJobs, Search, Trial
from pll_jax.labels import Annotations, Inference, describe_annotators, infer_labels
from pll_jax.labels.coverage import audited_thresholds, coverage_thresholds
from pll_jax.methods._shared.definition import Portfolio, Step
from pll_jax.methods.registry import BUILT_IN, configure, lookup
from pll_jax.metrics.criteria import covering_rate
from pll_jax.metrics.pooling import Pool, fit_pool, informative, set_likelihood
from pll_jax.training.config import changed
from pll_jax.training.learner import Fitted, Job, Run
from pll_jax.training.parallel import threads_for_fits
from pll_jax.training.user_objects import UserObject, described

_FINALISTS, _LEAST_SHARE = 3, 0.1
_MOST_EPOCHS = 200  # A few dozen rows are learned long before `min_steps`.
_LEAST_UNLABELLED = 0.05  # The share of such rows that is worth slow trials of its own.
# The most times that the chosen trials are fitted again, to what they revealed about the labels.
_REFITS = 2
_LEAST_CHANGE = 0.004  # In the training rows' posteriors, on average, that is worth it.
# Beyond this, one fit keeps several cores busy and takes much memory. Narrow rows count as 128.
_MOST_VALUES_IN_THREADS, _MOST_THREADS = 2**22, 4


@dataclasses.dataclass(frozen=True, eq=False)
class Ensemble:
    """Its rows are those of `TrainingRows`. Its state has the members' ``"weights"``, the
    ``"thresholds"`` of coverage and, under ``"votes"``, the crowd's part of the `VoteWeights`."""

    portfolio: Portfolio
    fit: FitJobs

    def check(self, candidates: np.ndarray) -> tuple[str, ...]:
        return ()  # A trial that refuses the task is recorded, and the others go on.

    def bytes_in_parallel(self, run: Run, job: Job) -> int:
        return 0

    def learn(self, run: Run, jobs: Sequence[Job]) -> Iterator[Fitted]:
        is_alone = len(jobs) == 1
        for job in with_progress(jobs, None if is_alone else run.title, "search"):
            is_light = self._is_light(run, job)
            threads = min(threads_for_fits(run.devices), _MOST_THREADS) if is_light else 1
            # BLAS's own threads would spin on the cores that the other fits need.
            with threadpool_limits(1 if is_light else None, "blas"):
                fitted = self._learn_one(run, job, threads, progress=is_alone and bool(run.title))
            yield fitted

    def _is_light(self, run: Run, job: Job) -> bool:
        """Whether all fits are small and run no code of a user's, which threads might upset."""
        values = len(job.row_ids) * max(run.task.num_features, 128)
        return values <= _MOST_VALUES_IN_THREADS and all(
            lookup(method).name in BUILT_IN
            and changes.get("backbone", "mlp") == "mlp"
            and not any(isinstance(described(value), UserObject) for value in changes.values())
            for method, changes in self.portfolio.all_steps
        )

    def _learn_one(self, run: Run, whole: Job, threads: int, *, progress: bool) -> Fitted:
        annotations = whole.annotations or Annotations.empty(*whole.evidence.shape)
        is_used = informative(whole.evidence) | (not self.portfolio.skips_unlabelled)
        is_used[annotations.rows] = True  # Votes say something even if they name every class.
        # The search does not see an audit's answers, so that they can judge its held-out logits.
        hidden, sets = annotations.without_audit(candidates_in(whole.evidence))
        given = dataclasses.replace(whole, evidence=evidence_of(sets), annotations=hidden)
        given, started = given.take(is_used), time.monotonic()
        labels = self._infer(given)
        title, has_votes = "search" if progress else None, len(annotations.votes) > 0
        steps = self.portfolio.steps_for(
            votes=has_votes, unlabelled=bool(np.mean(~is_used) >= _LEAST_UNLABELLED)
        )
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
            threads=threads,
        )
        records = _screen(search, steps, title)
        finalists = _finalists(search, title and "cross-validating the best")
        for trial in finalists:
            records[trial]["final"] = float(trial.scores[0])
        shares = _pool(finalists, labels).shares
        chosen = [t for t, share in zip(finalists, shares, strict=True) if share >= _LEAST_SHARE]
        labels = self._refine(search, chosen, given, labels, title)

        pool, members = _pool(chosen, labels), []
        evidence, is_audited = whole.evidence.copy(), annotations.is_audited
        evidence[is_used & ~is_audited] = labels.evidence[~is_audited[is_used]]
        final = dataclasses.replace(given, evidence=evidence[is_used])
        for trial, share in zip(chosen, pool.shares.tolist(), strict=True):
            records[trial]["share"] = share
            members += self.fit(search.run, trial.method, [search.job_of(trial, final)])
        logits = np.empty(evidence.shape)
        logits[is_used] = _added(pool, chosen)
        if search.unlabelled:
            others = pick(run.features, search.unlabelled.row_ids)
            logits[~is_used] = np.tensordot(pool.weights, [m.logits(others) for m in members], 1)
        posterior = posterior_of(logits, evidence)
        if has_votes or is_audited.any():
            labels = self._infer(whole, logits)
            posterior = labels.posterior
        for trial in search.trials:
            records[trial] |= {"error": describe_failure(trial.error)} if trial.error else {}
        record = describe(list(records.values()), pool.log_likelihood)
        screened = len(search.held_out(0, search.screening_folds))
        record |= {"folds": search.folds, "screening_rows": screened, "noise": labels.noise}
        thresholds = _thresholds(softmax(logits, axis=1), posterior, is_used, is_audited)
        state: dict[str, Any] = {"weights": pool.weights.astype("f4"), "thresholds": thresholds}
        rows: dict[str, Any] = {"logits": logits, "posterior": posterior, "annotators": []}
        rows["right_labels"] = labels.right_labels
        if labels.weights:
            record |= {"vote_model": labels.model, "vote_explanation": labels.explanation}
            rows["annotators"] = describe_annotators(annotations, posterior, run.class_names)
            state["votes"], rows["vote_weights"] = labels.weights.arrays()
        return Fitted(
            state=state,
            scaler=Scaler.fit(run.features[:1], "none"),
            seconds=time.monotonic() - started,
            rows=rows,
            members=tuple(members),
            search=record,
        )

    def _infer(self, job: Job, logits: np.ndarray | None = None) -> Inference:
        annotations = job.annotations or Annotations.empty(*job.evidence.shape)
        sets, noise = candidates_in(job.evidence), self.portfolio.noise
        return infer_labels(annotations, candidates=sets, logits=logits, noise=noise)

    def _refine(
        self, search: Search, chosen: list[Trial], given: Job, labels: Inference, title: str | None
    ) -> Inference:
        """Learns the labels' noise and the `chosen` trials in turn, until neither moves."""
        for refits in range(_REFITS + 1):
            logits, earlier = _added(_pool(chosen, labels), chosen), labels
            labels = self._infer(given, logits)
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


def _screen(
    search: Search, steps: Sequence[Step], title: str | None
) -> dict[Trial, dict[str, Any]]:
    """Each step changes its method's best settings so far. Returns each trial's record."""
    (job,), numbers = search.jobs, range(len(steps))

    def take_step(number: int) -> None:
        method, changes = steps[number]
        earlier = [trial for trial in search.trials if trial.method == method]
        best = max(earlier, key=lambda t: (t.scores[0], -t.number)).settings if earlier else {}
        settings = best | dict(changes)
        config: Any = configure(method, settings, pixels=search.run.task.pixels)
        if hasattr(config, "min_steps") and "min_steps" not in settings:
            most_steps = _MOST_EPOCHS * math.ceil(len(job.row_ids) / config.batch_size)
            config = changed(config, {"min_steps": min(config.min_steps, most_steps)})
        if all(trial.config != config for trial in earlier):
            settings = {name: getattr(config, name) for name in settings}  # Of plain types.
            search.screen(number, method, settings, config, of=len(steps))

    def needs(number: int, earlier: int) -> bool:
        """A step that sets the same settings anew does not depend on how the earlier one fares."""
        (method, changes), (other, done) = steps[number], steps[earlier]
        return method == other and (changes.keys() != done.keys() or changes == done)

    with Progress(title, done=0, total=len(steps), unit="trial") as display:
        for _ in side_by_side(take_step, numbers, threads=search.threads, needs=needs):
            display.advance({})
    search.trials.sort(key=lambda trial: trial.number)
    return {trial: _record(search, trial) for trial in search.trials}


def _record(search: Search, trial: Trial) -> dict[str, Any]:
    record = {"method": lookup(trial.method).name, "settings": trial.settings, "share": 0.0}
    if trial.error:
        return record
    evidence, rows = search.jobs[0].evidence, search.held_out(0, search.screening_folds)
    rows = rows[informative(evidence[rows])]
    covering = covering_rate(trial.logits[0][rows], evidence[rows])
    return record | {"screening": float(trial.scores[0]), "covering_rate": covering, "final": None}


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


def _thresholds(
    probabilities: np.ndarray, posterior: np.ndarray, is_used: np.ndarray, is_audited: np.ndarray
) -> np.ndarray:
    estimated = coverage_thresholds(probabilities[is_used], posterior[is_used])
    return audited_thresholds(probabilities[is_audited], posterior[is_audited], estimated)


def _pool(trials: Sequence[Trial], labels: Inference) -> Pool:
    return fit_pool(np.stack([trial.logits[0] for trial in trials]), labels.evidence)


def _added(pool: Pool, trials: Sequence[Trial]) -> np.ndarray:
    return np.tensordot(pool.weights, [trial.logits[0] for trial in trials], 1)
