"""The one table of methods, and their settings by name."""

import contextlib
import dataclasses
import functools
import importlib
from collections.abc import Mapping
from typing import Any

import jax

from pll_jax._base.errors import InputError, require_choice
from pll_jax.features.task import Task
from pll_jax.methods._shared.definition import Builder, MethodDefinition, MethodLike
from pll_jax.training.config import BaseConfig, Config, Grid, changed, static_part
from pll_jax.training.fingerprint import code_digest, traced_digest
from pll_jax.training.learner import Learner
from pll_jax.training.method import Method
from pll_jax.training.solver import Solver
from pll_jax.training.user_objects import UserObject

# Each is a file in this folder, which has a DEFINITION.
BUILT_IN = [
    "causalpll",
    "causalpll_plus",
    "mgpll",
    "proden",
    "valen",
    "cc",
    "balanced_cc",
    "rc",
    "lws",
    "cavl",
    "plcr",
    "pico",
    "pop",
    "idgp",
    "able",
    "dirk",
    "alim",
    "mixture_vae",
    "supervised",
    "plknn",
    "plsvm",
    "clpl",
    "paloc",
    "sure",
    "ipal",
    "plaggd",
    "logistic",
    "patch_kernel",
    "tandem",
    "auto",
]

Point = dict[str, Any]  # The settings that a grid varies.

_REGISTERED: dict[str, MethodDefinition] = {}
_LATEST_DIGESTS: dict[tuple[Builder | None, BaseConfig, Task], str] = {}


def register_method(
    name: str,
    build: Builder,
    *,
    config: BaseConfig | None = None,
    grid: Grid = (),
    revision: int = 1,
    **fields: Any,
) -> None:
    """Makes a `MethodDefinition` known by its name in this process. A later one replaces it."""
    config = Config() if config is None else config
    register(MethodDefinition(name, build, config=config, grid=grid, revision=revision, **fields))


def register(definition: MethodDefinition) -> None:
    _REGISTERED[definition.name] = lookup(definition)


def method_names() -> list[str]:
    return [*BUILT_IN, *_REGISTERED]


def lookup(method: MethodLike) -> MethodDefinition:
    if isinstance(method, MethodDefinition):
        if method.name in BUILT_IN:
            raise InputError(f"A method named {method.name!r} is registered already. Rename yours.")
        return method
    require_choice("method", method, method_names(), otherwise="a MethodDefinition")
    if method in _REGISTERED:
        return _REGISTERED[method]
    return importlib.import_module(f"pll_jax.methods.{method}").DEFINITION


def configure(
    method: MethodLike, settings: Mapping[str, Any] | None, *, pixels: bool = False
) -> BaseConfig:
    return changed(_defaults(method, settings or {}, pixels)[0], settings or {})


def grid_points(
    method: MethodLike, settings: Mapping[str, Any], *, pixels: bool, grid: Grid | None = None
) -> list[Point]:
    """The distinct points of a grid, by default the method's, less what `settings` fix."""
    grid = _defaults(method, settings, pixels)[1] if grid is None else grid
    if grid in ((), {}):
        return [{}]
    from sklearn.model_selection import ParameterGrid  # It takes a second to import.

    try:
        table = list(ParameterGrid(grid))
    except (TypeError, ValueError) as error:
        raise InputError(f"A grid must map settings to lists of values: {error}") from error
    config, points = configure(method, settings, pixels=pixels), {}
    fixed = {*settings, "scaling"} if pixels else settings
    for combination in table or [{}]:
        free = {name: value for name, value in combination.items() if name not in fixed}
        checked = changed(config, free)
        points[checked] = {name: getattr(checked, name) for name in free}
    return list(points.values())


def revision_of(method: MethodLike, config: BaseConfig, *, pixels: bool) -> int:
    """An ensemble's revision rises with that of each method that it tries."""
    entry = lookup(method)
    steps = entry.portfolio(config, pixels).all_steps if entry.portfolio else ()
    return entry.revision + sum(lookup(member).revision - 1 for member in dict(steps))


def build_method(method: MethodLike, config: BaseConfig, task: Task) -> Any:
    """Equal static settings give the same learner, so that its compiled programs are reused."""
    key = lookup(method).build, static_part(config), task
    return _build(*key, _LATEST_DIGESTS.get(key))


def program_digest(method: MethodLike, config: BaseConfig, task: Task) -> str | None:
    """Of what a user's method, backbone or optimiser computes now. None if all is built in.

    From then on, `build_method` gives a learner that computes just that.
    """
    entry, values = lookup(method), vars(config).values()
    if entry.name in BUILT_IN and not any(isinstance(value, UserObject) for value in values):
        return None
    key, found = (entry.build, static_part(config), task), _digest_now(entry, config, task)
    if _LATEST_DIGESTS.get(key, found) != found:
        jax.clear_caches()  # The user's own compiled functions may hold the old constants too.
        found = _digest_now(entry, config, task)
    _LATEST_DIGESTS[key] = found
    return found


def _digest_now(entry: MethodDefinition, config: Any, task: Task) -> str:
    """A solver is not traced: its `fit` is plain Python, which may take long and have effects."""
    with contextlib.suppress(Exception):  # A faulty method fails in its fit, with its traceback.
        learner = entry.build and entry.build(static_part(config), task)
        if isinstance(trained := getattr(learner, "student", learner), Method):
            return traced_digest(trained, config, task)
    return code_digest([entry.build, entry.portfolio, static_part(config)])


def _defaults(
    method: MethodLike, settings: Mapping[str, Any], pixels: bool
) -> tuple[BaseConfig, Grid]:
    entry = lookup(method)
    for (field, value), variant in (entry.variants or {}).items():
        if settings.get(field) == value:
            return variant
    if pixels and entry.on_images is not None:
        return changed(entry.config, entry.on_images), ()
    return entry.config, entry.grid


@functools.lru_cache(maxsize=64)
def _build(build: Builder, static: BaseConfig, task: Task, program: str | None) -> Learner:
    learner = build(static, task)
    if program and isinstance(learner, Method | Solver):
        # JAX knows a function by its identity, and a user's may be the same in every build.
        return dataclasses.replace(learner, logits=functools.partial(learner.logits))
    return learner
