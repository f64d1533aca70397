"""What all experiments share: their identity, their folder, their seeds and their record."""

import contextlib
import dataclasses
import functools
import logging
import shutil
import weakref
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from pll_jax._base.errors import InputError
from pll_jax._base.files import read_json, write_json
from pll_jax._base.identity import Identity, default_folder, digest
from pll_jax.data.dataset import Dataset
from pll_jax.features.scaling import are_pixels
from pll_jax.fitting.fit import Epoch, OnEpoch, follow_plan, run_on, whole_job
from pll_jax.fitting.folders import (
    CHECKPOINT_DIR,
    METRICS_FILE,
    SETTINGS_FILE,
    claim,
    environment,
    require_identity,
)
from pll_jax.fitting.folds import assign_folds
from pll_jax.fitting.jobs import fit_jobs
from pll_jax.fitting.plan import Plan
from pll_jax.methods.registry import Point
from pll_jax.models.loading import reusable_model
from pll_jax.models.model import Model
from pll_jax.models.model_file import MODEL_FILE, as_json
from pll_jax.studies.candidate_sources import CandidateSource
from pll_jax.studies.cross_validation import run_folds
from pll_jax.studies.epochs import EPOCHS_FILE, EpochScores
from pll_jax.studies.predictions import write_predictions
from pll_jax.studies.scores import split_metrics
from pll_jax.studies.stored_cells import copy_cell, stored_identity, with_stored_seeds
from pll_jax.training.parallel import separate_devices

CANDIDATES_FILE = "candidates.npy"

Metrics = dict[str, Any]
# Draws a seed's figures from its data and models into its folder, and returns further metrics.
Reporter = Callable[[Dataset, list[Model], Path], Metrics]

# A study has many experiments on one data set, which is slow to go through. Each call gives them a
# `Dataset` of its own, since the caller may change the arrays between two calls.
_FACTS: "weakref.WeakKeyDictionary[Dataset, tuple[str, bool]]" = weakref.WeakKeyDictionary()

_log = logging.getLogger(__name__)


class CallbackError(Exception):
    """Carries an error of the user's callback, which is no failure of the cell."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Experiment:
    """One method on one task, for one or more seeds."""

    dataset: Dataset
    source: CandidateSource
    plan: Plan
    seeds: Sequence[int]
    devices: int | None  # The most to use.
    progress: bool = True
    reporter: Reporter = lambda *_: {}
    # For each seed, the settings of each fold, in place of a search.
    selected: Mapping[int, Sequence[Point]] = dataclasses.field(default_factory=dict)
    label: str | None = None  # What tables call it, if not by its method's name.
    curves: bool = False  # Whether to score every epoch.
    on_epoch: OnEpoch | None = None
    aside: Path | None = None  # Where the files of a failed cell go, so that it starts afresh.
    # Finished cells elsewhere, by the digest of their identity. An equal one is copied.
    lenders: MutableMapping[str, Path] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.source.require_fit(self.dataset)
        self.plan.require_fit(self.dataset)

    def default_folder(self) -> Path:
        return default_folder(self.plan.name, self.dataset.name, self.identity(self.seeds))

    @property
    def name(self) -> str:
        return self.label or self.plan.name

    @property
    def has_pixels(self) -> bool:
        return _facts(self.dataset)[1]

    def with_lenders(self, lenders: dict[str, Path]) -> Self:
        return dataclasses.replace(self, lenders=lenders)

    def run(self, output_dir: Path) -> Metrics:
        """Runs whatever is not yet done. With several seeds, each has a folder of its own."""
        metrics, reused = self.run_counting(output_dir)
        if len(self.seeds) > 1:
            _log.warning(
                "Trained %d of the %d cells, and reused %d.",
                len(self.seeds) - len(reused),
                len(self.seeds),
                len(reused),
            )
        return metrics

    def run_counting(self, output_dir: Path, *, wait: bool = False) -> tuple[Metrics, list[int]]:
        """`run`, with the seeds that were reused."""
        identity = self.identity(self.seeds)
        with claim(
            output_dir, first := with_stored_seeds(identity, output_dir), wait=wait
        ) as folder:
            if first == identity and len(self.seeds) > 1:
                self._train_seeds_together(folder)
            runs, reused = [], []
            for seed in self.seeds:
                home = self.home_of(seed, folder)
                with (
                    claim(None if home == folder else home, self.identity([seed])),
                    self._afresh_after_failure(home),
                ):
                    reused += [seed] * self._finish(seed, home)
                runs.append(read_json(home / METRICS_FILE))
            if len(runs) == 1:
                return runs[0], reused
            means = as_json(_over_seeds(runs) | identity | self._record())
            # A folder that began with one seed holds that seed's own metrics.
            path = folder / (METRICS_FILE if "seeds" in first else "means.json")
            if (
                len(reused) < len(runs)
                or not path.exists()
                or read_json(path).get("seeds") != identity["seeds"]
            ):
                write_json(path, means)
            return read_json(path), reused

    @staticmethod
    def home_of(seed: int, folder: Path) -> Path:
        return folder if stored_identity(folder).get("seed") == seed else folder / f"seed-{seed}"

    def is_whole(self, home: Path) -> bool:
        """A quick look at one cell's folder, which opens no model."""
        extra = [home / METRICS_FILE, *[home / EPOCHS_FILE] * self.curves]
        return all(path.exists() for path in self.plan.model_paths(home) + extra)

    def read_finished(self, folder: Path) -> dict[int, Metrics]:
        """The metrics of each seed, from a folder in which this very experiment has been run."""
        runs = {}
        for seed in self.seeds:
            nested = folder / f"seed-{seed}"
            run = nested if nested.exists() else folder
            if not (run / METRICS_FILE).exists():
                raise InputError(f"{run} holds no finished run.")
            require_identity(run, self.identity([seed]), cure="Give the flags of that run.")
            runs[seed] = read_json(run / METRICS_FILE)
        return runs

    @contextlib.contextmanager
    def _afresh_after_failure(self, home: Path) -> Iterator[None]:
        """Mended code must not build on what faulty code left. The folder and its lock stay."""
        try:
            yield
        except (OSError, MemoryError, CallbackError):
            raise
        except Exception:
            if self.aside and not (home / METRICS_FILE).exists():
                shutil.rmtree(self.aside, ignore_errors=True)
                self.aside.mkdir(parents=True)
                for path in set(home.iterdir()) - {home / ".lock", home / SETTINGS_FILE}:
                    path.rename(self.aside / path.name)
            raise

    def _finish(self, seed: int, folder: Path) -> bool:
        """Completes one cell, in a folder that is claimed. Returns whether it was reused."""
        identity, plan, path = self.identity([seed]), self.plan, folder / METRICS_FILE
        if not path.exists() and (lender := self.lenders.get(digest(identity))):
            copy_cell(lender, folder)
        if is_reused := path.exists():
            paths = plan.model_paths(folder)
            if lost := [p for p in paths if not reusable_model(p, plan.method, plan.config)]:
                _log.warning("The finished run lacks a whole %s, so it is rebuilt.", lost[0])
                is_reused = False
            else:
                _log.warning("The run in %s is finished already, so it is reused.", folder)
        if not is_reused:
            dataset = self._with_candidates(seed, folder)
            metrics, models = self._train_and_score(dataset, seed, folder, self.selected.get(seed))
            metrics |= self.reporter(dataset, models, folder)
            metrics["mean_candidates"] = dataset.mean_candidates
            metrics["mask_digest"] = digest(dataset.candidates)
            write_json(path, metrics | identity | self._record())
        if self.curves and not (folder / EPOCHS_FILE).exists():
            if hasattr(plan.config, "epochs") and not plan.portfolio:
                self._retrace(seed, folder)
                return False
            EpochScores(folder, functools.partial(self._split, self.dataset, seed)).finish(0)
        return is_reused

    def _retrace(self, seed: int, folder: Path) -> None:
        """A run that nobody watched is trained once more for its curves. It takes the same way."""
        _log.info("Training %s again, for the scores of its epochs.", folder)
        selected, scratch = read_json(folder / METRICS_FILE).get("selected"), folder / "retraced"
        self._train_and_score(self._with_candidates(seed, folder), seed, scratch, selected)
        (scratch / EPOCHS_FILE).replace(folder / EPOCHS_FILE)
        shutil.rmtree(scratch)

    def _train_seeds_together(self, folder: Path) -> None:
        """Where there are several devices and no folds to fill them, leaves each seed's model."""
        plan, folders = self.plan, [folder / f"seed-{seed}" for seed in self.seeds]
        is_plain = plan.folds is None and plan.grid == [{}] and not plan.portfolio
        is_plain = is_plain and not (self.curves or self.on_epoch)
        is_lent = any(digest(self.identity([seed])) in self.lenders for seed in self.seeds)
        is_begun = any((home / CHECKPOINT_DIR).exists() for home in folders)
        is_done = all((home / MODEL_FILE).exists() for home in folders)
        # Its checkpoint resumes on any number of devices.
        is_spread = separate_devices(self.devices) > 1 or (folder / CHECKPOINT_DIR).exists()
        if is_begun or is_done or is_lent or not (is_plain and is_spread):
            return
        jobs = []
        for seed, home in zip(self.seeds, folders, strict=True):
            with claim(home, self.identity([seed])):
                job = whole_job(plan, self._with_candidates(seed, home), seed)
            jobs.append(dataclasses.replace(job, config=plan.config_at({})))
        title = f"{plan.name}, {len(jobs)} seeds" if self.progress else None
        run = run_on(self.dataset, folder, devices=self.devices, title=title)
        fit_jobs(run, plan.method, jobs, paths=[home / MODEL_FILE for home in folders])

    def _with_candidates(self, seed: int, folder: Path) -> Dataset:
        mask = self.source.stored(self.dataset, seed, folder / CANDIDATES_FILE)
        return self.dataset.with_candidates(mask)

    def _train_and_score(
        self, dataset: Dataset, seed: int, folder: Path, selected: Sequence[Point] | None
    ) -> tuple[Metrics, list[Model]]:
        plan, scores = self.plan, EpochScores(folder, functools.partial(self._split, dataset, seed))
        run = default_folder(self.name, dataset.name, self.identity([seed])).name

        def watch(epoch: Epoch) -> None:
            if self.curves:
                scores(epoch)
            try:
                if self.on_epoch:
                    self.on_epoch(dataclasses.replace(epoch, run=run))
            except Exception as error:
                raise CallbackError(error) from error

        options: Any = {"devices": self.devices, "progress": self.progress, "selected": selected}
        options["on_epoch"] = watch if self.curves or self.on_epoch else None
        if plan.folds:
            result = run_folds(plan, dataset, seed, folder, **options)
            metrics, models = result.metrics, result.models
            write_predictions(folder, dataset, result.logits, result.folds)
        else:
            assert dataset.test is not None
            models, record = follow_plan(
                plan, dataset, [whole_job(plan, dataset, seed)], folder, **options
            )
            logits = models[0].logits(dataset.test.features)
            metrics = split_metrics(dataset, models[0], logits) | record
            write_predictions(folder, dataset.test, logits, np.zeros(len(logits), int))
        if self.curves:
            scores.finish(sum(len(next(iter(model.history.values()), ())) for model in models))
        return metrics, models

    def _split(self, dataset: Dataset, seed: int, fold: int) -> tuple[Dataset, Dataset]:
        if not self.plan.folds:
            assert dataset.test is not None
            return dataset, dataset.test
        is_tested = assign_folds(len(dataset), self.plan.folds, seed, dataset.groups) == fold
        return dataset.take(~is_tested), dataset.take(is_tested)

    def _record(self) -> dict[str, Any]:
        return {"config": dataclasses.asdict(self.plan.config_at({}))} | environment(self.devices)

    def identity(self, seeds: Sequence[int]) -> Identity:
        return self.plan.identity(**self.task(seeds))

    def task(self, seeds: Sequence[int]) -> dict[str, Any]:
        return {
            "dataset": self.dataset.name,
            "candidates": self.source.settings,
            **({"seed": seeds[0]} if len(seeds) == 1 else {"seeds": list(seeds)}),
            "data_digest": _facts(self.dataset)[0],
        }


def _facts(dataset: Dataset) -> tuple[str, bool]:
    if dataset not in _FACTS:
        _FACTS[dataset] = data_digest(dataset), are_pixels(dataset.features)
    return _FACTS[dataset]


def data_digest(dataset: Dataset) -> str:
    splits = [split for split in (dataset, dataset.test) if split is not None]
    arrays = [array for split in splits for array in (split.features, split.labels)]
    arrays += vars(dataset.annotations).values() if dataset.annotations else ()
    return digest(*arrays, *([] if dataset.groups is None else [dataset.groups]))


def paired_scores(metrics: Metrics) -> list[float]:
    """The scores that can be paired with another method's: of each fold, else of each seed.

    They are accuracies, or covering rates if the data has no true labels.
    """
    for name in ("fold_accuracies", "fold_covering_rates", "seed_accuracies"):
        if name in metrics:
            return metrics[name]
    return [metrics["test_accuracy"]]


def mean_figures(runs: list[Metrics]) -> Metrics:
    figures = [name for name, value in runs[0].items() if isinstance(value, float)]
    return {name: float(np.mean([run[name] for run in runs])) for name in figures}


def _over_seeds(runs: list[Metrics]) -> Metrics:
    """The mean of each figure, and how the test accuracy varies between seeds."""
    means = mean_figures(runs)
    if "test_accuracy" in means:
        means["seed_accuracies"] = [run["test_accuracy"] for run in runs]
        means["seed_accuracy_std"] = float(np.std(means["seed_accuracies"], ddof=1))
    for name in ("fold_accuracies", "fold_covering_rates"):
        if name in runs[0]:
            means[name] = [share for run in runs for share in run[name]]
    return means
