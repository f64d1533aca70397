"""A study is a list of experiments. Each seed of each is a cell, which is computed once."""

import collections
import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pll_jax._base.errors import BusyError, DivergenceError, InputError, log_failure
from pll_jax._base.files import PathLike, read_json
from pll_jax._base.identity import Identity, digest, plain_name
from pll_jax._base.text import counted
from pll_jax.fitting.folders import METRICS_FILE, claim
from pll_jax.studies.experiment import CANDIDATES_FILE, CallbackError, Experiment, Metrics
from pll_jax.studies.stored_cells import finished_cells, stored_identity
from pll_jax.training import hosts

Point = Mapping[str, Any]  # A value of each swept name.
Item = TypeVar("Item")

_MOST_POINTS = 10_000

_log = logging.getLogger(__name__)


class Cell(NamedTuple):
    """A finished or failed cell. Tables and figures are made from these alone."""

    dataset: str
    method: str
    seed: int
    point: Point  # Without the data set.
    trials: int  # The settings that its search tried.
    metrics: Metrics  # Only an "error", if it failed.
    folder: Path | None = None
    reused: bool = False


def points_of(sweep: Mapping[str, Sequence[Any]]) -> list[Point]:
    """Every combination of the values."""
    count = 1
    for name, values in sweep.items():
        if name in ("seed", "seeds", "method", "methods"):
            raise InputError(f"Do not sweep {name}. List the {name.rstrip('s')}s themselves.")
        if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
            raise InputError(f"The sweep of {name} needs a list of values, not {values!r}.")
        if len(set(map(str, values))) < len(values):
            raise InputError(f"The sweep of {name} has a value twice.")
        count *= len(values)
    if count > _MOST_POINTS:
        raise InputError(f"The sweep has {count:,} points, and the limit is {_MOST_POINTS:,}.")
    return [dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values())]


def share_out(items: Iterable[Item], work: Callable[[Item, bool], None]) -> None:
    """Passes over the items that other processes hold, and then waits for them in turn.

    `work` takes an item and whether to wait. So an item whose process has died is finished too.
    """
    busy = []
    for item in items:
        try:
            work(item, False)
        except BusyError:
            busy.append(item)
    for item in busy:
        work(item, True)


@contextlib.contextmanager
def shared_folder(
    output_dir: PathLike, identity: Identity
) -> Iterator[tuple[Path, Callable[[], Any]]]:
    """A folder that other processes work in too, and what holds it for a short write."""
    if hosts.are_several():  # These are one worker, and only the leader has the folder.
        with claim(output_dir, identity) as folder:
            yield folder, contextlib.nullcontext
    else:
        with claim(output_dir, identity, wait=True) as folder:
            pass
        yield folder, lambda: claim(folder, identity, wait=True)


def study_identity(output_dir: PathLike) -> Identity:
    """A study may join the folder of a plain experiment, and reuses its cells."""
    stored = stored_identity(Path(output_dir).expanduser())
    return stored if "data_digest" in stored else {"experiment": "study"}


def run_sweep(
    experiments: Sequence[tuple[Point, Experiment]], folder: Path, held: Callable[[], Any]
) -> list[Cell]:
    """Each cell has a folder that is named by its identity, so equal cells are one."""
    lenders, planned = finished_cells([folder]), []
    # The seeds come last, so a stopped study has whole tables of fewer seeds.
    for seed in experiments[0][1].seeds:
        for point, whole in experiments:
            either = collections.ChainMap[str, Path](lenders, whole.lenders)
            experiment = dataclasses.replace(whole, seeds=[seed], lenders=either)
            name = f"{plain_name(experiment.plan.name)}-{digest(experiment.identity([seed]))}"
            planned.append((point, experiment, folder / "cells" / name))
    cells: dict[int, Cell] = {}
    failures: dict[Path, Metrics] = {}

    def work(at: int, wait: bool) -> None:
        point, experiment, home = planned[at]
        (seed,), is_reused = experiment.seeds, experiment.is_whole(home)
        if not (is_reused or home in failures):
            _log.info("Cell %d of %d: %s", at + 1, len(planned), _described(point, experiment))
            experiment = _with_shared_mask(experiment, folder, held)
            aside = folder / "failed" / home.name
            metrics, reused = attempt(dataclasses.replace(experiment, aside=aside), home, wait=wait)
            if "error" in metrics:
                failures[home] = metrics
            is_reused = bool(reused)
        metrics = failures.get(home) or read_json(home / METRICS_FILE)
        cells[at] = cell_of(experiment, seed, point, metrics)._replace(
            folder=home, reused=is_reused
        )

    share_out(range(len(planned)), work)
    return [cells[at] for at in range(len(planned))]


def attempt(experiment: Experiment, home: Path, *, wait: bool) -> tuple[Metrics, list[int]]:
    """The metrics or the error, and the seeds that were there already."""
    try:
        return experiment.run_counting(home, wait=wait)
    except (BusyError, OSError):
        raise
    except CallbackError as error:
        raise error.args[0] from None
    except Exception as error:  # A user's own method may raise anything.
        if hosts.are_several() and not isinstance(error, InputError | DivergenceError):
            raise  # A lost host is no failure of the method, whose checkpoint must stay.
        return {"error": log_failure(experiment.name, error)}, []


def cell_of(experiment: Experiment, seed: int, point: Point, metrics: Metrics) -> Cell:
    others = {name: value for name, value in point.items() if name != "dataset"}
    trials = experiment.plan.count_trials(pixels=experiment.has_pixels)
    return Cell(
        point.get("dataset", experiment.dataset.name),
        experiment.name,
        seed,
        others,
        trials,
        metrics,
    )


def reuse_note(cells: Sequence[Cell]) -> str:
    """A cell that stands in several rows of a table counts once."""
    firsts = {cell.folder: cell for cell in reversed(cells)}.values()
    reused, failed = sum(c.reused for c in firsts), sum("error" in c.metrics for c in firsts)
    note = f"Trained {counted(len(firsts) - reused - failed, 'cell')} and reused {reused:,}."
    return note + (f" {failed:,} failed." if failed else "")


def _with_shared_mask(experiment: Experiment, folder: Path, held: Callable[[], Any]) -> Experiment:
    """On another machine the reference network could round otherwise, and give other sets."""
    if experiment.source.mask is not None:
        return experiment
    (seed,), source = experiment.seeds, experiment.source
    path = folder / "masks" / f"{digest(experiment.task([seed]))}-{CANDIDATES_FILE}"
    with held():
        mask = source.stored(experiment.dataset, seed, path)
    return dataclasses.replace(experiment, source=dataclasses.replace(source, masks={seed: mask}))


def _described(point: Point, experiment: Experiment) -> str:
    values = {"dataset": experiment.dataset.name, **point, "seed": experiment.seeds[0]}
    return ", ".join([experiment.name, *(f"{name}={value}" for name, value in values.items())])
