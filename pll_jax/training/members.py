"""A member is one model in training. Folds, seeds and sweeps are members stacked under `vmap`."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from pll_jax.data.preprocessing import Scaler
from pll_jax.training.config import Config
from pll_jax.training.protocol import DataSummary, Task

SAMPLE_SIZE = 1024


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    """One model to train. It has no place for true labels."""

    config: Config
    seed: int
    row_ids: np.ndarray  # Its training rows among the features that all jobs share, [n].
    candidates: np.ndarray  # Of those rows, [n, C].


class Member(NamedTuple):
    """A job as arrays. Tables are filled up to a common length, and never read past `num_rows`."""

    seed: Any
    num_rows: Any
    row_ids: Any
    candidates: Any
    scaler: Scaler
    hyper: Any


def prepare(
    job: Job, task: Task, features: np.ndarray, *, length: int
) -> tuple[Member, DataSummary]:
    """Fits a job's preprocessing and summarises its data, from its training rows alone."""
    own_features = features[job.row_ids]
    scaler = Scaler.fit(own_features, "none" if task.pixels else job.config.scaling)
    member = Member(
        seed=np.uint32(job.seed),
        num_rows=np.int32(len(job.row_ids)),
        row_ids=np.resize(job.row_ids, length).astype(np.int32),
        candidates=np.resize(job.candidates, (length, job.candidates.shape[1])),
        scaler=scaler,
        hyper=jax.tree.map(np.float32, job.config.hyper()),
    )
    sample = np.resize(np.random.default_rng(job.seed).permutation(len(own_features)), SAMPLE_SIZE)
    shares = job.candidates / job.candidates.sum(axis=1, keepdims=True)
    summary = DataSummary(
        sample=scaler.apply(own_features[sample]),
        feature_min=scaler.apply(own_features.min(axis=0)),
        feature_max=scaler.apply(own_features.max(axis=0)),
        class_frequencies=shares.mean(axis=0).astype(np.float32),
    )
    return member, summary


def stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def unstack(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)
