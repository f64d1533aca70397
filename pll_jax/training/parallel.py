"""Data parallelism. This is the only module that knows how several devices are driven."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from pll_jax.errors import InputError

_AXIS = "replicas"


@dataclasses.dataclass(frozen=True)
class Replica:
    """The view from inside a compiled program that runs on `count` devices."""

    count: int = 1

    def mean(self, tree: Any) -> Any:
        return tree if self.count == 1 else jax.lax.pmean(tree, _AXIS)

    def share(self, whole: Array) -> Array:
        """This device's part of the first axis."""
        if self.count == 1:
            return whole
        size = len(whole) // self.count
        return jax.lax.dynamic_slice_in_dim(whole, jax.lax.axis_index(_AXIS) * size, size)

    def gather(self, shares: Any) -> Any:
        """The inverse of `share`."""
        return shares if self.count == 1 else jax.lax.all_gather(shares, _AXIS, tiled=True)


@dataclasses.dataclass(frozen=True)
class Devices:
    """The view from the host. Every device holds a copy of the data and of the state."""

    count: int

    @classmethod
    def for_batch(cls, batch_size: int, limit: int | None) -> "Devices":
        """The most local devices, up to `limit`, that share a batch evenly."""
        available = jax.local_device_count()
        if limit is not None and not 1 <= limit <= available:
            raise InputError(f"devices must be from 1 to {available} on this machine, not {limit}.")
        return cls(max(n for n in range(1, (limit or available) + 1) if batch_size % n == 0))

    @property
    def replica(self) -> Replica:
        return Replica(self.count)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compiles a function of replicated arguments, and donates the first of them."""
        if self.count == 1:
            return jax.jit(function, donate_argnums=0)
        return jax.pmap(function, _AXIS, donate_argnums=0, devices=self._local())

    def replicate(self, tree: Any) -> Any:
        if self.count == 1:
            return jax.device_put(tree)
        mesh = jax.sharding.Mesh(np.array(self._local()), (_AXIS,))
        sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(_AXIS))
        copies = jax.tree.map(lambda x: np.broadcast_to(x, (self.count, *np.shape(x))), tree)
        return jax.device_put(copies, sharding)

    def fetch(self, tree: Any) -> Any:
        """One replica's arrays, copied to the host so that they outlive a donation."""
        if self.count == 1:
            return jax.tree.map(np.array, tree)
        return jax.tree.map(lambda x: np.array(x.addressable_data(0)).reshape(x.shape[1:]), tree)

    def _local(self) -> list[Any]:
        return jax.local_devices()[: self.count]
