"""The one store of cells: a folder in which each is computed once, by any number of processes.

``cells/NAME`` is a cell's run. ``cells.json`` repeats the scores, so that a study can be kept, or
put under version control, without its models.
"""

import contextlib
import dataclasses
import functools
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pll_jax._base.errors import BusyError, DivergenceError, InputError, log_failure
from pll_jax._base.files import FORMAT_VERSION, PathLike, read_json, require_format, write_text
from pll_jax._base.identity import Identity, cell_name, digest, mask_name
from pll_jax.data.dataset import Dataset
from pll_jax.fitting.folders import METRICS_FILE, SETTINGS_FILE, STUDY, claim, stored_identity
from pll_jax.models import migrations
from pll_jax.studies import running
from pll_jax.studies.candidate_sources import stored_mask
from pll_jax.studies.cells import Cell, Result
from pll_jax.studies.scores import Metrics
from pll_jax.training import hosts

SCORES_FILE = "cells.json"

# A setup is what many cells share: the method's full settings, the versions and the device.
_SECTIONS = ("datasets", "setups", "cells")
_SETUP = ("method", "revision", "folds", "grid", "criterion", "config", "versions", "device")

_log = logging.getLogger(__name__)


@dataclasses.dataclass(eq=False)
class Store:
    folder: Path
    held: Callable[[], contextlib.AbstractContextManager[Any]]  # Locks it, for a short write.
    twins: Mapping[str, Path]  # Cells that are finished in other folders, by name.

    @classmethod
    @contextlib.contextmanager
    def open(
        cls,
        output_dir: PathLike,
        fixed: Identity | None = None,
        *,
        files: Sequence[Path] = (),
        twins: Mapping[str, Path] | None = None,
    ) -> Iterator["Store"]:
        """`fixed` is what all cells of the folder must share, such as their data."""
        hold = functools.partial(claim, output_dir, STUDY | (fixed or {}), files=files, wait=True)
        with hold() as folder:
            if hosts.are_several():  # These are one worker, and only the leader has the folder.
                yield cls(folder, contextlib.nullcontext, twins or {})
                return
        yield cls(folder, hold, twins or {})

    def run(self, cells: Sequence[Cell]) -> list[Result]:
        """Passes over the cells that other processes hold, and then waits for them in turn."""
        with self.held():
            stored = self.read()
        outcomes = {cell.name: self._stored(cell, stored) for cell in cells}
        firsts = {cell.name: cell for cell in reversed(cells) if isinstance(cell.dataset, Dataset)}
        todo = [cell for cell in cells if firsts.get(cell.name) is cell and not outcomes[cell.name]]
        seeds: dict[str, list[Cell]] = {}
        for cell in (cell for cell in todo if cell.name not in self.twins):
            seeds.setdefault(digest(cell.identity | {"seed": None}), []).append(cell)
        together = {group[0]: group for group in seeds.values()}
        for wait in (False, True):
            for number, cell in enumerate(todo, start=1):
                if not outcomes[cell.name]:
                    _log.info("Cell %d of %d: %s", number, len(todo), _described(cell))
                    with contextlib.suppress(BusyError):
                        group, ablated = together.get(cell, ()), _with_selection(cell, outcomes)
                        outcomes[cell.name] = self._attempt(ablated, group, wait=wait)
        results = [(outcomes[c.name] or Result(c, {}))._replace(cell=c) for c in cells]
        with self.changing() as contents:
            for result in (result for result in results if result.is_finished):
                setup = {name: result.metrics[name] for name in _SETUP if name in result.metrics}
                own = {k: v for k, v in result.metrics.items() if k not in setup}
                own.pop("selection_scores", None)
                contents["setups"][digest(setup)] = setup
                contents["cells"][result.cell.name] = own | {"setup": digest(setup)}
            used = {record["setup"] for record in contents["cells"].values()}
            contents["setups"] = {key: contents["setups"][key] for key in used}
        return results

    def read(self) -> dict[str, dict[str, Any]]:
        if not (path := self.folder / SCORES_FILE).exists():
            return {section: {} for section in _SECTIONS}
        stored = read_json(path)
        require_format(path, stored.get("format_version"), FORMAT_VERSION)
        if not all(isinstance(stored.get(section), dict) for section in _SECTIONS):
            raise InputError(f"{path} is damaged: it lacks a section. Restore it or move it away.")
        return migrations.scores(stored)

    @contextlib.contextmanager
    def changing(self) -> Iterator[dict[str, dict[str, Any]]]:
        with self.held():
            yield (contents := self.read())
            parts = [f'"{name}": {_one_entry_a_line(contents[name])}' for name in _SECTIONS]
            body = ",\n".join([f'"format_version": {FORMAT_VERSION}', *parts])
            write_text(self.folder / SCORES_FILE, f"{{\n{body}\n}}\n")

    @functools.cached_property
    def top_cell(self) -> str | None:
        """A study may grow in the folder of a single cell, which then stays at its top."""
        identity = stored_identity(self.folder)
        return None if "experiment" in identity else cell_name(identity)

    def _home(self, cell: Cell) -> Path:
        return self.folder if cell.name == self.top_cell else self.folder / "cells" / cell.name

    def _stored(self, cell: Cell, contents: Mapping[str, Any]) -> Result | None:
        if running.is_whole(cell, home := self._home(cell)):
            return Result(cell, read_json(home / METRICS_FILE), home, reused=True)
        record = contents["cells"].get(cell.name)
        if record and not (
            isinstance(cell.dataset, Dataset) and (home.exists() or cell.has_curves)
        ):
            return Result(cell, contents["setups"][record["setup"]] | record, reused=True)
        return None

    def _attempt(self, cell: Cell, seeds: Sequence[Cell], *, wait: bool) -> Result:
        """`seeds` are the cells that may train together with it."""
        home = self._home(cell)
        try:
            if seeds[1:]:
                running.train_together(seeds, list(map(self._home, seeds)), self._mask)
            twin = self.twins.get(cell.name)
            draw = functools.partial(running.draw_mask, cell) if twin else self._mask(cell).copy
            with claim(home, cell.identity, wait=wait):
                is_reused = running.finish(cell, home, draw, twin)
                return Result(cell, read_json(home / METRICS_FILE), home, is_reused)
        except (BusyError, OSError):
            raise
        except running.CallbackError as error:
            raise error.args[0] from None
        except Exception as error:  # A user's own method may raise anything.
            if hosts.are_several() and not isinstance(error, InputError | DivergenceError):
                raise  # A lost host is no failure of the method.
            return Result(cell, {"error": log_failure(cell.label or cell.plan.name, error)})

    def _mask(self, cell: Cell) -> np.ndarray:
        """Drawn once for all methods, since another machine could round to other sets."""
        assert isinstance(cell.dataset, Dataset)
        if "generator" not in cell.identity["candidates"]:
            return running.draw_mask(cell)
        path = self.folder / "masks" / mask_name(cell.identity)
        with self.held():
            return stored_mask(path, cell.dataset, functools.partial(running.draw_mask, cell))


def finished_cells(folders: Iterable[Path]) -> dict[str, Path]:
    """The finished cells in and below these folders, by name."""
    found = {}
    patterns = [f"{'*/' * depth}{SETTINGS_FILE}" for depth in range(4)]
    for home in (path.parent for at in folders for each in patterns for path in at.glob(each)):
        with contextlib.suppress(InputError):  # Whoever claims that folder names the damage.
            if (home / METRICS_FILE).exists() and "method" in (identity := stored_identity(home)):
                found[cell_name(identity)] = home
    return found


def _with_selection(cell: Cell, outcomes: Mapping[str, Result | None]) -> Cell:
    """An ablation need not repeat the search of its full model."""
    if cell.selected or not cell.options.final_settings:
        return cell
    full = outcomes.get(cell.with_options(final_settings=None).name)
    return dataclasses.replace(cell, selected=full.metrics.get("selected") if full else None)


def _described(cell: Cell) -> str:
    values: Metrics = {"dataset": cell.dataset.name, **cell.point, "seed": cell.options.seed}
    return ", ".join([cell.label or cell.plan.name, *(f"{n}={v}" for n, v in values.items())])


def _one_entry_a_line(section: Mapping[str, Any]) -> str:
    """So that version control shows a new cell as one new line."""
    lines = [f"\n{json.dumps(key)}: {json.dumps(section[key])}" for key in sorted(section)]
    return "{" + ",".join(lines) + "\n}"
