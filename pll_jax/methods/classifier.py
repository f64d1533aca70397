"""What the deep baselines share: one network, its regularisation and its optimiser.

On tables these are the sizes, noise and search of MGPLL's predictor. On images they are those of
CausalPLL's encoder. docs/baselines.md describes the settings.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pll_jax.data.preprocessing import Scaling
from pll_jax.methods import mgpll
from pll_jax.methods.noise import input_noise_and_dropout
from pll_jax.networks.mlp import MLP, flatten
from pll_jax.training.config import Config, regularisation_grid, setting
from pll_jax.training.optimizers import adam_init, adam_update, add_kernel_decay, cosine_decay
from pll_jax.training.protocol import (
    Batch,
    Context,
    DataSummary,
    Info,
    Method,
    PRNGKey,
    Rows,
    State,
    Task,
)

# Takes logits, the candidates, their stored confidences and the traced settings.
Loss = Callable[[Array, Array, Any, Any], Array]

GRID = regularisation_grid(("l2_penalty", "input_noise"), *mgpll.STRENGTHS)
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierConfig(Config):
    min_epochs: int = 20
    min_steps: int = 3000
    batch_size: int = 32
    scaling: Scaling = "quantile"
    hidden: tuple[int, ...] = (128, 128)
    learning_rate: float = setting(2e-3, traced=True)
    weight_decay: float = setting(0.0, traced=True)
    l2_penalty: float = setting(1e-3, traced=True)
    input_noise: float = setting(0.3, traced=True)
    input_dropout: float = setting(0.0, traced=True, below=1)
    hidden_dropout: float = setting(0.0, traced=True, below=1)


@dataclasses.dataclass(frozen=True)
class Classifier:
    config: ClassifierConfig
    task: Task

    @property
    def network(self) -> MLP:
        return MLP(self.config.hidden, self.task.num_classes)

    def init(self, key: PRNGKey, summary: DataSummary) -> State:
        return self.network.init(key, flatten(summary.sample))["params"]

    def logits(self, params: State, features: Array) -> Array:
        return self.network.bind({"params": params})(flatten(features))

    def noisy_logits(self, params: State, key: PRNGKey, features: Array, context: Context) -> Array:
        widths = (self.task.num_features, *self.config.hidden)
        perturb = input_noise_and_dropout(key, len(features), widths, context)
        return self.network.bind({"params": params})(flatten(features), perturb)

    def last_hidden(self, params: State, features: Array) -> Array:
        _, kept = self.network.apply({"params": params}, flatten(features), mutable="intermediates")
        return kept["intermediates"]["last_hidden"][0]

    def update(
        self, params: State, grads: State, moments: State, context: Context
    ) -> tuple[State, State]:
        hyper = context.hyper
        return adam_update(
            params,
            add_kernel_decay(context.mean(grads), params, hyper.l2_penalty),
            moments,
            step=context.step,
            learning_rate=hyper.learning_rate * cosine_decay(context.progress),
            weight_decay=hyper.weight_decay,
        )


def even_confidences(candidates: Array) -> Array:
    return candidates / jnp.sum(candidates, axis=-1, keepdims=True)


def build_classifier(
    config: ClassifierConfig,
    task: Task,
    loss: Loss,
    *,
    confidences: Callable[[Array, Array], Array] | None = None,
    first_confidences: Callable[[Array], Array] = even_confidences,
    second_pass: bool = False,
) -> Method:
    """A method that minimises `loss`.

    With `confidences`, each example stores that function of its logits and its candidates. The
    logits are those of the step's own pass, or of a `second_pass` after the update.
    """
    classifier = Classifier(config, task)

    def init(key: PRNGKey, summary: DataSummary) -> State:
        params = classifier.init(key, summary)
        return {"params": params, "optimizer": adam_init(params)}

    def init_rows(candidates: Array) -> Rows:
        return {"confidences": first_confidences(candidates)} if confidences else {}

    def step(key: PRNGKey, state: State, batch: Batch, ctx: Context) -> tuple[State, Rows, Info]:
        def objective(params: State) -> tuple[Array, Array]:
            scores = classifier.noisy_logits(params, key, batch.features, ctx)
            stored = batch.rows.get("confidences")
            return jnp.mean(loss(scores, batch.candidates, stored, ctx.hyper)), scores

        (value, scores), grads = jax.value_and_grad(objective, has_aux=True)(state["params"])
        params, moments = classifier.update(state["params"], grads, state["optimizer"], ctx)
        if second_pass:
            scores = classifier.logits(params, batch.features)
        rows = {"confidences": confidences(scores, batch.candidates)} if confidences else {}
        return {"params": params, "optimizer": moments}, rows, {"loss": value}

    def logits(state: State, features: Array) -> Array:
        return classifier.logits(state["params"], features)

    return Method(init=init, step=step, logits=logits, init_rows=init_rows)
