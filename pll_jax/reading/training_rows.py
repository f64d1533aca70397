"""Reads a sheet as examples with candidate labels."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pll_jax._base.errors import InputError
from pll_jax._base.limits import MOST_VALUES, require_at_most
from pll_jax._base.text import folded, is_missing, listed, squeezed, tidy, words
from pll_jax.reading import image_lists, roles
from pll_jax.reading.columns import ColumnEncoder
from pll_jax.reading.examples import TrainingExamples
from pll_jax.reading.exports import by_item, is_input
from pll_jax.reading.feature_columns import Notation, find_notations, is_date, typed_frame
from pll_jax.reading.formats.images import FULL_WHITE
from pll_jax.reading.label_sets import LabelSets, positions_of
from pll_jax.reading.label_sources import read_labels
from pll_jax.reading.layout import Layout
from pll_jax.reading.raw_columns import RawKind, holds_text, with_raw_columns
from pll_jax.reading.sheet import Column, Sheet
from pll_jax.reading.vote_file import ITEMS, VoteFile

_IMAGE_PROBES = 20
_IMAGE_WORDS = {"image", "img", "photo", "picture", "file", "filename"}
_REMARK_WORDS = {"notes", "remark", "remarks", "comments"}  # A comment may be the text to label.
# The pairs of options that may name the same column.
_COMPATIBLE = (
    {"feature_columns", "categorical_columns"},
    {"feature_columns", "text_columns"},
    {"id_column", "group_column"},
)


class _Features(NamedTuple):
    values: pd.DataFrame | np.ndarray
    raw_columns: dict[str, RawKind]
    notations: dict[Column, Notation]
    description: str
    white: int = FULL_WHITE


def read_table(
    sheet: Sheet, layout: Layout, votes: VoteFile | None, *, pretrained: bool
) -> TrainingExamples:
    num_rows = len(sheet)
    if votes:  # The annotators' column is in their file.
        layout = dataclasses.replace(layout, worker_column=None)
    export = by_item(sheet, layout, _named_columns(sheet, layout))
    sheet, layout, vote_cells, bookkeeping, item = export
    if layout.worker_column and not vote_cells:
        raise InputError(
            f"{sheet.path}: --worker_column needs one column of labels. Name it in "
            f"--candidates_column, and the item's in --id_column. The columns are: {sheet.names()}."
        )
    given, notes = _named_columns(sheet, layout), sheet.notes
    taken = {column for columns in given.values() for column in columns}
    unused = [column for column in sheet.columns if column not in {*taken, *bookkeeping}]

    def claim(found: Sequence[Column]) -> list[Column]:
        unused[:] = [column for column in unused if column not in found]
        return list(found)

    if votes:
        given["id_column"] = given["id_column"] or claim(_shared_ids(unused, votes))
        keys = _key_columns(sheet, given, unused, votes)
        vote_cells = votes.joined({key.name: key.cells for key in keys}, len(sheet), notes)
    found = read_labels(sheet, layout, given, unused, vote_cells)
    claim(found.columns)
    sets, unlabelled = found.sets, found.sets.mask.sum(axis=1) == 0
    has_votes = bool(vote_cells or "annotators" in found.source)

    truth, giveaways = map(claim, roles.find_true_labels(unused, sets))
    if given["label_column"]:
        truth, giveaways = given["label_column"], truth + giveaways
    texts = claim(_text_columns(given, unused)) if pretrained else []
    images = _image_column(sheet, given["feature_columns"] or unused, has_votes=has_votes)
    if not (unused or texts or given["feature_columns"] or given["categorical_columns"]):
        # There is nothing else to learn from.
        images = _image_column(sheet, given["id_column"], has_votes=has_votes)
    ids = claim(roles.find_ids(sheet, [column for column in unused if column not in images]))
    if has_votes:
        ids += claim([column for column in unused if _names_items(column)])
        ids.sort(key=lambda column: not column.is_distinct)
    ids = given["id_column"] + ids
    others = [*texts, *(column for column in unused if column not in images)]
    images = images or _bare_image_column(sheet, given["feature_columns"] or ids + unused, others)
    left_out = {column: "an id" for column in ids[1:] if column not in images}
    left_out |= dict.fromkeys(giveaways, "it may tell the class")
    left_out |= dict.fromkeys(bookkeeping, "it is about the labelling")
    id_column = next(iter(ids or images), None)
    is_named = given["feature_columns"] + given["categorical_columns"] + given["text_columns"]
    if has_votes and not (is_named or images) and all(map(_holds_remarks, unused + texts)):
        left_out |= dict.fromkeys(unused + texts, "remarks, or the same in every row")
        unused, texts = [], []

    chosen = given["feature_columns"] or unused + given["categorical_columns"]
    features = _features(
        sheet, layout, given, chosen, images, texts, left_out, pretrained=pretrained
    )
    if not features.values.shape[1]:
        # Unless they are named, columns of counts could as well be annotators' numbered labels.
        has_votes |= bool(found.annotations and layout.indicator_columns)
        _require_votes(sheet, has_votes=has_votes, pretrained=pretrained)
        id_column = id_column or item
        left_out = {column: why for column, why in left_out.items() if column not in bookkeeping}
    if "annotators" in found.source and not (given["feature_columns"] or images or texts):
        unnamed = [c for c in truth + giveaways if c not in given["label_column"]]
        used = [c for c in unused if c not in left_out]
        _refuse_unclear_columns(sheet, used, unnamed, sets, has_id=bool(id_column))
    if left_out:
        reasons = (f"{column.name} ({reason})" for column, reason in left_out.items())
        notes.append(f"Not used as features: {listed(reasons)}. --feature_columns overrides that.")

    labels, only_true = _true_labels(truth[0], sets, notes) if truth else (None, [])
    descriptions = {
        "candidates": found.description,
        "features": features.description,
        "id": f"column {id_column.name}" if id_column else "none; rows are numbered from 1",
        "true labels": f"column {truth[0].name}, for scoring only" if truth else "none",
    }
    if given["group_column"]:
        descriptions["groups"] = f"column {given['group_column'][0].name}"
    return TrainingExamples(
        path=sheet.path,
        features=features.values,
        raw_columns=features.raw_columns,
        annotations=found.annotations,
        candidates=sets.mask | unlabelled[:, None],
        unlabelled=unlabelled,
        class_names=sets.class_names,
        labels=labels,
        only_true=only_true,
        groups=_groups(sheet, *given["group_column"]) if given["group_column"] else None,
        **id_fields(id_column, notes),
        notes=notes + sets.notes,
        roles=descriptions,
        source={
            "id": id_column.name if id_column else None,
            "images": images[0].name if images else None,
            **found.source,
            "delimiter": sheet.delimiter,
            "notations": {column.name: notation for column, notation in features.notations.items()},
            "separator": layout.separator,
            **({"joined": True} if len(sheet) < num_rows else {}),
            **({"worker": layout.worker_column} if layout.worker_column else {}),
            **({"white": features.white} if features.white != FULL_WHITE else {}),
            **({"raw_columns": features.raw_columns} if features.raw_columns else {}),
        },
    )


def _named_columns(sheet: Sheet, layout: Layout) -> dict[str, list[Column]]:
    """The columns that each option names."""
    given, owners = {}, dict[Column, str]()
    for option, value in vars(layout).items():
        if not option.endswith(("_column", "_columns")):
            continue
        names = [value] if isinstance(value, str) else value or ()
        given[option] = list(dict.fromkeys(map(sheet.column, names)))
        for column in given[option]:
            both = {option, owners.setdefault(column, option)}
            if len(both) > 1 and both not in _COMPATIBLE:
                raise InputError(f"{column.name!r} is named in both {' and '.join(sorted(both))}.")
    return given


def _shared_ids(columns: Sequence[Column], votes: VoteFile) -> list[Column]:
    """A column such as task, which the votes have too, is the id wherever it stands."""
    shared = [c for c in columns if votes.has_item_column(c.name) and not is_input(c)]
    return [column for column in shared if column.is_distinct][:1]


def _names_items(column: Column) -> bool:
    """Beside votes, a column such as item is an id, whatever numbers it holds."""
    is_named = squeezed(column.name) in ITEMS and not is_input(column)
    return is_named and bool(column.codes.max() + 1 >= 0.9 * len(column.codes))


def _holds_remarks(column: Column) -> bool:
    return bool(_REMARK_WORDS & {*words(column.name)}) or not column.codes.any()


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


def _refuse_unclear_columns(
    sheet: Sheet,
    features: Sequence[Column],
    truths: Sequence[Column],
    sets: LabelSets,
    *,
    has_id: bool,
) -> None:
    """Beside annotators' columns, what would be the only features may be more votes or the item."""
    voters = [
        column
        for column in [*features, *truths]
        if (positions_of(column.sample, sets.class_names) >= 0).all()
        and not (roles.is_named_as_truth(column) or squeezed(column.name) in roles.TARGET_NAMES)
    ]
    if voters and {*features} <= {*voters}:
        raise InputError(
            f"{sheet.path}: {listed(c.name for c in voters)} may hold votes too. Name all voters "
            "in --annotator_columns, true labels in --label_column, and the rest in "
            "--feature_columns or --ignore_columns."
        )
    numbers = [c for c in features if c.is_distinct and all(map(roles.is_whole, c.sample))]
    if len(features) == len(numbers) == 1 and not has_id:
        raise InputError(
            f"{sheet.path}: {numbers[0].name} may be the item's id or its only feature. Name it in "
            "--id_column or --feature_columns."
        )


def _key_columns(
    sheet: Sheet, given: Mapping[str, list[Column]], unused: Sequence[Column], votes: VoteFile
) -> list[Column]:
    """The columns by which the votes may name a row."""
    ids = given["id_column"] or roles.find_ids(sheet, [c for c in unused if not is_input(c)])[:1]
    inputs = [column for column in sheet.columns if is_input(column)]
    return ids + [c for c in inputs if image_lists.names_images(c) or votes.has_item_column(c.name)]


def _text_columns(given: Mapping[str, list[Column]], unused: Sequence[Column]) -> list[Column]:
    named = {*given["text_columns"], *given["categorical_columns"]}
    columns = [column for column in given["feature_columns"] or unused if column not in named]
    return given["text_columns"] + list(filter(holds_text, columns))


def _features(
    sheet: Sheet,
    layout: Layout,
    given: Mapping[str, list[Column]],
    chosen: Sequence[Column],
    images: Sequence[Column],
    texts: Sequence[Column],
    left_out: dict[Column, str],
    *,
    pretrained: bool,
) -> _Features:
    """Adds to `left_out` the columns that it cannot use, each with the reason."""
    ordinary = [column for column in chosen if column not in images and column not in texts]
    raw = {column.name: column.cells for column in texts}
    kinds: dict[str, RawKind] = dict.fromkeys(raw, "text")
    for column in images:
        files = image_lists.open_listed(sheet, column) if pretrained else None
        if files is None or files.are_small_and_grey:
            left_out |= dict.fromkeys([*ordinary, *texts], "the images are used")
            pixels, white = image_lists.read_listed(sheet, column, layout.image_size, None)
            size = " x ".join(map(str, pixels.shape[1:]))
            return _Features(pixels, {}, {}, f"images of {size}, from {column.name}", white)
        raw[column.name], kinds[column.name] = files.paths, "images"
    frame, encoder, notations = _frame(sheet, ordinary, given, left_out, layout)
    if not (encoder.names or raw):
        return _Features(pd.DataFrame(index=range(len(sheet))), {}, {}, "none")
    sheet.notes.extend(encoder.remarks(frame))
    parts = [f"{'free text' if kinds[name] == 'text' else 'photos'} in {name}" for name in raw]
    description = "; ".join(filter(None, [*parts, encoder.describe()]))
    return _Features(with_raw_columns(frame, raw) if raw else frame, kinds, notations, description)


def _image_column(sheet: Sheet, columns: Sequence[Column], *, has_votes: bool) -> list[Column]:
    """The column that lists images, if any. Missing ones are ignored beside numbers or votes."""
    named = [column for column in columns if image_lists.names_images(column)]
    present = [c for c in named if any(image_lists.locate(sheet, c.sample[:_IMAGE_PROBES]))]
    others = set(columns) - set(roles.find_ids(sheet, columns))
    if len(present) > 1:
        raise InputError(
            f"{sheet.path}: {listed(c.name for c in present)} all list images. Choose one with "
            "--feature_columns."
        )
    if named and not present and (has_votes or any(c.is_numeric for c in others)):
        sheet.notes.append(f"The images that {named[0].name} lists are not beside the table.")
        return []
    return present or named[:1]


def _bare_image_column(
    sheet: Sheet, columns: Sequence[Column], others: Sequence[Column]
) -> list[Column]:
    """Image names without an extension. Beside features, a plain id is taken to be just that."""
    likely = [
        c for c in columns if c.sample and (others in ([], [c]) or _IMAGE_WORDS & {*words(c.name)})
    ]
    return [c for c in likely if all(image_lists.locate(sheet, c.sample[:_IMAGE_PROBES]))][:1]


def _frame(
    sheet: Sheet,
    chosen: Sequence[Column],
    given: Mapping[str, list[Column]],
    left_out: dict[Column, str],
    layout: Layout,
) -> tuple[pd.DataFrame, ColumnEncoder, dict[Column, Notation]]:
    named = {*given["feature_columns"], *given["categorical_columns"]}
    for column in (column for column in chosen if column not in named):
        if is_date(column):
            left_out[column] = "dates"
        elif not (column.sample and column.is_named):
            left_out[column] = "unnamed" if column.sample else "empty"
    used = [column for column in sheet.columns if column in chosen and column not in left_out]
    numeric = [c for c in used if c.is_numeric and c not in given["categorical_columns"]]
    notations = find_notations(numeric, layout.decimal)
    frame = typed_frame(sheet, used, notations)
    encoder = ColumnEncoder.fit(frame, required=False)
    require_at_most(sheet.path, len(sheet) * encoder.width, MOST_VALUES, "feature values")
    kept = set(encoder.names)
    left_out |= {column: "text that hardly repeats" for column in used if column.name not in kept}
    return frame[encoder.names], encoder, notations


def _true_labels(
    column: Column, sets: LabelSets, notes: list[str]
) -> tuple[np.ndarray | None, list[str]]:
    labels = positions_of(column.cells, sets.class_names)
    unknown = [tidy(column.cells[row]) for row in np.flatnonzero(labels < 0).tolist()]
    unknown = [label for label in unknown if not is_missing(label) and label != "-1"]
    if not unknown and labels.max() < 0:
        notes.append(f"No accuracy is scored: {column.name} is empty.")
        return None, []
    if len(unknown) > (labels >= 0).sum():
        notes.append(f"No accuracy is scored: {column.name} does not hold the candidates' labels.")
        return None, []
    only_true = list({folded(label): label for label in unknown}.values())
    return positions_of(column.cells, sets.class_names + only_true), only_true


def _groups(sheet: Sheet, column: Column) -> np.ndarray:
    if "" in column.cells:
        place = sheet.place(column, column.cells.index(""))
        raise InputError(f"{place}: the group is empty. Give every row one.")
    return np.array(list(map(folded, column.cells)))


def id_fields(column: Column | None, notes: list[str]) -> dict[str, Any]:
    if column is None:
        return {}
    if not column.is_distinct:
        repeated = [name for name, count in collections.Counter(column.cells).items() if count > 1]
        notes.append(f"Some ids stand in several rows: {listed(map(repr, repeated), 4)}.")
    id_name = column.name if column.is_named else "id"
    return {"ids": list(map(str, column.cells)), "id_name": id_name}
