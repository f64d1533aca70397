"""Cells such as ``cat|dog``, ``cat; dog`` or ``['cat', 'dog']``, as sets of labels."""

import ast
import collections
import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pll_jax._base.errors import InputError
from pll_jax._base.limits import require_few_classes
from pll_jax._base.text import folded, is_missing, listed, tidy
from pll_jax.reading.abstentions import named_abstentions, words_for_no_label
from pll_jax.reading.layout import Layout
from pll_jax.reading.numbers import is_number

# The full-width bar, semicolon and comma, the ideographic comma, and the Arabic two.
_WIDE_SEPARATORS = "\uff5c\uff1b\uff0c\u3001\u061b\u060c"
# Labels are split on the first of these found in the column, so Doe, Jane|Roe, Ann is two labels.
_SEPARATORS = ("|", ";", "\n", ",", *_WIDE_SEPARATORS)
_SECOND_SEPARATOR = re.compile(f"[;,{_WIDE_SEPARATORS}]")
# Without such a separator, a cell is split on these if every piece is a label in another row.
_DOUBTFUL = re.compile(r"\s+(?:or|OR)\s+|\s*[/+&#]\s*")
# Label Studio's, Python's, JSON's, NumPy's and R's lists. The last matching group has the items.
_BRACKETS = re.compile(
    r'\{\s*"choices"\s*:\s*\[(.*)\]\s*\}|'
    r"\[(.*)\]|(?:frozenset\()?\{(.*)\}\)?|(?:c|(?:frozen)?set)\((.*)\)|\((['\"].*|np\..*|[^()]*)\)",
    re.DOTALL,
)
_LEAST_REPEATED = 0.1  # In fewer of the sets, a label that stands twice is a slip.
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_CURLY_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


class LabelSets(NamedTuple):
    mask: np.ndarray  # All false in an unlabelled row.
    class_names: list[str]
    separator: str | None
    notes: list[str]
    counts: np.ndarray | None = None  # Of the votes for each class, if the cells list or count any.

    def onto(self, class_names: Sequence[str]) -> np.ndarray:
        """The matrix that takes its classes to their places among other ones."""
        return positions_of(self.class_names, class_names)[:, None] == np.arange(len(class_names))


def read_label_sets(
    cells: Sequence[str],
    layout: Layout,
    place: Callable[[int], str],
    known: Sequence[str] = (),
    items: np.ndarray | None = None,
    *,
    are_votes: bool = False,
) -> LabelSets:
    """`known` are the labels of a fitted model. They are never split or merged.

    Where the cells are votes to learn from, `items` has the item of each. Cells that often repeat
    a label list votes, and so does one such as ``0,1,1`` if they `are_votes`.
    """
    counts, protected = collections.Counter(cells), set(map(folded, known))
    distinct = list(counts)

    def place_of(cell: str) -> str:
        return place(cells.index(cell))

    whole = protected | named_abstentions(layout.abstain)
    separator = layout.separator or _separator_of(c for c in distinct if folded(c) not in whole)
    parts = {cell: _split_cell(cell, separator) for cell in distinct}
    if items is not None and not layout.separator and separator == "," and _are_phrases(parts):
        separator, parts = None, {cell: _split_cell(cell, None) for cell in distinct}
    parts |= {cell: [tidy(cell)] for cell in distinct if cell and folded(cell) in whole}
    _refuse_bad_splits(parts, place_of, are_votes=are_votes or items is not None)
    blanks = words_for_no_label(parts, cells, layout.abstain, protected, items, place_of)
    parts = {cell: [label for label in row if label not in blanks] for cell, row in parts.items()}
    notes = [f"Read {listed(map(repr, blanks))} as no label."] if blanks else []
    if not layout.separator:
        notes += _split_further(parts, protected, place_of)
    spellings = collections.Counter[str]()
    for cell, count in counts.items():
        spellings.update(dict.fromkeys(parts[cell], count))
    # If one cell has two spellings, such as a|A, letter case is taken to matter.
    is_cased = any(len(set(map(folded, row))) < len(set(row)) for row in (*parts.values(), known))
    key = tidy if layout.case_sensitive or is_cased else folded
    name_of = {key(label): label for label, _ in reversed(spellings.most_common())}
    if merged := [f"{s!r} as {name_of[key(s)]!r}" for s in spellings if s != name_of[key(s)]]:
        notes.append(f"Read {listed(merged, 4)}. --case_sensitive keeps them apart.")
    names = sorted(name_of.values(), key=natural_order)
    require_few_classes(place(0), len(cells), len(names))
    index = {key(name): position for position, name in enumerate(names)}
    rows = [[index[key(label)] for label in labels] for labels in parts.values()]
    are_repeated = [len(set(row)) < len(row) for row in rows if row[1:]]
    is_counted = sum(are_repeated) > _LEAST_REPEATED * len(are_repeated)
    table = np.zeros((len(rows), len(names)), np.int32 if is_counted else bool)
    np.add.at(
        table,
        (
            np.repeat(range(len(rows)), list(map(len, rows))),
            np.fromiter(itertools.chain(*rows), int),
        ),
        True,
    )
    table = table[np.fromiter(map(dict(zip(parts, itertools.count())).get, cells), int)]
    return LabelSets(table > 0, names, separator, notes, table if is_counted else None)


def separation(sample: Sequence[str]) -> int:
    """2 if the cells are plainly sets of recurring labels, 1 if they may be, and else 0."""
    if all(map(is_number, sample)):
        return 0
    separator, alone = _separator_of(sample), set(sample)
    sets = [_split_cell(cell, separator) for cell in sample]
    is_plain = any(len(row) > 1 for row in sets) and separator in ("|", None)
    if not is_plain and separator is None:
        sets = [row if alone.issuperset(row) else [""] for row in map(_DOUBTFUL.split, sample)]
    labels = [folded(label) for row in sets for label in row]
    # The parts of a date, a code or a name keep their places, unlike labels.
    if len(set(labels)) > 0.75 * len(labels) or (
        not is_plain and _are_phrases(dict(enumerate(sets)))
    ):
        return 0
    several, numbers = sum(len(row) > 1 for row in sets), sum(map(is_number, sample))
    return 2 if is_plain else int(several >= 0.05 * len(sets) and numbers < 0.95 * len(sets))


def split_cells(cells: Sequence[str]) -> list[list[str]]:
    separator = _separator_of(cells)
    return [_split_cell(cell, separator) for cell in cells]


def labels_in(cells: Sequence[str]) -> set[str]:
    """A first look at the labels, as `folded` gives them. It refuses nothing."""
    return {folded(label) for row in split_cells(cells) for label in row if not is_missing(label)}


def over_classes(
    sets: LabelSets, class_names: Sequence[str], place: Callable[[int], str]
) -> np.ndarray:
    """The mask in the order of a model's classes. An unlabelled row gets every class."""
    places = sets.onto(class_names)
    if len(unknown := np.argwhere(sets.mask & ~places.any(axis=1))):
        row, index = unknown[0]
        raise InputError(
            f"{place(row)}: the model does not know the label {sets.class_names[index]!r}. "
            f"It knows: {listed(class_names)}."
        )
    mask = sets.mask @ places
    return mask | ~mask.any(axis=1, keepdims=True)


def _separator_of(cells: Iterable[str]) -> str | None:
    plain = [cell for cell in cells if not _BRACKETS.fullmatch(cell)]
    return next((mark for mark in _SEPARATORS if any(mark in cell for cell in plain)), None)


def _are_phrases(parts: Mapping[Any, list[str]]) -> bool:
    """As in "Yes, sure" or 0,5: what follows a comma never comes first, as a label would."""
    firsts = {folded(label) for row in parts.values() for label in row[:1]}
    return not firsts & {folded(label) for row in parts.values() for label in row[1:]}


def _split_cell(cell: str, separator: str | None) -> list[str]:
    if brackets := _BRACKETS.fullmatch(cell):
        parts = _split_list(brackets[brackets.lastindex or 0].strip(), separator)
    else:
        parts = cell.split(separator) if separator else [cell]
        parts = [re.sub(r"""^\s*(['"])(.*)\1\s*$""", r"\2", part) for part in parts]
    return [label for label in map(tidy, parts) if label]


def positions_of(labels: Iterable[str], class_names: Sequence[str]) -> np.ndarray:
    """The class index of each label, ignoring letter case, or -1 for an unknown label."""
    index = {folded(name): position for position, name in enumerate(class_names)}
    exact = {name: position for position, name in enumerate(class_names)}
    labels = list(labels)
    found = {label: exact.get(tidy(label), index.get(folded(label), -1)) for label in set(labels)}
    return np.array([found[label] for label in labels], int)


def _split_list(inside: str, separator: str | None) -> list[str]:
    """Python's, JSON's and NumPy's lists. NumPy's have no commas: ``['cat' 'dog']``."""
    if inside.startswith(("\u2018", "\u201c")):
        inside = inside.translate(_CURLY_QUOTES)
    inside = re.sub(r"np\.\w+\((.*?)\)", r"\1", inside)
    if re.search(r"""(^|,)\s*['"]""", inside):
        pieces = re.findall(rf"{_QUOTED.pattern}|[^\s,;]+", inside)
        return [_unquoted(piece) for piece in pieces]
    if re.fullmatch(r"[-\d\s.]*", inside):
        return [number.removesuffix(".") for number in inside.split()]
    return inside.split(
        separator if separator and separator in inside else _separator_of([inside]) or ","
    )


def _unquoted(piece: str) -> str:
    if "\\" in piece and _QUOTED.fullmatch(piece):
        with contextlib.suppress(SyntaxError, ValueError):  # JSON escapes an emoji in two halves.
            return ast.literal_eval(piece).encode("utf-16", "surrogatepass").decode("utf-16")
    return piece[1:-1] if _QUOTED.fullmatch(piece) else piece


def _refuse_bad_splits(
    parts: dict[str, list[str]], place: Callable[[str], str], *, are_votes: bool
) -> None:
    may_be_masks = not are_votes and len({len(row) for row in parts.values() if row}) == 1
    may_be_masks = may_be_masks and {"0", "1"}.issuperset(itertools.chain(*parts.values()))
    for cell, labels in parts.items():
        if may_be_masks and len(labels) > 2 and set(labels) == {"0", "1"}:
            raise InputError(
                f"{place(cell)}: {cell!r} looks like a mask. List the labels, as in cat|dog, or "
                "give each class a 0/1 column. If these are votes, name their column in "
                "--annotator_columns."
            )
        is_cut = [sum(map(label.count, "([{")) != sum(map(label.count, ")]}")) for label in labels]
        if sum(is_cut) > 1:
            raise InputError(
                f"{place(cell)}: {cell!r} would be split inside its brackets. Write it as in "
                "cat|dog, or give --separator."
            )


def are_parted_by_spaces(sample: Sequence[str]) -> bool:
    """As survey tools write several choices: most cells of several words have only labels."""
    alone, several = set(sample), {cell for cell in sample if " " in cell}
    return 2 * sum(alone.issuperset(cell.split()) for cell in several) > len(several)


def _split_further(
    parts: dict[str, list[str]], protected: set[str], place: Callable[[str], str]
) -> list[str]:
    """Splits labels again in a column that mixes several separators."""
    known = protected | {folded(label) for labels in parts.values() for label in labels}
    is_unparted = all(len(labels) <= 1 for labels in parts.values())
    split = {}
    for cell, labels in parts.items():
        for label in (label for label in labels if folded(label) not in protected):
            pieces = [tidy(piece) for piece in _SECOND_SEPARATOR.split(label) if piece.strip()]
            found = [folded(piece) in known for piece in pieces if piece != label]
            if any(found) and not all(found):
                raise InputError(
                    f"{place(cell)}: {label!r} could be one label or several. Use one separator "
                    "throughout, or name it with --separator."
                )
            options = [pieces, _DOUBTFUL.split(label), label.split()] if is_unparted else [pieces]
            for option in options:
                if option and option != [label] and all(folded(piece) in known for piece in option):
                    split[label] = option
    spaced = [label for labels in parts.values() for label in labels if " " in label]
    if not protected and 2 * sum(split.get(s) == s.split() for s in spaced) > max(len(spaced), 2):
        split = {label: label.split() for label in spaced} | split  # A rare one is never alone.
    for cell, labels in parts.items():
        parts[cell] = [piece for label in labels for piece in split.get(label, [label])]
    note = f"Read {listed(map(repr, split), 4)} as several labels each. --separator prevents that."
    return [note] if split else []


def natural_order(name: str) -> tuple[list[str | float], str]:
    """Puts 2 before 10, and -2 before -1."""
    pieces = re.split(r"(^-?\d+(?:\.\d+)?$|\d+)", name.casefold())
    return [float(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name
