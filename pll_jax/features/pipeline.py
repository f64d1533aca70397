"""All that a model learned about its input, from the cells of a file to scaled numbers."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pll_jax._base.errors import InputError
from pll_jax._base.validation import as_features, as_pixels
from pll_jax.features.scaling import Scaler
from pll_jax.features.task import Task

if TYPE_CHECKING:
    from pll_jax.features.inputs import Inputs
    from pll_jax.reading.examples import Examples

_log = logging.getLogger(__name__)


class Pipeline(NamedTuple):
    """`read` gives a file's rows, `encode` makes numbers of them, and `scaler` scales those."""

    task: Task
    scaler: Scaler
    inputs: "Inputs | None" = None  # None if the model was trained on arrays.

    @classmethod
    def restore(cls, task: Task, scaler: Scaler, inputs: Mapping[str, Any] | None) -> "Pipeline":
        if not inputs:
            return cls(task, scaler)
        from pll_jax.features.inputs import Inputs  # It brings in the readers and the encoders.

        return cls(task, scaler, Inputs.restore(inputs))

    def read(
        self, rows: Any, layout: Mapping[str, Any], class_names: Sequence[str] | None
    ) -> "Examples":
        """New rows, read as the training rows were. With `class_names`, their candidates too."""
        from pll_jax.reading.files import read_examples
        from pll_jax.reading.layout import Layout

        examples = read_examples(
            rows,
            Layout.of(dict(layout)),
            source=self.inputs.source if self.inputs else {},
            columns=self.inputs.columns if self.inputs else None,
            shape=self.task.input_shape,
            class_names=class_names,
            any_image_size=bool(self.inputs and self.inputs.encoders),
        )
        for note in examples.notes:
            _log.warning("Note: %s", note)
        return examples

    def encode(self, features: Any, *, progress: bool = False) -> np.ndarray:
        """The checked, unscaled numbers of a file, a DataFrame or an array."""
        is_file = isinstance(features, str | os.PathLike)
        if is_file or (self.inputs and self.inputs.needs_reading(features)):
            features = self.read(features, {}, None).features
        return self.numbers(features, progress=progress)

    def numbers(self, features: Any, *, progress: bool) -> np.ndarray:
        """`encode`, for rows that need no reading."""
        if self.inputs and self.inputs.needs_encoding(features):
            features = self.inputs.apply(features, progress=progress)
        array = as_features(features, allow_missing=self.task.allow_missing)
        if array.shape[1:] != self.task.input_shape:
            expected = ", ".join(map(str, self.task.input_shape))
            raise InputError(f"features must have shape (rows, {expected}), not {array.shape}.")
        if self.task.pixels:
            return as_pixels(array)
        return np.asarray(array, np.float32) if array.dtype == np.uint8 else array
