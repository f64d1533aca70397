"""Parallelism over devices. This is the only module that knows how several of them are driven."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import multihost_utils

from pll_jax._base.errors import InputError
from pll_jax._base.threads import count_cores

_AXIS = "replicas"
_MOST_CPU_DEVICES = 16

_cpu_is_split = False


@dataclasses.dataclass(frozen=True)
class Replica:
    """The view from inside a compiled program, whose batches `count` devices share."""

    count: int = 1

    @property
    def axis_name(self) -> str | None:
        return None if self.count == 1 else _AXIS

    @property
    def index(self) -> Array | int:
        return 0 if self.count == 1 else jax.lax.axis_index(_AXIS)

    def mean(self, tree: Any) -> Any:
        return tree if self.count == 1 else jax.lax.pmean(tree, _AXIS)

    def share(self, whole: Array) -> Array:
        """This device's part of the first axis."""
        if self.count == 1:
            return whole
        size = len(whole) // self.count
        return jax.lax.dynamic_slice_in_dim(whole, self.index * size, size)

    def gather(self, shares: Any) -> Any:
        """The inverse of `share`."""
        return shares if self.count == 1 else jax.lax.all_gather(shares, _AXIS, tiled=True)


def over_first_axis(function: Callable[[Any], Any], tree: Any) -> Any:
    """`vmap`, unless there is one entry: plain matrix products are faster than batches of one."""
    if len(jax.tree.leaves(tree)[0]) > 1:
        return jax.vmap(function)(tree)
    return jax.tree.map(lambda leaf: leaf[None], function(jax.tree.map(lambda x: x[0], tree)))


def split_cpu() -> None:
    """Makes each core a device, unless JAX has started or has been given a number of them.

    XLA cannot keep several cores busy with small networks, but each core can train its own folds.
    """
    global _cpu_is_split
    is_given = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not is_given and jax.config.values["jax_num_cpu_devices"] < 0:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", min(count_cores(), _MOST_CPU_DEVICES))
            _cpu_is_split = True


def separate_devices(limit: int | None) -> int:
    """`available_devices`, but a split CPU counts once: one large network is faster on it whole."""
    is_split = _cpu_is_split and jax.default_backend() == "cpu"
    return 1 if is_split and limit is None else available_devices(limit)


def threads_for_fits(limit: int | None) -> int:
    """How many small fits may run at once. Those that span devices or hosts must take turns."""
    is_plain = jax.default_backend() == "cpu" and jax.process_count() == 1
    with ThreadPoolExecutor(
        1
    ) as other:  # A block like `with jax.enable_x64()` holds in one thread.
        is_plain &= other.submit(lambda: jax.config.values).result() == jax.config.values
    return count_cores() if is_plain and limit is None and separate_devices(limit) == 1 else 1


def available_devices(limit: int | None) -> int:
    """How many devices, over all hosts, a run may use."""
    total = jax.device_count()
    if limit is not None and not 1 <= limit <= total:
        raise InputError(f"devices must be from 1 to {total} here, not {limit}.")
    return limit or total


def accelerator_bytes() -> int:
    """The memory that JAX may use on one GPU or TPU, and 0 on a CPU."""
    device = jax.local_devices()[0]
    return 0 if device.platform == "cpu" else (device.memory_stats() or {}).get("bytes_limit", 0)


@dataclasses.dataclass(frozen=True)
class Devices:
    """The view from the host, whose arrays have the jobs on their first axis.

    Either each of the `count` devices trains its own part of the jobs, or all hold every job
    and share each batch. Several hosts give equally many devices; at a count of 1, each is alone.
    """

    count: int
    spread_jobs: int = 0  # How many jobs are dealt out. At 0, the batches are.

    @classmethod
    def plan(cls, *, jobs: int, batch_size: int, limit: int | None) -> "Devices":
        hosts = jax.process_count()
        counts = [1, *range(hosts, available_devices(limit) + 1, hosts)]
        # Separate jobs exchange no gradients, which is worth idling up to half the devices.
        if jobs > 1 and counts[-1] > 1 and 2 * jobs > separate_devices(limit):
            return cls(min(counts, key=lambda count: math.ceil(jobs / count)), jobs)
        most = separate_devices(limit)
        return cls(max(count for count in counts if count <= most and batch_size % count == 0))

    @property
    def replica(self) -> Replica:
        return Replica(1 if self.spread_jobs else self.count)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compiles a function of what `put` returns, and donates its first argument."""
        if self.count == 1:
            return jax.jit(function, donate_argnums=0)
        devices = [device for host in range(jax.process_count()) for device in self._of(host)]
        return jax.pmap(function, _AXIS, donate_argnums=0, devices=devices)

    def copies(self, array: np.ndarray) -> np.ndarray:
        """The whole array for each local device, on a new first axis."""
        return np.broadcast_to(array, (len(self._of(jax.process_index())), *np.shape(array)))

    def deal_jobs(self, array: np.ndarray) -> np.ndarray:
        """Each local device's jobs, on a new first axis. Repeats fill up the last devices."""
        if not self.spread_jobs:
            return self.copies(array)
        each = math.ceil(self.spread_jobs / self.count)
        return array[self._local_part(np.arange(self.count * each) % self.spread_jobs, axis=0)]

    def deal_batches(self, array: np.ndarray) -> np.ndarray:
        """Each local device's part of ``[jobs, steps, batch]``, on a new first axis."""
        return self.deal_jobs(array) if self.spread_jobs else self._local_part(array, axis=2)

    def put(self, dealt: Any) -> Any:
        if self.count == 1:
            return jax.device_put(jax.tree.map(lambda array: array[0], dealt))
        mesh = jax.sharding.Mesh(np.array(self._of(jax.process_index())), (_AXIS,))
        sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(_AXIS))
        return jax.device_put(dealt, sharding)

    def put_jobs(self, tree: Any) -> Any:
        # On a CPU, `put` may borrow NumPy's memory. If that is donated to a program from the
        # persistent cache, JAX 0.5.3 goes on writing to it after NumPy has freed it.
        return _copy(self.put(jax.tree.map(self.deal_jobs, tree)))

    def fetch(self, tree: Any) -> Any:
        """Every job's arrays, copied to the host so that they outlive a donation."""
        if self.count == 1:
            return jax.tree.map(np.array, tree)
        if not self.spread_jobs:
            return jax.tree.map(
                lambda x: np.array(x.addressable_data(0)).reshape(x.shape[1:]), tree
            )
        tree = jax.tree.map(np.asarray, tree)
        if jax.process_count() > 1:
            tree = multihost_utils.process_allgather(tree, tiled=True)
        return jax.tree.map(lambda x: np.concatenate(x)[: self.spread_jobs], tree)

    def _of(self, host: int) -> list[Any]:
        return jax.local_devices(host)[: max(self.count // jax.process_count(), 1)]

    def _local_part(self, array: np.ndarray, *, axis: int) -> np.ndarray:
        parts = np.stack(np.split(array, self.count, axis))
        if self.count == 1:
            return parts
        return np.split(parts, jax.process_count())[jax.process_index()]


@jax.jit
def _copy(tree: Any) -> Any:
    return jax.tree.map(jnp.copy, tree)  # JAX 0.5.3 ignores `device_put`'s may_alias=False.
