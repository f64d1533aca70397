"""Backbones that bring their own weights: a trained Linen module, or a Flax NNX module."""

import dataclasses
import inspect
import sys
from typing import Any

import flax.linen as nn
import jax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from pll_jax._base.cpu_tricks import convolve


class Pretrained(nn.Module):
    """A backbone that starts from given weights, and by default learns a hundred times slower.

    Attributes:
        module: A Linen module.
        start: Its variables, as ``module.init`` returns them: ``"params"``, and any others.
    """

    module: nn.Module
    start: Any = dataclasses.field(repr=False)

    def setup(self) -> None:
        nn.share_scope(self, self.module)  # So that the weights keep their names.

    def __call__(self, x: Array, *, train: bool) -> Array:
        return self.module(x, **mode(self.module, train=train))


class FromNNX(nn.Module):
    """Runs a copy of an NNX module on Linen's variables, which start at the module's own."""

    module: Any
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x: Array, *, train: bool) -> Array:
        from flax import nnx

        kinds: Any = nnx.Param, nnx.RngKey, nnx.RngCount, ...
        graph, *parts = nnx.split(self.module, *kinds)
        params, keys, counts, others = parts
        params = _rebuilt(params, self.param("nnx", lambda _: _named(params)))
        kept = self.variable("batch_stats", "nnx", _named, others)
        if train:
            key = self.make_rng("dropout")
            keys = jax.tree.map(lambda old: jax.random.fold_in(key, jax.random.bits(old)), keys)
        # Mapping copies the variables, so that the user's module is never changed.
        keys, counts = jax.tree.map(lambda leaf: leaf, (keys, counts))
        module = nnx.merge(graph, params, keys, counts, _rebuilt(others, kept.value))
        module.train() if train else module.eval()
        if train:
            optional: Any = {"raise_if_not_found": False}
            module.set_attributes(nnx.BatchNorm, axis_name=self.axis_name, **optional)
            module.set_attributes(_is_plain_convolution, conv_general_dilated=convolve, **optional)
        features = module(x, **mode(module, train=train))
        if train:
            kept.value = _named(nnx.state(module, *kinds)[-1])
        return features


def is_nnx(value: Any) -> bool:
    """Whoever has such a module has imported NNX, which the others need not wait for."""
    return isinstance(value, getattr(sys.modules.get("flax.nnx"), "Module", ()))


def mode(module: Any, *, train: bool) -> dict[str, Any]:
    """The arguments by which a module's call learns whether it trains."""
    taken = inspect.signature(type(module).__call__).parameters
    modes = {"train": train, "training": train, "deterministic": not train}
    return {name: value for name, value in modes.items() if name in taken}


def _is_plain_convolution(_: Any, layer: Any) -> bool:
    return getattr(layer, "conv_general_dilated", None) is jax.lax.conv_general_dilated


def _names(state: Any) -> list[tuple[str, ...]]:
    paths = [path for path, _ in jax.tree_util.tree_leaves_with_path(state)]
    return [tuple(str(part.key) for part in path if hasattr(part, "key")) for path in paths]


def _named(state: Any) -> dict[str, Any]:
    """Nested dicts with text for keys, as stored files need them."""
    return unflatten_dict(dict(zip(_names(state), jax.tree.leaves(state), strict=True)))


def _rebuilt(state: Any, named: dict[str, Any]) -> Any:
    flat = flatten_dict(named)
    return jax.tree.unflatten(jax.tree.structure(state), [flat[name] for name in _names(state)])
