"""Parquet, JSON and JSON Lines. A nested field becomes a column with a name such as ``a.b``."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pll_jax._base.errors import InputError
from pll_jax._base.limits import MOST_CELLS, MOST_TEXT_BYTES, require_at_most
from pll_jax._base.text import squeezed
from pll_jax.reading.names import LABEL_LISTS

_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_GAP = re.compile(r"\s*")
_NAMING_KEYS = ("from_name", "task")  # Label Studio and Zooniverse list answers under such names.
_MOST_LABELS = 16  # A longer list of whole numbers is a vector.


class _Gathered(list[Any]):
    """One field of all the objects in a list."""


def read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
            values = sum(g.column(at).num_values for g in groups for at in range(g.num_columns))
            require_at_most(path, values, MOST_CELLS, "cells")
            size = sum(group.total_byte_size for group in groups)
            require_at_most(path, size, 2 * MOST_TEXT_BYTES, "bytes unpacked")
            frame = file.read().to_pandas(integer_object_nulls=True)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is cut off or damaged ({error}). Write it again.") from error
    return frame.reset_index(drop=not frame.index.name or frame.index.name in frame)


def is_json(path: Path, text: str) -> bool:
    return bool(_START.match(text)) or path.suffix.lower() in (".json", ".jsonl", ".ndjson")


def read_json_rows(path: Path, text: str) -> pd.DataFrame:
    """A list of objects, an object on each line, or an object of rows or of columns."""
    try:
        records = _records(list(_values(text)))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if not records or not all(isinstance(record, dict) for record in records):
        raise InputError(f"{path} holds no rows. Each must be an object with named values.")
    return _frame(path, records)


def unfolded(path: Path, frame: pd.DataFrame, label_names: Collection[str] = ()) -> pd.DataFrame:
    """With a column for each nested field, and for each position of a vector."""
    parts = []
    for name, column in frame.items():
        if column.dtype == object and any(map(_is_nested, column)):
            try:
                records = [dict(_fields(str(name), value)) for value in column]
            except RecursionError as error:
                raise InputError(f"{path}: the field {name!r} is nested too deeply.") from error
            columns = [field for _, field in _frame(path, records).set_axis(frame.index).items()]
        else:
            columns = [column]
        parts += [_spread(_unwrapped(column), {*label_names}) for column in columns]
    return pd.concat(parts, axis=1) if parts else frame


def _values(text: str) -> Iterator[Any]:
    decoder, at = json.JSONDecoder(parse_int=lambda n: int(n) if len(n) < 19 else n), 0
    while (gap := _GAP.match(text, at)) and gap.end() < len(text):
        value, at = decoder.raw_decode(text, gap.end())
        yield value


def _records(values: list[Any]) -> list[Any]:
    if len(values) != 1 or not isinstance(whole := values[0], dict):
        return values[0] if len(values) == 1 and isinstance(values[0], list) else values
    names, rows = whole.get("columns"), whole.get("data")  # As pandas writes with "split".
    if isinstance(names, list) and isinstance(rows, list) and all(type(r) is list for r in rows):
        return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    lists = [v for v in whole.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(lists) == 1 and "annotations" not in whole:
        return lists[0]
    parts = [dict(enumerate(v)) if isinstance(v, list) else v for v in whole.values()]
    if not parts or not all(isinstance(part, dict) for part in parts):
        return values
    # Rows have numbers for names, or else outnumber the fields.
    is_counted = [all(str(key).isdecimal() for key in part) for part in (whole, parts[0])]
    if is_counted[1] or (not is_counted[0] and len(whole) <= len(parts[0])):
        return [{n: c.get(at) for n, c in zip(whole, parts, strict=True)} for at in parts[0]]
    is_index = list(whole) == [str(number) for number in range(len(whole))]
    return parts if is_index else [{"id": key} | row for key, row in zip(whole, parts, strict=True)]


def _frame(path: Path, records: list[dict[str, Any]]) -> pd.DataFrame:
    require_at_most(path, len(records) * len(set().union(*records)), MOST_CELLS, "cells")
    return pd.DataFrame(records, dtype=object)


def _is_nested(value: Any) -> bool:
    is_list = isinstance(value, list | np.ndarray) and len(value) > 0
    return isinstance(value, dict) or (is_list and all(isinstance(item, dict) for item in value))


def _fields(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            is_wrapper = key == "choices" or (str(key).isdecimal() and isinstance(inner, dict))
            yield from _fields(name if is_wrapper and len(value) == 1 else f"{name}.{key}", inner)
    elif not _is_nested(value):
        is_empty = (
            len(value) == 0 if isinstance(value, list | np.ndarray) else pd.isna(value) is True
        )
        yield from [(name, value)] * (not is_empty)
    elif keys := [k for k in _NAMING_KEYS if all(k in item and "value" in item for item in value)]:
        for item in value:
            yield from _fields(f"{name}.{item[keys[0]]}", item["value"])
    else:
        items = [dict(_fields(name, item)) for item in value]
        for field in dict.fromkeys(field for item in items for field in item):
            yield field, _Gathered(item.get(field) for item in items)


def _unwrapped(column: pd.Series) -> pd.Series:
    """Where no row lists more than one object, the list says nothing."""
    sizes = {len(v) for v in column if isinstance(v, _Gathered)} if column.dtype == object else ()
    if sizes != {1}:
        return column
    values = [value[0] if isinstance(value, _Gathered) else value for value in column]
    return _unwrapped(pd.Series(values, column.index, object, column.name))


def _spread(column: pd.Series, label_names: set[str]) -> pd.Series | pd.DataFrame:
    """Lists of measurements, such as embeddings, get a column for each position."""
    if column.dtype != object or not len(lists := column.dropna()):
        return column
    if not all(type(v) in (list, np.ndarray) and len(v) == len(lists.iloc[0]) for v in lists):
        return column
    values = pd.DataFrame(lists.tolist()).to_numpy()
    if values.dtype.kind not in "iuf" or not values.size:
        return column
    is_long, has_repeats = values.shape[1] > _MOST_LABELS, (np.diff(np.sort(values)) == 0).any()
    field = squeezed(str(column.name).rpartition(".")[2])
    is_named = {field, squeezed(str(column.name))} & (label_names | LABEL_LISTS)
    is_wide = values.min() < 0 or np.ptp(values) > len(values)
    if not ((values % 1 > 0).any() or (not is_named and (is_long or has_repeats or is_wide))):
        return column
    spread = np.full((len(column), values.shape[1]), np.nan)
    spread[column.notna()] = values
    return pd.DataFrame(spread, column.index).add_prefix(f"{column.name}_")
