"""Method settings: frozen dataclasses that check their own fields."""

import collections
import copy
import dataclasses
import functools
import math
import numbers
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import jax

from pll_jax._base.errors import InputError, require_choice
from pll_jax.features.scaling import Scaling
from pll_jax.training.user_objects import KINDS, described

# The values to try for each setting, in every combination; or a list of such tables.
Grid = Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Sequence[Any]]]


def setting(
    default: Any,
    *,
    traced: bool = False,
    least: float | None = None,
    below: float = math.inf,
    opt_in: bool = False,
    off: Any = dataclasses.MISSING,
) -> Any:
    """A config field. Numbers lie in ``[least, below)``; by default floats from 0, ints from 1.

    A `traced` field reaches the step as an array, so runs that differ in it share one compiled
    program. An `opt_in` field has no effect at its default, and then is no part of a run's
    identity: runs from before it was added still resume. `off` names that value where it is not the
    default.
    """
    metadata = {"traced": traced, "least": least, "below": below, "off": default if opt_in else off}
    return dataclasses.field(default=default, metadata=metadata)


def _flatten(config: Any) -> tuple[Any, Any]:
    traced = traced_part(config)
    return traced, blanked(config, *traced._fields)


def _unflatten(static: Any, traced: Any) -> Any:
    config = copy.copy(static)  # It skips the checks, since JAX may pass anything as a leaf.
    for name, value in zip(traced_part(static)._fields, traced, strict=True):
        object.__setattr__(config, name, value)
    return config


@dataclasses.dataclass(frozen=True, kw_only=True)
class BaseConfig:
    """The settings that every method has. The config of a `Solver` extends it.

    A config is a pytree whose leaves are its traced settings.

    Attributes:
        scaling: How real-valued features are scaled. Pixels always lie in [0, 1].
    """

    scaling: Scaling = "standard"

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, _flatten, _unflatten)

    def __post_init__(self) -> None:
        hints = typing.get_type_hints(type(self))
        for field in dataclasses.fields(self):
            value = _checked(field, getattr(self, field.name), hints[field.name])
            object.__setattr__(self, field.name, value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(BaseConfig):
    """The settings of the training loop. The config of a `Method` extends it.

    Attributes:
        epochs: Passes over the data. None means `min_epochs`, or more if `min_steps` asks for it.
        min_epochs: The default length of training on large data.
        min_steps: The default length of training on small data, whose epochs are short.
        batch_size: Rows in one update, over all devices together.
        precision: ``"mixed"`` trains Flax's dense layers and convolutions in bfloat16.
    """

    epochs: int | None = None
    min_epochs: int = 30
    min_steps: int = 1
    batch_size: int = 256
    precision: Literal["float32", "mixed"] = setting("float32", opt_in=True)


def regularisation_grid(names: Sequence[str], *strengths: Sequence[float]) -> Grid:
    """The search that methods share: two scalings, with each set of values for `names`."""
    return [
        {"scaling": ("quantile", "root"), **{n: (v,) for n, v in zip(names, values, strict=True)}}
        for values in strengths
    ]


def changed(config: BaseConfig, changes: Mapping[str, Any]) -> BaseConfig:
    for name in changes:
        require_choice("setting", name, [field.name for field in dataclasses.fields(config)])
    return dataclasses.replace(config, **changes)


def identifying(config: BaseConfig) -> dict[str, Any]:
    """The settings that tell one run from another."""
    values, off = dataclasses.asdict(config), switched_off(config)
    return {name: value for name, value in values.items() if name not in off or value != off[name]}


def switched_off(config: BaseConfig) -> dict[str, Any]:
    """The value at which each later setting has no effect, which holds where a record lacks it."""
    values = {
        f.name: f.metadata.get("off", dataclasses.MISSING) for f in dataclasses.fields(config)
    }
    return {name: value for name, value in values.items() if value is not dataclasses.MISSING}


def traced_part(config: BaseConfig) -> Any:
    """The traced fields, as a named tuple."""
    names = tuple(f.name for f in dataclasses.fields(config) if f.metadata.get("traced"))
    return _hyper_type(names)(*(getattr(config, name) for name in names))


def static_part(config: BaseConfig) -> BaseConfig:
    """What shapes the compiled program: a copy with None for traced fields and the scaling."""
    return blanked(config, *traced_part(config)._fields, "scaling")


def blanked(config: BaseConfig, *names: str) -> BaseConfig:
    duplicate = copy.copy(config)
    for name in names:
        object.__setattr__(duplicate, name, None)
    return duplicate


@functools.cache
def _hyper_type(names: tuple[str, ...]) -> Any:
    return collections.namedtuple("Hyper", names)


def _checked(field: dataclasses.Field[Any], value: Any, hint: Any) -> Any:
    """Returns `value` as the type that `hint` names, or says why it is not one."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union) and arguments[1:] == (types.NoneType,):
        return None if value is None else _checked(field, value, arguments[0])
    if origin is typing.Union and arguments[-1] in KINDS:  # A built-in one's name, or an object.
        (prefix, noun), value = KINDS[arguments[-1]], described(value)
        if not (isinstance(value, str) and value.startswith(prefix)):
            require_choice(field.name, value, typing.get_args(arguments[0]), otherwise=noun)
    elif origin is typing.Union and arguments[1:] == (float,):  # A word, or a number.
        return _checked(field, value, arguments[0] if isinstance(value, str) else float)
    elif origin is Literal:
        value = "none" if value is None else value  # The word, as a command line gives it.
        require_choice(field.name, value, arguments)
    elif origin is tuple:
        items = value if isinstance(value, tuple | list) else [value]
        return tuple(_checked(field, item, arguments[0]) for item in items)
    elif hint is bool and not isinstance(value, bool):
        raise InputError(f"{field.name} must be true or false, not {value!r}.")
    elif hint in (int, float) and not isinstance(value, jax.core.Tracer):
        return _checked_number(field, value, hint)
    return value


def _checked_number(field: dataclasses.Field[Any], value: Any, kind: type) -> Any:
    least, below = field.metadata.get("least"), field.metadata.get("below", math.inf)
    if least is None:
        least = 1 if kind is int else 0
    is_number = isinstance(value, numbers.Integral if kind is int else numbers.Real)
    if isinstance(value, bool) or not is_number or not least <= value < below:
        noun = "a whole number" if kind is int else "a finite number"
        limit = f" and below {below}" if below < math.inf else ""
        raise InputError(f"{field.name} must be {noun} of at least {least}{limit}, not {value!r}.")
    return kind(value)
