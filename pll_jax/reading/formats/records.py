"""Files of named values: Parquet, JSON and JSON Lines, Label Studio's export among them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pll_jax._base.errors import InputError
from pll_jax._base.limits import MOST_CELLS, MOST_TEXT_BYTES, require_at_most

_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_GAP = re.compile(r"\s*")


def read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
            values = sum(g.column(at).num_values for g in groups for at in range(g.num_columns))
            require_at_most(path, values, MOST_CELLS, "cells")
            size = sum(group.total_byte_size for group in groups)
            require_at_most(path, size, 2 * MOST_TEXT_BYTES, "bytes unpacked")
            frame = file.read().flatten().to_pandas(integer_object_nulls=True)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is cut off or damaged ({error}). Write it again.") from error
    is_id = frame.index.name and frame.index.name not in frame
    return _with_vectors_spread(frame.reset_index(drop=not is_id))


def is_json(path: Path, text: str) -> bool:
    return bool(_START.match(text)) or path.suffix.lower() in (".json", ".jsonl", ".ndjson")


def read_json_rows(path: Path, text: str) -> pd.DataFrame:
    """A list of objects, an object on each line, or an object with a list for each column."""
    try:
        records = _records(list(_values(text)))
        if not records or not all(isinstance(record, dict) for record in records):
            raise InputError(f"{path} holds no rows. Each must be an object with named values.")
        rows = [dict(_flat(row)) for record in records for row in _annotations(record)]
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    except (TypeError, AttributeError, KeyError, RecursionError) as error:
        raise InputError(f"{path} is no table and no export of Label Studio ({error}).") from error
    require_at_most(path, len(rows) * len(set().union(*rows)), MOST_CELLS, "cells")
    return _with_vectors_spread(pd.DataFrame(rows, dtype=object))


def _values(text: str) -> Iterator[Any]:
    decoder, at = json.JSONDecoder(parse_int=lambda n: int(n) if len(n) < 19 else n), 0
    while (gap := _GAP.match(text, at)) and gap.end() < len(text):
        value, at = decoder.raw_decode(text, gap.end())
        yield value


def _records(values: list[Any]) -> list[Any]:
    if len(values) != 1 or not isinstance(whole := values[0], dict):
        return values[0] if len(values) == 1 and isinstance(values[0], list) else values
    if whole.keys() >= {"columns", "data"}:  # One of pandas' ways, as is an object for each column.
        return [dict(zip(whole["columns"], row, strict=False)) for row in whole["data"]]
    lists = [v for v in whole.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(lists) == 1 and "annotations" not in whole:
        return lists[0]
    if all(key.isdecimal() and isinstance(row, dict) for key, row in whole.items()) and not all(
        name.isdecimal() for row in whole.values() for name in row
    ):
        return list(whole.values())  # An object for each row's number.
    columns = [dict(enumerate(v)) if isinstance(v, list) else v for v in whole.values()]
    if not columns or not all(isinstance(column, dict) for column in columns):
        return values
    return [{n: c.get(at) for n, c in zip(whole, columns, strict=True)} for at in columns[0]]


def _annotations(task: dict[str, Any]) -> list[dict[str, Any]]:
    """One of Label Studio's tasks, as the rows of its CSV export. Other records stay."""
    if not (isinstance(task.get("data"), dict) and "annotations" in task):
        return [task]
    rows = []
    for annotation in [one for one in task["annotations"] if not one.get("was_cancelled")] or [{}]:
        who, results = annotation.get("completed_by"), annotation.get("result", [])
        row = {"annotator": who["id"] if isinstance(who, dict) else who}
        row |= {r["from_name"]: r["value"] for r in results if "choices" in r.get("value", ())}
        rows.append(
            {"id": task.get("id"), **task["data"], **row, "annotation_id": annotation.get("id")}
        )
    return rows


def _flat(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict) and list(value) != ["choices"]:
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value["choices"] if isinstance(value, dict) else value


def _with_vectors_spread(frame: pd.DataFrame) -> pd.DataFrame:
    """Lists of measurements, such as embeddings, get a column for each position."""
    columns = []
    for name, column in frame.items():
        lists = column.dropna()
        if column.dtype != object or not all(isinstance(v, list | np.ndarray) for v in lists):
            columns.append(column)
            continue
        is_even = lists.map(len).nunique() == 1
        vectors = pd.DataFrame(lists.tolist(), lists.index) if is_even else pd.DataFrame()
        is_numeric = all(dtype.kind in "if" for dtype in vectors.dtypes)
        is_measured = is_numeric and (vectors % 1 > 0).any(axis=None)
        columns.append(
            vectors.reindex(frame.index).add_prefix(f"{name}_") if is_measured else column
        )
    return pd.concat(columns, axis=1) if columns else frame
