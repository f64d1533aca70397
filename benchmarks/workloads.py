"""What `benchmarks.speed` times."""

import dataclasses
import functools
from typing import Any

import numpy as np

import pll_jax

_PRODEN = {
    "hidden": (),
    "optimizer": "sgd",
    "learning_rate": 0.01,
    "l2_penalty": 1e-5,
    "weight_decay": 0.0,
    "input_dropout": 0.0,
    "hidden_dropout": 0.0,
}


@dataclasses.dataclass(frozen=True)
class Workload:
    """An epoch on Fashion-MNIST, or with `folds` a whole cross-validation on Lost."""

    method: str
    settings: dict[str, Any]
    folds: int | None = None


WORKLOADS = {
    "proden": Workload(
        "proden", _PRODEN | {"backbone": "bn_mlp", "backbone_widths": (300, 301, 302, 303)}
    ),
    "causalpll": Workload("causalpll", {"z1_size": 16}),
    "mgpll_cv": Workload("mgpll", {}, folds=10),
    "conv": Workload("proden", _PRODEN | {"backbone": "conv", "backbone_widths": (32, 64, 128)}),
}


@functools.cache
def data(*, images: bool, data_dir: str | None, rows: int | None = None) -> pll_jax.Dataset:
    """Uniform candidates on the images, since the sets do not change the work."""
    dataset = pll_jax.load_dataset("fashion_mnist" if images else "lost", data_dir=data_dir)
    if images:
        dataset = dataset.with_candidates(
            pll_jax.data.uniform_candidates(dataset.labels, 10, q=0.3)
        )
    return dataset.take(np.arange(len(dataset))[:rows])
