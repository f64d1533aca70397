"""Gaussian kernel ridge regression with a bias, factored once for many sets of targets."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pll_jax._base.errors import InputError
from pll_jax.methods._shared.kernels import fit_kernel, kernel_values, whitening
from pll_jax.training.config import BaseConfig, regularisation_grid, setting
from pll_jax.training.protocol import PRNGKey, State

MOST_ROWS = 200_000
GRID = regularisation_grid(["beta"], [0.01], [0.05], [0.3])

# From centred targets to the coefficients A and the centred fit.
Solve = Callable[[Array], tuple[Array, Array]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(BaseConfig):
    beta: float = setting(0.05, traced=True, least=1e-6)
    exact_rows: int = 8192
    landmarks: int = 2048


class Regression(NamedTuple):
    kernel: State
    values: Array  # Of the kernel, on the training rows.
    solve: Solve

    @classmethod
    def on(
        cls, key: PRNGKey, features: Array, config: Config, beta: Array, given: State | None = None
    ) -> Self:
        if len(features) <= config.exact_rows and not given:
            kernel, values = fit_kernel(key, features, len(features))
            return cls(kernel, values, _exact_regression(values, beta))
        kernel, values = fit_kernel(key, features, config.landmarks, given)
        return cls(kernel, values, _nystrom_regression(values, whitening(kernel), beta))

    def outputs(self, targets: Array) -> Array:
        """The fit, on the training rows."""
        return self.solve(targets - targets.mean(axis=0))[1] + targets.mean(axis=0)

    def state(self, targets: Array) -> State:
        """The fit, for `logits`."""
        a, _ = self.solve(targets - targets.mean(axis=0))
        bias = targets.mean(axis=0) - self.values.mean(axis=0) @ a
        return {"kernel": self.kernel, "coefficients": a, "bias": bias}


@jax.default_matmul_precision("highest")
def logits(state: State, features: Array) -> Array:
    return kernel_values(state["kernel"], features) @ state["coefficients"] + state["bias"]


def size_check(method: str, config: Config) -> Callable[[np.ndarray], tuple[str, ...]]:
    def check(candidates: np.ndarray) -> tuple[str, ...]:
        if len(candidates) > MOST_ROWS:
            raise InputError(
                f"This task is too large for {method}: it has {len(candidates):,} training rows, "
                f"and the limit is {MOST_ROWS:,}. Use proden, which has no such limit."
            )
        if len(candidates) <= config.exact_rows or getattr(config, "basis", None) == "clusters":
            return ()
        return (
            f"With more than {config.exact_rows:,} rows, {method} approximates its kernel from "
            f"{config.landmarks:,} random ones (Nyström's method).",
        )

    return check


def _exact_regression(kernel: Array, beta: Array) -> Solve:
    """Solves ``(H K H + beta I) A = H P``. The fit ``H K A`` is then ``H P - beta A``."""
    means = kernel.mean(axis=0)
    solve = _ridge_solver(kernel - means - means[:, None] + means.mean(), beta)

    def regress(targets: Array) -> tuple[Array, Array]:
        a = solve(targets)
        a -= a.mean(axis=0)  # True of the exact A. Predictions would amplify what rounding left.
        return a, targets - beta * a

    return regress


def _nystrom_regression(kernel: Array, whiten: Array, beta: Array) -> Solve:
    """Ridge regression on features whose products approximate the kernel."""
    features = (kernel - kernel.mean(axis=0)) @ whiten
    solve = _ridge_solver(features.T @ features, beta)

    def regress(targets: Array) -> tuple[Array, Array]:
        weights = solve((targets.T @ features).T)
        return whiten @ weights, features @ weights

    return regress


def _ridge_solver(gram: Array, beta: Array) -> Callable[[Array], Array]:
    """Factors ``gram + beta I`` once, for many right-hand sides."""
    factor = jax.lax.linalg.cholesky(gram + beta * jnp.eye(len(gram)), symmetrize_input=False)
    return lambda right: jax.scipy.linalg.cho_solve((factor, True), right)
