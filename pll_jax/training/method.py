"""The learner that trains by gradient steps."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from pll_jax.training.job_data import load_job
from pll_jax.training.learner import Fitted, Job, Run
from pll_jax.training.loop import train
from pll_jax.training.programs import compile_init
from pll_jax.training.protocol import State, TrainingFunctions


class LatentModel(NamedTuple):
    """A mixture of diagonal Gaussians, and the leaky-ReLU layers from it to an example."""

    log_vars: Array  # [components, M]
    decoder_kernels: list[Array]  # Each [inputs, outputs].


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Method(TrainingFunctions):
    """A gradient-trained method, as pure functions for the training loop.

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
        notes: Remarks on this method and this data, which are shown with the progress.
        check: As in `Solver`.
    """

    encode: Callable[[State, Array, Array], dict[str, Array]] | None = None
    decode: Callable[[State, Array, Array], Array] | None = None
    latent_model: Callable[[State], LatentModel] | None = None
    label_noise: Callable[[State], Array] | None = None
    notes: tuple[str, ...] = ()
    check: Callable[[np.ndarray], tuple[str, ...]] = lambda _: ()

    def learn(self, run: Run, jobs: Sequence[Job]) -> list[Fitted]:
        run.announce(self.notes if run.title else ())
        return train(self, run, jobs)

    def bytes_in_parallel(self, run: Run, job: Job) -> int:
        data = load_job(job, run.task, run.features, length=run.length or len(job.row_ids))
        carry = compile_init(self).eval_shape(data.inputs, data.summary)
        scaled_copy = None if data.features is run.features else data.features
        arrays = jax.tree.leaves((carry, data.inputs, data.summary, scaled_copy))
        return sum(array.size * array.dtype.itemsize for array in arrays)
