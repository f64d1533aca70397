"""The upper bound. The library gives it each row's true label as its only candidate."""

import dataclasses

from pll_jax.methods._shared import classifier
from pll_jax.methods._shared.classifier import Config, init, logits
from pll_jax.methods._shared.steps import gradient_step
from pll_jax.training.protocol import Batch, Context, Loss, PRNGKey, State

__all__ = ["Config", "init", "logits", "objective", "step"]


def objective(params: State, state: State, key: PRNGKey, batch: Batch, context: Context) -> Loss:
    """The cross-entropy to the one candidate."""
    scores, state = classifier.noisy_logits(params, state, key, batch.features, context)
    loss = classifier.cross_entropy(scores, batch.candidates.astype(scores.dtype))
    return loss, (state, {}, {"loss": loss})


step = gradient_step(objective, logits)

DEFINITION = dataclasses.replace(classifier.baseline("supervised", Config()), uses_true_labels=True)
