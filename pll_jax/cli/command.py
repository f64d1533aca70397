"""Runs a command so that a user's mistake is one message and exit status 2."""

import gc
import io
import logging
import os
import sys
import textwrap
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from absl import app, flags, logging as absl_logging

from pll_jax._base.errors import DivergenceError, DoubtError, InputError
from pll_jax._base.interrupts import kept_interrupts
from pll_jax.cli.flags import GROUPS

_CLOSED_PIPE = 141


def run(main: Callable[[], None]) -> None:
    """For a script with absl's flags."""

    def guarded(_: Sequence[str]) -> None:
        if not flags.FLAGS["verbosity"].present:
            logging.getLogger().setLevel(logging.ERROR)
            absl_logging.set_verbosity(absl_logging.ERROR)
        interrupted = "Interrupted. The same command goes on from the last checkpoint."
        with reporting(sys.orig_argv, interrupted=interrupted):
            main()

    app.run(guarded, flags_parser=_parse)


@contextmanager
def reporting(command: Sequence[str], *, interrupted: str) -> Iterator[None]:
    """Shows the package's log on standard error, and ends the process if the user erred."""
    log, handler = logging.getLogger("pll_jax"), logging.StreamHandler()
    level, propagate = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with kept_interrupts(), _rare_collections():
            yield
        sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_CLOSED_PIPE)
    except DoubtError as doubt:
        _fail(doubt.with_command("The likeliest command is:\n ", command))
    except (InputError, DivergenceError, OSError) as error:
        _fail(str(error))
    except KeyboardInterrupt:
        _fail(interrupted, status=130)
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


@contextmanager
def leaving_at_once() -> Iterator[None]:
    """A host that stops early skips JAX's farewell, in which it would wait for the others."""
    try:
        yield
    except BaseException as stop:
        status = stop.code if isinstance(stop, SystemExit) else 1
        jax = sys.modules.get("jax")
        if not (status and jax and jax.distributed.is_initialized()):
            raise
        if not isinstance(stop, SystemExit):
            traceback.print_exc()
        sys.stderr.flush()
        os._exit(status if isinstance(status, int) else 1)


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Importing and tracing make many lasting objects, which Python would search many times."""
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _help() -> str:
    """absl's own lists the flags by the alphabet."""
    defined = {flag.name: flag for flag in flags.FLAGS.get_key_flags_for_module(sys.argv[0])}
    own = [name for name in defined if not any(name in group for group in GROUPS.values())]
    first, *others = GROUPS.items()
    lines = [(sys.modules["__main__"].__doc__ or "").strip()]
    for title, group in (first, ("This script", own), *others):
        shown = [defined[name] for name in group if name in defined]
        lines += [f"\n{title}:"] * bool(shown)
        for flag in shown:
            purpose = flag.help.partition(";\n")[0]  # absl adds a line to a repeated flag's.
            default = f" (default {flag.default_as_str})" if flag.default else ""
            text = f"  --{flag.name:<21}{purpose}{default}"
            lines.append(textwrap.fill(text, 100, subsequent_indent=" " * 25))
    return "\n".join(lines)


def _parse(argv: list[str]) -> list[str]:
    if {"--help", "-h"} & {*argv}:
        print(_help())
        sys.exit()
    try:
        remaining = flags.FLAGS(argv)
    except flags.Error as error:
        _fail(f"{error}. See --help.")
    if len(remaining) > 1:
        _fail(f"Unexpected argument {remaining[1]!r}. Flags are written as --name=value.")
    return list(remaining)


def _fail(message: str, status: int = 2) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
