"""CLPL (Cour, Sapp and Taskar, 2011): a convex loss on the mean score of the candidates."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pll_jax.features.task import Task
from pll_jax.methods._shared.definition import MethodDefinition
from pll_jax.methods._shared.linear import linear_logits, minimize, squared_hinge, with_bias
from pll_jax.training.config import BaseConfig, regularisation_grid, setting
from pll_jax.training.protocol import PRNGKey, State
from pll_jax.training.solver import Solver


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(BaseConfig):
    cost: float = setting(1.0, traced=True)
    max_iterations: int = 300


def build(config: Config, task: Task) -> Solver:
    @jax.jit
    def fit(_: PRNGKey, features: Array, candidates: Array, hyper: Any) -> State:
        x = with_bias(features)

        def objective(weights: Array) -> Array:
            fit = jnp.sum(convex_loss(x @ weights, candidates))
            return jnp.sum(weights**2) / 2 + hyper.cost * fit

        curvature = jnp.tile(1 + 2 * hyper.cost * jnp.sum(x**2, axis=0)[:, None], task.num_classes)
        return {"weights": minimize(objective, curvature, config.max_iterations)}

    return Solver(fit=fit, logits=linear_logits)


def convex_loss(scores: Array, candidates: Array) -> Array:
    others = jnp.sum(squared_hinge(-scores), axis=-1, where=~candidates)
    return squared_hinge(jnp.mean(scores, axis=-1, where=candidates)) + others


DEFINITION = MethodDefinition(
    "clpl", build, config=Config(), grid=regularisation_grid(["cost"], [1e-3], [1e-2], [1.0])
)
