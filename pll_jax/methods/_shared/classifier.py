"""What the deep baselines share: one network, its regularisation and its settings.

On tables these are the sizes, noise and search of MGPLL's predictor. On images they are those of
CausalPLL's encoder.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from pll_jax import losses
from pll_jax.features.scaling import Scaling
from pll_jax.methods._shared import backbone
from pll_jax.methods._shared.definition import MethodDefinition
from pll_jax.methods._shared.noise import input_noise_and_dropout
from pll_jax.methods._shared.steps import adjusted, first_state, from_file
from pll_jax.networks.mlp import MLP
from pll_jax.training.config import regularisation_grid, setting
from pll_jax.training.protocol import Context, DataSummary, PRNGKey, Rows, State

STRENGTHS = ((5e-4, 0.15), (1.5e-3, 0.45), (4e-3, 0.9))  # Of an L2 penalty and of input noise.
GRID = regularisation_grid(("l2_penalty", "input_noise"), *STRENGTHS)
ON_IMAGES = {
    "min_epochs": 36,
    "min_steps": 1500,
    "batch_size": 256,
    "hidden": (512, 256),
    "weight_decay": 0.05,
    "l2_penalty": 0.0,
    "input_noise": 0.0,
    "input_dropout": 0.1,
    "hidden_dropout": 0.1,
}
CONV_RECIPE = backbone.CONV_RECIPE | {"hidden": backbone.CONV_HIDDEN, "input_dropout": 0.0}
_FULL_RECIPE = backbone.RESNET_RECIPE | {
    "hidden": (),
    "optimizer": "sgd",
    "learning_rate": 0.01,
    "l2_penalty": 1e-3,
    "weight_decay": 0.0,
    "input_dropout": 0.0,
    "hidden_dropout": 0.0,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableConfig(backbone.NetworkConfig):
    """The length of training and the regularisation that suit tables."""

    min_epochs: int = 20
    min_steps: int = 3000
    batch_size: int = 32
    scaling: Scaling = "quantile"
    learning_rate: float = setting(2e-3, traced=True)
    weight_decay: float = setting(0.0, traced=True)
    l2_penalty: float = setting(1e-3, traced=True)
    input_noise: float = setting(0.3, traced=True)
    input_dropout: float = setting(0.0, traced=True, below=1)
    hidden_dropout: float = setting(0.0, traced=True, below=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(TableConfig):
    """The settings of a deep baseline, with their defaults for tables."""

    hidden: tuple[int, ...] = (128, 128)

    takes_tokens: ClassVar[bool] = True


def init(key: PRNGKey, summary: DataSummary, context: Context) -> State:
    """The first state: the network's ``"params"``, its ``"statistics"`` and the ``"optimizer"``."""
    return first_state(init_network(key, summary, context), context)


def init_network(key: PRNGKey, summary: DataSummary, context: Context) -> State:
    network = _network(context)
    return backbone.init(key, summary.sample, lambda x: network.init(key, x)["params"], context)


def init_rows(candidates: Array, context: Context) -> Rows:
    """The first ``"confidences"`` of all rows: even over each one's candidates."""
    return {"confidences": losses.candidate_posterior(jnp.zeros(candidates.shape), candidates)}


def logits(state: State, features: Array, context: Context) -> Array:
    """Class scores of scaled features, ``[n, C]``."""
    x = backbone.extract(state["params"], state, features, context)
    return adjusted(_network(context).bind({"params": state["params"]})(x), state, context)


def noisy_logits(
    params: State, state: State, key: PRNGKey, features: Array, context: Context
) -> tuple[Array, State]:
    """The logits in training, and the state with the backbone's new statistics."""
    scores, _, state = noisy_layers(params, state, key, features, context)
    return scores, state


def noisy_layers(
    params: State, state: State, key: PRNGKey, features: Array, context: Context
) -> tuple[Array, Array, State]:
    """`noisy_logits`, with the last hidden layer between the logits and the state."""
    x, state = backbone.train(params, state, key, features, context)
    perturb = input_noise_and_dropout(key, len(x), (x.shape[1], *context.config.hidden), context)
    return *_layers(params, context, x, perturb), state


def last_hidden(state: State, features: Array, context: Context) -> Array:
    x = backbone.extract(state["params"], state, features, context)
    return _layers(state["params"], context, x)[1]


def cross_entropy(scores: Array, target: Array) -> Array:
    """The mean over the rows. No gradient flows through the target."""
    return jnp.mean(losses.auxiliary_classification_loss(scores, jax.lax.stop_gradient(target)))


def baseline(
    name: str,
    config: Config,
    *,
    on_images: Mapping[str, Any] | None = None,
    full_recipe: Mapping[str, Any] | None = None,
) -> MethodDefinition:
    """The definition of a deep baseline, whose functions are in the file of that name."""
    return MethodDefinition(
        name,
        from_file(name),
        config=config,
        grid=GRID,
        on_images={**ON_IMAGES, **(on_images or {})},
        full_recipe={**_FULL_RECIPE, **(full_recipe or {})},
        conv_recipe=CONV_RECIPE,
    )


def _network(context: Context) -> MLP:
    return MLP(context.config.hidden, context.task.num_classes)


def _layers(params: State, context: Context, *inputs: Any) -> tuple[Array, Array]:
    scores, kept = _network(context).apply({"params": params}, *inputs, mutable="intermediates")
    return scores, kept["intermediates"]["last_hidden"][0]
