"""POP (Xu et al., 2023): PRODEN, on candidate sets that lose their weakest labels as it learns."""

import dataclasses

import jax.numpy as jnp
import optax
from jax import Array

from pll_jax import losses
from pll_jax.methods._shared import classifier
from pll_jax.methods._shared.classifier import init, logits
from pll_jax.methods._shared.steps import gradient_step
from pll_jax.training.config import setting
from pll_jax.training.protocol import Batch, Context, Loss, PRNGKey, Rows, State

__all__ = ["Config", "init", "init_rows", "logits", "objective", "step"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(classifier.Config):
    warm_up: float = setting(0.2, traced=True, below=1)
    window: float = setting(5.0, traced=True, least=1)  # In epochs.
    first_threshold: float = setting(1e-3, traced=True, least=1e-9, below=1)
    last_threshold: float = setting(0.4, traced=True, least=1e-9, below=1)


def init_rows(candidates: Array, context: Context) -> Rows:
    """The first ``"confidences"`` of all rows, their running ``"mean"``, and the labels left."""
    even = classifier.init_rows(candidates, context)["confidences"]
    return {"confidences": even, "mean": even, "left": even > 0}


def objective(params: State, state: State, key: PRNGKey, batch: Batch, context: Context) -> Loss:
    """The cross-entropy to the stored confidences, which this same pass renews and purifies."""
    scores, state = classifier.noisy_logits(params, state, key, batch.features, context)
    loss = classifier.cross_entropy(scores, batch.rows["confidences"])

    def posterior(left: Array) -> Array:
        return losses.evidence_posterior(scores, jnp.where(left, batch.evidence, -jnp.inf))

    rate = 1 / context.config.window
    mean = optax.incremental_update(posterior(batch.rows["left"]), batch.rows["mean"], rate)
    left = losses.purified_candidates(mean, batch.rows["left"], threshold=_threshold(context))
    rows = {"confidences": posterior(left), "mean": mean, "left": left}
    return loss, (state, rows, {"loss": loss, "candidates_left": left.sum(axis=1).mean()})


def _threshold(context: Context) -> Array:
    """0 in the warm-up. Then it grows by a constant factor, from the first to the last."""
    config = context.config
    done = (context.progress - config.warm_up) / (1 - config.warm_up)
    grown = config.first_threshold * (config.last_threshold / config.first_threshold) ** done
    return jnp.where(done < 0, 0, grown)


step = gradient_step(objective, logits)

DEFINITION = classifier.baseline("pop", Config(), full_recipe={"epochs": 500})
