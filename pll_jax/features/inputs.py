"""From a table's columns, photos and free text to one array of numbers."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from pll_jax._base.errors import InputError
from pll_jax._base.limits import MOST_VALUES, require_at_most
from pll_jax._base.text import NameIndex, listed
from pll_jax.data.dataset import Dataset
from pll_jax.features.encoders import Encoder, choose_encoder
from pll_jax.features.scaling import are_pixels
from pll_jax.reading.columns import ColumnEncoder
from pll_jax.reading.formats.images import white_of
from pll_jax.reading.raw_columns import RawKind

_ARRAY = ""  # In the place of a column's name, for an array of images.
_LEAST_PHOTO_SIDE = 32
# Beside hundreds of an encoder's features, a few columns would count for nothing. So they are
# repeated until they are this share of the encoders' width.
_TABLE_SHARE = 0.25


@dataclasses.dataclass(frozen=True)
class Inputs:
    columns: ColumnEncoder | None
    encoders: Mapping[str, Encoder]  # By the column that each one reads.
    source: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # As in `TrainingExamples`.

    @classmethod
    def fit(cls, features: Any, raw_columns: Mapping[str, RawKind], encoder: str) -> Self:
        """`raw_columns` names the photos and free text of a DataFrame."""
        if not isinstance(features, pd.DataFrame):
            is_wanted = _are_photos(features) if encoder == "auto" else features.ndim > 2
            chosen = choose_encoder(encoder, "images")
            return cls(None, {_ARRAY: chosen} if chosen and is_wanted else {})
        found = {name: choose_encoder(encoder, kind) for name, kind in raw_columns.items()}
        encoders = {name: chosen for name, chosen in found.items() if chosen}
        for at, name in enumerate(map(str, features.columns)):
            if name in encoders and encoders[name].kind == "images":
                white = white_of([Path(str(cell)) for cell in features.iloc[:, at]], lambda _: "")
                encoders[name] = dataclasses.replace(encoders[name], white=white)
        is_ordinary = [str(name) not in encoders for name in features.columns]
        columns = ColumnEncoder.fit(features.loc[:, is_ordinary], required=not encoders)
        return cls(columns if columns.names else None, encoders)

    def stored(self) -> dict[str, Any]:
        """The annotators' columns bear people's names, so only the run's folder keeps those."""
        nameless: dict[str, Any] = {"annotators": []} if "annotators" in self.source else {}
        return dataclasses.asdict(self) | {"source": {**self.source, **nameless}}

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> Self:
        columns = stored["columns"] and ColumnEncoder(**stored["columns"])
        encoders = {name: Encoder(**encoder) for name, encoder in stored["encoders"].items()}
        return cls(columns, encoders, stored["source"])

    def needs_reading(self, rows: Any) -> bool:
        """A model of a file reads the cells of a DataFrame as it read those of the file."""
        return bool(self.source) and self._has_cells(rows)

    def needs_encoding(self, rows: Any) -> bool:
        if self.encoders:
            return not (isinstance(rows, np.ndarray) and rows.ndim == 2)
        return self._has_cells(rows)

    def apply(self, rows: Any, *, progress: bool) -> Any:
        table = [self.columns.apply(self._frame(rows))] if self.columns else []
        if not self.encoders:
            return table[0] if table else rows
        require_at_most("The encoded data", len(rows) * self.width, MOST_VALUES, "values")
        parts = [
            e.encode(self._items(rows, n), progress=progress) for n, e in self.encoders.items()
        ]
        return np.column_stack(parts + table * self._repeats).astype(np.float32, copy=False)

    @property
    def width(self) -> int:
        """Of the rows that `apply` gives, if there are encoders."""
        table = self.columns.width * self._repeats if self.columns else 0
        return table + sum(encoder.width for encoder in self.encoders.values())

    @property
    def _repeats(self) -> int:
        encoded = sum(encoder.width for encoder in self.encoders.values())
        return max(int(_TABLE_SHARE * encoded / self.columns.width), 1) if self.columns else 0

    def contents(self, rows: Any) -> list[Any]:
        """What tells these rows from others, without running an encoder."""
        table = [self.columns.apply(rows)] if self.columns else []
        return table + [
            [vars(encoder), b"".join(encoder.digests(self._items(rows, name))).hex()]
            for name, encoder in self.encoders.items()
        ]

    def _has_cells(self, rows: Any) -> bool:
        """A DataFrame with numbers in the place of the columns counts as an array."""
        if not (self.columns and isinstance(rows, pd.DataFrame)):
            return False
        found = list(map(NameIndex(list(map(str, rows.columns))).find, self.columns.names))
        # Once encoded, a text column has become several and has lost its name.
        texts = [at for at, names in zip(found, self.columns.categories, strict=True) if names]
        is_numeric = rows.select_dtypes(["number", bool]).shape[1] == rows.shape[1]
        is_fitting = is_numeric and rows.shape[1] == self.columns.width
        return not is_fitting or any(position is not None for position in texts or found)

    def _frame(self, rows: Any) -> pd.DataFrame:
        if not isinstance(rows, pd.DataFrame):
            names = [*self.encoders, *(self.columns.names if self.columns else ())]
            raise InputError(f"The model needs a DataFrame with the columns {listed(names)}.")
        return rows

    def _items(self, rows: Any, name: str) -> Any:
        """A model of one column also takes its sentences, paths or images alone."""
        if not isinstance(rows, pd.DataFrame) and len(self.encoders) == 1:
            return rows
        frame = self._frame(rows)
        names = list(map(str, frame.columns))
        is_unnamed = len(names) == 1 and (name in (_ARRAY, "0") or names == ["0"])
        (position,) = [0] if is_unnamed else ColumnEncoder([name], [None]).find(names, "X")
        return ["" if pd.isna(cell) else str(cell) for cell in frame.iloc[:, position]]


def on_encoder_features(dataset: Dataset, encoder: str) -> Dataset:
    """Both splits, with a pretrained encoder's features for their images. Its name says so."""
    if (chosen := choose_encoder(encoder, "images")) is None:
        return dataset
    if not are_pixels(dataset.features):
        raise InputError(f"An encoder needs images, and {dataset.name} has none.")
    return dataclasses.replace(
        dataset,
        features=chosen.encode(dataset.features, progress=True),
        name=f"{dataset.name} on pretrained {Path(chosen.name).name}",
        test=dataset.test and on_encoder_features(dataset.test, encoder),
    )


def _are_photos(features: np.ndarray) -> bool:
    """Icons and small grey images, such as digits, are learned better from their pixels."""
    if features.shape[3:] not in ((), (1,), (3,)) or not are_pixels(features):
        return False
    side, has_colour = min(features.shape[1:3]), features.shape[3:] == (3,)
    return side >= _LEAST_PHOTO_SIDE if has_colour else side > _LEAST_PHOTO_SIDE
