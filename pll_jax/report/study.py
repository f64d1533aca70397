"""Runs a study, and writes its tables and figures."""

import contextlib
import copy
import dataclasses
import logging
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pll_jax._base.errors import InputError, require_choice
from pll_jax._base.files import PathLike, write_text
from pll_jax._base.validation import as_seed
from pll_jax.data.dataset import Dataset
from pll_jax.fitting.fit import Epoch
from pll_jax.fitting.search import DEFAULT_CRITERION
from pll_jax.methods._shared.definition import MethodLike
from pll_jax.reading.loading import load_dataset
from pll_jax.report import formats, study_figures, study_tables
from pll_jax.report.page import write_report
from pll_jax.report.study_tables import Grouped, accuracy_table, results_frame
from pll_jax.report.table import Table
from pll_jax.studies import planning
from pll_jax.studies.experiment import Experiment
from pll_jax.studies.planning import GENERATOR_OF, Entrant
from pll_jax.studies.study import (
    Cell,
    Point,
    points_of,
    reuse_note,
    run_sweep,
    shared_folder,
    study_identity,
)
from pll_jax.training.config import Grid

RESULTS_FILE = "results.csv"

_OPTIONAL_FILES = [
    "accuracy_with_p_values.tex",
    "per_class.csv",
    *(
        f"{name}.{kind}"
        for name in ("significance", "ranks")
        for kind in ("json", "csv", "md", "tex")
    ),
    *(
        f"figures/{name}.{kind}"
        for name in ("sweep-*", "epochs-*", "confusions", "ranks")
        for kind in ("png", "pdf", "svg", "csv")
    ),
]

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Study:
    """What `run_study` returns. It prints as its table of accuracies."""

    _cells: Sequence[Cell]

    @property
    def results(self) -> pd.DataFrame:
        """The content of ``results.csv``: a row for each cell and fold."""
        return results_frame(self._cells)

    def __repr__(self) -> str:
        return formats.to_text(accuracy_table(Grouped(self._cells)))

    def to_markdown(self, *, p_values: bool = False) -> str:
        return formats.to_markdown(accuracy_table(Grouped(self._cells), p_values=p_values))

    def to_latex(
        self, *, caption: str | None = None, label: str | None = None, p_values: bool = False
    ) -> str:
        """A ``table`` environment. The `caption` is LaTeX, and the table's notes follow it."""
        table = accuracy_table(Grouped(self._cells), p_values=p_values)
        return formats.to_latex(table, caption=caption, label=label)


def run_study(
    datasets: Sequence[PathLike | Dataset],
    methods: Sequence[MethodLike] | Mapping[str, MethodLike],
    *,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    candidates: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    grids: Mapping[str, Grid] | None = None,
    trials: int | None = None,
    criterion: str = DEFAULT_CRITERION,
    folds: int | None = None,
    seeds: Sequence[int] = (0,),
    curves: bool = False,
    on_epoch: Callable[[Epoch], object] | None = None,
    data_dir: PathLike | None = None,
    output_dir: PathLike | None = None,
    devices: int | None = None,
    progress: bool = True,
) -> Study:
    """Evaluates each method on each data set, at each swept value and with each seed.

    The arguments that are not listed here are as in `compare`.

    Args:
        datasets: Names, files, or objects of `Dataset`.
        methods: A list, or a dict by the names that the tables are to show. One method may stand
            under several names. The others are tested against the first.
        sweep: Lists of values, by the name of a generator's parameter or of a setting.
        candidates: A generator's fixed parameters, such as ``{"q": 0.3}``. Without any, here or in
            the sweep, data with candidate sets keeps them.
        settings: Fixed settings. ``"epochs"`` goes to all methods that have it, and
            ``"NAME.epochs"`` to one.
        trials: Gives every method this search budget. 1 means no search.
        curves: Whether to record the test accuracy and the labels recovered after each epoch.
        on_epoch: Is called with an `Epoch` after each epoch of a cell's final models.
        data_dir: As in `load_dataset`.
        output_dir: Keeps the cells, the tables and the figures. Only cells that it lacks are
            trained, and processes that share it divide them.
    """
    named = methods if isinstance(methods, Mapping) and methods else planning.by_name(methods)  # type: ignore[arg-type]
    planning.require_distinct(named.values())
    if twice := set(sweep or ()) & {*(settings or ()), *(candidates or ())}:
        raise InputError(f"{min(twice)} is swept, so give it nowhere else.")
    for name in grids or {}:
        require_choice("method of this study", name, named)
    for name in candidates or {}:
        require_choice("parameter of a generator", name, ["generator", *GENERATOR_OF])
    entrants = {str(n): Entrant(m, grid=(grids or {}).get(n)) for n, m in named.items()}
    points = points_of(sweep or {})
    if not (seeds := list(dict.fromkeys(map(as_seed, seeds)))):
        raise InputError("seeds must hold at least one seed.")
    shared: Any = {"seeds": seeds, "devices": devices, "progress": progress, "curves": curves}
    experiments = []
    for dataset in _loaded(datasets, data_dir):
        for point in points:
            drawing = {n: v for n, v in point.items() if n in GENERATOR_OF or n == "generator"}
            source = planning.generator_of({**(candidates or {}), **drawing})
            task: Any = {"dataset": dataset, "source": source or planning.usual_source(dataset)}
            changes = {name: value for name, value in point.items() if name not in drawing}
            for name, entrant in planning.with_settings(
                entrants, {**(settings or {}), **changes}
            ).items():
                plan = planning.plan_of(
                    entrant, dataset, criterion=criterion, folds=folds, trials=trials
                )
                experiment = Experiment(plan=plan, label=name, on_epoch=on_epoch, **task, **shared)
                experiments.append((point, experiment))
    with contextlib.nullcontext(output_dir) if output_dir else tempfile.TemporaryDirectory() as at:
        return write_study(experiments, at, with_report=bool(output_dir))


def write_study(
    experiments: Sequence[tuple[Point, Experiment]],
    output_dir: PathLike,
    *,
    with_report: bool = True,
) -> Study:
    with shared_folder(output_dir, study_identity(output_dir)) as (folder, held):
        cells = run_sweep(experiments, folder, held)
        _log.warning("%s", reuse_note(cells))
        if with_report:
            with held():
                write_report(folder, "Study", analyse(cells, folder))
    return Study(cells)


def analyse(cells: Sequence[Cell], folder: Path) -> list[Table]:
    """Writes results.csv and the figures, and returns the tables that show them."""
    for path in [path for pattern in _OPTIONAL_FILES for path in folder.glob(pattern)]:
        path.unlink()  # An earlier command's numbers must not pass for this one's.
    grouped, frame = Grouped(cells), results_frame(cells)
    scores = len(frame.columns) - 3
    rows = [
        [*map(str, row[:scores]), *("" if pd.isna(x) else x for x in row[scores:])]
        for row in frame.astype(object).itertuples(index=False)
    ]
    write_text(folder / RESULTS_FILE, formats.csv_text([frame.columns, *rows]))
    draw = study_figures.draw_sweeps, study_figures.draw_epochs, study_figures.write_classes
    figures = [figure for drawn in draw for figure in drawn(grouped, folder)]
    tables = [dataclasses.replace(accuracy_table(grouped), figures=figures)]
    if grouped.tests:
        table = accuracy_table(grouped, p_values=True)
        write_text(folder / "accuracy_with_p_values.tex", formats.to_latex(table))
        tables.append(study_tables.significance_table(grouped))
    return tables + study_tables.tables_across_datasets(grouped, folder)


def _loaded(datasets: Sequence[PathLike | Dataset], data_dir: PathLike | None) -> list[Dataset]:
    if isinstance(datasets, str | Path | Dataset) or not datasets:
        raise InputError("datasets must be a list of one or more names, files or Datasets.")
    loaded = [
        copy.copy(d) if isinstance(d, Dataset) else load_dataset(d, data_dir=data_dir)
        for d in datasets
    ]
    if len({dataset.name for dataset in loaded}) < len(loaded):
        raise InputError("Two of the data sets have the same name. Give each Dataset its own.")
    return loaded
