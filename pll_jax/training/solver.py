"""The learner that needs no training loop."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pll_jax._base.errors import DivergenceError, InputError
from pll_jax._base.evidence import candidates_in
from pll_jax._base.progress import with_progress
from pll_jax.training.config import traced_part
from pll_jax.training.learner import Fitted, Job, Run, fit_scaler
from pll_jax.training.protocol import PRNGKey, State, model_part


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Solver:
    """A method that is fitted in one call, on all training rows at once.

    Attributes:
        fit: Makes the state from a key, the scaled features, the candidate mask and the traced
            settings. It is called as it is, so it may mix NumPy with compiled functions.
        logits: Finite class scores of scaled features. It is compiled, so it must use JAX.
        check: Sees the candidate mask before any work is done. It raises an `InputError` if the
            task is too large, and returns what the user should know, such as an approximation.
        takes_evidence: Whether `fit` gets the evidence in the place of the mask.
    """

    fit: Callable[[PRNGKey, Array, Array, Any], State]
    logits: Callable[[State, Array], Array]
    check: Callable[[np.ndarray], tuple[str, ...]] = lambda _: ()
    takes_evidence: bool = False

    def learn(self, run: Run, jobs: Sequence[Job]) -> Iterator[Fitted]:
        return (self._solve(run, job) for job in with_progress(jobs, run.title, "fit"))

    def bytes_in_parallel(self, run: Run, job: Job) -> int:
        return 0  # One job is large enough to keep a device busy without `vmap`.

    def _solve(self, run: Run, job: Job) -> Fitted:
        features = run.features[job.row_ids]
        scaler = fit_scaler(job, run.task, features)
        labels = job.evidence if self.takes_evidence else candidates_in(job.evidence)
        inputs = jnp.asarray(scaler.apply(features)), jnp.asarray(labels)
        started = time.monotonic()
        state = self.fit(jax.random.key(job.seed), *inputs, traced_part(job.config))
        if not isinstance(state, dict) or not state:
            raise InputError("A Solver's fit must return a dict of one or more arrays.")
        state = jax.tree.map(np.asarray, model_part(state))
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise DivergenceError(
                "The solution is not finite. Try stronger regularisation or another scaling."
            )
        return Fitted(state=state, scaler=scaler, seconds=time.monotonic() - started)
