"""A cell is one method on one task with one seed: the unit of work, and of storage."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pll_jax._base.files import PathLike
from pll_jax._base.identity import digest
from pll_jax.data.dataset import Dataset, with_test_split
from pll_jax.data.sources import mnist
from pll_jax.data.sources.locations import data_root
from pll_jax.fitting.plan import Plan
from pll_jax.methods.registry import lookup
from pll_jax.reading.loading import load_dataset
from pll_jax.training.config import Grid

# KMNIST's 10,000 test images, split 8,000 to 2,000: for those who lack its training images.
SMALL_KMNIST = "kmnist_test_images"

QUICK_ROWS = 1000
QUICK_FOLDS = 3
QUICK_STEPS = 300


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Cell:
    dataset: str
    candidates: Mapping[str, Any]  # A generator with its parameters; empty for the data's own.
    seed: int
    plan: Plan
    most_rows: int | None

    @property
    def task(self) -> dict[str, Any]:
        return {"dataset": self.dataset, "candidates": dict(self.candidates), "seed": self.seed}

    @property
    def setup(self) -> dict[str, Any]:
        return self.plan.identity() | {"most_rows": self.most_rows}

    @functools.cached_property
    def key(self) -> str:
        return f"{self.plan.name}-{self.dataset}-{digest(self.task, self.setup)}"

    @property
    def selected_by(self) -> "Cell | None":
        """For an ablation, the full model, whose selected settings it takes."""
        full = dataclasses.replace(self, plan=dataclasses.replace(self.plan, variant={}))
        return full if self.plan.variant else None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scope:
    """What the user changed about all tables."""

    quick: bool = False
    seed: int = 0
    seeds: Sequence[int] | None = None  # None: as many from `seed` on as a table asks for.
    settings: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)

    def seeds_for(self, usual: int) -> Sequence[int]:
        return self.seeds or range(self.seed, self.seed + (1 if self.quick else usual))

    def cells(
        self,
        dataset: str,
        method: str,
        candidates: Mapping[str, Any] | None = None,
        *,
        num_seeds: int = 1,
        grid: Grid | None = None,
        defaults: Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        variant: Mapping[str, Any] | None = None,
    ) -> list[Cell]:
        """One for each seed. Images are scored on their test split, and tables in ten folds.

        The user's settings replace the table's `defaults`, but not its `settings`.
        """
        is_images = dataset in (*mnist.SOURCES, SMALL_KMNIST)
        is_short = self.quick and hasattr(lookup(method).config, "min_steps")
        short = {"min_epochs": 1, "min_steps": QUICK_STEPS} if is_short else {}
        plan = Plan.make(
            method,
            {**(defaults or {}), **short, **self.settings.get(method, {}), **(settings or {})},
            pixels=is_images,
            folds=None if is_images else QUICK_FOLDS if self.quick else 10,
            grid={} if self.quick else grid,
        )
        return [
            Cell(
                dataset=dataset,
                candidates=candidates or {},
                seed=seed,
                plan=dataclasses.replace(plan, variant=variant or {}),
                most_rows=QUICK_ROWS if self.quick else None,
            )
            for seed in self.seeds_for(num_seeds)
        ]


def load(name: str, data_dir: PathLike | None) -> Dataset:
    if name != SMALL_KMNIST:
        return load_dataset(name, data_dir=data_dir)
    return with_test_split(mnist.load_test_images("kmnist", data_root(data_dir)))


def at_most(dataset: Dataset, rows: int | None) -> Dataset:
    """A fixed random choice of the training rows."""
    return dataset.take(np.sort(np.random.default_rng(0).permutation(len(dataset))[:rows]))
