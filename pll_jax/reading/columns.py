"""From a data frame to numbers. Each text category becomes a 0/1 column, and gaps stay NaN."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from pll_jax._base.errors import InputError
from pll_jax._base.limits import MOST_VALUES, require_at_most
from pll_jax._base.text import NameIndex, counted, folded, is_missing, listed

MOST_CATEGORIES = 100
# Text is a category if the values that recur fill at least this share of its cells.
_LEAST_RECURRING = 0.2
_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}


@dataclasses.dataclass(frozen=True)
class ColumnEncoder:
    names: list[str]
    categories: list[list[str] | None]  # None for a column of numbers.

    @classmethod
    def fit(cls, frame: pd.DataFrame, *, required: bool = True) -> Self:
        """Leaves out dates, and text that hardly repeats, such as ids."""
        labels = [str(name) for name in frame.columns]
        if twice := [name for name, count in collections.Counter(labels).items() if count > 1]:
            raise InputError(f"Two columns are named {twice[0]!r}. Rename one.")
        found = {name: _categories(frame.iloc[:, at]) for at, name in enumerate(labels)}
        found = {name: categories for name, categories in found.items() if categories != []}
        if required and not found:
            raise InputError("No column holds numbers, or categories that recur.")
        return cls(list(found), list(found.values()))

    @property
    def width(self) -> int:
        return sum(1 if keys is None else len(keys) for keys in self.categories)

    def find(self, names: Sequence[str], where: object) -> list[int]:
        """The position in `names` of each column that the encoder was fitted on."""
        positions = list(map(NameIndex(names).find, self.names))
        claims = collections.Counter(positions)  # CD4+ must not stand in for CD4- too.
        positions = [
            at if at is not None and (claims[at] == 1 or names[at] == name) else None
            for name, at in zip(self.names, positions, strict=True)
        ]
        if absent := [n for n, at in zip(self.names, positions, strict=True) if at is None]:
            raise InputError(
                f"{where} lacks {counted(len(absent), 'column')} that the model was trained with: "
                f"{listed(absent)}. It has: {listed(names, 30)}."
            )
        return [position for position in positions if position is not None]

    def apply(self, frame: pd.DataFrame) -> np.ndarray:
        require_at_most("The table", len(frame) * self.width, MOST_VALUES, "feature values")
        positions = self.find([str(name) for name in frame.columns], "The table")
        blocks = [
            _encoded(frame.iloc[:, position], categories)
            for position, categories in zip(positions, self.categories, strict=True)
        ]
        return np.column_stack(blocks)

    def describe(self) -> str:
        pairs = list(zip(self.names, self.categories, strict=True))
        numeric = [name for name, keys in pairs if keys is None]
        text = [f"{name} ({len(keys)} categories)" for name, keys in pairs if keys is not None]
        kinds = [(numeric, "of numbers"), (text, "of text")]
        return "; ".join(
            f"{counted(len(names), 'column')} {kind}: {listed(names)}"
            for names, kind in kinds
            if names
        )

    def remarks(self, frame: pd.DataFrame) -> list[str]:
        """Notes on missing values and unknown categories. `frame` has the encoder's columns."""
        gaps, unseen = {}, []
        for at, (name, categories) in enumerate(zip(self.names, self.categories, strict=True)):
            column = frame.iloc[:, at]
            gaps[name] = int(column.isna().sum())
            if categories is not None:
                unknown = sorted(set(_keys(column.dropna())) - set(categories))
                unseen += [f"{value!r} in {name}" for value in unknown]
        remarks = []
        if total := sum(gaps.values()):
            remarks.append(
                f"{counted(total, 'empty feature cell')}, in "
                f"{listed(f'{name} ({count})' for name, count in gaps.items() if count)}. A number "
                "gets its column's median in the training rows; text counts as no category."
            )
        if unseen:
            remarks.append(f"Rare or new values count as no category: {listed(unseen, 4)}.")
        return remarks


def _categories(column: pd.Series) -> list[str] | None:
    if pd.api.types.infer_dtype(column) in _NUMERIC:
        return None
    if column.dtype.kind in "mM":
        return []
    if column.dtype != "category":
        filled = _without_gaps(column).dropna()
        if 2 * pd.to_numeric(filled.astype(str), errors="coerce").notna().sum() > len(filled):
            return None
    counts = collections.Counter(_keys(column.dropna()))
    frequent = sorted(counts, key=lambda key: (-counts[key], key))[:MOST_CATEGORIES]
    recurring = sorted(key for key in frequent if counts[key] > 1)
    is_category = sum(counts[key] for key in recurring) >= _LEAST_RECURRING * counts.total()
    return recurring if is_category else []


def _without_gaps(column: pd.Series) -> pd.Series:
    if column.dtype.kind != "O":
        return column
    is_gap = [isinstance(cell, str) and is_missing(cell.strip()) for cell in column]
    return column.astype(object).mask(is_gap)


def _keys(column: pd.Series) -> list[str]:
    texts = [str(value) for value in column]
    key_of = {text: folded(text) for text in set(texts)}
    return [key_of[text] for text in texts]


def _encoded(column: pd.Series, categories: list[str] | None) -> np.ndarray:
    if categories is not None:
        codes = np.where(column.isna(), -1, pd.Index(categories).get_indexer(_keys(column)))
        return codes[:, None] == np.arange(len(categories), dtype=float)
    try:
        return pd.to_numeric(_without_gaps(column)).to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"The column {column.name!r} must hold numbers: {error}.") from error
