"""All that a model learned about its input, from the cells of a file to scaled numbers."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pll_jax._base.errors import InputError
from pll_jax._base.files import PathLike
from pll_jax._base.text import NameIndex
from pll_jax._base.validation import as_features, as_pixels
from pll_jax.features.encoders import Encoder
from pll_jax.features.inputs import Inputs
from pll_jax.features.scaling import Scaler
from pll_jax.features.task import Task
from pll_jax.reading.columns import ColumnEncoder
from pll_jax.reading.examples import Examples
from pll_jax.reading.files import read_examples
from pll_jax.reading.layout import Layout

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Pipeline:
    """`read` gives a file's rows, `encode` makes numbers of them, and `scaler` scales those."""

    task: Task
    scaler: Scaler
    columns: ColumnEncoder | None = None  # None if the model was trained on arrays or images.
    encoders: Mapping[str, Encoder] | None = None  # As in `Inputs`.
    source: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # As in `TrainingExamples`.

    def read(
        self, rows: PathLike | pd.DataFrame, layout: Layout, class_names: Sequence[str] | None
    ) -> Examples:
        """New rows, read as the training rows were. With `class_names`, their candidates too."""
        examples = read_examples(
            rows,
            layout,
            source=self.source,
            columns=self.columns,
            shape=self.task.input_shape,
            class_names=class_names,
            any_image_size=bool(self.encoders),
        )
        for note in examples.notes:
            _log.warning("Note: %s", note)
        return examples

    def encode(self, features: Any, *, progress: bool = False) -> np.ndarray:
        """The checked, unscaled numbers of a file, a DataFrame or an array."""
        is_table = self.source and self.columns and isinstance(features, pd.DataFrame)
        if isinstance(features, str | os.PathLike) or (is_table and not self._is_encoded(features)):
            features = self.read(features, Layout(), None).features
        return self.numbers(features, progress=progress)

    def numbers(self, features: Any, *, progress: bool) -> np.ndarray:
        """`encode`, for rows that need no reading."""
        if self.encoders:
            if not (isinstance(features, np.ndarray) and features.ndim == 2):
                features = Inputs(self.columns, self.encoders).apply(features, progress=progress)
        elif self.columns and isinstance(features, pd.DataFrame) and not self._is_encoded(features):
            features = self.columns.apply(features)
        array = as_features(features, allow_missing=self.task.allow_missing)
        if array.shape[1:] != self.task.input_shape:
            expected = ", ".join(map(str, self.task.input_shape))
            raise InputError(f"features must have shape (rows, {expected}), not {array.shape}.")
        if self.task.pixels:
            return as_pixels(array)
        return np.asarray(array, np.float32) if array.dtype == np.uint8 else array

    def _is_encoded(self, frame: pd.DataFrame) -> bool:
        """Whether it holds numbers in the place of the columns, and so counts as an array."""
        assert self.columns
        found = list(map(NameIndex(list(map(str, frame.columns))).find, self.columns.names))
        # Once encoded, a text column has become several and has lost its name.
        texts = [at for at, names in zip(found, self.columns.categories, strict=True) if names]
        is_numeric = frame.select_dtypes(["number", bool]).shape[1] == frame.shape[1]
        is_fitting = is_numeric and frame.shape[1] == self.columns.width
        return is_fitting and all(position is None for position in texts or found)
