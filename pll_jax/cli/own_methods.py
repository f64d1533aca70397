"""``--module``: the user's own methods, for a command."""

import importlib
import runpy
import sys
from pathlib import Path

from pll_jax._base.errors import InputError
from pll_jax.methods._shared.definition import MethodDefinition
from pll_jax.methods.registry import BUILT_IN, lookup, register
from pll_jax.studies.planning import by_name


def register_methods_in(module: str) -> None:
    """Runs a file or imports a module, and registers each `MethodDefinition` at its top."""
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
        for method in by_name(own).values():
            register(lookup(method))
