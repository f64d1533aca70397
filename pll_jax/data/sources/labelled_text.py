"""Text files in UCI's manner: on each line an optional name, the features, and last the label."""

import re
from pathlib import Path

import numpy as np

from pll_jax._base.errors import InputError
from pll_jax.data.sources.plain_text import read_text


def read_labelled_text(path: Path, *, num_features: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the features and the labels' texts. Splits on spaces, commas or semicolons."""
    features: list[list[float]] = []
    labels = []
    for number, line in enumerate(read_text(path, None, []).splitlines(), start=1):
        fields = re.findall(r'[^\s,;"]+', line)
        if not any(map(_is_number, fields)):
            continue  # A header, a title or an empty row.
        values = fields[:-1] if _is_number(fields[0]) else fields[1:-1]
        if len(values) != num_features or not all(map(_is_number, values)):
            raise InputError(
                f"Line {number} of {path} is not {num_features} numbers and a label. "
                "Delete the file to have the original downloaded."
            )
        features.append([float(value) for value in values])
        labels.append(fields[-1].lower())
    return np.reshape(features, (-1, num_features)), np.array(labels, str)


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) is not None
