"""A VAE that meets the identifiability theorem's conditions (Kivva et al., 2022).

Its prior is a mixture indexed by class and restricted to each row's candidates, and its decoder
reads that latent.
"""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from pll_jax import losses
from pll_jax._base.errors import InputError
from pll_jax.methods._shared import backbone, decoders
from pll_jax.methods._shared.definition import MethodDefinition
from pll_jax.methods._shared.noise import draw_gaussian, input_noise_and_dropout
from pll_jax.methods._shared.steps import adjusted, descend, first_state, from_file, with_options
from pll_jax.networks.mixture_vae import MixtureVAE
from pll_jax.training.config import setting
from pll_jax.training.method import LatentModel
from pll_jax.training.optimizers import init_moments
from pll_jax.training.parallel import over_first_axis
from pll_jax.training.protocol import Batch, Context, DataSummary, Loss, Outputs, PRNGKey, State

__all__ = ["Config", "decode", "encode", "init", "logits", "objective", "step"]

_ON_IMAGES = {
    "min_epochs": 36,
    "min_steps": 1500,
    "batch_size": 256,
    "restarts": 1,
    "latent_size": 24,
    "encoder_hidden": (512, 256),
    "decoder_hidden": (128, 256),
    "learning_rate": 2e-3,
    "weight_decay": 0.05,
    "input_dropout": 0.1,
    "hidden_dropout": 0.1,
    "classification_weight": 30.0,
}

_ELBO_MOMENTUM = 0.99


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(backbone.NetworkConfig):
    min_epochs: int = 20
    min_steps: int = 20_000
    batch_size: int = 128
    restarts: int = 4
    prior: Literal["classes", "standard"] = "classes"
    latent_size: int = 10
    encoder_hidden: tuple[int, ...] = (64,)
    decoder_hidden: tuple[int, ...] = (64,)
    learning_rate: float = setting(1e-2, traced=True)
    weight_decay: float = setting(0.0, traced=True)
    input_noise: float = setting(0.0, traced=True)
    input_dropout: float = setting(0.0, traced=True, below=1)
    hidden_dropout: float = setting(0.0, traced=True, below=1)
    classification_weight: float = setting(0.0, traced=True)


def init(key: PRNGKey, summary: DataSummary, context: Context) -> State:
    """The first state: the best restart so far, with all restarts under ``"training_only"``."""
    if context.config.averaging and context.config.restarts > 1:
        raise InputError("averaging would blend the restarts of mixture_vae. Set restarts=1.")

    def start(key: PRNGKey) -> State:
        state = decoders.init_vae(key, _networks(context), summary.sample, context)
        return state | {"optimizer": init_moments(state["params"], context), "elbo": jnp.zeros(())}

    restarts = over_first_axis(start, jax.random.split(key, context.config.restarts))
    return first_state(_best_of(restarts), context)


def objective(params: State, state: State, key: PRNGKey, batch: Batch, context: Context) -> Loss:
    """The negative ELBO of an example with a true class among its candidates, and a CC loss."""
    vae, config, task = _bind(params, context), context.config, context.task
    dropout_key, noise_key = jax.random.split(key)
    x, state = backbone.train(params, state, dropout_key, batch.features, context)
    widths = (x.shape[1], *config.encoder_hidden)
    mean, log_var = vae.infer(x, input_noise_and_dropout(dropout_key, len(x), widths, context))
    u = draw_gaussian(noise_key, mean, log_var, context)

    # A plain VAE only reads its classes off the codes, with the same Gaussians.
    is_plain = config.prior == "standard"
    joint = _joint(vae, jax.lax.stop_gradient(u) if is_plain else u @ vae.unmixing().T)
    log_prior = jax.nn.logsumexp(joint + batch.evidence, axis=-1)
    entropy = jnp.sum(log_var + jnp.log(2 * jnp.pi * jnp.e), axis=-1) / 2
    terms = {
        "reconstruction": decoders.reconstruction_loss(vae.decode(u), batch.features, params, task),
        "kl": losses.gaussian_kl(mean, log_var) if is_plain else -entropy - log_prior,
        "classification": losses.evidence_loss(joint, batch.evidence),
    }
    terms = {name: jnp.mean(term) for name, term in terms.items()}
    loss = terms["reconstruction"] + terms["kl"] - is_plain * jnp.mean(log_prior)
    loss += config.classification_weight * terms["classification"]
    return loss, (state, {}, {"loss": loss, **terms})


def logits(state: State, features: Array, context: Context) -> Array:
    """``log p(z, y)`` for every class y, at the mean code z of scaled features."""
    z = _factors(state, features, context)
    return adjusted(_joint(_bind(state["params"], context), z), state, context)


@with_options(logits)
def step(key: PRNGKey, state: State, batch: Batch, context: Context) -> Outputs:
    """One update of every restart. All see the same batch and noise, so their ELBOs compare."""

    def advance(restart: State) -> Outputs:
        restart, rows, info = descend(objective, key, restart, batch, context)
        elbo = -context.mean(info["reconstruction"] + info["kl"])
        restart["elbo"] = _ELBO_MOMENTUM * restart["elbo"] + (1 - _ELBO_MOMENTUM) * elbo
        return restart, rows, info

    restarts = state["training_only"]["restarts"] | {"optimizer": state["optimizer"]}
    restarts, rows, info = over_first_axis(advance, restarts)
    best = jnp.argmax(restarts["elbo"])
    return _best_of(restarts), rows, {name: values[best] for name, values in info.items()}


def encode(state: State, features: Array, y: Array, context: Context) -> dict[str, Array]:
    """The factors ``"z2"``, and as ``"z1"`` where they lie within the one-hot class y."""
    z = _factors(state, features, context)
    _, means, log_vars = _bind(state["params"], context).prior()
    return {"z1": (z - y @ means) * jnp.exp(-y @ log_vars / 2), "z2": z}


def decode(state: State, z1: Array, y: Array, context: Context) -> Array:
    """Scaled features, from styles and one-hot labels."""
    vae = _bind(state["params"], context)
    _, means, log_vars = vae.prior()
    z = y @ means + z1 * jnp.exp(y @ log_vars / 2)
    return decoders.as_examples(vae.decode(jnp.linalg.solve(vae.unmixing(), z.T).T), context.task)


def latent_model(state: State, context: Context) -> LatentModel:
    _, _, log_vars = _bind(state["params"], context).prior()
    log_vars = log_vars if context.config.prior == "classes" else 0 * log_vars[:1]
    return LatentModel(log_vars, decoders.kernels_of(state["params"]["networks"]["decoder"]))


def _best_of(restarts: State) -> State:
    index, kept = jnp.argmax(restarts["elbo"]), dict(restarts)
    models = {part: restarts[part] for part in ("params", "statistics")}
    training = {"optimizer": kept.pop("optimizer"), "training_only": {"restarts": kept}}
    return jax.tree.map(lambda leaf: leaf[index], models) | training


def _factors(state: State, features: Array, context: Context) -> Array:
    vae = _bind(state["params"], context)
    x = backbone.extract(state["params"], state, features, context)
    return vae.infer(x)[0] @ vae.unmixing().T


def _joint(vae: MixtureVAE, z: Array) -> Array:
    """``log p(z, y)`` for every class y."""
    log_weights, means, log_vars = vae.prior()
    means, z = jnp.broadcast_arrays(means, z[:, None])
    return log_weights - losses.gaussian_reconstruction_loss(means, z, log_var=log_vars)


def _bind(params: State, context: Context) -> MixtureVAE:
    return _networks(context).bind({"params": params["networks"]})


def _networks(context: Context) -> MixtureVAE:
    config, task = context.config, context.task
    hidden = decoders.widening(config.latent_size, config.decoder_hidden, task)
    return backbone.sized(MixtureVAE, context, decoder_hidden=hidden)


DEFINITION = MethodDefinition(
    "mixture_vae",
    from_file("mixture_vae"),
    config=Config(),
    on_images=_ON_IMAGES,
    conv_recipe=backbone.CONV_RECIPE | {"encoder_hidden": backbone.CONV_HIDDEN, "input_dropout": 0},
)
