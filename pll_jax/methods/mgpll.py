"""MGPLL (Yan and Guo): two Wasserstein GANs, one for wrong labels and one for features.

docs/methods/mgpll.md maps the paper's equations to functions and lists the departures from it.
"""

import dataclasses
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from pll_jax import losses
from pll_jax.features.scaling import Scaling
from pll_jax.methods._shared import backbone
from pll_jax.methods._shared.balancing import balance_init, log_shortfall, track_targets
from pll_jax.methods._shared.classifier import STRENGTHS
from pll_jax.methods._shared.definition import MethodDefinition
from pll_jax.methods._shared.noise import UNIFORM_TO_UNIT_VARIANCE, uniform_noise
from pll_jax.methods._shared.steps import adjusted, first_state, from_file, with_options
from pll_jax.methods._shared.terms import changed
from pll_jax.networks.label_gan import Critics, Generators
from pll_jax.networks.mlp import flatten
from pll_jax.training.config import Grid, regularisation_grid, setting
from pll_jax.training.optimizers import (
    Optimizer,
    add_kernel_decay,
    backbone_rate,
    init_moments,
    update_params,
)
from pll_jax.training.protocol import Batch, Context, DataSummary, Loss, Outputs, PRNGKey, State

__all__ = ["Config", "Draws", "critic_objective", "init", "label_noise", "logits", "objective"]
__all__ += ["paper_objective", "sample", "stable_objective", "step"]
__all__ += ["PAPER_GRID", "WIDE_GRID"]

Ablation = Literal[
    "none", "no_advn", "no_advx", "no_g", "no_aux", "cls", "no_denoising", "no_balance"
]

TERMS = ["classification", "noise_fit", "adversarial_n", "adversarial_x", "generation", "auxiliary"]
# The terms that each variant of Table 4 drops. The other two ablations change the stable target.
_DROPPED = {
    "no_advn": ("adversarial_n",),
    "no_advx": ("adversarial_x",),
    "no_g": ("generation",),
    "no_aux": ("auxiliary",),
    "cls": ("adversarial_n", "adversarial_x", "generation", "auxiliary"),
}


PAPER_GRID: Grid = dict.fromkeys(("alpha", "beta", "gamma"), (0.001, 0.01, 0.1, 1.0, 10.0))
_REGULARISERS = ("weight_decay", "input_noise")
# The default grid, and stronger decay for few rows of many classes.
WIDE_GRID = regularisation_grid(_REGULARISERS, *STRENGTHS, (1.2e-2, 0.9), (4e-2, 0.9))

_NOISE_TABLE_DRAWS = 128
_WGAN_CLIP = 0.01


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(backbone.NetworkConfig):
    min_epochs: int = 20
    min_steps: int = 3000
    batch_size: int = 32
    scaling: Scaling = "quantile"
    optimizer: Optimizer = setting("rmsprop", opt_in=True)
    learning_rate: float = setting(2e-3, traced=True)
    weight_decay: float = setting(1e-3, traced=True)
    input_noise: float = setting(0.3, traced=True)

    objective: Literal["stable", "paper"] = "stable"
    ablation: Ablation = "none"
    alpha: float = setting(0.1, traced=True)
    beta: float = setting(0.1, traced=True)
    gamma: float = setting(0.01, traced=True)
    clip: float = setting(_WGAN_CLIP, traced=True)

    balance: float = setting(1.0, traced=True)
    target: Literal["denoised", "likelihood"] = setting("denoised", opt_in=True)

    conditional: bool = True
    label_prior: Literal["candidates", "uniform"] = "candidates"
    predictor_hidden: tuple[int, ...] = (128, 128)
    width: int = 32
    epsilon_size: int = 4


class Draws(NamedTuple):
    """What one iteration of Algorithm 1 samples."""

    x: Array  # As F reads it, with its input noise.
    x_in_range: Array  # As G_x must produce it, in [-1, 1].
    y: Array  # The candidate sets.
    z: Array  # One-hot labels from the prior.
    epsilon: Array
    epsilon_bar: Array


def init(key: PRNGKey, summary: DataSummary, context: Context) -> State:
    """The first state. ``"generators"`` has G_n, G_x and F, and ``"critics"`` has D_n and D_x."""
    config, classes = context.config, jnp.eye(context.task.num_classes)
    z, epsilon = classes[:1], jnp.zeros((1, config.epsilon_size))
    generator_key, critic_key = jax.random.split(key)

    def init_generators(x: Array) -> State:
        return backbone.sized(Generators, context).init(generator_key, z, epsilon, x)["params"]

    state = backbone.init(generator_key, summary.sample, init_generators, context)
    critics = Critics(config.width).init(critic_key, z, flatten(summary.sample))["params"]
    # The first weights are clipped at WGAN's bound. The setting `clip` holds from the first step.
    critics = losses.clip_weights(critics, _WGAN_CLIP)
    sides = {"generators": state.pop("params"), "critics": critics}
    low, high = summary.feature_min.ravel(), summary.feature_max.ravel()
    prior = summary.class_frequencies if config.label_prior == "candidates" else classes.mean(0)
    data = {"center": (high + low) / 2, "radius": jnp.where(high > low, (high - low) / 2, 1)}
    state["data"] = data | balance_init(prior)
    moments = {side: init_moments(params, context) for side, params in sides.items()}
    return first_state(sides | state | {"optimizer": moments}, context)


def sample(key: PRNGKey, state: State, batch: Batch, context: Context) -> Draws:
    """The noise and the labels of one iteration. The noise is uniform over 256 levels."""
    x, size, data = flatten(batch.features), context.config.epsilon_size, state["data"]
    noise_key, label_key = jax.random.split(key)
    noise = uniform_noise(noise_key, (len(x), 2 * size + x.shape[1]), context)
    epsilon, epsilon_bar, jitter = jnp.split(noise, [size, 2 * size], axis=1)
    chances = context.draw(jax.random.uniform, label_key, (len(x), 1))
    labels = jnp.sum(chances >= jnp.cumsum(data["label_prior"])[:-1], axis=1)
    return Draws(
        x=x + context.config.input_noise * UNIFORM_TO_UNIT_VARIANCE * jitter,
        x_in_range=(x - data["center"]) / data["radius"],
        y=batch.candidates.astype(x.dtype),
        z=jax.nn.one_hot(labels, context.task.num_classes),
        epsilon=epsilon,
        epsilon_bar=epsilon_bar,
    )


def critic_objective(params: State, state: State, draws: Draws, context: Context) -> Loss:
    """The critics' side of Eq. 1 and Eq. 5, as a function of ``state["critics"]``."""
    nets = _bind(state["generators"], context)
    noise = jax.nn.sigmoid(nets.noise_logits(draws.z, draws.epsilon))
    sets = jnp.stack([draws.y, losses.add_label_noise(draws.z, noise)])
    features = jnp.stack([draws.x_in_range, nets.generate(draws.z, draws.epsilon, context.mean)])
    scores = Critics(context.config.width).bind({"params": params})(sets, features)
    loss_n, loss_x = (losses.wasserstein_critic_loss(real, fake) for real, fake in scores)
    distances = {"wasserstein_n": -loss_n, "wasserstein_x": -loss_x}
    return loss_n + context.config.alpha * loss_x, (state, {}, distances)


def paper_objective(
    params: State, state: State, key: PRNGKey, draws: Draws, context: Context
) -> Loss:
    """Eq. 7 as Algorithm 1 prints it, as a function of ``state["generators"]``."""
    state, scores, noise, fake_scores, terms = _generate(params, state, key, draws, context)
    terms["classification"] = losses.denoised_classification_loss(scores, draws.y, noise)
    terms["auxiliary"] = losses.generation_loss(jax.nn.softmax(fake_scores), draws.z)
    target = losses.remove_label_noise(draws.y, noise)
    values = {"logits": scores, "noise": noise, "target": target, "generated_logits": fake_scores}
    return _weighted_sum(terms, state, context.config, draws, values)


def stable_objective(
    params: State, state: State, key: PRNGKey, draws: Draws, context: Context
) -> Loss:
    """Eq. 7 with L_c in two halves that cannot collude: F learns a target, and G_n the rest."""
    config, nets = context.config, _bind(params, context)
    state, scores, noise, fake_scores, terms = _generate(params, state, key, draws, context)
    is_balanced, is_denoised = config.ablation != "no_balance", config.ablation != "no_denoising"
    boost = config.balance * log_shortfall(state["data"]) if is_balanced else 0.0
    if config.target == "likelihood":
        evidence = losses.noise_evidence(draws.y, _noise_table(nets, key, 1, context)[0])
        weighed = evidence if is_denoised else losses.candidate_evidence(draws.y)
        target = jax.lax.stop_gradient(losses.evidence_posterior(scores + boost, weighed))
        terms["noise_fit"] = -jnp.sum(target * jnp.where(draws.y, evidence, 0), axis=-1)
    else:
        target = losses.denoised_target(scores + boost, draws.y, noise * is_denoised)
        terms["noise_fit"] = losses.bernoulli_reconstruction_loss(
            nets.noise_logits(target, draws.epsilon), losses.remove_label_noise(draws.y, target)
        )
    terms["classification"] = optax.softmax_cross_entropy(scores, target)
    terms["auxiliary"] = losses.auxiliary_classification_loss(fake_scores, draws.z)
    state = state | {"data": track_targets(state["data"], target, context)}
    values = {"logits": scores, "noise": noise, "target": target, "generated_logits": fake_scores}
    return _weighted_sum(terms, state, config, draws, values)


_OBJECTIVES = {"paper": paper_objective, "stable": stable_objective}


def objective(params: State, state: State, key: PRNGKey, batch: Batch, context: Context) -> Loss:
    """The one of the two that the config names, on what `sample` draws from the key.

    A term of `pll_jax.change_terms` gets the noisy ``x``, the ``candidates``, F's ``logits``, G_n's
    ``noise``, the denoised ``target``, the sampled labels ``z`` with F's ``generated_logits`` for
    the examples generated from them, and the ``config``.
    """
    draws = sample(key, state, batch, context)
    return _OBJECTIVES[context.config.objective](params, state, key, draws, context)


def logits(state: State, features: Array, context: Context) -> Array:
    """F's class scores of scaled features, ``[n, C]``."""
    x = backbone.extract(state["generators"], state, features, context)
    return adjusted(_bind(state["generators"], context).predict(x), state, context)


@with_options(logits)
def step(key: PRNGKey, state: State, batch: Batch, context: Context) -> Outputs:
    """One iteration of Algorithm 1: updates the critics, clips them and updates the generators."""
    config, draws, moments = context.config, sample(key, state, batch, context), state["optimizer"]
    gradient = jax.grad(critic_objective, has_aux=True)
    grads, (_, _, distances) = gradient(state["critics"], state, draws, context)
    critics, critic_moments = update_params(state["critics"], grads, moments["critics"], context)
    state = state | {"critics": losses.clip_weights(critics, config.clip)}

    params, gradient = state["generators"], jax.grad(_OBJECTIVES[config.objective], has_aux=True)
    grads, (state, _, terms) = gradient(params, state, key, draws, context)
    penalised = {"predictor", "backbone"} if backbone_rate(config) == 1 else {"predictor"}
    for part in sorted(params.keys() & penalised):
        grads[part] = add_kernel_decay(grads[part], params[part], config.weight_decay)
    params, generator_moments = update_params(params, grads, moments["generators"], context)
    moments = {"generators": generator_moments, "critics": critic_moments}
    return state | {"generators": params, "optimizer": moments}, {}, terms | distances


def label_noise(state: State, context: Context) -> Array:
    """``[C, C]``: with class i true, how likely G_n makes j a wrong candidate."""
    nets = _bind(state["generators"], context)
    noise = _noise_table(nets, jax.random.key(0), _NOISE_TABLE_DRAWS, context)
    return jax.nn.sigmoid(noise).mean(axis=0) * (1 - jnp.eye(context.task.num_classes))


def _noise_table(nets: Generators, key: PRNGKey, draws: int, context: Context) -> Array:
    """G_n's logits for every class, at each of some draws of epsilon: ``[draws, C, C]``."""
    classes = jnp.eye(context.task.num_classes)
    epsilon = jax.random.uniform(key, (draws, 1, context.config.epsilon_size), minval=-1)
    return nets.noise_logits(jnp.tile(classes, (draws, 1, 1)), epsilon.repeat(len(classes), 1))


def _generate(
    params: State, state: State, key: PRNGKey, draws: Draws, context: Context
) -> tuple[State, Array, Array, Array, dict[str, Array]]:
    """What both objectives share. Returns the state, F's logits of the batch, G_n's noise for it,
    F's logits of generated examples, and the two adversarial terms with L_g."""
    nets = _bind(params, context)
    (x, x_in_range, y, z, epsilon, epsilon_bar), shape = draws, (-1, *context.task.input_shape)
    x, renewed = backbone.train(params, state, key, x.reshape(shape), context)
    scores = nets.predict(x)
    noise = jax.nn.sigmoid(nets.noise_logits(jax.nn.softmax(scores), epsilon))
    fake_y = losses.add_label_noise(z, jax.nn.sigmoid(nets.noise_logits(z, epsilon)))
    # Two batches in one pass. Each has its own batch statistics.
    sources = jnp.stack([z, losses.remove_label_noise(y, noise)])
    fake_x, regenerated = nets.generate(sources, jnp.stack([epsilon_bar] * 2), context.mean)
    # Generated examples must not sway the backbone's running statistics.
    generated = (state["data"]["center"] + state["data"]["radius"] * fake_x).reshape(shape)
    fake_scores = nets.predict(backbone.extract(params, state, generated, context))
    critics = Critics(context.config.width).bind({"params": state["critics"]})
    score_n, score_x = critics(fake_y, fake_x)
    terms = {
        "adversarial_n": losses.wasserstein_generator_loss(score_n),
        "adversarial_x": losses.wasserstein_generator_loss(score_x),
        "generation": losses.generation_loss(regenerated, x_in_range),
    }
    return renewed, scores, noise, fake_scores, terms


def _weighted_sum(
    terms: dict[str, Array], state: State, config: Config, draws: Draws, values: dict[str, Array]
) -> Loss:
    terms = changed(terms, config, x=draws.x, candidates=draws.y > 0, z=draws.z, **values)
    dropped = _DROPPED.get(config.ablation, ())
    terms = {name: jnp.mean(terms[name]) for name in terms if name not in dropped}
    weights = {name: getattr(config, f"{name}_weight", 1) for name in terms}
    weights |= {"adversarial_x": config.alpha, "generation": config.beta, "auxiliary": config.gamma}
    loss = jnp.sum(jnp.array([weights[name] * term for name, term in terms.items()]))
    return loss, (state, {}, {"loss": loss, **terms})


def _bind(params: State, context: Context) -> Generators:
    return backbone.sized(Generators, context).bind({"params": params})


def check(candidates: np.ndarray, context: Context) -> tuple[str, ...]:
    config = context.config
    idle = [f"The ablation {config.ablation}"] * (config.ablation not in ("none", *_DROPPED))
    idle += ["target=likelihood"] * (config.target == "likelihood")
    notes = (f"{part} does nothing: only objective=stable has that part." for part in idle)
    return tuple(notes) if config.objective == "paper" else ()


# The printed L_c has about a hundredth of the gradient, so the usual decay would erase F.
_AS_PRINTED = (
    Config(objective="paper", weight_decay=0, input_noise=0),
    regularisation_grid(_REGULARISERS, (0, 0), (1e-5, 0.45), (3e-5, 0.9)),
)
DEFINITION = MethodDefinition(
    "mgpll",
    from_file("mgpll"),
    config=Config(),
    grid=regularisation_grid(_REGULARISERS, *STRENGTHS),
    variants={("objective", "paper"): _AS_PRINTED},
    conv_recipe=backbone.CONV_RECIPE
    | {
        "predictor_hidden": backbone.CONV_HIDDEN,
        "input_noise": 0.0,
        "weight_decay": 1e-4,
        "learning_rate": 1e-3,
    },
)
