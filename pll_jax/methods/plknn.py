"""PL-KNN (Hüllermeier and Beringer, 2006): the nearest neighbours vote for their candidates."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from pll_jax.features.task import Task
from pll_jax.methods._shared.definition import MethodDefinition, always
from pll_jax.methods._shared.neighbours import nearest
from pll_jax.networks.mlp import flatten
from pll_jax.training.config import BaseConfig, regularisation_grid
from pll_jax.training.protocol import PRNGKey, State
from pll_jax.training.solver import Solver


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(BaseConfig):
    neighbours: int = 10


def build(config: Config, _: Task) -> Solver:
    def fit(_key: PRNGKey, features: Array, candidates: Array, _hyper: Any) -> State:
        return {"features": flatten(features), "candidates": candidates}

    def logits(state: State, features: Array) -> Array:
        k = min(config.neighbours, len(state["features"]))
        indices, distances = nearest(flatten(features), state["features"], k)
        total = jnp.sum(distances, axis=1, keepdims=True)
        weights = 1 - distances / jnp.where((total > 0) & (k > 1), total, jnp.inf)
        return jnp.sum(weights[..., None] * state["candidates"][indices], axis=1)

    return Solver(fit=fit, logits=logits)


DEFINITION = MethodDefinition(
    "plknn",
    build,
    config=Config(),
    grid=regularisation_grid(["neighbours"], [5], [10], [20]),
    keeps_rows=always,
)
