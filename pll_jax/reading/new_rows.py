"""Reads a sheet of new examples in the way that a model's training rows were read."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pll_jax._base.errors import InputError
from pll_jax.reading import image_lists, roles
from pll_jax.reading.annotator_columns import find_annotators, vote_cells
from pll_jax.reading.candidate_columns import CandidateColumns
from pll_jax.reading.columns import ColumnEncoder
from pll_jax.reading.examples import Examples
from pll_jax.reading.exports import by_item
from pll_jax.reading.feature_columns import frame_as_in_training
from pll_jax.reading.formats.images import FULL_WHITE
from pll_jax.reading.label_sets import over_classes
from pll_jax.reading.layout import Layout
from pll_jax.reading.raw_columns import raw_column_as_in_training, with_raw_columns
from pll_jax.reading.sheet import Column, Sheet
from pll_jax.reading.training_rows import id_fields
from pll_jax.reading.votes import VoteCells


def read_new_rows(
    sheet: Sheet,
    layout: Layout,
    source: Mapping[str, Any],
    expected: ColumnEncoder | tuple[int, ...] | None,
    class_names: Sequence[str] | None,
) -> Examples:
    """`expected` is the model's ordinary columns, its image shape, or None for images of any size.

    With `class_names`, reads candidates.
    """
    features: pd.DataFrame | np.ndarray | list[str]
    kinds = dict(source.get("raw_columns") or {})
    votes = None
    if source.get("joined") or layout.worker_column:
        inputs = expected.names if isinstance(expected, ColumnEncoder) else []
        inputs = [*inputs, *kinds, source.get("images") or ""]
        sheet, votes = _joined(sheet, layout, source, inputs, class_names or ())
    if isinstance(expected, ColumnEncoder):
        positions = expected.find([column.name for column in sheet.columns], sheet.path)
        used = [sheet.columns[position] for position in positions]
        features = frame_as_in_training(sheet, used, expected, layout.decimal, source)
        raw = {name: raw_column_as_in_training(sheet, name, kinds) for name in kinds}
        images = [raw[name] for name in raw if kinds[name] == "images"]
        cells = {
            name: image_lists.open_listed(sheet, column).paths if column in images else column.cells
            for name, column in raw.items()
        }
        features = with_raw_columns(features, cells) if raw else features
        used += raw.values()
    else:
        listing = [column for column in sheet.columns if image_lists.names_images(column)]
        used = listing if len(listing) == 1 else [sheet.column(source.get("images") or "image")]
        images = used
        if expected is None:
            features = image_lists.open_listed(sheet, used[0]).paths
        else:
            white = source.get("white", FULL_WHITE)
            features, _ = image_lists.read_listed(sheet, used[0], expected, white)
    ids = [
        sheet.column(layout.id_column) if layout.id_column else sheet.find(source.get("id") or ""),
        *roles.find_ids(sheet, [column for column in sheet.columns if column not in used]),
        *images,
    ]
    given = layout.candidates_column or layout.indicator_columns
    names, mask = given or source.get("candidates", ["candidates"]), None
    annotators = [] if given else _annotators(sheet, layout, source)
    annotations = None
    if class_names is not None and (votes or annotators):
        votes = votes or vote_cells(sheet, annotators)
        mask, annotations = votes.over_classes(layout, class_names)
    elif class_names is not None:
        if "annotators" in source and not (given or sheet.find(names[0])):
            raise InputError(f"{sheet.path}: name the columns of votes in --annotator_columns.")
        are_indicators = bool(layout.indicator_columns if given else source.get("indicators"))
        columns = list(map(sheet.column, names))
        sets = CandidateColumns(columns, are_indicators).read(sheet, layout, class_names)
        mask = over_classes(sets, class_names, lambda row: sheet.place(columns[0], row))
    elif annotators or all(map(sheet.find, names)):
        sheet.notes.append("The file's candidates are not used. The option use_candidates would.")
    fields = id_fields(next(filter(None, ids), None), sheet.notes)
    return Examples(
        features=features,
        raw_columns=kinds,
        candidates=mask,
        annotations=annotations,
        notes=sheet.notes,
        **fields,
    )


def _joined(
    sheet: Sheet,
    layout: Layout,
    source: Mapping[str, Any],
    inputs: Sequence[str],
    known: Sequence[str],
) -> tuple[Sheet, VoteCells | None]:
    """A row for each item, where the new rows are votes as the training rows were."""
    named = {
        "feature_columns": inputs,
        "candidates_column": layout.candidates_column or source.get("candidates", []),
        "id_column": [layout.id_column or source.get("id")],
        "worker_column": [
            None if layout.votes is not None else layout.worker_column or source.get("worker")
        ],
    }
    given = collections.defaultdict[str, list[Column]](list)
    for option, names in named.items():
        given[option] = [column for name in names if name and (column := sheet.find(name))]
    if not given["candidates_column"]:
        return sheet, None
    # Without a model's classes the labels go unused, so none is in doubt.
    export = by_item(
        sheet, layout if known else dataclasses.replace(layout, abstain=""), given, known
    )
    return export.sheet, export.votes


def _annotators(sheet: Sheet, layout: Layout, source: Mapping[str, Any]) -> list[Column]:
    """Those of the model's annotators who are present, or else others that the sheet has."""
    if layout.annotator_columns or "annotators" not in source:
        return list(map(sheet.column, layout.annotator_columns))
    present = filter(None, map(sheet.find, source["annotators"]))
    return list(present) or find_annotators(sheet.columns)
