"""A kernel machine on patch features, which also models how the candidate sets were drawn.

Large sets say little, and it needs less than a network that learns its features from them.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pll_jax import losses
from pll_jax.features.task import Task, require_images
from pll_jax.methods._shared import patches
from pll_jax.methods._shared.definition import MethodDefinition, always
from pll_jax.methods._shared.sets import set_exponent
from pll_jax.training.config import BaseConfig, setting
from pll_jax.training.protocol import PRNGKey, State
from pll_jax.training.solver import Solver

MOST_KERNEL_VALUES = 10**9  # 4 GB.

_BLOCK_ROWS = 1000
_RIDGE = 0.03  # Part of the preconditioner alone: it does not move the optimum.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(BaseConfig):
    filters: int = 32
    patch_side: int | None = setting(None, least=2, below=17, opt_in=True)
    cells: int = 7
    landmarks: int = 16_000
    iterations: int = 50
    kernel_width: float = setting(1.0, traced=True, least=1e-3)
    kernel_penalty: float = setting(2e-3, traced=True)
    set_weight: float = setting(0.05, traced=True)
    typical_gap: float = setting(5.0, traced=True, least=1e-3)


def build(config: Config, task: Task) -> Solver:
    require_images(task, "patch_kernel")

    def count_landmarks(rows: int) -> int:
        return max(min(config.landmarks, rows, MOST_KERNEL_VALUES // rows), 1)

    def check(candidates: np.ndarray) -> tuple[str, ...]:
        notes, count = [], count_landmarks(len(candidates))
        if count < min(config.landmarks, len(candidates)):
            notes.append(f"To keep the kernel within 4 GB, it has only {count:,} landmarks.")
        if (full := candidates.all(axis=1).mean()) > 0.1:
            notes.append(
                f"{full:.0%} of the rows have every class as a candidate. If that means "
                "unlabelled, set_weight should be 0."
            )
        return tuple(notes)

    describe = functools.partial(patches.describe, cells=config.cells, side=config.patch_side)

    @jax.jit
    def place_kernel(filters: Array, images: Array, width: Array) -> State:
        described = describe(images, filters)
        center = described.mean(axis=0)
        basis = (described - center).astype(jnp.float16)  # It is most of a stored model.
        return {"filters": filters, "center": center, "basis": basis, "width": width}

    @jax.jit
    def kernel_values(kernel: State, images: Array) -> Array:
        described = describe(images, kernel["filters"]) - kernel["center"]
        return laplace_kernel(described, kernel["basis"], kernel["width"])

    @jax.default_matmul_precision("highest")
    def fit(key: PRNGKey, images: Array, candidates: Array, hyper: Any) -> State:
        order_key, filter_key = jax.random.split(key)
        chosen = jax.random.permutation(order_key, len(images))[: count_landmarks(len(images))]
        filters = patches.learn_filters(
            filter_key, images[chosen], config.filters, config.patch_side
        )
        kernel = place_kernel(filters, images[chosen], jnp.asarray(hyper.kernel_width))
        solve = _ridge_solver(laplace_kernel(kernel["basis"], kernel["basis"], kernel["width"]))
        blocks = [slice(at, at + _BLOCK_ROWS) for at in range(0, len(images), _BLOCK_ROWS)]
        rows = [(kernel_values(kernel, images[block]), candidates[block]) for block in blocks]
        exponent = set_exponent(candidates.mean(axis=0), hyper.typical_gap)
        coefficients = _minimize(rows, solve, exponent, hyper, config.iterations)
        return {"kernel": kernel, "coefficients": coefficients}

    @jax.default_matmul_precision("highest")
    def logits(state: State, images: Array) -> Array:
        return kernel_values(state["kernel"], images) @ state["coefficients"]

    return Solver(fit=fit, logits=logits, check=check)


@jax.jit
def laplace_kernel(first: Array, second: Array, width: Array) -> Array:
    """``exp(-distance / width)`` between rows, once they are brought to unit length."""
    first, second = (patches.unit_rows(x.astype(jnp.float32)) for x in (first, second))
    # Without the constant, the root would magnify rounding where a row meets itself.
    return jnp.exp(-jnp.sqrt(2 - 2 * first @ second.T + 1e-4) / width)


@jax.jit
def _loss_and_gradient(
    coefficients: Array, values: Array, candidates: Array, exponent: Array, set_weight: Array
) -> tuple[Array, Array]:
    def total(z: Array) -> Array:
        drawn = losses.set_loss(z, candidates, exponent=exponent)
        return jnp.sum(losses.cc_loss(z, candidates) + set_weight * drawn)

    loss, by_logit = jax.value_and_grad(total)(values @ coefficients)
    return loss, (by_logit.T @ values).T  # Autodiff would transpose the large factor.


def _ridge_solver(among_landmarks: Array) -> Callable[[np.ndarray], np.ndarray]:
    """Multiplies by the inverse of ``K + ridge I``."""
    from scipy.linalg import cho_factor, cho_solve

    matrix = np.array(among_landmarks).T  # In LAPACK's order, so that it is not copied again.
    matrix[np.diag_indices_from(matrix)] += _RIDGE
    factor = cho_factor(matrix, overwrite_a=True, check_finite=False)
    return lambda right: cho_solve(factor, right.astype(np.float32), check_finite=False)


def _minimize(
    rows: list[tuple[Array, Array]],
    solve: Callable[[np.ndarray], np.ndarray],
    exponent: Array,
    hyper: Any,
    iterations: int,
) -> np.ndarray:
    """The coefficients a that minimise the summed loss plus ``kernel_penalty * a^T K a``.

    L-BFGS works on ``(K + ridge I) a``, nearly the landmarks' logits, and then needs only dozens of
    passes. It is SciPy's: CC is not convex, and the line search of `linear.minimize` stalls on it.
    """
    from scipy.optimize import minimize

    shape = rows[0][0].shape[1], rows[0][1].shape[1]

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        a = solve(flat.reshape(shape))
        parts = [_loss_and_gradient(a, *block, exponent, hyper.set_weight) for block in rows]
        loss, gradient = (np.sum(terms, axis=0, dtype=float) for terms in zip(*parts, strict=True))
        shrinkage = hyper.kernel_penalty * (flat.reshape(shape) - _RIDGE * a)
        return loss + np.vdot(a, shrinkage), solve(gradient + 2 * shrinkage).astype(float).ravel()

    start, options = np.zeros(shape).ravel(), {"maxiter": iterations, "ftol": 1e-6}
    best = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
    return solve(best.x.reshape(shape))


DEFINITION = MethodDefinition("patch_kernel", build, config=Config(), keeps_rows=always)
