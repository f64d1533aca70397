"""Atomic writes and checked reads."""

import json
import os
import tokenize
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import platformdirs

from pll_jax._base.errors import InputError

PathLike = str | os.PathLike[str]
PARTIAL_SUFFIX = ".pll-jax-partial"
FORMAT_VERSION = 2  # Of all that is stored. models/migrations.py reads the earlier ones.


def cache_dir() -> Path:
    """The folder for downloads and cached results: ``PLL_JAX_CACHE``, else the user's cache."""
    folder = os.environ.get("PLL_JAX_CACHE") or platformdirs.user_cache_dir("pll_jax")
    return Path(folder).expanduser()


@contextmanager
def atomic_write(path: Path, *, replace: bool = True) -> Iterator[BinaryIO]:
    """Opens a file that appears at `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not replace:
            path.touch(exist_ok=False)  # Of two writers at once, only one gets the name.
        partial.replace(path)
    except FileExistsError as error:
        raise InputError(
            f"{path} exists already. Delete it, or choose another file name."
        ) from error
    except OSError as error:
        if type(error) is not OSError and str(error.filename) != str(partial):
            raise  # It is about something else, such as a download.
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_new_text(path: Path, text: str) -> None:
    """Refuses to replace a file, unless it has that very text."""
    if not (path.is_file() and path.read_bytes() == text.encode()):
        with atomic_write(path, replace=False) as file:
            file.write(text.encode())


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_json(path: Path, *, kind: type = dict) -> Any:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}. Restore it or move it away.") from error
    if not isinstance(content, kind):
        noun = "object" if kind is dict else "list"
        raise InputError(f"{path} is damaged: it holds no JSON {noun}. Restore it or move it away.")
    return content


def write_array(path: Path, array: np.ndarray) -> None:
    with atomic_write(path) as file:
        np.save(file, array, allow_pickle=False)


def read_array(path: Path, *, mapped: bool = False) -> np.ndarray:
    try:
        if mapped:
            return np.lib.format.open_memmap(path, mode="r")
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist.") from error
    except (ValueError, EOFError, SyntaxError, tokenize.TokenError) as error:
        raise InputError(
            f"{path} is not a whole .npy file of numbers ({error}). Write it with numpy.save."
        ) from error


def require_format(path: Path, found: object, supported: int) -> None:
    """Refuses a stored file whose format version this release cannot read."""
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{path} has no format version: it is damaged or not from pll-jax.")
    if found > supported:
        raise InputError(
            f"{path} has format version {found}, and this pll-jax reads up to {supported}. "
            "Upgrade pll-jax."
        )
