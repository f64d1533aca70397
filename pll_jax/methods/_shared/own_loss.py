"""A user's loss, on the network and with the search that the deep baselines have."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax import Array

from pll_jax import losses
from pll_jax._base.errors import InputError
from pll_jax.methods._shared import classifier
from pll_jax.methods._shared.classifier import init, init_rows, logits
from pll_jax.methods._shared.definition import MethodDefinition
from pll_jax.methods._shared.steps import as_method, gradient_step
from pll_jax.training.config import setting
from pll_jax.training.protocol import Batch, Context, Loss, PRNGKey, State


def method_from_loss(
    name: str,
    loss: Callable[..., Array],
    *,
    settings: Mapping[str, float] | None = None,
    revision: int = 1,
) -> MethodDefinition:
    """A method that differs from PRODEN in its loss alone: it has its network, defaults and grid.

    Args:
        name: What tables and stored files call it.
        loss: ``loss(logits, candidates, confidences, **settings)`` gives a value for each row. The
            confidences are PRODEN's: the row's posterior over its candidates when it was last seen.
        settings: The loss's own numbers, with their defaults. They are 0 or more, and are traced.
        revision: Raise it to train anew. A change to the loss needs none, since runs notice it.
    """
    own = dict(settings or {})
    if taken := own.keys() & vars(classifier.Config()).keys():
        raise InputError(f"The network has a setting {min(taken)} already. Rename yours.")
    fields: Any = [(key, float, setting(float(value), traced=True)) for key, value in own.items()]
    config = dataclasses.make_dataclass(
        "Config", fields, bases=(classifier.Config,), frozen=True, kw_only=True
    )

    def objective(
        params: State, state: State, key: PRNGKey, batch: Batch, context: Context
    ) -> Loss:
        scores, state = classifier.noisy_logits(params, state, key, batch.features, context)
        values = {field: getattr(context.config, field) for field in own}
        mean = loss(scores, batch.candidates, batch.rows["confidences"], **values).mean()
        posterior = losses.evidence_posterior(jax.lax.stop_gradient(scores), batch.evidence)
        return mean, (state, {"confidences": posterior}, {"loss": mean})

    step = gradient_step(objective, logits)
    build = functools.partial(as_method, init=init, init_rows=init_rows, step=step, logits=logits)
    return dataclasses.replace(classifier.baseline(name, config()), build=build, revision=revision)
