"""A user's changes to the terms of CausalPLL's or MGPLL's objective."""

import dataclasses
import importlib
import math
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any

from jax import Array

from pll_jax._base.errors import InputError, require_choice
from pll_jax.methods._shared.definition import MethodDefinition
from pll_jax.training.config import BaseConfig, setting

Term = Callable[[Any], Array]

BASES = ("causalpll", "mgpll")


def change_terms(
    base: str,
    name: str,
    *,
    replace: Mapping[str, Term] | None = None,
    add: Mapping[str, Term] | None = None,
    drop: Collection[str] = (),
    settings: Mapping[str, float] | None = None,
) -> MethodDefinition:
    """A method that differs from CausalPLL or MGPLL in some terms of its objective alone.

    A term is a function of one argument, which has the step's values as attributes, and it returns
    a value for each row. The `objective` of each method lists them. Both have ``x``,
    ``candidates``, ``logits`` and ``config``.

    Args:
        base: ``"causalpll"`` or ``"mgpll"``.
        name: What tables and stored files call the new method.
        replace: New functions for terms of the base, by the names under which they are logged.
        add: Further terms. Each gets a setting ``NAME_weight``, which is 1 by default.
        drop: The terms to leave out.
        settings: Numbers that the terms read from ``config``, with their defaults.
    """
    require_choice("base", base, BASES)
    module = importlib.import_module(f"pll_jax.methods.{base}")
    replace, add, drop = replace or {}, add or {}, [drop] if isinstance(drop, str) else drop
    for term in (*replace, *drop):
        require_choice(f"term of {base}", term, module.TERMS)
    numbers = {f"{term}_weight": 1.0 for term in add} | dict(settings or {})
    if taken := (add.keys() & module.TERMS) | (numbers.keys() & vars(module.Config()).keys()):
        raise InputError(f"{base} has {min(taken)} already. Give yours another name.")
    fields: Any = [
        (key, float, setting(float(value), traced=True, least=-math.inf))
        for key, value in numbers.items()
    ]
    changes = {
        "changed_terms": {**replace, **add, **dict.fromkeys(drop)},
        "replaced_terms": tuple(replace),
        "__module__": __name__,
    }
    kind = dataclasses.make_dataclass(
        "Config", fields, bases=(module.Config,), namespace=changes, frozen=True, kw_only=True
    )

    def own(config: BaseConfig) -> BaseConfig:
        return kind(**vars(config))

    definition = module.DEFINITION
    variants = {
        at: (own(config), grid) for at, (config, grid) in (definition.variants or {}).items()
    }
    return dataclasses.replace(
        definition, name=name, base=base, config=own(definition.config), variants=variants
    )


def changed(terms: Mapping[str, Array], config: Any, **values: Any) -> dict[str, Array]:
    """The terms, with the changes that `change_terms` left in the config."""
    step, changes = (
        types.SimpleNamespace(config=config, **values),
        getattr(config, "changed_terms", {}),
    )
    for name in getattr(config, "replaced_terms", ()):
        require_choice("term under these settings", name, list(terms))
    own = {name: term(step) for name, term in changes.items() if term}
    return {name: term for name, term in terms.items() if name not in changes} | own
