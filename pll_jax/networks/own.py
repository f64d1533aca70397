"""Backbones that bring their own weights: a trained Linen module, or a Flax NNX module."""

import dataclasses
import inspect
import sys
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from pll_jax._base.cpu_tricks import convolve
from pll_jax._base.errors import InputError


class Pretrained(nn.Module):
    """A backbone that starts from given weights, and by default learns a hundred times slower.

    Attributes:
        module: A Linen module.
        start: Its variables, as ``module.init`` returns them: ``"params"``, and any others.
    """

    module: nn.Module
    start: Any = dataclasses.field(repr=False)

    def __post_init__(self) -> None:
        if is_nnx(self.module):
            raise InputError("An NNX module has its weights. Give it as it is, with backbone_rate.")
        super().__post_init__()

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

        kinds: Any = nnx.Param, nnx.RngKey, ...
        graph, *parts = nnx.split(self.module, *kinds)
        params, keys, others = parts
        # Files drop an empty dict, so a collection without arrays must not exist.
        learned = self.param("nnx", lambda _: _named(params)) if _named(params) else {}
        kept = self.variable("batch_stats", "nnx", _named, others) if _named(others) else None
        key = self.make_rng("dropout") if train else jax.random.key(0)
        params, others = _rebuilt(params, learned), _rebuilt(others, kept.value if kept else {})
        module = nnx.merge(graph, params, _redrawn(keys, key), others)
        module.train() if train else module.eval()
        if train:
            optional: Any = {"raise_if_not_found": False}
            module.set_attributes(nnx.BatchNorm, axis_name=self.axis_name, **optional)
            module.set_attributes(_is_plain_convolution, conv_general_dilated=convolve, **optional)
        features = module(x, **mode(module, train=train, rngs=nnx.Rngs(key)))
        if train and kept:
            renewed = flatten_dict(_named(nnx.state(module, *kinds)[-1]))
            kept.value = unflatten_dict({name: renewed[name] for name in flatten_dict(kept.value)})
        return features


def is_nnx(value: Any) -> bool:
    """Whoever has such a module has imported NNX, which the others need not wait for."""
    return isinstance(value, getattr(sys.modules.get("flax.nnx"), "Module", ()))


def weights_of(module: Any) -> list[Array]:
    """Of an NNX module, as they are now."""
    from flax import nnx

    return jax.tree.leaves(_named(nnx.state(module)))


def mode(module: Any, *, train: bool, **others: Any) -> dict[str, Any]:
    """The arguments by which a module's call learns whether it trains, and `others` it takes."""
    taken = inspect.signature(type(module).__call__).parameters
    modes = {"train": train, "training": train, "deterministic": not train, **others}
    return {name: value for name, value in modes.items() if name in taken}


def _is_plain_convolution(_: Any, layer: Any) -> bool:
    return getattr(layer, "conv_general_dilated", None) is jax.lax.conv_general_dilated


def _names(state: Any) -> list[tuple[str, ...]]:
    paths = [path for path, _ in jax.tree_util.tree_leaves_with_path(state)]
    return [tuple(str(part.key) for part in path if hasattr(part, "key")) for path in paths]


def _named(state: Any) -> dict[str, Any]:
    """The real-valued arrays, as nested dicts with text for keys. The rest stay constant."""
    leaves = zip(_names(state), jax.tree.leaves(state), strict=True)
    floats = {name: x for name, x in leaves if jnp.issubdtype(jnp.result_type(x), jnp.floating)}
    return unflatten_dict({name: jnp.asarray(x, jnp.float32) for name, x in floats.items()})


def _rebuilt(state: Any, named: dict[str, Any]) -> Any:
    """It has new variables, so that the user's module is never changed."""
    flat, leaves = flatten_dict(named), zip(_names(state), jax.tree.leaves(state), strict=True)
    return jax.tree.unflatten(jax.tree.structure(state), [flat.get(name, x) for name, x in leaves])


def _redrawn(keys: Any, key: Array) -> Any:
    old, structure = jax.tree.flatten(keys)
    new = [jax.random.split(jax.random.fold_in(key, at), x.shape) for at, x in enumerate(old)]
    return jax.tree.unflatten(structure, new)
