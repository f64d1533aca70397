"""CausalPLL+ (Wang, Zhang and Zhang, 2025): a VAE that keeps content and style apart.

docs/methods/causalpll_plus.md maps the paper's terms to functions and lists the departures from it.
"""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pll_jax import losses
from pll_jax.methods._shared import backbone, classifier, decoders
from pll_jax.methods._shared.definition import MethodDefinition
from pll_jax.methods._shared.noise import draw_gaussian, input_noise_and_dropout
from pll_jax.methods._shared.steps import adjusted, first_state, from_file, gradient_step
from pll_jax.networks.content_style_vae import ContentStyleVAE, Gaussian
from pll_jax.training.config import setting
from pll_jax.training.method import LatentModel
from pll_jax.training.protocol import Batch, Context, DataSummary, Loss, PRNGKey, Rows, State

__all__ = ["Config", "decode", "encode", "init", "init_rows", "logits", "objective", "step"]

_ON_IMAGES = {
    "backbone": "conv",
    "shift": 1,
    "min_epochs": 18,
    "min_steps": 1500,
    "batch_size": 128,
    "encoder_hidden": (),
    "decoder_hidden": (128, 256),
    "learning_rate": 4e-3,
    "weight_decay": 0.1,
    "l2_penalty": 0.0,
    "input_noise": 0.0,
    "input_dropout": 0.1,
    "elbo_weight": 1e-4,
    "contrastive_weight": 10.0,
    "contrastive_temperature": 16.0,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(classifier.TableConfig):
    content_size: int = 32
    style_size: int = 8
    encoder_hidden: tuple[int, ...] = (128, 128)
    decoder_hidden: tuple[int, ...] = (64,)
    error_weight: float = setting(0.03, traced=True)
    elbo_weight: float = setting(0.001, traced=True)
    contrastive_weight: float = setting(0.1, traced=True)
    contrastive_temperature: float = setting(1.0, traced=True, least=1e-3)
    likelihood_weight: float = setting(1.0, traced=True)
    refinement_rate: float = setting(0.5, traced=True)
    refinement_temperature: float = setting(1.0, traced=True, least=1e-3)


def init(key: PRNGKey, summary: DataSummary, context: Context) -> State:
    """The first state. Its ``"params"`` have the encoder, decoder, classifier and prior."""
    return first_state(decoders.init_vae(key, _networks(context), summary.sample, context), context)


def init_rows(candidates: Array, context: Context) -> Rows:
    """The paper's gamma: the running ``"mean_logits"`` of all rows, which start at 0."""
    return {"mean_logits": jnp.zeros(candidates.shape)}


def objective(params: State, state: State, key: PRNGKey, batch: Batch, context: Context) -> Loss:
    """The paper's three terms, and the likelihood of the candidate set that we add to them."""
    vae, config, features = _bind(params, context), context.config, batch.features
    dropout_key, content_key, style_key = jax.random.split(key, 3)
    mean_logits = batch.rows["mean_logits"]
    x, state = backbone.train(params, state, dropout_key, features, context)
    widths = (x.shape[1], *config.encoder_hidden)
    content, style = vae.infer(x, input_noise_and_dropout(dropout_key, len(x), widths, context))
    z_content = draw_gaussian(content_key, *content, context)
    z_style = draw_gaussian(style_key, *style, context)
    scores, (means, log_vars) = vae.classify(z_content), vae.prior()
    refined = losses.evidence_posterior(mean_logits / config.refinement_temperature, batch.evidence)
    even = losses.evidence_posterior(jnp.zeros_like(scores), batch.evidence)
    decoded = vae.decode(z_content, z_style)

    terms = {
        "error": losses.refined_error_loss(scores, refined),
        "likelihood": losses.evidence_loss(scores, batch.evidence),
        "reconstruction": decoders.reconstruction_loss(decoded, features, params, context.task),
        "kl_content": losses.class_prior_kl(*content, means, log_vars, confidences=refined),
        "kl_style": losses.gaussian_kl(*style),
        "contrastive": losses.contrastive_loss(scores / config.contrastive_temperature, even),
    }
    terms = {name: jnp.mean(term) for name, term in terms.items()}
    elbo = terms["reconstruction"] + terms["kl_content"] + terms["kl_style"]
    loss = config.elbo_weight * elbo
    for name in ("error", "contrastive", "likelihood"):
        loss += getattr(config, f"{name}_weight") * terms[name]
    at_mean = vae.classify(content[0])
    rows = {"mean_logits": optax.incremental_update(at_mean, mean_logits, config.refinement_rate)}
    return loss, (state, rows, {"loss": loss, **terms})


def logits(state: State, features: Array, context: Context) -> Array:
    """Class scores of scaled features, from the mean of q(content | x)."""
    (content, _), _ = _infer(state, features, context)
    return adjusted(_bind(state["params"], context).classify(content), state, context)


step = gradient_step(objective, logits)


def encode(state: State, features: Array, y: Array, context: Context) -> dict[str, Array]:
    """The means of the style ``"z1"`` and the content ``"z2"``. Neither depends on y."""
    (content, _), (style, _) = _infer(state, features, context)
    return {"z1": style, "z2": content}


def decode(state: State, z1: Array, y: Array, context: Context) -> Array:
    """Scaled features, from styles and the mean content of one-hot labels."""
    vae = _bind(state["params"], context)
    return decoders.as_examples(vae.decode(y @ vae.prior()[0], z1), context.task)


def latent_model(state: State, context: Context) -> LatentModel:
    kernels = decoders.kernels_of(state["params"]["networks"]["decoder"])
    return LatentModel(_bind(state["params"], context).prior()[1], kernels)


def _infer(state: State, features: Array, context: Context) -> tuple[Gaussian, Gaussian]:
    x = backbone.extract(state["params"], state, features, context)
    return _bind(state["params"], context).infer(x)


def _bind(params: State, context: Context) -> ContentStyleVAE:
    return _networks(context).bind({"params": params["networks"]})


def _networks(context: Context) -> ContentStyleVAE:
    code_size = context.config.content_size + context.config.style_size
    hidden = decoders.widening(code_size, context.config.decoder_hidden, context.task)
    return backbone.sized(ContentStyleVAE, context, decoder_hidden=hidden)


DEFINITION = MethodDefinition(
    "causalpll_plus",
    from_file("causalpll_plus"),
    config=Config(),
    grid=classifier.GRID,
    on_images=_ON_IMAGES,
    full_recipe=backbone.RESNET_RECIPE,
    conv_recipe=backbone.CONV_RECIPE | {"encoder_hidden": backbone.CONV_HIDDEN, "input_dropout": 0},
)
