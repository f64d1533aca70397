"""ALIM (Xu et al., 2023): labels outside the set keep some importance, in case it lacks the truth.

The paper adds it to other methods. This one is on PRODEN's loss, with the paper's mixup.
"""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from pll_jax import losses
from pll_jax.methods._shared import classifier
from pll_jax.methods._shared.classifier import init_rows, logits
from pll_jax.methods._shared.steps import first_state, gradient_step
from pll_jax.training.config import setting
from pll_jax.training.protocol import Batch, Context, DataSummary, Loss, PRNGKey, State

__all__ = ["Config", "init", "init_rows", "logits", "objective", "step"]

_FIRST_LOG_IMPORTANCE, _QUANTILE_STEP = -5.0, 0.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(classifier.Config):
    noise_rate: float = setting(0.02, traced=True, below=1)
    warm_up: float = setting(0.2, traced=True, below=1)
    mixup_weight: float = setting(1.0, traced=True)

    takes_tokens: ClassVar[bool] = False


def init(key: PRNGKey, summary: DataSummary, context: Context) -> State:
    """The first state, with the ``"log_importance"`` of the labels outside the sets."""
    state = classifier.init_network(key, summary, context)
    return first_state(state | {"log_importance": jnp.float32(_FIRST_LOG_IMPORTANCE)}, context)


def objective(params: State, state: State, key: PRNGKey, batch: Batch, context: Context) -> Loss:
    """The cross-entropy to the stored confidences, of the rows and of blends of two rows."""
    config, stored = context.config, batch.rows["confidences"]
    blend_key, key = jax.random.split(key)
    share = jnp.median(jax.random.uniform(blend_key, (7,)))  # A draw from Beta(4, 4).

    def blended(rows: Array) -> Array:
        partners = context.replica.share(jnp.roll(context.replica.gather(rows), 1, axis=0))
        return share * rows + (1 - share) * partners

    both = jax.lax.collapse(jnp.stack([batch.features, blended(batch.features)], axis=1), 0, 2)
    scores, state = classifier.noisy_logits(params, state, key, both, context)
    plain, mixed = scores[::2], scores[1::2]
    classification = classifier.cross_entropy(plain, stored)
    mixup = classifier.cross_entropy(mixed, blended(stored))
    loss = classification + config.mixup_weight * mixup

    log_importance = _track_quantile(state["log_importance"], plain, batch.candidates, context)
    is_doubting = (context.progress >= config.warm_up) & (config.noise_rate > 0)
    importance = jnp.where(is_doubting, jnp.exp(log_importance), 0)
    confidences = losses.alim_confidences(plain, batch.candidates, importance=importance)
    terms = {"classification": classification, "mixup": mixup, "importance": importance}
    state = state | {"log_importance": log_importance}
    return loss, (state, {"confidences": confidences}, {"loss": loss, **terms})


def _track_quantile(log_importance: Array, scores: Array, mask: Array, context: Context) -> Array:
    """Steps towards the importance at which `noise_rate` of the rows leave their sets."""
    leaves = ~jnp.take_along_axis(mask, (scores + ~mask * log_importance).argmax(1)[:, None], 1)
    could_leave = ~mask.all(axis=1)  # An unlabelled row cannot, so it does not count.
    shortfall = context.mean(context.config.noise_rate * could_leave.mean() - leaves.mean())
    return jnp.minimum(log_importance + _QUANTILE_STEP * shortfall, 0)


step = gradient_step(objective, logits)

DEFINITION = classifier.baseline("alim", Config(), full_recipe={"epochs": 1000})
