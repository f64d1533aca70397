"""RC (Feng et al., 2020): PRODEN's objective, with confidences from a pass after the update."""

from pll_jax import losses
from pll_jax.methods._shared import classifier
from pll_jax.methods._shared.classifier import Config, init, init_rows, logits
from pll_jax.methods._shared.steps import descend, with_options
from pll_jax.methods.proden import objective
from pll_jax.training.protocol import Batch, Context, Outputs, PRNGKey, State

__all__ = ["Config", "init", "init_rows", "logits", "objective", "step"]


@with_options(logits)
def step(key: PRNGKey, state: State, batch: Batch, context: Context) -> Outputs:
    """One update. Returns the state, the batch's new confidences and the terms to log."""
    state, _, info = descend(objective, key, state, batch, context)
    scores = logits(state, batch.features, context)
    return state, {"confidences": losses.evidence_posterior(scores, batch.evidence)}, info


DEFINITION = classifier.baseline("rc", Config())
