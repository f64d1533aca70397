"""Output folders. Each belongs to one run, whose settings are recorded in it."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import jax

from pll_jax._base import __version__
from pll_jax._base.errors import BusyError, InputError
from pll_jax._base.files import PARTIAL_SUFFIX, PathLike, read_json, require_format, write_json
from pll_jax._base.identity import Identity, differences, digest
from pll_jax.training import hosts
from pll_jax.training.parallel import separate_devices

FORMAT_VERSION = 1
SETTINGS_FILE = "run.json"
METRICS_FILE = "metrics.json"  # It is written last, so it marks a run as finished.
CHECKPOINT_DIR = "checkpoint"

# A folder that has no settings file may hold a log or notes, but nothing that a run could replace.
_RESULT_PATTERNS = (
    "*.json",
    "*.npy",
    "*.npz",
    "*.csv",
    "*.png",
    "*.tex",
    "report.*",
    "comparison.*",
    "criteria.*",
    "leaderboard.md",
    "causalpll_*.md",
    "mgpll_*.md",
    "accuracy.md",
    "significance.md",
    "ranks.md",
    "cells",
    "figures",
    "methods",
    "models",
    "unfinished",
    CHECKPOINT_DIR,
)
_DIFFERENCES_SHOWN = 4


@contextmanager
def claim(output_dir: PathLike | None, identity: Identity, *, wait: bool = False) -> Iterator[Any]:
    """Holds a folder, which must be free or belong to this very run. None gives no folder."""
    if output_dir is None:
        yield None
        return
    if hosts.are_several():
        hosts.require_same("data or settings", digest(identity))
    with hosts.leaders_folder(
        Path(output_dir).expanduser(), lambda local: _held(local, identity, wait)
    ) as folder:
        yield folder


@contextmanager
def _held(folder: Path, identity: Identity, wait: bool) -> Iterator[Path]:
    _require_free_or_same(folder, identity)
    lock = filelock.FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=wait)
    except filelock.Timeout as error:
        raise BusyError(
            f"Another process is writing to {folder}. Wait for it, or choose another output folder."
        ) from error
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error}. Choose another folder.") from error
    is_new = not (folder / SETTINGS_FILE).exists()
    try:
        _require_free_or_same(folder, identity)  # Another process may have come first.
        for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        if is_new:
            write_json(folder / SETTINGS_FILE, {"format_version": FORMAT_VERSION, **identity})
        yield folder
    except BaseException:
        if {file.name for file in folder.iterdir()} <= {SETTINGS_FILE, ".lock"} and is_new:
            (folder / SETTINGS_FILE).unlink(missing_ok=True)  # With nothing in it, it is free.
        raise
    finally:
        lock.release()


def require_identity(folder: Path, identity: Identity, *, cure: str) -> None:
    """Raises an error that names the differences, unless the folder's run has these settings."""
    stored = read_json(folder / SETTINGS_FILE)
    require_format(folder / SETTINGS_FILE, stored.pop("format_version", None), FORMAT_VERSION)
    if stored == {"experiment": "study"} != identity:
        raise InputError(f"{folder} holds a study with a sweep. {cure}")
    if found := differences(stored, identity):
        shown = "; ".join(found[:_DIFFERENCES_SHOWN])
        raise InputError(f"{folder} holds a run with other settings: {shown}. {cure}")


def environment(devices: int | None) -> dict[str, Any]:
    """The versions and the hardware, for the record."""
    libraries = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
    return {
        "versions": {
            "pll_jax": __version__,
            "python": platform.python_version(),
            **{name: metadata.version(name) for name in libraries},
        },
        "device": {
            "platform": jax.default_backend(),
            "kind": jax.local_devices()[0].device_kind,
            "count": separate_devices(devices),
            "hosts": jax.process_count(),
            "cpu_cores": os.cpu_count(),
        },
    }


def _require_free_or_same(folder: Path, identity: Identity) -> None:
    if not (folder / SETTINGS_FILE).is_file():
        if found := [file.name for pattern in _RESULT_PATTERNS for file in folder.glob(pattern)]:
            raise InputError(
                f"{folder} holds files of something other than a pll-jax run, such as {found[0]}. "
                "Choose another output folder."
            )
        return
    require_identity(folder, identity, cure="Choose another output folder.")
