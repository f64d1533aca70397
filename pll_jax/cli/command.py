"""Runs a command so that a user's mistake is one message and exit status 2."""

import logging
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from absl import app, flags
from absl import logging as absl_logging

from pll_jax.errors import DivergenceError, InputError


def run(main: Callable[[], None]) -> None:
    def guarded(_: Sequence[str]) -> None:
        _show_own_log_only()
        try:
            main()
        except (InputError, DivergenceError, OSError) as error:
            _fail(str(error))
        except KeyboardInterrupt:
            _fail("Interrupted. The same command goes on from the last checkpoint.", status=130)

    app.run(guarded, flags_parser=_parse)


def _parse(argv: list[str]) -> list[str]:
    try:
        remaining = flags.FLAGS(argv)
    except flags.Error as error:
        _fail(f"{error}. See --help.")
    if len(remaining) > 1:
        _fail(f"Unexpected argument {remaining[1]!r}. Flags are written as --name=value.")
    return list(remaining)


def _show_own_log_only() -> None:
    if not flags.FLAGS["verbosity"].present:
        logging.getLogger().setLevel(logging.ERROR)
        absl_logging.set_verbosity(absl_logging.ERROR)
    log = logging.getLogger("pll_jax")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False


def _fail(message: str, status: int = 2) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
