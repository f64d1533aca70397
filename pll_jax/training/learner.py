"""The one interface of every kind of method: data and settings in, fitted state out."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from pll_jax.features.scaling import Scaler
from pll_jax.features.task import Task
from pll_jax.labels.annotations import Annotations
from pll_jax.training.checkpoints import Migration
from pll_jax.training.config import BaseConfig
from pll_jax.training.protocol import State

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    """One model to fit. Folds, seeds and the trials of a search are jobs."""

    config: BaseConfig
    seed: int
    row_ids: np.ndarray  # Its training rows among the features of the run, [n].
    evidence: np.ndarray  # Of those rows, [n, C].
    annotations: Annotations | None = None  # Of those rows. Only an ensemble reads them.
    # Sees a copy of the state after each epoch, with that epoch's number.
    observer: "Callable[[int, Fitted], object] | None" = None

    def take(self, positions: np.ndarray) -> "Job":
        return dataclasses.replace(
            self,
            row_ids=self.row_ids[positions],
            evidence=self.evidence[positions],
            annotations=self.annotations and self.annotations.take(positions),
        )


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """What some jobs share. Like a job, it has no place for true labels."""

    task: Task
    features: np.ndarray  # Unscaled, in memory or mapped.
    groups: np.ndarray | None = None
    class_names: tuple[str, ...] = ()
    # The rows in an epoch; by default, those of the largest job. Equal lengths share a program.
    length: int | None = None
    devices: int | None = None  # The most to use, over all hosts.
    checkpoint_dir: Path | None = None  # Training goes on from the latest checkpoint there.
    migrate_checkpoint: Migration | None = None
    title: str | None = None  # Of the progress display; None for no display.
    announced: set[str] = dataclasses.field(default_factory=set)

    def titled(self, part: str) -> "Run":
        return dataclasses.replace(self, title=self.title and f"{self.title}, {part}")

    def announce(self, notes: Iterable[str]) -> None:
        for note in (note for note in notes if note not in self.announced):
            self.announced.add(note)
            _log.warning("Note: %s", note)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Fitted:
    """What a learner makes of a job."""

    state: State  # Without what only training needs.
    scaler: Scaler
    seconds: float  # Its share of the time, compilation and earlier starts included.
    rows: dict[str, Any] = dataclasses.field(default_factory=dict)  # State of each training row.
    history: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # Means by epoch.
    # Of an ensemble: the models that it adds up, and how it chose them.
    members: tuple[Any, ...] = ()
    search: dict[str, Any] = dataclasses.field(default_factory=dict)


class Learner(Protocol):
    """Gradient methods, solvers, two-stage methods and ensembles each implement it."""

    @property
    def check(self) -> Callable[[np.ndarray], tuple[str, ...]]:
        """Sees a job's candidates before any work. It refuses them, or returns notes."""

    def learn(self, run: Run, jobs: Sequence[Job]) -> Iterable[Fitted]:
        """Fits jobs whose settings agree in their `static_part`."""

    def bytes_in_parallel(self, run: Run, job: Job) -> int:
        """The size of a job's arrays if jobs train together, and 0 if they are fitted in turn."""


def fit_scaler(job: Job, task: Task, training_rows: np.ndarray) -> Scaler:
    scaling = "none" if task.pixels else job.config.scaling
    return Scaler.fit(training_rows, scaling, allow_missing=task.allow_missing)
