"""Output folders. Each belongs to one run, whose settings are recorded in it."""

import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import jax

from pll_jax._base import __version__
from pll_jax._base.errors import BusyError, InputError
from pll_jax._base.files import (
    FORMAT_VERSION,
    PARTIAL_SUFFIX,
    PathLike,
    read_json,
    require_format,
    write_json,
)
from pll_jax._base.identity import Identity, differences, digest, file_digest
from pll_jax._base.text import listed
from pll_jax.fitting.options import Options
from pll_jax.methods.registry import lookup
from pll_jax.models import migrations
from pll_jax.training import hosts
from pll_jax.training.parallel import separate_devices

SETTINGS_FILE = "run.json"
METRICS_FILE = "metrics.json"  # It is written last, so it marks a run as finished.
CHECKPOINT_DIR = "checkpoint"
STUDY = {"experiment": "study"}  # In the identity of a folder of cells.

_LOCK_FILE = ".lock"
_DATA_KEYS = {"data", "data_digest", "columns", "candidates.mask"}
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
def claim(
    output_dir: PathLike | None,
    identity: Identity,
    *,
    files: Sequence[Path] = (),
    wait: bool = False,
) -> Iterator[Any]:
    """Holds a folder, which must be free or belong to this very run. None gives no folder.

    `files` are those that the data was read from, so that a refusal can say which has changed.
    """
    if output_dir is None:
        yield None
        return
    if hosts.are_several():
        hosts.require_same("data or settings", digest(identity))
    with hosts.leaders_folder(
        Path(output_dir).expanduser(), lambda local: _held(local, identity, files, wait)
    ) as folder:
        yield folder


@contextmanager
def _held(folder: Path, identity: Identity, files: Sequence[Path], wait: bool) -> Iterator[Path]:
    """The lock comes before any look at the folder, which another process may be filling."""
    lock, settings = filelock.FileLock(folder / _LOCK_FILE), folder / SETTINGS_FILE
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=wait)
    except filelock.Timeout as error:
        raise BusyError(
            f"Another process is writing to {folder}. Wait for it, or choose another output folder."
        ) from error
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error}. Choose another folder.") from error
    is_new = not settings.is_file()
    if is_new and (found := [f.name for name in _RESULT_PATTERNS for f in folder.glob(name)]):
        lock.release()
        (folder / _LOCK_FILE).unlink(missing_ok=True)
        raise InputError(
            f"{folder} holds files of something other than a pll-jax run, such as {found[0]}. "
            "Choose another output folder."
        )
    try:
        if is_new:
            record = {"format_version": FORMAT_VERSION, **identity, "files": _digests(files)}
            write_json(settings, record)
        else:
            require_identity(folder, identity, files, cure="Choose another output folder.")
            migrations.folder(folder, identity)
        for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        yield folder
    except BaseException:
        if {file.name for file in folder.iterdir()} <= {SETTINGS_FILE, _LOCK_FILE} and is_new:
            settings.unlink(missing_ok=True)  # With nothing in it, it is free.
        raise
    finally:
        lock.release()


def as_begun(options: Options, output_dir: PathLike | None) -> Options:
    """With the earlier defaults, if an earlier release began the run in that folder."""
    name = lookup(options.method).name
    earlier = migrations.settings(Path(output_dir).expanduser(), name) if output_dir else {}
    return options.with_settings({**earlier, **(options.settings or {})}) if earlier else options


def stored_identity(folder: Path, wanted: Identity | None = None) -> Identity:
    record = read_json(folder / SETTINGS_FILE)
    require_format(folder / SETTINGS_FILE, record.get("format_version"), FORMAT_VERSION)
    return migrations.identity(record, wanted or {})


def require_identity(folder: Path, identity: Identity, files: Sequence[Path], *, cure: str) -> None:
    """Raises an error that names the differences, unless the folder holds this run.

    A study may join another study or a cell, if they agree in all that both have fixed.
    """
    stored = stored_identity(folder, identity)
    if "experiment" in identity:
        if not {"experiment", "data_digest"} & stored.keys():
            raise InputError(f"{folder} holds a fit, and no study. {cure}")
        shared = identity.keys() & stored.keys() - {"experiment"}
        stored, identity = ({name: one[name] for name in shared} for one in (stored, identity))
    elif "experiment" in stored:
        raise InputError(f"{folder} holds a study of several cells. {cure}")
    found = differences(stored, identity)
    causes = [f"{name} is {found[name]}" for name in found if name not in {*_DATA_KEYS, "program"}]
    if found.keys() & _DATA_KEYS and not any(name.startswith("candidates.g") for name in found):
        before = read_json(folder / SETTINGS_FILE).get("files", {})
        raise InputError(f"{folder} holds a run on other data: {_change(before, files)}. {cure}")
    if found:
        shown = "; ".join(causes[:_DIFFERENCES_SHOWN]) or "your code computes something else now"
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


def _digests(files: Sequence[Path]) -> dict[str, str]:
    return {file.name: file_digest(file) for file in files}


def _change(before: dict[str, str], files: Sequence[Path]) -> str:
    now = _digests(files)
    if before and now and before.keys() != now.keys():
        return f"it read {listed(before)}, and not {listed(now)}"
    if changed := [name for name in now if before.get(name, now[name]) != now[name]]:
        return f"{listed(changed)} changed after it was run"
    if now:
        return f"{listed(now)} gave other rows then, by other flags for reading or other photos"
    return "its features, labels or names of classes are not these"
