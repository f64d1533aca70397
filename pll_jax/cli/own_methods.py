"""``--module``: the user's own methods, for a command."""

import importlib
import runpy
import sys
from collections.abc import Iterable
from pathlib import Path

from absl import flags

from pll_jax._base.errors import InputError
from pll_jax._base.text import listed
from pll_jax.methods._shared.definition import MethodDefinition
from pll_jax.methods.registry import BUILT_IN, lookup, register
from pll_jax.studies.planning import by_name

_LOADED: dict[str, MethodDefinition] = {}  # From the running command's --module.


def register_methods_in(modules: Iterable[str]) -> None:
    """Runs each file or imports each module, and registers each `MethodDefinition` at its top."""
    _LOADED.clear()
    for module in modules:
        _register(module)


def _register(module: str) -> None:
    if (path := Path(module).expanduser()).is_file():
        sys.path.append(str(path.resolve().parent))  # It may import its neighbours.
        names = runpy.run_path(str(path), run_name=path.stem)
    elif not all(part.isidentifier() for part in module.split(".")):
        raise InputError(f"--module={module} does not exist.")
    else:
        sys.path.append("")  # Unlike python -m, the command pll-jax does not look here by itself.
        try:
            names = vars(importlib.import_module(module))
        except ModuleNotFoundError as error:
            if not module.startswith(error.name or ""):
                raise  # The module is there, and an import of its own has failed.
            raise InputError(f"--module={module} is neither a file nor a module.") from error
    found = {value: 0 for value in names.values() if isinstance(value, MethodDefinition)}
    if own := [method for method in found if method.name not in BUILT_IN]:
        for name, method in by_name(own).items():
            _LOADED[name] = lookup(method)
            register(_LOADED[name])


def stand_ins(*bases: str) -> dict[str, str]:
    """The user's methods that an experiment trains in the places of these built-in ones.

    That is the one of ``--method``, or else each base's only variant in ``--module``.
    """
    given = flags.FLAGS.flag_values_dict()
    offered = [lookup(given["method"])] if given.get("method") else list(_LOADED.values())
    if given.get("method") and len(bases) == 1 and not offered[0].base:
        return {bases[0]: offered[0].name}
    found = {base: [method.name for method in offered if method.base == base] for base in bases}
    for base, names in found.items():
        if names[1:]:
            raise InputError(
                f"--module has several variants of {base}: {listed(names)}. Name one in --method."
            )
    if offered and not any(found.values()):
        raise InputError(
            f"{listed(method.name for method in offered)} would not be trained: this command takes "
            f"{f'a variant of {listed(bases)}, or what --method names' if bases else 'no method'}."
        )
    return {base: names[0] for base, names in found.items() if names}


def stand_in(base: str) -> str:
    """The user's method in the place of this one, or else this one itself."""
    return stand_ins(base).get(base, base)
