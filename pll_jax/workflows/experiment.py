"""Runs a list of cells into a folder. Studies, comparisons and the scripts all come here."""

import contextlib
import functools
import logging
import os
import tempfile
import urllib.parse
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pll_jax._base.errors import InputError
from pll_jax._base.files import PathLike, read_json, write_json
from pll_jax._base.identity import digest, plain_name
from pll_jax._base.text import counted
from pll_jax.fitting.folders import METRICS_FILE, claim, require_identity, stored_identity
from pll_jax.metrics.latents import fault_of
from pll_jax.models.model import warn_of_kept_rows
from pll_jax.studies import running
from pll_jax.studies.cells import Cell, Result
from pll_jax.studies.cross_validation import FOLDS_FILE
from pll_jax.studies.scores import Metrics
from pll_jax.studies.store import Store, finished_cells

TASK = ("dataset", "candidates", "data_digest", "folds")  # The keys of an identity that name it.

_log = logging.getLogger(__name__)


def run_alone(cell: Cell, output_dir: PathLike, twins: Mapping[str, Path]) -> Metrics:
    """One cell needs no store, so the folder is its run."""
    with claim(output_dir, cell.identity, files=_files([cell])) as folder:
        running.finish(
            cell, folder, functools.partial(running.draw_mask, cell), twins.get(cell.name)
        )
        warn_of_kept_rows(folder, [(cell.options.method, cell.plan.config)])
        warn_of_latents([Result(cell, metrics := read_json(folder / METRICS_FILE))])
        return metrics


@contextlib.contextmanager
def run_cells(
    cells: Sequence[Cell],
    output_dir: PathLike | None,
    *,
    fixed: Collection[str] = (),
    twins: Mapping[str, Path] | None = None,
) -> Iterator[tuple[list[Result], Path]]:
    """Gives the results and their folder, which is locked for the report, or else temporary.

    The folder is bound to those of the `fixed` keys of an identity in which all the cells agree.
    """
    first, *others = (cell.identity for cell in cells)
    shared = {n: first.get(n) for n in fixed if all(o.get(n) == first.get(n) for o in others)}
    with (
        contextlib.nullcontext(output_dir) if output_dir else tempfile.TemporaryDirectory() as at,
        Store.open(at, shared, files=_files(cells), twins=twins) as store,
    ):
        log_reuse(results := store.run(cells))
        warn_of_latents(results)
        if output_dir:
            warn_of_kept_rows(store.folder, {(c.options.method, c.plan.config) for c in cells})
        with store.held():
            yield results, store.folder


def write_summary(results: Sequence[Result], folder: Path, metrics: Metrics) -> None:
    """Writes metrics.json, and links to the cells under the names of their methods and seeds."""
    is_a_run = "experiment" not in stored_identity(folder)  # Then metrics.json is its own.
    write_json(folder / ("means.json" if is_a_run else METRICS_FILE), metrics)
    has_seeds, links = len({result.seed for result in results}) > 1, {}
    for result in (result for result in reversed(results) if result.folder):
        assert result.folder
        seed, name = f"seed-{result.seed}" * has_seeds, plain_name(result.method)
        name += "" if name == result.method else f"-{digest(result.method)}"
        links[Path("methods", name, seed)] = result.folder
        files = {name: result.folder / name for name in (running.CANDIDATES_FILE, FOLDS_FILE)}
        links |= {Path(n): to for n, to in ({seed: result.folder} if seed else files).items()}
    for pattern in ("*.npy", "seed-*", "methods/*/seed-*", "methods/*"):
        for old in list(folder.glob(pattern)):
            with contextlib.suppress(OSError):  # Only links go, and the folders that held them.
                old.unlink() if old.is_symlink() else old.rmdir()
    for link, target in (
        (folder / at, to) for at, to in links.items() if to.exists() and to != folder
    ):
        with contextlib.suppress(OSError):  # Some file systems have no links.
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(target, link.parent))


def stored_metrics(cell: Cell, folder: PathLike) -> Metrics:
    """The metrics of a cell that is finished in that folder. If it is not, the error says why."""
    found = finished_cells([folder := Path(folder).expanduser()])
    if cell.name in found:
        return read_json(found[cell.name] / METRICS_FILE)
    for other in found.values():
        require_identity(other, cell.identity, _files([cell]), cure="Give the flags of that run.")
    raise InputError(f"{folder} holds no finished run.")


def folder_of_point(folder: Path, point: Mapping[str, Any]) -> Path:
    """For a report on one point of a sweep."""
    return folder / ",".join(f"{n}={urllib.parse.quote(str(v), safe='')}" for n, v in point.items())


def log_reuse(results: Sequence[Result]) -> None:
    """A cell that stands in several rows of a table counts once."""
    firsts = {result.cell.name: result for result in reversed(results)}.values()
    reused, failed = sum(r.reused for r in firsts), sum("error" in r.metrics for r in firsts)
    note = f"Trained {counted(len(firsts) - reused - failed, 'cell')} and reused {reused:,}."
    note += f" {failed:,} failed." if failed else ""
    _log.log(logging.WARNING if reused else logging.INFO, "%s", note)


def warn_of_latents(results: Sequence[Result]) -> None:
    """Once for each method and kind of fault."""
    found = {
        (result.method, fault.kind): fault.text
        for result in reversed(results)
        if "latents" in result.metrics and (fault := fault_of(result.metrics["latents"]))
    }
    for (method, _), text in found.items():
        _log.warning("Note on %s: %s", method, text)


def _files(cells: Sequence[Cell]) -> list[Path]:
    return list({file: 0 for cell in cells for file in getattr(cell.dataset, "files", ())})
