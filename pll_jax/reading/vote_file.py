"""A file with one row a vote, and how its items are joined to the data's rows."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from pll_jax._base.errors import InputError
from pll_jax._base.text import counted, listed, numbered, squeezed, tidy
from pll_jax.reading import image_lists, names, roles
from pll_jax.reading.answers import with_exported_answer
from pll_jax.reading.exports import matching
from pll_jax.reading.items import (
    labels_of,
    separated_as_exported,
    with_a_row_a_vote,
    without_void_votes,
)
from pll_jax.reading.layout import Layout
from pll_jax.reading.row_index import AMBIGUOUS, UNKNOWN, rows_of
from pll_jax.reading.schema import Schema, described, with_joint_id
from pll_jax.reading.sheet import Column, Sheet
from pll_jax.reading.votes import VoteCells, labels_at, voters_in


class VoteFile:
    def __init__(self, sheet: Sheet, layout: Layout) -> None:
        """It takes the user's --worker_column, and a --candidates_column that it has."""
        answers = [name for name in layout.candidates_column if sheet.find(name)]
        said = Layout(worker_column=layout.worker_column, candidates_column=answers)
        if all(map(sheet.find, (layout.id_column or "").split(","))):
            sheet, _ = with_joint_id(sheet, layout.id_column)
        sheet, schema = with_a_row_a_vote(*described(sheet, said))
        if schema.export.item or schema.export.answers:
            schema = with_exported_answer(sheet, schema)
        self.sheet, self.schema = without_void_votes(sheet, schema), schema
        self.layout = separated_as_exported(layout, schema)

    def left_for(self, data: Sheet, layout: Layout) -> Layout:
        """What the user said about the table of items."""
        own = [n for n in layout.candidates_column if data.find(n) or not self.sheet.find(n)]
        return dataclasses.replace(layout, worker_column=None, candidates_column=own)

    def joined_to(self, data: Sheet, schema: Schema) -> tuple[Schema, VoteCells]:
        """A column such as task, which the votes have too, is the id wherever it stands."""
        plain = [column for column in schema.free(data) if not image_lists.is_input(column)]
        shared = [c for c in names.named(plain, names.ITEMS) if self.sheet.find(c.name)]
        schema = schema.giving(id=[column for column in shared if column.is_distinct][:1])
        keys = data.named(schema.id) or roles.find_ids(data, plain)[:1]
        for column in filter(image_lists.is_input, data.columns):
            keys += [column] * bool(
                image_lists.names_images(column) or self.sheet.find(column.name)
            )
        return schema, self.joined({key.name: key.cells for key in keys}, len(data), data.notes)

    def joined(
        self, ids: Mapping[str, Sequence[str]], num_rows: int, notes: list[str]
    ) -> VoteCells:
        """`ids` has the data's columns that may name its rows. Without any, rows count from 1."""
        sheet, (items, annotator, label) = self.sheet, self._columns(list(ids))
        item, target, rows = self._best_join(items, ids, num_rows)
        is_vote = label.is_filled
        if doubtful := np.flatnonzero(is_vote & (rows == AMBIGUOUS)).tolist():
            raise InputError(
                f"{sheet.place(item, doubtful[0])}: {item.cells[doubtful[0]]!r} fits several rows "
                "of the data. Give each row an id of its own, and name that column in --id_column."
            )
        notes += [f"In {sheet.path.name}: {note}" for note in sheet.notes]
        if unknown := item.cells_at(is_vote & (rows == UNKNOWN)):
            notes.append(
                f"Left out {counted(len(unknown), 'vote')} for items that the data lacks: "
                f"{_examples(unknown)}."
            )
        kept = np.flatnonzero(is_vote & (rows >= 0))
        annotators, voters = voters_in(sheet, annotator, kept)
        return VoteCells(
            cells=labels_at(label, kept),
            rows=rows[kept],
            voters=voters,
            annotators=annotators,
            num_rows=num_rows,
            place=lambda at: sheet.place(label, kept[at]),
            origin=f"{sheet.path.name} (item {item.name}, annotator {annotator.name}, label "
            f"{label.name}), joined to {target}",
            separator=self.layout.separator,
        )

    def _columns(self, id_names: Sequence[str]) -> tuple[list[Column], Column, Column]:
        """The columns that may name the item, the annotator's column, and the label's."""
        sheet, schema = self.sheet, self.schema
        free = schema.free(sheet)
        own = [squeezed(name) for name in id_names if name != "id"]
        items = names.named(free, [*own, *names.ITEMS])
        # Beside a task column, an id that never repeats is the vote's own.
        items += [c for c in names.named(free, ["id"]) if not items or not c.is_distinct]
        items += sheet.named(schema.id)
        free = [column for column in free if column not in items]
        answers = matching(free, "(answer|output)[.:].*")
        labels = [labels_of(sheet, schema, self.layout)] if schema.labels else []
        workers = sheet.named(schema.worker) + names.sure_workers(free)
        found = {
            "item": items,
            "annotator": (workers + names.named(free, names.WORKERS))[:1],
            "label": (labels + names.named(free, names.ANSWERS))[:1]
            or answers * (len(answers) == 1),
        }
        absent = [role for role in found if not found[role]]
        rest = [c for c in free if c.is_named and not any(c in own for own in found.values())]
        if len(absent) == len(rest) == 1 and len(sheet.columns) <= 4:
            found[absent.pop()] = rest
        if absent:
            raise InputError(
                f"{sheet.path}: found no column for the {' or the '.join(absent)} of a vote. Name "
                "them in --id_column, --worker_column and --candidates_column. The columns are: "
                f"{sheet.names()}."
            )
        return found["item"], found["annotator"][0], found["label"][0]

    def _best_join(
        self, items: Sequence[Column], ids: Mapping[str, Sequence[str]], num_rows: int
    ) -> tuple[Column, str, np.ndarray]:
        """The first pair of columns in which most votes find their item."""
        targets = {f"column {name}": cells for name, cells in ids.items()}
        targets = targets or {"row numbers from 1": numbered(num_rows, first=1)}
        for item in items:
            namesake = f"column {item.name}"
            for target in sorted(targets, key=lambda name: squeezed(name) != squeezed(namesake)):
                rows = rows_of(item.distinct, targets[target])[item.codes]
                if 2 * (rows != UNKNOWN).sum() >= len(rows):
                    self._refuse_count_from_zero(item, rows, targets[target], has_ids=bool(ids))
                    return item, target, rows
        target, cells = next(iter(targets.items()))
        unknown = np.flatnonzero(rows_of(items[0].cells, cells) == UNKNOWN).tolist()
        raise InputError(
            f"{self.sheet.path}: most votes are for items that the data lacks, such as "
            f"{_examples([items[0].cells[at] for at in unknown])} in {items[0].name}. They were "
            f"looked up in the data's {target}: {_examples(cells)}. Write them alike, or name the "
            "data's column in --id_column."
        )

    def _refuse_count_from_zero(
        self, item: Column, rows: np.ndarray, ids: Sequence[str], *, has_ids: bool
    ) -> None:
        strays = np.flatnonzero(rows == UNKNOWN)
        zeros = strays[rows_of(item.cells_at(strays), ["0"]) == 0].tolist()
        if not zeros or (by_number := rows_of(numbered(len(ids), first=1), ids)).min() < 0:
            return
        if not has_ids or by_number[-1] not in rows:
            raise InputError(
                f"{self.sheet.place(item, zeros[0])}: there is no item '0'. The votes seem to "
                "number the rows from 0, but the data's count from 1. Add 1 to each."
            )


def _examples(cells: Sequence[str]) -> str:
    return listed(map(repr, dict.fromkeys(map(tidy, cells))), 4)
