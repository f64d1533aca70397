"""CC (Feng et al., 2020): maximum likelihood of the candidate sets."""

from pll_jax import losses
from pll_jax.methods._shared import classifier
from pll_jax.methods._shared.classifier import Config, init, logits
from pll_jax.methods._shared.steps import gradient_step
from pll_jax.training.protocol import Batch, Context, Loss, PRNGKey, State

__all__ = ["Config", "init", "logits", "objective", "step"]


def objective(params: State, state: State, key: PRNGKey, batch: Batch, context: Context) -> Loss:
    """Minus the log of the probability that the network puts on the candidates."""
    scores, state = classifier.noisy_logits(params, state, key, batch.features, context)
    loss = losses.evidence_loss(scores, batch.evidence).mean()
    return loss, (state, {}, {"loss": loss})


step = gradient_step(objective, logits)

DEFINITION = classifier.baseline("cc", Config())
