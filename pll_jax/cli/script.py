"""The start of an experiment's script: its flags, and JAX set up as they ask."""

import sys
from collections.abc import Callable
from typing import Any

from absl import flags

from pll_jax._base.versions import require_compatible_flax
from pll_jax.cli import command
from pll_jax.cli.flags import FLAGS, LAYOUT, REPEATED

HOSTS = ("coordinator", "num_processes", "process_id")

_COMMON = (
    "data_dir",
    "output_dir",
    "seed",
    "seeds",
    "epochs",
    "backbone",
    "set",
    "sweep",
    "devices",
    "module",
)
_GENERATORS = ("candidates", "generator", "tau", "q", "p", "r", "epsilon", "partners")
_DEFINE: dict[Any, Callable[..., Any]] = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
    list: flags.DEFINE_list,
    REPEATED: flags.DEFINE_multi_string,
}


def define_flags(*names: str, **defaults: Any) -> None:
    """Defines the flags that all scripts have, and those of the library's others that are named.

    A default for ``dataset`` also brings the flags for files, candidate sets and several hosts.
    """
    if "dataset" in defaults:
        names, defaults = (*names, *LAYOUT, *_GENERATORS, *HOSTS), {"encoder": "none"} | defaults
    for name in dict.fromkeys([*_COMMON, *names, *defaults]):
        kind, text, default = FLAGS[name]
        choices = [kind] if isinstance(kind, tuple) else []
        define: Any = flags.DEFINE_enum if choices else _DEFINE[kind]
        # As the running script's own flags, --help lists them.
        define(name, defaults.get(name, default), *choices, text, module_name=sys.argv[0])


def run_script(main: Callable[[], None]) -> None:
    """Parses the flags, sets up JAX and calls `main`. A mistake is one message and status 2."""

    def started() -> None:
        require_compatible_flax()
        from pll_jax.cli import own_methods, runtime

        given = flags.FLAGS.flag_values_dict()
        runtime.join_hosts(*map(given.get, HOSTS))
        runtime.start()
        own_methods.register_methods_in(given.get("module", ()))
        main()

    with command.leaving_at_once():
        command.run(started)
