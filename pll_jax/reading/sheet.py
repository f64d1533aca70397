"""A table as columns of text, in Arrow, where a cell takes a sixth of a Python string's memory."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pll_jax._base.errors import InputError
from pll_jax._base.text import MISSING, NameIndex, folded, is_missing, listed, squeezed
from pll_jax.reading.free_text import is_date, is_free_text
from pll_jax.reading.numbers import TypedNumber, is_number, unit_of, without_exponent, without_unit

TYPED = "\0"  # It stands before the text of a cell that held a number.

_SAMPLE_ROWS = 200
_HASHABLE = {"string", "categorical", "integer", "floating", "boolean", "empty"}


def as_texts(cells: Sequence[str]) -> Any:
    return pc.utf8_trim_whitespace(pa.array(cells, pa.large_string()))


def as_cells(texts: Any) -> list[str]:
    return [TypedNumber(text[1:]) if text[:1] == TYPED else text for text in texts.to_pylist()]


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    name: str
    texts: Any
    is_named: bool = True

    @classmethod
    def of_lists(cls, name: str, rows: Sequence[Sequence[str]]) -> Self:
        return cls(name, as_texts([json.dumps(row, ensure_ascii=False) for row in rows]))

    @functools.cached_property
    def cells(self) -> list[str]:
        return self.cells_at(slice(None))

    def cells_at(self, rows: np.ndarray | slice) -> list[str]:
        return np.array(self.distinct, object)[self.codes[rows]].tolist()

    def take(self, rows: np.ndarray) -> "Column":
        return Column(self.name, self.texts.take(rows), self.is_named)

    @functools.cached_property
    def sample(self) -> list[str]:
        """Cells that are not missing, from all over the column."""
        spread = as_cells(self.texts[:: max(len(self.texts) // _SAMPLE_ROWS, 1)])
        if filled := [cell for cell in spread if not is_missing(cell)]:
            return filled
        return as_cells(self.texts.filter(~self.is_missing)[:_SAMPLE_ROWS])

    @property
    def is_missing(self) -> np.ndarray:
        return np.asarray(pc.is_in(pc.ascii_lower(self.texts), as_texts(list(MISSING))))

    @property
    def is_filled(self) -> np.ndarray:
        return np.asarray(pc.not_equal(self.texts, ""))

    @functools.cached_property
    def _encoded(self) -> Any:
        return self.texts.dictionary_encode()

    @functools.cached_property
    def distinct(self) -> list[str]:
        """In the order in which they first appear."""
        return as_cells(self._encoded.dictionary)

    @functools.cached_property
    def codes(self) -> np.ndarray:
        """Each cell's position in `distinct`."""
        return np.asarray(self._encoded.indices).astype(int)

    @property
    def count(self) -> int:
        """Of its distinct cells."""
        return len(self._encoded.dictionary)

    @property
    def is_distinct(self) -> bool:
        return self.count == len(self.texts)

    @functools.cached_property
    def is_numeric(self) -> bool:
        """Whether most of its cells are numbers."""
        bare = without_unit(self.sample, unit_of(self.sample))
        return 2 * sum(map(is_number, bare)) > len(bare)

    @functools.cached_property
    def is_whole(self) -> bool:
        return all(
            folded(without_exponent(cell)).removeprefix("-").isdecimal() for cell in self.sample
        )

    @property
    def holds_codes(self) -> bool:
        """Text or whole numbers, unlike a measurement."""
        return not self.is_numeric or self.is_whole

    @functools.cached_property
    def is_date(self) -> bool:
        return not self.is_numeric and 2 * sum(map(is_date, self.sample)) > len(self.sample)

    @functools.cached_property
    def is_free_text(self) -> bool:
        return not self.is_numeric and is_free_text(self.sample)


@dataclasses.dataclass(frozen=True, eq=False)
class Sheet:
    """The rows of one file, or of several of one form."""

    paths: list[Path]
    columns: list[Column]
    row_numbers: np.ndarray
    row_files: np.ndarray | None = None  # Positions in `paths`, if there are several.
    delimiter: str | None = None
    notes: list[str] = dataclasses.field(default_factory=list)

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def path(self) -> Path:
        return self.paths[0]

    def find(self, name: str) -> Column | None:
        position = self._index.find(name)
        return None if position is None else self.columns[position]

    def column(self, name: str) -> Column:
        if (column := self.find(name)) is None:
            raise InputError(f"{self.path} has no column {name!r}. It has: {self.names()}.")
        return column

    def parts(self, name: str) -> list[Column]:
        """A nested field or a vector may be named as a whole, and a field by its own name alone."""
        if column := self.find(name):
            return [column]
        return [column for column in self.columns if name and _is_part(column.name, name)]

    def named(self, names: Sequence[str]) -> list[Column]:
        return list(
            dict.fromkeys(c for name in names for c in self.parts(name) or [self.column(name)])
        )

    def names(self) -> str:
        return listed((column.name for column in self.columns), 30)

    def place(self, column: Column, position: int) -> str:
        path = self.paths[0 if self.row_files is None else self.row_files[position]]
        return f"{path}, row {self.row_numbers[position]}, column {column.name!r}"

    def take(self, rows: np.ndarray) -> "Sheet":
        files = None if self.row_files is None else self.row_files[rows]
        columns, numbers = [column.take(rows) for column in self.columns], self.row_numbers[rows]
        return dataclasses.replace(self, columns=columns, row_numbers=numbers, row_files=files)

    def with_columns(self, *columns: Column) -> "Sheet":
        """Each takes the place of its namesake, or else comes last."""
        by_name = {column.name: column for column in (*self.columns, *columns)}
        return dataclasses.replace(self, columns=list(by_name.values()))

    @functools.cached_property
    def _index(self) -> NameIndex:
        return NameIndex([column.name for column in self.columns])


def sheet_of(frame: pd.DataFrame, name: Path) -> Sheet:
    """A DataFrame's cells as text, so that they are read as a file's are."""

    def text(value: object) -> str:
        if isinstance(value, list | tuple | set | frozenset | np.ndarray):
            labels = [text(item).removeprefix(TYPED) for item in value]
            is_set = isinstance(value, set | frozenset)
            return json.dumps(sorted(labels) if is_set else labels, ensure_ascii=False)
        if isinstance(value, int | float | np.number | np.bool_) and not pd.isna(value):
            return f"{TYPED}{value * 1}"
        if pd.isna(value) is True:
            return ""
        return str(value).replace(TYPED, "").encode(errors="replace").decode()

    def texts(cells: pd.Series) -> Any:
        if cells.dtype in (np.float32, np.float64, np.int32, np.int64):
            numbers = cells.to_numpy(float if cells.dtype.kind == "f" else None)
        elif pd.api.types.infer_dtype(cells) in _HASHABLE:
            codes, values = pd.factorize(cells)
            return as_texts(["", *map(text, values)]).take(codes + 1)
        else:
            return as_texts(list(map(text, cells)))
        digits = pa.array(numbers, from_pandas=True).cast(pa.large_string())
        return pc.utf8_replace_slice(digits, 0, 0, TYPED).fill_null("")

    if len(twice := frame.columns[frame.columns.duplicated()]):
        raise InputError(f"{name}: two columns are named {twice[0]!r}. Rename one.")
    columns = [Column(str(title), texts(cells)) for title, cells in frame.items()]
    return Sheet([name], columns, np.arange(len(frame)) + 1)


def stacked(sheets: Sequence[Sheet]) -> Sheet:
    """The rows of all. An export may lack a column that nobody filled in."""
    widest = max(sheets, key=lambda sheet: len(sheet.columns))
    for sheet in sheets:
        if strays := [column.name for column in sheet.columns if not widest.find(column.name)]:
            raise InputError(
                f"{sheet.path} and {widest.path} are not of one form: the first has the columns "
                f"{listed(strays)}. Name the columns alike. A file of votes beside a table of "
                "items goes in --votes."
            )

    def texts(sheet: Sheet, name: str) -> Any:
        return column.texts if (column := sheet.find(name)) else as_texts([""] * len(sheet))

    columns = [
        Column(c.name, pa.concat_arrays([texts(sheet, c.name) for sheet in sheets]), c.is_named)
        for c in widest.columns
    ]
    numbers = np.concatenate([sheet.row_numbers for sheet in sheets])
    files = np.repeat(range(len(sheets)), list(map(len, sheets)))
    notes = [f"In {sheet.path.name}: {note}" for sheet in sheets for note in sheet.notes]
    return Sheet([sheet.path for sheet in sheets], columns, numbers, files, widest.delimiter, notes)


def _is_part(column: str, name: str) -> bool:
    stem, _, number = column.rpartition("_")
    is_position = number.isdecimal() and squeezed(stem) == squeezed(name)
    return is_position or f".{name}.".lower() in f".{column}.".lower()
