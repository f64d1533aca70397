"""Turns a sheet's columns of text into typed ones."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pll_jax._base.errors import DoubtError, InputError
from pll_jax._base.text import is_missing
from pll_jax.reading.columns import ColumnEncoder
from pll_jax.reading.numbers import TypedNumber, decimal_mark, to_number, unit_of, without_unit
from pll_jax.reading.sheet import TYPED, Column, Sheet, as_cells

_BLOCK_ROWS = 2000
_LARGEST = float(np.finfo(np.float32).max)


class Notation(NamedTuple):
    """How a column's numbers are written."""

    mark: str | None  # The decimal mark, or None if no cell shows it.
    unit: str


def find_notations(numeric: Sequence[Column], decimal: str | None) -> dict[Column, Notation]:
    """A column that does not show its decimal mark gets that of the others."""
    units = {column: unit_of(column.sample) for column in numeric}
    marks = {c: decimal or decimal_mark(_telling_cells(c, units[c])) for c in numeric}
    proven = set(marks.values()) - {None}
    usual = proven.pop() if len(proven) == 1 else None
    return {column: Notation(marks[column] or usual, units[column]) for column in numeric}


def _telling_cells(column: Column, unit: str) -> Iterator[str]:
    """Those that may show the decimal mark. The first few usually settle it."""
    for start in range(0, len(column.texts), _BLOCK_ROWS):
        texts = column.texts[start : start + _BLOCK_ROWS]
        says_nothing = pc.match_substring_regex(texts, r"^\x00|^(-?[1-9]\d{0,2}[.,]\d{3}|[^.,]*)$")
        yield from without_unit(as_cells(texts.filter(pc.invert(says_nothing))[:100]), unit)


def frame_as_in_training(
    sheet: Sheet,
    columns: Sequence[Column],
    encoder: ColumnEncoder,
    decimal: str | None,
    source: Mapping[str, Any],
) -> pd.DataFrame:
    """Refuses a changed unit. A column that shows no decimal mark keeps the one of training."""
    triples = zip(columns, encoder.names, encoder.categories, strict=True)
    numeric = {column: name for column, name, categories in triples if categories is None}
    notations = find_notations(list(numeric), decimal)
    for column, (mark, unit) in notations.items():
        old_mark, old_unit = source.get("notations", {}).get(numeric[column], (None, ""))
        is_text = any(not isinstance(cell, TypedNumber) for cell in column.sample)
        if unit != old_unit and ((unit and old_unit) or (old_unit == "%" and is_text)):
            cell = column.sample[0]
            raise InputError(
                f"{sheet.place(column, column.cells.index(cell))}: {cell!r} lacks the unit "
                f"{old_unit!r}, which the training rows had. Write it as they did."
            )
        # Another delimiter means another program, whose decimal mark may differ too.
        if source.get("delimiter") == sheet.delimiter:
            notations[column] = Notation(mark or old_mark, unit)
    frame = typed_frame(sheet, columns, notations).set_axis(encoder.names, axis=1)
    for column, name, categories in zip(columns, encoder.names, encoder.categories, strict=True):
        if categories and (spellings := _spellings(column, categories)):
            frame[name] = pd.Categorical([spellings.get(cell, cell) for cell in frame[name]])
    sheet.notes.extend(encoder.remarks(frame))
    return frame


def _spellings(column: Column, categories: Sequence[str]) -> dict[str, str]:
    """pandas and spreadsheets make the number 1 of a category such as 01 or TRUE."""
    texts = pd.Series(categories).replace({"true": "1", "false": "0"})
    by_value = dict(zip(pd.to_numeric(texts, errors="coerce"), categories, strict=True))
    typed = {cell for cell in column.cells if isinstance(cell, TypedNumber)} - {*categories}
    return {cell: by_value[float(cell)] for cell in typed if float(cell) in by_value}


def typed_frame(
    sheet: Sheet, columns: Sequence[Column], notations: Mapping[Column, Notation]
) -> pd.DataFrame:
    """Floats for the columns that have a notation, and categories for the others."""

    def typed(column: Column) -> Any:
        if column in notations:
            return _numbers(sheet, column, *notations[column])
        return pd.Categorical([None if _is_no_category(cell) else cell for cell in column.cells])

    with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Arrow parses without Python's lock.
        values = pool.map(typed, columns)
        return pd.DataFrame({column.name: next(values) for column in columns}, copy=False)


def _is_no_category(cell: str) -> bool:
    return is_missing(cell) and cell.lower() != "none"


def _plain_numbers(column: Column, mark: str | None, doubtful: str) -> np.ndarray | None:
    """A quick way for the usual column, which has nothing but digits, a sign and the mark."""
    texts = column.texts
    if (mark == "," or "." in doubtful) and pc.any(pc.match_substring(texts, ".")).as_py():
        return None
    if mark == "," or column.texts[0].as_py().startswith(TYPED):
        texts = (
            pc.replace_substring(texts, ",", ".") if mark == "," else pc.ascii_ltrim(texts, TYPED)
        )
    for has_gaps in (False, True):  # A column without gaps is read twice as fast.
        with contextlib.suppress(pa.ArrowInvalid):
            cells = (
                pc.if_else(column.is_missing, None, pc.ascii_ltrim(texts, TYPED * (mark != ",")))
                if has_gaps
                else texts
            )
            values = np.asarray(cells.cast(pa.float64()))
            if (abs(values) <= _LARGEST).sum() == len(cells) - cells.null_count:
                return values
    return None


def _numbers(sheet: Sheet, column: Column, mark: str | None, unit: str) -> np.ndarray:
    # Where commas part the cells, a point is hardly ever meant for thousands.
    doubtful = "" if mark else ",." if sheet.delimiter in (";", "\t") else ","
    if not unit and (plain := _plain_numbers(column, mark, doubtful)) is not None:
        return plain
    cells = without_unit(column.cells, unit)
    values = [np.nan if is_missing(cell) else to_number(cell, mark or ".") for cell in cells]
    for position, (cell, value) in enumerate(zip(cells, values, strict=True)):
        if value is None:
            problem = (
                "is not a number like the others in its column. Correct or empty the cell, or "
                "name the column in --categorical_columns or --ignore_columns"
            )
        elif abs(value) > _LARGEST:
            problem = "is infinite or too large. Correct or empty the cell"
        elif doubtful and any(sign in cell for sign in doubtful) and not is_missing(cell):
            raise DoubtError(
                f"{sheet.place(column, position)}: {column.cells[position]!r} could be {value:g} "
                f"or {to_number(cell, ',') or 0:g}. Give the decimal mark with --decimal=. or "
                "--decimal=,",
                decimal="," if sheet.delimiter == ";" and "," in cell else ".",
            )
        else:
            continue
        raise InputError(f"{sheet.place(column, position)}: {column.cells[position]!r} {problem}.")
    return np.array(values) / (100 if unit == "%" else 1)  # As a workbook stores percentages.
