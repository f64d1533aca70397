"""What the contrastive methods share: a projection head, a slow copy of the network, a queue."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pll_jax.methods._shared import classifier
from pll_jax.methods._shared.patches import unit_rows
from pll_jax.methods._shared.steps import first_state
from pll_jax.networks.mlp import MLP
from pll_jax.training.config import setting
from pll_jax.training.protocol import Context, DataSummary, PRNGKey, State

ON_IMAGES = {"shift": 1, "cutout": 4, "embedding_size": 128}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(classifier.Config):
    embedding_size: int = 32
    temperature: float = setting(0.07, traced=True, least=1e-3)

    augments_itself: ClassVar[bool] = True


def init(key: PRNGKey, summary: DataSummary, context: Context) -> State:
    """The first state. Its ``"params"`` have the classifier's layers and a ``"projection"``."""
    return first_state(init_network(key, summary, context), context)


def init_network(key: PRNGKey, summary: DataSummary, context: Context) -> State:
    classifier_key, head_key = jax.random.split(key)
    state = classifier.init_network(classifier_key, summary, context)
    hidden = classifier.last_hidden(state, summary.sample[:2], context)
    state["params"]["projection"] = _head(context).init(head_key, hidden)["params"]
    return state


def embed(
    params: State, state: State, key: PRNGKey, features: Array, context: Context
) -> tuple[Array, Array, State]:
    """`classifier.noisy_logits`, with embeddings of unit length between the logits and state."""
    scores, hidden, state = classifier.noisy_layers(params, state, key, features, context)
    return scores, unit_rows(_head(context).bind({"params": params["projection"]})(hidden)), state


def follow(slow: State, params: State, momentum: Array) -> State:
    """The slow copy's next weights."""
    return optax.incremental_update(jax.lax.stop_gradient(params), slow, 1 - momentum)


def empty_queue(context: Context, **entry: Array) -> State:
    """Each place has an ``"embedding"``, whether it ``"is_filled"``, and arrays like `entry`."""
    entry |= {"embedding": jnp.zeros(context.config.embedding_size), "is_filled": jnp.array(False)}
    return jax.tree.map(lambda x: jnp.zeros((context.config.queue_size, *x.shape), x.dtype), entry)


def in_front(queue: State, context: Context, **entries: Array) -> State:
    """The batch's entries, from all devices, and then the queue's."""
    entries["is_filled"] = jnp.ones(len(entries["embedding"]), bool)
    gathered = context.replica.gather(entries)
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), gathered, queue)


def newest(pool: State, context: Context) -> State:
    return jax.tree.map(lambda entries: entries[: context.config.queue_size], pool)


def is_at(offset: int, anchors: int, keys: int, context: Context) -> Array:
    """``[anchors, keys]``: each anchor's own place, in a batch that starts at that key."""
    places = offset + context.replica.index * anchors + jnp.arange(anchors)
    return places[:, None] == jnp.arange(keys)


def _head(context: Context) -> MLP:
    return MLP((context.config.embedding_size,), context.config.embedding_size)
