"""Tables from labelling tools, which have bookkeeping columns and often a row for each vote."""

import dataclasses
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from pll_jax._base.errors import InputError
from pll_jax._base.text import counted, listed, squeezed, words
from pll_jax.reading import image_lists, roles
from pll_jax.reading.candidate_columns import CANDIDATE_NAMES
from pll_jax.reading.feature_columns import is_date
from pll_jax.reading.label_sets import read_label_sets, separation
from pll_jax.reading.layout import Layout
from pll_jax.reading.sheet import Column, Sheet
from pll_jax.reading.vote_file import (
    ANNOTATORS,
    ITEMS,
    LABELS,
    SURE_ANNOTATORS,
    bare_name,
    labels_at,
    voters_in,
)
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
_LEAST_TWINS = 5  # Where chance would give fewer, their absence says nothing.


class Export(NamedTuple):
    sheet: Sheet  # With a row for each item.
    layout: Layout
    votes: VoteCells | None
    bookkeeping: list[Column]
    item: Column | None = None  # The column by which rows were joined.


def by_item(
    sheet: Sheet, layout: Layout, given: Mapping[str, list[Column]], known: Sequence[str] = ()
) -> Export:
    """`given` has the columns that the layout names. An ordinary table stays as it is.

    `known` are the labels of a fitted model.
    """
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
    bare = {bare_name(column): column for column in reversed(free)}
    voter = next(filter(None, [*given["worker_column"], *map(bare.get, ANNOTATORS)]), None)
    others = [column for column in free if column is not voter and column not in records]
    labels = given["candidates_column"] or given["label_column"] + _labels(others, tool)
    if tool in (_LABEL_STUDIO, _TURK) and labels and not given["label_column"]:
        layout = dataclasses.replace(layout, candidates_column=(labels[0].name,))
    if len(given["candidates_column"]) > 1 or not labels:
        return Export(sheet, layout, None, records)
    if given["group_column"] and not given["worker_column"]:
        return Export(sheet, layout, None, records)

    rest = [column for column in others if column not in labels]
    features = given["feature_columns"] or [
        *given["categorical_columns"],
        *given["text_columns"],
        *(c for c in rest if not _is_about_a_vote(c, has_voter=bool(voter))),
    ]
    is_sure = voter and (given["worker_column"] or tool or bare_name(voter) in SURE_ANNOTATORS)
    if not is_sure and all(map(_is_named_as_item, features)):
        # Beside a participant, a time that is all there is to learn from may be the measurement.
        features = features + [c for c in rest if c not in features and not _holds_codes(c)]
    if found := _items(sheet, given, rest, features, labels, voter, tool):
        key, items = found
        firsts = _firsts(items)
        label = next((c for c in labels if _varies(c, firsts[items])), labels[0])
        if given["label_column"] == [label]:
            layout = dataclasses.replace(layout, label_column=None)
        layout = dataclasses.replace(layout, candidates_column=(label.name,))
        records += [
            c
            for c in free
            if c is voter
            or _varies(c, firsts[items])
            or (voter and c in rest and c not in key and not c.codes.any())
        ]
        item = key[0] if len(key) == 1 and key is not features else None
        if item in free and not is_input(item):
            layout = dataclasses.replace(layout, id_column=item.name)
        export = Export(sheet, layout, None, records, item)
        return _joined(export, items, label, voter, known)
    if not (given["feature_columns"] or tool):
        _refuse_unnamed_votes(sheet, given["id_column"], [*rest, *filter(None, [voter])], labels[0])
    return Export(sheet, layout, None, records + ([voter] if voter and is_sure else []))


def _items(
    sheet: Sheet,
    given: Mapping[str, list[Column]],
    rest: Sequence[Column],
    features: Sequence[Column],
    labels: Sequence[Column],
    voter: Column | None,
    tool: tuple[str, str] | None,
) -> tuple[Sequence[Column], np.ndarray] | None:
    """The columns that name an item and each row's item, if the rows are votes."""
    keys = [(key, _numbered(key)) for key in _keys(sheet, given, rest, features, voter)]
    if given["id_column"] and given["worker_column"] and not given["feature_columns"]:
        return keys[0]  # Whatever differs between an item's rows is about the vote.
    # A coarser id names a batch or a project.
    keys.sort(key=lambda pair: (pair[0] is features, -pair[1].max()))
    doubts: list[tuple[float, Column, list[str]]] = []
    for key, items in keys:
        first_of_item, repeated = _firsts(items)[items], 1 - (items.max() + 1) / len(sheet)
        is_chance = repeated < _LEAST_REPEATED and not any(map(is_input, key))
        if not repeated or (key is features and (tool == _LABEL_STUDIO or is_chance or doubts)):
            continue
        differing = (c for c in features if c not in key and _varies(c, first_of_item))
        if not voter:
            if not any(differing) and any(_varies(c, first_of_item) for c in labels):
                return key, items
        elif names := [column.name for column in differing]:
            doubts.append((repeated, key[0], names))
        else:
            _refuse_items_of_two_ids(sheet, [k[0] for k, _ in keys if len(k) == 1], items, voter)
            return key, items
    if not voter:
        return None
    if doubts:
        repeated, column, names = doubts[0]
        name = column.name
        doubt = f"Rows with the same {name} differ in {listed(names, 4)}"
        is_open = repeated >= _LEAST_REPEATED and _are_crossed(column, voter)
        if not given["feature_columns"] and (is_open or given["worker_column"]):
            raise InputError(
                f"{sheet.path}: {doubt}. If each row is a vote by {voter.name}, leave those out "
                f"with --ignore_columns. If each row is an example, give --group_column={name} or "
                "name its --feature_columns."
            )
        sheet.notes.append(f"{doubt}, so they are not joined as votes on one item.")
        return None
    # Each item has one vote.
    for key, items in keys:
        is_bare = key is not features and {*features} <= {*key} and not is_input(key[0])
        if is_bare or given["worker_column"]:
            return key, items
    if given["worker_column"]:
        raise InputError(
            f"{sheet.path}: found no column for the item of a vote. Name it in --id_column. The "
            f"columns are: {sheet.names()}."
        )
    return None


def _refuse_items_of_two_ids(
    sheet: Sheet, ids: Sequence[Column], items: np.ndarray, voter: Column
) -> None:
    """As with a query and a document: under one id alone, different items would be merged."""
    for column in (column for column in ids[1:] if not column.is_distinct):
        votes = pd.factorize(items * len(items) + voter.codes)[0]
        if (column.codes != column.codes[_firsts(votes)[votes]]).mean() > _LEAST_REPEATED:
            raise InputError(
                f"{sheet.path}: {listed(c.name for c in ids)} seem to name an item together. Give "
                "each item one id, and name its column in --id_column."
            )


def _refuse_unnamed_votes(
    sheet: Sheet, ids: Sequence[Column], columns: Sequence[Column], label: Column
) -> None:
    """Stops where two columns behave like an item and its voter, and no other could be learned."""
    columns = [column for column in columns if not roles.is_named_as_truth(column)]
    plain = [column for column in columns if not _is_about_a_vote(column, has_voter=True)]
    named = [c for c in columns if _is_named_as_item(c) and bare_name(c) not in ANNOTATORS]
    keys = ids or named + sorted(plain if len(plain) <= 3 else [], key=lambda c: -c.codes.max())
    for key in (key for key in keys if not key.is_distinct and _holds_codes(key)):
        first_of_item = _firsts(key.codes)[key.codes]
        differing = list(itertools.islice((c for c in plain if _varies(c, first_of_item)), 2))
        for voter in (differing or columns) if len(differing) < 2 else ():
            if voter is not key and _holds_codes(voter) and _are_crossed(key, voter):
                raise InputError(
                    f"{sheet.path}: each row looks like a vote, since {key.name} and {voter.name} "
                    f"repeat, but not together. If so, give --id_column={key.name} "
                    f"--worker_column={voter.name} --candidates_column={label.name}. If they are "
                    "features, name them in --feature_columns."
                )


def _holds_codes(column: Column) -> bool:
    return not column.is_numeric or all(map(roles.is_whole, column.sample))


def _are_crossed(first: Column, second: Column) -> bool:
    """Whether far fewer rows agree in both columns than by chance."""

    def twins(codes: np.ndarray) -> float:
        counts = np.bincount(codes)
        return float((counts * (counts - 1)).sum() / 2)

    rows = len(first.codes)
    expected = twins(first.codes) * twins(second.codes) / (rows * (rows - 1) / 2)
    return expected >= _LEAST_TWINS and twins(_numbered([first, second])) < expected / 5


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


def _is_about_a_vote(column: Column, *, has_voter: bool) -> bool:
    """Without an annotator, a time or a duration is more likely a measurement."""
    telling = _ABOUT_A_VOTE if has_voter else {"id", "unnamed"}
    is_when = has_voter and is_date(column)
    return not column.is_named or is_when or bool(telling & {*words(column.name)})


def _is_named_as_item(column: Column) -> bool:
    *stem, last = words(column.name) or [""]
    is_id = last == "id" and not _ABOUT_A_VOTE.intersection(stem)
    return is_id or bare_name(column) in ("hitid", *ITEMS)


def _keys(
    sheet: Sheet,
    given: Mapping[str, list[Column]],
    columns: Sequence[Column],
    features: Sequence[Column],
    voter: Column | None,
) -> list[Sequence[Column]]:
    """What may name an item: an id, or beside an annotator a photo, a text or measurements."""
    named = [c for c in columns if bare_name(c) in ("id", "hitid", *ITEMS)]
    if voter:
        named = list(filter(_is_named_as_item, columns))
    is_alone = len(columns) == 1
    ids = given["id_column"] or [c for c in named if voter or is_alone or "id" in words(c.name)]
    is_telling = voter and any(
        is_input(c) or re.search(r"\d[.,]\d\d", " ".join(c.sample)) for c in features
    )
    has_own_id = any(c.is_distinct and squeezed(c.name) != "id" for c in ids)
    return [[c] for c in ids] + ([features] if is_telling and not has_own_id else [])


def _numbered(key: Sequence[Column]) -> np.ndarray:
    """Each row's item, numbered in the order in which they first appear. A gap is an item alone."""
    items = np.zeros(len(key[0].texts), int)
    for column in key:
        # The number 7 is the text 7, and 7.0.
        names = pc.utf8_normalize(column.texts.unique(), "NFKC")
        names = pc.replace_substring_regex(names, r"^\x00?(-?\d+)(\.0+)?$", r"\1")
        codes = np.asarray(names.dictionary_encode().indices)[column.codes]
        items = pd.factorize(items * len(items) + codes)[0]
    is_gap = ~key[0].is_filled & (len(key) == 1)
    return pd.factorize(np.where(is_gap, -1 - np.arange(len(items)), items))[0]


def _firsts(items: np.ndarray) -> np.ndarray:
    """The first row of each item. They are numbered in the order in which they first appear."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(items), prepend=-1))


def _varies(column: Column, first_of_item: np.ndarray) -> bool:
    return bool((column.codes != column.codes[first_of_item]).any())


def _joined(
    export: Export, items: np.ndarray, label: Column, voter: Column | None, known: Sequence[str]
) -> Export:
    """Without a voter, the label's column gets the union of each item's labels."""
    sheet, layout, _, records, item = export
    firsts, votes = _firsts(items), None
    columns = {c: Column(c.name, c.texts.take(firsts), c.is_named) for c in sheet.columns}
    if voter:
        cast = np.flatnonzero(label.is_filled & (voter.is_filled | ~label.is_missing))
        if item and not known:
            is_gap = item.is_missing if item.is_numeric else ~item.is_filled
            if len(nameless := cast[is_gap[cast]]):
                place = sheet.place(item, nameless[0])
                raise InputError(f"{place}: the item is missing. Give every vote one.")
        annotators, voters = voters_in(sheet, voter, cast)
        votes = VoteCells(
            cells=labels_at(label, cast),
            rows=items[cast],
            voters=voters,
            annotators=annotators,
            num_rows=len(firsts),
            place=lambda at: sheet.place(label, cast[at]),
            origin=f"column {label.name}, by {voter.name}",
            is_separate=False,
        )
    else:
        sets = read_label_sets(label.cells, layout, lambda row: sheet.place(label, row), known)
        union = np.zeros((len(firsts), len(sets.class_names)), bool)
        np.logical_or.at(union, items, sets.mask)
        names = np.array(sets.class_names, object)
        lists = [json.dumps(names[row].tolist(), ensure_ascii=False) for row in union]
        columns[label] = Column.of(label.name, lists)
        sheet.notes.extend(sets.notes)
    is_all_votes = votes and len(sheet.columns) <= 3  # An item, an annotator and a label.
    if len(firsts) < len(sheet) and not is_all_votes:
        sheet.notes.append(
            f"The {len(sheet):,} rows repeat {counted(len(firsts), 'item')}, whose labels are "
            "joined. --group_column keeps the rows apart."
        )
    numbers = [sheet.row_numbers[row] for row in firsts.tolist()]
    joined = dataclasses.replace(sheet, columns=list(columns.values()), row_numbers=numbers)
    bookkeeping = [columns[c] for c in records if c is not label and c is not item]
    return Export(joined, layout, votes, bookkeeping, item and columns[item])
