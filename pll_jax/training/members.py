"""A member is one model in training. Folds, seeds and sweeps are members stacked under `vmap`."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from pll_jax.data.preprocessing import Scaler, as_floats
from pll_jax.training.config import BaseConfig, traced_part
from pll_jax.training.protocol import DataSummary, Task

SAMPLE_SIZE = 1024


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    """One model to train. It has no place for true labels."""

    config: BaseConfig
    seed: int
    row_ids: np.ndarray  # Its training rows among the features that all jobs share, [n].
    candidates: np.ndarray  # Of those rows, [n, C].

    def take(self, positions: np.ndarray) -> "Job":
        return dataclasses.replace(
            self, row_ids=self.row_ids[positions], candidates=self.candidates[positions]
        )


class Member(NamedTuple):
    """A job as arrays. Tables are filled up to a common length, and never read past `num_rows`."""

    seed: Any
    num_rows: Any
    row_ids: Any  # Into the group's features.
    candidates: Any
    hyper: Any


class Group(NamedTuple):
    """Jobs that are ready to train together."""

    features: np.ndarray
    members: list[Member]
    summaries: list[DataSummary]
    scalers: list[Scaler]


def prepare(jobs: Sequence[Job], task: Task, features: np.ndarray, *, length: int) -> Group:
    """Fits each job's scaling and summarises its data, from its training rows alone.

    Pixels need no scaling, so the jobs share them. Otherwise each job gets its own scaled rows.
    """
    table = features if task.pixels else np.empty((len(jobs) * length, *task.input_shape), "f4")
    group = Group(features=table, members=[], summaries=[], scalers=[])
    for position, job in enumerate(jobs):
        own, row_ids = features[job.row_ids], np.resize(job.row_ids, length)
        scaler = fit_scaler(job, task, own)
        if not task.pixels:
            own, row_ids = scaler.apply(own), position * length + np.arange(length)
            table[row_ids] = np.resize(own, (length, *task.input_shape))
        member = Member(
            seed=np.uint32(job.seed),
            num_rows=np.int32(len(own)),
            row_ids=row_ids.astype(np.int32),
            candidates=np.resize(job.candidates, (length, task.num_classes)),
            hyper=jax.tree.map(np.float32, traced_part(job.config)),
        )
        group.members.append(member)
        group.summaries.append(_summarise(job, own))
        group.scalers.append(scaler)
    return group


def fit_scaler(job: Job, task: Task, own_features: np.ndarray) -> Scaler:
    scaling = "none" if task.pixels else job.config.scaling
    return Scaler.fit(own_features, scaling, allow_missing=task.allow_missing)


def stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def unstack(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _summarise(job: Job, features: np.ndarray) -> DataSummary:
    sample = np.resize(np.random.default_rng(job.seed).permutation(len(features)), SAMPLE_SIZE)
    shares = job.candidates / job.candidates.sum(axis=1, keepdims=True)
    return DataSummary(
        sample=as_floats(features[sample]),
        feature_min=as_floats(features.min(axis=0)),
        feature_max=as_floats(features.max(axis=0)),
        class_frequencies=shares.mean(axis=0).astype(np.float32),
    )
