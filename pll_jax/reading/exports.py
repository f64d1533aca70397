"""Tables from labelling tools, which have bookkeeping columns and often a row for each vote."""

import dataclasses
import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pll_jax._base.text import counted, squeezed, words
from pll_jax.reading import image_lists, roles
from pll_jax.reading.candidate_columns import CANDIDATE_NAMES
from pll_jax.reading.feature_columns import is_date
from pll_jax.reading.label_sets import read_label_sets, separation
from pll_jax.reading.layout import Layout
from pll_jax.reading.sheet import Column, Sheet
from pll_jax.reading.vote_file import ANNOTATORS, ITEMS, LABELS, bare_name, voters_in
from pll_jax.reading.votes import VoteCells

_LABEL_STUDIO, _TURK = ("annotationid", "annotator"), ("hitid", "workerid")
# The columns that betray a tool, and the names of all its own. KoboToolbox and ODK Central follow.
_BOOKKEEPING = {
    _LABEL_STUDIO: r"annotation.?id|annotator|(cre|upd)ated.?at|lead.?time|agreement",
    _TURK: r"(?!input\.|answer\.|hitid$).*",
    ("uuid", "submissiontime"): r"_(?!(uu)?id$).*|deviceid",
    ("submissiondate", "submitterid"): (
        r"submitter(id|name)|attachments(present|expected)|status|reviewstate|deviceid|edits"
        r"|formversion"
    ),
}
_ABOUT_A_VOTE = {"id", "time", "timestamp", "date", "seconds", "duration", "confidence", "comment"}
_ABOUT_A_VOTE |= {"trust", "status", "assignment", "worker", "annotator", "rater", "unnamed", "at"}
_ABOUT_A_VOTE |= {"elapsed", "index"}
# Where fewer rows have a twin, equal measurements are chance.
_LEAST_REPEATED = 0.1


class Export(NamedTuple):
    sheet: Sheet  # With a row for each item.
    layout: Layout
    votes: VoteCells | None
    bookkeeping: list[Column]


def by_item(sheet: Sheet, layout: Layout, given: Mapping[str, list[Column]]) -> Export:
    """`given` has the columns that the layout names. An ordinary table stays as it is."""
    kept = {c for option in given if option != "ignore_columns" for c in given[option]}
    free = [c for c in sheet.columns if c not in kept and c not in given["ignore_columns"]]
    names = {squeezed(column.name) for column in sheet.columns}
    tool = next((signs for signs in _BOOKKEEPING if names.issuperset(signs)), None)
    if tool == _TURK and not any(c.name.lower().startswith("input.") for c in sheet.columns):
        tool = None  # Somebody has renamed the features.
    records = [c for c in free if tool and re.fullmatch(_BOOKKEEPING[tool], c.name, re.IGNORECASE)]
    records = [column for column in records if not roles.is_named_as_truth(column)]
    if layout.votes is not None or given["annotator_columns"] or given["indicator_columns"]:
        return Export(sheet, layout, None, records)
    voter = next((c for name in ANNOTATORS for c in free if bare_name(c) == name), None)
    others = [column for column in free if column is not voter and column not in records]
    labels = given["candidates_column"] or given["label_column"] + _labels(others, tool)
    if tool in (_LABEL_STUDIO, _TURK) and labels and not given["label_column"]:
        layout = dataclasses.replace(layout, candidates_column=(labels[0].name,))
    if len(given["candidates_column"]) > 1 or given["group_column"] or not labels:
        return Export(sheet, layout, None, records)

    features = given["feature_columns"] or [
        *given["categorical_columns"],
        *given["text_columns"],
        *(c for c in others if c not in labels and not _is_about_a_vote(c, voter)),
    ]
    doubts: list[str] = []
    for key in _keys(sheet, given, [c for c in others if c not in labels], features, voter):
        items = _numbered(key)
        firsts = np.unique(items, return_index=True)[1]
        repeated = 1 - len(firsts) / len(sheet)
        is_chance = repeated < _LEAST_REPEATED and not any(map(is_input, key))
        if not repeated or (key is features and (tool == _LABEL_STUDIO or is_chance)):
            continue
        if features == key and len(key) == 1 and key is not features and key[0].is_numeric:
            continue  # Only the item's number would be left to learn from.
        if differing := next((c for c in features if _varies(c, firsts[items])), None):
            if voter:
                doubts.append(
                    f"Rows with the same {key[0].name} differ in {differing.name}, so they are not "
                    "joined as votes on one item. --ignore_columns leaves a column out."
                )
            continue
        varying = [column for column in labels if _varies(column, firsts[items])]
        if not (varying or voter):
            continue
        label = (varying or labels)[0]
        records += [c for c in free if c is voter or _varies(c, firsts[items])]
        if given["label_column"] == [label]:
            layout = dataclasses.replace(layout, label_column=None)
        layout = dataclasses.replace(layout, candidates_column=(label.name,))
        return _joined(Export(sheet, layout, None, records), items, firsts, label, voter)
    sheet.notes.extend(doubts[:1])
    return Export(sheet, layout, None, records)


def _labels(columns: Sequence[Column], tool: tuple[str, str] | None) -> list[Column]:
    columns = [column for column in columns if not roles.is_named_as_truth(column)]
    names = [*CANDIDATE_NAMES, *LABELS, "sentiment", "topic"]
    named = [column for name in names for column in columns if bare_name(column) == name]
    choices = [c for c in columns if tool == _LABEL_STUDIO and not c.is_free_text]
    sets = [column for column in choices if separation(column.sample) > 1]
    # A task's designer names its question, so the only possible answer is taken.
    answers = [c for c in columns if tool == _TURK and c.name.lower().startswith("answer.")]
    answers += [c for c in choices if not c.is_numeric and _recurs(c)]
    return list(dict.fromkeys(sets + named)) or answers * (len(answers) == 1)


def is_input(column: Column) -> bool:
    return image_lists.names_images(column) or column.is_free_text


def _recurs(column: Column) -> bool:
    is_few = 1 < len(set(column.sample)) < len(column.sample) / 4
    return is_few and not (is_input(column) or is_date(column))


def _is_about_a_vote(column: Column, voter: Column | None) -> bool:
    """Without an annotator, a time or a duration is more likely a measurement."""
    telling = _ABOUT_A_VOTE if voter else {"id", "unnamed"}
    is_when = bool(voter) and is_date(column)
    return not column.is_named or is_when or bool(telling & {*words(column.name)})


def _keys(
    sheet: Sheet,
    given: Mapping[str, list[Column]],
    columns: Sequence[Column],
    features: Sequence[Column],
    voter: Column | None,
) -> list[Sequence[Column]]:
    """What may name an item: an id, or beside an annotator a photo, a text or measurements."""
    named = [c for c in columns if bare_name(c) in ("id", "hitid", *ITEMS)]
    ids = given["id_column"] or [c for c in named if voter or "id" in words(c.name)]
    is_telling = voter and any(
        is_input(c) or re.search(r"\d[.,]\d\d", " ".join(c.sample)) for c in features
    )
    has_own_id = any(c.is_distinct and squeezed(c.name) != "id" for c in ids)
    return [[c] for c in ids] + ([features] if is_telling and not has_own_id else [])


def _numbered(key: Sequence[Column]) -> np.ndarray:
    """Each row's item, numbered in the order in which they first appear. A gap is an item alone."""
    items = np.zeros(len(key[0].texts), int)
    for column in key:
        items = pd.factorize(items * len(items) + column.codes)[0]
    is_gap = np.array([not cell for cell in key[0].cells]) & (len(key) == 1)
    return pd.factorize(np.where(is_gap, -1 - np.arange(len(items)), items))[0]


def _varies(column: Column, first_of_item: np.ndarray) -> bool:
    return bool((column.codes != column.codes[first_of_item]).any())


def _joined(
    export: Export, items: np.ndarray, firsts: np.ndarray, label: Column, voter: Column | None
) -> Export:
    """The label's column gets the union of each item's labels."""
    sheet, layout, _, records = export
    sets = read_label_sets(label.cells, layout, lambda row: sheet.place(label, row))
    union = np.zeros((len(firsts), len(sets.class_names)), bool)
    np.logical_or.at(union, items, sets.mask)
    names = np.array(sets.class_names, object)
    lists = [json.dumps(names[row].tolist(), ensure_ascii=False) for row in union]
    columns = {c: Column(c.name, c.texts.take(firsts), c.is_named) for c in sheet.columns}
    columns[label] = Column.of(label.name, lists)
    sheet.notes.append(
        f"The {len(sheet):,} rows repeat {counted(len(firsts), 'item')}, whose labels are joined. "
        "--group_column keeps the rows apart."
    )
    votes, cast = None, np.flatnonzero(sets.mask.any(axis=1)).tolist()
    if voter:
        annotators, voters = voters_in(sheet, voter, cast)
        votes = VoteCells(
            cells=[label.cells[row] for row in cast],
            rows=items[cast],
            voters=voters,
            annotators=annotators,
            num_rows=len(firsts),
            place=lambda at: sheet.place(label, cast[at]),
            origin=f"column {label.name}, by {voter.name}",
            is_separate=False,
        )
    numbers = [sheet.row_numbers[row] for row in firsts]
    joined = dataclasses.replace(sheet, columns=list(columns.values()), row_numbers=numbers)
    return Export(joined, layout, votes, [columns[c] for c in records if c is not label])
