"""The clean-label network whose logits give synthetic candidate sets.

The scale of its logits sets the difficulty of a task, and even a change in rounding moves it. So it
shares no objective with the supervised baseline, is not in the registry, and must never change.
"""

import contextlib
import dataclasses
import logging
from typing import ClassVar

import jax
import numpy as np
import optax
from jax import Array

from pll_jax._base.errors import InputError
from pll_jax._base.files import cache_dir, read_array, write_array
from pll_jax._base.identity import digest
from pll_jax.data.candidates import one_hot
from pll_jax.data.dataset import Dataset, labels_of
from pll_jax.features.task import Task
from pll_jax.fitting.fit import fit
from pll_jax.methods._shared.definition import MethodDefinition
from pll_jax.methods._shared.steps import as_method
from pll_jax.networks.mlp import MLP, flatten
from pll_jax.training.config import Config, identifying, setting
from pll_jax.training.method import Method
from pll_jax.training.optimizers import init_moments, update_params
from pll_jax.training.protocol import Batch, Context, DataSummary, Outputs, PRNGKey, State

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReferenceConfig(Config):
    epochs: int | None = 30
    batch_size: int = 256
    hidden: tuple[int, ...] = (500, 500)
    learning_rate: float = setting(1e-3, traced=True)

    optimizer: ClassVar[str] = "adam"


def reference_logits(dataset: Dataset, *, progress: bool = True) -> np.ndarray:
    """The logits ``[n, C]`` of the reference network, trained on the data's true labels.

    The network is fixed: two hidden layers of 500 with leaky ReLU, LeCun-normal weights, Adam at
    1e-3, batch 256, 30 epochs, no regularisation, seed 0. The result is cached on disk.
    """
    truth = one_hot(labels_of(dataset, "to train the reference network"), dataset.num_classes)
    definition = MethodDefinition("reference network", _build, config=ReferenceConfig())
    dataset = dataset.with_candidates(truth)
    name = digest(dataset.features, truth, identifying(definition.config))
    path = cache_dir() / "reference" / f"{name}.npy"
    with contextlib.suppress(InputError, OSError):  # Absent or damaged: train it.
        return read_array(path)
    logits = fit(dataset, definition, devices=1, progress=progress).logits(dataset.features)
    try:
        write_array(path, logits)
    except OSError as error:
        _log.warning("The reference logits were not cached (%s). Set PLL_JAX_CACHE.", error)
    return logits


def _build(config: ReferenceConfig, task: Task) -> Method:
    network = MLP(config.hidden, task.num_classes)

    def init(key: PRNGKey, summary: DataSummary, context: Context) -> State:
        params = network.init(key, flatten(summary.sample))["params"]
        return {"params": params, "optimizer": init_moments(params, context)}

    def logits(state: State, features: Array, context: Context) -> Array:
        return network.bind({"params": state["params"]})(flatten(features))

    def step(_: PRNGKey, state: State, batch: Batch, context: Context) -> Outputs:
        def objective(params: State) -> Array:
            scores = logits({"params": params}, batch.features, context)
            return optax.softmax_cross_entropy(scores, batch.candidates.astype(scores.dtype)).mean()

        loss, grads = jax.value_and_grad(objective)(state["params"])
        rates = {"weight_decay": 0.0, "learning_rate": context.config.learning_rate}
        params, moments = update_params(
            state["params"], grads, state["optimizer"], context, **rates
        )
        return {"params": params, "optimizer": moments}, {}, {"loss": loss}

    return as_method(config, task, init=init, step=step, logits=logits)
