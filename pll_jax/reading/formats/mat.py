"""MATLAB files of every version, as named arrays. A struct's fields are named ``struct.field``.

pymatreader would drop the axes of length 1, and load a variable before its size can be checked.
"""

import contextlib
import json
import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pll_jax._base.errors import InputError
from pll_jax._base.limits import MOST_VALUES, require_at_most

# Dense or sparse arrays of numbers, arrays of text, or None for anything else.
Variables = dict[str, Any]


def read_mat(path: Path) -> Variables:
    import h5py

    try:
        return dict(_version_7_3(path) if h5py.is_hdf5(path) else _older_version(path))
    except (InputError, MemoryError):
        raise
    except Exception as error:  # SciPy and h5py raise many kinds for bytes that they cannot parse.
        raise InputError(
            f"{path} is cut off, damaged or not a .mat file ({error}). Fetch and unpack it again."
        ) from error


def _older_version(path: Path) -> Iterator[tuple[str, Any]]:
    import scipy.io

    with contextlib.suppress(TypeError):  # It cannot list a string, a table or a categorical.
        for name, shape, _ in scipy.io.whosmat(path):
            require_at_most(f"{name} in {path}", math.prod(shape), MOST_VALUES, "values")
    with warnings.catch_warnings(action="ignore"):  # Those all get the name None.
        variables = {n: v for n, v in scipy.io.loadmat(path).items() if not n.startswith("__")}
    for name, value in variables.items():
        for field, array in _unwrapped(name, value):
            size = math.prod(np.shape(array))
            require_at_most(f"{field} in {path}", size, MOST_VALUES, "values")
            yield field, array


def _unwrapped(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not hasattr(value, "dtype") or type(value).__name__ in ("MatlabOpaque", "MatlabFunction"):
        yield name, None
    elif value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _unwrapped(f"{name}.{field}", value[field].item())
    elif value.dtype.kind in "OV":
        yield name, _cell_texts([next(_unwrapped(name, c), ("", None))[1] for c in value.flat])
    else:
        yield name, value


def _cell_texts(cells: Sequence[Any]) -> np.ndarray | None:
    """A cell with several labels, as numbers or as texts, becomes a list as a table has them."""
    if not all(isinstance(c, np.ndarray) and c.size in (0, max(c.shape, default=1)) for c in cells):
        return None
    rows = [
        [str(label).removesuffix("" if c.dtype.kind == "U" else ".0") for label in c.flat]
        for c in cells
    ]
    return np.array(
        [json.dumps(r, ensure_ascii=False) if len(r) > 1 else "".join(r) for r in rows], str
    )


def _version_7_3(path: Path) -> Iterator[tuple[str, Any]]:
    import h5py

    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)  # It follows no link to another file.
        for name in names:
            item = file[name]
            if name.startswith("#") or "MATLAB_sparse" in item.parent.attrs:
                continue
            if "MATLAB_sparse" in item.attrs:
                yield name.replace("/", "."), _sparse(path, item)
            elif isinstance(item, h5py.Dataset):
                yield name.replace("/", "."), _dense(path, item)


def _sparse(path: Path, group: Any) -> Any:
    import scipy.sparse

    shape = int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1
    require_at_most(f"{group.name[1:]} in {path}", math.prod(shape), MOST_VALUES, "values")
    if "data" not in group:
        return scipy.sparse.csc_array(shape)
    parts = group["data"][()], group["ir"][()].astype(int), group["jc"][()].astype(int)
    matrix = scipy.sparse.csc_array(parts, shape=shape)
    matrix.check_format()
    return matrix


def _dense(path: Path, item: Any) -> np.ndarray | None:
    if not hasattr(item, "dtype") or "MATLAB_object_decode" in item.attrs:
        return None
    require_at_most(f"{item.name[1:]} in {path}", item.size, MOST_VALUES, "values")
    if item.dtype.kind == "O" and _class_of(item) == "cell":
        return _cell_texts([_dense(path, item.file[reference]) for reference in item[()].flat])
    if item.attrs.get("MATLAB_empty"):
        return np.array([""] * (_class_of(item) == "char"), str)
    if _class_of(item) == "char":
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in item[()].T])
    return item[()].T if item.dtype.kind in "biuf" else None  # HDF5 has MATLAB's axes in reverse.


def _class_of(item: Any) -> str:
    name = item.attrs.get("MATLAB_class", "")
    return name.decode() if isinstance(name, bytes) else name
