"""From a sheet to its schema, and from both to examples with candidate labels."""

import collections
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from pll_jax._base.errors import DoubtError, InputError
from pll_jax._base.limits import MOST_VALUES, require_at_most
from pll_jax._base.text import folded, is_missing, listed, tidy
from pll_jax.reading import image_lists, roles
from pll_jax.reading.columns import ColumnEncoder
from pll_jax.reading.examples import TrainingExamples
from pll_jax.reading.feature_columns import find_notations, typed_frame
from pll_jax.reading.formats.images import FULL_WHITE
from pll_jax.reading.items import by_item, separated_as_exported
from pll_jax.reading.label_sets import LabelSets, positions_of
from pll_jax.reading.label_sources import read_labels
from pll_jax.reading.layout import Layout
from pll_jax.reading.raw_columns import RawKind, holds_text, with_raw_columns
from pll_jax.reading.schema import Schema, described
from pll_jax.reading.shapes import with_shape
from pll_jax.reading.sheet import TYPED, Column, Sheet
from pll_jax.reading.vote_file import VoteFile


class _Features(NamedTuple):
    values: pd.DataFrame | np.ndarray
    description: str
    source: dict[str, Any]  # How they were read.
    unused: dict[str, str]  # With the reason.


def read_table(
    sheet: Sheet, layout: Layout, vote_file: VoteFile | None, *, pretrained: bool
) -> TrainingExamples:
    said = vote_file.left_for(sheet, layout) if vote_file else layout
    sheet, schema = described(sheet, said)
    votes, splitting = None, separated_as_exported(layout, schema)
    if vote_file:
        schema, votes = vote_file.joined_to(sheet, schema)
    elif not schema.annotators:
        sheet, schema = with_shape(sheet, schema, is_id_said=bool(layout.id_column))
        sheet, schema, votes = by_item(sheet, schema, splitting)
    schema, found = read_labels(sheet, schema, splitting, votes)
    # Columns of counts that nobody named could as well be annotators' numbered labels.
    has_votes = bool(found.annotations) and bool(
        votes or schema.annotators or layout.indicator_columns or not schema.indicators
    )
    schema = roles.with_truth(sheet, schema, found.sets, has_votes=bool(found.annotations))
    schema = roles.with_inputs(sheet, schema, has_votes=has_votes, pretrained=pretrained)
    if schema.annotators and not schema.features:
        roles.ask_about_voters(sheet, schema, found.sets, are_said=bool(layout.annotator_columns))
    features = _features(sheet, schema, layout, pretrained=pretrained)
    if not features.values.shape[1]:
        if found.annotations and not has_votes:
            raise DoubtError(
                f"{sheet.path} has no features, so its columns are votes. If they count each "
                "class's votes, name them in --indicator_columns; if they are voters' labels, in "
                "--annotator_columns.",
                indicator_columns=",".join(schema.indicators),
            )
        _require_votes(sheet, has_votes=has_votes, pretrained=pretrained)
        schema = schema.giving(id=sheet.named(schema.item if len(schema.item) == 1 else ()))
    _note_unused(features.unused, schema, sheet.notes)

    sets, unlabelled = found.sets, found.sets.mask.sum(axis=1) == 0
    labels, only_true = _true_labels(sheet, schema, sets)
    return TrainingExamples(
        path=sheet.path,
        features=features.values,
        raw_columns=features.source.get("raw_columns", {}),
        annotations=found.annotations,
        candidates=sets.mask | unlabelled[:, None],
        unlabelled=unlabelled,
        class_names=sets.class_names,
        labels=labels,
        only_true=only_true,
        groups=_groups(sheet, sheet.column(schema.group[0])) if schema.group else None,
        **id_fields(sheet.column(schema.id[0]) if schema.id else None, sheet.notes),
        notes=sheet.notes + sets.notes,
        roles=_in_words(schema, found.description, features.description),
        source=schema.stored()
        | {"delimiter": sheet.delimiter, "separator": layout.separator}
        | features.source,
    )


def _note_unused(unused: dict[str, str], schema: Schema, notes: list[str]) -> None:
    by_reason = collections.defaultdict(list)
    for name in (name for name in unused if name not in schema.id + schema.truth):
        by_reason[unused[name]].append(name)
    if reasons := "; ".join(f"{listed(own)} ({reason})" for reason, own in by_reason.items()):
        notes.append(f"Not used as features: {reasons}. --feature_columns overrides that.")


def _in_words(schema: Schema, labels: str, features: str) -> dict[str, str]:
    lines = {
        "export": schema.export.name,
        "candidates": labels,
        "features": features,
        "id": f"column {schema.id[0]}" if schema.id else "none; rows are numbered from 1",
        "true labels": f"column {schema.truth[0]}, for scoring only" if schema.truth else "none",
        "groups": f"column {schema.group[0]}" if schema.group else "",
    }
    return {role: text for role, text in lines.items() if text}


def _require_votes(sheet: Sheet, *, has_votes: bool, pretrained: bool) -> None:
    """Of a table without features."""
    cure = "Name them in --feature_columns, or put the images beside the table."
    if pretrained:
        cure += " Name free text in --text_columns."
    elif any(map(holds_text, sheet.columns)):
        cure = "Its free text needs a pretrained encoder (--encoder=auto)."
        sheet.notes.append(f"Only the votes are used. {cure}")
    if not has_votes:
        raise InputError(
            f"{sheet.path} has no column of features to learn from. {cure} Votes need none: name "
            f"their --worker_column or --annotator_columns. The columns are: {sheet.names()}."
        )


def _features(sheet: Sheet, schema: Schema, layout: Layout, *, pretrained: bool) -> _Features:
    said = {*schema.features, *schema.categorical}
    chosen = {*said, *(() if schema.features else (c.name for c in schema.free(sheet)))}
    columns = [c for c in sheet.columns if c.name in chosen - {*schema.images, *schema.texts}]
    unused = {name: why for name, why in schema.left_out.items() if name not in schema.images}
    raw = {column.name: column.cells for column in sheet.named(schema.texts)}
    kinds: dict[str, RawKind] = dict.fromkeys(raw, "text")
    for column in sheet.named(schema.images):
        files = image_lists.open_listed(sheet, column) if pretrained else None
        if files is None or files.are_small_and_grey:
            unused |= dict.fromkeys([*(c.name for c in columns), *raw], "the images are used")
            pixels, white = image_lists.read_listed(sheet, column, layout.image_size, None)
            description = f"images of {' x '.join(map(str, pixels.shape[1:]))}, from {column.name}"
            source: dict[str, Any] = {"white": white} if white != FULL_WHITE else {}
            return _Features(pixels, description, source, unused)
        raw[column.name], kinds[column.name] = files.paths, "images"

    for column in (column for column in columns if column.name not in said):
        if column.is_date or not (column.sample and column.is_named):
            unused[column.name] = (
                "dates" if column.is_date else "unnamed" if column.sample else "empty"
            )
    columns = [column for column in columns if column.name not in unused]
    numeric = [c for c in columns if c.is_numeric and c.name not in schema.categorical]
    notations = find_notations(numeric, layout.decimal)
    frame = typed_frame(sheet, columns, notations)
    encoder = ColumnEncoder.fit(frame, required=False)
    require_at_most(sheet.path, len(sheet) * encoder.width, MOST_VALUES, "feature values")
    unused |= dict.fromkeys(frame.columns.difference(encoder.names), "text that hardly repeats")
    if not (encoder.names or raw):
        return _Features(pd.DataFrame(index=range(len(sheet))), "none", {}, unused)
    sheet.notes.extend(encoder.remarks(frame := frame[encoder.names]))
    parts = [f"{'free text' if kinds[name] == 'text' else 'photos'} in {name}" for name in raw]
    source = {"notations": {column.name: notation for column, notation in notations.items()}}
    return _Features(
        with_raw_columns(frame, raw) if raw else frame,
        "; ".join(filter(None, [*parts, encoder.describe()])),
        source | ({"raw_columns": kinds} if kinds else {}),
        unused,
    )


def _true_labels(
    sheet: Sheet, schema: Schema, sets: LabelSets
) -> tuple[np.ndarray | None, list[str]]:
    """Each row's class or -1, and the classes that are never candidates."""
    if not schema.truth:
        return None, []
    column = sheet.column(schema.truth[0])
    labels = positions_of(column.distinct, sets.class_names)[column.codes]
    # A test question may allow several answers.
    unknown = [c for c in column.cells_at(labels < 0) if not (is_missing(c) or {*c} & {*"|\n"})]
    unknown = [label for label in map(tidy, unknown) if label != "-1"]
    if labels.max() < 0 or len(unknown) > (labels >= 0).sum():
        problem = "does not hold the candidates' labels" if unknown else "is empty"
        sheet.notes.append(f"No accuracy is scored: {column.name} {problem}.")
        return None, []
    only_true = list({folded(label): label for label in unknown}.values())
    return positions_of(column.distinct, sets.class_names + only_true)[column.codes], only_true


def _groups(sheet: Sheet, column: Column) -> np.ndarray:
    if "" in column.distinct:
        place = sheet.place(column, column.cells.index(""))
        raise InputError(f"{place}: the group is empty. Give every row one.")
    return np.array(list(map(folded, column.distinct)))[column.codes]


def id_fields(column: Column | None, notes: list[str]) -> dict[str, Any]:
    if column is None:
        return {}
    if not column.is_distinct:
        repeated = [name for name, count in collections.Counter(column.cells).items() if count > 1]
        notes.append(f"Some ids stand in several rows: {listed(map(repr, repeated), 4)}.")
    id_name = column.name if column.is_named else "id"
    return {"ids": pc.ascii_ltrim(column.texts, TYPED).to_pylist(), "id_name": id_name}
