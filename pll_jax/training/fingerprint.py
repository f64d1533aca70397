"""Digests of what a user's code computes, by which a run knows that the code has changed."""

import dataclasses
import dis
import functools
import inspect
import re
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, export

from pll_jax._base.identity import digest
from pll_jax.features.task import Task
from pll_jax.training.config import Config, blanked
from pll_jax.training.protocol import Batch, Context, DataSummary, TrainingFunctions
from pll_jax.training.user_objects import UserObject

# A location ends a line, or follows an argument and reaches to the next one or to the body.
_SOURCE_LOCATIONS = re.compile(r'^#loc.*\n| loc\((".*?"|[^"%{\n])*', re.MULTILINE)
_LOOKUPS = ("LOAD_ATTR", "LOAD_METHOD")
_WRITING_METHODS = ("append", "extend", "add", "update", "setdefault")


def traced_digest(method: TrainingFunctions, config: Config, task: Task) -> str:
    """Of the StableHLO of one step in each phase, on one CPU. That text has all constants in it."""

    def train(seed: Array, x: Array, candidates: Array, context: Context) -> Any:
        key, ids = jax.random.key(seed), jnp.arange(len(x))
        state = method.init(key, DataSummary.of(x, candidates))
        rows = method.init_rows(candidates) if method.init_rows else {}
        results = [method.step(key, state, Batch.of(ids, x, candidates, rows), context)]
        if method.next_phase:
            state, rows = method.next_phase(state, rows, x, candidates[:, 0])
            context = dataclasses.replace(context, phase=1)
            results += [method.step(key, state, Batch.of(ids, x, candidates, rows), context)]
        return results, method.logits(state, x)

    traced = jax.tree.map(np.float32, blanked(config, "scaling"))
    exported = export.export(jax.jit(train), platforms=["cpu"])(
        np.uint32(0),
        jax.ShapeDtypeStruct((config.batch_size, *task.input_shape), np.float32),
        jax.ShapeDtypeStruct((config.batch_size, task.num_classes), bool),
        Context(config=traced, task=task, total_steps=1000, step=np.int32(0)),
    )
    return digest(_SOURCE_LOCATIONS.sub("", exported.mlir_module()), method.first_phase)


def code_digest(root: Any) -> str:
    """Of the bytecode that `root` reaches, and of the constants and variables that this reads."""
    seen: dict[int, tuple[Any, str]] = {}  # It keeps each value alive, so that no id is reused.

    def visit(value: Any) -> str:
        if id(value) not in seen:
            seen[id(value)] = value, "cycle"
            parts = _parts(value)
            text = _leaf_text(value) if parts is None else digest(*map(visit, parts))
            seen[id(value)] = value, text
        return seen[id(value)][1]

    return visit(root)


def _leaf_text(value: Any) -> str:
    if isinstance(value, np.ndarray | Array) and getattr(value.dtype, "kind", "O") in "biuf":
        return digest(np.asarray(value))
    return re.sub(r" at 0x\w+| from '.*'", "", repr(value))


def _parts(value: Any) -> Iterable[Any] | None:
    """What a value is made of, or None if its text has to stand for it."""
    match value:
        case UserObject():
            return [value.value]
        case tuple() | list():
            return value
        case dict():
            return value.items()
        case set() | frozenset():
            return sorted(value, key=_leaf_text)
        case types.CodeType():
            return value.co_code, value.co_names, value.co_consts
        case types.FunctionType():
            return value.__code__, value.__defaults__, value.__kwdefaults__, _variables(value)
        case types.MethodType():
            return value.__func__, value.__self__
        case functools.partial():
            return value.func, value.args, value.keywords
        case property():
            return [value.fget]
        case type():
            members = [one for name, one in vars(value).items() if callable(one) or name[0] != "_"]
            return [value.__bases__, *members] if _is_users(value.__module__) else None
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, f.name, None) for f in dataclasses.fields(value))]
    if _is_users(type(value).__module__):
        return type(value), getattr(value, "__dict__", None)
    return [value.__wrapped__] if hasattr(value, "__wrapped__") else None  # As under `jax.jit`.


def _variables(function: types.FunctionType) -> dict[str, Any]:
    """What a function reads from outside itself, less the logs and counters that it writes to."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    scopes = {"LOAD_DEREF": {name: c.cell_contents for name, c in cells if c != types.CellType()}}
    if _is_users(function.__globals__.get("__name__")):
        scopes["LOAD_GLOBAL"] = function.__globals__
    steps, found = list(_instructions(function.__code__)), {}
    written = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for at, step in enumerate(steps):
        if step.opname in scopes and step.argval in scopes[step.opname]:
            name, value, after = step.argval, scopes[step.opname][step.argval], steps[at + 1 :]
            while after[0].opname in _LOOKUPS and _is_users_module(value):
                name, value = f"{name}.{after[0].argval}", getattr(value, after.pop(0).argval, None)
            if not (isinstance(value, list | dict | set) and _is_write(after)):
                found[name] = value
    return {name: value for name, value in found.items() if name not in written}


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _instructions(inner)


def _is_write(after: list[dis.Instruction]) -> bool:
    """Whether the steps after the load of x are ``x.append``, ``x[k] = ...`` or ``x[k] += ...``."""
    if after[0].opname in _LOOKUPS:
        return after[0].argval in _WRITING_METHODS
    return after[0].opname.startswith("LOAD") and after[1].opname in ("STORE_SUBSCR", "COPY")


def _is_users_module(value: Any) -> bool:
    return inspect.ismodule(value) and _is_users(value.__name__)


def _is_users(module: Any) -> bool:
    package, file = str(module).partition(".")[0], getattr(sys.modules.get(module), "__file__", "")
    return package not in sys.stdlib_module_names | {"pll_jax"} and "-packages" not in str(file)
