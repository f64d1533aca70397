"""Turns a sheet's columns of text into typed ones."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from pll_jax.data.own.numbers import decimal_mark, is_missing, to_number, without_unit
from pll_jax.data.own.sheet import Column, Sheet
from pll_jax.errors import InputError

_DATE = re.compile(r"\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\1\d{2,4}([ T].*)?|\d\d?:\d\d(:\d\d)?")
_LARGEST = float(np.finfo(np.float32).max)


def is_date(column: Column) -> bool:
    dates = sum(bool(_DATE.fullmatch(cell)) for cell in column.sample)
    return not column.is_numeric and 2 * dates > len(column.sample)


def typed_frame(
    sheet: Sheet, columns: Sequence[Column], numeric: Collection[Column], decimal: str | None
) -> pd.DataFrame:
    """Floats for the `numeric` columns and text for the others, with NaN or None where missing."""
    cells = {column: without_unit(column.cells) for column in numeric}
    marks = {column: decimal or decimal_mark(cells[column]) for column in numeric}
    proven = set(marks.values()) - {None}
    usual = proven.pop() if len(proven) == 1 else None
    return pd.DataFrame(
        {
            column.name: _numbers(sheet, column, cells[column], marks[column] or usual)
            if column in cells
            else [None if _is_no_category(cell) else cell for cell in column.cells]
            for column in columns
        }
    )


def _is_no_category(cell: str) -> bool:
    return is_missing(cell) and cell.lower() != "none"


def _numbers(sheet: Sheet, column: Column, cells: Sequence[str], mark: str | None) -> np.ndarray:
    values = [np.nan if is_missing(cell) else to_number(cell, mark or ".") for cell in cells]
    for position, (cell, value) in enumerate(zip(cells, values, strict=True)):
        if value is None:
            problem = (
                "is not a number like the others in its column. Correct or empty the cell, or "
                "name the column in --categorical_columns or --ignore_columns"
            )
        elif abs(value) > _LARGEST:
            problem = "is infinite or too large. Correct or empty the cell"
        # Only files with semicolons are likely to use a point for thousands.
        elif not mark and ("," in cell or (sheet.delimiter == ";" and cell[1:] and "." in cell)):
            if is_missing(cell):
                continue
            problem = (
                f"could be {value:g} or {to_number(cell, ','):g}. Give the decimal mark with "
                "--decimal=. or --decimal=,"
            )
        else:
            continue
        raise InputError(f"{sheet.place(column, position)}: {column.cells[position]!r} {problem}.")
    if any(cell.endswith("%") for cell in column.sample) and cells is not column.cells:
        return np.array(values) / 100  # As a workbook stores them.
    return np.array(values)
