"""CausalPLL (Wang, Zhang and Zhang): a VAE with a mixture prior that learns from candidate sets.

docs/methods/causalpll.md maps the paper's equations to functions and lists the departures from it.
"""

import dataclasses
from collections.abc import Collection
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from pll_jax import losses
from pll_jax.methods._shared import backbone, decoders
from pll_jax.methods._shared.backbone import CONV_HIDDEN, CONV_RECIPE, RESNET_RECIPE, NetworkConfig
from pll_jax.methods._shared.definition import MethodDefinition, always
from pll_jax.methods._shared.noise import draw_gaussian, draw_label, layer_dropout
from pll_jax.methods._shared.sets import set_exponent
from pll_jax.methods._shared.steps import adjusted, descend, first_state, from_file, with_options
from pll_jax.methods._shared.terms import changed
from pll_jax.networks.causal_vae import CausalVAE
from pll_jax.networks.mlp import flatten
from pll_jax.training.config import setting
from pll_jax.training.method import LatentModel
from pll_jax.training.optimizers import linear_ramp
from pll_jax.training.protocol import (
    SAMPLE_SIZE,
    Batch,
    Context,
    DataSummary,
    Loss,
    Outputs,
    PRNGKey,
    State,
)

__all__ = ["Config", "decode", "encode", "init", "logits", "objective", "step"]

TERMS = ["reconstruction", "candidate_reconstruction", "kl_z1", "kl_z2", "non_candidate"]
TERMS += ["consistency", "variance_ratio", "class_in_z1", "set", "z2_reconstruction"]

# A ReLU network that expands its input this much is injective with high probability (section 3.1).
_INJECTIVE_EXPANSION = 10.5
_SMALLEST_DEFAULT_Z1, _LARGEST_DEFAULT_Z1 = 4, 16

_CONV_RECIPE = CONV_RECIPE | {
    "encoder_1_hidden": CONV_HIDDEN,
    "decoder_hidden": CONV_HIDDEN,
    "input_dropout": 0.0,
    "num_components": 20,  # Each pseudo-input costs as much as a row of the batch.
    "set_weight": 150.0,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(NetworkConfig):
    min_epochs: int = 36
    min_steps: int = 1500
    learning_rate: float = setting(2e-3, traced=True)
    weight_decay: float = setting(0.05, traced=True)
    input_dropout: float = setting(0.1, traced=True, below=1)
    hidden_dropout: float = setting(0.1, traced=True, below=1)

    z1_size: int | None = None
    z2_size: int = 40
    encoder_1_hidden: tuple[int, ...] = (512, 256)
    encoder_2_hidden: tuple[int, ...] = (128,)
    classifier_hidden: tuple[int, ...] = ()
    decoder_hidden: tuple[int, ...] = (128, 256)
    transition_hidden: tuple[int, ...] = (32,)
    num_components: int = setting(50, below=SAMPLE_SIZE + 1)
    num_perturbations: int = 4
    num_pairs: int = 64
    variance_ratio_form: Literal["bounded", "paper"] = "bounded"

    reconstruction_weight: float = setting(1.0, traced=True)
    candidate_reconstruction_weight: float = setting(1.0, traced=True)
    kl_z1_weight: float = setting(1.0, traced=True)
    kl_z2_weight: float = setting(1.0, traced=True)
    non_candidate_weight: float = setting(500.0, traced=True)
    consistency_weight: float = setting(125.0, traced=True)
    variance_ratio_weight: float = setting(1.0, traced=True)
    consistency_ramp: float = setting(0.5, traced=True)

    reconstruction_size: int | None = setting(784, off=None)

    # Two terms that the paper lacks.
    set_weight: float = setting(0.0, opt_in=True)
    typical_gap: float = setting(5.0, least=1e-3, opt_in=True)
    z2_reconstruction_weight: float = setting(0.0, opt_in=True)


def init(key: PRNGKey, summary: DataSummary, context: Context) -> State:
    """The first state. Its ``"params"`` have the five networks and the prior's pseudo-inputs."""
    sample = flatten(summary.sample)
    state = decoders.init_vae(key, _networks(context), summary.sample, context, sample[:2])
    state["params"]["pseudo_inputs"] = sample[: context.config.num_components]
    if context.config.z2_reconstruction_weight and not context.task.pixels:
        state["params"]["z2_noise"] = {"noise_log_var": state["params"]["noise_log_var"]}
    return first_state(state, context)


def objective(params: State, state: State, key: PRNGKey, batch: Batch, context: Context) -> Loss:
    """Eq. 7: the weighted sum of its terms. Each term is logged without its weight.

    A term of `pll_jax.change_terms` gets the flat ``x``, the ``candidates``, the ``logits`` of the
    first draw of z2 and ``all_logits`` of all R, the drawn ``y``, ``z1`` and ``z2`` with their
    ``z1_mean``, ``z1_log_var``, ``z2_mean`` and ``z2_log_var``, the decoder's outputs ``decoded``,
    the ``prior_mean`` and ``prior_log_var`` of the K components, and the ``config``.
    """
    vae, config, task = _bind(params, context), context.config, context.task
    x, s = flatten(batch.features), batch.candidates
    dropout_key, z2_key, y_key, z1_key, pairs_key = jax.random.split(key, 5)

    def perturb_z2(noise: Array) -> tuple[Array, Array]:
        z2 = z2_mean + jnp.exp(z2_log_var / 2) * noise
        return z2, vae.classify(z2)

    extracted, state = backbone.train(params, state, dropout_key, batch.features, context)
    z2_mean, z2_log_var = vae.infer_z2(extracted, layer_dropout(dropout_key, context))
    noise = context.draw(jax.random.normal, z2_key, (len(x), config.num_perturbations, vae.z2_size))
    z2_draws, scores = jax.vmap(perturb_z2, in_axes=1)(noise)
    # All R draws are classified. Only the first enters the ELBO: one is unbiased, and far cheaper.
    z2, y = z2_draws[0], draw_label(y_key, scores[0], batch.evidence, context)
    z1_mean, z1_log_var = vae.infer_z1(z2, y)
    z1 = draw_gaussian(z1_key, z1_mean, z1_log_var, context)
    prior_mean, prior_log_var = _infer_z2(params, state, params["pseudo_inputs"], context)
    decoded = vae.decode(z1, y)

    terms = {
        "reconstruction": decoders.reconstruction_loss(decoded, x, params, task),
        "candidate_reconstruction": losses.bernoulli_reconstruction_loss(
            vae.predict_candidates(x, y), s
        ),
        "kl_z1": losses.gaussian_kl(z1_mean, z1_log_var),
        "kl_z2": losses.mixture_kl(z2, z2_mean, z2_log_var, prior_mean, prior_log_var),
        "non_candidate": losses.non_candidate_loss(scores, jnp.broadcast_to(s, scores.shape)),
        "consistency": losses.consistency_loss(scores, losses.conformal_target(scores, s)),
        "variance_ratio": losses.variance_ratio_regularizer(
            pairs_key, prior_log_var, num_pairs=config.num_pairs, form=config.variance_ratio_form
        ),
    }
    if config.set_weight:
        exponent = set_exponent(context.mean(s.mean(axis=0)), config.typical_gap)
        terms["set"] = losses.set_loss(scores[0], s, exponent=exponent)
    if config.z2_reconstruction_weight:
        outputs, noise = vae.decode_z2(z2), params.get("z2_noise", {})
        terms["z2_reconstruction"] = decoders.reconstruction_loss(outputs, x, noise, task)
    if config.reconstruction_size:
        terms["class_in_z1"] = _class_part_of_kl(z1_mean, jax.lax.stop_gradient(y), context)
    values = {"x": x, "candidates": s, "logits": scores[0], "all_logits": scores, "y": y}
    values |= {"z1": z1, "z1_mean": z1_mean, "z1_log_var": z1_log_var, "decoded": decoded}
    values |= {"z2": z2, "z2_mean": z2_mean, "z2_log_var": z2_log_var}
    values |= {"prior_mean": prior_mean, "prior_log_var": prior_log_var}
    terms = {name: jnp.mean(term) for name, term in changed(terms, config, **values).items()}
    weights = _weights(terms, context)
    loss = jnp.sum(jnp.array([weights[name] * term for name, term in terms.items()]))
    return loss, (state, {}, {"loss": loss, **terms})


def logits(state: State, features: Array, context: Context) -> Array:
    """Class scores of scaled features, from the mean of q(z2 | x)."""
    z2, _ = _infer_z2(state["params"], state, features, context)
    return adjusted(_bind(state["params"], context).classify(z2), state, context)


@with_options(logits)
def step(key: PRNGKey, state: State, batch: Batch, context: Context) -> Outputs:
    """One update on `objective`. Returns the state, no per-example state, and the terms to log."""
    state, rows, info = descend(objective, key, state, batch, context)
    if context.task.pixels:
        state["params"]["pseudo_inputs"] = jnp.clip(state["params"]["pseudo_inputs"], 0, 1)
    return state, rows, info


def encode(state: State, features: Array, y: Array, context: Context) -> dict[str, Array]:
    """The means of ``"z1"`` and ``"z2"``, from scaled features and one-hot labels."""
    z2, _ = _infer_z2(state["params"], state, features, context)
    return {"z1": _bind(state["params"], context).infer_z1(z2, y)[0], "z2": z2}


def decode(state: State, z1: Array, y: Array, context: Context) -> Array:
    """Scaled features, from styles and one-hot labels."""
    return decoders.as_examples(_bind(state["params"], context).decode(z1, y), context.task)


def latent_model(state: State, context: Context) -> LatentModel:
    """z2 reaches x through its own decoder, or else through encoder II's mean and the paper's."""
    params, vae = state["params"], _networks(context)
    _, log_vars = _infer_z2(params, state, params["pseudo_inputs"], context)
    if context.config.z2_reconstruction_weight:
        return LatentModel(log_vars, decoders.kernels_of(params["networks"]["z2_decoder"]))
    to_z1, to_x = (
        decoders.kernels_of(params["networks"][name]) for name in ("encoder_2", "decoder")
    )
    to_z1[0], to_x[0] = to_z1[0][: vae.z2_size], to_x[0][: vae.z1_size]
    to_z1[-1] = to_z1[-1][:, : vae.z1_size]
    return LatentModel(log_vars, to_z1 + to_x)


def _weights(terms: Collection[str], context: Context) -> dict[str, Any]:
    config = context.config
    weights = {name: getattr(config, f"{name}_weight", 0.0) for name in (*TERMS, *terms)}
    # p* is the model's own guess, and is worth little at first.
    weights["consistency"] *= linear_ramp(context.progress, config.consistency_ramp)
    if config.reconstruction_size:
        weights["reconstruction"] *= config.reconstruction_size / context.task.num_features
    if {"reconstruction", "kl_z1"} <= {*terms}:
        # A heavier reconstruction must not make it cheaper to hide the class in z1.
        weights["class_in_z1"] = weights["kl_z1"] * jnp.maximum(weights["reconstruction"] - 1, 0)
    return weights


def _class_part_of_kl(z1: Array, y: Array, context: Context) -> Array:
    """``|E[z1 | y]|^2 / 2``, without bias: each z1 times the mean of its classmates' z1."""
    z1s, ys = context.replica.gather((z1, y))
    others = y @ ys.sum(axis=0) - 1
    return jnp.sum(z1 * (y @ (ys.T @ z1s) - z1), axis=1) / jnp.maximum(others, 1) / 2


def _infer_z2(params: State, state: State, x: Array, context: Context) -> tuple[Array, Array]:
    """q(z2 | x) as in prediction: without dropout, and under the running statistics."""
    x = backbone.extract(params, state, x.reshape(len(x), *context.task.input_shape), context)
    return _bind(params, context).infer_z2(x)


def _bind(params: State, context: Context) -> CausalVAE:
    return _networks(context).bind({"params": params["networks"]})


def _networks(context: Context) -> CausalVAE:
    """Chooses z1 and the decoder's widths so that the decoder can be injective."""
    config, task = context.config, context.task
    room = int(task.num_features / _INJECTIVE_EXPANSION) - task.num_classes
    if room < _SMALLEST_DEFAULT_Z1:
        room = max(task.num_features // 8, _SMALLEST_DEFAULT_Z1)
    z1_size = config.z1_size or min(room, _LARGEST_DEFAULT_Z1)
    hidden = decoders.widening(z1_size + task.num_classes, config.decoder_hidden, task)
    sizes = {"z1_size": z1_size, "decoder_hidden": hidden, "z2_decoder_hidden": None}
    if config.z2_reconstruction_weight:
        sizes["z2_decoder_hidden"] = decoders.widening(config.z2_size, config.decoder_hidden, task)
    return backbone.sized(CausalVAE, context, **sizes)


def notes(context: Context) -> tuple[str, ...]:
    vae = _networks(context)
    inputs = vae.z1_size + vae.num_classes
    if vae.num_features >= _INJECTIVE_EXPANSION * inputs:
        return ()
    return (
        f"The decoder maps {inputs} inputs to {vae.num_features} features, less than the "
        f"{_INJECTIVE_EXPANSION}-fold expansion that the identifiability argument asks for. "
        "Training and classification do not depend on it.",
    )


# Its pseudo-inputs start at training rows.
DEFINITION = MethodDefinition(
    "causalpll",
    from_file("causalpll"),
    config=Config(),
    full_recipe=RESNET_RECIPE,
    conv_recipe=_CONV_RECIPE,
    keeps_rows=always,
)
