"""The compiled programs: the first state, a segment of steps, and a fitted model's functions."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pll_jax._base.evidence import candidates_in
from pll_jax._base.mapped import block_rows
from pll_jax.features.scaling import Scaler, as_floats
from pll_jax.features.task import Task
from pll_jax.training.feed import Segment
from pll_jax.training.job_data import JobInputs
from pll_jax.training.layers import training_layers
from pll_jax.training.parallel import Devices, over_first_axis
from pll_jax.training.protocol import (
    Batch,
    Carry,
    Context,
    DataSummary,
    Info,
    Rows,
    State,
    TrainingFunctions,
)
from pll_jax.training.schedule import Purpose, key_for, rounded_up

_CHUNK_ROWS = 2048


@functools.lru_cache(maxsize=16)
def compile_init(method: TrainingFunctions) -> Any:
    """Returns a function from one job and its summary to its first carry."""

    def init(job: JobInputs, summary: DataSummary) -> Carry:
        rows = method.init_rows(candidates_in(job.evidence)) if method.init_rows else {}
        return {"state": method.init(key_for(job.seed, Purpose.INIT), summary), "rows": rows}

    # It runs once, so a quick compilation matters more than quick code.
    return jax.jit(init, compiler_options={"xla_backend_optimization_level": 1})


@functools.lru_cache(maxsize=16)
def compile_next_phase(method: TrainingFunctions) -> Callable[..., Carry]:
    """Returns ``(carry, features, is_real) -> carry``, for one job."""

    def enter(carry: Carry, features: Array, is_real: Array) -> Carry:
        assert method.next_phase
        state, rows = method.next_phase(carry["state"], carry["rows"], as_floats(features), is_real)
        return {"state": state, "rows": rows}

    return jax.jit(enter)


@functools.lru_cache(maxsize=16)
def compile_steps(
    method: TrainingFunctions, task: Task, total_steps: int, devices: Devices, phase: int = 0
) -> Callable[..., Any]:
    """Returns ``(carry, jobs, segment) -> (carry, info of each step)``, for stacked jobs."""
    context = Context(
        config=None, task=task, total_steps=total_steps, phase=phase, replica=devices.replica
    )

    def run_jobs(carry: Carry, jobs: JobInputs, segment: Segment) -> tuple[Carry, Info]:
        stacked = carry, jobs, segment.ids, segment.features
        return over_first_axis(lambda x: _run_steps(method, context, segment.steps, *x), stacked)

    return devices.compile(run_jobs)


def run_in_chunks(
    function: Callable[..., Any], state: State, scaler: Scaler, features: np.ndarray, *others: Any
) -> Any:
    """``function(state, scaled features, *others)``, on a bounded number of rows at a time."""
    state, run = jax.device_put(state), compiled(function)
    size = min(_CHUNK_ROWS, block_rows(features))

    def run_chunk(start: int) -> Any:
        arrays = [
            scaler.apply(features[start : start + size]),
            *(x[start : start + size] for x in others),
        ]
        rows = len(arrays[0])
        filled = np.arange(min(rounded_up(rows), size)) % rows
        # Waiting for each result keeps the inputs from piling up.
        result = jax.device_get(run(state, *(np.asarray(x)[filled] for x in arrays)))
        return jax.tree.map(lambda part: part[:rows] if len(part) == len(filled) else part, result)

    results = list(map(run_chunk, range(0, len(features), size)))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


@functools.lru_cache(maxsize=64)
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(function)


def _run_steps(
    method: TrainingFunctions,
    context: Context,
    steps: Array,
    carry: Carry,
    job: JobInputs,
    batches: Array,
    features: Array,
) -> tuple[Carry, Info]:
    context, replica = dataclasses.replace(context, config=job.config), context.replica

    def rows_of(tables: Rows, batch_ids: Array) -> Rows:
        return jax.tree.map(lambda table: table[replica.share(batch_ids)], tables)

    def run_step(current: tuple[Carry, Rows], inputs: Any) -> tuple[tuple[Carry, Rows], Info]:
        (carry, batch_rows), (step, key, batch_ids, next_ids, x) = current, inputs
        ids = replica.share(batch_ids)
        batch = Batch(features=as_floats(x), evidence=job.evidence[ids], ids=ids, rows=batch_rows)
        with training_layers(job.config):
            state, new_rows, info = method.step(key, carry["state"], batch, context.at(step))
        rows = jax.tree.map(
            lambda table, new: table.at[batch_ids].set(new), carry["rows"], replica.gather(new_rows)
        )
        # Under jax_enable_x64 a step may widen what it was given.
        state = jax.tree.map(lambda new, old: new.astype(old.dtype), state, carry["state"])
        # Reading the next rows after the write lets XLA update the tables in place. Read at the
        # start of a step, they would make it copy each whole table every time.
        return ({"state": state, "rows": rows}, rows_of(rows, next_ids)), info

    keys = jax.vmap(jax.random.fold_in, (None, 0))(key_for(job.seed, Purpose.STEP), steps)
    inputs = (steps, keys, batches, jnp.roll(batches, -1, axis=0), features)
    (carry, _), info = jax.lax.scan(run_step, (carry, rows_of(carry["rows"], batches[0])), inputs)
    return carry, replica.mean(info)
