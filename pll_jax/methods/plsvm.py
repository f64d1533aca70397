"""PL-SVM (Nguyen and Caruana, 2008): a margin from the best candidate to the best other label.

Pegasos solves it. That is stochastic gradient descent, so it runs under the training loop.
"""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pll_jax.methods._shared.definition import MethodDefinition
from pll_jax.methods._shared.linear import linear_logits
from pll_jax.methods._shared.steps import from_file
from pll_jax.training import config as settings
from pll_jax.training.config import regularisation_grid, setting
from pll_jax.training.optimizers import init_moments, update_params
from pll_jax.training.protocol import Batch, Context, DataSummary, Loss, Outputs, PRNGKey, State

__all__ = ["Config", "init", "logits", "objective", "step"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(settings.Config):
    min_epochs: int = 20
    min_steps: int = 3000
    batch_size: int = 128
    l2_penalty: float = setting(1e-2, traced=True, least=1e-9)
    optimizer: Literal["pegasos"] | optax.GradientTransformation = setting("pegasos", opt_in=True)


def init(key: PRNGKey, summary: DataSummary, context: Context) -> State:
    """The first state: ``"weights"`` of zero, whose last row is the bias."""
    params = {"weights": jnp.zeros((context.task.num_features + 1, context.task.num_classes))}
    is_pegasos = context.config.optimizer == "pegasos"
    return params if is_pegasos else params | {"optimizer": init_moments(params, context)}


def logits(state: State, features: Array, context: Context) -> Array:
    """Class scores of scaled features, ``[n, C]``."""
    return linear_logits(state, features)


def objective(params: State, state: State, key: PRNGKey, batch: Batch, context: Context) -> Loss:
    """The L2 penalty on ``params["weights"]``, and the hinge on each row's margin."""
    scores = linear_logits(params, batch.features)
    best = jnp.max(scores + batch.evidence, axis=-1)
    rival = jnp.max(scores, axis=-1, where=~batch.candidates, initial=-jnp.inf)
    penalty = context.config.l2_penalty / 2 * jnp.sum(params["weights"] ** 2)
    loss = penalty + jnp.mean(jax.nn.relu(1 - best + rival))
    return loss, (state, {}, {"loss": loss})


def step(key: PRNGKey, state: State, batch: Batch, context: Context) -> Outputs:
    """One update. Pegasos ends it with a projection onto the ball that holds the optimum."""
    params, penalty = {"weights": state["weights"]}, context.config.l2_penalty
    grads, (_, _, info) = jax.grad(objective, has_aux=True)(params, state, key, batch, context)
    if context.config.optimizer != "pegasos":
        params, moments = update_params(params, grads, state["optimizer"], context)
        return params | {"optimizer": moments}, {}, info
    weights = state["weights"] - context.mean(grads["weights"]) / (penalty * (context.step + 1))
    weights /= jnp.maximum(jnp.sqrt(penalty) * jnp.linalg.norm(weights), 1)
    return {"weights": weights}, {}, info


DEFINITION = MethodDefinition(
    "plsvm",
    from_file("plsvm"),
    config=Config(),
    grid=regularisation_grid(["l2_penalty"], [1e-3], [1e-2], [1e-1]),
)
