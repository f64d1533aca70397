"""Reads a sheet of new examples in the way that a model's training rows were read."""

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
from pll_jax.reading.feature_columns import frame_as_in_training
from pll_jax.reading.formats.images import FULL_WHITE
from pll_jax.reading.items import by_item, separated_as_exported
from pll_jax.reading.label_sets import over_classes
from pll_jax.reading.layout import Layout
from pll_jax.reading.raw_columns import raw_column_as_in_training, with_raw_columns
from pll_jax.reading.schema import Schema, described, with_joint_id
from pll_jax.reading.shapes import with_shape
from pll_jax.reading.sheet import Column, Sheet
from pll_jax.reading.training_rows import id_fields
from pll_jax.reading.votes import counted_votes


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
    kinds, votes = dict(source.get("raw_columns") or {}), None
    inputs = [*getattr(expected, "names", ()), *kinds, source.get("images") or ""]
    sheet, schema = _schema(sheet, layout, source, inputs)
    # Without a model's classes the labels go unused, so none is in doubt.
    layout = dataclasses.replace(layout, abstain=layout.abstain if class_names else "")
    layout = separated_as_exported(layout, schema)
    if schema.labels and (source.get("joined") or source.get("worker") or schema.worker):
        sheet, schema = with_shape(sheet, schema, is_id_said=bool(layout.id_column))
    if schema.labels:
        sheet, schema, votes = by_item(sheet, schema, layout, class_names or ())
    features, used, images = _features(sheet, layout, source, expected)
    others = [column for column in sheet.columns if column not in used]
    ids = [
        *sheet.named(schema.id),
        *sheet.parts(source.get("id") or ""),
        *roles.find_ids(sheet, others),
        *images,
        None,
    ]
    mask = annotations = None
    if class_names is None:
        if schema.labels or schema.annotators:
            sheet.notes.append(
                "The file's candidates are not used. The option use_candidates would."
            )
    elif votes or schema.annotators:
        votes = votes or vote_cells(sheet, sheet.named(schema.annotators))
        mask, annotations = votes.over_classes(layout, class_names)
    else:
        if "annotators" in source and not schema.labels:
            raise InputError(f"{sheet.path}: name the columns of votes in --annotator_columns.")
        columns = sheet.named(schema.labels or source.get("candidates", ["candidates"]))
        sets = CandidateColumns(columns, bool(schema.indicators)).read(sheet, layout, class_names)
        mask = over_classes(sets, class_names, lambda row: sheet.place(columns[0], row))
        if sets.counts is not None:
            annotations = counted_votes(sets.counts @ sets.onto(class_names))
    fields = id_fields(ids[0], sheet.notes)
    return Examples(
        features=features,
        raw_columns=kinds,
        candidates=mask,
        annotations=annotations,
        notes=sheet.notes,
        **fields,
    )


def _schema(
    sheet: Sheet, layout: Layout, source: Mapping[str, Any], inputs: Sequence[str]
) -> tuple[Sheet, Schema]:
    """What the user and the export leave open is as in training, if the sheet has those columns."""

    def present(*names: str | None) -> list[Column]:
        return [column for name in names if name for column in sheet.parts(name)[:1]]

    worker = None if layout.votes is not None else layout.worker_column
    said = dataclasses.replace(layout, worker_column=worker, feature_columns=())
    sheet, schema = described(sheet, said, also=[*inputs, *source.get("candidates", ())])
    if not schema.id and all(map(sheet.find, (source.get("id") or "").split(","))):
        sheet, _ = with_joint_id(sheet, source["id"])
    ids, item = present(source.get("id")), present(*source.get("item", ()))
    is_whole = len(item) == len(source.get("item", ())) and not layout.id_column
    # An id that never repeats may number the votes, and so must not decide the item.
    schema = schema.giving(features=present(*inputs), id=[c for c in ids if not c.is_distinct])
    schema = schema.giving(item=item * (is_whole and not any(c.is_distinct for c in item)))
    if not (schema.labels or schema.annotators) and "annotators" in source:
        schema = schema.giving(
            annotators=present(*source["annotators"]) or find_annotators(sheet.columns)
        )
    stored = source.get("candidates", ["candidates"])
    if not (schema.labels or schema.annotators) and all(map(sheet.parts, stored)):
        role = "indicators" if source.get("indicators") else "candidates"
        schema = schema.giving(**{role: sheet.named(stored)})
    is_long = layout.votes is None and schema.labels
    return sheet, schema.giving(worker=present(source.get("worker"))) if is_long else schema.opened(
        "worker"
    )


def _features(
    sheet: Sheet,
    layout: Layout,
    source: Mapping[str, Any],
    expected: ColumnEncoder | tuple[int, ...] | None,
) -> tuple[pd.DataFrame | np.ndarray | list[str], list[Column], list[Column]]:
    """The features, the columns that they come from, and those of them that list images."""
    if not isinstance(expected, ColumnEncoder):
        listing = [column for column in sheet.columns if image_lists.names_images(column)]
        used = listing if len(listing) == 1 else [sheet.column(source.get("images") or "image")]
        if expected is None:
            return image_lists.open_listed(sheet, used[0]).paths, used, used
        white = source.get("white", FULL_WHITE)
        return image_lists.read_listed(sheet, used[0], expected, white)[0], used, used
    positions = expected.find([column.name for column in sheet.columns], sheet.path)
    used, kinds = [sheet.columns[at] for at in positions], source.get("raw_columns") or {}
    frame = frame_as_in_training(sheet, used, expected, layout.decimal, source)
    raw = {name: raw_column_as_in_training(sheet, name, kinds) for name in kinds}
    images = [raw[name] for name in raw if kinds[name] == "images"]
    cells = {
        name: image_lists.open_listed(sheet, column).paths if column in images else column.cells
        for name, column in raw.items()
    }
    return with_raw_columns(frame, cells) if raw else frame, [*used, *raw.values()], images
