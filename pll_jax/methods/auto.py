"""The default for a user's data: an ensemble of the best among these trials."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pll_jax.methods._shared.definition import MethodDefinition, MethodLike, Noise, Portfolio, Step
from pll_jax.methods.registry import grid_points
from pll_jax.training.config import BaseConfig, setting

_KERNEL_METHODS = ("sure", "logistic", "paloc")


def _row_free(*steps: Step) -> tuple[Step, ...]:
    """People hand a default model on, so no landmark or quantile of it may be a training row's."""

    def changed(method: MethodLike, changes: Mapping[str, Any]) -> Step:
        basis = {"basis": "clusters"} if method in _KERNEL_METHODS else {}
        scaling = {"scaling": "pooled_quantile"} if changes.get("scaling") == "quantile" else {}
        return method, {**changes, **basis, **scaling}

    return tuple(itertools.starmap(changed, steps))


# The default budget: a network, a kernel machine and a linear model, one setting at a time.
ON_TABLES = _row_free(
    ("balanced_cc", {"scaling": "quantile", "l2_penalty": 1.5e-3, "input_noise": 0.45}),
    ("sure", {"scaling": "quantile", "landmarks": 1024, "max_iterations": 40}),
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
ON_IMAGES = _row_free(
    ("balanced_cc", {}),
    ("sure", {"max_iterations": 40}),
    ("balanced_cc", {"input_dropout": 0.25, "hidden_dropout": 0.25}),
    ("balanced_cc", {"balance": 0.0}),
)
# For the features of pretrained encoders, and for votes: models that can weigh doubtful labels.
ON_EMBEDDINGS = _row_free(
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
ON_UNLABELLED = _row_free(
    ("logistic", {"unlabelled_weight": 1.0}),
    ("logistic", {"unlabelled_weight": 0.2}),
)
# With a larger budget, their own grids follow. None of these needs to keep rows.
FURTHER = ("proden", "paloc", "mgpll", "clpl", "valen", "cavl", "rc", "lws")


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
            turns = itertools.zip_longest(*grids)
            steps += _row_free(*(step for turn in turns for step in turn if step))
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


DEFINITION = MethodDefinition("auto", None, config=Config(), portfolio=portfolio, revision=2)
