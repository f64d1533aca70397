"""The one table from a method's name to its settings and its functions."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from pll_jax.errors import InputError, require_choice
from pll_jax.methods import causalpll, mgpll, supervised
from pll_jax.training.config import Config, Grid, changed, static_part
from pll_jax.training.protocol import Method, Task

Builder = Callable[[Any, Task], Method]


@dataclasses.dataclass(frozen=True)
class Entry:
    build: Builder
    defaults: Config
    grid: Grid = ()
    uses_true_labels: bool = False
    # Other defaults, and another grid, for when a setting has a given value.
    variants: Mapping[tuple[str, str], "Entry"] = dataclasses.field(default_factory=dict)


_METHODS = {
    "causalpll": Entry(causalpll.build, causalpll.CausalPLLConfig()),
    "mgpll": Entry(
        mgpll.build,
        mgpll.MGPLLConfig(),
        grid=mgpll.STABLE_GRID,
        variants={
            ("objective", "paper"): Entry(mgpll.build, mgpll.PRINTED_DEFAULTS, mgpll.PRINTED_GRID)
        },
    ),
    "supervised": Entry(supervised.build, supervised.SupervisedConfig(), uses_true_labels=True),
}


def register_method(
    name: str, build: Builder, *, config: Config | None = None, grid: Grid = ()
) -> None:
    """Adds a method, which then works wherever a method's name is taken.

    Args:
        name: A name that is not yet in use.
        build: Makes a `Method` from the config and a `Task`. In the config that it gets, traced
            fields are None: the step reads them from ``context.hyper``.
        config: The default settings, a `Config` or an instance of a subclass.
        grid: The settings that cross-validation chooses among by default; see `cross_validate`.
    """
    if name in _METHODS:
        raise InputError(f"A method named {name!r} is registered already. Choose another name.")
    _METHODS[name] = Entry(build, config or Config(), grid)


def lookup(name: str, settings: Mapping[str, Any] | None = None) -> Entry:
    require_choice("method", name, list(_METHODS))
    for (field, value), variant in _METHODS[name].variants.items():
        if (settings or {}).get(field) == value:
            return variant
    return _METHODS[name]


def configure(name: str, settings: Mapping[str, Any] | None) -> Config:
    return changed(lookup(name, settings).defaults, settings or {})


def build_method(name: str, config: Config, task: Task) -> Method:
    """Equal static settings give the same object, so that its compiled programs are reused."""
    return _build(lookup(name).build, static_part(config), task)


@functools.lru_cache(maxsize=64)
def _build(build: Builder, static: Config, task: Task) -> Method:
    return build(static, task)
