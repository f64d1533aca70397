"""A model's scores after each epoch. Nothing that trains or chooses reads them."""

import csv
import dataclasses
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pll_jax._base.files import write_text
from pll_jax.data.dataset import Dataset
from pll_jax.fitting.options import Epoch
from pll_jax.studies.scores import accuracy, labels_recovered

EPOCHS_FILE = "epochs.csv"
SCORES = ("test_accuracy", "train_labels_recovered")

_UNFINISHED_FILE = "epochs-so-far.csv"


@dataclasses.dataclass
class EpochScores:
    """A callback that writes epochs.csv. A resumed run goes on from the rows that it finds."""

    folder: Path
    splits: Callable[[int], tuple[Dataset, Dataset]]  # A fold's training rows and test rows.

    def __post_init__(self) -> None:
        rows = read_epochs(self.folder, _UNFINISHED_FILE)
        self._rows = {(int(row["fold"]), int(row["epoch"])): row for row in rows}

    def __call__(self, epoch: Epoch) -> None:
        row: dict[str, object] = {"fold": epoch.fold, "epoch": epoch.number}
        for name, score, rows in zip(
            SCORES[::-1], (labels_recovered, accuracy), self.splits(epoch.fold), strict=True
        ):
            row[name] = "" if rows.labels is None else round(score(epoch.model, rows), 6)
        self._rows[epoch.fold, epoch.number] = row
        self._write(_UNFINISHED_FILE)

    def finish(self, count: int) -> bool:
        """Whether it has seen that many epochs, over all folds."""
        if is_whole := len(self._rows) >= count:
            self._write(EPOCHS_FILE)
            (self.folder / _UNFINISHED_FILE).unlink(missing_ok=True)
        return is_whole

    def _write(self, name: str) -> None:
        writer = csv.DictWriter(
            text := io.StringIO(), ["fold", "epoch", *SCORES], lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(self._rows[key] for key in sorted(self._rows))
        write_text(self.folder / name, text.getvalue())


def read_epochs(folder: Path, name: str = EPOCHS_FILE) -> list[dict[str, Any]]:
    path = folder / name
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []
