"""One named array of a .mat or .npz file, and the ways to look at it."""

import dataclasses
import functools
import re
from typing import Any

import numpy as np

from pll_jax._base.errors import InputError
from pll_jax._base.text import words
from pll_jax._base.validation import as_numbers

_SPLITS = {
    "test": {"test", "testing", "te", "tst"},
    "validation": {"val", "valid", "validation"},
    "unlabelled": {"u", "unlabeled", "unlabelled"},
    "train": {"train", "training", "tr", "trn"},
}
_CHANNELS = (1, 3, 4)


@dataclasses.dataclass(frozen=True, eq=False)
class NamedArray:
    name: str
    value: np.ndarray

    @property
    def field(self) -> str:
        return self.name.rpartition(".")[2]

    @functools.cached_property
    def split(self) -> str:
        named = set(_words_in(self.name))
        return next((split for split, marks in _SPLITS.items() if named & marks), "train")

    def is_named(self, *patterns: re.Pattern[str]) -> bool:
        """Whether a pattern matches its name, without the struct and the word for its split."""
        field = _words_in(self.field) or _words_in(self.name)
        marks = set().union(*_SPLITS.values())
        bare = "".join(word for word in field if word not in marks)
        return any(pattern.fullmatch(bare) for pattern in patterns)

    @property
    def is_text(self) -> bool:
        return self.value.dtype.kind == "U"

    @property
    def is_vector(self) -> bool:
        return self.value.size == max(self.value.shape, default=1)

    @functools.cached_property
    def is_binary_matrix(self) -> bool:
        if self.value.ndim != 2 or self.is_vector or self.is_text:
            return False
        return any(((self.value == 1) | (self.value == off)).all() for off in (0, -1))

    def place(self, row: int) -> str:
        return f"{self.name}, row {row + 1}"

    def examples_like(self, shape: tuple[int, ...]) -> "NamedArray":
        """The array with its examples, which must have this shape, on the first axis."""
        value = np.atleast_2d(self.value)
        for option in (value, np.moveaxis(value, -1, 0)):
            if option.shape[1:] == shape:
                return NamedArray(self.name, option)
        expected = ", ".join(map(str, shape))
        raise InputError(f"{self.name} has shape {value.shape}, not (rows, {expected}).")

    def images_of_any_size(self, *, is_matlab: bool) -> "NamedArray":
        """The array as ``[n, height, width]``, or with channels last. MATLAB often has n last."""
        value, shape = self.value, self.value.shape
        if value.ndim == 3 and shape[2] == 3:
            value = value[None]
        elif (value.ndim == 3 and is_matlab and shape[0] == shape[1] != shape[2]) or (
            value.ndim == 4 and shape[3] not in _CHANNELS and shape[2] in _CHANNELS
        ):
            value = np.moveaxis(value, -1, 0)
        if value.ndim != 3 and not (value.ndim == 4 and value.shape[3] in _CHANNELS):
            raise InputError(
                f"{self.name} has shape {shape}, not (rows, height, width) or (rows, height, "
                "width, 3)."
            )
        return NamedArray(self.name, value)

    def rows_first(self, features: "NamedArray") -> np.ndarray:
        """The matrix as examples by classes. By convention, a square one is stored transposed."""
        matrix, rows = self.value, len(features.value)
        if matrix.ndim != 2 or rows not in matrix.shape:
            raise InputError(
                f"{self.name} has shape {matrix.shape}, but {features.name} has {rows} rows."
            )
        matrix = matrix == 1 if self.is_binary_matrix else matrix
        return matrix.T if matrix.shape[1] == rows else matrix

    def cell_texts(self, rows: int) -> list[str]:
        if self.value.size != rows or not self.is_vector:
            raise InputError(
                f"{self.name} has shape {self.value.shape}, but there are {rows} rows."
            )
        return [str(value).removesuffix("" if self.is_text else ".0") for value in self.value.flat]

    def agreement(self, features: "NamedArray", mask: np.ndarray | None) -> float:
        """The share of rows in which the array, read as true labels, names a candidate."""
        if self.is_binary_matrix:
            target = self.rows_first(features)
            if (target.sum(axis=1) != 1).any() or (mask is not None and mask.shape != target.shape):
                return 0
            return 1 if mask is None else float(mask[target].mean())
        if mask is None or self.is_text:
            return 0
        value, rows = self.value.ravel(), range(len(mask))
        if (value != np.round(value)).any() or not np.ptp(value * 1):
            return 0
        options = [value.astype(int) - base for base in (0, 1)]
        fitting = [found for found in options if found.min() >= 0 and found.max() < mask.shape[1]]
        return max((float(mask[rows, labels].mean()) for labels in fitting), default=0)


def dense(name: str, value: Any) -> np.ndarray:
    if value.dtype.kind in "US":
        return np.char.strip(value.astype(str))
    return as_numbers(value, name) if value.dtype.kind in "biuf" else value.astype(str)


def described(name: str, value: Any) -> str:
    if value is None:
        return f"{name} (objects, which are not read)"
    return name if np.prod(value.shape) == 1 else f"{name} ({' x '.join(map(str, value.shape))})"


def _words_in(name: str) -> list[str]:
    return words(re.sub(r"(?i)(train(ing)?|test(ing)?)", r"_\1_", name))
