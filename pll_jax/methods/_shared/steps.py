"""From an objective to a train step, with the options that every network method has."""

import dataclasses
import functools
import importlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pll_jax.features.task import Task
from pll_jax.methods._shared.augmentation import augment
from pll_jax.training.layers import training_layers
from pll_jax.training.method import Method
from pll_jax.training.optimizers import init_moments, update_params
from pll_jax.training.protocol import Batch, Context, Loss, Outputs, PRNGKey, State, model_part

Objective = Callable[[State, State, PRNGKey, Batch, Context], Loss]
TrainStep = Callable[[PRNGKey, State, Batch, Context], Outputs]
Logits = Callable[[State, Array, Context], Array]

_SHARES, _SHARES_RATE, _LEAST_SHARE = "class_shares", 0.01, 1e-4


def descend(
    objective: Objective, key: PRNGKey, state: State, batch: Batch, context: Context
) -> Outputs:
    """One update of ``state["params"]``."""
    gradient = jax.grad(objective, has_aux=True)
    grads, (state, rows, info) = gradient(state["params"], state, key, batch, context)
    params, moments = update_params(
        state["params"],
        grads,
        state["optimizer"],
        context,
        l2_penalty=getattr(context.config, "l2_penalty", None),
        weight_decay=context.config.weight_decay,
    )
    return state | {"params": params, "optimizer": moments}, rows, info


def gradient_step(objective: Objective, logits: Logits) -> TrainStep:
    @with_options(logits)
    def step(key: PRNGKey, state: State, batch: Batch, context: Context) -> Outputs:
        """One update on `objective`. Returns the state, the batch's rows and the terms to log."""
        return descend(objective, key, state, batch, context)

    return step


def with_options(logits: Logits) -> Callable[[TrainStep], TrainStep]:
    """Gives a step the augmentation, precision, logit adjustment and averaging of its config."""

    def decorate(plain_step: TrainStep) -> TrainStep:
        @functools.wraps(plain_step)
        def step(key: PRNGKey, state: State, batch: Batch, context: Context) -> Outputs:
            config, live = context.config, dict(live_state(state, context))
            shares, seen = live.pop(_SHARES, None), batch
            if config.is_augmented and not config.augments_itself:
                image_key, key = jax.random.split(key)
                images = augment(image_key, batch.features, context)
                seen = dataclasses.replace(batch, features=images)
            with training_layers(config):
                live, rows, info = plain_step(key, live, seen, context)
            if config.logit_adjustment:
                scores = logits(live, batch.features, context)
                live = live | {_SHARES: _tracked(shares, scores, batch.candidates, context)}
            return _averaged(live, state, context) if config.averaging else live, rows, info

        return step

    return decorate


def adjusted(scores: Array, state: State, context: Context) -> Array:
    """Logit adjustment (Menon et al., 2021), by each class's share of the recent predictions."""
    if _SHARES not in state:
        return scores
    # A class that was never a candidate is not rare but absent, and must not be raised.
    shares = jnp.where(state[_SHARES]["listed"] > 0, state[_SHARES]["predicted"] + _LEAST_SHARE, 1)
    return scores - context.config.logit_adjustment * jnp.log(shares)


def first_state(live: State, context: Context) -> State:
    """Adds the moments of ``live["params"]``, unless it has some, and what the options keep.

    With `averaging`, the state is a moving average of the ``"live"`` one under "training_only".
    """
    if "optimizer" not in live:
        live = live | {"optimizer": init_moments(live["params"], context)}
    if context.config.logit_adjustment:
        even = jnp.full(context.task.num_classes, 1 / context.task.num_classes)
        live = live | {_SHARES: {"predicted": even, "listed": 0 * even}}
    return _with_live_copy(live) if context.config.averaging else live


def live_state(state: State, context: Context) -> State:
    """The state that trains, as it would be without `averaging`."""
    if not context.config.averaging:
        return state
    others = dict(state["training_only"])
    return state | others.pop("live") | {"training_only": others}


def as_method(config: Any, task: Task, *, step: TrainStep, **functions: Any) -> Method:
    """For the loop. Its functions other than `step` get a context without the traced settings.

    `notes` and `first_phase` are functions of that context alone.
    """
    context = Context(config=config, task=task, total_steps=1)
    parts: Any = {name: functools.partial(f, context=context) for name, f in functions.items()}
    values = {name: parts[name]() for name in ("notes", "first_phase") if name in parts}
    return Method(step=step, **parts | values)


def from_file(name: str) -> Callable[[Any, Task], Method]:
    """The builder of a built-in method: its file's functions are named as a `Method`'s are."""

    def build(config: Any, task: Task) -> Method:
        names = vars(importlib.import_module(f"pll_jax.methods.{name}"))
        fields = [field.name for field in dataclasses.fields(Method) if field.name in names]
        return as_method(config, task, **{field: names[field] for field in fields})

    return build


def _tracked(shares: State, scores: Array, candidates: Array, context: Context) -> State:
    predicted, listed = context.mean((jax.nn.softmax(scores).mean(0), candidates.mean(0)))
    return {
        "predicted": optax.incremental_update(predicted, shares["predicted"], _SHARES_RATE),
        "listed": jnp.maximum(listed, shares["listed"]),
    }


def _averaged(live: State, state: State, context: Context) -> State:
    # It spans a tenth of the steps at most, so that short runs forget their first weights.
    rate = jnp.maximum(1 - context.config.averaging, 10 / (context.step + 10))
    averages = optax.incremental_update(model_part(live), model_part(state), rate)
    return _with_live_copy(live) | dict(averages)


def _with_live_copy(live: State) -> State:
    return live | {"training_only": live.get("training_only", {}) | {"live": model_part(live)}}
