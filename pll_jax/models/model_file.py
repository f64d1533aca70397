"""The stored form of a model: an .npz of named arrays, one of which is a JSON description."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from pll_jax._base.errors import DamagedError, InputError
from pll_jax._base.files import FORMAT_VERSION, PathLike, atomic_write, require_format
from pll_jax.training.user_objects import UserObject, described

MODEL_FILE = "model.npz"
ROWS_FILE = "training_rows.npz"  # Beside it in a run's folder, in the same form.


def write_model_file(path: PathLike, description: Mapping[str, Any], tree: dict[str, Any]) -> None:
    path, arrays = Path(path).expanduser(), flatten_dict(tree, sep=":")
    text = json.dumps({"format_version": FORMAT_VERSION, "arrays": sorted(arrays), **description})
    with atomic_write(path, replace=False) as file:
        np.savez(file, description=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_model_file(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    with path.open("rb") as file:
        try:
            # Unlike numpy.load, this takes nothing but a zip archive.
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                # Reading checks a CRC too, but only after NumPy has parsed the array's header.
                if archive.zip is None or archive.zip.testzip() is not None:
                    raise zipfile.BadZipFile("A checksum does not match.")
                arrays = dict(archive)
            description = dict(json.loads(bytes(arrays.pop("description"))))
        except MemoryError:
            raise
        except Exception as error:  # zipfile and its decompressors raise many kinds.
            raise damaged(path) from error
    require_format(path, description.get("format_version"), FORMAT_VERSION)
    if description.get("arrays") != sorted(arrays):
        raise damaged(path)
    return description, unflatten_dict(arrays, sep=":")


def damaged(path: Path) -> DamagedError:
    return DamagedError(f"{path} is damaged, or is not a pll-jax model.")


def as_json(value: Any) -> Any:
    """Labels or settings, as a file holds them."""
    value = described(value)
    if isinstance(value, Mapping):
        return {name: as_json(item) for name, item in value.items()}
    if isinstance(value, tuple | list | range):
        return list(map(as_json, value))
    if hasattr(value, "tolist"):
        return as_json(value.tolist())
    if isinstance(value, str | int | float | None):
        return str(value) if isinstance(value, UserObject) else value
    raise InputError(
        f"{value!r} cannot be saved without a pickle. Labels and settings must be text, numbers "
        "or tuples of those."
    )
