"""LWS (Wen et al., 2021): weighted sigmoid losses on the candidates and on the other labels."""

import dataclasses
from typing import Literal

import jax.numpy as jnp
from jax import Array

from pll_jax import losses
from pll_jax.methods._shared import classifier
from pll_jax.methods._shared.classifier import init, logits
from pll_jax.methods._shared.steps import gradient_step
from pll_jax.training.config import setting
from pll_jax.training.protocol import Batch, Context, Loss, PRNGKey, Rows, State

__all__ = ["Config", "init", "init_rows", "logits", "objective", "step"]

# Faster steps saturate the sigmoids early, and the classes that they lose never come back.
_ON_IMAGES = {"learning_rate": 1e-4}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(classifier.Config):
    learning_rate: float = setting(5e-4, traced=True)
    beta: float = setting(1.0, traced=True)
    surrogate: Literal["sigmoid", "cross_entropy"] = setting("sigmoid", opt_in=True)


def init_rows(candidates: Array, context: Context) -> Rows:
    """The first ``"confidences"`` of all rows: even over all classes."""
    return {"confidences": jnp.full(candidates.shape, 1 / context.task.num_classes)}


def objective(params: State, state: State, key: PRNGKey, batch: Batch, context: Context) -> Loss:
    """`lws_loss` or its cross-entropy form, under the stored confidences, which it renews."""
    scores, state = classifier.noisy_logits(params, state, key, batch.features, context)
    stored, beta = batch.rows["confidences"], context.config.beta
    if context.config.surrogate == "sigmoid":
        loss = losses.lws_loss(scores, batch.candidates, confidences=stored, beta=beta).mean()
    else:
        others = losses.refined_error_loss(scores, 1 - stored * ~batch.candidates).mean()
        loss = classifier.cross_entropy(scores, stored * batch.candidates) + beta * others
    rows = {"confidences": losses.lws_confidences(scores, batch.candidates)}
    return loss, (state, rows, {"loss": loss})


step = gradient_step(objective, logits)

DEFINITION = classifier.baseline("lws", Config(), on_images=_ON_IMAGES)
