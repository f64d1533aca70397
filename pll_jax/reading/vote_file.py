"""A table with one row a vote: an item, an annotator and a label."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from pll_jax._base.errors import InputError
from pll_jax._base.text import counted, folded, listed, numbered, squeezed, tidy
from pll_jax.reading.label_sets import natural_order
from pll_jax.reading.numbers import without_exponent
from pll_jax.reading.row_index import AMBIGUOUS, UNKNOWN, rows_of
from pll_jax.reading.sheet import Column, Sheet
from pll_jax.reading.votes import VoteCells


def _names(stems: str, endings: Sequence[str]) -> list[str]:
    return [stem + ending for stem in stems.split("|") for ending in endings]


# The likeliest name comes first.
ITEMS = _names(
    "task|item|example|instance|sample|image|img|photo|file|document|doc|question|subject|object"
    "|unit|clip|text|sentence|row|path|url|index",
    ("id", "", "name", "path", "url", "number"),
)
_ENDINGS = ("id", "", "name", "email")
# These can hardly be anything but who gave the label.
SURE_ANNOTATORS = _names(
    "worker|annotator|rater|coder|labeler|labeller|turker|completedby", _ENDINGS
)
ANNOTATORS = SURE_ANNOTATORS + _names(
    "user|judge|reviewer|grader|expert|observer|contributor|performer|participant|voter"
    "|annotatedby|labeledby|createdby|assessor",
    _ENDINGS,
)
LABELS = _names(
    "label|answer|response|choice|vote|annotation|class|category|rating|judgment|judgement|tag"
    "|result|candidate",
    ("", "s", "name"),
) + _names("label|class|category", ("id",))
VOTE_NAMES = frozenset({*ITEMS, *ANNOTATORS, *LABELS, "id"})
# Mechanical Turk and Toloka put these before a column's name.
_PREFIX = re.compile(r"(input|output|answer|assignment)[.:]", re.IGNORECASE)


class VoteFile:
    def __init__(self, sheet: Sheet, worker_column: str | None) -> None:
        self.sheet = sheet
        self.workers = [sheet.column(worker_column)] if worker_column else []

    def has_item_column(self, name: str) -> bool:
        """Whether the votes have a column of this name, and it is a usual one for items."""
        return squeezed(name) in ITEMS and self.sheet.find(name) is not None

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
        strays = np.flatnonzero(is_vote & (rows == UNKNOWN)).tolist()
        if unknown := [item.cells[at] for at in strays]:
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
        )

    def _columns(self, id_names: Sequence[str]) -> tuple[list[Column], Column, Column]:
        """The columns that may name the item, the annotator's column, and the label's."""
        columns = [column for column in self.sheet.columns if column not in self.workers]

        def named(names: Sequence[str], taken: Sequence[Column] = ()) -> list[Column]:
            bare = {c: bare_name(c) for c in columns if c not in taken}
            return sorted((c for c in bare if bare[c] in names), key=lambda c: names.index(bare[c]))

        own = [name for name in map(squeezed, id_names) if name != "id"]
        items = named([*own, *ITEMS])
        # Beside a task column, an id that never repeats is the vote's own.
        items += [c for c in named(["id"]) if not items or not c.is_distinct]
        answers = [c for c in columns if re.match(r"(?i)(answer|output)[.:]", c.name)]
        label = named(LABELS, items)[:1] or answers * (len(answers) == 1)
        annotator = self.workers or named(ANNOTATORS, items)[:1]
        found = {"item": items, "annotator": annotator, "label": label}
        absent = [role for role in found if not found[role]]
        rest = [c for c in columns if c.is_named and not any(c in f for f in found.values())]
        if len(absent) == len(rest) == 1 and len(columns) <= 4:
            found[absent.pop()] = rest
        if absent:
            raise InputError(
                f"{self.sheet.path}: found no column for the {' or the '.join(absent)} of a vote. "
                "Name the columns task, worker and label, or give the annotator's in "
                f"--worker_column. They are: {self.sheet.names()}."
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


def bare_name(column: Column) -> str:
    return squeezed(_PREFIX.sub("", column.name))


def labels_at(column: Column, rows: np.ndarray) -> list[str]:
    labels = np.array(list(map(without_exponent, column.distinct)), object)
    return labels[column.codes[rows]].tolist()


def voters_in(sheet: Sheet, column: Column, rows: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """The annotators of these rows, and each row's position among them."""
    if len(empty := rows[~column.is_filled[rows]]):
        place = sheet.place(column, empty[0])
        raise InputError(f"{place}: the annotator is empty. Give every vote one.")
    voters, codes = pd.factorize(column.codes[rows])
    cells = [column.distinct[code] for code in codes]
    spelling = {folded(cell): tidy(cell) for cell in reversed(cells)}
    names = tuple(sorted(spelling.values(), key=natural_order))
    position = {folded(name): at for at, name in enumerate(names)}
    return names, np.array([position[folded(cell)] for cell in cells], int)[voters]


def _examples(cells: Sequence[str]) -> str:
    return listed(map(repr, dict.fromkeys(map(tidy, cells))), 4)
