"""The compiled part of training: the first state, and a whole epoch as one program."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pll_jax.data.preprocessing import as_floats
from pll_jax.errors import InputError
from pll_jax.training.config import BaseConfig, Config
from pll_jax.training.members import Member
from pll_jax.training.parallel import Devices, Replica
from pll_jax.training.protocol import Batch, Context, DataSummary, Info, Method, PRNGKey, Rows

Carry = dict[str, Any]  # {"state": State, "rows": Rows}

_INIT, _SHUFFLE, _STEP = range(3)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schedule:
    batch_size: int
    steps_per_epoch: int
    epochs: int

    @classmethod
    def plan(cls, config: BaseConfig, num_rows: int) -> "Schedule":
        if not isinstance(config, Config):
            raise InputError("The config of a Method must be a pll_jax.Config, or extend it.")
        batch_size = min(config.batch_size, num_rows)
        steps = math.ceil(num_rows / batch_size)
        epochs = config.epochs or max(config.min_epochs, math.ceil(config.min_steps / steps))
        return cls(batch_size=batch_size, steps_per_epoch=steps, epochs=epochs)

    @property
    def total_steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def epochs_in_first_phase(self, method: Method) -> int:
        if method.next_phase is None:
            return self.epochs
        return min(round(method.first_phase * self.epochs), self.epochs - 1)


@functools.lru_cache(maxsize=16)
def compile_init(method: Method) -> Callable[[Member, DataSummary], Carry]:
    """Returns a function from one member and its summary to its first carry."""

    def init(member: Member, summary: DataSummary) -> Carry:
        rows = method.init_rows(member.candidates) if method.init_rows else {}
        return {"state": method.init(_key(member, _INIT), summary), "rows": rows}

    return jax.jit(init)


@functools.lru_cache(maxsize=16)
def compile_next_phase(method: Method, devices: Devices) -> Callable[..., Carry]:
    """Returns ``(carry, members, features) -> carry``, with the axes of `compile_epoch`."""

    def enter(carry: Carry, member: Member, features: Array) -> Carry:
        assert method.next_phase
        is_real = jnp.arange(len(member.row_ids)) < member.num_rows
        own = as_floats(features[member.row_ids])
        state, rows = method.next_phase(carry["state"], carry["rows"], own, is_real)
        return {"state": state, "rows": rows}

    def enter_members(carry: Carry, members: Member, features: Array) -> Carry:
        # One member after another, since a pass over all rows may take much memory.
        return jax.lax.map(lambda one: enter(one[0], one[1], features), (carry, members))

    return devices.compile(enter_members)


@functools.lru_cache(maxsize=16)
def compile_epoch(
    method: Method, schedule: Schedule, devices: Devices, phase: int = 0
) -> Callable[..., Any]:
    """Returns ``(carry, members, features, epoch) -> (carry, info of each step, all finite)``.

    The members are on the first axis of everything but `features` and `epoch`.
    """
    run = functools.partial(_run_epoch, method, schedule, phase, devices.replica)

    def run_members(carry: Carry, members: Member, features: Array, epoch: Array) -> Any:
        if len(members.seed) > 1:
            return jax.vmap(run, in_axes=(0, 0, None, None))(carry, members, features, epoch)
        # Plain matrix products are faster than batched ones with a batch of one.
        carry, member = jax.tree.map(lambda leaf: leaf[0], (carry, members))
        return jax.tree.map(lambda leaf: leaf[None], run(carry, member, features, epoch))

    return devices.compile(run_members)


def _run_epoch(
    method: Method,
    schedule: Schedule,
    phase: int,
    replica: Replica,
    carry: Carry,
    member: Member,
    features: Array,
    epoch: Array,
) -> tuple[Carry, Info, Array]:
    def rows_of(tables: Rows, batch_ids: Array) -> Rows:
        return jax.tree.map(lambda table: table[replica.share(batch_ids)], tables)

    def run_step(current: tuple[Carry, Rows], inputs: Any) -> tuple[tuple[Carry, Rows], Info]:
        (carry, batch_rows), (step, key, batch_ids, next_ids) = current, inputs
        ids = replica.share(batch_ids)
        batch = Batch(
            features=as_floats(features[member.row_ids[ids]]),
            candidates=member.candidates[ids],
            ids=ids,
            rows=batch_rows,
        )
        context = Context(
            step=step,
            total_steps=schedule.total_steps,
            hyper=member.hyper,
            phase=phase,
            replica=replica,
        )
        state, new_rows, info = method.step(key, carry["state"], batch, context)
        rows = jax.tree.map(
            lambda table, new: table.at[batch_ids].set(new), carry["rows"], replica.gather(new_rows)
        )
        # Under jax_enable_x64 a step may widen what it was given.
        state = jax.tree.map(lambda new, old: new.astype(old.dtype), state, carry["state"])
        # Reading the next rows after the write lets XLA update the tables in place. Read at the
        # start of a step, they would make it copy each whole table every time.
        return ({"state": state, "rows": rows}, rows_of(rows, next_ids)), info

    steps = epoch * schedule.steps_per_epoch + jnp.arange(schedule.steps_per_epoch)
    keys = jax.vmap(jax.random.fold_in, in_axes=(None, 0))(_key(member, _STEP), steps)
    batches = _batches(member, schedule, epoch)
    inputs = (steps, keys, batches, jnp.roll(batches, -1, axis=0))
    (carry, _), info = jax.lax.scan(run_step, (carry, rows_of(carry["rows"], batches[0])), inputs)
    finite = jnp.all(jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(carry)]))
    return carry, replica.mean(info), finite


def _batches(member: Member, schedule: Schedule, epoch: Array) -> Array:
    """Shuffled row positions, ``[steps, batch]``.

    The last batch is filled with rows from the first. So no row is dropped, none is padding, and
    members with unequal numbers of rows share one program.
    """
    key = jax.random.fold_in(_key(member, _SHUFFLE), epoch)
    order = jax.random.permutation(key, len(member.row_ids))
    order = order[jnp.argsort(order >= member.num_rows, stable=True)]
    positions = jnp.arange(schedule.steps_per_epoch * schedule.batch_size) % member.num_rows
    return order[positions].reshape(schedule.steps_per_epoch, schedule.batch_size)


def _key(member: Member, purpose: int) -> PRNGKey:
    return jax.random.fold_in(jax.random.key(member.seed), purpose)
