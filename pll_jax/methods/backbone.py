"""The feature extractor that a deep method may put in front of its dense layers."""

import dataclasses
from typing import Any, Literal

import flax.linen as nn
from jax import Array

from pll_jax.errors import InputError
from pll_jax.networks.backbones import ConvNet, NormalizedMLP
from pll_jax.networks.mlp import flatten
from pll_jax.training.config import Config, setting
from pll_jax.training.protocol import Context, PRNGKey, State, Task

_WIDTHS = {"bn_mlp": (300, 301, 302, 303), "conv": (32, 64, 128)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class BackboneConfig(Config):
    """The fields are described in docs/networks.md."""

    backbone: Literal["mlp", "bn_mlp", "conv"] = setting("mlp", opt_in=True)
    backbone_widths: tuple[int, ...] | None = setting(None, opt_in=True)
    backbone_strides: tuple[int, ...] | None = setting(None, opt_in=True)


@dataclasses.dataclass(frozen=True)
class Backbone:
    """Its weights lie under ``"backbone"`` in a method's parameters, and its running batch
    statistics under ``"statistics"`` in the state. Without a module it has neither."""

    module: nn.Module | None

    @classmethod
    def of(cls, config: BackboneConfig, task: Task) -> "Backbone":
        if config.backbone == "mlp":
            return cls(None)
        widths = config.backbone_widths or _WIDTHS[config.backbone]
        if config.backbone == "bn_mlp":
            return cls(NormalizedMLP(widths))
        strides = config.backbone_strides or (2,) * len(widths)
        if len(task.input_shape) not in (2, 3):
            raise InputError(
                "The conv backbone needs images, of shape [rows, height, width] or [rows, height, "
                f"width, channels], but each row has shape {task.input_shape}."
            )
        if len(strides) != len(widths):
            raise InputError(f"backbone_strides needs one stride for each of the widths {widths}.")
        return cls(ConvNet(widths, strides))

    def init(self, key: PRNGKey, sample: Array) -> tuple[Array, State, State]:
        """Flat features of one row, the entries for the parameters, and the statistics."""
        if self.module is None:
            return flatten(sample[:1]), {}, {}
        features, variables = self.module.init_with_output(key, sample[:1], train=False)
        return flatten(features), {"backbone": variables["params"]}, variables["batch_stats"]

    def apply(self, params: State, statistics: State, x: Array) -> Array:
        if self.module is None:
            return flatten(x)
        variables = {"params": params["backbone"], "batch_stats": statistics}
        return flatten(self.module.bind(variables)(x, train=False))

    def train(
        self, params: State, statistics: State, x: Array, context: Context
    ) -> tuple[Array, State]:
        """Flat features under the batch's own statistics, and the new running ones."""
        if self.module is None:
            return flatten(x), {}

        def share_statistics(call: Any, args: Any, kwargs: Any, site: Any) -> Any:
            if isinstance(site.module, nn.BatchNorm):
                object.__setattr__(site.module, "axis_name", context.replica.axis_name)
            return call(*args, **kwargs)

        variables = {"params": params["backbone"], "batch_stats": statistics}
        with nn.intercept_methods(share_statistics):
            features, updated = self.module.apply(variables, x, train=True, mutable=["batch_stats"])
        return flatten(features), updated["batch_stats"]
