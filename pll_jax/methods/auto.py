"""The default for a user's data: an ensemble of the best among these trials."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Literal

from pll_jax.methods._shared.definition import MethodDefinition, Noise, Portfolio, Step
from pll_jax.methods.registry import grid_points
from pll_jax.training.config import BaseConfig, setting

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
# For the features of pretrained encoders, and for votes: models that can weigh doubtful labels.
ON_EMBEDDINGS: tuple[Step, ...] = (
    ("logistic", {}),
    ("logistic", {"l2_penalty": 0.15}),
    ("logistic", {"l2_penalty": 0.006}),
    ("logistic", {"scaling": "global"}),
    ("logistic", {"kernel_width": 0.45}),
    ("logistic", {"l2_penalty": 0.06}),
    ("logistic", {"kernel": "linear", "l2_penalty": 0.1}),
    ("logistic", {"kernel": "linear", "l2_penalty": 0.5}),
)
ON_VOTES: tuple[Step, ...] = (*ON_EMBEDDINGS[:6], ON_TABLES[0], *ON_TABLES[4:6], *ON_EMBEDDINGS[6:])
# Added where some rows are unlabelled.
ON_UNLABELLED: tuple[Step, ...] = (
    ("logistic", {"unlabelled_weight": 1.0}),
    ("logistic", {"unlabelled_weight": 0.2}),
)
# With a larger budget, their own grids follow.
FURTHER = ("plknn", "proden", "paloc", "mgpll", "clpl", "valen", "causalpll", "cavl", "rc", "lws")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(BaseConfig):
    scaling: Literal["none"] = "none"  # Each trial has its own.
    budget: int | None = None
    folds: int = setting(5, least=2)
    noise: Noise = setting("auto", below=1, opt_in=True)
    embeddings: bool = setting(False, opt_in=True)  # Whether an encoder made the features.


def portfolio(config: Config, pixels: bool) -> Portfolio:
    def within_budget(first: Sequence[Step]) -> list[Step]:
        steps, budget = list(first), config.budget or len(first)
        if budget > len(steps):
            grids = ([(name, p) for p in grid_points(name, {}, pixels=pixels)] for name in FURTHER)
            # In turns, so that a modest budget reaches every method.
            steps += [step for turn in itertools.zip_longest(*grids) for step in turn if step]
        return steps[:budget]

    first = ON_IMAGES if pixels else ON_EMBEDDINGS if config.embeddings else ON_TABLES
    return Portfolio(
        within_budget(first),
        config.folds,
        skips_unlabelled=True,  # They would mislead the balancing and the classical methods.
        noise=config.noise,
        for_votes=within_budget(ON_VOTES) if first is ON_TABLES else (),
        for_unlabelled=ON_UNLABELLED,
        budget=config.budget,
    )


DEFINITION = MethodDefinition("auto", None, config=Config(), portfolio=portfolio)
