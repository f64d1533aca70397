"""Reads a sheet as examples with candidate labels, or as new examples for a model."""

import collections
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pll_jax.data.columns import ColumnEncoder
from pll_jax.data.own import image_lists, roles
from pll_jax.data.own.features import is_date, typed_frame
from pll_jax.data.own.label_sets import LabelSets, positions_of, read_label_sets
from pll_jax.data.own.layout import Layout
from pll_jax.data.own.numbers import is_missing
from pll_jax.data.own.reading import Examples, Reading
from pll_jax.data.own.sheet import Column, Sheet
from pll_jax.data.text import counted, folded, listed, tidy
from pll_jax.errors import InputError

_IMAGE_PROBES = 20


def read_table(sheet: Sheet, layout: Layout) -> Reading:
    given, notes = _given(sheet, layout), sheet.notes
    taken = {column for columns in given.values() for column in columns}
    free = [column for column in sheet.columns if column not in taken]

    def claim(found: Sequence[Column]) -> list[Column]:
        free[:] = [column for column in free if column not in found]
        return list(found)

    holders = given["candidates_column"] or given["indicator_columns"]
    if not holders and layout.label_column and not _has_candidates(sheet, free):
        holders, given["label_column"] = given["label_column"], []
    if not holders:
        found = roles.find_candidates(sheet, free)
        holders = claim(found if isinstance(found, list) else [found])
    sets = _label_sets(sheet, holders, layout)
    unlabelled = sets.mask.sum(axis=1) == 0
    if unlabelled.all():
        raise InputError(f"{sheet.path}: no row has a label in {listed(c.name for c in holders)}.")

    truth, giveaways = map(claim, roles.find_true_labels(free, sets))
    if given["label_column"]:
        truth, giveaways = given["label_column"], truth + giveaways
    images = _image_column(sheet, given["feature_columns"] or free)
    ids = given["id_column"] + claim(roles.find_ids(sheet, [c for c in free if c not in images]))
    left_out = dict.fromkeys(ids[1:], "an id") | dict.fromkeys(giveaways, "it may tell the class")
    id_column = next(iter(ids or images), None)

    chosen = given["feature_columns"] or free + given["categorical_columns"]
    features: pd.DataFrame | np.ndarray
    if images:
        left_out |= {column: "the images are used" for column in chosen if column not in images}
        features = image_lists.read_listed(sheet, images[0], layout.image_size)
        described = f"images of {' x '.join(map(str, features.shape[1:]))}, from {images[0].name}"
    else:
        features = _frame(sheet, chosen, given, left_out, layout)
        encoder = ColumnEncoder.fit(features)
        described = encoder.describe()
        notes += encoder.remarks(features)
    if left_out:
        reasons = (f"{column.name} ({reason})" for column, reason in left_out.items())
        notes.append(f"Not used as features: {listed(reasons)}. --feature_columns overrides that.")

    labels, only_true = _true_labels(truth[0], sets, notes) if truth else (None, [])
    separated = f", parted by {sets.separator!r}" if sets.separator else ""
    found_in = {
        "candidates": roles.describe_indicators(holders)
        if len(holders) > 1
        else f"column {holders[0].name}{separated}",
        "features": described,
        "id": f"column {id_column.name}" if id_column else "none; rows are numbered from 1",
        "true labels": f"column {truth[0].name}, for scoring only" if truth else "none",
    }
    if given["group_column"]:
        found_in["groups"] = f"column {given['group_column'][0].name}"
    return Reading(
        path=sheet.path,
        features=features,
        candidates=sets.mask | unlabelled[:, None],
        unlabelled=unlabelled,
        class_names=sets.class_names,
        labels=labels,
        only_true=only_true,
        groups=_groups(sheet, *given["group_column"]) if given["group_column"] else None,
        **_ids(id_column, notes),
        notes=notes + sets.notes,
        roles=found_in,
        source={
            "id": id_column.name if id_column else None,
            "images": images[0].name if images else None,
            "candidates": [column.name for column in holders],
            "separator": layout.separator,
        },
    )


def read_new_rows(
    sheet: Sheet,
    layout: Layout,
    source: Mapping[str, Any],
    expected: ColumnEncoder | tuple[int, ...],
    class_names: Sequence[str] | None,
) -> Examples:
    """`expected` is the model's columns, or its images' shape. `class_names` adds candidates."""
    features: pd.DataFrame | np.ndarray
    if isinstance(expected, ColumnEncoder):
        positions = expected.find([column.name for column in sheet.columns], sheet.path)
        used = [sheet.columns[position] for position in positions]
        numeric = [c for c, own in zip(used, expected.categories, strict=True) if own is None]
        features = typed_frame(sheet, used, numeric, layout.decimal).set_axis(
            expected.names, axis=1
        )
        sheet.notes.extend(expected.remarks(features))
    else:
        listing = [column for column in sheet.columns if image_lists.names_images(column)]
        used = listing if len(listing) == 1 else [sheet.column(source["images"])]
        features = image_lists.read_listed(sheet, used[0], expected)
    id_column = sheet.column(layout.id_column) if layout.id_column else None
    id_column = id_column or sheet.find(source.get("id") or "")
    others = [column for column in sheet.columns if column not in used]
    spare = roles.find_ids(sheet, others) or ([] if isinstance(features, pd.DataFrame) else used)
    names = layout.indicator_columns or source.get("candidates") or ["candidates"]
    names = [layout.candidates_column] if layout.candidates_column else names
    candidates = None
    if class_names is not None:
        candidates = _known_candidates(sheet, list(map(sheet.column, names)), layout, class_names)
    elif all(map(sheet.find, names)):
        sheet.notes.append("The file's candidates are not used. --use_candidates would.")
    ids = _ids(id_column or next(iter(spare), None), sheet.notes)
    return Examples(features=features, candidates=candidates, notes=sheet.notes, **ids)


def _given(sheet: Sheet, layout: Layout) -> dict[str, list[Column]]:
    """The columns that each option names."""
    given, owners = {}, dict[Column, str]()
    for option, value in vars(layout).items():
        if option.endswith(("_column", "_columns")):
            names = [value] if isinstance(value, str) else value or ()
            given[option] = list(dict.fromkeys(map(sheet.column, names)))
            for column in given[option]:
                both = {option, owners.setdefault(column, option)}
                if both not in (
                    {option},
                    {"feature_columns", "categorical_columns"},
                    {"id_column", "group_column"},
                ):
                    raise InputError(
                        f"{column.name!r} is named in both {' and '.join(sorted(both))}."
                    )
    return given


def _has_candidates(sheet: Sheet, columns: Sequence[Column]) -> bool:
    try:
        roles.find_candidates(sheet, columns)
    except roles.NoCandidatesError:
        return False
    return True


def _label_sets(sheet: Sheet, holders: Sequence[Column], layout: Layout) -> LabelSets:
    if len(holders) > 1:
        return roles.read_indicators(sheet, holders)
    return read_label_sets(holders[0].cells, layout, functools.partial(sheet.place, holders[0]))


def _known_candidates(
    sheet: Sheet, holders: Sequence[Column], layout: Layout, class_names: Sequence[str]
) -> np.ndarray:
    sets = _label_sets(sheet, holders, layout)
    positions = positions_of(sets.class_names, class_names)
    for index in np.flatnonzero((positions < 0) & sets.mask.any(axis=0))[:1]:
        place = sheet.place(holders[index % len(holders)], int(sets.mask[:, index].argmax()))
        raise InputError(
            f"{place}: the model does not know the label {sets.class_names[index]!r}. "
            f"It knows: {listed(class_names)}."
        )
    mask = sets.mask @ (positions[:, None] == np.arange(len(class_names)))
    return mask | ~mask.any(axis=1, keepdims=True)


def _image_column(sheet: Sheet, columns: Sequence[Column]) -> list[Column]:
    """Names of absent images are only ids, if there are numbers to learn from."""
    named = [column for column in columns if image_lists.names_images(column)]
    present = [c for c in named if any(image_lists.locate(sheet, c.sample[:_IMAGE_PROBES]))]
    others = set(columns) - set(roles.find_ids(sheet, columns))
    if len(present) > 1:
        raise InputError(
            f"{sheet.path}: {listed(c.name for c in present)} all list images. Choose one with "
            "--feature_columns."
        )
    if named and not present and any(column.is_numeric for column in others):
        sheet.notes.append(f"The images that {named[0].name} lists are not beside the table.")
        return []
    return present or named[:1]


def _frame(
    sheet: Sheet,
    chosen: Sequence[Column],
    given: Mapping[str, list[Column]],
    left_out: dict[Column, str],
    layout: Layout,
) -> pd.DataFrame:
    for column in set(chosen) - {*given["feature_columns"], *given["categorical_columns"]}:
        if not column.sample or not column.is_named or is_date(column):
            left_out[column] = (
                "dates" if is_date(column) else "unnamed" if column.sample else "empty"
            )
    used = [column for column in sheet.columns if column in chosen and column not in left_out]
    numeric = [c for c in used if c.is_numeric and c not in given["categorical_columns"]]
    frame = typed_frame(sheet, used, numeric, layout.decimal)
    kept = ColumnEncoder.fit(frame, required=False).names
    left_out |= {column: "text that hardly repeats" for column in used if column.name not in kept}
    if not kept:
        raise InputError(
            f"{sheet.path} has no column of features to learn from. Name them in "
            f"--feature_columns. The columns are: {sheet.names()}."
        )
    return frame[kept]


def _true_labels(
    column: Column, sets: LabelSets, notes: list[str]
) -> tuple[np.ndarray | None, list[str]]:
    labels = positions_of(column.cells, sets.class_names)
    unknown = [tidy(column.cells[row]) for row in np.flatnonzero(labels < 0).tolist()]
    if gaps := sum(map(is_missing, unknown)):
        notes.append(f"No accuracy is scored: {column.name} is empty in {counted(gaps, 'row')}.")
        return None, []
    if 2 * len(unknown) > len(labels):
        notes.append(f"No accuracy is scored: {column.name} does not hold the candidates' labels.")
        return None, []
    only_true = list({folded(label): label for label in unknown}.values())
    return positions_of(column.cells, sets.class_names + only_true), only_true


def _groups(sheet: Sheet, column: Column) -> np.ndarray:
    if "" in column.cells:
        place = sheet.place(column, column.cells.index(""))
        raise InputError(f"{place}: the group is empty. Give every row one.")
    return np.array(list(map(folded, column.cells)))


def _ids(column: Column | None, notes: list[str]) -> dict[str, Any]:
    if column is None:
        return {}
    if repeated := [one for one, count in collections.Counter(column.cells).items() if count > 1]:
        notes.append(f"Some ids stand in several rows: {listed(map(repr, repeated), 4)}.")
    return {
        "ids": list(map(str, column.cells)),
        "id_name": column.name if column.is_named else "id",
    }
