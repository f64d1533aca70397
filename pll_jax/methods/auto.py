"""What `auto` tries, in order. `pll_jax.search` runs the trials."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from pll_jax.training.config import BaseConfig, setting
from pll_jax.training.protocol import Task

# A method, and changes to the best settings that it has had so far.
Step = tuple[str, Mapping[str, Any]]

# The default budget: a network, a kernel machine and a linear model, one setting at a time.
ON_TABLES: tuple[Step, ...] = (
    ("balanced_cc", {"scaling": "quantile", "l2_penalty": 1.5e-3, "input_noise": 0.45}),
    ("sure", {"scaling": "quantile"}),
    ("balanced_cc", {"scaling": "root"}),
    ("sure", {"scaling": "root"}),
    ("balanced_cc", {"l2_penalty": 5e-4, "input_noise": 0.15}),
    ("balanced_cc", {"l2_penalty": 4e-3, "input_noise": 0.9}),
    ("balanced_cc", {"l2_penalty": 1e-4, "input_noise": 0.05}),
    ("balanced_cc", {"balance": 0.0}),
    ("sure", {"beta": 0.3}),
    ("sure", {"beta": 0.01}),
    ("plsvm", {"scaling": "standard", "min_steps": 1000}),
    ("plsvm", {"scaling": "root"}),
)
ON_IMAGES: tuple[Step, ...] = (
    ("balanced_cc", {}),
    ("sure", {}),
    ("balanced_cc", {"input_dropout": 0.25, "hidden_dropout": 0.25}),
    ("balanced_cc", {"balance": 0.0}),
)
# With a larger budget, their own grids follow.
FURTHER = ("plknn", "proden", "paloc", "mgpll", "clpl", "valen", "causalpll", "cavl", "rc", "lws")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AutoConfig(BaseConfig):
    """The fields are described in docs/auto.md."""

    scaling: Literal["none"] = "none"  # Each trial has its own.
    budget: int | None = None
    folds: int = setting(5, least=2)


@dataclasses.dataclass(frozen=True)
class Portfolio:
    """In place of a method's functions: other methods to try."""

    first: tuple[Step, ...]
    further: tuple[str, ...]


def build(_: AutoConfig, task: Task) -> Portfolio:
    return Portfolio(ON_IMAGES if task.pixels else ON_TABLES, FURTHER)
