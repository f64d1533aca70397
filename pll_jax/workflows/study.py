"""Runs a study, and writes its tables and figures."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pll_jax._base.errors import InputError, require_choice
from pll_jax._base.files import PathLike
from pll_jax.data.dataset import Dataset
from pll_jax.fitting.options import OnEpoch, Options
from pll_jax.fitting.search import DEFAULT_CRITERION
from pll_jax.labels.label_noise import Noise
from pll_jax.methods._shared.definition import MethodLike
from pll_jax.reading.loading import load_dataset
from pll_jax.report import formats
from pll_jax.report.page import write_report
from pll_jax.report.study import analyse
from pll_jax.report.study_tables import Grouped, accuracy_table, results_frame
from pll_jax.studies import planning
from pll_jax.studies.candidate_sources import GENERATOR_OF, source_for
from pll_jax.studies.cells import Result
from pll_jax.training.config import Grid
from pll_jax.workflows.experiment import run_cells


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Study:
    """What `run_study` returns. It prints as its table of accuracies."""

    _results: Sequence[Result]

    @property
    def results(self) -> pd.DataFrame:
        """The content of ``results.csv``: a row for each cell and fold."""
        return results_frame(self._results)

    def __repr__(self) -> str:
        return formats.to_text(accuracy_table(Grouped(self._results)))

    def to_markdown(self, *, p_values: bool = False) -> str:
        return formats.to_markdown(accuracy_table(Grouped(self._results), p_values=p_values))

    def to_latex(
        self, *, caption: str | None = None, label: str | None = None, p_values: bool = False
    ) -> str:
        """A ``table`` environment. The `caption` is LaTeX, and the table's notes follow it."""
        table = accuracy_table(Grouped(self._results), p_values=p_values)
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
    budget: int | None = None,
    search_folds: int | None = None,
    noise: Noise | None = None,
    folds: int | None = None,
    seeds: Sequence[int] = (0,),
    curves: bool = False,
    on_epoch: OnEpoch | None = None,
    data_dir: PathLike | None = None,
    output_dir: PathLike | None = None,
    devices: int | None = None,
    progress: bool = True,
) -> Study:
    """Evaluates each method on each data set, at each swept value and with each seed.

    The arguments that are not listed here are as in `compare` and `cross_validate`.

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
    named, drawn = planning.by_name(methods), ["generator", *GENERATOR_OF]
    settings, candidates, grids = settings or {}, candidates or {}, grids or {}
    for name in grids:
        require_choice("method of this study", name, named)
    for name in candidates:
        require_choice("parameter of a generator", name, drawn)
    points, cells = planning.points_of(sweep or {}, [*settings, *candidates]), []
    shared = Options(
        criterion=criterion,
        budget=budget,
        folds=search_folds,
        noise=noise,
        devices=devices,
        progress=progress,
        on_epoch=on_epoch,
    )
    for dataset in _loaded(datasets, data_dir):
        for point in points:
            drawing = {name: value for name, value in point.items() if name in drawn}
            changes = {name: value for name, value in point.items() if name not in drawn}
            options = {
                name: dataclasses.replace(
                    shared, method=named[name], settings=own, grid=grids.get(name)
                )
                for name, own in planning.settings_by_method(named, {**settings, **changes}).items()
            }
            cells += planning.cells_for(
                dataset,
                options,
                seeds,
                trials=trials,
                folds=planning.usual_folds(dataset, folds),
                candidates=source_for(dataset, {**candidates, **drawing}),
                point=point,
                curves=curves,
            )
    with run_cells(planning.seed_by_seed(cells), output_dir) as (results, folder):
        return write_study(results, folder) if output_dir else Study(results)


def write_study(results: Sequence[Result], folder: Path) -> Study:
    write_report(folder, "Study", analyse(results, folder))
    return Study(results)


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
