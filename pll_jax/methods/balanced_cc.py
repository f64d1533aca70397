"""CC with MGPLL's balanced target: the part of that method which helps, without its two GANs."""

import dataclasses

from pll_jax import losses
from pll_jax.methods._shared import classifier
from pll_jax.methods._shared.balancing import balance_init, log_shortfall, track_targets
from pll_jax.methods._shared.classifier import logits
from pll_jax.methods._shared.steps import first_state, gradient_step
from pll_jax.training.config import setting
from pll_jax.training.protocol import Batch, Context, DataSummary, Loss, PRNGKey, State

__all__ = ["Config", "init", "logits", "objective", "step"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(classifier.Config):
    # Half the steps of the other deep methods, on as many rows: a search fits dozens of these.
    min_steps: int = 1500
    batch_size: int = 64
    learning_rate: float = setting(3e-3, traced=True)
    balance: float = setting(1.0, traced=True)  # At 0, the gradient is CC's.


def init(key: PRNGKey, summary: DataSummary, context: Context) -> State:
    """The first state. Its ``"data"`` tracks each class's share of the targets."""
    state = classifier.init_network(key, summary, context)
    return first_state(state | {"data": balance_init(summary.class_frequencies)}, context)


def objective(params: State, state: State, key: PRNGKey, batch: Batch, context: Context) -> Loss:
    """The cross-entropy to the posterior, raised for the classes that have had too few rows."""
    scores, state = classifier.noisy_logits(params, state, key, batch.features, context)
    boost = context.config.balance * log_shortfall(state["data"])
    target = losses.evidence_posterior(scores + boost, batch.evidence)
    loss = classifier.cross_entropy(scores, target)
    data = track_targets(state["data"], target, context)
    return loss, (state | {"data": data}, {}, {"loss": loss})


step = gradient_step(objective, logits)

DEFINITION = classifier.baseline("balanced_cc", Config())
