"""What the VAEs share: the likelihood of an example, and a decoder that can be injective."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pll_jax import losses
from pll_jax.features.task import Task
from pll_jax.methods._shared import backbone
from pll_jax.networks.mlp import bound_log_var, flatten
from pll_jax.training.protocol import Context, PRNGKey, State


def widening(inputs: int, hidden: Sequence[int], task: Task) -> tuple[int, ...]:
    """The widths nearest to `hidden` with which a decoder never narrows, if there are any."""
    widths, can_widen = [inputs], inputs <= task.num_features
    for width in hidden:
        widths.append(max(widths[-1], min(width, task.num_features) if can_widen else width))
    return tuple(widths[1:])


def init_vae(key: PRNGKey, vae: Any, sample: Array, context: Context, *inputs: Array) -> State:
    """`backbone.init` under the ``"networks"``, which take the `inputs` and then its features."""
    task = context.task
    noise = {} if task.pixels else {"noise_log_var": jnp.zeros(task.num_features)}

    def head(features: Array) -> State:
        return {"networks": vae.init(key, *inputs, features)["params"], **noise}

    return backbone.init(key, sample, head, context)


def reconstruction_loss(outputs: Array, features: Array, params: State, task: Task) -> Array:
    """Bernoulli for pixels, and otherwise Gaussian with a learned variance for each feature."""
    if task.pixels:
        return losses.bernoulli_reconstruction_loss(outputs, flatten(features))
    log_var = bound_log_var(params["noise_log_var"])
    return losses.gaussian_reconstruction_loss(outputs, flatten(features), log_var=log_var)


def as_examples(outputs: Array, task: Task) -> Array:
    outputs = outputs.reshape(-1, *task.input_shape)
    return jax.nn.sigmoid(outputs) if task.pixels else outputs


def kernels_of(mlp: State) -> list[Array]:
    """From the first layer to the last."""
    names = [*(f"hidden_{layer}" for layer in range(len(mlp) - 1)), "output"]
    return [mlp[name]["kernel"] for name in names]
