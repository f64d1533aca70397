"""What tells one run from another. Every folder, checkpoint and cache is known by it."""

import hashlib
import json
import re
import reprlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pll_jax._base.mapped import MappedRows, blocks

Identity = dict[str, Any]


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, str]:
    """How two identities differ, in words, by the name of each entry."""
    there, here = (dict(_flat(json.loads(json.dumps(identity)))) for identity in (stored, wanted))
    return {
        name: f"{reprlib.repr(there.get(name))} there and {reprlib.repr(here.get(name))} here"
        for name in here | there
        if there.get(name) != here.get(name)
    }


def default_folder(title: str, dataset_name: str, identity: object) -> Path:
    return Path("runs") / f"{plain_name(title)}-{plain_name(dataset_name)}-{digest(identity)[:8]}"


def cell_name(identity: Identity) -> str:
    return f"{plain_name(identity['method'])}-{digest(identity)}"


def mask_name(identity: Identity) -> str:
    """The file of a cell's candidate sets, which all methods on its task share."""
    task = {name: identity[name] for name in ("dataset", "candidates", "seed", "data_digest")}
    return f"{digest(task)}-candidates.npy"


def plain_name(name: str) -> str:
    return re.sub(r"\W+", "_", name)


def digest(*parts: object) -> str:
    """A short hash of arrays and JSON values that is the same on every machine."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray | MappedRows):
            hasher.update(f"{part.dtype}{part.shape}".encode())
            for block in blocks(part if part.ndim else part[None]):
                hasher.update(np.ascontiguousarray(block).data)
        else:
            hasher.update(json.dumps(part, sort_keys=True).encode())
    return hasher.hexdigest()[:12]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


def _flat(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
