"""IPAL (Zhang and Yu, 2015): label propagation among neighbours that reconstruct each other."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pll_jax.features.task import Task
from pll_jax.methods._shared.definition import MethodDefinition, always
from pll_jax.methods._shared.neighbours import nearest, nearest_others, over_rows
from pll_jax.methods._shared.patches import unit_rows
from pll_jax.methods._shared.quadratic import largest_row_sum, projected_descent, times
from pll_jax.networks.mlp import flatten
from pll_jax.training.config import BaseConfig, regularisation_grid, setting
from pll_jax.training.protocol import PRNGKey, State
from pll_jax.training.solver import Solver

_WEIGHT_STEPS = 200


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(BaseConfig):
    neighbours: int = 10
    alpha: float = setting(0.95, traced=True, below=1)
    iterations: int = 100


def build(config: Config, task: Task) -> Solver:
    @jax.jit
    @jax.default_matmul_precision("highest")
    def fit(_: PRNGKey, features: Array, candidates: Array, hyper: Any) -> State:
        points = unit_rows(flatten(features))
        links = nearest_others(points, config.neighbours)
        weights = _normalized(_reconstruct(points, points, links)[0])
        first = _normalized(candidates.astype(points.dtype))

        def propagate(_: Array, confidences: Array) -> Array:
            received = jnp.sum(weights[..., None] * confidences[links], axis=1)
            return _normalized(candidates * (hyper.alpha * received + (1 - hyper.alpha) * first))

        last = jax.lax.fori_loop(0, config.iterations, propagate, first)
        # Class mass normalisation: each class gets back the total confidence that it started with.
        labels = jnp.argmax(last * first.sum(axis=0) / last.sum(axis=0).clip(min=1e-12), axis=1)
        return {"points": points, "labels": labels}

    @jax.default_matmul_precision("highest")
    def logits(state: State, features: Array) -> Array:
        """How much of a row's squared length is explained by its neighbours of each class."""
        queries, points = unit_rows(flatten(features)), state["points"]
        links, _ = nearest(queries, points, min(config.neighbours, len(points)))
        weights, gram, products = _reconstruct(queries, points, links)
        by_class = weights[..., None] * jax.nn.one_hot(state["labels"][links], task.num_classes)
        return jnp.sum(by_class * (2 * products[..., None] - gram @ by_class), axis=1)

    return Solver(fit=fit, logits=logits)


def _reconstruct(queries: Array, points: Array, links: Array) -> tuple[Array, Array, Array]:
    """Non-negative least-squares weights on each query's neighbours, with the inner products
    among those neighbours and between them and the query."""
    gram, products = over_rows(
        lambda query, near: (points[near] @ points[near].T, points[near] @ query), queries, links
    )
    weights = projected_descent(
        lambda weights: times(gram, weights) - products,
        jax.nn.relu,
        jnp.zeros_like(products),
        curvature=largest_row_sum(gram),
        steps=_WEIGHT_STEPS,
    )
    return weights, gram, products


def _normalized(rows: Array) -> Array:
    return rows / rows.sum(axis=1, keepdims=True).clip(min=1e-12)


DEFINITION = MethodDefinition(
    "ipal",
    build,
    config=Config(),
    grid=regularisation_grid(["neighbours"], [5], [10], [20]),
    keeps_rows=always,
)
