"""A cell is one method on one task with one seed: the unit of work, and of storage."""

import copy
import dataclasses
import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pll_jax._base.errors import InputError
from pll_jax._base.identity import Identity, cell_name, digest
from pll_jax.data.dataset import Dataset
from pll_jax.features.task import task_of
from pll_jax.fitting.identity import run_identity
from pll_jax.fitting.options import Options, Plan
from pll_jax.methods.registry import Point, program_digest
from pll_jax.models.model import Model
from pll_jax.studies.candidate_sources import CandidateSource
from pll_jax.studies.cross_validation import require_testable
from pll_jax.studies.scores import Metrics


class DataFacts(NamedTuple):
    """What a cell's identity needs of its data. Stored cells are found by it without the data."""

    name: str
    pixels: bool
    digest: str | None = None
    mask_digest: str | None = None  # Of its own candidate sets.


# A study has many cells on one data set, which is slow to go through. Each call gives them a
# `Dataset` of its own, since the caller may change the arrays, or their code, between two calls.
_KNOWN: "weakref.WeakKeyDictionary[Dataset, tuple[Any, ...]]" = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Cell:
    """One method on one task with one seed. An experiment is a list of them.

    Attributes:
        dataset: The rows. They need true labels if the candidates are drawn.
        options: The method, its settings, its search and the seed.
        candidates: Where the candidate sets come from; by default they are the data's own.
        folds: The folds of the cross-validation. None scores on the data's test split.
        label: What tables call the method, if not by its name.
        point: The swept values that it stands for.
        curves: Whether to score every epoch, in ``epochs.csv``.
        describe: Gets the data with its candidate sets, the models and the cell's folder. It may
            draw figures there, and returns further metrics.
        selected: Each fold's settings, in place of a search.
    """

    dataset: Dataset | DataFacts
    options: Options
    candidates: CandidateSource | None = None
    folds: int | None = None
    label: str | None = None
    point: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    curves: bool = False
    describe: Callable[[Dataset, list[Model], Path], Metrics] = lambda *_: {}
    selected: Sequence[Point] | None = None

    @functools.cached_property
    def plan(self) -> Plan:
        return Plan(self.options, pixels=facts_of(self.dataset).pixels)

    @functools.cached_property
    def identity(self) -> Identity:
        """Asking for it checks the cell, so that a mistake shows before any folder is taken."""
        facts, task, program_of = _known(self.dataset)
        if isinstance(self.dataset, Dataset):
            if self.candidates:
                self.candidates.require_fit(self.dataset)
            elif self.dataset.candidates is None:
                raise InputError(f"{facts.name} has no candidate sets, so name a generator.")
            require_testable(self.plan, self.dataset, self.folds)
        candidates = self.candidates.settings if self.candidates else {"mask": facts.mask_digest}
        data = {"dataset": facts.name, "candidates": candidates, "data_digest": facts.digest}
        folds = self.folds and int(self.folds)
        votes = None if self.candidates else getattr(self.dataset, "annotations", None)
        return run_identity(
            self.plan, task, data=data, annotations=votes, test_folds=folds, program_of=program_of
        )

    @functools.cached_property
    def name(self) -> str:
        """Equal cells have one name, and are computed once."""
        return cell_name(self.identity)

    @property
    def has_curves(self) -> bool:
        """Solvers and ensembles have no epochs."""
        return self.curves and hasattr(self.plan.config, "epochs") and not self.plan.portfolio

    def with_options(self, **changes: Any) -> "Cell":
        """A copy with other fields in its `options`, such as ``seed=1``."""
        return dataclasses.replace(self, options=dataclasses.replace(self.options, **changes))


class Result(NamedTuple):
    """What became of a cell. Tables and figures are made from these alone.

    Attributes:
        cell: The `Cell`.
        metrics: Its ``metrics.json``; only an ``error`` if it failed, and empty if it was not run.
        folder: Its run's folder, if the study has that.
        reused: Whether it was stored already.
    """

    cell: Cell
    metrics: Metrics
    folder: Path | None = None
    reused: bool = False

    @property
    def method(self) -> str:
        return self.cell.label or self.cell.plan.name

    @property
    def dataset(self) -> str:
        return self.cell.point.get("dataset", self.cell.dataset.name)

    @property
    def point(self) -> dict[str, Any]:
        """The swept values, without the data set."""
        return {name: value for name, value in self.cell.point.items() if name != "dataset"}

    @property
    def seed(self) -> int:
        return self.cell.options.seed

    @property
    def is_finished(self) -> bool:
        return bool(self.metrics) and "error" not in self.metrics

    def at(self, point: Mapping[str, Any]) -> "Result":
        """The same, as a part of that point of a sweep."""
        cell = copy.copy(self.cell)  # It keeps the plan and the identity.
        object.__setattr__(cell, "point", {**point, **cell.point})
        return self._replace(cell=cell)


def facts_of(dataset: Dataset | DataFacts) -> DataFacts:
    return _known(dataset)[0]


def _known(dataset: Dataset | DataFacts) -> tuple[Any, ...]:
    """The facts, the task, and what gives the digest of a user's code on that task."""
    if isinstance(dataset, DataFacts):
        return dataset, None, None
    if dataset not in _KNOWN:
        splits = [split for split in (dataset, dataset.test) if split is not None]
        arrays = [array for split in splits for array in (split.features, split.labels)]
        arrays += dataset.annotations.contents() if dataset.annotations else ()
        arrays += [] if dataset.groups is None else [dataset.groups]
        task, mask = task_of(dataset), dataset.candidates
        facts = DataFacts(
            dataset.name, task.pixels, digest(*arrays), None if mask is None else digest(mask)
        )
        _KNOWN[dataset] = facts, task, functools.cache(program_digest)
    return _KNOWN[dataset]
