"""Options that describe a file where detection is not enough. Each becomes a flag."""

import csv
import dataclasses
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pll_jax._base.errors import InputError, require_choice

if TYPE_CHECKING:
    import pandas as pd

    from pll_jax._base.files import PathLike

# A list of names, or one string of comma-separated names.
Names = str | Sequence[str]


def _option(text: str, default: Any = None, kind: type = str) -> Any:
    return dataclasses.field(default=default, metadata={"help": text, "kind": kind})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """In a .mat or .npz file, the options for columns name variables."""

    candidates_column: Names = _option("The column with the candidate labels, or several.", ())
    indicator_columns: Names = _option("In its place, a 0/1 column for each class.", ())
    annotator_columns: Names = _option("In its place, a column for each annotator's labels.", ())
    votes: "PathLike | pd.DataFrame | None" = _option(
        "A file with one row a vote: the item's id, the annotator and the label."
    )
    worker_column: str | None = _option("Who voted, where a row is one vote.")
    abstain: str | None = _option(
        "The label that means no vote. With an empty value, every label is a class."
    )
    single_label: bool = _option(
        "Each item has one true label, even if its annotators agree on several.", False, bool
    )
    corrections: "PathLike | pd.DataFrame | None" = _option(
        "A fit's review.csv or labels.csv. The rows that you settled there are certain."
    )
    label_column: str | None = _option("The true labels. They only score a finished model.")
    id_column: str | None = _option(
        "The column that names a row or a vote's item, or several: A,B."
    )
    group_column: str | None = _option("Rows that agree in it are never split between folds.")
    feature_columns: Names = _option("The features; by default, all other columns.", ())
    ignore_columns: Names = _option("Columns to leave out.", ())
    categorical_columns: Names = _option("Columns to read as categories, not as numbers.", ())
    text_columns: Names = _option("Columns of free text, for a pretrained encoder.", ())
    separator: str | None = _option("What stands between the candidates in a cell.")
    case_sensitive: bool = _option("Labels that differ in letter case are distinct.", False, bool)
    delimiter: str | None = _option("What stands between the cells of a text file, or 'tab'.")
    decimal: str | None = _option("The decimal mark: . or ,")
    encoding: str | None = _option("The encoding of a text file, such as cp1251.")
    sheet: str | None = _option("The sheet of a workbook.")
    header_row: int | None = _option("The row with the columns' names; 0 for none.", None, int)
    image_size: int = _option("Larger images are shrunk to this many pixels a side.", 32, int)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.default == () and isinstance(value, str):
                names = next(csv.reader([value], skipinitialspace=True), [])
                object.__setattr__(self, field.name, tuple(filter(None, names)))
        if isinstance(self.id_column, list | tuple):
            object.__setattr__(self, "id_column", ",".join(map(str, self.id_column)))
        if self.abstain is not None:  # In Python, -1 comes as a number.
            object.__setattr__(self, "abstain", str(self.abstain))
        if self.delimiter in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (not re.fullmatch(r"[\t!#-~]", self.delimiter)):
            raise InputError(f"delimiter must be one ASCII sign, or 'tab', not {self.delimiter!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.image_size < 1:
            raise InputError(f"image_size must be at least 1, not {self.image_size}.")
        if self.candidates_column and self.indicator_columns:
            raise InputError("Give candidates_column or indicator_columns, not both.")
        if self.annotator_columns and self.votes is not None:
            raise InputError("Give annotator_columns or votes, not both.")
        if self.annotator_columns and self.worker_column:
            raise InputError("Give annotator_columns or worker_column, not both.")

    def encoder_for(self, given: str | None, methods: Sequence[object]) -> str:
        """Unless one is `given`, ``auto`` has an encoder, and named methods learn from pixels."""
        if given is not None:
            return given
        wants_pixels = self.image_size != Layout.image_size
        return "auto" if self.text_columns or ("auto" in methods and not wants_pixels) else "none"

    @classmethod
    def of(cls, options: dict[str, Any]) -> "Layout":
        for name in options:
            require_choice("option", name, [field.name for field in dataclasses.fields(cls)])
        return cls(**{name: value for name, value in options.items() if value is not None})
