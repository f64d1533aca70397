"""PLCR (Wu, Wang and Zhang, 2022): consistency between augmented views of each example."""

import dataclasses
from typing import ClassVar

import jax

from pll_jax import losses
from pll_jax.methods._shared import classifier
from pll_jax.methods._shared.augmentation import views_of
from pll_jax.methods._shared.classifier import init, init_rows, logits
from pll_jax.methods._shared.steps import gradient_step
from pll_jax.training.config import setting
from pll_jax.training.optimizers import linear_ramp
from pll_jax.training.protocol import Batch, Context, Loss, PRNGKey, State

__all__ = ["Config", "init", "init_rows", "logits", "objective", "step"]

_ON_IMAGES = {"shift": 1, "cutout": 4}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(classifier.Config):
    views: int = 3
    consistency_weight: float = setting(1.0, traced=True)
    consistency_ramp: float = setting(0.5, traced=True)

    augments_itself: ClassVar[bool] = True


def objective(params: State, state: State, key: PRNGKey, batch: Batch, context: Context) -> Loss:
    """The non-candidate loss of the weak view, and each view's KL from the stored confidences."""
    config, (view_key, key) = context.config, jax.random.split(key)
    views = views_of(view_key, batch.features, config.views, context)
    scores, state = classifier.noisy_logits(params, state, key, views, context)
    by_view = scores.reshape(-1, config.views, context.task.num_classes).swapaxes(0, 1)
    wrong = losses.non_candidate_loss(by_view[0], batch.candidates).mean()
    spread = losses.consistency_loss(by_view, batch.rows["confidences"]).mean()
    ramp = linear_ramp(context.progress, config.consistency_ramp)
    loss = wrong + ramp * config.consistency_weight * spread
    rows = {"confidences": losses.conformal_target(by_view, batch.candidates)}
    return loss, (state, rows, {"loss": loss, "non_candidate": wrong, "consistency": spread})


step = gradient_step(objective, logits)

DEFINITION = classifier.baseline("plcr", Config(), on_images=_ON_IMAGES)
