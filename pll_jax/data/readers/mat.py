"""MATLAB files in the field's usual layout: ``data``, ``partial_target`` and ``target``."""

from pathlib import Path
from typing import Any

import numpy as np

from pll_jax.data.dataset import Dataset
from pll_jax.data.validation import as_numbers
from pll_jax.errors import InputError, name_rows


def read_mat(path: Path, *, name: str) -> Dataset:
    """Label matrices may be dense or sparse, in either orientation; ``target`` may be absent."""
    variables = _variables(path)
    if not {"data", "partial_target"} <= variables.keys():
        raise InputError(
            f"{path} lacks the variables data and partial_target. "
            f"It holds: {', '.join(variables) or 'nothing'}."
        )
    try:
        features = as_numbers(variables["data"], "data")
        candidates = _rows_first(variables, "partial_target", len(features))
        labels = None
        if "target" in variables:
            labels = _indices(_rows_first(variables, "target", len(features)), candidates.shape)
        return Dataset(features, candidates, labels=labels, name=name)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _variables(path: Path) -> dict[str, Any]:
    import scipy.io

    try:
        content = scipy.io.loadmat(path)
    except NotImplementedError as error:
        raise InputError(f"{path} is in MATLAB's v7.3 format. Save it again with -v7.") from error
    except Exception as error:  # SciPy raises many kinds for bytes that it cannot parse.
        raise InputError(
            f"{path} is cut off, damaged or not a .mat file ({error}). Fetch and unpack it again."
        ) from error
    variables = {key: value for key, value in content.items() if not key.startswith("__")}
    if len(variables) == 1:
        (only,) = variables.values()
        if only.dtype.names and only.size == 1:  # One struct that wraps everything.
            return {key: only[key].item() for key in only.dtype.names}
    return variables


def _rows_first(variables: dict[str, Any], key: str, num_rows: int) -> np.ndarray:
    """A square matrix counts as classes by examples, which is the convention."""
    matrix = as_numbers(variables[key], key)
    if matrix.ndim != 2 or num_rows not in matrix.shape:
        raise InputError(f"{key} has shape {matrix.shape}, but data has {num_rows} rows.")
    return matrix.T if matrix.shape[1] == num_rows else matrix


def _indices(target: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if target.shape != shape:
        raise InputError(f"target has {target.shape[1]} classes and partial_target {shape[1]}.")
    if rows := np.flatnonzero((target == 1).sum(axis=1) != 1).tolist():
        raise InputError(f"target does not mark exactly one class in {name_rows(rows)}.")
    return (target == 1).argmax(axis=1)
