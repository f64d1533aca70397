"""A perceptron trained on true labels: the upper bound, and the source of synthetic candidates."""

import dataclasses

import jax
import optax
from jax import Array

from pll_jax.networks.mlp import MLP, flatten
from pll_jax.training.config import Config, setting
from pll_jax.training.optimizers import adam_init, adam_update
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class SupervisedConfig(Config):
    hidden: tuple[int, ...] = (500, 500)
    learning_rate: float = setting(1e-3, traced=True)


def build(config: SupervisedConfig, task: Task) -> Method:
    network = MLP(config.hidden, task.num_classes)

    def init(key: PRNGKey, summary: DataSummary) -> State:
        params = network.init(key, flatten(summary.sample))["params"]
        return {"params": params, "optimizer": adam_init(params)}

    def logits(state: State, features: Array) -> Array:
        return network.bind({"params": state["params"]})(flatten(features))

    def step(_: PRNGKey, state: State, batch: Batch, context: Context) -> tuple[State, Rows, Info]:
        def objective(params: State) -> Array:
            # Here each candidate set holds the true label alone.
            scores = logits({"params": params}, batch.features)
            return optax.softmax_cross_entropy(scores, batch.candidates.astype(scores.dtype)).mean()

        loss, grads = jax.value_and_grad(objective)(state["params"])
        params, moments = adam_update(
            state["params"],
            context.mean(grads),
            state["optimizer"],
            step=context.step,
            learning_rate=context.hyper.learning_rate,
        )
        return {"params": params, "optimizer": moments}, {}, {"loss": loss}

    return Method(init=init, step=step, logits=logits)
