"""IDGP (Qiao, Xu and Geng, 2023): one network draws the true label, and another the wrong ones."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from pll_jax import losses
from pll_jax.methods._shared import classifier
from pll_jax.methods._shared.classifier import logits
from pll_jax.methods._shared.steps import first_state, gradient_step
from pll_jax.training.config import setting
from pll_jax.training.protocol import Batch, Context, DataSummary, Loss, PRNGKey, Rows, State

__all__ = ["Config", "init", "init_rows", "logits", "objective", "step"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(classifier.Config):
    warm_up: float = setting(0.2, traced=True, below=1)
    prior_weight: float = setting(1.0, traced=True)


def init(key: PRNGKey, summary: DataSummary, context: Context) -> State:
    """The first state: the classifier f, with the noise network g under ``"params"``."""
    f, g = (classifier.init_network(own, summary, context) for own in jax.random.split(key))
    params = f["params"] | {"noise_network": g["params"]}
    state = {"params": params, "statistics": f["statistics"], "noise_statistics": g["statistics"]}
    return first_state(state, context)


def init_rows(candidates: Array, context: Context) -> Rows:
    """The priors' modes: ``"confidences"`` in the true label, and each label's ``"wrongness"``."""
    even = classifier.init_rows(candidates, context)["confidences"]
    return {"confidences": even, "wrongness": (even > 0) - even}


def objective(params: State, state: State, key: PRNGKey, batch: Batch, context: Context) -> Loss:
    """Minus the log-posterior: the set's likelihood, with a Dirichlet prior on f and Betas on g.

    The warm-up has the priors alone. Each pass moves them to f's softmax over the candidates.
    """
    config, stored, (f_key, g_key) = context.config, batch.rows, jax.random.split(key)
    scores, state = classifier.noisy_logits(params, state, f_key, batch.features, context)
    g = {"statistics": state["noise_statistics"]}
    noise, g = classifier.noisy_logits(params["noise_network"], g, g_key, batch.features, context)
    terms = {
        "likelihood": losses.idgp_loss(scores, batch.candidates, noise_logits=noise).mean(),
        "dirichlet_prior": classifier.cross_entropy(scores, stored["confidences"]),
        "beta_prior": losses.bernoulli_reconstruction_loss(noise, stored["wrongness"]).mean(),
    }
    is_warm = context.progress >= config.warm_up
    priors = terms["dirichlet_prior"] + terms["beta_prior"]
    loss = jnp.where(is_warm, terms["likelihood"] + config.prior_weight * priors, priors)
    confidences = losses.evidence_posterior(scores, batch.evidence)
    rows = {"confidences": confidences, "wrongness": batch.candidates * (1 - confidences)}
    return loss, (state | {"noise_statistics": g["statistics"]}, rows, {"loss": loss, **terms})


step = gradient_step(objective, logits)

DEFINITION = classifier.baseline("idgp", Config(), full_recipe={"epochs": 250})
