"""A cell's predictions for its test rows."""

import contextlib
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from pll_jax._base.files import FORMAT_VERSION, atomic_write
from pll_jax.data.dataset import Dataset

PREDICTIONS_FILE = "predictions.npz"


class Confusions(NamedTuple):
    names: list[str]
    counts: Any  # Sparse, [true class, predicted class].


def write_predictions(folder: Path, tested: Dataset, logits: np.ndarray, folds: np.ndarray) -> None:
    arrays: Any = {"logits": logits, "predictions": logits.argmax(axis=1), "folds": folds}
    arrays |= {"class_names": np.array(tested.class_names), "format_version": FORMAT_VERSION}
    arrays |= {} if tested.labels is None else {"labels": tested.labels}
    with atomic_write(folder / PREDICTIONS_FILE) as file:
        np.savez(file, **arrays)


def read_confusions(folders: Sequence[Path]) -> Confusions | None:
    """Summed over cells of one task. None if one lacks true labels, or a whole file."""
    with contextlib.suppress(OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile):
        pairs, names = [], []
        for folder in folders:
            with (
                (folder / PREDICTIONS_FILE).open("rb") as file,
                np.load(file, allow_pickle=False) as stored,
            ):
                pairs.append([stored["labels"], stored["predictions"]])
                names = stored["class_names"].tolist()
        true, predicted = np.hstack(pairs)
        shape = len(names), len(names)
        return Confusions(
            names, scipy.sparse.csr_array((np.ones_like(true), (true, predicted)), shape)
        )
    return None
