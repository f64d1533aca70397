"""Runs the cells that are not yet stored, and writes the report."""

import contextlib
import dataclasses
import functools
import logging
import shlex
import shutil
from collections.abc import Callable, Collection, Sequence

from pll_jax._base.errors import BusyError, InputError, log_failure
from pll_jax._base.files import PathLike, write_json
from pll_jax._base.text import counted
from pll_jax.data.dataset import Dataset, candidates_of
from pll_jax.fitting.folders import METRICS_FILE
from pll_jax.report.page import write_report
from pll_jax.report.table import Table
from pll_jax.reproduction import cells, image_table, leaderboard, real_tables, synthetic_table
from pll_jax.reproduction.cells import Cell
from pll_jax.reproduction.results import Results
from pll_jax.reproduction.store import Store
from pll_jax.studies.candidate_sources import CandidateSource
from pll_jax.studies.experiment import Experiment
from pll_jax.studies.study import share_out

PAPERS_TABLES: dict[str, Callable[[Results], Table]] = {
    "causalpll_1": image_table.accuracies,
    "mgpll_1": real_tables.characteristics,
    "mgpll_2": synthetic_table.wins_ties_losses,
    "mgpll_3": real_tables.accuracies,
    "mgpll_4": real_tables.ablation,
    "mgpll_departures": real_tables.departures,
}
TABLES = {"leaderboard": leaderboard.accuracies, **PAPERS_TABLES}
WORK_DIR = "unfinished"

_INTRODUCTION = (
    "A leaderboard, and the tables of the CausalPLL and MGPLL papers. Rows marked published are "
    "the papers' figures, and all others were measured with pll-jax. Accuracies are percentages, "
    "and the best of ours is bold. The lines under a paper's table hold its claims against ours."
)
_QUICK = (
    f"This is the quick version: at most {cells.QUICK_ROWS:,} rows, {cells.QUICK_FOLDS} folds, "
    f"{cells.QUICK_STEPS} steps and no search. It is not comparable with the published figures."
)

_log = logging.getLogger(__name__)


def run_cells(
    store: Store,
    tables: Sequence[str],
    *,
    datasets: Collection[str] = (),
    methods: Collection[str] = (),
    data_dir: PathLike | None = None,
    devices: int | None = None,
) -> None:
    """Runs the tables' cells; only those of `datasets` and `methods`, if any are given."""
    with store.held():
        work = Results(store.scope, store.read())
    for name in tables:
        TABLES[name](work)

    @functools.cache
    def load(name: str) -> Dataset | None:
        try:
            dataset = cells.load(name, data_dir)
        except InputError as error:
            _log.warning("Leaving out %s: %s", name, error)
            dataset = None
        store.add_dataset(name, dataset)
        return dataset

    for name in work.wanted_datasets:
        if name in (datasets or [name]):
            load(name)
    todo = [
        cell
        for cell in work.wanted_cells.values()
        if (cell.key not in work.contents["cells"] or cell.key in work.outdated)
        and cell.dataset in (datasets or [cell.dataset])
        and cell.plan.name in (methods or [cell.plan.name])
        and load(cell.dataset) is not None
    ]

    def run(number: int, wait: bool) -> None:
        cell, stored, earlier = todo[number], store.read()["cells"], work.contents["cells"]
        dataset, full = load(cell.dataset), cell.selected_by
        assert dataset is not None
        if full and full.key not in stored and not wait:
            raise BusyError  # An ablation waits for its full model, which another process may have.
        if stored.get(cell.key) == earlier.get(cell.key):  # Else another process has done it.
            with contextlib.suppress(*[BusyError] * wait):
                _run_cell(store, cell, dataset, devices, f"{number + 1}/{len(todo)}")

    share_out(range(len(todo)), run)
    reused = len(work.wanted_cells.keys() & work.contents["cells"].keys() - work.outdated)
    _log.info("Reused %s.", counted(reused, "stored cell"))


def write_tables(store: Store, tables: Sequence[str]) -> list[Table]:
    """Writes these tables, and those that the folder has from earlier commands. Returns these."""
    with store.held() as folder:
        contents, made = store.read(), {}
        for name, lay_out in TABLES.items():
            if name in tables or (folder / f"{name}.json").exists():
                results = Results(store.scope, contents, folder)
                table = lay_out(results)
                notes = [*table.notes, *[_QUICK] * store.scope.quick, *results.caveats()]
                made[name] = dataclasses.replace(table, notes=notes, command=_command(name, store))
        write_report(folder, "Results", list(made.values()), [_INTRODUCTION])
        summary = {name: dataclasses.asdict(table) for name, table in made.items()}
        write_json(folder / METRICS_FILE, {"tables": summary, **dataclasses.asdict(store.scope)})
    return [made[name] for name in tables]


def _run_cell(store: Store, cell: Cell, dataset: Dataset, devices: int | None, at: str) -> None:
    stored, full = store.read()["cells"], cell.selected_by
    if full and full.key not in stored:
        return
    folder, selected = store.folder / WORK_DIR / cell.key, {}
    if searched := stored.get((full or cell).key):  # An outdated cell need not search again.
        points = searched.get("selected") or [0] * (cell.plan.folds or 1)
        selected[cell.seed] = [cell.plan.grid[index] for index in points]
    _log.info("Cell %s: %s %s", at, cell.key, {**cell.candidates, **cell.plan.variant} or "")
    try:
        dataset = cells.at_most(dataset, cell.most_rows)
        metrics = Experiment(
            dataset=dataset,
            source=CandidateSource.generated(**cell.candidates)
            if cell.candidates
            else CandidateSource.given(candidates_of(dataset)),
            plan=cell.plan,
            seeds=[cell.seed],
            devices=devices,
            selected=selected,
            reporter=functools.partial(image_table.draw_latents, store, cell),
        ).run(folder)
    except BusyError:
        raise
    except Exception as error:  # Whatever goes wrong in one cell, the others are worth running.
        store.add_failure(cell, log_failure(cell.key, error), earlier=stored.get(cell.key))
    else:
        store.add_cell(cell, metrics)
        shutil.rmtree(folder, ignore_errors=True)


def _command(table: str, store: Store) -> str:
    scope = store.scope
    parts = [f"python -m experiments.reproduce --table={table}"]
    parts += ["--quick"] * scope.quick + [f"--seed={scope.seed}"] * bool(scope.seed)
    parts += [f"--seeds={','.join(map(str, scope.seeds))},"] if scope.seeds else []
    for method, changes in scope.settings.items():
        parts += [shlex.quote(f"--set={method}.{name}={value}") for name, value in changes.items()]
    return " ".join(parts)
