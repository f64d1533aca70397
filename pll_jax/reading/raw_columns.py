"""Columns that are kept as they are, for a pretrained encoder: photos and free text."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from pll_jax.reading import image_lists
from pll_jax.reading.sheet import Column, Sheet, sheet_of

RawKind = Literal["images", "text"]

_LEAST_FILLED = 0.25  # Below that, it is a column of remarks.


def raw_columns_of(frame: pd.DataFrame) -> dict[str, RawKind]:
    """The columns that list image files, from the working directory, or hold free text."""
    found: dict[str, RawKind] = {}
    for column in sheet_of(frame.select_dtypes(exclude=["number", bool]), Path("X")).columns:
        if image_lists.names_images(column) and any(map(os.path.isfile, column.sample)):
            found[column.name] = "images"
        elif holds_text(column):
            found[column.name] = "text"
    return found


def holds_text(column: Column) -> bool:
    if not column.is_free_text or image_lists.names_images(column):
        return False
    return bool(np.mean(~column.is_missing) >= _LEAST_FILLED)


def with_raw_columns(frame: pd.DataFrame, raw: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    texts = pd.DataFrame({name: list(map(str, cells)) for name, cells in raw.items()})
    return pd.concat([frame, texts], axis=1) if frame.shape[1] else texts


def raw_column_as_in_training(sheet: Sheet, name: str, kinds: Mapping[str, RawKind]) -> Column:
    """Found by its name, or else as the only column of its kind."""
    is_kind = image_lists.names_images if kinds[name] == "images" else holds_text
    is_sole = list(kinds.values()).count(kinds[name]) == 1
    if is_sole and not sheet.find(name) and len(alike := [*filter(is_kind, sheet.columns)]) == 1:
        sheet.notes.append(f"The column {alike[0].name} stands in for {name}.")
        return alike[0]
    return sheet.column(name)
