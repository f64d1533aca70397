"""NumPy arrays, and archives as named arrays."""

import math
import zipfile
from pathlib import Path

import numpy as np
from numpy.lib.format import read_array_header_1_0, read_array_header_2_0

from pll_jax._base.errors import InputError
from pll_jax._base.files import read_array
from pll_jax._base.limits import MOST_VALUES, require_at_most
from pll_jax.reading.formats.mat import Variables


def read_npy(path: Path) -> np.ndarray:
    mapped = read_array(path, mapped=True)
    require_at_most(path, mapped.size, MOST_VALUES, "values")
    return np.array(mapped)


def read_npz(path: Path) -> Variables:
    """An array of Python objects is None, since opening it would run a pickle."""
    try:
        with zipfile.ZipFile(path) as archive:
            items = [item for item in archive.infolist() if item.filename.endswith(".npy")]
            size = sum(item.file_size for item in items)
            require_at_most(path, size, 8 * MOST_VALUES, "bytes unpacked")
            return {item.filename.removesuffix(".npy"): _array(archive, item) for item in items}
    except InputError:
        raise
    except Exception as error:  # zipfile, its decompressors and NumPy raise many kinds.
        raise InputError(
            f"{path} is cut off, damaged or not an .npz file ({error}). Save it again."
        ) from error


def _array(archive: zipfile.ZipFile, item: zipfile.ZipInfo) -> np.ndarray | None:
    with archive.open(item) as file:
        is_first = np.lib.format.read_magic(file) == (1, 0)
        shape, _, dtype = (read_array_header_1_0 if is_first else read_array_header_2_0)(file)
        what = f"{item.filename} in {archive.filename}"
        require_at_most(what, math.prod(shape), MOST_VALUES, "values")
        file.seek(0)
        return None if dtype.hasobject else np.lib.format.read_array(file, allow_pickle=False)
