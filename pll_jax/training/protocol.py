"""What a method gives the training loop, and what the loop gives it."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from pll_jax.training.parallel import Replica

PRNGKey = Array
# Nested dicts of arrays. Their keys are the names in stored files. Whatever lies under the
# top-level key "optimizer" is needed only to go on training, and fitted models leave it out.
State = dict[str, Any]
Rows = dict[str, Array]  # State kept for each example; every array has the examples first.
Info = dict[str, Array]  # Scalars to log.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """The static facts about the data, from which a method sizes its networks."""

    input_shape: tuple[int, ...]
    num_classes: int
    pixels: bool
    allow_missing: bool = False  # Scaling fills the gaps, so a method never sees one.

    @property
    def num_features(self) -> int:
        return math.prod(self.input_shape)


class DataSummary(NamedTuple):
    """Statistics of the scaled training rows, for `Method.init`."""

    sample: Array  # Features of random rows, [S, ...]; rows repeat when there are fewer than S.
    feature_min: Array
    feature_max: Array
    class_frequencies: Array  # [C], with each row shared evenly among its candidates.


class Batch(NamedTuple):
    """One device's share of a batch. Every row is a real training row: nothing is padded."""

    features: Array  # Scaled, float32, [B, ...].
    candidates: Array  # Boolean, [B, C].
    ids: Array  # Positions among the training rows, [B].
    rows: Rows


@dataclasses.dataclass(frozen=True, kw_only=True)
class Context:
    """Where a step stands: in time, among the hyperparameters and among the devices."""

    step: Array
    total_steps: int
    hyper: Any
    phase: int = 0  # 1 once `Method.next_phase` has run. Each phase is compiled on its own.
    replica: Replica = dataclasses.field(default_factory=Replica)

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


class LatentModel(NamedTuple):
    """A mixture of diagonal Gaussians, and the leaky-ReLU layers from it to an example."""

    log_vars: Array  # [components, M]
    decoder_kernels: list[Array]  # Each [inputs, outputs].


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Method:
    """A gradient-trained method, as pure functions.

    Attributes:
        init: Makes the first state.
        step: One whole update. Returns the new state, the batch's new rows and the terms to log.
            Its key is the same on every device.
        logits: Class scores of scaled features.
        init_rows: Makes the per-example state from the candidate mask.
        next_phase: A pass over all training rows, made once. It takes the state, the per-example
            state, the scaled features and a mask of the rows that are not filling.
        first_phase: The share of the epochs that come before `next_phase`.
        encode: Latent codes by name, from scaled features and one-hot labels.
        decode: Scaled features, from a style code and one-hot labels.
        latent_model: What the identifiability theorem's conditions are checked on.
        label_noise: ``[C, C]``: how likely each label is a wrong candidate, for each true class.
        notes: What the user should know about this method on this data.
    """

    init: Callable[[PRNGKey, DataSummary], State]
    step: Callable[[PRNGKey, State, Batch, Context], tuple[State, Rows, Info]]
    logits: Callable[[State, Array], Array]
    init_rows: Callable[[Array], Rows] | None = None
    next_phase: Callable[[State, Rows, Array, Array], tuple[State, Rows]] | None = None
    first_phase: float = 0.0
    encode: Callable[[State, Array, Array], dict[str, Array]] | None = None
    decode: Callable[[State, Array, Array], Array] | None = None
    latent_model: Callable[[State], LatentModel] | None = None
    label_noise: Callable[[State], Array] | None = None
    notes: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Solver:
    """A method that is fitted in one call, on all training rows at once.

    Attributes:
        fit: Makes the state from a key, the scaled features, the candidate mask and the traced
            settings. It is called as it is, so it may mix NumPy with compiled functions.
        logits: Finite class scores of scaled features. It is compiled, so it must use JAX.
        check: Sees the candidate mask before any work is done. It raises an `InputError` if the
            task is too large, and returns what the user should know, such as an approximation.
    """

    fit: Callable[[PRNGKey, Array, Array, Any], State]
    logits: Callable[[State, Array], Array]
    check: Callable[[np.ndarray], tuple[str, ...]] = lambda _: ()
