"""From candidate labels in any form to a mask."""

import numbers
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import check_is_fitted

from pll_jax._base.errors import InputError, name_rows
from pll_jax._base.limits import require_few_classes
from pll_jax._base.text import NameIndex, listed
from pll_jax._base.validation import as_candidates

# A mask, or the labels of each row; an unlabelled row has none.
Parsed = np.ndarray | list[list[Any]]

_BE_EXPLICIT = "Pass a boolean array for a mask, or a set for each row's labels."


class CandidateEncoder(BaseEstimator):
    """Turns lists or sets of labels into a boolean mask, which scikit-learn's splitters accept.

    It takes every form of `y` that `PartialLabelClassifier` does. An empty set or None means
    unlabelled, and becomes a row with every class.

    Args:
        classes: The labels in the order of the mask's columns. By default those found, sorted.

    Attributes:
        classes_: The label of each column.
    """

    def __init__(self, classes: Sequence[Any] | None = None) -> None:
        self.classes = classes

    def fit(self, y: Any) -> Self:
        self.fit_transform(y)
        return self

    def fit_transform(self, y: Any) -> np.ndarray:
        parsed = parse(y, None if self.classes is None else len(self.classes))
        classes = self.classes
        if classes is None and isinstance(parsed, np.ndarray):
            classes = y.columns if isinstance(y, pd.DataFrame) else range(parsed.shape[1])
        elif classes is None:
            classes = _sorted({label for row in parsed for label in row})
            _warn_of_unsplit(classes)
        self.classes_ = label_array(classes)
        return _mask(y, parsed, self.classes_, strict=True)

    def transform(self, y: Any) -> np.ndarray:
        """The mask, ``[n, C]``. A label that is no class is an error."""
        check_is_fitted(self)
        return _mask(y, parse(y, len(self.classes_)), self.classes_, strict=True)

    def inverse_transform(self, mask: Any) -> list[set[Any]]:
        """The set of labels of each row."""
        check_is_fitted(self)
        mask = as_candidates(mask, np.shape(mask)[0], len(self.classes_))
        return [set(self.classes_[row].tolist()) for row in mask]


def known_candidates(y: Any, classes: np.ndarray, num_rows: int) -> np.ndarray:
    """The mask over a fitted model's classes. Other labels drop out, and may empty a row."""
    mask = _mask(y, parse(y, len(classes)), classes, strict=False)
    if len(mask) != num_rows:
        raise InputError(f"There are {num_rows} rows, but candidates for {len(mask)}.")
    return mask


def label_array(labels: Iterable[Any]) -> np.ndarray:
    """Keeps each label's type, where NumPy would turn [1, "a"] into text."""
    plain = [label.item() if isinstance(label, np.generic) else label for label in labels]
    if len(set(plain)) < len(plain):
        raise InputError(f"The classes must be distinct, but they are {listed(plain)}.")
    if len(kinds := set(map(type, plain))) == 1 and kinds <= {str, int, float, bool}:
        return np.array(plain)
    return np.fromiter(plain, object, len(plain))


def parse(y: Any, num_classes: int | None) -> Parsed:
    """docs/how-to/estimator.md has the rule for 2-D arrays."""
    if scipy.sparse.issparse(y):
        require_few_classes("y", *y.shape)
        return as_candidates(y, y.shape[0])
    if y is None or isinstance(y, str | Mapping | set) or np.isscalar(y):
        raise InputError(f"y should be a 1d array or a mask, with an entry a row, not {y!r:.40}.")
    is_array = hasattr(y, "__array__")
    y = np.asarray(y) if is_array else list(y)
    if is_array and y.ndim == 2 and y.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected"
        warnings.warn(message, DataConversionWarning, stacklevel=4)
        y = y[:, 0]
    if is_array and y.ndim not in (1, 2):
        raise InputError(f"y should be a 1d array or a mask, not of shape {y.shape}.")
    if is_array and y.ndim == 2 and (gaps := pd.isna(y)).any() and set(y[~gaps]) <= {0, 1}:
        y = np.where(gaps, 0, y).astype(bool)  # Marks and empty cells, as from a spreadsheet.
    if (table := _table_of_numbers(y)) is not None and _is_mask(table, num_classes):
        return as_candidates(table, len(table))
    if is_array and y.ndim == 1 and y.dtype.kind == "f" and np.isnan(y).any():
        raise InputError("Input y contains NaN. Mark an unlabelled row with None or an empty set.")
    return [_labels_in(row) for row in y]


def _table_of_numbers(y: Any) -> np.ndarray | None:
    if isinstance(y, np.ndarray) and y.ndim == 2 and y.dtype.kind in "biuf":
        return y
    if not all(isinstance(row, list | tuple | np.ndarray) for row in y):
        return None
    is_numeric = all(isinstance(value, numbers.Real | np.bool_) for row in y for value in row)
    widths = {len(row) for row in y}
    return np.array(list(map(list, y))) if is_numeric and len(widths) == 1 < min(widths) else None


def _is_mask(table: np.ndarray, num_classes: int | None) -> bool:
    if table.dtype == bool:
        return True
    repeats = np.flatnonzero((np.diff(np.sort(table, axis=1)) == 0).any(axis=1)).tolist()
    if not np.isin(table, (0, 1)).all():
        if repeats:
            raise InputError(
                "y is no mask, since it has values other than 0 and 1, nor lists of labels, since "
                f"a label repeats in {name_rows(repeats)}. {_BE_EXPLICIT}"
            )
        if table.min() == -1:
            warnings.warn(
                f"-1 in y is read as a label, not as padding. {_BE_EXPLICIT}", stacklevel=5
            )
        return False
    if repeats:
        return True
    if num_classes in (None, 2):
        message = "Each row of y is [0, 1] or [1, 0]. It is read as a mask, not as two labels."
        warnings.warn(f"{message} {_BE_EXPLICIT}", stacklevel=5)
    return num_classes in (None, 2)


def _labels_in(row: Any) -> list[Any]:
    is_several = isinstance(row, Iterable) and not isinstance(row, str | bytes)
    labels = [label for label in (row if is_several else [row]) if not _is_absent(label)]
    for label in labels:
        if isinstance(label, float | np.floating) and not label.is_integer():
            problem = "Input y contains infinity" if np.isinf(label) else "Unknown label type"
            raise InputError(f"{problem}: y holds continuous values, such as {label}.")
        if getattr(label, "__hash__", None) is None or isinstance(row, Mapping):
            raise InputError(f"A row of y is {row!r:.60}, not a label or a collection of labels.")
    return labels


def _is_absent(label: Any) -> bool:
    return label == "" if isinstance(label, str) else pd.isna(label) is True


def _sorted(labels: set[Any]) -> list[Any]:
    try:
        return sorted(labels)
    except TypeError:
        return sorted(labels, key=lambda label: (type(label).__name__, str(label)))


def _warn_of_unsplit(classes: Sequence[Any]) -> None:
    texts = {label for label in classes if isinstance(label, str)}
    for text in sorted(texts):
        parts = [part.strip() for part in text.split(",")]
        if re.search(r"[|;]|^[\[{]['\"]", text) or (parts[1:] and texts.issuperset(parts)):
            message = f"{text!r} is read as one label. If it is several, split it into a list."
            warnings.warn(message, stacklevel=4)
            return


def _by_name(columns: pd.Index, classes: np.ndarray) -> Sequence[int]:
    """The column of each class: by name, or by position if no column is named after a class."""
    found = list(map(NameIndex(list(map(str, columns))).find, map(str, classes)))
    positions = [position for position in found if position is not None]
    if not positions or columns.equals(pd.RangeIndex(len(columns))):
        return range(len(columns))
    if len(set(positions)) < len(classes):
        raise InputError(f"y has the columns {listed(columns)}, not the classes {listed(classes)}.")
    return positions


def _mask(y: Any, parsed: Parsed, classes: np.ndarray, *, strict: bool) -> np.ndarray:
    index = {label: position for position, label in enumerate(classes.tolist())}
    if isinstance(parsed, np.ndarray):
        mask = as_candidates(parsed, len(parsed), len(classes))
        return mask[:, _by_name(y.columns, classes)] if isinstance(y, pd.DataFrame) else mask
    require_few_classes("y", len(parsed), len(classes))
    mask = np.zeros((len(parsed), len(classes)), bool)
    for row, labels in enumerate(parsed):
        if strict and (unknown := [label for label in labels if label not in index]):
            raise InputError(
                f"The label {unknown[0]!r} in {name_rows([row])} is none of the classes: "
                f"{listed(map(repr, index))}."
            )
        positions = [index[label] for label in labels if label in index]
        mask[row, positions if labels else slice(None)] = True
    return mask
