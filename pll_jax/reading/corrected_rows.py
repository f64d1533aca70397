"""Finds the row that each correction is for, in data that may have been sorted or saved since."""

import collections
import decimal
import difflib
import functools
import re
from collections.abc import Sequence

import numpy as np

from pll_jax._base.errors import InputError
from pll_jax._base.text import counted, listed
from pll_jax.reading.examples import TrainingExamples
from pll_jax.reading.numbers import TypedNumber
from pll_jax.reading.row_index import AMBIGUOUS, UNKNOWN, rows_of
from pll_jax.reading.row_keys import FEATURES_PART, ID_PART, LABELS_PART
from pll_jax.reading.sheet import Column, Sheet

# The apostrophe keeps a spreadsheet from reading a cell as a formula or a number.
_GUARD = re.compile(r"^'(?=\s*[=+\-@\d])")
_NUMBER = re.compile(r"[+-]?(\d{1,40}([.,]\d{0,40})?|[.,]\d{1,40})(e[+-]?\d\d?)?", re.IGNORECASE)
_CUT_SHORT = re.compile(r"-?\d([.,]\d{1,10})?e\+[1-9]\d", re.IGNORECASE)  # As in 1.23457E+15.
# Numbers that a spreadsheet would not have left so: with idle zeros, or a sixteenth digit.
_UNTOUCHED = re.compile(r"0\d+|\d+\.\d+0|\d{15,}[1-9]")
_ROUNDINGS = [decimal.Context(15, way) for way in (decimal.ROUND_DOWN, decimal.ROUND_HALF_UP)]
_NEARLY_ALL = 0.9
_KEEP_THE_KEY = "Keep the column row_key, or open the file with its ids as text."


def unguarded(column: Column) -> list[str]:
    return [_GUARD.sub("", cell) for cell in column.cells]


class CorrectedRows:
    """A line is a row of the corrections, and a row is one of the data."""

    def __init__(self, examples: TrainingExamples, sheet: Sheet, id_column: Column) -> None:
        self.examples, self.sheet, self.column = examples, sheet, id_column
        self._ids, row_ids, keys = unguarded(id_column), examples.row_ids, sheet.find("row_key")
        self._keys = [key.lower() for key in keys.cells] if keys else [""] * len(sheet)
        # The row that each line's id names. In the data's own order, ids may even repeat.
        is_same = self._ids == row_ids
        self._named = np.arange(len(sheet)) if is_same else rows_of(self._ids, row_ids)
        self._rows_by = functools.cache(self._index)

    def find(self, lines: Sequence[int], notes: list[str]) -> list[int]:
        if self.examples.ids:
            self._refuse_renumbered_ids()
            return [self._by_id(line) for line in lines]
        rows = self._by_key(notes) if any(self._keys) else self._named
        for line in (line for line in lines if rows[line] < 0):
            if not self._keys[line]:
                raise self._unknown(line)
            raise self._error(
                line,
                "the data has no ids, and none of its rows is now as this one was at the fit. Give "
                "the data as it was. If its rows are in the same order, delete the column row_key.",
            )
        if not all(self._keys[line] for line in lines):
            notes.append(
                f"The data has no ids and {self.sheet.path.name} no row_key, so its ids are taken "
                "as row numbers from 1. That is wrong if the data was sorted or cut since the fit."
            )
        return [int(rows[line]) for line in lines]

    def _index(self, start: int, stop: int | None) -> dict[str, list[int]]:
        rows = collections.defaultdict(list)
        for row, key in enumerate(self.examples.row_keys):
            rows[key[start:stop]].append(row)
        return rows

    def _sharing(self, line: int, part: slice = slice(0, None)) -> list[int]:
        """The rows whose key agrees with this line's in that part."""
        key = self._keys[line][part]
        return self._rows_by(part.start, part.stop).get(key, []) if key else []

    def _agrees(self, line: int, part: slice = slice(0, None)) -> bool:
        """Whether the row that this line's id names has its key."""
        row = self._named[line]
        return row >= 0 and self.examples.row_keys[row][part] == self._keys[line][part]

    def _by_key(self, notes: list[str]) -> np.ndarray:
        """Without ids. Rows with equal keys are interchangeable, but each serves one line."""
        pairs = list(zip(self._ids, self._keys, strict=True))
        first = {pair: line for line, pair in reversed(list(enumerate(pairs)))}
        lines = sorted(first.values())
        rows = {line: self._named[line] for line in lines if self._agrees(line)}
        taken = set(rows.values())
        free = {
            key: [row for row in reversed(found) if row not in taken]
            for key, found in self._rows_by(0, None).items()
        }
        for line in (line for line in lines if line not in rows):
            if twins := free.get(self._keys[line]):
                rows[line] = twins.pop()
            elif (
                self.examples.has_features and len(found := self._sharing(line, FEATURES_PART)) == 1
            ):
                rows[line] = found[0]
        if moved := sum(row != self._named[line] for line, row in rows.items()):
            twin = next((line for line in lines if len(self._sharing(line)) > 1), None)
            if twin is not None and not self.examples.has_features:
                raise self._error(
                    twin,
                    "the rows have moved since the fit, and without ids nothing tells this item "
                    "from others with the same votes. Give the data in the order that it had.",
                )
            notes.append(f"Found {counted(moved, 'row')} by row_key, at another place in the data.")
        rest, taken = [line for line in lines if line not in rows], set(rows.values())
        if rest and not self.examples.has_features:  # Votes have changed, so twins may be chance.
            rows = {line: row for line, row in rows.items() if row == self._named[line]}
        # New columns or votes change keys, but the rest of each key still vouches for the order.
        parts = [LABELS_PART, FEATURES_PART][: 1 + self.examples.has_features]
        agreeing = max(sum(self._agrees(line, part) for line in lines) for part in parts)
        is_in_order = not moved and agreeing >= _NEARLY_ALL * len(lines)
        numbered = [line for line in rest if is_in_order or not self._keys[line]]
        rows |= {line: self._named[line] for line in numbered if self._named[line] not in taken}
        if rest and is_in_order:
            notes.append(
                f"{counted(len(rest), 'row')} of the data changed since the fit. The order seems "
                "the same, so they are found by their numbers."
            )
        return np.array([rows.get(first[pair], UNKNOWN) for pair in pairs])

    def _refuse_renumbered_ids(self) -> None:
        """Ids that only count the rows, as pandas' index does, are given anew after sorting."""
        if not (self.examples.has_features and any(self._keys)):
            return
        moved = [
            line
            for line in range(len(self.sheet))
            if self._agrees(line, ID_PART)
            and not self._agrees(line, FEATURES_PART)
            and self._sharing(line, slice(FEATURES_PART.start, None))
        ]
        if len(moved) > 1 or len(moved) == len(self.sheet):
            raise self._error(
                moved[0],
                f"the row that had the id {self._ids[moved[0]]!r} at the fit has another now, and "
                f"so have {len(moved) - 1:,} more. Give the data with the ids that it had.",
            )

    def _by_id(self, line: int) -> int:
        name, row, row_ids = self._ids[line], int(self._named[line]), self.examples.row_ids
        if self._keys[line] and self._agrees(line):
            return row
        rivals = self._numbers.get(_value(name), set())
        keyed = self._sharing(line) or self._sharing(line, slice(0, FEATURES_PART.stop))
        if not keyed and self._keys[line] and self._agrees(line, ID_PART):
            return row
        keyed = keyed or self._sharing(line, ID_PART)
        if len({self.examples.row_keys[twin] for twin in keyed}) == 1:
            is_other_id = row >= 0 and row_ids[row] != row_ids[keyed[0]]
            if is_other_id and keyed[0] not in rivals and not _CUT_SHORT.fullmatch(name):
                owner = row_ids[keyed[0]]
                raise self._error(line, f"the row_key is that of {owner!r}. Correct or empty it.")
            return keyed[0]
        is_exact = row >= 0 and row_ids[row] == name
        if _CUT_SHORT.fullmatch(name) and not is_exact:
            raise self._error(
                line, f"a spreadsheet has cut the id short: {name!r}. {_KEEP_THE_KEY}"
            )
        if is_exact and self._is_as_written(line):
            return row
        if len(names := sorted({row_ids[rival] for rival in rivals})) > 1:
            raise self._error(
                line,
                f"{name!r} is how a spreadsheet saves each of the ids {listed(map(repr, names), 4)}"
                f". {_KEEP_THE_KEY} An id after an apostrophe is taken as it stands.",
            )
        if row == AMBIGUOUS or (row == UNKNOWN and len(rivals) > 1):
            raise self._error(
                line,
                f"{name!r} fits several rows of the data. Keep the column row_key, or give each "
                "row an id of its own.",
            )
        if row == UNKNOWN and not rivals:
            raise self._unknown(line)
        return row if row >= 0 else min(rivals)

    def _is_as_written(self, line: int) -> bool:
        cell = self.column.cells[line]
        is_text = self.sheet.delimiter is None or cell.startswith("'") or self._kept_its_ids
        return is_text and not isinstance(cell, TypedNumber)

    @functools.cached_property
    def _kept_its_ids(self) -> bool:
        """Whether the file shows that no spreadsheet has read its ids as numbers."""
        return any(map(_UNTOUCHED.fullmatch, {*self.column.distinct} & {*self.examples.row_ids}))

    @functools.cached_property
    def _numbers(self) -> dict[decimal.Decimal | None, set[int]]:
        """The rows whose id may be saved as each number."""
        rows = collections.defaultdict(set)
        for row, name in enumerate(self.examples.row_ids):
            if (value := _value(name)) is not None:
                rounded = (rounding.plus(value) for rounding in _ROUNDINGS)
                for number in (value, _value(repr(float(value))), *rounded):
                    rows[number].add(row)
        return {number: found for number, found in rows.items() if number is not None}

    def _unknown(self, line: int) -> InputError:
        name, known = self._ids[line], self.examples.row_ids
        similar = difflib.get_close_matches(name, known, n=1)
        hint = f" Did you mean {similar[0]!r}?" if similar else ""
        if re.search(r"\d[-/. ]\w|\w[-/. ]\d", name):
            hint += f" A spreadsheet may have made a date of it. {_KEEP_THE_KEY}"
        return self._error(line, f"the data has no id {name!r}.{hint} It has: {listed(known)}.")

    def _error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.sheet.place(self.column, line)}: {problem}")


def _value(name: str) -> decimal.Decimal | None:
    return decimal.Decimal(name.replace(",", ".")) if _NUMBER.fullmatch(name) else None
