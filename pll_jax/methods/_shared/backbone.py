"""The feature extractor that a deep method may put in front of its dense layers."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import flax.core
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pll_jax._base.errors import InputError
from pll_jax.features.task import require_images
from pll_jax.networks.backbones import ConvNet, NormalizedMLP, ResNet
from pll_jax.networks.mlp import flatten
from pll_jax.networks.own import FromNNX, Pretrained, is_nnx, mode
from pll_jax.training.config import Config, setting
from pll_jax.training.optimizers import Optimizer, backbone_rate
from pll_jax.training.protocol import Context, PRNGKey, State
from pll_jax.training.user_objects import user_object

BuiltInBackbone = Literal["mlp", "bn_mlp", "conv", "resnet"]

# ResNet-18 and the augmentations that the papers use on CIFAR-10.
RESNET_RECIPE = {
    "backbone": "resnet",
    "epochs": 200,
    "precision": "mixed",
    "shift": 4,
    "flip": True,
    "cutout": 16,
    "distortions": 3,
}

# For one CPU core. With candidate sets, a narrow network gains more from time than a wide one.
CONV_RECIPE = {
    "backbone": "conv",
    "backbone_widths": (16, 32, 64, 64),
    "backbone_strides": (1, 2, 2, 1),
    "min_epochs": 48,
    "min_steps": 1500,
    "batch_size": 128,
    "learning_rate": 4e-3,
    "weight_decay": 0.1,
    "shift": 1,
    "flip": True,
    "cutout": 8,
    "averaging": 0.999,
}
CONV_HIDDEN = (128,)  # The dense layers after them, which each method names in its own way.

_WIDTHS = {
    "bn_mlp": (300, 301, 302, 303),
    "conv": (32, 64, 128),
    "resnet": (64, 64, 128, 128, 256, 256, 512, 512),
}
_DROPOUT_STREAM = 2**20  # Apart from the numbers that methods fold into the same key.


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkConfig(Config):
    """The options of every method that trains a network."""

    backbone: BuiltInBackbone | nn.Module = setting("mlp", opt_in=True)
    backbone_widths: tuple[int, ...] | None = setting(None, opt_in=True)
    backbone_strides: tuple[int, ...] | None = setting(None, opt_in=True)
    backbone_rate: float | None = setting(None, opt_in=True)
    optimizer: Optimizer = setting("adam", opt_in=True)
    shift: int = setting(0, least=0, opt_in=True)
    cutout: int = setting(0, least=0, opt_in=True)
    flip: bool = setting(False, opt_in=True)
    distortions: int = setting(0, least=0, opt_in=True)
    averaging: float = setting(0.0, below=1, opt_in=True)
    logit_adjustment: float = setting(0.0, opt_in=True)

    augments_itself: ClassVar[bool] = False
    takes_tokens: ClassVar[bool] = False  # Not if it mixes, disturbs or rebuilds its input.

    def __post_init__(self) -> None:
        super().__post_init__()
        if _reads(self.backbone) == "tokens":
            if not self.takes_tokens:
                raise InputError("This method cannot fine-tune a text encoder. cc or proden can.")
            object.__setattr__(self, "scaling", "none")

    @property
    def is_augmented(self) -> bool:
        return bool(self.shift or self.flip or self.cutout or self.distortions)


def init(key: PRNGKey, sample: Array, head: Callable[[Array], State], context: Context) -> State:
    """``"params"`` of the ``"backbone"`` and of the `head` that reads its flat features, and the
    backbone's other variables, such as batch norm's running means, as ``"statistics"``."""
    x = sample[:2]
    if (module := _module_of(context)) is None:
        return {"params": head(flatten(x)), "statistics": {}}
    try:
        if isinstance(module, Pretrained):
            variables = _given_variables(module, key, x)
        else:
            variables = dict(module.init(key, x, **mode(module, train=False)))
        features = module.bind(variables)(x, **mode(module, train=False))
    except Exception as error:  # A user's module may raise anything.
        raise InputError(f"The backbone fails on rows of shape {x.shape[1:]}: {error}") from error
    if not isinstance(features, Array) or features.shape[:1] != (len(x),):
        raise InputError("A backbone must return one array, with the rows on its first axis.")
    params = head(flatten(features)) | {"backbone": variables.pop("params", {})}
    return {"params": params, "statistics": variables}


def state_shapes(x: Any, context: Context) -> State:
    """What `init` would make for the backbone alone. It raises the same errors."""
    return jax.eval_shape(lambda x: init(jax.random.key(0), x, lambda _: {}, context), x)


def extract(params: State, state: State, x: Array, context: Context) -> Array:
    """Flat features under the running statistics."""
    if (module := _module_of(context)) is None:
        return flatten(x)
    own, statistics = params.get("backbone", {}), jax.lax.stop_gradient(state.get("statistics", {}))
    stored = {"params": {"backbone": own}, "statistics": statistics}
    if _shapes(stored) != _shapes(state_shapes(x, context)):
        raise InputError("This backbone has other weights than the one that was trained.")
    return flatten(module.bind({"params": own, **statistics})(x, **mode(module, train=False)))


def train(
    params: State, state: State, key: PRNGKey, x: Array, context: Context
) -> tuple[Array, State]:
    """Flat features under the batch's own statistics, and the state with new running ones."""
    if (module := _module_of(context)) is None:
        return flatten(x), state
    if backbone_rate(context.config) == 0:  # Its statistics are frozen too, and it has no dropout.
        return extract(jax.lax.stop_gradient(params), state, x, context), state

    def share_statistics(call: Any, args: Any, kwargs: Any, site: Any) -> Any:
        if isinstance(site.module, nn.BatchNorm | FromNNX):
            object.__setattr__(site.module, "axis_name", context.replica.axis_name)
        return call(*args, **kwargs)

    with nn.intercept_methods(share_statistics):
        features, updated = module.apply(
            {"params": params["backbone"], **state["statistics"]},
            x,
            **mode(module, train=True),
            rngs={"dropout": jax.random.fold_in(key, _DROPOUT_STREAM + context.replica.index)},
            mutable=list(state["statistics"]),
        )
    return flatten(features), state | {"statistics": dict(updated)}


def sized(network: Any, context: Context, **sizes: Any) -> Any:
    """A network whose fields are the `sizes`, or else the task's and config's of those names."""
    task = {"num_features": context.task.num_features, "num_classes": context.task.num_classes}
    known = vars(context.config) | task | sizes
    names = [field.name for field in dataclasses.fields(network) if field.name in known]
    return network(**{name: known[name] for name in names})


def _module_of(context: Context) -> nn.Module | None:
    config, task = context.config, context.task
    if config.is_augmented:
        require_images(task, "Augmentation (shift, flip, cutout, distortions)")
    if config.distortions and not task.pixels:
        raise InputError("distortions needs pixels: images that are uint8 or lie in [0, 1].")
    if _reads(config.backbone) == "pixels" and not task.pixels:
        raise InputError("An image encoder needs pixels: images that are uint8 or lie in [0, 1].")
    if (module := user_object(config.backbone)) is not None or config.backbone == "mlp":
        return FromNNX(module) if is_nnx(module) else module
    widths = config.backbone_widths or _WIDTHS[config.backbone]
    if config.backbone == "bn_mlp":
        return NormalizedMLP(widths)
    is_resnet = config.backbone == "resnet"
    # A ResNet halves the image wherever it widens.
    where_wider = (1, *(1 + (new > old) for old, new in itertools.pairwise(widths)))
    strides = config.backbone_strides or (where_wider if is_resnet else (2,) * len(widths))
    require_images(task, f"The {config.backbone} backbone")
    if len(strides) != len(widths):
        raise InputError(
            f"backbone_strides needs one stride for each of the widths {widths}, not {strides}."
        )
    return (ResNet if is_resnet else ConvNet)(widths, strides)


def _reads(backbone: Any) -> str | None:
    """``"pixels"`` or ``"tokens"``, if the backbone is a pretrained encoder."""
    return getattr(getattr(getattr(backbone, "value", None), "module", None), "reads", None)


def _given_variables(module: Pretrained, key: PRNGKey, x: Array) -> State:
    wanted = dict(_shapes(jax.eval_shape(lambda: module.init(key, x, train=False))))
    given = dict(_shapes(variables := flax.core.unfreeze(module.start)))
    for path in wanted | given:
        if (needed := wanted.get(path, "none")) != (found := given.get(path, "none")):
            name = jax.tree_util.keystr(path)
            raise InputError(f"the module has {needed} at {name}, and the given weights {found}.")
    return jax.tree.map(jnp.asarray, variables)


def _shapes(tree: State) -> list[Any]:
    return [(path, np.shape(leaf)) for path, leaf in jax.tree_util.tree_leaves_with_path(tree)]
