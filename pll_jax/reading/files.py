"""Reads a user's file. The format is detected from the content first, and then from the name."""

import contextlib
import dataclasses
import os
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pll_jax._base.errors import InputError
from pll_jax._base.files import PathLike
from pll_jax._base.limits import MOST_CELLS, require_at_most
from pll_jax._base.text import listed, squeezed
from pll_jax.data.sources.plain_text import read_text
from pll_jax.reading import names
from pll_jax.reading.array_files import ArrayFile
from pll_jax.reading.columns import ColumnEncoder
from pll_jax.reading.corrections import CORRECTION_NAMES, corrected, refuse_labels_file
from pll_jax.reading.examples import Examples, TrainingExamples
from pll_jax.reading.formats.delimited import read_delimited
from pll_jax.reading.formats.grid import find_table
from pll_jax.reading.formats.images import FULL_WHITE, read_images
from pll_jax.reading.formats.mat import Variables, read_mat
from pll_jax.reading.formats.npz import read_npy, read_npz
from pll_jax.reading.formats.records import is_json, read_json_rows, read_parquet, unfolded
from pll_jax.reading.formats.workbook import read_workbook
from pll_jax.reading.image_lists import images_in, open_images
from pll_jax.reading.layout import Layout
from pll_jax.reading.new_rows import read_new_rows
from pll_jax.reading.raw_columns import RawKind
from pll_jax.reading.sheet import Sheet, sheet_of, stacked
from pll_jax.reading.training_rows import id_fields, read_table
from pll_jax.reading.vote_file import VoteFile

# A file, a folder with one table, several files of one form, or a DataFrame.
Rows: TypeAlias = PathLike | Sequence[PathLike] | pd.DataFrame

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
# In a folder, these count only if it has none of the above. They may be a program's side files.
_OTHER_SUFFIXES = (".xls", ".ods", ".parquet", ".jsonl", ".json", ".manifest")
_OLD_EXCEL_MAGIC = b"\xd0\xcf\x11\xe0"


def read_file(rows: Rows, layout: Layout, *, pretrained: bool = False) -> TrainingExamples:
    """Reads examples to train on. Given a folder, it reads the only table in that folder.

    With `pretrained`, photos and free text are kept as paths and strings, for an encoder.
    """
    if layout.text_columns and not pretrained:
        raise InputError(
            "Free text needs a pretrained encoder. Leave out --text_columns, or fit with "
            "--encoder=auto."
        )
    if isinstance(rows, pd.DataFrame):
        rows, layout = _with_named_axes(rows, layout)
        paths = []
        content: Sheet | Variables = _filled_sheet(rows, Path("table"), layout)
    else:
        given = [rows] if isinstance(rows, str | os.PathLike) else rows
        besides = [layout.votes, layout.corrections]
        paths = [_table_in(p, besides) if p.is_dir() else p for p in map(_existing, given)]
        said = [*layout.candidates_column, *layout.indicator_columns, *layout.annotator_columns]
        said += [*layout.text_columns, layout.worker_column or ""]
        content = _contents(paths, layout, names.CANDIDATES | {"id", *map(squeezed, said)} - {""})
    votes = _vote_file(layout)
    if isinstance(content, Sheet):
        refuse_labels_file(content)
        examples = read_table(content, layout, votes, pretrained=pretrained)
    else:
        with _naming_in_errors(paths[0]):
            examples = ArrayFile(paths[0], content, layout).training_rows(votes)
    others = (layout.votes, layout.corrections)
    files = (*paths, *(_existing(file) for file in others if isinstance(file, str | os.PathLike)))
    # New rows may use the word too. Without one, the model's classes settle every label.
    source = examples.source | ({"abstain": layout.abstain} if layout.abstain else {})
    examples = dataclasses.replace(examples, tables=tuple(paths), files=files, source=source)
    if isinstance(rows, pd.DataFrame) and not (examples.has_features or examples.ids):
        examples = _with_index_as_ids(examples, rows.index)
    if layout.corrections is None:
        return examples
    known = CORRECTION_NAMES | {"id", squeezed(examples.id_name)}
    corrections = _second_table(layout.corrections, "corrections", Layout(), known)
    return corrected(examples, corrections, layout.abstain)


def read_examples(
    rows: PathLike | pd.DataFrame,
    layout: Layout,
    *,
    source: Mapping[str, Any],
    columns: ColumnEncoder | None,
    shape: tuple[int, ...],
    class_names: Sequence[str] | None,
    any_image_size: bool = False,
) -> Examples:
    """Rows for a model that was trained on `columns`, or on arrays or images of this `shape`.

    The raw columns that `source` names come beside `columns`. With `any_image_size`, arrays of
    images keep their size, and image files are given as their paths. With `class_names`, the
    rows' candidates are read too.
    """
    if layout.corrections is not None:
        raise InputError("--corrections is for a fit. New rows have no labels to correct.")
    if layout.votes is not None and class_names is None:
        raise InputError("The votes on new rows are their candidates. Add --use_candidates.")
    separator = layout.separator or source.get("separator")
    abstain = source.get("abstain") if layout.abstain is None else layout.abstain
    layout = dataclasses.replace(layout, separator=separator, abstain=abstain)
    if source.get("raw_columns"):
        columns = columns or ColumnEncoder([], [])
    expected = columns or (None if any_image_size else shape)
    if class_names is None or (votes := _vote_file(layout)) is None:
        return _new_rows(rows, layout, source, expected, class_names)
    examples = _new_rows(rows, layout, source, expected, None)
    ids = {examples.id_name: examples.ids} if examples.ids else {}
    cells = votes.joined(ids, len(examples.features), examples.notes)
    candidates, annotations = cells.over_classes(layout, class_names)
    return dataclasses.replace(examples, candidates=candidates, annotations=annotations)


def _with_named_axes(frame: pd.DataFrame, layout: Layout) -> tuple[pd.DataFrame, Layout]:
    """As a pivot leaves them: the columns' axis names the annotators, and the index the items."""
    has_labels = layout.annotator_columns or layout.candidates_column or layout.votes is not None
    if squeezed(str(frame.columns.name)) in names.WORKERS and not has_labels:
        named = {
            layout.id_column,
            layout.label_column,
            *layout.feature_columns,
            *layout.ignore_columns,
        }
        voters = [name for name in map(str, frame.columns) if name not in named]
        layout = dataclasses.replace(layout, annotator_columns=voters)
    name = frame.index.name
    is_item = layout.votes is not None and squeezed(str(name)) in ("id", *names.ITEMS)
    if name and name not in frame and (is_item or name == layout.id_column):
        frame = frame.reset_index()
    return frame, layout


def _with_index_as_ids(examples: TrainingExamples, index: pd.Index) -> TrainingExamples:
    is_default = index.name is None and index.equals(pd.RangeIndex(len(index)))
    if is_default or len(index) != len(examples.candidates):
        return examples
    ids = index.map(str) if index.nlevels > 1 else index
    (column,) = sheet_of(pd.DataFrame({index.name or "id": ids}), examples.path).columns
    roles = examples.roles | {"id": "the index"}
    return dataclasses.replace(examples, roles=roles, **id_fields(column, examples.notes))


def _new_rows(
    rows: PathLike | pd.DataFrame,
    layout: Layout,
    source: Mapping[str, Any],
    expected: ColumnEncoder | tuple[int, ...] | None,
    class_names: Sequence[str] | None,
) -> Examples:
    """`expected` is the model's ordinary columns, its input shape, or None for any images."""
    raw = dict(source.get("raw_columns") or {})
    titles = expected.names if isinstance(expected, ColumnEncoder) else []
    if isinstance(expected, ColumnEncoder):
        is_images = not titles and list(raw.values()) == ["images"]
    else:
        is_images = expected is None or len(expected) == 2 or expected[2:] == (3,)
    if isinstance(rows, pd.DataFrame):
        content: Sheet | Variables = _unfolded_sheet(rows, path := Path("the DataFrame"), layout)
    else:
        if (path := _existing(rows)).is_dir():
            if is_images and class_names is None and not _tables_in(path, [layout.votes]):
                shape = expected if isinstance(expected, tuple) else None
                return _loose_images(path, shape, raw, source.get("white", FULL_WHITE))
            path = _table_in(path, besides=[layout.votes])
        known = [*titles, *raw, source.get("images") or ""]
        content = _content(path, layout, set(map(squeezed, known)) - {""})
    if not isinstance(content, Sheet):
        if isinstance(expected, ColumnEncoder):
            raise InputError(f"The model matches columns by name, so {path} must be a table.")
        with _naming_in_errors(path):
            return ArrayFile(path, content, layout).new_rows(expected, class_names)
    if isinstance(expected, tuple) and not is_images:
        raise InputError(
            f"The model was trained on an array without column names, so {path} must be a .mat, "
            ".npz or .npy file."
        )
    return read_new_rows(content, layout, source, expected, class_names)


def _vote_file(layout: Layout) -> VoteFile | None:
    if layout.votes is None:
        return None
    own = Layout(encoding=layout.encoding)  # The sheet, header and delimiter are the data's alone.
    return VoteFile(_second_table(layout.votes, "votes", own, names.OF_VOTES), layout)


def _second_table(
    rows: PathLike | pd.DataFrame, option: str, layout: Layout, known: Collection[str]
) -> Sheet:
    if isinstance(rows, pd.DataFrame):
        return _filled_sheet(rows, Path(option), layout)
    path = _existing(rows)
    if path.is_file() and isinstance(sheet := _content(path, layout, known), Sheet):
        return sheet
    raise InputError(f"{path} is not a table. --{option} takes one, such as a CSV file.")


def _filled_sheet(frame: pd.DataFrame, name: Path, layout: Layout) -> Sheet:
    if frame.empty:
        raise InputError(
            f"{name} is empty." if name.suffix else f"The DataFrame given as {name} is empty."
        )
    return _unfolded_sheet(frame, name, layout)


def _unfolded_sheet(frame: pd.DataFrame, name: Path, layout: Layout) -> Sheet:
    frame = unfolded(
        name, frame, {*map(squeezed, [*layout.candidates_column, layout.worker_column or ""])}
    )
    require_at_most(name, frame.size, MOST_CELLS, "cells")
    return sheet_of(frame, name)


@contextlib.contextmanager
def _naming_in_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.args = (f"{path}: {error.args[0].removeprefix(f'{path}: ')}",)
        raise


def _existing(path: PathLike) -> Path:
    if not (path := Path(path).expanduser()).exists():
        raise InputError(f"{path} does not exist.")
    return path


def _tables_in(
    folder: Path, besides: Sequence[object], suffixes: Collection[str] = _TABLE_SUFFIXES
) -> list[Path]:
    named = {Path(path).expanduser().resolve() for path in besides if isinstance(path, str | Path)}
    files = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
    tables = [path for path in files if path.suffix.lower() in suffixes]
    return [path for path in tables if path.resolve() not in named]


def _table_in(folder: Path, besides: Sequence[object]) -> Path:
    tables = _tables_in(folder, besides) or _tables_in(folder, besides, _OTHER_SUFFIXES)
    if len(tables) != 1:
        found = f"several tables: {listed(t.name for t in tables)}" if tables else "no table"
        raise InputError(
            f"{folder} holds {found}. Give the table that lists each example, or "
            "image file, beside its candidates."
        )
    return tables[0]


def _loose_images(
    folder: Path, shape: tuple[int, ...] | None, raw: dict[str, RawKind], white: int
) -> Examples:
    """Pixels of this `shape`. Without one, paths: in the model's `raw` column, if it has one."""
    if not (paths := images_in(folder)):
        raise InputError(f"{folder} holds no images.")
    ids = [path.relative_to(folder).as_posix() for path in paths]
    if shape:
        pixels = read_images(paths, lambda _: str(folder), shape, white)
        return Examples(features=pixels, ids=ids, notes=[])
    files = open_images(paths, lambda _: str(folder)).paths
    features = pd.DataFrame(dict.fromkeys(raw, files)) if raw else files
    return Examples(features=features, raw_columns=raw, ids=ids, notes=[])


def _contents(paths: Sequence[Path], layout: Layout, known: Collection[str]) -> Sheet | Variables:
    if len({path.resolve() for path in paths}) < max(len(paths), 1):
        raise InputError(f"Give one file or several different ones, not: {listed(paths)}.")
    first, *others = contents = [_content(path, layout, known) for path in paths]
    sheets = [content for content in contents if isinstance(content, Sheet)]
    if others and len(sheets) < len(paths):
        raise InputError("Only tables can be read as one. Give a .mat or .npz file alone.")
    return stacked(sheets) if others else first


def _content(path: Path, layout: Layout, known: Collection[str]) -> Sheet | Variables:
    with path.open("rb") as file:
        start, suffix = file.read(8), path.suffix.lower()
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return {"features": read_npy(path)}
    if start.startswith(b"MATLAB ") or suffix == ".mat":
        return read_mat(path)
    is_zip = start.startswith(b"PK\x03\x04")
    if suffix == ".npz" or (is_zip and _holds_arrays(path)):
        return read_npz(path)
    if start.startswith(b"PAR1\x15"):
        return _filled_sheet(read_parquet(path), path, layout)
    delimiter, notes = None, list[str]()
    if is_zip or start.startswith(_OLD_EXCEL_MAGIC):
        rows = read_workbook(path, layout.sheet, notes)
    elif is_json(path, text := read_text(path, layout.encoding, notes)):
        return _filled_sheet(read_json_rows(path, text), path, layout)
    else:
        rows, delimiter = read_delimited(path, text, layout.delimiter)
    return find_table(path, rows, notes, layout.header_row, known, delimiter)


def _holds_arrays(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(".npy") for name in archive.namelist())
    except zipfile.BadZipFile:
        return False
