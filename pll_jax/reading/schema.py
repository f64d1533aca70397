"""Which column is what.

A schema has three sources, and an earlier one always wins: what the user said, a known export,
and conventional names. Where they leave the labels, the item or the voter open, the reader asks.
"""

import csv
import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pll_jax._base.errors import InputError
from pll_jax.reading import names
from pll_jax.reading.exports import Export, export_of, matching
from pll_jax.reading.formats.records import unfolded
from pll_jax.reading.layout import Layout
from pll_jax.reading.sheet import Column, Sheet, sheet_of

Names = tuple[str, ...]

ABOUT_LABELLING = "about the labelling"
# The option of `Layout` behind each role.
_OPTIONS = {
    "candidates": "candidates_column",
    "indicators": "indicator_columns",
    "annotators": "annotator_columns",
    "worker": "worker_column",
    "id": "id_column",
    "truth": "label_column",
    "group": "group_column",
    "features": "feature_columns",
    "categorical": "categorical_columns",
    "texts": "text_columns",
    "ignored": "ignore_columns",
}
_SINGLE = ("worker", "truth", "group")
_COMPATIBLE = ({"features", "categorical"}, {"features", "texts"}, {"id", "group"})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schema:
    """Each role has the names of its columns, and none while it is open."""

    export: Export
    candidates: Names = ()  # Their cells list labels.
    indicators: Names = ()  # One for each class.
    annotators: Names = ()  # One for each voter.
    worker: Names = ()  # Who voted, where a row is a vote.
    id: Names = ()
    item: Names = ()  # Rows that agree in these are votes on one item.
    truth: Names = ()
    group: Names = ()
    features: Names = ()
    categorical: Names = ()
    texts: Names = ()
    images: Names = ()
    ignored: Names = ()
    left_out: Mapping[str, str] = dataclasses.field(default_factory=dict)  # With the reason.

    @property
    def labels(self) -> Names:
        return self.candidates + self.indicators

    @property
    def named_inputs(self) -> Names:
        return self.features + self.categorical + self.texts

    def free(self, sheet: Sheet) -> list[Column]:
        """The columns without a role."""
        roles = [*_OPTIONS, "images", "left_out"]
        taken = {name for role in roles for name in getattr(self, role)}
        return [column for column in sheet.columns if column.name not in taken]

    def giving(self, **roles: Iterable[Column]) -> "Schema":
        """With those of these roles that are still open."""
        given: Any = {role: tuple(c.name for c in columns) for role, columns in roles.items()}
        return dataclasses.replace(self, **{r: getattr(self, r) or given[r] for r in given})

    def opened(self, *roles: str) -> "Schema":
        empty: Any = dict.fromkeys(roles, ())
        return dataclasses.replace(self, **empty)

    def without(self, columns: Iterable[Column], reason: str = ABOUT_LABELLING) -> "Schema":
        left_out = {column.name: reason for column in columns} | dict(self.left_out)
        return dataclasses.replace(self, left_out=left_out)

    def stored(self) -> dict[str, Any]:
        """What a model keeps of it, to read new rows. A key appears only where it has an effect."""
        labels = {"candidates": list(self.labels), "indicators": bool(self.indicators)}
        optional = {"annotators": list(self.annotators), "joined": bool(self.item)}
        optional |= {"worker": next(iter(self.worker), None), "item": list(self.item)}
        first = {role: next(iter(getattr(self, role)), None) for role in ("id", "images")}
        return first | (labels if self.labels else {}) | {k: v for k, v in optional.items() if v}


def described(sheet: Sheet, layout: Layout, also: Iterable[str] = ()) -> tuple[Sheet, Schema]:
    """By the user, and then by its export. The sheet gains the columns that these imply, and any
    nested fields that are `also` wanted."""
    said = {role: getattr(layout, option) or () for role, option in _OPTIONS.items()}
    said = {role: (value,) if isinstance(value, str) else value for role, value in said.items()}
    wanted = [name for own in (*said.values(), also) for name in own if not sheet.find(name)]
    parents = {name.partition(".")[0] for name in wanted}
    nested = matching(sheet.columns, export_of(sheet).nested)
    sheet = _with_fields(sheet, nested + [c for c in sheet.columns if c.name in parents])
    sheet, parts = with_joint_id(sheet, layout.id_column)
    found, owners = {role: sheet.named(own) for role, own in said.items()}, dict[Column, str]()
    for role, columns in found.items():
        if role in _SINGLE and columns[1:]:
            listing = ", ".join(column.name for column in columns)
            raise InputError(f"--{_OPTIONS[role]} takes one column. Choose among: {listing}.")
        for column in columns:
            if len(both := {role, owners.setdefault(column, role)}) > 1 and both not in _COMPATIBLE:
                options = " and ".join(sorted(_OPTIONS[role] for role in both))
                raise InputError(f"{column.name!r} is named in both {options}.")
    schema = Schema(export=(export := export_of(sheet))).giving(**found)
    schema = schema.without([part for part in parts if part not in owners], "a part of the id")
    free = schema.free(sheet)
    workers = [c for c in matching(free, export.worker) if c.is_filled.any()][:1]
    is_long = not (schema.annotators or schema.indicators or layout.votes is not None)
    schema = schema.giving(worker=workers * is_long, id=matching(free, export.item)[:1])
    inputs = {*matching(free, export.inputs), *matching(free, export.answers)}
    # The user may have added true labels to the export.
    inputs |= {c for c in free if names.is_named_as_truth(c) and "." not in c.name}
    return sheet, schema.without(c for c in schema.free(sheet) if c not in inputs)


def with_joint_id(sheet: Sheet, name: str | None) -> tuple[Sheet, list[Column]]:
    """Adds a column ``A,B`` if those two name an item together, and returns them too."""
    if not name or any(column.name == name for column in sheet.columns) or "," not in name:
        return sheet, []
    parts = sheet.named(next(csv.reader([name], skipinitialspace=True)))
    texts = [as_keys(part.texts) for part in parts]
    joint = pc.binary_join_element_wise(*texts, pa.scalar(" / ", pa.large_string()))
    return sheet.with_columns(Column(name, joint)), parts


def as_keys(texts: Any) -> Any:
    """The number 7 is the text 7, and 7.0."""
    return pc.replace_substring_regex(
        pc.utf8_normalize(texts, "NFKC"), r"^\x00?(-?\d+)\.0+$|^\x00", r"\1"
    )


def _with_fields(sheet: Sheet, columns: list[Column]) -> Sheet:
    """The fields of cells that hold JSON take the place of those columns."""
    for column in (c for c in dict.fromkeys(columns) if c.sample and c.sample[0][0] in "[{"):
        values = []
        for cell in column.distinct:
            try:
                values.append(json.loads(cell or "null"))
            except (ValueError, RecursionError) as error:
                place = sheet.place(column, column.cells.index(cell))
                raise InputError(f"{place} is not valid JSON: {error}.") from error
        frame = unfolded(sheet.path, pd.DataFrame({column.name: pd.Series(values, dtype=object)}))
        fields = [field.take(column.codes) for field in sheet_of(frame, sheet.path).columns]
        others = [other for other in sheet.columns if other is not column]
        sheet = dataclasses.replace(sheet, columns=others).with_columns(*fields)
    return sheet
