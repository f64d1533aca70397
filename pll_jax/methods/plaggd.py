"""PL-AGGD (Wang, Li and Zhang, 2019): kernel ridge regression, with a graph that adapts to it.

It minimises ``|f(X) - F|^2 + beta |f|^2 + label_weight |F - S F|^2 + feature_weight |X - S X|^2``
over the graph's weights S, the confidences F and the regression f, in turn.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pll_jax.features.task import Task
from pll_jax.methods._shared import ridge
from pll_jax.methods._shared.definition import MethodDefinition, always
from pll_jax.methods._shared.neighbours import nearest_others, over_rows
from pll_jax.methods._shared.quadratic import (
    largest_row_sum,
    onto_simplex,
    projected_descent,
    times,
)
from pll_jax.networks.mlp import flatten
from pll_jax.training.config import setting
from pll_jax.training.protocol import PRNGKey, State
from pll_jax.training.solver import Solver

_STEPS = 30  # On each quadratic programme, from the solution of the round before.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ridge.Config):
    neighbours: int = 10
    label_weight: float = setting(1.0, traced=True)
    feature_weight: float = setting(1.0, traced=True)
    rounds: int = 10


def build(config: Config, _: Task) -> Solver:
    @jax.jit
    @jax.default_matmul_precision("highest")
    def fit(key: PRNGKey, features: Array, candidates: Array, hyper: Any) -> State:
        regression, x = ridge.Regression.on(key, features, config, hyper.beta), flatten(features)
        links = nearest_others(x, config.neighbours)
        # With rows of about unit length, the features' term weighs as much as the labels'.
        in_features = _difference_grams(x, links) / (x.var(axis=0).sum() + 1e-12)
        weights = fit_graph(in_features, jnp.full(links.shape, 1 / links.shape[1]))
        even = candidates / jnp.sum(candidates, axis=1, keepdims=True)
        confidences = fit_confidences(weights, links, candidates, even, even, 0.0, 1.0)

        def improve(_: Array, current: tuple[Array, Array]) -> tuple[Array, Array]:
            weights, confidences = current
            in_labels = _difference_grams(confidences, links)
            gram = hyper.feature_weight * in_features + hyper.label_weight * in_labels
            weights, outputs = fit_graph(gram, weights), regression.outputs(confidences)
            return weights, fit_confidences(
                weights, links, candidates, confidences, outputs, 1.0, hyper.label_weight
            )

        _, confidences = jax.lax.fori_loop(0, config.rounds, improve, (weights, confidences))
        return regression.state(confidences)

    return Solver(fit=fit, logits=ridge.logits, check=ridge.size_check("plaggd", config))


def fit_graph(gram: Array, start: Array) -> Array:
    """Each row's weights w on its neighbours, which sum to 1 and minimise ``w^T gram w``."""
    return projected_descent(
        lambda weights: times(gram, weights),
        lambda weights: onto_simplex(weights, jnp.ones(start.shape, bool)),
        start,
        curvature=largest_row_sum(gram),
        steps=_STEPS,
    )


def fit_confidences(
    weights: Array,
    links: Array,
    candidates: Array,
    start: Array,
    outputs: Array,
    output_weight: Array | float,
    label_weight: Array | float,
) -> Array:
    """The F on the candidates with the least weighted ``|outputs - F|^2`` and ``|F - S F|^2``."""

    def half_objective(confidences: Array) -> Array:
        residual = confidences - jnp.sum(weights[..., None] * confidences[links], axis=1)
        misfit = jnp.sum((confidences - outputs) ** 2)
        return (output_weight * misfit + label_weight * jnp.sum(residual**2)) / 2

    # Gershgorin's bound for each row of the Hessian, so that one hub does not slow all rows down.
    received = jnp.zeros(len(links)).at[links].add(weights)
    return projected_descent(
        jax.grad(half_objective),
        lambda confidences: onto_simplex(confidences, candidates),
        start,
        curvature=output_weight + 2 * label_weight * (1 + received[:, None]),
        steps=_STEPS,
    )


def _difference_grams(points: Array, links: Array) -> Array:
    """``[n, k, k]``: the inner products of the steps from each row to its neighbours."""
    return over_rows(lambda row, near: (row - points[near]) @ (row - points[near]).T, points, links)


DEFINITION = MethodDefinition("plaggd", build, config=Config(), grid=ridge.GRID, keeps_rows=always)
