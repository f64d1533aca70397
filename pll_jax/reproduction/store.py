"""The finished cells of a folder, in one JSON file that several processes may add to."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pll_jax._base.errors import InputError
from pll_jax._base.files import read_json, require_format, write_text
from pll_jax._base.identity import digest
from pll_jax.data.dataset import Dataset
from pll_jax.fitting.folders import claim
from pll_jax.reproduction.cells import Cell, Scope
from pll_jax.studies.experiment import Metrics
from pll_jax.studies.scores import TOLERANCES

CELLS_FILE = "cells.json"
FORMAT_VERSION = 1

# `setups` has what many cells share: the method's full settings, the versions and the device.
_SECTIONS = ("datasets", "setups", "cells", "failures")
_KEPT = (
    "test_accuracy",
    "fold_accuracies",
    *(f"fold_{name}" for name in TOLERANCES),
    "covering_rate",
    "train_labels_recovered",
    "mean_candidates",
    "train_seconds",
    "mask_digest",
    "data_digest",
)

Contents = dict[str, dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Store:
    folder: Path
    scope: Scope

    def read(self) -> Contents:
        path = self.folder / CELLS_FILE
        if not path.exists():
            return {section: {} for section in _SECTIONS}
        stored = read_json(path)
        require_format(path, stored.get("format_version"), FORMAT_VERSION)
        if not all(isinstance(stored.get(section), dict) for section in _SECTIONS):
            raise InputError(
                f"{path} is damaged: a section is missing. Restore it or move it away."
            )
        return {section: stored[section] for section in _SECTIONS}

    @contextmanager
    def held(self) -> Iterator[Path]:
        """The folder, for a short write. Its tables belong to one scope."""
        owner = {"experiment": "reproduce", **dataclasses.asdict(self.scope)}
        with claim(self.folder, owner, wait=True) as folder:
            yield folder

    def add_dataset(self, name: str, dataset: Dataset | None) -> None:
        """Records its size, or with None that it is absent, unless it was here before."""
        with self._changing() as contents:
            earlier = contents["datasets"].setdefault(name, None) or {}
            if dataset is None:
                return
            found = digest(dataset.features, dataset.labels, dataset.candidates)
            if earlier.get("digest", found) != found:
                raise InputError(
                    f"The {name} that was read differs from the one behind the results in "
                    f"{self.folder}. Give that data, or choose another output folder."
                )
            contents["datasets"][name] = {
                "examples": len(dataset),
                "features": dataset.features[0].size,
                "classes": dataset.num_classes,
                "mean_candidates": None if dataset.candidates is None else dataset.mean_candidates,
                "digest": found,
            }

    def add_cell(self, cell: Cell, metrics: Metrics) -> None:
        setup = cell.setup | {name: metrics[name] for name in ("versions", "device")}
        grid = json.loads(json.dumps(cell.plan.grid))  # As the stored metrics have its points.
        record = {name: _rounded(metrics[name]) for name in _KEPT if name in metrics}
        if len(grid) > 1:
            record["selected"] = [grid.index(point) for point in metrics["selected"]]
        with self._changing() as contents:
            contents["setups"][digest(setup)] = setup
            contents["cells"][cell.key] = cell.task | {"setup": digest(setup)} | record
            contents["failures"].pop(cell.key, None)

    def add_failure(self, cell: Cell, message: str, *, earlier: Any) -> None:
        """Unless another process has since replaced the cell's `earlier` record, or None."""
        with self._changing() as contents:
            if contents["cells"].get(cell.key) == earlier:
                contents["failures"][cell.key] = message

    @contextmanager
    def _changing(self) -> Iterator[Contents]:
        with self.held() as folder:
            contents = self.read()
            yield contents
            parts = [f'"{name}": {_one_entry_a_line(contents[name])}' for name in _SECTIONS]
            body = ",\n".join([f'"format_version": {FORMAT_VERSION}', *parts])
            write_text(folder / CELLS_FILE, f"{{\n{body}\n}}\n")


def _one_entry_a_line(section: Mapping[str, Any]) -> str:
    """So that version control shows a new cell as one new line."""
    lines = [f"\n{json.dumps(key)}: {json.dumps(section[key])}" for key in sorted(section)]
    return "{" + ",".join(lines) + "\n}"


def _rounded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_rounded, value))
    return round(value, 6) if isinstance(value, float) else value
