"""PiCO (Wang et al., 2022): contrastive embeddings, whose class prototypes choose the labels."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from pll_jax import losses
from pll_jax.methods._shared import classifier, contrast
from pll_jax.methods._shared.augmentation import views_of
from pll_jax.methods._shared.classifier import init_rows, logits
from pll_jax.methods._shared.patches import unit_rows
from pll_jax.methods._shared.steps import first_state, gradient_step
from pll_jax.training.config import setting
from pll_jax.training.protocol import Batch, Context, DataSummary, Loss, PRNGKey, State

__all__ = ["Config", "init", "init_rows", "logits", "objective", "step"]

_FULL_RECIPE = {"epochs": 800, "queue_size": 8192, "key_momentum": 0.999, "warm_up": 1 / 800}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(contrast.Config):
    queue_size: int = 128
    contrastive_weight: float = setting(0.5, traced=True)
    key_momentum: float = setting(0.99, traced=True, below=1)
    prototype_momentum: float = setting(0.99, traced=True, below=1)
    first_confidence_momentum: float = setting(0.95, traced=True, below=1)
    last_confidence_momentum: float = setting(0.8, traced=True, below=1)
    warm_up: float = setting(0.05, traced=True, below=1)


def init(key: PRNGKey, summary: DataSummary, context: Context) -> State:
    """The first state. Its ``"training_only"`` has the key encoder, queue and prototypes."""
    state = contrast.init_network(key, summary, context)
    memory = {
        "key_encoder": state["params"],
        "queue": contrast.empty_queue(context, label=jnp.int32(0)),
        "prototypes": jnp.zeros((context.task.num_classes, context.config.embedding_size)),
    }
    return first_state(state | {"training_only": memory}, context)


def objective(params: State, state: State, key: PRNGKey, batch: Batch, context: Context) -> Loss:
    """The cross-entropy to the prototypes' choices, and the contrast of each query with a pool.

    In the warm-up the confidences stay even, and a query's one positive is its own key.
    """
    config, memory = context.config, state["training_only"]
    view_key, query_key, key_key = jax.random.split(key, 3)
    views = views_of(view_key, batch.features, 2, context)
    key_encoder = contrast.follow(memory["key_encoder"], params, config.key_momentum)
    _, keys, _ = contrast.embed(key_encoder, state, key_key, views[1::2], context)
    scores, queries, state = contrast.embed(params, state, query_key, views[::2], context)
    labels = jnp.argmax(scores + batch.evidence, axis=1).astype(jnp.int32)
    one_hot, is_warm = jax.nn.one_hot(labels, scores.shape[1]), context.progress >= config.warm_up

    queue = contrast.in_front(memory["queue"], context, embedding=keys, label=labels)
    pool = contrast.in_front(queue, context, embedding=queries, label=labels)
    shape = len(queries), len(pool["label"])
    usable = pool["is_filled"] & ~contrast.is_at(0, *shape, context)
    own_key = contrast.is_at(len(queries) * context.replica.count, *shape, context)
    positives = losses.class_positives(one_hot, pool["label"], usable=usable)
    similarities = queries @ pool["embedding"].T / config.temperature
    contrastive = losses.contrastive_loss(
        similarities, jnp.where(is_warm, positives, own_key), usable=usable
    ).mean()

    first, last = config.first_confidence_momentum, config.last_confidence_momentum
    confidences = losses.pico_confidences(
        queries @ memory["prototypes"].T,
        batch.candidates,
        confidences=batch.rows["confidences"],
        momentum=jnp.where(is_warm, first + (last - first) * context.progress, 1),
    )
    classification = classifier.cross_entropy(scores, confidences)
    loss = classification + config.contrastive_weight * contrastive
    memory = {
        "key_encoder": key_encoder,
        "queue": contrast.newest(queue, context),
        "prototypes": _moved(memory["prototypes"], queries, one_hot, context),
    }
    info = {"loss": loss, "classification": classification, "contrastive": contrastive}
    return loss, (state | {"training_only": memory}, {"confidences": confidences}, info)


def _moved(prototypes: Array, queries: Array, one_hot: Array, context: Context) -> Array:
    """A class's n queries move its prototype as far as n updates with their mean would."""
    queries, one_hot = context.replica.gather((queries, one_hot))
    counts = one_hot.sum(axis=0)[:, None]
    kept = context.config.prototype_momentum**counts
    return unit_rows(kept * prototypes + (1 - kept) * (one_hot.T @ queries) / counts.clip(min=1))


step = gradient_step(objective, logits)

DEFINITION = classifier.baseline(
    "pico", Config(), on_images=contrast.ON_IMAGES | {"queue_size": 1024}, full_recipe=_FULL_RECIPE
)
