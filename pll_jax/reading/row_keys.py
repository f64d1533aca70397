"""A short digest of each row, by which a correction finds it in a table that has changed."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath

import numpy as np
import pandas as pd

from pll_jax._base.text import folded, squeezed
from pll_jax.labels.annotations import Annotations

# A key has three parts, so that a row is still known when one of them changes.
ID_PART, FEATURES_PART, LABELS_PART = slice(1, 6), slice(6, 11), slice(11, 16)
_DIGITS = np.frombuffer(b"0123456789abcdefghjkmnpqrstvwxyz", np.uint8)


def row_keys_of(
    ids: Sequence[str] | None,
    features: pd.DataFrame | np.ndarray,
    raw_columns: Mapping[str, str],
    candidates: np.ndarray,
    class_names: Sequence[str],
    annotations: Annotations | None,
) -> list[str]:
    """The order of rows, columns, classes and annotators does not matter."""
    parts = [
        _hashed(ids) if ids else np.zeros(len(candidates), np.uint64),
        _of_features(features, raw_columns),
        _of_labels(candidates, _hashed(map(folded, class_names)), annotations),
    ]
    shifts = np.arange(0, 25, 5, dtype=np.uint64)
    digits = [_DIGITS[(_mixed(part)[:, None] >> shifts) % np.uint64(32)] for part in parts]
    letters = np.column_stack([np.full(len(candidates), ord("r"), np.uint8), *digits])
    return letters.view("S16").ravel().astype(str).tolist()


def _of_features(features: pd.DataFrame | np.ndarray, raw_columns: Mapping[str, str]) -> np.ndarray:
    if not isinstance(features, pd.DataFrame):
        return np.array([zlib.crc32(row.tobytes()) for row in features], np.uint64)
    total = np.zeros(len(features), np.uint64)
    for name, column in features.items():
        if column.dtype.kind == "f":  # A spreadsheet rounds the last digits of a double.
            values = _mixed(column.to_numpy(np.float32) + np.float32(0))
        else:
            codes, texts = pd.factorize(column)
            if raw_columns.get(str(name)) == "images":  # The folder may move.
                texts = [PurePath(path).name for path in texts]
            values = _hashed([*map(folded, texts), ""])[codes]
        total += _mixed(values + _hashed([squeezed(str(name))]))
    return total


def _of_labels(
    candidates: np.ndarray, classes: np.ndarray, annotations: Annotations | None
) -> np.ndarray:
    total = np.zeros(len(candidates), np.uint64)
    rows, labels = np.nonzero(candidates)
    np.add.at(total, rows, classes[labels])
    if annotations:
        votes, labels = np.nonzero(annotations.votes)
        voters = _hashed(map(folded, annotations.annotators))[annotations.voters[votes]]
        np.add.at(total, annotations.rows[votes], _mixed(_mixed(voters) + classes[labels]))
    return total


def _hashed(texts: Iterable[str]) -> np.ndarray:
    return pd.util.hash_array(np.array(list(texts), object), categorize=False)


def _mixed(numbers: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(numbers)
