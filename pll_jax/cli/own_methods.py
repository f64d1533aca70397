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


def stand_in(base: str) -> str:
    """The method that an experiment on `base` trains: that of ``--method``, or else the only one in
    ``--module`` that changes `base`, or else `base` itself."""
    if chosen := flags.FLAGS.flag_values_dict().get("method"):
        return lookup(chosen).name
    variants = [name for name, method in _LOADED.items() if method.base == base]
    if variants[1:]:
        raise InputError(
            f"--module has several variants of {base}: {listed(variants)}. Name one in --method."
        )
    if _LOADED and not any(method.base for method in _LOADED.values()):
        raise InputError(f"--module has no variant of {base}. Name its method in --method.")
    return variants[0] if variants else base
