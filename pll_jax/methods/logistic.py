"""Logistic regression on the evidence, linear or with a Gaussian kernel.

It suits the features of pretrained encoders, and labels that may be wrong. It can also spread the
labels over a graph of nearest neighbours (Zhou et al., 2004), to learn from unlabelled rows.
"""

import dataclasses
import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.sparse
from jax import Array

from pll_jax import losses
from pll_jax._base.cpu_tricks import right_singular_vectors
from pll_jax._base.limits import MOST_VALUES, require_at_most
from pll_jax.features.task import Task
from pll_jax.methods._shared import kernels
from pll_jax.methods._shared.definition import MethodDefinition
from pll_jax.methods._shared.linear import with_bias
from pll_jax.methods._shared.neighbours import nearest
from pll_jax.metrics.pooling import informative
from pll_jax.networks.mlp import flatten
from pll_jax.training.config import BaseConfig, setting
from pll_jax.training.protocol import PRNGKey, State
from pll_jax.training.solver import Solver

_SPREADING, _SPREADING_STEPS = 0.95, 50


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(BaseConfig):
    kernel: Literal["gaussian", "linear"] = "gaussian"
    landmarks: int = 2048
    basis: kernels.Basis = setting("rows", opt_in=True)
    kernel_width: float = setting(0.7, traced=True, least=1e-3)  # In mean distances.
    l2_penalty: float = setting(0.03, traced=True, least=1e-6)  # Against the sum of the losses.
    unlabelled_weight: float = setting(0.0, traced=True)
    neighbours: int = 10
    max_iterations: int = 60


def build(config: Config, task: Task) -> Solver:
    def check(candidates: np.ndarray) -> tuple[str, ...]:
        width = config.landmarks if config.kernel == "gaussian" else task.num_features
        require_at_most("This task for logistic", len(candidates) * width, MOST_VALUES, "values")
        return ()

    @jax.jit
    @jax.default_matmul_precision("highest")
    def describe(
        key: PRNGKey, features: Array, width: Array, given: State | None
    ) -> tuple[State, Array, Array]:
        """The state that gives the inputs, the basis that decorrelates them, and the rows in it."""
        state: State
        if config.kernel == "gaussian":
            kernel, _ = kernels.fit_kernel(key, features, config.landmarks, given)
            state = {"kernel": kernel | {"width": width * kernel["width"]}}
            inputs, basis = _inputs(state, features), kernels.whitening(state["kernel"])
        else:
            state, inputs = {}, flatten(features)
            axes = right_singular_vectors(inputs[: config.landmarks])
            basis = axes.T / math.sqrt(task.num_features)
        state["mean"] = inputs.mean(axis=0)
        return state, basis, with_bias((inputs - state["mean"]) @ basis)

    def fit(key: PRNGKey, features: Array, evidence: Array, hyper: Any) -> State:
        given = kernels.cluster_kernel(key, features, config)
        state, basis, x = describe(key, features, hyper.kernel_width, given)
        targets = jnp.zeros_like(evidence)
        weights = _minimize(x, evidence, targets, hyper.l2_penalty, config.max_iterations)
        if hyper.unlabelled_weight and not (is_labelled := informative(np.asarray(evidence))).all():
            seeds = losses.evidence_posterior(x @ weights, evidence) * is_labelled[:, None]
            spread = spread_labels(flatten(features), np.asarray(seeds), config.neighbours)
            targets = hyper.unlabelled_weight * jnp.asarray(spread * ~is_labelled[:, None])
            weights = _minimize(x, evidence, targets, hyper.l2_penalty, config.max_iterations)
        coefficients = jnp.matmul(basis, weights[:-1], precision="highest")
        return state | {"coefficients": coefficients, "bias": weights[-1]}

    @jax.default_matmul_precision("highest")
    def logits(state: State, features: Array) -> Array:
        return (_inputs(state, features) - state["mean"]) @ state["coefficients"] + state["bias"]

    return Solver(fit=fit, logits=logits, check=check, takes_evidence=True)


def spread_labels(points: Array, seeds: np.ndarray, neighbours: int) -> np.ndarray:
    """Each row's class shares once `seeds` have diffused over the graph; 0 if none reaches it."""
    rows, k = len(points), min(neighbours + 1, len(points))
    links = np.asarray(jax.jit(nearest, static_argnums=2)(points, points, k)[0]).ravel()
    graph = scipy.sparse.csr_array(
        (np.ones(rows * k), links, np.arange(rows + 1) * k), (rows, rows)
    )
    graph = graph + graph.T
    scale = scipy.sparse.diags_array(graph.sum(axis=1) ** -0.5)
    graph, mass = scale @ graph @ scale, seeds
    for _ in range(_SPREADING_STEPS):
        mass = _SPREADING * (graph @ mass) + seeds
    return mass / np.maximum(mass.sum(axis=1, keepdims=True), 1e-30)


def _inputs(state: State, features: Array) -> Array:
    if "kernel" in state:
        return kernels.kernel_values(state["kernel"], features)
    return flatten(features)


@jax.jit
def _loss_and_gradient(
    weights: Array, x: Array, evidence: Array, targets: Array, penalty: Array
) -> tuple[Array, Array]:
    def total(scores: Array) -> Array:
        guessed = losses.auxiliary_classification_loss(scores, targets)
        return jnp.sum(losses.evidence_loss(scores, evidence) + guessed)

    loss, by_logit = jax.value_and_grad(total)(x @ weights)
    gradient = (by_logit.T @ x).T  # Autodiff would transpose the large factor.
    return loss + penalty / 2 * jnp.sum(weights**2), gradient + penalty * weights


def _minimize(x: Array, evidence: Array, targets: Array, penalty: float, iterations: int) -> Array:
    """By SciPy's L-BFGS, since the loss is not convex, in units that even out the curvature."""
    classes = evidence.shape[1]
    unit = (penalty + 0.2 / classes * np.asarray(jnp.sum(x**2, axis=0), float))[:, None] ** -0.5

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = np.float32(unit * flat.reshape(-1, classes))
        loss, gradient = _loss_and_gradient(weights, x, evidence, targets, penalty)
        return float(loss), (unit * np.asarray(gradient)).ravel()

    start, options = np.zeros(len(unit) * classes), {"maxiter": iterations, "ftol": 1e-5}
    best = scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
    return jnp.asarray(unit * best.x.reshape(-1, classes), jnp.float32)


DEFINITION = MethodDefinition(
    "logistic",
    build,
    config=Config(),
    grid={"scaling": ("standard", "global"), "l2_penalty": (0.03, 0.003, 0.3)},
    uses_unlabelled=True,
    keeps_rows=kernels.keeps_rows,
)
