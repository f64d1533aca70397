"""SURE (Feng and An, 2019): kernel ridge regression on confidences that sharpen themselves."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pll_jax import losses
from pll_jax.features.task import Task
from pll_jax.methods._shared import ridge
from pll_jax.methods._shared.definition import MethodDefinition
from pll_jax.methods._shared.kernels import (
    Basis,
    cluster_kernel,
    keeps_rows,
    without_spare_landmarks,
)
from pll_jax.methods._shared.quadratic import onto_simplex
from pll_jax.training.config import setting
from pll_jax.training.protocol import PRNGKey, State
from pll_jax.training.solver import Solver

_TOLERANCE = 1e-3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ridge.Config):
    sharpening: float = setting(0.3, traced=True)
    max_iterations: int = 100
    basis: Basis = setting("rows", opt_in=True)


def build(config: Config, _: Task) -> Solver:
    def fit(key: PRNGKey, features: Array, candidates: Array, hyper: Any) -> State:
        given = cluster_kernel(key, features, config)
        return solve(key, features, candidates, hyper, given and without_spare_landmarks(given))

    @jax.jit
    @jax.default_matmul_precision("highest")
    def solve(key: PRNGKey, x: Array, candidates: Array, hyper: Any, kernel: State | None) -> State:
        regression = ridge.Regression.on(key, x, config, hyper.beta, kernel)

        def iterate(carry: tuple[Array, Any, Any]) -> tuple[Array, Any, Any]:
            p, iteration, _ = carry
            sharpened = sharpen(regression.outputs(p), candidates, hyper.sharpening)
            return sharpened, iteration + 1, jnp.max(jnp.abs(sharpened - p)) > _TOLERANCE

        first = (candidates / jnp.sum(candidates, axis=1, keepdims=True), 0, True)
        p, *_ = jax.lax.while_loop(lambda c: c[2] & (c[1] < config.max_iterations), iterate, first)
        return regression.state(p)

    return Solver(fit=fit, logits=ridge.logits, check=ridge.size_check("sure", config))


def sharpen(outputs: Array, candidates: Array, strength: Array | float) -> Array:
    """Solves the paper's quadratic programme for each row's confidences.

    That is the projection of ``Q + (strength / 2) e_j`` onto the simplex over the candidates, j
    being the best candidate.
    """
    best = jnp.argmax(outputs + losses.candidate_evidence(candidates), axis=1)
    return onto_simplex(outputs + strength / 2 * jax.nn.one_hot(best, outputs.shape[1]), candidates)


DEFINITION = MethodDefinition(
    "sure", build, config=Config(), grid=ridge.GRID, keeps_rows=keeps_rows
)
