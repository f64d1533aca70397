"""What the pure functions of a method take and return. Each of these types is a pytree."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pll_jax import losses
from pll_jax._base.evidence import candidates_in
from pll_jax.features.task import Task
from pll_jax.training.config import traced_part
from pll_jax.training.parallel import Replica

PRNGKey = Array
# Nested dicts of arrays. Their keys are the names in stored files. Fitted models leave out two
# top-level keys: "optimizer" has the optimiser's moments, and "training_only" queues and the like.
State = dict[str, Any]
Rows = dict[str, Array]  # State kept for each example; every array has the examples first.
Info = dict[str, Array]  # Scalars to log.
Outputs = tuple[State, Rows, Info]  # Of a step.
Loss = tuple[Array, Outputs]  # Of an objective, for `jax.grad` with ``has_aux=True``.
Carry = dict[str, Any]  # What one step hands to the next: {"state": State, "rows": Rows}.

SAMPLE_SIZE = 1024

_STATIC = {"static": True}


class DataSummary(NamedTuple):
    """What a method's `init` gets to know about the scaled training rows.

    Attributes:
        sample: The features of 1,024 random rows, which repeat if there are fewer.
        feature_min: The least value of each feature.
        feature_max: The largest value of each feature.
        class_frequencies: ``[C]``, with each row shared evenly among its candidates.
    """

    sample: Array
    feature_min: Array
    feature_max: Array
    class_frequencies: Array

    @classmethod
    def of(cls, features: Array, candidates: Array) -> "DataSummary":
        """Summarises scaled features and their candidate mask."""
        rows = np.resize(np.random.default_rng(0).permutation(len(features)), SAMPLE_SIZE)
        shares = losses.candidate_posterior(jnp.zeros(candidates.shape), candidates)
        return cls(features[rows], features.min(axis=0), features.max(axis=0), shares.mean(axis=0))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Batch:
    """The rows of one step, or one device's share of them. None of them is padding.

    Attributes:
        features: Scaled, in float32, ``[B, ...]``.
        evidence: ``log p(observation | y)`` for each class y, ``[B, C]``.
        ids: The rows' positions among the training rows, ``[B]``.
        rows: Their part of the state that is kept for each example.
    """

    features: Array
    evidence: Array
    ids: Array
    rows: Rows

    @classmethod
    def of(
        cls, ids: Array, features: Array, candidates: Array, rows: Rows | None = None
    ) -> "Batch":
        """Picks the rows `ids` from all scaled features, their mask and their per-example state."""
        features, candidates, rows = jax.tree.map(
            lambda table: table[ids], (features, candidates, rows or {})
        )
        evidence = losses.candidate_evidence(candidates)
        return cls(features=features, evidence=evidence, ids=ids, rows=dict(rows or {}))

    @property
    def candidates(self) -> Array:
        """The boolean mask of the candidates, ``[B, C]``."""
        return candidates_in(self.evidence)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Context:
    """A method's settings and task, and where a step stands in time and among the devices.

    Attributes:
        config: The method's `Config`. Its traced settings are the leaves of a pytree.
        task: The shape of the data.
        total_steps: The length of training, over which the learning rate decays.
        step: The number of this step, from 0.
        phase: 1 once the method's `next_phase` has run. Each phase is compiled on its own.
    """

    config: Any
    task: Task = dataclasses.field(metadata=_STATIC)
    total_steps: int = dataclasses.field(metadata=_STATIC)
    step: Any = 0
    phase: int = dataclasses.field(default=0, metadata=_STATIC)
    replica: Replica = dataclasses.field(default_factory=Replica, metadata=_STATIC)

    def at(self, step: Array | int) -> "Context":
        """The same context at another step."""
        return dataclasses.replace(self, step=step)

    @property
    def hyper(self) -> Any:
        """The traced settings alone, as a named tuple."""
        return traced_part(self.config)

    @property
    def progress(self) -> Array:
        """The share of training that is done, from 0 towards 1."""
        return self.step / self.total_steps

    def mean(self, tree: Any) -> Any:
        """The mean across devices. A step applies it to its gradients and batch statistics."""
        return self.replica.mean(tree)

    def draw(self, sampler: Callable[..., Array], key: PRNGKey, shape: tuple[int, ...]) -> Array:
        """``sampler(key, shape)`` for noise with one entry a row, the rows being the first axis.

        A row gets the same noise whatever the number of devices.
        """
        return self.replica.share(sampler(key, (shape[0] * self.replica.count, *shape[1:])))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class TrainingFunctions:
    """The part of a `Method` that training calls."""

    init: Callable[[PRNGKey, DataSummary], State]
    step: Callable[[PRNGKey, State, Batch, Context], Outputs]
    logits: Callable[[State, Array], Array]
    init_rows: Callable[[Array], Rows] | None = None
    next_phase: Callable[[State, Rows, Array, Array], tuple[State, Rows]] | None = None
    first_phase: float = 0.0


def model_part(state: State) -> State:
    return {name: state[name] for name in state if name not in ("optimizer", "training_only")}
