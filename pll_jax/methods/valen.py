"""VALEN (Xu et al., 2021), as its authors released it: variational label enhancement.

After a warm-up with PRODEN, an encoder g infers a Dirichlet over each example's label
distribution d, and the classifier f learns from it. docs/methods/baselines.md has the departures.
"""

import dataclasses
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.scipy.special import digamma, gammaln

from pll_jax import losses
from pll_jax._base.cpu_tricks import log_gamma
from pll_jax.methods._shared import classifier
from pll_jax.methods._shared.neighbours import nearest
from pll_jax.methods._shared.steps import adjusted, first_state, live_state, with_options
from pll_jax.networks.mlp import MLP, flatten
from pll_jax.training.config import setting
from pll_jax.training.optimizers import init_moments, update_params
from pll_jax.training.protocol import (
    Batch,
    Context,
    DataSummary,
    Loss,
    Outputs,
    PRNGKey,
    Rows,
    State,
)

__all__ = ["Config", "init", "init_rows", "logits", "next_phase", "objective", "step"]

_ON_IMAGES = {"reconstruction_weight": 0.01, "kl_weight": 0.1, "compatibility_weight": 5.0}

_PARTS = ("params", "statistics", "optimizer")  # Of the state, each by network.
_TERMS = ("reconstruction", "candidate_reconstruction", "graph", "kl", "compatibility")
_LEAST_CONCENTRATION, _MOST_CONCENTRATION = 0.01, 30.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(classifier.Config):
    warm_up: float = setting(0.28, below=1)
    target: Literal["mean", "draw"] = "mean"
    neighbours: int = 3
    decoder_hidden: tuple[int, ...] = (128,)
    reconstruction_weight: float = setting(1.0, traced=True)
    candidate_reconstruction_weight: float = setting(0.01, traced=True)
    graph_weight: float = setting(1.0, traced=True)
    kl_weight: float = setting(0.01, traced=True)
    compatibility_weight: float = setting(20.0, traced=True)

    takes_tokens: ClassVar[bool] = False


def init(key: PRNGKey, summary: DataSummary, context: Context) -> State:
    """The first state. Its ``"params"`` have the classifier f, the encoder g and the decoder h."""
    classifier_key, decoder_key = jax.random.split(key)
    f = classifier.init_network(classifier_key, summary, context)
    f["optimizer"] = init_moments(f["params"], context)
    state = {part: {"classifier": f[part], "encoder": f[part]} for part in _PARTS}
    h = _decoder(context).init(decoder_key, summary.class_frequencies)["params"]
    state["params"]["decoder"], state["optimizer"]["decoder"] = h, init_moments(h, context)
    return first_state(state, context)


def init_rows(candidates: Array, context: Context) -> Rows:
    """The first confidences, label distributions and links to neighbours, of all rows."""
    even = classifier.init_rows(candidates, context)["confidences"]
    shape = len(candidates), min(context.config.neighbours + 1, len(candidates))
    return {"confidences": even, "distribution": even, "links": jnp.zeros(shape, jnp.int32)}


def first_phase(context: Context) -> float:
    return context.config.warm_up


def next_phase(
    state: State, rows: Rows, features: Array, is_real: Array, context: Context
) -> tuple[State, Rows]:
    """Ends the warm-up: links the `is_real` rows to their neighbours, and starts g as a copy of f.

    The steps after it need a context with ``phase=1``.
    """
    state, points = live_state(state, context), flatten(features)
    if context.task.pixels:
        f = _classifier_of(state)
        points = jax.lax.map(
            lambda x: classifier.last_hidden(f, x[None], context)[0], features, batch_size=1024
        )
    links, _ = nearest(points, points, rows["links"].shape[1], usable=is_real)
    state = {part: state[part] | {"encoder": state[part]["classifier"]} for part in _PARTS}
    rows = rows | {"links": links, "distribution": rows["confidences"]}
    return first_state(state, context), rows


def objective(params: State, state: State, key: PRNGKey, batch: Batch, context: Context) -> Loss:
    """PRODEN's loss in the warm-up. After it, f learns from d, and g and h from five more terms."""

    def run(name: str, key: PRNGKey) -> Array:
        own = {"statistics": statistics[name]}
        scores, own = classifier.noisy_logits(params[name], own, key, batch.features, context)
        statistics[name] = own["statistics"]
        return scores

    statistics, (f_key, g_key, draw_key) = dict(state["statistics"]), jax.random.split(key, 3)
    z = run("classifier", f_key)
    target = batch.rows["distribution" if context.phase else "confidences"]
    classification = classifier.cross_entropy(z, target)
    rows = batch.rows | {"confidences": losses.evidence_posterior(z, batch.evidence)}
    terms = dict.fromkeys(_TERMS, jnp.zeros(()))
    if context.phase:
        a = run("encoder", g_key)
        log_draw = log_gamma(draw_key, _concentration(a, batch.evidence), context.draw)
        log_target = a if context.config.target == "mean" else log_draw
        rows["distribution"] = losses.evidence_posterior(log_target, batch.evidence)
        d = jax.nn.softmax(log_draw)
        decoded = _decoder(context).bind({"params": params["decoder"]})(d)
        terms = {
            "reconstruction": losses.generation_loss(decoded, flatten(batch.features)),
            "candidate_reconstruction": optax.sigmoid_binary_cross_entropy(d, batch.candidates),
            "graph": _graph_loss(d, batch, context),
            "kl": dirichlet_kl(_bounded_exp(a / 4)),
            "compatibility": classifier.cross_entropy(a, batch.rows["confidences"]),
        }
        terms = {name: jnp.mean(term) for name, term in terms.items()}
    weighted = [getattr(context.config, f"{name}_weight") * term for name, term in terms.items()]
    loss = classification + jnp.sum(jnp.array(weighted))
    info = {"loss": loss, "classification": classification, **terms}
    return loss, (state | {"statistics": statistics}, rows, info)


def logits(state: State, features: Array, context: Context) -> Array:
    """The classifier f's scores of scaled features, ``[n, C]``."""
    return adjusted(classifier.logits(_classifier_of(state), features, context), state, context)


@with_options(logits)
def step(key: PRNGKey, state: State, batch: Batch, context: Context) -> Outputs:
    """One update of f, and after the warm-up of g and h too."""
    params, moments = dict(state["params"]), dict(state["optimizer"])
    gradient = jax.grad(objective, has_aux=True)
    grads, (state, rows, info) = gradient(params, state, key, batch, context)
    decay = {"l2_penalty": context.config.l2_penalty, "weight_decay": context.config.weight_decay}
    for name in params if context.phase else ["classifier"]:
        params[name], moments[name] = update_params(
            params[name], grads[name], moments[name], context, **decay
        )
    return state | {"params": params, "optimizer": moments}, rows, info


def dirichlet_kl(concentration: Array) -> Array:
    """``KL(Dir(concentration) || Dir(1))``, over the last axis."""
    total = jnp.sum(concentration, axis=-1)
    log_shares = digamma(concentration) - digamma(total)[..., None]
    parts = (concentration - 1) * log_shares - gammaln(concentration)
    return gammaln(total) - gammaln(float(concentration.shape[-1])) + jnp.sum(parts, axis=-1)


def _classifier_of(state: State) -> State:
    return {part: state[part]["classifier"] for part in ("params", "statistics") if part in state}


def _decoder(context: Context) -> MLP:
    return MLP(context.config.decoder_hidden, context.task.num_features)


def _concentration(scores: Array, evidence: Array) -> Array:
    """``s q / sg(sum s q) + 0.01`` for q = softmax(scores), without dividing by a tiny sum."""
    log_q = jax.nn.log_softmax(scores) + evidence
    log_total = jax.lax.stop_gradient(jax.nn.logsumexp(log_q, axis=-1, keepdims=True))
    return jnp.exp(log_q - log_total) + _LEAST_CONCENTRATION


def _bounded_exp(x: Array) -> Array:
    return jnp.exp(jnp.clip(x, jnp.log(_LEAST_CONCENTRATION), jnp.log(_MOST_CONCENTRATION)))


def _graph_loss(d: Array, batch: Batch, context: Context) -> Array:
    """How far the similarities of the draws are from the neighbour graph, within the batch."""
    all_d, all_ids = context.replica.gather((d, batch.ids))
    links = batch.rows["links"]
    adjacency = jnp.any(links[:, :, None] == all_ids, axis=1) / links.shape[1]
    return jnp.square(jax.nn.softmax(jax.nn.sigmoid(d @ all_d.T)) - adjacency)


DEFINITION = classifier.baseline("valen", Config(), on_images=_ON_IMAGES)
