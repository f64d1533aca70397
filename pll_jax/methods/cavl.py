"""CAVL (Zhang et al., 2022): the candidate with the largest class activation value is the label."""

from pll_jax import losses
from pll_jax.methods._shared import classifier
from pll_jax.methods._shared.classifier import Config, init, init_rows, logits
from pll_jax.methods._shared.steps import gradient_step
from pll_jax.training.protocol import Batch, Context, Loss, PRNGKey, State

__all__ = ["Config", "init", "init_rows", "logits", "objective", "step"]


def objective(params: State, state: State, key: PRNGKey, batch: Batch, context: Context) -> Loss:
    """The cross-entropy to the stored choice of a candidate, which this same pass renews."""
    scores, state = classifier.noisy_logits(params, state, key, batch.features, context)
    loss = classifier.cross_entropy(scores, batch.rows["confidences"])
    rows = {"confidences": losses.cavl_confidences(scores, batch.candidates)}
    return loss, (state, rows, {"loss": loss})


step = gradient_step(objective, logits)

DEFINITION = classifier.baseline("cavl", Config())
