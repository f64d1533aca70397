"""The stored form of a model: an .npz of named arrays, one of which is a JSON description."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pll_jax.errors import InputError
from pll_jax.files import atomic_write, require_format

MODEL_FILE = "model.npz"
FORMAT_VERSION = 1


def write_model_file(path: Path, description: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, "arrays": sorted(arrays), **description})
    with atomic_write(path) as file:
        np.savez(file, description=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_model_file(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    damaged = InputError(f"{path} is damaged, or is not a pll-jax model.")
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
            raise damaged from error
    require_format(path, description.get("format_version"), FORMAT_VERSION)
    if description.get("arrays") != sorted(arrays):
        raise damaged
    return description, arrays
