"""ABLE (Xia et al., 2022): each candidate brings positives, weighted by its confidence."""

import dataclasses

import jax
import jax.numpy as jnp

from pll_jax import losses
from pll_jax.methods._shared import classifier, contrast
from pll_jax.methods._shared.augmentation import views_of
from pll_jax.methods._shared.classifier import init_rows, logits
from pll_jax.methods._shared.contrast import init
from pll_jax.methods._shared.steps import gradient_step
from pll_jax.training.config import setting
from pll_jax.training.protocol import Batch, Context, Loss, PRNGKey, State

__all__ = ["Config", "init", "init_rows", "logits", "objective", "step"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(contrast.Config):
    contrastive_weight: float = setting(1.0, traced=True)


def objective(params: State, state: State, key: PRNGKey, batch: Batch, context: Context) -> Loss:
    """PRODEN's loss on the weak view, and the contrast of both views with all of the batch's."""
    config, (view_key, key) = context.config, jax.random.split(key)
    views = views_of(view_key, batch.features, 2, context)
    scores, anchors, state = contrast.embed(params, state, key, views, context)
    stored = batch.rows["confidences"]
    posterior = losses.evidence_posterior(scores[::2], batch.evidence)
    keys, labels = context.replica.gather((anchors, jnp.repeat(posterior.argmax(axis=1), 2)))
    usable = ~contrast.is_at(0, len(anchors), len(keys), context)
    positives = losses.class_positives(jnp.repeat(stored, 2, axis=0), labels, usable=usable)
    similarities = anchors @ keys.T / config.temperature
    contrastive = losses.contrastive_loss(similarities, positives, usable=usable).mean()
    classification = classifier.cross_entropy(scores[::2], stored)
    loss = classification + config.contrastive_weight * contrastive
    info = {"loss": loss, "classification": classification, "contrastive": contrastive}
    return loss, (state, {"confidences": posterior}, info)


step = gradient_step(objective, logits)

DEFINITION = classifier.baseline(
    "able", Config(), on_images=contrast.ON_IMAGES, full_recipe={"epochs": 500, "batch_size": 64}
)
