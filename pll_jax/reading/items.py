"""Where a row is a vote, or lists several: gives each item one row, and its votes beside it."""

import dataclasses
import json
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from pll_jax._base.errors import InputError
from pll_jax._base.text import counted, is_missing, listed
from pll_jax.reading import names
from pll_jax.reading.candidate_columns import CandidateColumns
from pll_jax.reading.label_sets import read_label_sets, split_cells
from pll_jax.reading.layout import Layout
from pll_jax.reading.schema import Schema, as_keys
from pll_jax.reading.sheet import Column, Sheet, as_texts
from pll_jax.reading.votes import VoteCells, labels_at, voters_in


def with_a_row_a_vote(sheet: Sheet, schema: Schema) -> tuple[Sheet, Schema]:
    """Where the voters of an item are listed in one cell, and their votes in another."""
    free = schema.free(sheet)
    options = names.sure_workers(free) + names.named(free, [*names.WORKER_LISTS, *names.WORKERS])
    for worker in filter(_lists_voters, sheet.named(schema.worker) or options):
        lists = {worker: _lists(worker)}
        sizes = np.array(list(map(len, lists[worker])))
        for column in (c for c in sheet.columns if c is not worker and c.sample and not c.is_date):
            own = np.array(list(map(len, rows := _lists(column))))
            is_telling = (own > 0) & ((sizes > 1) | column.sample[0].startswith('["['))
            is_parallel = 2 * (own == sizes)[is_telling].sum() > is_telling.sum()
            if not (is_parallel or (column.name in schema.labels and own.max() > 1)):
                continue
            if len(odd := np.flatnonzero((own != sizes) & (own > 0))):
                raise InputError(
                    f"{sheet.place(column, odd[0])}: it lists {counted(own[odd[0]], 'value')}, but "
                    f"{worker.name} lists {sizes[odd[0]]}. Give each voter one."
                )
            lists[column] = rows
        if len(lists) > 1:
            sizes = sizes.clip(min=1)
            cells = {
                c: [v for row, n in zip(rows, sizes, strict=True) for v in row or [""] * n]
                for c, rows in lists.items()
            }
            long = sheet.take(np.repeat(range(len(sheet)), sizes))
            columns = [Column(column.name, as_texts(own)) for column, own in cells.items()]
            return long.with_columns(*columns), schema.giving(worker=[worker])
    return sheet, schema


def _lists_voters(column: Column) -> bool:
    """Unless the column's name is a plural, ``Doe, Jane`` is one voter."""
    is_plural = column.name.lower().endswith("s")
    cells = [c for c in column.distinct if is_plural or ", " not in c or c.startswith("[")]
    return any(row[1:] for row in split_cells(cells))


def _lists(column: Column) -> list[list[str]]:
    """Unlike in a set of labels, an empty entry keeps its place."""
    mark = next((m for m in "|;\n," if any(m in cell for cell in column.distinct)), ",")

    def split(cell: str) -> list[str]:
        try:
            values = json.loads(cell) if cell.startswith("[") else cell.split(mark) * bool(cell)
        except ValueError:  # As Python prints a list.
            return ["" if part == "None" else part for part in split_cells([cell])[0]]
        if column.is_free_text and not cell.startswith("["):
            return [cell]
        return [v if isinstance(v, str) else "" if v is None else json.dumps(v) for v in values]

    lists = list(map(split, column.distinct))
    return [lists[code] for code in column.codes]


def without_void_votes(sheet: Sheet, schema: Schema) -> Sheet:
    """Rejected or skipped work loses its labels. Its item stays."""
    others = {n: v for n, v in schema.export.void_for_others.items() if n not in schema.labels}
    is_void = np.zeros(len(sheet), bool)
    for name, pattern in (*schema.export.void.items(), *others.items()):
        if column := sheet.find(name):
            hits = np.array([bool(re.fullmatch(pattern, c, re.I)) for c in column.distinct])
            is_void |= hits[column.codes] & ~column.is_missing
    if not is_void.any():
        return sheet
    sheet.notes.append(f"Left out {counted(int(is_void.sum()), 'rejected or skipped answer')}.")
    labels = sheet.named(schema.labels)
    return sheet.with_columns(*(Column(c.name, pc.if_else(is_void, "", c.texts)) for c in labels))


def numbered_items(sheet: Sheet, key: Sequence[Column]) -> np.ndarray:
    """Each row's item, numbered in the order in which they first appear.

    Without a `key`, or where it is empty, a row of the file is an item of its own.
    """
    files = 0 if sheet.row_files is None else sheet.row_files
    items, is_gap = np.zeros(len(sheet), int), np.ones(len(sheet), bool)
    for column in key:
        codes = np.asarray(as_keys(as_texts(column.distinct)).dictionary_encode().indices)
        items = pd.factorize(items * len(items) + codes[column.codes])[0]
        is_gap &= ~column.is_filled
    return pd.factorize(np.where(is_gap, -sheet.row_numbers * len(sheet.paths) - files, items))[0]


def first_rows(items: np.ndarray) -> np.ndarray:
    """Of each item, as `numbered_items` gives them."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(items), prepend=-1))


def varying(columns: Sequence[Column], items: np.ndarray) -> list[Column]:
    """Those that differ between the rows of an item."""
    firsts = first_rows(items)[items]
    return [column for column in columns if (column.codes != column.codes[firsts]).any()]


def labels_of(sheet: Sheet, schema: Schema, layout: Layout, known: Sequence[str] = ()) -> Column:
    """One column, in which each row has its vote."""
    if len(columns := sheet.named(schema.labels)) == 1 and not schema.indicators:
        return columns[0]
    sets = CandidateColumns(columns, bool(schema.indicators)).read(sheet, layout, known)
    classes = np.array(sets.class_names, object)
    return Column.of_lists(listed(schema.labels, 3), [classes[row].tolist() for row in sets.mask])


def by_item(
    sheet: Sheet, schema: Schema, layout: Layout, known: Sequence[str] = ()
) -> tuple[Sheet, Schema, VoteCells | None]:
    """Without a voter, the labels' column lists all of an item's labels. `known` are a model's."""
    sheet = without_void_votes(sheet, schema)
    if not (schema.item or schema.worker):
        return sheet, schema, None
    key = sheet.named(schema.item)
    items, label = numbered_items(sheet, key), labels_of(sheet, schema, layout, known)
    joined = sheet.take(firsts := first_rows(items))
    if len(firsts) < len(sheet) and len(sheet.columns) > 3:
        sheet.notes.append(f"Joined {len(sheet):,} answers into {counted(len(firsts), 'item')}.")
    for truth in sheet.named(schema.truth):  # It may stand in just some of an item's rows.
        rows = pd.Series(truth.is_filled).groupby(items).idxmax().to_numpy()
        joined = joined.with_columns(truth.take(rows))
    if not schema.worker:
        sets = read_label_sets(label.cells, layout, lambda row: sheet.place(label, row), known)
        counts = np.zeros((len(firsts), len(sets.class_names)), int)
        np.add.at(counts, items, sets.mask)
        sheet.notes.extend(sets.notes)
        classes = np.array(sets.class_names, object)
        lists = Column.of_lists(label.name, [classes.repeat(row).tolist() for row in counts])
        parts = sheet.named(schema.labels)
        schema = schema.opened("candidates", "indicators").giving(candidates=[lists])
        return joined.with_columns(lists), schema.without(c for c in parts if c is not label), None
    voter = sheet.column(schema.worker[0])
    is_blank = np.array([is_missing(c) or c == "[]" for c in label.distinct])[label.codes]
    cast = np.flatnonzero(label.is_filled & (voter.is_filled | ~is_blank))
    if len(key) == 1 and not known:
        is_gap = key[0].is_missing if key[0].is_numeric else ~key[0].is_filled
        if len(nameless := cast[is_gap[cast]]):
            place = sheet.place(key[0], nameless[0])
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
    )
    return joined, schema, votes


def separated_as_exported(layout: Layout, schema: Schema) -> Layout:
    return dataclasses.replace(layout, separator=layout.separator or schema.export.separator)
