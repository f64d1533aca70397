"""Workbooks: xlsx, xls and ods."""

import datetime
import io
import re
import zipfile
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook, SheetVisibleEnum

from pll_jax._base.errors import InputError
from pll_jax._base.limits import MOST_CELLS, MOST_WORKBOOK_BYTES, require_at_most
from pll_jax._base.text import NameIndex, listed
from pll_jax.reading.formats.grid import Grid
from pll_jax.reading.sheet import TYPED

# A sheet is the data if it has this many times the cells of any other.
_CLEAR_LEAD = 4
_UNCOMPUTED = re.compile(rb'(<c r="\w+")[^<>]*><f>([^<]*)</f>(?:<v ?/>|<v></v>)?</c>')


def read_workbook(path: Path, sheet: str | None, notes: list[str]) -> Grid:
    try:
        book = CalamineWorkbook.from_filelike(_with_formulas_as_text(path))
        chosen = _choose(path, book, sheet)
        require_at_most(path, chosen.height * chosen.width, MOST_CELLS, "cells")
        notes.append(f"Read the sheet {chosen.name!r}.")
        return Grid.of(path, _rows(chosen))
    except (InputError, MemoryError, KeyboardInterrupt):
        raise
    except BaseException as error:  # A panic in calamine is no Exception.
        raise InputError(
            f"{path} is cut off, damaged, protected or not a workbook ({error}). Save it again."
        ) from error


def _with_formulas_as_text(path: Path) -> io.BytesIO:
    """Calamine drops a formula that was never computed, but that may be a label such as =1+1."""
    if not zipfile.is_zipfile(path):
        require_at_most(path, path.stat().st_size, MOST_WORKBOOK_BYTES, "bytes")
        return io.BytesIO(path.read_bytes())
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(content := io.BytesIO(), "w") as copy:
        size = sum(item.file_size for item in source.infolist())
        require_at_most(path, size, MOST_WORKBOOK_BYTES, "bytes unpacked")
        for name in source.namelist():
            copy.writestr(name, _UNCOMPUTED.sub(rb'\1 t="str"><v>=\2</v></c>', source.read(name)))
    return io.BytesIO(content.getvalue())


def _choose(path: Path, book: Any, name: str | None) -> Any:
    if name is not None:
        if (position := NameIndex(book.sheet_names).find(name)) is None:
            raise InputError(f"{path} has no sheet {name!r}. It has: {listed(book.sheet_names)}.")
        return book.get_sheet_by_index(position)
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    sheets = [book.get_sheet_by_name(name) for name in visible or book.sheet_names]
    sizes = [sum(len(row) - row.count("") for row in sheet.to_python()) for sheet in sheets]
    large = [s for s, size in zip(sheets, sizes, strict=True) if size * _CLEAR_LEAD > max(sizes)]
    if not large:
        raise InputError(f"{path} is empty.")
    if len(large) > 1:
        raise InputError(
            f"{path} has several sheets that could be the data: "
            f"{listed(sheet.name for sheet in large)}. Choose one with --sheet."
        )
    return large[0]


def _rows(sheet: Any) -> dict[int, list[str]]:
    (top, left), values = sheet.start or (0, 0), sheet.to_python()
    used = [at for at in range(sheet.width) if any(row[at] != "" for row in values)]
    is_filled = [len(row) > row.count("") for row in values]
    for (first, column), (last, _) in sheet.merged_cell_ranges or ():  # Merged downwards.
        if first >= top and column - left in used:
            for row in values[first - top + 1 : last - top + 1]:
                row[column - left] = values[first - top][column - left]
    rows = [
        [_text(row[at]) for at in used * filled]
        for row, filled in zip(values, is_filled, strict=True)
    ]
    return dict(enumerate([[]] * top + rows, start=1))


def _text(value: Any) -> str:
    if type(value) in (int, float):
        return TYPED + str(value).removesuffix(".0")
    return f"{value} 00:00:00" if type(value) is datetime.date else str(value)
