"""DIRK (Wu, Wang and Zhang, 2024): distillation from a slow copy, whose output is rectified."""

import dataclasses

import jax
import jax.numpy as jnp

from pll_jax import losses
from pll_jax.methods._shared import classifier, contrast
from pll_jax.methods._shared.augmentation import views_of
from pll_jax.methods._shared.classifier import logits
from pll_jax.methods._shared.steps import first_state, gradient_step
from pll_jax.training.config import setting
from pll_jax.training.protocol import Batch, Context, DataSummary, Loss, PRNGKey, State

__all__ = ["Config", "init", "logits", "objective", "step"]

_FULL_RECIPE = {"epochs": 500, "batch_size": 64, "refinement_weight": 1.0}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(contrast.Config):
    teacher_momentum: float = setting(0.99, traced=True, below=1)
    same_view: bool = setting(True, off=False)  # Otherwise the teacher classifies the weak one.
    refinement_weight: float = 0.0  # Above 0, this is the paper's DIRK-REF.
    confidence_temperature: float = setting(0.4, traced=True, least=1e-3)
    queue_size: int = 1024


def init(key: PRNGKey, summary: DataSummary, context: Context) -> State:
    """The first state. The teacher, and the refinement's queue, lie under ``"training_only"``."""
    is_refined = context.config.refinement_weight > 0
    state = (contrast if is_refined else classifier).init_network(key, summary, context)
    memory = {"teacher": state["params"]}
    if is_refined:
        memory["queue"] = contrast.empty_queue(context, confidences=summary.class_frequencies)
    return first_state(state | {"training_only": memory}, context)


def objective(params: State, state: State, key: PRNGKey, batch: Batch, context: Context) -> Loss:
    """The cross-entropy to the rectified teacher, and the contrast with the teacher's keys.

    Both classify the strong view, with the same noise. The keys come from the weak one.
    """
    config, memory = context.config, dict(state["training_only"])
    view_key, teacher_key, student_key = jax.random.split(key, 3)
    views = views_of(view_key, batch.features, 2, context)
    run = contrast.embed if config.refinement_weight else classifier.noisy_layers
    memory["teacher"] = contrast.follow(memory["teacher"], params, config.teacher_momentum)
    taught, keys, _ = run(memory["teacher"], state, teacher_key, views[::2], context)
    if config.same_view:
        taught, _, _ = run(memory["teacher"], state, student_key, views[1::2], context)
    scores, queries, state = run(params, state, student_key, views[1::2], context)
    rectified = losses.dirk_confidences(taught, batch.candidates)
    distillation, refinement = classifier.cross_entropy(scores, rectified), jnp.zeros(())
    if config.refinement_weight:
        pool = contrast.in_front(memory["queue"], context, embedding=keys, confidences=rectified)
        usable, temperature = pool["is_filled"], config.confidence_temperature
        positives = losses.dirk_positives(
            rectified, pool["confidences"], temperature=temperature, usable=usable
        )
        similarities = queries @ pool["embedding"].T / config.temperature
        refinement = losses.contrastive_loss(similarities, positives, usable=usable).mean()
        memory["queue"] = contrast.newest(pool, context)
    loss = distillation + config.refinement_weight * refinement
    info = {"loss": loss, "distillation": distillation, "refinement": refinement}
    return loss, (state | {"training_only": memory}, {}, info)


step = gradient_step(objective, logits)

DEFINITION = classifier.baseline(
    "dirk", Config(), on_images=contrast.ON_IMAGES, full_recipe=_FULL_RECIPE
)
