"""Finds finished cells by their identity, in whichever folder they were computed."""

import contextlib
import shutil
from collections.abc import Iterable
from pathlib import Path

from pll_jax._base.errors import InputError
from pll_jax._base.files import atomic_write, read_json
from pll_jax._base.identity import Identity, digest
from pll_jax.fitting.folders import METRICS_FILE, SETTINGS_FILE

_HOMES = (".", "seed-*", "methods/*", "methods/*/seed-*", "cells/*")
_OWN_FILES = (
    "*.npy",
    "*.npz",
    "*.png",
    "history.csv",
    "epochs.csv",
    "latent_tsne.*",
    "models/*.npz",
)


def stored_identity(folder: Path) -> Identity:
    """Empty for a folder without a readable one. Whoever claims that folder names the damage."""
    with contextlib.suppress(InputError, OSError):
        return {k: v for k, v in read_json(folder / SETTINGS_FILE).items() if k != "format_version"}
    return {}


def finished_cells(folders: Iterable[Path]) -> dict[str, Path]:
    """By the digest of their identity."""
    marks = (m for folder in folders for at in _HOMES for m in folder.glob(f"{at}/{METRICS_FILE}"))
    identities = {mark.parent: stored_identity(mark.parent) for mark in marks}
    return {
        digest({"revision": 1} | identity): home
        for home, identity in identities.items()
        if {"seed", "method"} <= identity.keys()
    }


def copy_cell(source: Path, home: Path) -> None:
    """The metrics come last, so the copy counts as finished only once it is whole."""
    files = [path for pattern in _OWN_FILES for path in source.glob(pattern)]
    for path in (*files, source / METRICS_FILE):
        with path.open("rb") as original, atomic_write(home / path.relative_to(source)) as copy:
            shutil.copyfileobj(original, copy)


def with_stored_seeds(identity: Identity, folder: Path) -> Identity:
    """A folder may gain seeds. It stays known by those that it began with."""

    def seeds_in(one: Identity) -> list[int]:
        return one.get("seeds") or [one.get("seed")]

    stored = stored_identity(folder)
    if not stored or not set(seeds_in(stored)) <= set(seeds_in(identity)):
        return identity
    first = {name: stored[name] for name in ("seed", "seeds") if name in stored}
    return {k: v for k, v in identity.items() if k not in ("seed", "seeds")} | first
