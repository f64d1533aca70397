"""The errors that a user can cure, and small checks that raise them."""

import difflib
import logging
import shlex
from collections.abc import Collection, Sequence

_LONGEST_MESSAGE = 1500


class InputError(ValueError):
    """A file, an array or a setting cannot be used. The message names the cause and the cure."""

    def __str__(self) -> str:
        """A message that quotes a very long cell keeps its place and its cure."""
        text = super().__str__()
        return text if len(text) <= _LONGEST_MESSAGE else f"{text[:350]} … {text[-450:]}"


class DoubtError(InputError):
    """A file can be read in several ways. The `flags` give the likeliest, if there is one."""

    def __init__(self, problem: str, **flags: str) -> None:
        super().__init__(problem)
        self.flags = [f"--{name}={value}" for name, value in flags.items()]

    def __str__(self) -> str:
        return self.with_command("The likeliest flags are:", [])

    def with_command(self, opening: str, command: Sequence[str]) -> str:
        """The message, and then the `command` with the flags in the place of its own."""
        names = {flag.partition("=")[0] for flag in self.flags}
        kept = [word for word in command if word.partition("=")[0] not in names]
        ending = f"\n{opening} {shlex.join(kept + self.flags)}" if self.flags else ""
        return super().__str__() + ending


class BusyError(InputError):
    """Another process holds an output folder."""


class DamagedError(InputError):
    """A stored file is cut off or altered."""


class DivergenceError(ArithmeticError):
    """Training met a non-finite value. The message names the term."""


def describe_failure(error: Exception) -> str:
    """One line on why a method failed."""
    kind = "" if isinstance(error, InputError | DivergenceError) else f"{type(error).__name__}: "
    return kind + str(error).strip().partition("\n")[0]


def log_failure(what: str, error: Exception) -> str:
    """Returns `describe_failure`. The log gets the traceback too, unless the message says all."""
    traceback = None if isinstance(error, InputError | DivergenceError) else error
    log = logging.getLogger(__name__)
    log.warning("%s failed: %s", what, describe_failure(error), exc_info=traceback)
    return describe_failure(error)


def require_choice(what: str, value: object, choices: Collection[str], otherwise: str = "") -> None:
    """Raises an `InputError` that lists the choices, unless `value` is one of them."""
    if isinstance(value, str) and value in choices:
        return
    similar = difflib.get_close_matches(str(value).lower(), list(choices), n=1)
    hint = f" Did you mean {similar[0]!r}?" if similar else ""
    listing = ", ".join(choices) + (otherwise and f"; or pass {otherwise}")
    raise InputError(f"Unknown {what} {value!r}.{hint} Choose from: {listing}.")


def name_rows(rows: Sequence[int], limit: int = 5) -> str:
    """Lists row numbers for a message, such as ``rows 3, 8 (counted from 0)``."""
    listed = ", ".join(str(row) for row in rows[:limit])
    rest = f" and {len(rows) - limit} more" if len(rows) > limit else ""
    return f"{'row' if len(rows) == 1 else 'rows'} {listed}{rest} (counted from 0)"
