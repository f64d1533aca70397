"""PALOC (Wu and Zhang, 2018): one-against-one votes, and a second stage stacked on them.

Every binary learner is a squared-hinge SVM, linear in the features or in Nyström's features of a
Gaussian kernel. All those of a stage are solved as one sum.
"""

import dataclasses
import functools
import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pll_jax._base.errors import InputError
from pll_jax.features.task import Task
from pll_jax.methods._shared import kernels
from pll_jax.methods._shared.definition import MethodDefinition
from pll_jax.methods._shared.linear import minimize, squared_hinge, with_bias
from pll_jax.training.config import BaseConfig, regularisation_grid, setting
from pll_jax.training.protocol import PRNGKey, State
from pll_jax.training.solver import Solver

MOST_WEIGHTS = 50_000_000
MOST_TABLE_ENTRIES = 600_000_000

_BLOCK_ROWS = 64
_VOTES_AT_ONCE = 2**22


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(BaseConfig):
    cost: float = setting(3.0, traced=True)
    kernel: Literal["gaussian", "linear"] = "gaussian"
    landmarks: int = 256
    basis: kernels.Basis = setting("rows", opt_in=True)
    balance: float = setting(1.0, traced=True)
    mu: float = 10.0
    max_iterations: int = 100


def build(config: Config, task: Task) -> Solver:
    width = config.landmarks if config.kernel == "gaussian" else task.num_features

    def check(candidates: np.ndarray) -> tuple[str, ...]:
        weights = math.comb(task.num_classes, 2) * (width + 1)
        per_label = width + task.num_classes + width * task.num_classes // _BLOCK_ROWS
        entries = int(candidates.sum()) * per_label
        for what, size, most in (
            ("pairs of classes x inputs", weights, MOST_WEIGHTS),
            ("the size of its working tables", entries, MOST_TABLE_ENTRIES),
        ):
            if size > most:
                raise InputError(
                    f"This task is too large for paloc: {what} is {size:,}, and the limit is "
                    f"{most:,}. Use proden, which has no such limit."
                )
        return ()

    def fit(key: PRNGKey, features: Array, candidates: Array, hyper: Any) -> State:
        given = kernels.cluster_kernel(key, features, config)
        state = _fit_inputs(key, features, width, given) if config.kernel == "gaussian" else {}
        x, limit = _inputs(state, features), config.max_iterations
        state |= fit_pairs(x, candidates, *_blocks(np.asarray(candidates)), hyper, limit)
        return state | {"stacked": fit_stacked(state, x, candidates, hyper.cost, limit)}

    def logits(state: State, features: Array) -> Array:
        x = _inputs(state, features)
        h = x @ state["stacked"]
        # The last term is less than one vote, so it only breaks ties.
        return votes(state, x) + config.mu * (h > 0) + jax.nn.sigmoid(h) / 2

    return Solver(fit=fit, logits=logits, check=check)


@functools.partial(jax.jit, static_argnames="max_iterations")
def fit_pairs(
    x: Array, candidates: Array, rows: Array, owners: Array, hyper: Any, max_iterations: int
) -> State:
    """Trains g_jk for all j < k, on the rows that have just one of the two as a candidate.

    A row takes part only in the pairs of its own candidates, so the work is laid out in `_blocks`
    and grows with C, not with the number of pairs.
    """
    pair_of, sign = _pair_tables(candidates.shape[1])
    j, k = np.triu_indices(candidates.shape[1], 1)
    sides = candidates.T.astype(x.dtype) @ (~candidates).astype(x.dtype)
    can_vote = (sides[j, k] > 0) & (sides[k, j] > 0)
    takes_part = ~candidates[rows] & (rows >= 0)[..., None] & can_vote[pair_of[owners]][:, None]
    # Both sides of a pair weigh the same, or a common class would outvote the rare ones beside it.
    costs = hyper.cost * ((sides + sides.T) / jnp.maximum(2 * sides, 1)) ** hyper.balance
    blocks = x[rows]

    def objective(weights: Array) -> Array:
        margins = jnp.einsum("bnd,bkd->bnk", blocks, weights[pair_of[owners]])
        hinges = squared_hinge(margins * sign[owners][:, None])
        return jnp.sum(weights**2) / 2 + jnp.sum(costs[owners][:, None] * hinges, where=takes_part)

    curvature = 1 + 2 * hyper.cost * (sides[j, k] + sides[k, j])[:, None] * jnp.mean(x**2, axis=0)
    return {"pairs": minimize(objective, curvature, max_iterations), "can_vote": can_vote}


@functools.partial(jax.jit, static_argnames="max_iterations")
def fit_stacked(
    state: State, x: Array, candidates: Array, cost: float, max_iterations: int
) -> Array:
    """Trains h_c on ``[x, all g_jk(x)]``, against the sets that the votes have refined.

    Those inputs are ``[I; G] x``, so h_c is some ``u . x``, and the least squared norm of weights
    that give u is ``u' (I + G'G)^-1 u``. Solving for u is exact, and needs no column for any pair.
    """
    winner = jax.nn.one_hot(votes(state, x).argmax(axis=1), candidates.shape[1], dtype=bool)
    refined = jnp.where(jnp.any(winner & candidates, axis=1, keepdims=True), winner, candidates)
    sign = jnp.where(refined, 1.0, -1.0)
    metric = jnp.linalg.inv(jnp.eye(x.shape[1]) + state["pairs"].T @ state["pairs"])

    def objective(u: Array) -> Array:
        return jnp.sum(u * (metric @ u)) / 2 + cost * jnp.sum(squared_hinge(sign * (x @ u)))

    curvature = jnp.diag(metric) + 2 * cost * jnp.sum(x**2, axis=0)
    return minimize(objective, jnp.tile(curvature[:, None], candidates.shape[1]), max_iterations)


def votes(state: State, x: Array) -> Array:
    """V: the number of pairs that each class wins, ``[n, C]``."""
    num_classes = (1 + math.isqrt(1 + 8 * len(state["pairs"]))) // 2
    pair_of, sign = _pair_tables(num_classes)
    # A pair without a vote, like a class against itself, has zero weights and so no winner.
    duels = (sign * state["can_vote"][pair_of])[..., None] * state["pairs"][pair_of]
    return jax.lax.map(
        lambda row: jnp.sum(duels @ row > 0, axis=1, dtype=x.dtype),
        x,
        batch_size=max(_VOTES_AT_ONCE // num_classes**2, 1),
    )


@functools.partial(jax.jit, static_argnames="landmarks")
def _fit_inputs(key: PRNGKey, features: Array, landmarks: int, given: State | None) -> State:
    kernel, values = kernels.fit_kernel(key, features, landmarks, given)
    return {
        "kernel": kernel,
        "mean_values": values.mean(axis=0),
        "whitening": kernels.whitening(kernel),
    }


@jax.jit
def _inputs(state: State, features: Array) -> Array:
    """What the binary learners read."""
    if "kernel" in state:
        values = kernels.kernel_values(state["kernel"], features) - state["mean_values"]
        features = jnp.matmul(values, state["whitening"], precision="highest")
    return with_bias(features)


def _pair_tables(num_classes: int) -> tuple[Array, Array]:
    """For classes j and k: the index of their pair, and the sign that makes j its positive side."""
    index = np.zeros((num_classes, num_classes), np.int32)
    index[np.triu_indices(num_classes, 1)] = np.arange(math.comb(num_classes, 2))
    classes = jnp.arange(num_classes)
    return jnp.asarray(index + index.T), jnp.sign(classes - classes[:, None])


def _blocks(candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lists the rows of each class in blocks. Returns their rows, -1 for none, and their class."""
    counts = -(-candidates.sum(axis=0) // _BLOCK_ROWS)
    # Rounded up, so that the folds of a data set mostly share one compiled program.
    step = 2 ** max(int(counts.sum()).bit_length() - 3, 0)
    counts[-1] += -counts.sum() % step
    rows = np.full((counts.sum(), _BLOCK_ROWS), -1, np.int32)
    for blocks, column in zip(np.split(rows, np.cumsum(counts)[:-1]), candidates.T, strict=True):
        blocks.flat[: column.sum()] = np.flatnonzero(column)
    return rows, np.repeat(np.arange(len(counts)), counts)


DEFINITION = MethodDefinition(
    "paloc",
    build,
    config=Config(),
    grid=regularisation_grid(["cost"], [0.3], [3.0], [30.0]),
    keeps_rows=kernels.keeps_rows,
)
